//! Copies of the library that only their maker can replace.
//!
//! A program may change its user and then exec, so root's library cannot stay under a closed home
//! directory. A copy is named after its contents and never changes, since programs that were
//! started long ago still name it in their environment. A copy of the tool lies beside it.
//!
//! Directories where no other user can create anything come first. In one like /var/tmp a stranger
//! can take the copy's name once a cleaner has deleted it, so there the copy's sticky bit keeps
//! systemd-tmpfiles away, and the library checks the path again before each exec.

use std::env;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
// These are raw system calls, which fakeroot cannot deceive.
use rustix::fs::{FileType, Mode, StatVfsMountFlags, lstat, mkdir, statvfs};
use rustix::process::geteuid;
use sysvshim_core::sys::identity::may_change_user;
use tempfile::NamedTempFile;

use super::{FILE_NAME, TOOL_NAME, custody};

/// Returns the path of a copy, making one in the first place that will do.
pub fn place(contents: &[u8], tool: &Path) -> Result<PathBuf> {
    let closed = [Some("/var/cache".into()), env::home_dir().map(|home| home.join(".cache"))];
    let public = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
    let last = env::var_os("TMPDIR").map(PathBuf::from);
    let mut refusals = Vec::new();
    for base in closed.into_iter().flatten().chain(public).chain(last) {
        match place_under(&base, contents, tool) {
            Ok(copy) => return Ok(copy),
            Err(error) => refusals.push(format!("{}: {error}", base.display())),
        }
    }
    bail!("there is no place for a copy ({})", refusals.join("; "))
}

/// Whether LD_PRELOAD can name this path, and the loader may map it.
pub fn is_preloadable(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
        && statvfs(path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Whether every user that a program of ours can become can reach it.
pub fn stays_in_reach(path: &Path) -> bool {
    custody::is_public(path) || !may_change_user()
}

fn place_under(base: &Path, contents: &[u8], tool: &Path) -> Result<PathBuf> {
    let base = base.canonicalize()?;
    ensure!(is_preloadable(&base), "libraries cannot be preloaded from there");
    ensure!(stays_in_reach(&base), "other users cannot reach it");
    custody::expect_safe(&base)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(contents);
    // The tool is too large to read each time.
    let described = fs::metadata(tool)?;
    (described.len(), described.modified()?).hash(&mut hasher);
    let shelf = own_directory(base.join(format!("sysvshim-library-{}", geteuid().as_raw())))?;
    let copy = own_directory(shelf.join(format!("{:016x}", hasher.finish())))?.join(FILE_NAME);
    provide(&copy, contents, 0o1644)?;
    if !copy.with_file_name(TOOL_NAME).exists() {
        provide(&copy.with_file_name(TOOL_NAME), &fs::read(tool)?, 0o1755)?;
    }
    Ok(copy)
}

/// Gives the file these contents and this mode in one step, unless it has them.
pub fn provide(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let has_mode = lstat(path).is_ok_and(|found| found.st_mode & 0o7777 == mode);
    if has_mode && fs::read(path).is_ok_and(|found| found == contents) {
        return Ok(());
    }
    let mut draft = NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    draft.write_all(contents)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    // After a power cut, a library that is shorter than it should be would crash its programs.
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn own_directory(path: PathBuf) -> Result<PathBuf> {
    match mkdir(&path, Mode::from_raw_mode(0o755)) {
        Ok(()) | Err(rustix::io::Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let found = lstat(&path)?;
    ensure!(
        FileType::from_raw_mode(found.st_mode).is_dir()
            && found.st_uid == geteuid().as_raw()
            && found.st_mode & 0o022 == 0,
        "{} is not a directory of yours alone",
        path.display()
    );
    // The umask may have closed it.
    if found.st_mode & 0o755 != 0o755 {
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
    }
    Ok(path)
}

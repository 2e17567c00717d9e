//! Copies of the library that every user can load and only their maker can replace.
//!
//! A program may change its user and then exec, so the library cannot stay under a closed home
//! directory. A copy is named after its contents and never changes, since programs that were
//! started long ago still name it in their environment.

use std::env;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
// These are raw system calls, which fakeroot cannot deceive.
use rustix::fs::{FileType, Mode, StatVfsMountFlags, lstat, mkdir, stat, statvfs};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

use super::FILE_NAME;

/// Returns the path of a copy, making one in the first place that will do.
pub fn place(contents: &[u8]) -> Result<PathBuf> {
    let usual = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
    let mut refusals = Vec::new();
    for base in usual.into_iter().chain(env::var_os("TMPDIR").map(PathBuf::from)) {
        match place_under(&base, contents) {
            Ok(copy) => return Ok(copy),
            Err(error) => refusals.push(format!("{}: {error}", base.display())),
        }
    }
    bail!(
        "found no place for a copy of the library ({}); set TMPDIR, or use `make install`",
        refusals.join("; ")
    )
}

/// Whether LD_PRELOAD can name this path, and the loader may map it.
pub fn is_preloadable(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
        && statvfs(path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

pub fn suits_everyone(library: &Path) -> bool {
    let allows = |path: &Path, access| stat(path).is_ok_and(|it| it.st_mode & access == access);
    let is_reachable = |path: &Path| path.ancestors().skip(1).all(|above| allows(above, 0o011));
    is_preloadable(library)
        && allows(library, 0o044)
        && is_reachable(library)
        && library.canonicalize().is_ok_and(|real| is_reachable(&real))
}

fn place_under(base: &Path, contents: &[u8]) -> Result<PathBuf> {
    let base = base.canonicalize()?;
    ensure!(is_preloadable(&base), "libraries cannot be preloaded from there");
    for above in base.ancestors() {
        ensure!(keeps_entries_safe(above)?, "another user can change {}", above.display());
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(contents);
    let shelf = own_directory(base.join(format!("sysvshim-library-{}", geteuid().as_raw())))?;
    let directory = own_directory(shelf.join(format!("{:016x}", hasher.finish())))?;
    let copy = directory.join(FILE_NAME);
    if !fs::read(&copy).is_ok_and(|found| found == contents) {
        let mut draft = NamedTempFile::new_in(&directory)?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(&copy).map_err(io::Error::from)?;
    }
    Ok(copy)
}

/// Whether no stranger can rename what we put in this directory.
fn keeps_entries_safe(directory: &Path) -> io::Result<bool> {
    let found = stat(directory)?;
    // In a user namespace, root's directories show another owner than 0.
    let trusted = [0, stat("/")?.st_uid, geteuid().as_raw()];
    let sticky = Mode::from_raw_mode(found.st_mode).contains(Mode::SVTX);
    Ok(trusted.contains(&found.st_uid) && (found.st_mode & 0o022 == 0 || sticky))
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

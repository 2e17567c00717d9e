//! Recognising the /proc files that the namespace stands in for.

use super::descriptors::borrow;
use crate::clib::errno;
use core::ffi::CStr;
use libc::{c_char, c_int};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, FileType, Mode, OFlags};
use sysvshim_core::proc::ProcFile;
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::text::Text;

/// Ample for the paths that we look for. A longer one is cut short, and so is none of them.
type Path = Text<256>;

/// The file that `path`, relative to the descriptor `directory`, leads to. Any other path is
/// dismissed by its last component, with no system call.
#[inline]
fn file_at(directory: c_int, path: &CStr) -> Option<ProcFile> {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next()?;
    let is_candidate = matches!(name, [b'm' | b's', _, b'g' | b'm', ..])
        && ProcFile::all().any(|file| file.name() == name)
        && crate::config::get().serves(name);
    if is_candidate { identify(directory, path, name) } else { None }
}

#[cold]
#[inline(never)]
fn identify(directory: c_int, path: &CStr, name: &[u8]) -> Option<ProcFile> {
    let mut named = ProcFile::all().filter(|file| file.name() == name);
    let is_absolute = path.to_bytes().starts_with(b"/");
    let directory =
        if is_absolute { libc::AT_FDCWD } else { Some(directory).filter(|&it| it != -1)? };
    // SAFETY: it is only passed to the kernel, which refuses one that is not open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(directory) };
    // Where the kernel has the file, that settles it, whatever links or mounts lead there.
    if let Ok(file) =
        fs::openat(descriptor, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(File::from)
        && fs::fstatfs(&file).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC)
    {
        let is_writable = fs::fstat(&file).ok()?.st_mode & 0o200 != 0;
        return if is_writable { named.last() } else { named.next() };
    }
    let base = if is_absolute { Path::new() } else { path_of(directory)? };
    let mut whole = Path::new();
    for component in
        base.split(|&byte| byte == b'/').chain(path.to_bytes().split(|&byte| byte == b'/'))
    {
        match component {
            b"" | b"." => {}
            b".." => whole.truncate(whole.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
            _ => _ = whole.push(b"/").push(component),
        }
    }
    named.find(|file| file.path()[..] == whole[..])
}

/// The setting that a file which has just been opened for writing really is, whichever symbolic
/// link or bind mount led to it. Any other file is dismissed by one `fstat`.
#[inline(never)]
pub fn setting_opened_as(descriptor: c_int) -> Option<ProcFile> {
    const PROC_BLOCK_SIZE: u64 = 1024;
    let opened = fs::fstat(borrow(descriptor)?).ok()?;
    let is_regular = FileType::from_raw_mode(opened.st_mode) == FileType::RegularFile;
    if !is_regular || opened.st_size != 0 || opened.st_blksize as u64 != PROC_BLOCK_SIZE {
        return None;
    }
    let is_opened = |file: &ProcFile| {
        let status = fs::stat(file.path().as_c_str());
        status.is_ok_and(|it| (it.st_dev, it.st_ino) == (opened.st_dev, opened.st_ino))
            && crate::config::get().serves(file.name())
    };
    // The path also finds a file in another mount of /proc, and the inode also finds a bind mount.
    let by_path = path_of(descriptor).and_then(|path| file_at(libc::AT_FDCWD, path.as_c_str()));
    by_path.or_else(|| ProcFile::all().find(is_opened))
}

fn path_of(descriptor: c_int) -> Option<Path> {
    let link = match descriptor {
        libc::AT_FDCWD => Text::<32>::of(b"/proc/self/cwd"),
        _ => Text::format(format_args!("/proc/self/fd/{descriptor}")),
    };
    let mut buffer = [0; 256];
    let length = fs::readlinkat_raw(fs::CWD, link.as_c_str(), &mut buffer[..]).ok()?;
    Some(Path::of(&buffer[..length]))
}

/// The file of ours that `path` leads to.
///
/// # Safety
/// `path` must have just been given to a function that set errno unless it `succeeded`.
#[inline]
pub unsafe fn recognise(
    succeeded: bool,
    directory: c_int,
    path: *const c_char,
) -> Option<ProcFile> {
    // SAFETY: the kernel has read the whole string.
    (was_read(succeeded) && !path.is_null())
        .then(|| file_at(directory, unsafe { CStr::from_ptr(path) }))
        .flatten()
}

/// Whether the kernel got as far as looking for the file, and so has read all the arguments.
#[inline]
pub fn was_read(succeeded: bool) -> bool {
    succeeded || matches!(errno(), libc::ENOENT | libc::EACCES | libc::EPERM | libc::EROFS)
}

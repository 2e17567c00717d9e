//! `stat` and its kind, for the /proc files.
//!
//! An open one is really a file in memory. It is described as its path is, since `cp` refuses a
//! file that seems to have changed under it. Where the kernel lacks the path, that is made to seem
//! to exist, since `sysctl` looks before it opens.

use super::descriptors::file_behind;
use super::paths::recognise;
use crate::clib::{errno, set_errno};
use crate::hooks::table::without_wrapper;
use libc::{AT_FDCWD, c_char, c_int, c_uint};
use sysvshim_core::proc::ProcFile;
use sysvshim_core::sys::arch;

type Path = *const c_char;
type Status = *mut libc::stat;

// Programs that were built for glibc before 2.33 call the forms that take a version.
hooks! {
    fn stat[arch::SYS_STAT] | stat64 | lstat[arch::SYS_LSTAT] | lstat64(
        path: Path, status: Status
    ) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that file and buffer.
        unsafe { described(next.call(), AT_FDCWD, path, status) }
    };
    fn __xstat | __xstat64 | __lxstat | __lxstat64(
        version: c_int, path: Path, status: Status
    ) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that file and buffer.
        unsafe { described(next.call(), AT_FDCWD, path, status) }
    };
    fn fstat[libc::SYS_fstat] | fstat64(file: c_int, status: Status) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that file and buffer.
        unsafe { described(next.call(), file, c"".as_ptr(), status) }
    };
    fn __fxstat | __fxstat64(version: c_int, file: c_int, status: Status) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that file and buffer.
        unsafe { described(next.call(), file, c"".as_ptr(), status) }
    };
    fn fstatat[libc::SYS_newfstatat] | fstatat64(
        directory: c_int, path: Path, status: Status, flags: c_int
    ) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that file and buffer.
        unsafe { described(next.call(), directory, path, status) }
    };
    fn __fxstatat | __fxstatat64(
        version: c_int, directory: c_int, path: Path, status: Status, flags: c_int
    ) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that file and buffer.
        unsafe { described(next.call(), directory, path, status) }
    };
    fn statx[libc::SYS_statx](
        directory: c_int, path: Path, flags: c_int, mask: c_uint, status: *mut rustix::fs::Statx
    ) -> c_int = |next| {
        let result = next.call();
        // SAFETY: the result is that of `statx` for this file, and it fills the same buffer again.
        unsafe {
            subject(result, directory, path, || (*status).stx_nlink.into()).map_or(result, |file| {
                let describe = |path| next.call_with(AT_FDCWD, path, 0, mask, status);
                describe_instead(file, &describe, &raw mut (*status).stx_ino)
            })
        }
    };
}

/// The file of ours that a `stat` function has just described wrongly or failed to find.
///
/// # Safety
/// It must have returned `result` for `directory` and `path`. After a success, `links` reads the
/// number of links that it gave.
#[inline]
unsafe fn subject(
    result: c_int,
    directory: c_int,
    path: Path,
    links: impl FnOnce() -> u64,
) -> Option<ProcFile> {
    // SAFETY: after a success, the path is null or a string.
    unsafe {
        match result {
            0 if path.is_null() || *path == 0 => file_behind(directory, links()),
            0 => None,
            _ => recognise(false, directory, path),
        }
    }
}

/// # Safety
/// As for [`subject`], and `status` must be the buffer that the function was given.
#[inline]
unsafe fn described(result: c_int, directory: c_int, path: Path, status: Status) -> c_int {
    // SAFETY: passed on to the caller. Every C library's structure is the kernel's.
    unsafe {
        subject(result, directory, path, || (*status).st_nlink as _).map_or(result, |file| {
            let describe = |path: Path| {
                let arguments = [AT_FDCWD as usize, path as usize, status as usize, 0];
                without_wrapper(Some(libc::SYS_newfstatat), &arguments) as c_int
            };
            describe_instead(file, &describe, &raw mut (*status).st_ino)
        })
    }
}

/// # Safety
/// `describe` must write `inode` when it succeeds.
#[cold]
unsafe fn describe_instead(
    file: ProcFile,
    describe: &dyn Fn(Path) -> c_int,
    inode: *mut u64,
) -> c_int {
    let saved = errno();
    if describe(file.path().as_c_str().as_ptr()) == 0 {
        return 0;
    }
    set_errno(saved);
    // Every kernel has these two files, which have the right mode and size.
    let is_listing = matches!(file, ProcFile::Listing(_));
    let lookalike = if is_listing { c"/proc/self/stat" } else { c"/proc/self/oom_score_adj" };
    let result = describe(lookalike.as_ptr());
    if result == 0 {
        // Files that share a lookalike must not seem to be one file.
        // SAFETY: passed on to the caller.
        unsafe { *inode ^= (file.number() as u64 + 1) << 40 };
    }
    result
}

//! Opening the /proc files, in every form that libc offers.
//!
//! The real function runs first, and its result is replaced if the path is one of ours. So a bad
//! path pointer still gives `EFAULT`, and any other file costs only a look at its name. Merely
//! opening the kernel's file changes nothing. Writing to it would change the host's limits, so a
//! file that is opened for writing is also checked for being a setting under another name.

use super::descriptors::open_file;
use super::paths::{recognise, setting_opened_as, was_read};
use super::streams::open_stream;
use crate::clib::{errno, for_c, set_errno};
use core::ffi::CStr;
use libc::{AT_FDCWD, FILE, c_char, c_int, mode_t};
use sysvshim_core::Errno;
use sysvshim_core::proc::ProcFile;
use sysvshim_core::sys::arch;

type Path = *const c_char;

hooks! {
    // The mode is variadic, and garbage unless the flags call for it.
    fn open[arch::SYS_OPEN] | open64 | __open | __open64(path: Path, flags: c_int, mode: mode_t) -> c_int = |next| {
        // SAFETY: the wrapped function opens that path.
        unsafe { opened(|| next.call(), AT_FDCWD, path, flags) }
    };
    fn openat[libc::SYS_openat] | openat64(
        directory: c_int, path: Path, flags: c_int, mode: mode_t
    ) -> c_int = |next| {
        // SAFETY: the wrapped function opens that path.
        unsafe { opened(|| next.call(), directory, path, flags) }
    };
    fn openat2[libc::SYS_openat2](
        directory: c_int, path: Path, how: *const libc::open_how, size: usize
    ) -> c_int = |next| {
        let (saved, result) = (errno(), next.call());
        if !was_read(result >= 0) {
            return result;
        }
        // SAFETY: the kernel has read both the path and the structure.
        unsafe {
            let mut path = path;
            while (*how).resolve & libc::RESOLVE_IN_ROOT != 0 && *path as u8 == b'/' {
                path = path.add(1);
            }
            replaced(result, saved, directory, path, (*how).flags as c_int)
        }
    };
    fn __open_2 | __open64_2(path: Path, flags: c_int) -> c_int = |next| {
        // SAFETY: the wrapped function opens that path.
        unsafe { opened(|| next.call(), AT_FDCWD, path, flags) }
    };
    fn __openat_2 | __openat64_2(directory: c_int, path: Path, flags: c_int) -> c_int = |next| {
        // SAFETY: the wrapped function opens that path.
        unsafe { opened(|| next.call(), directory, path, flags) }
    };
    fn creat[arch::SYS_CREAT] | creat64(path: Path, mode: mode_t) -> c_int = |next| {
        // SAFETY: the wrapped function opens that path.
        unsafe { opened(|| next.call(), AT_FDCWD, path, libc::O_WRONLY) }
    };

    fn fopen | fopen64(path: Path, mode: Path) -> *mut FILE = |next| {
        let (saved, stream) = (errno(), next.call());
        // SAFETY: `fopen` has just read both strings, and the program has not seen its stream.
        unsafe {
            let file = recognise(!stream.is_null(), AT_FDCWD, path);
            let Some(file) = file.or_else(|| setting_behind(stream, mode)) else { return stream };
            if !stream.is_null() {
                libc::fclose(stream);
            }
            set_errno(saved);
            open_stream(file, stream_flags(CStr::from_ptr(mode)), mode)
        }
    };
    // A failed `freopen` closes the stream, so here the path is looked at first.
    fn freopen | freopen64(path: Path, mode: Path, stream: *mut FILE) -> *mut FILE = |next| {
        // SAFETY: the program passes a C string or a null pointer.
        let file = match unsafe { recognise(!path.is_null(), AT_FDCWD, path) } {
            Some(file) => file,
            None => {
                let stream = next.call();
                // SAFETY: `freopen` has just returned the stream for that mode.
                let Some(file) = (unsafe { setting_behind(stream, mode) }) else { return stream };
                file
            }
        };
        // SAFETY: the program passes a C string.
        let flags = stream_flags(unsafe { CStr::from_ptr(mode) });
        let opened = open_file(file, flags);
        let stand_in = if opened.is_ok() { c"/dev/null" } else { c"" };
        // SAFETY: only the path differs from the program's call. The opened descriptor is ours,
        // and the stream's own is the one that `freopen` is asked to replace.
        unsafe {
            let stream = next.call_with(stand_in.as_ptr(), mode, stream);
            match opened {
                Ok(file) if !stream.is_null() => {
                    libc::dup3(file, libc::fileno(stream), flags & libc::O_CLOEXEC);
                    rustix::io::close(file);
                }
                Ok(file) => rustix::io::close(file),
                Err(errno) => set_errno(errno.raw_os_error()),
            }
            stream
        }
    };

    fn access[arch::SYS_ACCESS] | eaccess | euidaccess(path: Path, mode: c_int) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that path.
        unsafe { accessed(next.call(), AT_FDCWD, path, mode) }
    };
    fn faccessat[libc::SYS_faccessat](directory: c_int, path: Path, mode: c_int, flags: c_int) -> c_int = |next| {
        // SAFETY: the result is the wrapped function's, for that path.
        unsafe { accessed(next.call(), directory, path, mode) }
    };

    fn realpath(path: Path, buffer: *mut c_char) -> *mut c_char = |next| {
        // SAFETY: the result is the wrapped function's, for that path and buffer.
        unsafe { resolved(next.call(), path, buffer) }
    };
    fn __realpath_chk(path: Path, buffer: *mut c_char, room: usize) -> *mut c_char = |next| {
        // SAFETY: the result is the wrapped function's, for that path and buffer.
        unsafe { resolved(next.call(), path, buffer) }
    };
}

/// The result of `open`, or a descriptor of ours in its place.
///
/// # Safety
/// `open` must open `path`.
#[inline]
unsafe fn opened(
    open: impl FnOnce() -> c_int,
    directory: c_int,
    path: Path,
    flags: c_int,
) -> c_int {
    let saved = errno();
    // SAFETY: passed on to the caller.
    unsafe { replaced(open(), saved, directory, path, flags) }
}

/// # Safety
/// Opening `path` must have just given `result`. `saved` is errno from before that.
unsafe fn replaced(
    result: c_int,
    saved: c_int,
    directory: c_int,
    path: Path,
    flags: c_int,
) -> c_int {
    // SAFETY: passed on to the caller. The descriptor is one that the program has not seen yet.
    unsafe {
        let file = recognise(result >= 0, directory, path);
        let Some(file) = file.or_else(|| setting_written_by(result, flags)) else { return result };
        if result >= 0 {
            rustix::io::close(result);
        }
        set_errno(saved);
        for_c(open_file(file, flags))
    }
}

/// The kernel's setting that a descriptor which was just opened with `flags` could change.
#[inline]
fn setting_written_by(descriptor: c_int, flags: c_int) -> Option<ProcFile> {
    const NEW_FILE: c_int = libc::O_CREAT | libc::O_EXCL;
    let may_write = flags & libc::O_ACCMODE != libc::O_RDONLY && flags & NEW_FILE != NEW_FILE;
    may_write.then(|| setting_opened_as(descriptor)).flatten()
}

/// The same for a stream.
///
/// # Safety
/// `stream` must be null, or have just been opened with `mode`.
unsafe fn setting_behind(stream: *mut FILE, mode: Path) -> Option<ProcFile> {
    // SAFETY: passed on to the caller.
    let ask =
        || unsafe { setting_written_by(libc::fileno(stream), stream_flags(CStr::from_ptr(mode))) };
    (!stream.is_null()).then(ask).flatten()
}

/// # Safety
/// As for [`recognise`].
unsafe fn accessed(result: c_int, directory: c_int, path: Path, mode: c_int) -> c_int {
    // SAFETY: passed on to the caller.
    let granted = match unsafe { recognise(result == 0, directory, path) } {
        None => return result,
        Some(ProcFile::Listing(_)) => libc::R_OK,
        Some(ProcFile::Setting(_)) => libc::R_OK | libc::W_OK,
    };
    for_c(if mode & !granted == 0 { Ok(0) } else { Err(Errno::ACCESS) })
}

/// Has the file seem to exist where the kernel lacks it.
///
/// # Safety
/// It must have just returned `result` for `path` and `buffer`.
unsafe fn resolved(result: *mut c_char, path: Path, buffer: *mut c_char) -> *mut c_char {
    // SAFETY: the buffer is null, which asks for an allocated result, or has room for any path.
    unsafe {
        let file = result.is_null().then(|| recognise(false, AT_FDCWD, path)).flatten();
        file.map(ProcFile::path).map_or(result, |path| match buffer.is_null() {
            true => libc::strdup(path.as_c_str().as_ptr()),
            false => libc::strcpy(buffer, path.as_c_str().as_ptr()),
        })
    }
}

fn stream_flags(mode: &CStr) -> c_int {
    let letters = mode.to_bytes().split(|&byte| byte == b',').next().unwrap_or_default();
    let access = match letters {
        _ if letters.contains(&b'+') => libc::O_RDWR,
        [b'r', ..] => libc::O_RDONLY,
        _ => libc::O_WRONLY,
    };
    if letters.contains(&b'e') { access | libc::O_CLOEXEC } else { access }
}

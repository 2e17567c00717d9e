//! stdio streams on the /proc files.

use super::descriptors::open_file;
use crate::clib::{STREAMS_PASS_HOOKS, descriptor_of, set_errno};
use core::ptr::null_mut;
use libc::{FILE, c_char, c_int, c_void, off_t, size_t, ssize_t};
use sysvshim_core::proc::ProcFile;

/// The functions behind a stream that writes a setting. The cookie is its descriptor.
#[repr(C)]
struct Cookie {
    read: unsafe extern "C" fn(usize, *mut c_void, size_t) -> ssize_t,
    write: unsafe extern "C" fn(usize, *const c_void, size_t) -> ssize_t,
    seek: unsafe extern "C" fn(usize, *mut off_t, c_int) -> c_int,
    close: unsafe extern "C" fn(usize) -> c_int,
}

impl Cookie {
    unsafe extern "C" fn read(file: usize, buffer: *mut c_void, length: size_t) -> ssize_t {
        // SAFETY: stdio passes its own buffer.
        unsafe { libc::read(file as c_int, buffer, length) }
    }

    /// stdio takes a short count for an error, where for a file it would write the rest unheard.
    unsafe extern "C" fn write(file: usize, text: *const c_void, length: size_t) -> ssize_t {
        // SAFETY: stdio passes its own buffer.
        let has_failed = unsafe { libc::write(file as c_int, text, length) } < 0;
        if has_failed { crate::clib::failed_stream_write() } else { length as ssize_t }
    }

    unsafe extern "C" fn seek(file: usize, offset: *mut off_t, whence: c_int) -> c_int {
        // SAFETY: stdio passes a variable of its own.
        unsafe {
            *offset = libc::lseek(file as c_int, *offset, whence);
            (*offset).min(0) as c_int
        }
    }

    unsafe extern "C" fn close(file: usize) -> c_int {
        // SAFETY: the stream owns the descriptor.
        unsafe { libc::close(file as c_int) }
    }
}

/// Where stdio writes to a file without passing our hook, a stream for writing is made of callbacks.
///
/// # Safety
/// `mode` must be the `fopen` mode that `flags` came from.
pub unsafe fn open_stream(file: ProcFile, flags: c_int, mode: *const c_char) -> *mut FILE {
    unsafe extern "C" {
        fn fopencookie(cookie: usize, mode: *const c_char, functions: Cookie) -> *mut FILE;
    }
    let opened = open_file(file, flags).inspect_err(|errno| set_errno(errno.raw_os_error()));
    let Ok(descriptor) = opened else { return null_mut() };
    let functions = Cookie {
        read: Cookie::read,
        write: Cookie::write,
        seek: Cookie::seek,
        close: Cookie::close,
    };
    // SAFETY: the stream takes over the descriptor. Recording it there only makes `fileno` work.
    unsafe {
        let stream = match flags & libc::O_ACCMODE {
            libc::O_RDONLY => libc::fdopen(descriptor, mode),
            _ if STREAMS_PASS_HOOKS => libc::fdopen(descriptor, mode),
            _ => fopencookie(descriptor as usize, mode, functions),
        };
        if stream.is_null() {
            rustix::io::close(descriptor);
        } else {
            *descriptor_of(stream) = descriptor;
        }
        stream
    }
}

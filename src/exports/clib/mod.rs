//! The C library and the loader under us.
#![allow(unsafe_code)]

pub mod elf;
pub mod environment;
pub mod glibc;

use sysvshim_core::Result;

pub fn errno() -> i32 {
    // SAFETY: libc gives each thread its own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(errno: i32) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno }
}

/// A result as C wants it: the value, or -1 and errno.
#[inline(always)]
pub fn for_c<T: From<i8>>(result: Result<T>) -> T {
    result.unwrap_or_else(|errno| {
        set_errno(errno.raw_os_error());
        T::from(-1)
    })
}

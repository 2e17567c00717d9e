//! Finding the file that an exec is about to run.

use crate::clib::environment::{environment, variable};
use core::ffi::{CStr, c_char, c_int};
use rustix::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use rustix::fs::{Access, access};
use sysvshim_core::sys::arch::system_call;
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::program::{CAUTIOUSLY, has_foreign_loader};
use sysvshim_core::sys::text::Text;

#[derive(Clone, Copy)]
pub enum Program {
    /// A path from a directory, or the descriptor's own file if the path is empty.
    At(c_int, *const c_char),
    /// A path, or a name to look for in `PATH`.
    Named(*const c_char),
}

impl Program {
    pub fn at(path: *const c_char) -> Self {
        Self::At(libc::AT_FDCWD, path)
    }

    /// Whether its loader would complain of the library.
    ///
    /// # Safety
    /// A name must be a C string. Only the kernel reads a path, which may be any pointer.
    #[inline(never)]
    pub unsafe fn refuses_preload(self) -> bool {
        match self {
            Self::At(directory, path) => is_foreign(directory, path),
            Self::Named(name) => {
                // SAFETY: passed on to the caller.
                let text = unsafe { CStr::from_ptr(name) }.to_bytes();
                if text.contains(&b'/') {
                    is_foreign(libc::AT_FDCWD, name)
                } else {
                    first_in_path_is_foreign(text)
                }
            }
        }
    }
}

fn is_foreign(directory: c_int, path: *const c_char) -> bool {
    let arguments = [directory as usize, path as usize, CAUTIOUSLY.bits() as usize, 0, 0, 0];
    // SAFETY: the kernel checks the path, and a descriptor that it returns is ours. One that the
    // program passed is only read from.
    unsafe {
        match system_call(libc::SYS_openat, arguments) as c_int {
            opened @ 0.. => has_foreign_loader(File::from(OwnedFd::from_raw_fd(opened)).as_fd()),
            // The path may be empty. If it is not, this is a directory, and cannot be read.
            _ => directory >= 0 && has_foreign_loader(BorrowedFd::borrow_raw(directory)),
        }
    }
}

fn first_in_path_is_foreign(name: &[u8]) -> bool {
    // SAFETY: the environment is a valid list, which libc is about to read in the same way.
    let path = unsafe { variable(environment(), "PATH") }.unwrap_or(b"/bin:/usr/bin");
    let mut candidate = Text::<512>::new();
    for directory in path.split(|&byte| byte == b':') {
        candidate.truncate(0);
        candidate.push(if directory.is_empty() { b"." } else { directory }).push(b"/").push(name);
        if access(candidate.as_c_str(), Access::EXEC_OK).is_ok() {
            return is_foreign(libc::AT_FDCWD, candidate.as_c_str().as_ptr());
        }
    }
    false
}

//! Finding the file that an exec is about to run.

use crate::clib::environment::{environment, variable};
use core::ffi::{CStr, c_char, c_int};
use core::fmt::Write;
use rustix::fd::{BorrowedFd, FromRawFd, OwnedFd};
use rustix::fs::{Access, FileType, access, stat};
use sysvshim_core::sys::arch::system_call;
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::program::{CAUTIOUSLY, Program};
use sysvshim_core::sys::text::Text;

/// Room for a directory of `PATH` and a name. What is longer is not found, and runs untouched.
type Candidate = Text<512>;

/// How an exec or a spawn names its program.
#[derive(Clone, Copy)]
pub enum Target {
    /// A path from a directory, or the descriptor's own file if the path is empty.
    At(c_int, *const c_char),
    /// A path, or a name to look for in `PATH`.
    Named(*const c_char),
}

impl Target {
    pub fn at(path: *const c_char) -> Self {
        Self::At(libc::AT_FDCWD, path)
    }

    /// # Safety
    /// A name must be a C string. Only the kernel reads a path, which may be any pointer.
    #[inline(never)]
    pub unsafe fn inspect(self) -> Option<Program> {
        // SAFETY: passed on to the caller.
        match unsafe { self.name_to_search() } {
            Some(name) => inspect(libc::AT_FDCWD, first_in_path(name)?.as_c_str().as_ptr()),
            None => inspect(self.directory(), self.text()),
        }
    }

    /// Calls `f` with a path by which another program can exec it. For a target that a descriptor
    /// names, that program needs a copy that survives the exec, and passes it on.
    ///
    /// # Safety
    /// [`Self::inspect`] must have found it, so that its path is a C string too.
    pub unsafe fn with_path<R>(self, f: impl FnOnce(&CStr) -> R) -> R {
        // SAFETY: passed on to the caller.
        let (name, path) = unsafe { (self.name_to_search(), CStr::from_ptr(self.text())) };
        if let Some(name) = name {
            return f(first_in_path(name).unwrap_or_default().as_c_str());
        }
        if self.directory() < 0 || path.to_bytes().starts_with(b"/") {
            return f(path);
        }
        // SAFETY: the program has it open, since it was just read from.
        let copy = rustix::io::dup(unsafe { BorrowedFd::borrow_raw(self.directory()) });
        let (copy, mut whole) = (copy.map(File::from), Candidate::new());
        let _ = write!(whole, "/proc/self/fd/{}", copy.as_ref().map_or(-1, File::raw));
        f(whole.push(if path.is_empty() { b"" } else { b"/" }).push(path.to_bytes()).as_c_str())
    }

    fn directory(self) -> c_int {
        if let Self::At(directory, _) = self { directory } else { libc::AT_FDCWD }
    }

    pub fn text(self) -> *const c_char {
        let (Self::At(_, text) | Self::Named(text)) = self;
        text
    }

    /// # Safety
    /// A name must be a C string that outlives `'a`.
    unsafe fn name_to_search<'a>(self) -> Option<&'a [u8]> {
        let Self::Named(name) = self else { return None };
        // SAFETY: passed on to the caller.
        Some(unsafe { CStr::from_ptr(name) }.to_bytes()).filter(|name| !name.contains(&b'/'))
    }
}

fn inspect(directory: c_int, path: *const c_char) -> Option<Program> {
    let arguments = [directory as usize, path as usize, CAUTIOUSLY.bits() as usize, 0, 0, 0];
    // SAFETY: the kernel checks the path, and a descriptor that it returns is ours. One that the
    // program passed is only read from.
    unsafe {
        match system_call(libc::SYS_openat, arguments) as c_int {
            opened @ 0.. => Program::inspect(OwnedFd::from_raw_fd(opened).into()),
            // The path may be empty. If it is not, this is a directory, and cannot be read.
            _ if directory >= 0 => Program::inspect_borrowed(BorrowedFd::borrow_raw(directory)),
            _ => None,
        }
    }
}

fn first_in_path(name: &[u8]) -> Option<Candidate> {
    // SAFETY: the environment is a valid list, which libc is about to read in the same way.
    let path = unsafe { variable(environment(), "PATH") }.unwrap_or(b"/bin:/usr/bin");
    let mut candidate = Candidate::new();
    for directory in path.split(|&byte| byte == b':') {
        candidate.truncate(0);
        candidate.push(if directory.is_empty() { b"." } else { directory }).push(b"/").push(name);
        let is_file =
            |path| stat(path).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
        if access(candidate.as_c_str(), Access::EXEC_OK).is_ok() && is_file(candidate.as_c_str()) {
            return Some(candidate);
        }
    }
    None
}

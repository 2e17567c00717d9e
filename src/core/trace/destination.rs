//! Where a trace goes: standard error for `-`, and otherwise the end of a file.
//!
//! The file is opened for each line, because daemons close descriptors that they do not know. Only
//! a process that is about to lose its right to open it keeps one, which its children inherit.

use super::arguments::errno_name;
use crate::store::Cause;
use crate::store::location::vet_path;
use crate::sys::arch::system_call;
use crate::sys::file::{self, File};
use crate::sys::text::{Escaped, warn};
use crate::{Errno, Result};
use core::ffi::CStr;
use core::ops::Range;
use libc::c_int;
use rustix::fd::BorrowedFd;
use rustix::fs::{self, Mode, OFlags};

/// Where the descriptor is kept: above those that programs use, and below the usual limit.
const KEPT: Range<c_int> = 900..916;
/// The open file's I/O signal marks it as ours. No file sends one, and the mark survives exec.
const MARK: usize = 63;
const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;

/// Appends the line with one write, so that lines from several processes do not mix. A failure is
/// reported on standard error.
pub fn append(path: &CStr, line: &[u8]) -> Result<()> {
    if path == c"-" {
        let _ = file::write_all(rustix::stdio::stderr(), line);
        return Ok(());
    }
    let result = match open(path) {
        Ok(file) => file::write_all(file, line),
        Err(errno) => kept().map_or(Err(errno), |file| file::write_all(file, line)),
    };
    result.inspect_err(|&errno| {
        let (path, errno) = (Escaped(path.to_bytes()), errno_name(errno));
        warn(format_args!(
            "cannot trace to {path} ({errno}); make it writable, or trace to stderr"
        ));
    })
}

/// Keeps the file open, for a process that is about to change its user or its root.
pub fn keep_open(path: &CStr) {
    if path != c"-"
        && kept().is_none()
        && let Ok(file) = open(path)
    {
        control(file.raw(), F_SETSIG, MARK);
        let copy = control(file.raw(), libc::F_DUPFD, KEPT.start as usize);
        if copy >= KEPT.end {
            // SAFETY: the descriptor is new, and would never be found again.
            unsafe { rustix::io::close(copy) };
        }
    }
}

/// Opens the file for appending. It is opened again for each line, so each time it refuses a link
/// that a stranger put in a place like /tmp, and never waits for a FIFO to get a reader.
pub fn open(path: &CStr) -> Result<File> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
    let open = |more| fs::open(path, flags | OFlags::NONBLOCK | more, Mode::RUSR | Mode::WUSR);
    let file = match open(OFlags::NOFOLLOW) {
        Err(Errno::LOOP) if matches!(vet_path(path.to_bytes()), Err(Cause::Untrusted(_))) => {
            Err(Errno::ACCESS)
        }
        Err(Errno::LOOP) => open(OFlags::empty()),
        opened => opened,
    };
    let file = File::from(file?);
    // A pipe that is full must delay a line, not lose it.
    fs::fcntl_setfl(&file, OFlags::APPEND).map(|()| file)
}

fn kept() -> Option<BorrowedFd<'static>> {
    let descriptor = KEPT.into_iter().find(|&it| control(it, F_GETSIG, 0) == MARK as c_int)?;
    // SAFETY: it is only passed to the kernel, which refuses one that is not open.
    Some(unsafe { BorrowedFd::borrow_raw(descriptor) })
}

fn control(descriptor: c_int, command: c_int, argument: usize) -> c_int {
    let arguments = [descriptor as usize, command as usize, argument, 0, 0, 0];
    // SAFETY: none of the commands above takes a pointer.
    unsafe { system_call(libc::SYS_fcntl, arguments) as c_int }
}

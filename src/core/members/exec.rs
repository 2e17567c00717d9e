//! The exec lock: a process's sign of life after an exec, for other PID namespaces.
//!
//! Only a POSIX lock is both kept over exec and left out of a fork. A process with undo adjustments
//! takes one, on a byte of its own in the file `exec.0`, and the new program inherits the
//! descriptor. If that program is preloaded, it joins the namespace at once and closes the
//! descriptor.
#![allow(unsafe_code)]

use super::slot::Description;
use crate::memory::{View, digest, file_identity};
use crate::sys::arch::system_call;
use crate::sys::file::File;
use crate::sys::process::{Birth, Pid};
use crate::{Errno, Result};
use rustix::fd::AsFd;
use rustix::fs::{self, OFlags};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

/// Above the descriptors that scripts redirect.
const LEAST_DESCRIPTOR: i32 = 200;

const FILE: &str = "exec";

fn open(view: View) -> Result<File> {
    view.files().open(FILE, 0, OFlags::RDONLY)
}

/// Makes one `fcntl` about the process's byte, and returns the kind of lock that it answers.
fn control(file: &File, command: i32, kind: i32, pid: Pid, birth: Birth) -> Option<i32> {
    let when = if birth.inode != 0 { birth.inode } else { birth.tick };
    // SAFETY: all zeroes is a lock description.
    let mut lock: libc::flock = unsafe { core::mem::zeroed() };
    lock.l_start = (digest(&[pid.number as u64, when]) >> 2) as i64;
    (lock.l_type, lock.l_len) = (kind as i16, 1);
    let arguments = [file.raw() as usize, command as usize, &raw mut lock as usize, 0, 0, 0];
    // SAFETY: the kernel reads and writes only `lock`.
    (unsafe { system_call(libc::SYS_fcntl, arguments) } == 0).then_some(lock.l_type.into())
}

pub(super) fn is_announced(view: View, pid: Pid, birth: Birth) -> bool {
    let ask = |file| control(&file, libc::F_GETLK, libc::F_WRLCK, pid, birth);
    match open(view) {
        Ok(file) => ask(file) != Some(libc::F_UNLCK),
        // If any process ever took the lock, it may be just this one that cannot see the file.
        Err(_) => view.members().has_exec_file.load(),
    }
}

impl Description {
    /// Says that the member ends if its threads do. To be taken back if the exec fails.
    pub fn set_in_exec(&self, is_in_exec: bool) {
        self.is_in_exec.store(is_in_exec);
    }

    /// Takes the exec lock. The descriptor survives exec, and closing it releases the lock.
    pub fn take_exec_lock(&self, view: View) -> Result<File> {
        let low = view.files().create(FILE, 0, OFlags::RDONLY).or_else(|_| open(view))?;
        view.members().has_exec_file.store(true);
        // Closing any descriptor of a file releases its POSIX locks, so that comes first.
        let file = fcntl_dupfd_cloexec(&low, LEAST_DESCRIPTOR).map_or(low, File::from);
        fcntl_setfd(&file, FdFlags::empty())?;
        control(&file, libc::F_SETLK, libc::F_RDLCK, self.pid.load(), self.birth())
            .ok_or(Errno::NOLCK)?;
        view.members().note_transition();
        Ok(file)
    }

    /// Whether `descriptor` holds an exec lock that this member, now identified, makes needless.
    pub fn replaces_exec_lock(&self, view: View, descriptor: impl AsFd) -> bool {
        let ours = view.files().status(FILE, 0).map(|it| file_identity(&it));
        self.birth() != Birth::default()
            && fs::fstat(descriptor).is_ok_and(|status| Ok(file_identity(&status)) == ours)
    }
}

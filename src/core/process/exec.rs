//! Following a process through an exec.
//!
//! Other PID namespaces cannot ask about a pid, and the lease ends with the exec. Only a POSIX lock
//! is both kept over exec and left out of a fork. So a process with undo adjustments takes one, on a
//! byte of its own in the file `exec.0`, and the new program inherits the descriptor. If that program
//! is preloaded, it joins the namespace at once and closes the descriptor.
#![allow(unsafe_code)]

use super::record::State;
use super::{Process, ProcessId};
use crate::memory::{View, digest, file_identity};
use crate::sys::arch::system_call;
use crate::sys::file::File;
use crate::sys::process::{Birth, Pid};
use crate::{Attempt, Errno, Result};
use rustix::fd::AsFd;
use rustix::fs::{self, OFlags};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

/// This lies above the descriptors that scripts redirect.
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

/// Whether the process may still hold its exec lock.
pub(super) fn is_locked(view: View, pid: Pid, birth: Birth) -> bool {
    let ask = |file| control(&file, libc::F_GETLK, libc::F_WRLCK, pid, birth);
    match open(view) {
        Ok(file) => ask(file) != Some(libc::F_UNLCK),
        // If any process ever took the lock, it may be just this one that cannot see the file.
        Err(_) => view.process_table().has_exec_file.load(),
    }
}

/// Records that the file exists, which a process of an older format may still have locked.
pub(super) fn note_lock_file(view: View) {
    view.process_table().has_exec_file.store(view.files().status(FILE, 0).is_ok());
}

impl View<'_> {
    /// The owner's record of the process with this pid and birth, if it has one.
    pub(crate) fn find_owner(self, pid: Pid, birth: Birth) -> Attempt<Option<ProcessId>> {
        for found in self.processes() {
            let (id, process) = found?;
            if process.pid().number == pid.number
                && !process.pid().space.differs_from(pid.space)
                && process.birth().matches(birth) == Some(true)
                && process.owner() == id
                && process.state.load().is(id)
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Records the birth of the process of `id`, and returns the record that its adjustments name.
    /// That is the one of an earlier program, if the process has used one. With `is_lasting`, the
    /// life of `id` stands for that of the process from now on.
    pub(crate) fn identify(
        self,
        id: ProcessId,
        birth: Birth,
        is_lasting: bool,
    ) -> Attempt<ProcessId> {
        let process = self.process(id)?;
        process.set_birth(birth);
        let mut owner = self.find_owner(process.pid(), birth)?.unwrap_or(id);
        if owner != id && is_lasting {
            let earlier = self.process(owner)?;
            earlier.successor.store(id);
            // An observer that is about to declare it dead must now look again, or has already won.
            let succeed = |it: State| {
                Some(State { is_in_exec: false, execs: it.execs.wrapping_add(1), ..it })
            };
            owner = if earlier.update(owner, succeed) { owner } else { id };
        }
        process.owner.replace(ProcessId::NOBODY, owner);
        Ok(process.owner())
    }

    /// Announces an exec by the process of `id`, or takes that back after the exec has failed.
    pub(crate) fn set_in_exec(self, id: ProcessId, is_in_exec: bool) -> Attempt<()> {
        for id in [id, self.process(id)?.owner()] {
            self.process(id)?.update(id, |it| Some(State { is_in_exec, ..it }));
        }
        Ok(())
    }
}

impl Process {
    /// Takes the exec lock. The descriptor survives exec, and closing it releases the lock.
    pub fn take_exec_lock(&self, view: View) -> Result<File> {
        let low = view.files().create(FILE, 0, OFlags::RDONLY).or_else(|_| open(view))?;
        view.process_table().has_exec_file.store(true);
        // Closing any descriptor of a file releases its POSIX locks, so that comes first.
        let file = fcntl_dupfd_cloexec(&low, LEAST_DESCRIPTOR).map_or(low, File::from);
        fcntl_setfd(&file, FdFlags::empty())?;
        control(&file, libc::F_SETLK, libc::F_RDLCK, self.pid(), self.birth())
            .ok_or(Errno::NOLCK)?;
        Ok(file)
    }

    /// Whether `descriptor` holds an exec lock that this record, `id`, has made needless by finding
    /// the record of the program before it.
    pub fn replaces_exec_lock(&self, view: View, id: ProcessId, descriptor: impl AsFd) -> bool {
        let ours = view.files().status(FILE, 0).map(|it| file_identity(&it));
        self.owner() != id
            && fs::fstat(descriptor).is_ok_and(|status| Ok(file_identity(&status)) == ours)
    }
}

//! A lock between the threads of one process, for a few system calls that never block.

use super::futex;
use super::time::{Nanoseconds, SECOND};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicU32};

/// A vfork child that takes the turn from its parent can leave a waiter unwoken, so waits are timed.
const LONGEST_WAIT: Nanoseconds = SECOND / 4;
/// How many of those in a row show that no thread of this process has the turn.
const WAITS_IN_VAIN: u32 = 4;

#[derive(Default)]
pub struct Turn {
    /// A pid, so that a child which was forked while the turn was taken finds it free.
    holder: AtomicI32,
    /// The futex that waiters sleep on. It is odd while there may be some.
    wanted: AtomicU32,
}

pub struct Taken<'a>(&'a Turn);

impl Turn {
    pub const fn new() -> Self {
        Self { holder: AtomicI32::new(0), wanted: AtomicU32::new(0) }
    }

    pub fn take(&self) -> Taken<'_> {
        self.take_as(rustix::process::getpid().as_raw_pid())
    }

    /// For a caller that knows its pid.
    pub fn take_as(&self, pid: i32) -> Taken<'_> {
        if self.holder.swap(pid, SeqCst) == pid {
            self.contend(pid);
        }
        Taken(self)
    }

    #[cold]
    fn contend(&self, pid: i32) {
        let mut in_vain = 0;
        loop {
            // This stays odd once we have the turn, since others may still be asleep.
            let wanted = self.wanted.fetch_or(1, SeqCst) | 1;
            // Only the first process of a PID namespace can have the same pid as its parent.
            if self.holder.swap(pid, SeqCst) != pid || (pid == 1 && in_vain == WAITS_IN_VAIN) {
                return;
            }
            if futex::wait(&self.wanted, wanted, LONGEST_WAIT).is_ok() {
                in_vain = if self.wanted.load(SeqCst) == wanted { in_vain + 1 } else { 0 };
            }
        }
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let Turn { holder, wanted } = self.0;
        holder.store(0, SeqCst);
        if wanted
            .fetch_update(SeqCst, SeqCst, |it| (it & 1 == 1).then(|| it.wrapping_add(1)))
            .is_ok()
        {
            futex::wake_one(wanted);
        }
    }
}

//! A lock between the threads of one process, for a few system calls that never block.

use super::futex::nap;
use super::time::{self, MICROSECOND, SECOND};
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::{AcqRel, Release};

/// It holds a pid, so that a child which was forked while the turn was taken finds it free.
#[derive(Default)]
pub struct Turn(AtomicI32);

pub struct Taken<'a>(&'a Turn);

impl Turn {
    pub const fn new() -> Self {
        Self(AtomicI32::new(0))
    }

    pub fn take(&self) -> Taken<'_> {
        self.take_as(rustix::process::getpid().as_raw_pid())
    }

    /// For a caller that knows its pid.
    pub fn take_as(&self, pid: i32) -> Taken<'_> {
        let mut since = None;
        while self.0.swap(pid, AcqRel) == pid {
            // Only the first process of a PID namespace can have the same pid as its parent.
            if pid == 1 && time::now() > *since.get_or_insert_with(time::now) + SECOND {
                break;
            }
            nap(50 * MICROSECOND);
        }
        Taken(self)
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}

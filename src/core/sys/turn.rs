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
            if self.holder.swap(pid, SeqCst) != pid {
                return;
            }
            let has_slept = futex::wait(&self.wanted, wanted, LONGEST_WAIT).is_ok();
            let is_unchanged = self.wanted.load(SeqCst) == wanted;
            in_vain = if is_unchanged { in_vain + u32::from(has_slept) } else { 0 };
            // Only the first process of a PID namespace can have the same pid as its parent.
            if pid == 1 && in_vain == WAITS_IN_VAIN && self.advance(wanted, 2) {
                return;
            }
        }
    }

    /// Changes `wanted`, unless another thread has since it was `seen`.
    fn advance(&self, seen: u32, by: u32) -> bool {
        self.wanted.compare_exchange(seen, seen.wrapping_add(by), SeqCst, SeqCst).is_ok()
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.holder.store(0, SeqCst);
        let wanted = self.0.wanted.load(SeqCst);
        if wanted & 1 == 1 && self.0.advance(wanted, 1) {
            futex::wake_one(&self.0.wanted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::sync::atomic::Ordering::Relaxed;
    use std::{fs, thread, time::Duration};

    #[test]
    fn threads_exclude_each_other() {
        let (turn, count) = (Turn::new(), AtomicU32::new(0));
        let add_one = |_| {
            let (_taken, before) = (turn.take(), count.load(Relaxed));
            thread::yield_now();
            count.store(before + 1, Relaxed);
        };
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| (0..100).for_each(add_one))));
        assert_eq!(count.into_inner(), 800);
    }

    #[test]
    fn a_waiter_sleeps_rather_than_polls() {
        let naps = || {
            let status = fs::read_to_string("/proc/thread-self/status").unwrap();
            let line = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
            line.unwrap().trim().parse::<u32>().unwrap()
        };
        let turn = Turn::new();
        let taken = turn.take();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| (turn.take(), naps()).1);
            thread::sleep(Duration::from_millis(100));
            drop(taken);
            assert!(waiter.join().unwrap() < 50);
        });
    }

    #[test]
    fn a_child_finds_its_parents_turn_free_even_with_the_same_pid() {
        for (parent, child) in [(100, 101), (1, 1)] {
            let turn = Turn::new();
            core::mem::forget(turn.take_as(parent));
            drop(turn.take_as(child));
            assert_eq!(turn.holder.into_inner(), 0);
        }
    }
}

//! Clocks, and sleeping on a word that other processes map too.
#![allow(unsafe_code)]

use crate::{Errno, Result};
use core::sync::atomic::AtomicU32;
use rustix::thread::futex::{self, Flags};

/// A duration, or a reading of the monotonic clock.
pub type Nanoseconds = u64;

pub const MICROSECOND: Nanoseconds = 1000;
pub const MILLISECOND: Nanoseconds = 1000 * MICROSECOND;
pub const SECOND: Nanoseconds = 1000 * MILLISECOND;

pub fn now() -> Nanoseconds {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// Seconds since 1970, from the coarse clock that the kernel stamps objects with.
#[inline(always)]
pub fn timestamp() -> i64 {
    // SAFETY: `time` accepts a null pointer.
    unsafe { libc::time(core::ptr::null_mut()) }
}

pub fn current_cpu() -> usize {
    // SAFETY: takes no arguments and changes nothing.
    unsafe { libc::sched_getcpu() as usize }
}

/// Sleeps while `word` is `expected`, for at most `limit`. Fails only with `EINTR`, which a timed
/// wait, unlike an untimed one, returns even under `SA_RESTART`.
pub fn wait(word: &AtomicU32, expected: u32, limit: Nanoseconds) -> Result<()> {
    let limit =
        futex::Timespec { tv_sec: (limit / SECOND) as i64, tv_nsec: (limit % SECOND) as i64 };
    match futex::wait(word, Flags::empty(), expected, Some(&limit)) {
        Err(Errno::INTR) => Err(Errno::INTR),
        _ => Ok(()),
    }
}

pub fn wake_one(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), 1);
}

/// Whether a thread is in [`wait`] on `word` right now. Requeueing it in place does not wake it.
pub fn is_awaited(word: &AtomicU32, value: u32) -> bool {
    futex::cmp_requeue(word, Flags::empty(), 0, 1, word, value).is_ok_and(|count| count > 0)
}

pub fn nap(duration: Nanoseconds) {
    let _ = wait(&AtomicU32::new(0), 0, duration);
}

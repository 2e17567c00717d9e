//! Sleeping on words that other processes map too.

use super::time::{self, Nanoseconds, SECOND};
use super::trap::{is_filtered, surviving_traps};
use crate::{Errno, Result};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use rustix::thread::futex::{self, ClockId, Flags, Timespec, Wait, WaitFlags, WaitPtr, WaitvFlags};

fn timespec(time: Nanoseconds) -> Timespec {
    Timespec { tv_sec: (time / SECOND) as i64, tv_nsec: (time % SECOND) as i64 }
}

/// Sleeps while `word` is `expected`, for at most `limit`. Fails only with `EINTR`, which a timed
/// wait, unlike an untimed one, returns even under `SA_RESTART`.
pub fn wait(word: &AtomicU32, expected: u32, limit: Nanoseconds) -> Result<()> {
    match futex::wait(word, Flags::empty(), expected, Some(&timespec(limit))) {
        Err(Errno::INTR) => Err(Errno::INTR),
        _ => Ok(()),
    }
}

/// Whether this thread may use `futex_waitv`. Linux before 5.16, qemu-user and gVisor lack it. Under
/// a filter only a no is remembered, since the program may add another filter at any time.
pub fn can_wait_on_several() -> bool {
    static IS_MISSING: AtomicBool = AtomicBool::new(false);
    static HAS_WORKED: AtomicBool = AtomicBool::new(false);
    if IS_MISSING.load(Relaxed) {
        return false;
    } else if HAS_WORKED.load(Relaxed) && !is_filtered() {
        return true;
    }
    let probe = || futex::waitv(&[], WaitvFlags::empty(), None, ClockId::Monotonic);
    let works = surviving_traps(probe) == Err(Errno::INVAL);
    if works { &HAS_WORKED } else { &IS_MISSING }.store(true, Relaxed);
    works
}

/// Like [`wait`], on the first `N` of `words`. `SA_RESTART` restarts it, so a handler that means to
/// end it must change one of them.
#[inline(never)]
pub fn wait_on_several<'a, const N: usize>(
    words: impl Iterator<Item = (&'a AtomicU32, u32)>,
    limit: Nanoseconds,
) -> Result<()> {
    let (mut waits, mut count, mut own) = ([Wait::new(); N], 0, None);
    for (wait, (word, expected)) in waits.iter_mut().zip(words) {
        wait.uaddr = WaitPtr::new(word.as_ptr().cast());
        (wait.val, wait.flags) = (expected.into(), WaitFlags::SIZE_U32);
        count += 1;
        own = own.or(Some((word, expected)));
    }
    let deadline = timespec(time::now() + limit);
    match futex::waitv(&waits[..count], WaitvFlags::empty(), Some(&deadline), ClockId::Monotonic) {
        Ok(_) | Err(Errno::AGAIN | Errno::TIMEDOUT) => Ok(()),
        Err(Errno::INTR) => Err(Errno::INTR),
        // The kernel is out of memory, or the program has since installed a filter. Then the first
        // word has to do.
        Err(_) => own.map_or(Ok(()), |(word, expected)| wait(word, expected, limit)),
    }
}

/// Returns whether a thread was asleep on `word`. One that is stopped is not.
pub fn wake_one(word: &AtomicU32) -> bool {
    futex::wake(word, Flags::empty(), 1).is_ok_and(|woken| woken > 0)
}

/// Whether a thread is asleep on `word` right now. Requeueing it in place does not wake it. Under
/// gVisor the answer is always no, and the thread may miss every later wake-up.
pub fn is_awaited(word: &AtomicU32, value: u32) -> bool {
    futex::cmp_requeue(word, Flags::empty(), 0, 1, word, value).is_ok_and(|count| count > 0)
}

/// Has the kernel fault in the page of `word` for writing. Where we would get `SIGBUS`, it fails.
pub fn fault_in(word: &AtomicU32) -> Result<()> {
    futex::wake_op(word, Flags::empty(), 0, 0, word, futex::WakeOp::Or, futex::WakeOpCmp::Lt, 0, 0)
        .map(drop)
}

pub fn nap(duration: Nanoseconds) {
    let _ = wait(&AtomicU32::new(0), 0, duration);
}

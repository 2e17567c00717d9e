//! Locks that survive their holder.
//!
//! A lock is one word that names its holder's thread slot: a compare-and-swap takes it and a plain
//! store releases it. A waiter that finds the holder dead rolls back its journal and takes over.
//!
//! Releasing has no fence, so it can miss a waiter that is just going to sleep, and a woken waiter
//! may be stopped or killed. Every wait is therefore timed, and wake-ups only make it shorter.
//!
//! The order is: a queue's tail, its head, or a set; then the settings; a registry; the heap.

use crate::members::thread::ThreadId;
use crate::namespace::{Caller, Field, shared};
use crate::sys::time::{self, MICROSECOND, MILLISECOND};
use crate::{DAMAGED, Result};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use crossbeam::utils::Backoff;

shared! {
    pub struct RawLock {
        holder: Field<ThreadId>,
        /// Non-zero while a waiter may be asleep on this word.
        wanted: AtomicU32,
    }
}

shared! {
    pub struct Lock<T> {
        pub raw: RawLock,
        guarded: T,
    }
}

impl RawLock {
    #[inline(always)]
    pub fn holder(&self) -> ThreadId {
        self.holder.get()
    }

    #[inline(always)]
    fn try_acquire(&self, caller: &Caller) -> bool {
        self.holder.compare_and_put(ThreadId::NOBODY, caller.token)
    }

    #[inline(always)]
    pub(crate) fn acquire(&self, caller: &Caller) -> Result<()> {
        if self.try_acquire(caller) { Ok(()) } else { self.contend(caller) }
    }

    #[cold]
    fn contend(&self, caller: &Caller) -> Result<()> {
        const SPINS: u32 = 8;
        const YIELDS: u32 = 4;
        let backoff = Backoff::new();
        let (mut round, mut since, mut nap) = (0, None, 50 * MICROSECOND);
        loop {
            let holder = self.holder.get();
            if holder == caller.token {
                return Err(DAMAGED);
            }
            let is_free =
                holder == ThreadId::NOBODY || (round >= SPINS && caller.recover(holder)?);
            if is_free && self.holder.compare_and_put(holder, caller.token) {
                if since.is_some() {
                    self.wanted.store(1, Relaxed);
                }
                return Ok(());
            }
            if round < SPINS {
                backoff.spin();
            } else if round < SPINS + YIELDS {
                caller.yield_cpu();
            } else if !is_free {
                let now = time::now();
                caller.keep_waiting_for(holder, now - *since.get_or_insert(now))?;
                self.wanted.swap(1, core::sync::atomic::Ordering::SeqCst);
                if self.holder.get() == holder {
                    let _ = time::wait(&self.wanted, 1, nap);
                }
                nap = (2 * nap).min(10 * MILLISECOND);
            }
            round = round.saturating_add(1);
        }
    }

    #[inline(always)]
    pub(crate) fn release(&self) {
        self.holder.put(ThreadId::NOBODY);
        if self.wanted.load(Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        self.wanted.store(0, Relaxed);
        time::wake_one(&self.wanted);
    }
}

impl<T> Lock<T> {
    /// Fails only when the wait is given up: see [`WaitLimit`](crate::namespace::WaitLimit).
    #[inline(always)]
    pub fn lock<'a>(&'a self, caller: &'a Caller<'a>) -> Result<Guard<'a, T>> {
        self.raw.acquire(caller)?;
        Ok(Guard { lock: self, caller })
    }

    #[inline(always)]
    pub fn try_lock<'a>(&'a self, caller: &'a Caller<'a>) -> Option<Guard<'a, T>> {
        self.raw.try_acquire(caller).then(|| Guard { lock: self, caller })
    }

    /// The guarded value without the lock. What it shows may be half changed, or later taken back.
    #[inline(always)]
    pub fn peek(&self) -> &T {
        &self.guarded
    }
}

/// Dropping a guard first rolls back whatever is uncommitted, so an early return changes nothing.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    caller: &'a Caller<'a>,
}

impl<T> Guard<'_, T> {
    /// A cheaper drop, for just after a commit.
    #[inline(always)]
    pub fn unlock(self) {
        debug_assert!(self.caller.thread.journal.is_empty());
        core::mem::ManuallyDrop::new(self).lock.raw.release();
    }
}

impl<T> core::ops::Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.lock.guarded
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.caller.roll_back();
        self.lock.raw.release();
    }
}

//! Locks that survive their holder.
//!
//! A lock is one word that names its holder: a compare-and-swap takes it and a plain store releases
//! it. A waiter that finds the holder dead recovers its journal and takes over.
//!
//! Releasing has no fence, so it can miss a waiter that is just going to sleep, and a woken waiter
//! may be stopped or killed. Every wait is therefore timed, and wake-ups only make it shorter.
//!
//! Whoever comes first takes a free lock, which keeps a busy one fast. So that nobody starves, a
//! waiter that has waited for long asks for it to be reserved at the next release. A reserved lock
//! is taken by any waiter that has waited as long, so a stopped one delays the rest only briefly.
//!
//! The order is: a queue's tail, its head, or a set; then the settings; a registry; the heap.

use crate::caller::Call;
use crate::memory::{Atomic, shared};
use crate::policy::{LOCK_GAP, LOCK_SPINS, SHORTEST_NAP, STARVATION, next_nap};
use crate::process::ThreadId;
use crate::sys::futex;
use crate::sys::time;
use crate::{Attempt, Failure::Damaged};
use core::marker::PhantomData;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use crossbeam::utils::Backoff;

const FREE: ThreadId = ThreadId::NOBODY;
const RESERVED: ThreadId = ThreadId::SOMEBODY;

/// The values of [`RawLock::wanted`], besides zero.
const SPINNING: u32 = 1;
const SLEEPING: u32 = 2;
const STARVING: u32 = 3;

shared! {
    pub struct RawLock {
        holder: Atomic<ThreadId>,
        /// The futex that waiters sleep on.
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
        self.holder.load()
    }

    /// Whether the lock seems to be taken, perhaps by a thread that has died.
    pub fn is_taken(&self) -> bool {
        !matches!(self.holder(), FREE | RESERVED)
    }

    #[inline(always)]
    fn try_acquire(&self, call: &Call) -> bool {
        self.holder.replace(FREE, call.id())
    }

    #[inline(always)]
    pub(super) fn acquire(&self, call: &Call) -> Attempt<()> {
        if self.try_acquire(call) { Ok(()) } else { self.contend(call) }
    }

    /// A stream of calls leaves its lock free too briefly for another CPU to catch, unless asked.
    #[cold]
    fn cut_in(&self, call: &Call) -> Attempt<()> {
        self.wanted.fetch_max(SPINNING, Relaxed);
        let is_taken = (0..2 * LOCK_GAP).any(|_| {
            time::pause(1);
            self.holder() == FREE && self.try_acquire(call)
        });
        if is_taken { Ok(()) } else { self.contend(call) }
    }

    #[cold]
    fn contend(&self, call: &Call) -> Attempt<()> {
        let backoff = Backoff::new();
        for _ in 0..LOCK_SPINS {
            backoff.spin();
            if self.holder() == FREE && self.try_acquire(call) {
                return Ok(());
            }
        }
        let (start, mut has_slept) = (time::now(), false);
        loop {
            let (holder, now) = (self.holder(), time::now());
            let is_starving = now - start >= STARVATION;
            let is_available = match holder {
                FREE => true,
                RESERVED => is_starving,
                _ if holder == call.id() => return Err(Damaged),
                _ => call.observer.recover(holder, call.id())?,
            };
            if is_available && self.holder.replace(holder, call.id()) {
                // The release that woke us cleared the word, and others may still sleep on it.
                if has_slept {
                    self.wanted.fetch_max(SLEEPING, Relaxed);
                }
                return Ok(());
            }
            if !is_available {
                let longest = call.keep_waiting_for(holder, now - start)?;
                let wish = if is_starving { STARVING } else { SLEEPING };
                let wanted = self.wanted.fetch_max(wish, SeqCst).max(wish);
                if self.holder() == holder {
                    let nap = next_nap(SHORTEST_NAP, now - start);
                    let _ = futex::wait(&self.wanted, wanted, nap.min(longest));
                    has_slept = true;
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn release(&self) {
        self.holder.store(FREE);
        if self.wanted.load(Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        match self.wanted.swap(0, Relaxed) {
            SPINNING => return time::pause(LOCK_GAP),
            STARVING => _ = self.holder.replace(FREE, RESERVED),
            _ => {}
        }
        futex::wake_one(&self.wanted);
    }
}

impl<T> Lock<T> {
    /// Fails only when the call gives up waiting.
    #[inline(always)]
    pub fn lock(&self, call: &Call) -> Attempt<Guard<'_, T>> {
        self.raw.acquire(call)?;
        Ok(Guard(self))
    }

    /// The same for a caller that holds another lock, and so keeps others waiting meanwhile.
    #[inline(always)]
    pub fn lock_urgently(&self, call: &Call) -> Attempt<Guard<'_, T>> {
        if !self.raw.try_acquire(call) {
            self.raw.cut_in(call)?;
        }
        Ok(Guard(self))
    }

    #[inline(always)]
    pub fn try_lock(&self, call: &Call) -> Option<Guard<'_, T>> {
        self.raw.try_acquire(call).then(|| Guard(self))
    }

    /// The guarded value without the lock. What it shows may be half changed, or later taken back.
    #[inline(always)]
    pub fn unlocked(&self) -> &T {
        &self.guarded
    }
}

pub struct Guard<'a, T>(&'a Lock<T>);

/// Shows that a lock is held for as long as `'a`. No transaction begins without one.
#[derive(Clone, Copy)]
pub struct Held<'a>(PhantomData<&'a ()>);

impl Held<'_> {
    /// A thread's own slot needs no lock, and the heap takes its own. Only this layer may say so.
    pub(super) const OWN_SLOT: Self = Self(PhantomData);
}

impl<T> Guard<'_, T> {
    #[inline(always)]
    pub fn held(&self) -> Held<'_> {
        Held(PhantomData)
    }
}

impl<T> core::ops::Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0.guarded
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.raw.release();
    }
}

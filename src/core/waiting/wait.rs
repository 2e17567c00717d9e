//! Blocking, and when to give up on it.
//!
//! A call that cannot proceed first lingers (see `pace`), then joins the object's sleepers and
//! sleeps on its seat's bell. Lingering looks to others like a call made a little later.

use crate::members::thread::ThreadId;
use crate::namespace::{Caller, Phase};
use crate::sys::process;
use crate::sys::time::{self, MILLISECOND, Nanoseconds, SECOND};
use crate::waiting::seat::Outcome;
use crate::{Errno, RESTART, Result};
use core::sync::atomic::Ordering::SeqCst;

/// How often a sleeper looks for a waker that died before ringing.
const POLL: Nanoseconds = SECOND;
/// How often a vigilant sleeper looks for a dead holder of an undo adjustment.
const VIGILANT_POLL: Nanoseconds = 25 * MILLISECOND;

/// What may end the current call's waits.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitLimit {
    /// A call that Linux never interrupts. Stuck on a lock, it lets handlers run and starts again.
    Uninterruptible,
    /// `msgsnd` and `msgrcv`, ended by a signal or by cancellation.
    Cancellable,
    /// `semop`, ended by a signal or after this long. The clock is read only if it has to wait.
    For(Nanoseconds),
    /// The same once the clock has been read.
    Until(Nanoseconds),
    /// A chore that can be left undone if a lock stays taken.
    Brief,
}

impl Caller<'_> {
    #[inline(always)]
    pub fn limit_waits(&self, patience: WaitLimit) {
        self.patience.set(patience);
    }

    /// Runs `chore`, which fails with `EBUSY` rather than wait long for a lock.
    pub fn briefly<R>(&self, chore: impl FnOnce() -> Result<R>) -> Result<R> {
        self.with_patience(WaitLimit::Brief, chore)
    }

    pub fn with_patience<R>(&self, patience: WaitLimit, chore: impl FnOnce() -> R) -> R {
        let own = self.patience.replace(patience);
        let result = chore();
        self.patience.set(own);
        result
    }

    /// How much longer the call may wait, or the error that ends it now.
    pub(crate) fn time_left(&self, now: Nanoseconds) -> Result<Nanoseconds> {
        if let WaitLimit::For(timeout) = self.patience.get() {
            self.patience.set(WaitLimit::Until(now.saturating_add(timeout)));
        }
        match self.patience.get() {
            WaitLimit::Uninterruptible if self.gate.is_signalled() => Err(RESTART),
            _ if self.gate.is_signalled() => Err(Errno::INTR),
            WaitLimit::Cancellable if self.gate.is_cancelled() => Err(RESTART),
            WaitLimit::Until(deadline) if now >= deadline => Err(Errno::AGAIN),
            WaitLimit::Until(deadline) => Ok(deadline - now),
            _ => Ok(Nanoseconds::MAX),
        }
    }

    /// Decides whether to go on waiting for a lock. A call that could have succeeded must not fail
    /// merely because the holder was preempted, so it gives up only on one that is stuck.
    pub(crate) fn keep_waiting_for(&self, holder: ThreadId, waited: Nanoseconds) -> Result<()> {
        let life = &holder.slot(self)?.life;
        if waited > SECOND / 2 {
            life.bury_if_false();
        }
        if self.patience.get() == WaitLimit::Brief {
            return if waited > 5 * MILLISECOND { Err(Errno::BUSY) } else { Ok(()) };
        }
        let is_stuck = || {
            waited > SECOND
                || (waited > 5 * MILLISECOND && life.holder().is_some_and(process::is_stopped))
        };
        match self.time_left(time::now()) {
            Err(reason) if is_stuck() => Err(reason),
            _ => Ok(()),
        }
    }

    /// Sleeps until a waker gives an outcome or the call's patience ends. The caller has joined an
    /// object's sleepers and released its locks. `poll` looks at the object in case whoever should
    /// have woken us has died; an error from it ends the wait.
    pub fn sleep(&self, poll: impl Fn() -> Result<()>) -> Result<Outcome> {
        let seat = &self.thread.wait;
        let poll = || match self.briefly(&poll) {
            Err(Errno::BUSY | Errno::NOMEM) => Ok(()),
            result => result,
        };
        let start = time::now();
        let mut polled = start;
        let reason = loop {
            self.ring_now();
            // Read before all that a ring announces, so that the futex refuses to sleep past one.
            let bell = seat.bell.load(SeqCst);
            if seat.is_served() {
                break Errno::INTR;
            }
            let now = time::now();
            let period = if seat.is_vigilant.get() { VIGILANT_POLL } else { POLL };
            let step = match self.time_left(now) {
                // A death that happened in time must count, however late we notice it.
                Err(reason) if seat.is_vigilant.get() => poll().and(Err(reason)),
                Err(reason) => Err(reason),
                Ok(_) if now - polled >= period => poll().map(|()| polled = now),
                Ok(left) => self.doze(bell, left.min(polled + period - now)),
            };
            if let Err(reason) = step {
                break reason;
            }
        };
        self.pace.slept(time::now() - start);
        match seat.withdraw(self, self.thread)?.ok_or(reason)? {
            Outcome::Failed(errno) => Err(errno),
            outcome => Ok(outcome),
        }
    }

    fn doze(&self, bell: u32, limit: Nanoseconds) -> Result<()> {
        self.gate.move_to(Phase::Asleep);
        let result = time::wait(&self.thread.wait.bell, bell, limit);
        self.gate.move_to(Phase::Inside);
        result
    }
}

//! One attempt at one call: how long it may wait, and whom it has yet to wake.

use super::Caller;
use crate::process::{ThreadId, WaitSlot};
use crate::sys::process::ThreadState;
use crate::sys::time::{self, MILLISECOND, Nanoseconds, SECOND};
use crate::{Attempt, Errno, Failure, refuse};
use core::cell::Cell;

/// What may end a call's waits.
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

/// A transaction borrows it mutably. So a function that takes `&mut Call` may commit, starts with
/// nothing uncommitted, and cannot be called in the middle of a transaction.
pub struct Call<'n> {
    caller: &'n Caller<'n>,
    limit: Cell<WaitLimit>,
    to_wake: Cell<Option<&'n WaitSlot>>,
}

impl<'n> Caller<'n> {
    /// Makes one attempt, and then wakes whoever it served.
    #[inline(always)]
    pub fn attempt<R>(&'n self, body: impl FnOnce(&mut Call<'n>) -> R) -> R {
        let limit = Cell::new(WaitLimit::Uninterruptible);
        let mut call = Call { caller: self, limit, to_wake: Cell::new(None) };
        let result = body(&mut call);
        call.wake_now();
        result
    }
}

impl<'n> core::ops::Deref for Call<'n> {
    type Target = Caller<'n>;

    #[inline(always)]
    fn deref(&self) -> &Caller<'n> {
        self.caller
    }
}

impl<'n> Call<'n> {
    #[inline(always)]
    pub(crate) fn caller(&self) -> &'n Caller<'n> {
        self.caller
    }

    #[inline(always)]
    pub(crate) fn limit_waits(&self, limit: WaitLimit) {
        self.limit.set(limit);
    }

    /// Runs `chore`, which fails as [busy](Failure::Busy) rather than wait long for a lock.
    pub fn briefly<R>(&mut self, chore: impl FnOnce(&mut Self) -> Attempt<R>) -> Attempt<R> {
        self.with_limit(WaitLimit::Brief, chore)
    }

    pub(crate) fn with_limit<R>(
        &mut self,
        limit: WaitLimit,
        chore: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let own = self.limit.replace(limit);
        let result = chore(self);
        self.limit.set(own);
        result
    }

    /// Waking under a lock would send the woken thread straight into it. Only one wake-up is held
    /// back, which covers nearly all calls.
    pub(crate) fn wake_later(&self, sleeper: &'n WaitSlot) {
        self.wake_now();
        self.to_wake.set(Some(sleeper));
    }

    #[inline(always)]
    pub(crate) fn wake_now(&self) {
        #[cold]
        fn wake(caller: &Caller, sleeper: &WaitSlot) {
            caller.pace.has_woken.set(sleeper.wake());
        }
        if let Some(sleeper) = self.to_wake.get() {
            self.to_wake.set(None);
            wake(self.caller, sleeper);
        }
    }

    /// How much longer the call may wait, or the failure that ends it now.
    pub(crate) fn time_left(&self, now: Nanoseconds) -> Attempt<Nanoseconds> {
        if let WaitLimit::For(timeout) = self.limit.get() {
            self.limit.set(WaitLimit::Until(now.saturating_add(timeout)));
        }
        match self.limit.get() {
            WaitLimit::Uninterruptible if self.gate.is_signalled() => Err(Failure::Restart),
            _ if self.gate.is_signalled() => refuse(Errno::INTR),
            WaitLimit::Cancellable if self.gate.is_cancelled() => Err(Failure::Restart),
            WaitLimit::Until(deadline) if now >= deadline => refuse(Errno::AGAIN),
            WaitLimit::Until(deadline) => Ok(deadline - now),
            _ => Ok(Nanoseconds::MAX),
        }
    }

    /// Decides whether to go on waiting for a lock, and for how long at most before asking again. A
    /// call that could have succeeded must not fail merely because the holder was preempted, so it
    /// gives up only on one that is stuck.
    pub(crate) fn keep_waiting_for(
        &self,
        holder: ThreadId,
        waited: Nanoseconds,
    ) -> Attempt<Nanoseconds> {
        const MOMENT: Nanoseconds = 5 * MILLISECOND;
        if waited <= MOMENT {
            return Ok(MOMENT);
        }
        if self.limit.get() == WaitLimit::Brief {
            return Err(Failure::Busy);
        }
        self.time_left(time::now()).or_else(|failure| {
            let patience = match self.observer.thread_state(self.view.slot(holder.number())?) {
                Some(ThreadState::Stopped) => 0,
                None => SECOND / 4,
                Some(_) => SECOND,
            };
            patience.checked_sub(waited).ok_or(failure)
        })
    }
}

//! One attempt at one call: how long it may wait, and whom it has yet to wake.

use super::Caller;
use crate::policy::{BRIEF, LOCK_PATIENCE};
use crate::process::ThreadId;
use crate::sys::process::ThreadState;
use crate::sys::time::{self, Nanoseconds};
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
    /// A sleeper's look, which never sleeps for a lock.
    Immediate,
}

/// A transaction borrows it mutably. So a function that takes `&mut Call` may commit, starts with
/// nothing uncommitted, and cannot be called in the middle of a transaction.
pub struct Call<'n> {
    caller: &'n Caller<'n>,
    limit: Cell<WaitLimit>,
    /// The slots of the first and the last sleeper that it has served and not yet woken.
    to_wake: Cell<Option<(u16, u16)>>,
    /// When it first had to wait for a sleeper's sign of life, or zero.
    first_doubt: Cell<Nanoseconds>,
}

impl<'n> Caller<'n> {
    /// Makes one attempt, and then wakes whoever it served.
    #[inline(always)]
    pub fn attempt<R>(&'n self, body: impl FnOnce(&mut Call<'n>) -> R) -> R {
        let limit = Cell::new(WaitLimit::Uninterruptible);
        let mut call =
            Call { caller: self, limit, to_wake: Cell::new(None), first_doubt: Cell::new(0) };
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

    /// Has the sleeper in slot `number` woken once the call has let go of its locks, which the sleeper
    /// would otherwise run straight into. Like Linux's `wake_q`, the list runs through the sleepers.
    pub(crate) fn wake_later(&self, number: u16) {
        let link = |&(_, last): &(u16, u16)| {
            self.view.slot(last).is_ok_and(|it| it.wait.link(self.view, self.id(), number))
        };
        let first = self.to_wake.get().filter(link).map(|it| it.0);
        if first.is_none() {
            self.wake_now();
        }
        self.to_wake.set(Some((first.unwrap_or(number), number)));
    }

    #[inline(always)]
    pub(crate) fn wake_now(&self) {
        #[cold]
        fn wake(caller: &Caller, (first, last): (u16, u16)) {
            let mut next = Some(first);
            while let Some((number, Ok(slot))) = next.map(|it| (it, caller.view.slot(it))) {
                next = (number != last).then(|| slot.wait.unlink(caller.id())).flatten();
                caller.pace.has_woken.set(slot.wait.wake());
            }
        }
        if let Some(ends) = self.to_wake.get() {
            self.to_wake.set(None);
            wake(self.caller, ends);
        }
    }

    /// When the call first doubted that a sleeper is able to run. Asking makes that now.
    pub(crate) fn first_doubt(&self) -> Nanoseconds {
        if self.first_doubt.get() == 0 {
            self.first_doubt.set(time::now());
        }
        self.first_doubt.get()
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

    /// Decides whether to go on waiting for a lock, and for how long at most before asking again.
    pub(crate) fn keep_waiting_for(
        &self,
        holder: ThreadId,
        waited: Nanoseconds,
    ) -> Attempt<Nanoseconds> {
        match self.limit.get() {
            WaitLimit::Immediate => Err(Failure::Busy),
            _ if waited <= BRIEF => Ok(BRIEF),
            WaitLimit::Brief => Err(Failure::Busy),
            _ => self.time_left(time::now()).or_else(|failure| {
                let state = self.observer.thread_state(self.view.slot(holder.number())?);
                let patience = if state == Some(ThreadState::Stopped) { 0 } else { LOCK_PATIENCE };
                patience.checked_sub(waited).ok_or(failure)
            }),
        }
    }
}

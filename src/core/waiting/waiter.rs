//! A sleeper as a waker sees it.

use super::Entry;
use crate::caller::{Call, next_nap};
use crate::journal::Field;
use crate::process::{Attention, Observer, Outcome, Slot, ThreadId, Tick};
use crate::memory::View;
use crate::sys::futex::nap;
use crate::sys::process::{Pid, ThreadState};
use crate::sys::time::{self, MICROSECOND, MILLISECOND, Nanoseconds};
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Done};

/// No sleeper puts its due time, or the end of its being awake, further ahead than this. A time
/// that seems to be was read in another time namespace.
pub const HORIZON: Nanoseconds = 10 * MILLISECOND;
/// How long a waker waits for a sign from a sleeper that may be stopped.
const PATIENCE: Nanoseconds = 50 * MILLISECOND;

/// A thread that was waiting a moment ago.
#[derive(Clone, Copy)]
pub struct Waiter<'n> {
    pub entry: &'n Entry,
    pub thread: ThreadId,
    pub slot: &'n Slot,
    pub words: &'n [Field<u64>],
    number: u32,
}

impl<'n> Waiter<'n> {
    pub(super) fn of(entry: &'n Entry, observer: Observer<'n>) -> Attempt<Option<Self>> {
        let (thread, number) = (entry.thread.get(), entry.number.get());
        let slot = observer.view.presumed_running(thread)?.filter(|slot| slot.wait.is_waiting(number));
        let Some(slot) = slot else { return Ok(None) };
        Ok(Some(Self { entry, thread, slot, words: entry.words(observer.view)?, number }))
    }

    /// Whether `time`, which a sleeper has stored, is still to come.
    #[inline(always)]
    pub fn is_ahead(time: Nanoseconds, now: impl FnOnce() -> Nanoseconds) -> bool {
        time != 0 && (1..=HORIZON).contains(&time.wrapping_sub(now()))
    }

    /// Whether wakers must serve it. Until then it counts as a call that is yet to be made.
    pub fn is_due(&self) -> bool {
        !Self::is_ahead(self.slot.wait.due.load(), time::now)
    }

    pub fn is_alive(&self, observer: Observer) -> Attempt<bool> {
        Ok(observer.running(self.thread, Tick::now())?.is_some())
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.slot.wait.is_waiting(self.number)
    }

    pub fn pid(&self, view: View) -> Attempt<Pid> {
        Ok(view.process(self.slot.process())?.pid())
    }

    /// Whether it may be given a message or a semaphore. As on Linux, a dead or stopped one may
    /// not.
    pub fn can_take(&self, call: &Call) -> Attempt<bool> {
        let wait = &self.slot.wait;
        let is_awake = || Self::is_ahead(wait.awake_until.load(), time::now);
        if self.thread == call.id()
            || (self.slot.is_watched() && is_awake())
            || wait.is_asleep_in_kernel(call.observer.space)
        {
            return Ok(true);
        }
        if !self.is_alive(call.observer)? {
            return Ok(false);
        }
        if is_awake() {
            return Ok(true);
        }
        Ok(match call.observer.thread_state(self.slot) {
            Some(ThreadState::Runnable) => true,
            Some(ThreadState::Stopped | ThreadState::Dying) => false,
            Some(ThreadState::Blocked) | None => self.shows_life(call),
        })
    }

    /// Out of sight, a sleeper that is not stopped shows that as soon as it gets a CPU.
    #[cold]
    fn shows_life(&self, call: &Call) -> bool {
        let (wait, start, impatient_until) =
            (&self.slot.wait, time::now(), &call.pace.impatient_until);
        // Sleepers are often stopped together, and each must not cost the whole wait.
        let patience = if start < impatient_until.get() { PATIENCE / 50 } else { PATIENCE };
        while !(wait.wake()
            || Self::is_ahead(wait.awake_until.load(), time::now)
            || !self.is_waiting())
        {
            let waited = time::now() - start;
            if waited >= patience {
                impatient_until.set(start + 2 * PATIENCE);
                return false;
            }
            nap(next_nap(100 * MICROSECOND, waited).min(patience - waited));
        }
        true
    }

    /// Makes it look at its object as soon as `attention` says. Returns false if that is unsure.
    ///
    /// A sleeper that leaves withdraws and then reads `is_sentry`; we set that and then read its
    /// state. Both changes are barriers, so it looks on its way out or we see that it has left.
    pub(super) fn alert(&self, attention: Attention, now: Tick) -> bool {
        let wait = &self.slot.wait;
        let _ = wait.is_sentry.load() || wait.is_sentry.replace(false, true);
        let will_look = wait.has_promised(attention, now) || {
            let was_woken = wait.wake() || Self::is_ahead(wait.awake_until.load(), time::now);
            if was_woken {
                wait.promise(Attention::Soon, now);
                wait.awake_until.store(time::now() + 100 * MICROSECOND);
            }
            was_woken
        };
        will_look && self.is_waiting()
    }

    /// Commits `tx` by giving the sleeper `outcome`, or rolls it back if the sleeper has left.
    #[inline(always)]
    pub fn serve(&self, tx: Transaction<'_, 'n>, outcome: Outcome) -> Option<Done<()>> {
        self.alert(Attention::Regular, Tick::now());
        tx.serve(self.thread, self.slot, self.number, outcome)
    }

    /// Ends its wait with an outcome that gives it nothing. Returns false if it had left.
    pub fn dismiss(&self, call: &mut Call<'n>, held: Held, outcome: Outcome) -> bool {
        self.serve(call.begin(held), outcome).is_some()
    }
}

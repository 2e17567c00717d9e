//! A sleeper as a waker sees it.

use super::Entry;
use crate::caller::Call;
use crate::journal::Field;
use crate::memory::View;
use crate::policy::{GRACE, SHORTEST_NAP, SIGN_OF_LIFE, next_nap};
use crate::process::{Observer, Outcome, Process, Slot, ThreadId, Tick};
use crate::sys::futex::nap;
use crate::sys::process::ThreadState;
use crate::sys::time;
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Done};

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
    pub(super) fn of(entry: &'n Entry, view: View<'n>) -> Attempt<Option<Self>> {
        let (thread, number) = (entry.thread.get(), entry.number.get());
        let slot = view.presumed_running(thread)?.filter(|slot| slot.wait.is_waiting(number));
        let Some(slot) = slot else { return Ok(None) };
        Ok(Some(Self { entry, thread, slot, words: entry.words(view)?, number }))
    }

    pub fn is_alive(&self, observer: Observer) -> Attempt<bool> {
        Ok(observer.running(self.thread, Tick::now())?.is_some())
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.slot.wait.is_waiting(self.number)
    }

    pub fn process(&self, view: View<'n>) -> Attempt<&'n Process> {
        view.process(self.slot.process())
    }

    /// Whether the sleeper may be given a message or a semaphore. As on Linux, one that is stopped,
    /// frozen or dying may not. Whoever is refused should be told to try again.
    pub fn can_take(&self, call: &Call) -> Attempt<bool> {
        let wait = &self.slot.wait;
        // Being stopped, frozen or killed takes a thread off its futex.
        if self.thread == call.id() || wait.is_asleep_in_kernel(call.observer.space) {
            return Ok(true);
        }
        // Asking about a waiter that is still yielding would cost more than the yield saves. So it
        // tries again, which to everybody else is a call that was made a moment later.
        if wait.started_within(GRACE, time::now()) || !self.is_alive(call.observer)? {
            return Ok(false);
        }
        Ok(match call.observer.thread_state(self.slot) {
            Some(ThreadState::Runnable) => true,
            Some(ThreadState::Stopped | ThreadState::Dying) => false,
            Some(ThreadState::Blocked) | None => self.falls_asleep(call),
        })
    }

    /// A waiter that is able to run soon reaches its futex. Sleepers are often stopped together, so
    /// all those that one call meets share one period of waiting.
    #[cold]
    fn falls_asleep(&self, call: &Call) -> bool {
        let start = call.first_doubt();
        while self.is_waiting() && !self.slot.wait.is_asleep_in_kernel(call.observer.space) {
            let waited = time::now() - start;
            if waited >= SIGN_OF_LIFE {
                return false;
            }
            nap(next_nap(SHORTEST_NAP, waited).min(SIGN_OF_LIFE - waited));
        }
        true
    }

    /// Commits `tx` by giving the sleeper `outcome`, or rolls it back if the sleeper has left.
    #[inline(always)]
    pub fn serve(&self, tx: Transaction<'_, 'n>, outcome: Outcome) -> Option<Done<()>> {
        tx.serve(self.thread, self.slot, self.number, outcome)
    }

    /// Ends its wait with an outcome that gives it nothing. Returns false if it had left.
    pub fn dismiss(&self, call: &mut Call<'n>, held: Held, outcome: Outcome) -> bool {
        self.serve(call.begin(held), outcome).is_some()
    }
}

//! The sleeper's own side: waiting for an outcome, and looking at the object now and then.

use super::Entry;
use super::waiter::HORIZON;
use crate::caller::{Call, Linger, Phase};
use crate::process::{Attention, Outcome, ProcessId, Scope, Tick};
use crate::sys::futex;
use crate::sys::time::{self, MICROSECOND, MILLISECOND, Nanoseconds, SECOND};
use crate::{Attempt, Errno, Failure, refuse};
use core::sync::atomic::Ordering::SeqCst;

/// How long each [`Attention`] waits before it looks.
const SOON: Nanoseconds = MILLISECOND;
const REGULAR: Nanoseconds = SECOND / 2;
/// This bounds a wait whose waker and sentries were all killed or stopped together.
const RARE: Nanoseconds = 60 * SECOND;
/// A death that cannot be watched for is polled for, at doubling intervals between these two.
const POLLING: [Nanoseconds; 2] = [50 * MICROSECOND, 25 * MILLISECOND];
/// A thread that is on its way into the kernel counts as awake for this long.
const MOMENT: Nanoseconds = 50 * MICROSECOND;

const MOST_WATCHED: usize = 64;

/// The processes whose death could let a sleeper proceed.
pub struct Holders {
    witnesses: [ProcessId; MOST_WATCHED],
    count: usize,
    /// Whether there are more, whose death the kernel will not tell of.
    has_unwatched: bool,
}

impl Holders {
    const NONE: Self =
        Self { witnesses: [ProcessId::NOBODY; MOST_WATCHED], count: 0, has_unwatched: false };

    pub fn add(&mut self, witness: Option<ProcessId>) {
        match (witness, self.count) {
            (Some(witness), _) if self.watched().contains(&witness) => {}
            (Some(witness), ..MOST_WATCHED) => {
                self.witnesses[self.count] = witness;
                self.count += 1;
            }
            _ => self.has_unwatched = true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && !self.has_unwatched
    }

    fn watched(&self) -> &[ProcessId] {
        &self.witnesses[..self.count]
    }

    fn ended(&self, call: &Call) -> impl Iterator<Item = ProcessId> {
        let has_ended = |&it: &ProcessId| matches!(call.view.witness(it, Scope::Process), Ok(None));
        self.watched().iter().copied().filter(has_ended)
    }
}

/// When a sleeper next looks at its object.
struct Schedule {
    attention: Attention,
    look_at: Nanoseconds,
    polling: Nanoseconds,
    /// A holder's thread has ended, and its process may take a moment longer. A sleeper that is no
    /// sentry then polls only until it would have replaced a stopped one, and watches no more.
    was_told: bool,
}

impl<'n> Call<'n> {
    /// Makes the caller's new entry count, from `due` on. Its first look comes as `attention` says.
    /// From here until the wait ends, nothing may fail.
    pub(crate) fn begin_wait(
        &self,
        entry: &Entry,
        attention: Attention,
        now: Nanoseconds,
        due: Nanoseconds,
    ) {
        let wait = &self.slot().wait;
        wait.is_sentry.store(false);
        wait.due.store(due);
        wait.awake_until.store(now + MOMENT);
        wait.promise(attention, Tick::now());
        wait.begin(entry.number.get());
    }

    /// Yields for a while, until the wait has an outcome or `has_changed`. Otherwise
    /// [`Call::sleep`] must follow, also to end the wait, since it may be a sentry by now.
    #[inline(always)]
    pub(crate) fn linger_queued(
        &self,
        linger: &mut Linger,
        has_changed: impl Fn() -> bool,
    ) -> bool {
        let wait = &self.slot().wait;
        wait.awake_until.store(linger.now() + HORIZON);
        linger.yield_until(self, || wait.is_served() || has_changed())
    }

    /// Ends the wait. A waker that came first outranks `reason`, since what it did has happened.
    pub(crate) fn end_wait(&self, reason: Failure) -> Attempt<Outcome> {
        match self.slot().wait.withdraw().ok_or(reason)? {
            Outcome::Failed(errno) => refuse(errno),
            outcome => Ok(outcome),
        }
    }

    /// Sleeps until a waker gives an outcome or the call may wait no longer. The caller has begun a
    /// wait and released its locks.
    ///
    /// `look` locks the object, finishes what a dead waker left, and names the holders. A refusal
    /// from it ends the wait. It is first called at once if there is no `attention`.
    #[inline(never)]
    pub(crate) fn sleep(
        &mut self,
        attention: Option<Attention>,
        look: &mut dyn FnMut(&mut Self, &mut Holders) -> Attempt<()>,
    ) -> Attempt<Outcome> {
        let (wait, start, mut holders) = (&self.slot().wait, time::now(), Holders::NONE);
        holders.has_unwatched = attention == Some(Attention::Soon);
        let first = attention.map_or(0, |it| if it == Attention::Soon { SOON } else { REGULAR });
        let attention = attention.unwrap_or(Attention::Soon);
        let mut schedule =
            Schedule { attention, look_at: start + first, polling: SOON, was_told: false };
        let (number, mut seen) = (wait.last_number(), wait.futex.load(SeqCst));
        // It has been alerted since the wait began.
        if wait.is_sentry.load() {
            schedule.hurry(start);
        }
        let reason = loop {
            self.wake_now();
            // Read before all that a change of it announces, so that the kernel refuses to sleep
            // past one.
            let word = wait.futex.load(SeqCst);
            if wait.is_served() {
                break Errno::INTR.into();
            }
            let now = time::now();
            wait.awake_until.store(now + MOMENT);
            if core::mem::replace(&mut seen, word) != word {
                schedule.hurry(now);
            }
            if holders.ended(self).next().is_some() {
                (schedule.look_at, schedule.polling, schedule.was_told) = (now, POLLING[0], true);
            }
            let step = match self.time_left(now) {
                // A death or a post that happened in time must count, however late we notice it.
                Err(reason) if !holders.is_empty() || wait.is_sentry.load() => {
                    self.look(&mut schedule, &mut holders, look).and(Err(reason))
                }
                Err(reason) => Err(reason),
                Ok(_) if now >= schedule.look_at => self.look(&mut schedule, &mut holders, look),
                Ok(left) => self.doze(word, &holders, left.min(schedule.look_at - now)),
            };
            if let Err(reason) = step {
                break reason;
            }
        };
        self.pace.slept(time::now() - start);
        // A handler that was installed behind our back may have used the slot for a wait of its
        // own.
        if wait.last_number() != number {
            return refuse(Errno::INTR);
        }
        let outcome = self.end_wait(reason);
        // A sentry that leaves unserved still owes its look, which also appoints the next.
        if outcome.is_err() && wait.is_sentry.load() {
            let _ = self.briefly(|call| look(call, &mut holders));
        }
        outcome
    }

    /// The promise is lowered before the lock is taken. So a waker that relied on the old one has
    /// finished or died by the time of this look, and any later one alerts us again.
    fn look(
        &mut self,
        schedule: &mut Schedule,
        holders: &mut Holders,
        look: &mut dyn FnMut(&mut Self, &mut Holders) -> Attempt<()>,
    ) -> Attempt<()> {
        let wait = &self.slot().wait;
        let was_alerted = schedule.attention == Attention::Soon;
        schedule.attention = if was_alerted { Attention::Regular } else { Attention::Rare };
        wait.promise(schedule.attention, Tick::now());
        wait.is_sentry.store(false);
        // The lock's holder may be waiting for a sign from us.
        wait.awake_until.store(time::now() + HORIZON);
        let (had_holders, mut longest_poll) = (!holders.is_empty(), POLLING[1]);
        (holders.count, holders.has_unwatched) = (0, false);
        let looked = self.briefly(|call| look(call, holders));
        if holders.count != 0 && !futex::can_wait_on_several() {
            (holders.count, holders.has_unwatched) = (0, true);
        }
        let keeps_watch = match looked {
            Ok(()) if wait.is_sentry.load() => !holders.is_empty(),
            Ok(()) if schedule.was_told => {
                holders.count = 0;
                holders.has_unwatched &= schedule.polling <= 2 * REGULAR;
                longest_poll = Nanoseconds::MAX;
                holders.has_unwatched
            }
            Ok(()) => false,
            Err(Failure::Busy | Failure::NoRoom) => {
                holders.has_unwatched = had_holders;
                true
            }
            Err(failure) => return Err(failure),
        };
        schedule.was_told &= holders.has_unwatched;
        let now = time::now();
        schedule.look_at = now
            + match (keeps_watch, schedule.attention) {
                (true, _) if holders.has_unwatched => schedule.next_poll(longest_poll),
                (false, Attention::Rare) => RARE,
                _ => REGULAR,
            };
        // A waker wakes us and then promises for us, which may have come after our own promise.
        if wait.has_promised(Attention::Soon, Tick::now()) {
            schedule.hurry(now);
        } else if keeps_watch {
            schedule.attention = Attention::Regular;
            wait.promise(Attention::Regular, Tick::now());
        }
        Ok(())
    }

    fn doze(&self, word: u32, holders: &Holders, limit: Nanoseconds) -> Attempt<()> {
        let wait = &self.slot().wait;
        self.gate.note_sleep();
        self.gate.move_to(Phase::Asleep);
        let result = wait.in_kernel(|| match holders.watched() {
            [] => futex::wait(&wait.futex, word, limit),
            witnesses => {
                // For a witness that has just ended we wait on a wrong value, which returns at
                // once.
                let ended = (&wait.futex, !word);
                let words = witnesses.iter().map(|&witness| {
                    let slot = self.view.witness(witness, Scope::Process).ok().flatten();
                    slot.and_then(|slot| slot.word.watch()).unwrap_or(ended)
                });
                let words = core::iter::once((&wait.futex, word)).chain(words);
                futex::wait_on_several::<{ MOST_WATCHED + 1 }>(words, limit)
            }
        });
        self.gate.move_to(Phase::Inside);
        // The kernel tells only one of a thread's watchers, who may sleep on another set.
        for witness in holders.ended(self) {
            let _ = witness;
        }
        Ok(result?)
    }
}

impl Schedule {
    fn hurry(&mut self, now: Nanoseconds) {
        (self.attention, self.look_at) = (Attention::Soon, self.look_at.min(now + SOON));
    }

    fn next_poll(&mut self, longest: Nanoseconds) -> Nanoseconds {
        let interval = self.polling.min(longest);
        self.polling = 2 * interval;
        interval
    }
}

//! A `semop` that has to wait.
//!
//! It spins first, and joins the sleepers before it gives up the CPU. But a semaphore that is
//! handed from sleeper to sleeper forms a convoy, at a context switch for each operation. So for
//! its first moments a waiter that is still yielding is not *due*: wakers pass it over and it
//! retries by itself, which to others is a call made a little later. From then on it is served in
//! order.

use super::operate::{Obstacle, Try, shortcut};
use super::operation::{Operations, Width};
use super::set::{LockedSet, Semaphore, Set, SetWaits, Waits};
use super::undo::Adjustment;
use crate::caller::{Call, Linger};
use crate::process::{Attention, Outcome, Scope};
use crate::memory::Word;
use crate::registry::Id;
use crate::sys::time::{self, MICROSECOND, Nanoseconds, timestamp};
use crate::transaction::provide;
use crate::waiting::{Holders, Sleepers};
use crate::{Attempt, Done, Failure};

const STRIDE: u32 = 2;
/// A waiter is due this long after it first joins the sleepers, at the latest.
const GRACE: Nanoseconds = 900 * MICROSECOND;

/// What a waiter that has joined the sleepers does next.
#[derive(Clone, Copy, PartialEq)]
enum Queued {
    /// It withdraws and tries again.
    TurnIsNear,
    MustSleep(Option<Attention>),
}

impl Set {
    pub(super) fn perform_when_possible(
        &self,
        call: &mut Call,
        id: Id,
        operations: impl Operations,
    ) -> Attempt<Done<()>> {
        // It has been lingering, so its last reading of the clock is a recent one.
        let try_shortcut = |call: &mut Call, linger: &Linger| {
            let only = operations.clone().next().filter(|_| operations.len() == 1)?;
            shortcut(call, id, only, timestamp(), || linger.now())
        };
        let (mut linger, mut due) = (Linger::default(), None);
        let mut watched = self.glance(call, id, operations.clone());
        loop {
            // Spinning comes before the lock, which whoever is about to help us will need.
            let spinning_paid = watched.map(|(semaphore, value)| {
                linger.resume(call).is_ok()
                    && linger.spin(call, STRIDE, || semaphore.value.get() != value)
            });
            if spinning_paid == Some(true)
                && let Some(done) = try_shortcut(call, &linger)
            {
                return Ok(done);
            }
            let (set, obstacle) = match self.try_to_perform(call, id, operations.clone())? {
                (_, Try::Performed(done)) => return Ok(done),
                (set, Try::Blocked(obstacle)) => (set, obstacle),
            };
            if spinning_paid != Some(false) {
                watched = Some((set.semaphore(obstacle.number)?, obstacle.value));
                continue;
            }
            call.time_left(linger.now())?;
            // A call leaves a convoy once at most, and only before it first joins the sleepers.
            if due.is_none()
                && let Some(length) = set.convoy(call, operations.clone(), linger.now())?
            {
                drop(set);
                self.stay_away(call, id, operations.clone(), length)?;
                due = Some(time::now() + GRACE);
                watched = self.glance(call, id, operations.clone());
                continue;
            }
            let due = *due.get_or_insert(linger.now() + GRACE);
            let queued = set.queue(call, operations.clone(), obstacle, &mut linger, due)?;
            let outcome = match queued {
                Queued::TurnIsNear => call.end_wait(Failure::Restart).or_else(retry)?,
                Queued::MustSleep(attention) => {
                    self.sleep(call, id, operations.clone(), attention)?
                }
            };
            if outcome == Outcome::Performed {
                return Ok(Done::with(()));
            }
            if queued == Queued::TurnIsNear
                && let Some(done) = try_shortcut(call, &linger)
            {
                return Ok(done);
            }
            watched = self.glance(call, id, operations.clone());
        }
    }

    /// The first operation's semaphore and its value, if without the lock it seems to have to wait.
    fn glance<'a, 'n: 'a>(
        &'a self,
        call: &Call<'n>,
        id: Id,
        mut operations: impl Operations,
    ) -> Option<(&'a Semaphore, i32)> {
        let first = operations.next().filter(|first| first.may_block())?;
        let semaphores = self.body.unlocked().semaphores(call.view).ok()?;
        self.header.confirm(id).ok()?;
        let semaphore = semaphores.get(usize::from(first.num))?;
        let value = semaphore.value.get();
        first.applied_to(value).is_none().then_some((semaphore, value))
    }

    fn sleep(
        &self,
        call: &mut Call,
        id: Id,
        operations: impl Operations,
        attention: Option<Attention>,
    ) -> Attempt<Outcome> {
        call.slot().wait.due.store(0);
        call.sleep(attention, &mut |call, holders| {
            self.lock(call, id)?.look(call, operations.clone(), holders)
        })
    }
}

/// A waiter that withdrew in time simply goes round again.
fn retry(failure: Failure) -> Attempt<Outcome> {
    if failure == Failure::Restart { Ok(Outcome::Retry) } else { Err(failure) }
}

impl LockedSet<'_> {
    /// Joins the sleepers, lets go of the lock, and yields for as long as that seems to pay.
    #[inline(always)]
    fn queue(
        self,
        call: &mut Call,
        operations: impl Operations,
        obstacle: Obstacle,
        linger: &mut Linger,
        due: Nanoseconds,
    ) -> Attempt<Queued> {
        let semaphore = self.semaphore(obstacle.number)?;
        let (now, user) = (linger.now(), semaphore.pid.get());
        let is_yielding = now < due && linger.may_yield(call);
        let due = if is_yielding { due } else { 0 };
        let attention = self.join_sleepers(call, operations, obstacle, now, due)?;
        drop(self);
        if is_yielding {
            let has_paid = call.linger_queued(linger, || semaphore.value.get() != obstacle.value);
            // Where others are taking turns, ours may be near.
            if linger.now() < due
                && (has_paid || (semaphore.pid.get() != user && linger.renew(call)))
            {
                return Ok(Queued::TurnIsNear);
            }
        }
        linger.stop(call);
        Ok(Queued::MustSleep(Some(attention).filter(|_| !is_yielding)))
    }

    /// Begins the caller's wait, and returns how soon it should first look at the set.
    fn join_sleepers(
        &self,
        call: &mut Call,
        operations: impl Operations,
        obstacle: Obstacle,
        now: Nanoseconds,
        due: Nanoseconds,
    ) -> Attempt<Attention> {
        let all: &SetWaits = provide(call, &self.body.waits)?;
        let (list, mut attention) =
            (self.provide_sleepers(call, operations.clone())?, Attention::Regular);
        let width = operations.width();
        for operation in operations.clone() {
            let waits = self.provide_waits(call, all, operation.num)?;
            waits.due.store(waits.due.load().min(due));
            waits.widest.store(waits.widest.load().max(width));
            if self.semaphore(operation.num)?.adjustments.get().is_some() {
                attention = Attention::Soon;
            }
        }
        all.arrivals.store(all.arrivals.load().wrapping_add(1));
        let entry =
            list.add(call, self.held(), operations.map(Word::pack), 0, all.arrivals.load())?;
        entry.obstacle.store(obstacle.position);
        call.begin_wait(entry, attention, now, due);
        Ok(attention)
    }

    /// The list in which a call with these operations sleeps.
    pub(super) fn provide_sleepers<'n>(
        &self,
        call: &mut Call<'n>,
        mut operations: impl Operations,
    ) -> Attempt<&'n Sleepers> {
        let all: &SetWaits = provide(call, &self.body.waits)?;
        Ok(match (operations.width(), operations.next()) {
            (Width::Spanning, _) | (_, None) => &all.spanning,
            (Width::Lone, Some(only)) if only.alters() => {
                &self.provide_waits(call, all, only.num)?.takers
            }
            (_, Some(first)) => &self.provide_waits(call, all, first.num)?.others,
        })
    }

    fn provide_waits<'n>(
        &self,
        call: &mut Call<'n>,
        all: &SetWaits,
        number: u16,
    ) -> Attempt<&'n Waits> {
        let link = &self.semaphore(number)?.waits;
        if let Some(waits) = call.view.follow(link)? {
            return Ok(waits);
        }
        let mut tx = call.begin(self.held());
        let waits: &Waits = tx.allocate()?;
        waits.due.store(Waits::NEVER);
        tx.initialise(&waits.number, number.into());
        tx.push(&all.first, Waits::next, waits)?;
        tx.set(link, tx.view().link(waits))?;
        tx.commit();
        Ok(waits)
    }

    /// A sleeper's own look: it catches up, and learns whose death could let it proceed.
    fn look(
        &self,
        call: &mut Call,
        operations: impl Operations,
        holders: &mut Holders,
    ) -> Attempt<()> {
        let numbers = operations.map(|operation| operation.num);
        for number in numbers.clone() {
            if let Some(waits) = call.view.follow(&self.semaphore(number)?.waits)? {
                waits.due.store(0);
            }
        }
        self.catch_up(call, numbers.clone())?;
        for number in numbers {
            let semaphore = self.semaphore(number)?;
            for adjustment in call.view.walk(&semaphore.adjustments, Adjustment::next) {
                let adjustment = adjustment?;
                let owner = adjustment.owner.get();
                if adjustment.amount.get() != 0 && owner != call.process() {
                    holders.add(call.view.witness(owner, Scope::Process)?.map(|_| owner));
                }
            }
            if !holders.is_empty() {
                self.alert(call, semaphore, Attention::Regular)?;
            }
        }
        Ok(())
    }
}

//! Serving sleepers in Linux's order: those that wait for zero first, then the oldest that can go.
//!
//! The waker performs a sleeper's operations for it, one transaction for each sleeper. A semaphore
//! is served by itself, unless a spanning sleeper ties it to others. All that are tied are served
//! as one group.
//!
//! Linux looks again at an array of waits for zero only after a change that `has_zeroed` some
//! semaphore. Until then `GETZCNT` counts it where it last stopped, and its `IPC_NOWAIT` rests.

use super::operate::Try;
use super::operation::{Operations, Width, operations_of};
use super::set::{LockedSet, Semaphore, Waits};
use crate::caller::Call;
use crate::process::{Attention, Outcome};
use crate::sys::abi::Sembuf;
use crate::sys::time::{self, Nanoseconds};
use crate::waiting::{Sleepers, Step, Waiter};
use crate::{Attempt, Errno, Failure};

/// Semaphores whose sleepers are served together.
#[derive(Clone, Copy)]
enum Group<'n> {
    One(&'n Waits),
    Spanned,
}

impl LockedSet<'_> {
    /// Brings up to date all that a call on the semaphores `numbers` can observe.
    #[inline]
    pub fn catch_up(&self, call: &mut Call, numbers: impl Iterator<Item = u16>) -> Attempt<()> {
        for number in numbers {
            let semaphore = self.semaphore(number)?;
            if let Some(waits) =
                call.view.follow(&semaphore.waits)?.filter(|it| it.is_anybody_due(time::now))
            {
                if waits.is_spanned() {
                    return self.catch_up_on_all(call);
                }
                self.serve_group(call, Group::One(waits), false)?;
            }
            if semaphore.adjustments.get().is_some() {
                self.undo_for_the_dead(call, Some(semaphore))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn catch_up_on_all(&self, call: &mut Call) -> Attempt<()> {
        // A sleeper must not see half of what one death does.
        if !call.view.follow(&self.body.waits)?.is_some_and(|waits| waits.is_undoing.get()) {
            self.serve_every(call, || false)?;
        }
        self.undo_for_the_dead(call, None)
    }

    /// Follows a change to the semaphores `numbers`.
    #[inline]
    pub fn serve(
        &self,
        call: &mut Call,
        numbers: impl Iterator<Item = u16>,
        has_zeroed: impl Fn() -> bool,
    ) -> Attempt<()> {
        let mut is_spanned = false;
        for number in numbers {
            match call
                .view
                .follow(&self.semaphore(number)?.waits)?
                .filter(|it| it.is_anybody_due(time::now))
            {
                Some(waits) if waits.is_spanned() => is_spanned = true,
                Some(waits) => self.serve_group(call, Group::One(waits), false)?,
                None => {}
            }
        }
        if is_spanned { self.serve_group(call, Group::Spanned, has_zeroed()) } else { Ok(()) }
    }

    /// Follows a change that was no `semop`, and may have been to any semaphore.
    pub fn serve_all(&self, call: &mut Call) -> Attempt<()> {
        self.serve_every(call, || self.is_any_zero())
    }

    pub fn is_any_zero(&self) -> bool {
        self.semaphores.iter().any(|it| it.value.get() == 0)
    }

    /// Whether these operations, just performed, changed something and left one of theirs at zero.
    pub fn has_zeroed(&self, mut operations: impl Operations) -> bool {
        operations.clone().any(Sembuf::alters)
            && operations.any(|it| self.semaphore(it.num).is_ok_and(|it| it.value.get() == 0))
    }

    fn serve_every(&self, call: &mut Call, has_zeroed: impl Fn() -> bool) -> Attempt<()> {
        let mut failure = Ok(());
        let all =
            self.body.all_waits(call.view).map_while(|it| it.map_err(|it| failure = Err(it)).ok());
        self.serve(call, all.map(|waits| waits.number.get() as u16), has_zeroed).and(failure)
    }

    /// Comes before a change to `semaphore`: see [`Sleepers::alert`].
    #[inline]
    pub fn alert(&self, call: &Call, semaphore: &Semaphore, attention: Attention) -> Attempt<()> {
        let Some(waits) = call.view.follow(&semaphore.waits)? else { return Ok(()) };
        waits.takers.alert(call, attention)?;
        waits.others.alert(call, attention)?;
        // Any spanning sleeper can finish for a waker, but each watches only its own holders.
        match call.view.follow(&self.body.waits)?.filter(|_| waits.is_spanned()) {
            Some(all) => all.spanning.alert_among(call, attention, |sleeper| {
                operations_of(sleeper)
                    .any(|operation| u32::from(operation.num) == waits.number.get())
            }),
            None => Ok(()),
        }
    }

    /// Calls `visit` with each list of the group whose sleepers may be able to proceed.
    fn each_list<'n>(
        &self,
        call: &mut Call<'n>,
        group: Group<'n>,
        mut visit: impl FnMut(&mut Call<'n>, &'n Sleepers) -> Attempt<()>,
    ) -> Attempt<()> {
        let mut visit_both = |call: &mut Call<'n>, waits: &'n Waits| {
            let is_zero = self.semaphore(waits.number.get())?.value.get() == 0;
            if !is_zero && !waits.takers.is_empty() {
                visit(call, &waits.takers)?;
            }
            // Without arrays, the others all wait for zero.
            if (is_zero || waits.widest.load() != Width::Lone) && !waits.others.is_empty() {
                visit(call, &waits.others)?;
            }
            Ok(())
        };
        if let Group::One(waits) = group {
            return visit_both(call, waits);
        }
        for waits in self.body.all_waits(call.view) {
            if waits?.is_spanned() {
                visit_both(call, waits?)?;
            }
        }
        call.view.follow(&self.body.waits)?.map_or(Ok(()), |all| visit(call, &all.spanning))
    }

    #[inline(never)]
    fn serve_group<'n>(
        &self,
        call: &mut Call<'n>,
        group: Group<'n>,
        mut has_zeroed: bool,
    ) -> Attempt<()> {
        // Serving one changes values, which may suit an older sleeper.
        while let Some(sleeper) = self.next_to_serve(call, group, has_zeroed)? {
            self.serve_one(call, sleeper)?;
            has_zeroed = self.has_zeroed(operations_of(&sleeper))
                || (has_zeroed && !operations_of(&sleeper).any(Sembuf::alters));
        }
        match group {
            Group::One(waits) => self.update_due(call, waits),
            Group::Spanned => self.untie(call),
        }
    }

    fn next_to_serve<'n>(
        &self,
        call: &mut Call<'n>,
        group: Group<'n>,
        has_zeroed: bool,
    ) -> Attempt<Option<Waiter<'n>>> {
        // Linux serves single waits for zero before arrays of them, which shows in `GETPID`.
        let rank = |sleeper: &Waiter| {
            let alters = operations_of(sleeper).any(Sembuf::alters);
            (alters, !alters && sleeper.words.len() > 1, sleeper.entry.arrival.get())
        };
        let mut best: Option<Waiter> = None;
        self.each_list(call, group, |call, list| {
            let visited = list.visit(call, self.held(), |call, sleeper| {
                let is_better = best.is_none_or(|best| rank(&sleeper) < rank(&best));
                if is_better && sleeper.is_due() && self.would_end(call, &sleeper, has_zeroed)? {
                    best = Some(sleeper);
                    // Nobody further down can outrank a lone operation of the list's own kind.
                    if sleeper.words.len() == 1 {
                        return Ok(Step::Stop(()));
                    }
                }
                Ok(Step::Continue)
            });
            visited.map(drop)
        })?;
        Ok(best)
    }

    /// Whether the sleeper's call would now succeed or fail, rather than wait.
    fn would_end(&self, call: &mut Call, sleeper: &Waiter, has_zeroed: bool) -> Attempt<bool> {
        if sleeper.words.is_empty() {
            return Err(Failure::Damaged);
        }
        let obstacle = call.briefly(|call| self.find_obstacle(call, operations_of(sleeper)))?;
        Ok(obstacle.is_none_or(|obstacle| {
            if !has_zeroed && !operations_of(sleeper).any(Sembuf::alters) {
                return false;
            }
            sleeper.entry.obstacle.store(obstacle.position);
            !operations_of(sleeper).nth(obstacle.position as usize).is_some_and(Sembuf::may_block)
        }))
    }

    /// Ends the sleeper's wait, one way or another.
    fn serve_one<'n>(&self, call: &mut Call<'n>, sleeper: Waiter<'n>) -> Attempt<()> {
        let can_take = sleeper.can_take(call)?;
        for operation in operations_of(&sleeper) {
            self.alert(call, self.semaphore(operation.num)?, Attention::Regular)?;
        }
        let result = call.briefly(|call| {
            match can_take
                .then(|| self.perform(call, sleeper.thread, operations_of(&sleeper)))
                .transpose()?
            {
                Some(Try::Performed(tx)) => Ok(sleeper.serve(tx, Outcome::Performed)),
                _ => Ok(None),
            }
        });
        let outcome = match result {
            Ok(Some(_)) => {
                self.note_handover(call, operations_of(&sleeper));
                return Ok(());
            }
            Err(Failure::Refused(errno @ (Errno::AGAIN | Errno::RANGE))) => Outcome::Failed(errno),
            // It is stopped, or the trouble is ours. Either way it may do better by itself.
            _ => Outcome::Retry,
        };
        sleeper.dismiss(call, self.held(), outcome);
        Ok(())
    }

    /// The earliest time at which a sleeper of the list is due.
    fn earliest_due(&self, call: &mut Call, list: &Sleepers) -> Attempt<Nanoseconds> {
        let mut earliest = Waits::NEVER;
        let visited = list.visit(call, self.held(), |_, sleeper| {
            earliest =
                earliest.min(if sleeper.is_due() { 0 } else { sleeper.slot.wait.due.load() });
            Ok(if earliest == 0 { Step::Stop(()) } else { Step::Continue })
        });
        visited.map(|_| earliest)
    }

    fn update_due(&self, call: &mut Call, waits: &Waits) -> Attempt<()> {
        waits.due.store(
            self.earliest_due(call, &waits.takers)?.min(self.earliest_due(call, &waits.others)?),
        );
        if waits.others.is_empty() {
            waits.widest.store(Width::Lone);
        }
        Ok(())
    }

    /// Lets each semaphore be served by itself again, once no spanning sleeper is left.
    fn untie(&self, call: &mut Call) -> Attempt<()> {
        if call.view.follow(&self.body.waits)?.is_some_and(|all| all.spanning.is_empty()) {
            for waits in self.body.all_waits(call.view) {
                let widest = &waits?.widest;
                widest.store(widest.load().min(Width::Array));
            }
        }
        Ok(())
    }
}

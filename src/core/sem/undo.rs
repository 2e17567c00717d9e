//! `SEM_UNDO`.
//!
//! Every call first looks at the adjustments that could affect it, and applies those whose owner is
//! dead. While the owners live, that costs a few loads each. An adjustment that is back at zero is
//! *idle*, and free for any process to reuse.

use super::set::{LockedSet, SEMVMX, Semaphore, Set};
use crate::caller::{Call, Caller};
use crate::journal::{Field, Link, Next};
use crate::process::{Attention, Liveness, ProcessId, Scope, Tick};
use crate::memory::{View, shared};
use crate::registry::Object;
use crate::sys::process::Pid;
use crate::sys::time::timestamp;
use crate::transaction::Transaction;
use crate::{Attempt, Failure::Damaged};

/// A walk that passes more idle adjustments than this frees them all.
const MOST_IDLE: usize = 16;

shared! {
    pub struct Adjustment {
        next: Link<Adjustment>,
        next_in_set: Link<Adjustment>,
        pub number: Field<u32>,
        /// What is added to the semaphore when the owner dies.
        pub amount: Field<i32>,
        pub owner: Field<ProcessId>,
        pub pid: Field<Pid>,
    }
}

impl Adjustment {
    #[inline(always)]
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    #[inline(always)]
    pub fn next_in_set(&self) -> &Link<Self> {
        &self.next_in_set
    }
}

impl Semaphore {
    /// The adjustment of the process of `member`.
    #[inline]
    pub fn adjustment_of<'n>(
        &self,
        view: View<'n>,
        owner: ProcessId,
    ) -> Attempt<Option<&'n Adjustment>> {
        for adjustment in view.walk(&self.adjustments, Adjustment::next) {
            if adjustment?.owner.get() == owner {
                return adjustment.map(Some);
            }
        }
        Ok(None)
    }
}

enum Survey<'n> {
    AllAlive { idle: usize },
    Dead(&'n Adjustment),
}

/// Looks through a list of adjustments for one whose owner is dead.
#[inline(always)]
fn survey<'n>(
    caller: &Caller<'n>,
    first: &Link<Adjustment>,
    next: Next<Adjustment>,
) -> Attempt<Survey<'n>> {
    let (view, now, mut idle) = (caller.view, Tick::now(), 0);
    for adjustment in view.walk(first, next) {
        let Adjustment { amount, owner, .. } = adjustment?;
        if amount.get() == 0 {
            idle += 1;
        } else if owner.get() != caller.process() && caller.observer.liveness(owner.get(), Scope::Process, now)? == Liveness::Dead
        {
            return adjustment.map(Survey::Dead);
        }
    }
    Ok(Survey::AllAlive { idle })
}

impl LockedSet<'_> {
    /// Gives the process of `thread` an adjustment, of zero, on a semaphore where it has none.
    #[inline(never)]
    pub fn add_adjustment(&self, call: &mut Call, (owner, pid): (ProcessId, Pid), number: u16) -> Attempt<()> {
        let (semaphore, mut tx) = (self.semaphore(number)?, call.begin(self.held()));
        let mut existing = tx.view().walk(&semaphore.adjustments, Adjustment::next);
        let idle = existing.find(|adjustment| !adjustment.is_ok_and(|it| it.amount.get() != 0));
        let adjustment = idle.unwrap_or_else(|| {
            let fresh: &Adjustment = tx.allocate()?;
            tx.initialise(&fresh.number, number.into());
            tx.push(&semaphore.adjustments, Adjustment::next, fresh)?;
            tx.push(&self.body.adjustments, Adjustment::next_in_set, fresh)?;
            Ok(fresh)
        })?;
        tx.set(&adjustment.owner, owner)?;
        tx.set(&adjustment.pid, pid)?;
        tx.commit();
        Ok(())
    }

    /// The adjustments of one semaphore, or of all.
    fn adjustments<'s>(
        &'s self,
        of: Option<&'s Semaphore>,
    ) -> (&'s Link<Adjustment>, Next<Adjustment>) {
        of.map_or((&self.body.adjustments, Adjustment::next_in_set), |it| {
            (&it.adjustments, Adjustment::next)
        })
    }

    /// Undoes for every dead process that has an adjustment on the semaphore, or on any.
    #[inline(never)]
    pub fn undo_for_the_dead(&self, call: &mut Call, on: Option<&Semaphore>) -> Attempt<()> {
        let idle = loop {
            // Each list gets a loop of its own, since this is all that a crowd of holders costs.
            let survey = match on {
                Some(semaphore) => survey(call, &semaphore.adjustments, Adjustment::next),
                None => survey(call, &self.body.adjustments, Adjustment::next_in_set),
            };
            match survey? {
                Survey::AllAlive { idle } => break idle,
                // A sleeper that this serves may come to own an adjustment that we have passed.
                Survey::Dead(adjustment) => self.undo(call, adjustment)?,
            }
        };
        // The dead process whose undo was interrupted may have had nothing left.
        if on.is_none() && call.view.follow(&self.body.waits)?.is_some_and(|it| it.is_undoing.get())
        {
            self.mark_undoing(call, false)?;
            self.serve_all(call)?;
        }
        if idle > MOST_IDLE {
            let _ = call.briefly(|call| self.free_idle(call));
        }
        Ok(())
    }

    /// Applies all the adjustments on the set whose dead owner is `found`'s, each in a transaction.
    #[cold]
    fn undo(&self, call: &mut Call, found: &Adjustment) -> Attempt<()> {
        let dead = found.owner.get();
        self.mark_undoing(call, true)?;
        for adjustment in call.view.walk(&self.body.adjustments, Adjustment::next_in_set) {
            let adjustment = adjustment?;
            if adjustment.amount.get() != 0 && adjustment.owner.get() == dead {
                let semaphore = self.semaphore(adjustment.number.get())?;
                self.alert(call, semaphore, Attention::Regular)?;
                let value = semaphore.value.get().saturating_add(adjustment.amount.get());
                let tx = call.begin(self.held());
                tx.set(&semaphore.value, value.clamp(0, SEMVMX))?;
                tx.set(&semaphore.pid, adjustment.pid.get())?;
                tx.set(&adjustment.amount, 0)?;
                tx.set(&self.body.operated, timestamp())?;
                tx.commit();
            }
        }
        // One that only its semaphore lists would be found again, for ever.
        if found.amount.get() != 0 {
            return Err(Damaged);
        }
        self.mark_undoing(call, false)?;
        self.serve_all(call)
    }

    fn mark_undoing(&self, call: &mut Call, is_undoing: bool) -> Attempt<()> {
        let Some(waits) = call.view.follow(&self.body.waits)? else { return Ok(()) };
        call.begin(self.held()).publish([waits.is_undoing.change(|_| is_undoing)]).map(drop)
    }

    #[cold]
    fn free_idle(&self, call: &mut Call) -> Attempt<()> {
        let mut link = &self.body.adjustments;
        for adjustment in call.view.walk(link, Adjustment::next_in_set) {
            let adjustment = adjustment?;
            if adjustment.amount.get() != 0 {
                link = adjustment.next_in_set();
                continue;
            }
            let mut tx = call.begin(self.held());
            tx.set(link, adjustment.next_in_set.get())?;
            tx.unlink(
                &self.semaphore(adjustment.number.get())?.adjustments,
                Adjustment::next,
                adjustment,
            )?;
            tx.free(tx.view().link(adjustment))?;
            tx.commit();
        }
        Ok(())
    }

    /// Begins a transaction that forgets the adjustments of one semaphore, or of all, and that has
    /// room for `others` more changes.
    pub fn clear_adjustments<'t, 'n>(
        &'t self,
        call: &'t mut Call<'n>,
        of: Option<&Semaphore>,
        others: usize,
    ) -> Attempt<Transaction<'t, 'n>> {
        let (view, (first, next)) = (call.view, self.adjustments(of));
        call.reserve(view.walk(first, next).count() + others)?;
        let tx = call.begin(self.held());
        view.walk(first, next).try_for_each(|adjustment| tx.set(&adjustment?.amount, 0))?;
        Ok(tx)
    }
}

/// Whether the calling process has an adjustment. A set that cannot be locked may hold one.
pub fn may_have_adjustments(call: &mut Call) -> Attempt<bool> {
    let view = call.view;
    for found in Set::registry(view).iter(view) {
        let (set, id) = found?;
        let has_one = |call: &mut Call| {
            let set = set.lock(call, id)?;
            for adjustment in view.walk(&set.body.adjustments, Adjustment::next_in_set) {
                let Adjustment { amount, owner, .. } = adjustment?;
                if amount.get() != 0 && owner.get() == call.owner()? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        if set.body.unlocked().adjustments.get().is_some() && call.briefly(has_one) != Ok(false) {
            return Ok(true);
        }
    }
    Ok(false)
}

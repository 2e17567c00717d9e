//! `SEM_UNDO`.
//!
//! Nobody is told when a process dies. Instead every call first looks at the adjustments that
//! could affect it, and applies those whose owner is dead. While the owners live, that costs a few
//! loads each. An adjustment that is back at zero is free for any process to reuse.

use super::set::{LockedSet, News, SEMVMX, Semaphore};
use crate::Result;
use crate::namespace::{Field, Link, Owner, Thread, ThreadId, shared};
use crate::sys::time::timestamp;

shared! {
    pub struct Adjustment {
        next: Link<Adjustment>,
        next_in_set: Link<Adjustment>,
        pub number: Field<u32>,
        /// What is added to the semaphore when the owner dies.
        pub amount: Field<i32>,
        pub owner: Owner,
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

/// The thread for which operations are performed: the caller, or a sleeper.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub thread: &'a Thread,
    pub token: ThreadId,
}

impl<'a> LockedSet<'a> {
    #[inline(always)]
    pub fn adjustment_of(
        &self,
        actor: Actor,
        semaphore: &Semaphore,
    ) -> Result<Option<&'a Adjustment>> {
        for adjustment in self.caller.walk(&semaphore.adjustments, Adjustment::next) {
            let adjustment = adjustment?;
            if adjustment.owner.is_witnessed_by(actor.token)
                || adjustment.owner.is_process_of(actor.thread)
            {
                return Ok(Some(adjustment));
            }
        }
        Ok(None)
    }

    /// Gives the actor's process an adjustment, of zero, on a semaphore where it has none. Commits.
    #[inline(never)]
    pub fn add_adjustment(&self, actor: Actor, number: u16) -> Result<()> {
        let (caller, semaphore) = (self.caller, self.semaphore(number)?);
        let mut existing = caller.walk(&semaphore.adjustments, Adjustment::next);
        let unused = existing.find(|adjustment| !adjustment.is_ok_and(|it| it.amount.get() != 0));
        let adjustment = unused.unwrap_or_else(|| {
            let fresh: &Adjustment = caller.allocate(0)?;
            fresh.number.put(number.into());
            caller.push(&semaphore.adjustments, Adjustment::next, fresh);
            caller.push(&self.body.adjustments, Adjustment::next_in_set, fresh);
            Ok(fresh)
        })?;
        adjustment.owner.assign(caller, actor.thread, actor.token);
        caller.commit();
        Ok(())
    }

    /// An adjustment in the list that has an amount and a dead owner.
    #[inline(always)]
    pub fn find_orphan(
        &self,
        first: &Link<Adjustment>,
        next: fn(&Adjustment) -> &Link<Adjustment>,
    ) -> Result<Option<&'a Adjustment>> {
        for adjustment in self.caller.walk(first, next) {
            let adjustment = adjustment?;
            let is_idle =
                adjustment.amount.get() == 0 || adjustment.owner.is_witnessed_by(self.caller.token);
            if !is_idle && !adjustment.owner.is_alive(self.caller)? {
                return Ok(Some(adjustment));
            }
        }
        Ok(None)
    }

    /// Applies all the adjustments that a dead process has on the set, committing each.
    pub fn undo(&self, dead: &Owner) -> Result<()> {
        let caller = self.caller;
        for adjustment in caller.walk(&self.body.adjustments, Adjustment::next_in_set) {
            let adjustment = adjustment?;
            if adjustment.amount.get() != 0 && adjustment.owner.is_same_as(dead) {
                let semaphore = self.semaphore(adjustment.number.get())?;
                let value = semaphore.value.get().saturating_add(adjustment.amount.get());
                semaphore.value.set(caller, value.clamp(0, SEMVMX));
                semaphore.pid.set(caller, dead.pid());
                adjustment.amount.set(caller, 0);
                self.body.operated.set(caller, timestamp());
                self.announce(|| News::Anything);
                caller.commit();
            }
        }
        Ok(())
    }

    pub fn has_adjustments(&self) -> bool {
        let mut all = self.caller.walk(&self.body.adjustments, Adjustment::next_in_set);
        all.any(|adjustment| adjustment.is_ok_and(|adjustment| adjustment.amount.get() != 0))
    }

    /// Forgets the adjustments in a list, after making room for `others` more changes. That
    /// commits, so this starts a transaction.
    pub fn clear_adjustments(
        &self,
        first: &Link<Adjustment>,
        next: fn(&Adjustment) -> &Link<Adjustment>,
        others: usize,
    ) -> Result<()> {
        let caller = self.caller;
        let count = caller.walk(first, next).try_fold(0, |count, node| node.map(|_| count + 1));
        caller.reserve(count? + others)?;
        caller
            .walk(first, next)
            .try_for_each(|adjustment| adjustment.map(|it| it.amount.set(caller, 0)))
    }
}

//! Applying an array of operations, for the caller or for a sleeper.

use super::adjustments::Actor;
use super::operation::{Operation, Operations, SEMVMX};
use super::set::{LockedSet, Semaphore};
use crate::caller::Call;
use crate::sys::time::timestamp;
use crate::transaction::Transaction;
use crate::{Attempt, Errno, refuse};

/// One operation changes at most a value, a pid, and three fields of the adjustments.
const CHANGES_PER_OPERATION: usize = 5;

/// Why an array was not applied.
#[derive(Clone, Copy)]
pub enum Hitch<'a> {
    /// An operation has to wait, because this semaphore has its present value.
    Blocked(&'a Semaphore),
    /// Another process has an adjustment that could matter, and may be dead.
    MustCatchUp,
    /// There is no room for an adjustment.
    MustReserve,
}

impl<'a> LockedSet<'a> {
    /// Makes room in the journal for [`LockedSet::perform`], and for one more change.
    #[inline(always)]
    pub fn begin_operations<'t, 'n>(
        &'t self,
        call: &'t mut Call<'n>,
        operations: Operations,
    ) -> Attempt<Transaction<'t, 'n>> {
        call.reserve(CHANGES_PER_OPERATION * operations.0.len() + 2)?;
        Ok(call.begin(self.held()))
    }

    /// Applies the operations in order, and returns whether that concerns any sleeper. After a hitch
    /// or an error, `tx` must be dropped.
    #[inline(always)]
    pub fn perform(
        &self,
        tx: &Transaction,
        actor: Actor,
        operations: Operations,
        has_caught_up: bool,
    ) -> Attempt<Result<bool, Hitch<'a>>> {
        let (view, mut concerns_sleepers) = (tx.view(), false);
        for operation in operations.iter() {
            let semaphore = self.semaphore(operation.number())?;
            let activity = view.follow(&semaphore.activity)?;
            if let Some(activity) = activity
                && !has_caught_up
                && (activity.is_merged.get()
                    || activity.adjustments.has_other_than(view, actor.owner)?)
            {
                return Ok(Err(Hitch::MustCatchUp));
            }
            let value = match operation.applied_to(semaphore.value.get()) {
                Some(value @ ..=SEMVMX) => value,
                Some(_) => return refuse(Errno::RANGE),
                None if operation.may_block() => return Ok(Err(Hitch::Blocked(semaphore))),
                None => return refuse(Errno::AGAIN),
            };
            tx.set(&semaphore.pid, actor.pid)?;
            if !operation.alters() {
                continue;
            }
            match activity {
                Some(activity) => {
                    if operation.has_undo()
                        && !activity.adjustments.add(tx, actor, -operation.change())?
                    {
                        return Ok(Err(Hitch::MustReserve));
                    }
                    concerns_sleepers |= activity.is_concerned_by(value);
                }
                None if operation.has_undo() => return Ok(Err(Hitch::MustReserve)),
                None => {}
            }
            tx.make(semaphore.value.change(|_| value))?;
        }
        tx.set(&self.body.operated, timestamp())?;
        Ok(Ok(concerns_sleepers))
    }

    /// Makes room for every adjustment that the operations could add.
    #[cold]
    pub fn reserve_adjustments(&self, call: &mut Call, operations: Operations) -> Attempt<()> {
        let is_undone = |operation: &Operation| operation.has_undo() && operation.alters();
        for operation in operations.iter().filter(is_undone) {
            let activity = self.provide_activity(call, operation.number().into())?;
            activity.adjustments.reserve(call.begin(self.held()))?;
        }
        Ok(())
    }
}

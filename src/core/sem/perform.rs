//! Applying an array of operations, for the caller or for a sleeper.

use super::adjustments::Actor;
use super::operation::{Operations, SEMVMX};
use super::set::{Activity, LockedSet, Semaphore};
use crate::caller::Call;
use crate::sys::time::timestamp;
use crate::transaction::{Transaction, Writer};
use crate::{Attempt, Errno, refuse};

/// One operation changes at most a value, a pid, and six fields of the adjustments.
const CHANGES_PER_OPERATION: usize = 8;

/// Why an array was not applied.
#[derive(Clone, Copy)]
pub enum Hitch<'a> {
    /// An operation has to wait, because of the value that this semaphore has.
    Blocked(&'a Semaphore),
    /// There is no room for an adjustment.
    MustReserve,
}

impl<'a> LockedSet<'a> {
    /// Makes room in the journal for [`LockedSet::perform`], and for two more changes.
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
    #[inline(never)]
    pub fn perform(
        &self,
        tx: &mut Transaction,
        actor: Actor,
        operations: Operations,
    ) -> Attempt<Result<bool, Hitch<'a>>> {
        let mut concerns_sleepers = false;
        for operation in operations.iter() {
            let semaphore = self.semaphore(operation.number())?;
            let value = match operation.applied_to(semaphore.value.get()) {
                Some(value @ ..=SEMVMX) => value,
                Some(_) => return refuse(Errno::RANGE),
                None if operation.may_block() => return Ok(Err(Hitch::Blocked(semaphore))),
                None => return refuse(Errno::AGAIN),
            };
            let activity = tx.view().follow(&semaphore.activity)?;
            let add = |it: &Activity| it.adjustments.add(tx, actor, -operation.change());
            if operation.is_undone() && !activity.map_or(Ok(false), add)? {
                return Ok(Err(Hitch::MustReserve));
            }
            concerns_sleepers |= activity.is_some_and(|it| it.is_concerned_by(value));
            tx.set(&semaphore.value, value)?;
            tx.set(&semaphore.pid, actor.pid)?;
        }
        tx.set(&self.body.operated, timestamp())?;
        Ok(Ok(concerns_sleepers))
    }

    /// Makes room for every adjustment that the operations could add.
    #[cold]
    pub fn reserve_adjustments(&self, call: &mut Call, operations: Operations) -> Attempt<()> {
        for operation in operations.iter().filter(|it| it.is_undone()) {
            let activity = self.provide_activity(call, operation.number().into())?;
            activity.adjustments.reserve(call.begin(self.held()))?;
        }
        Ok(())
    }
}

//! A `semop` whose caller is alone with its semaphores, which is nearly every one.
//!
//! If no other process has an adjustment on them and no sleeper is affected, there is nothing to catch
//! up on and nobody to serve. Then an array of any length is applied or refused as it is read. In any
//! other case nothing is changed, and [`operate`](super::operate()) makes the call.

use super::adjustments::Actor;
use super::operate::{duration, read};
use super::operation::{Operation, SEMVMX};
use super::set::{LockedSet, Set};
use crate::caller::{Call, Caller};
use crate::process::ProcessId;
use crate::registry::{Access, Id, Limit, Object};
use crate::sys::abi::Sembuf;
use crate::sys::time::timestamp;
use crate::sys::user::User;
use crate::transaction::Writer;
use crate::{Errno, Result};

/// The answer of a `semop` or `semtimedop`, if it can be had at once.
#[inline(always)]
pub fn operate_alone(
    call: &mut Call,
    id: Id,
    mut array: User,
    count: u32,
    timeout: User,
) -> Option<Result<()>> {
    if !timeout.is_null() {
        duration(timeout.read().ok()?)?;
    }
    if count.wrapping_sub(1) >= Limit::SemOpm.get(call.view) as u32 {
        return None;
    }
    Set::registry(call.view).recent(call, id)?.try_alone(
        call,
        id,
        count,
        #[inline(always)]
        || {
            let operation = read(array);
            array = array.skip(size_of::<Sembuf>());
            operation
        },
    )
}

impl Set {
    /// Performs or refuses the `count` operations that `next` gives, which are at least one.
    #[inline(always)]
    pub(super) fn try_alone(
        &self,
        call: &mut Call,
        id: Id,
        count: u32,
        mut next: impl FnMut() -> Option<Operation>,
    ) -> Option<Result<()>> {
        let (now, caller) = (timestamp(), call.caller());
        let set = self.try_lock(call, id)?;
        self.header.check(caller, Access::READ | Access::WRITE).ok()?;
        if set.body.duties.get() != 0 {
            return None;
        }
        let mut tx = call.begin_short(set.held())?;
        // The first operation is apart, so that the compiler knows where its journal entries lie.
        let mut refusal = set.apply_alone(&mut tx, caller, next()?)?.err();
        for _ in 1..count {
            let operation = next()?;
            match refusal {
                None => refusal = set.apply_alone(&mut tx, caller, operation)?.err(),
                // A bad operation outranks one that cannot proceed, wherever it stands.
                Some(_) => _ = set.semaphores.get(usize::from(operation.number()))?,
            }
        }
        if let Some(errno) = refusal {
            return Some(Err(errno));
        }
        tx.set(&set.body.operated, now).ok()?;
        tx.commit();
        Some(Ok(()))
    }
}

impl LockedSet<'_> {
    #[inline(always)]
    fn apply_alone(
        &self,
        tx: &mut impl Writer,
        caller: &Caller,
        operation: Operation,
    ) -> Option<Result<()>> {
        let semaphore = self.semaphores.get(usize::from(operation.number()))?;
        let refusal = || (!operation.may_block()).then_some(Err(Errno::AGAIN));
        let applied = || operation.applied_to(semaphore.value.get());
        match caller.view.follow(&semaphore.activity).ok()? {
            None => {
                let Some(value) = applied() else { return refusal() };
                if value > SEMVMX || operation.is_undone() {
                    return None;
                }
                tx.set(&semaphore.value, value).ok()?;
            }
            Some(activity) => {
                let actor = Actor { owner: caller.known_owner(), pid: caller.identity.pid };
                let amount = activity.amount_if_alone(actor.owner)?;
                let Some(value) = applied() else { return refusal() };
                if activity.is_concerned_by(value) {
                    return None;
                }
                tx.make(semaphore.value.change(|_| value)).ok()?;
                if operation.is_undone() {
                    (actor.owner != ProcessId::NOBODY).then_some(())?;
                    activity
                        .adjustments
                        .set_sole_amount(tx, actor, amount - operation.change())
                        .ok()?;
                }
            }
        }
        tx.set(&semaphore.pid, caller.identity.pid).ok().map(Ok)
    }
}

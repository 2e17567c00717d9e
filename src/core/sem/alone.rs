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
        if set.apply_alone(&mut tx, caller, next()?)? == Applied::No {
            return set.refuse_unless_bad(count - 1, next);
        }
        for left in (0..count - 1).rev() {
            if set.apply_alone(&mut tx, caller, next()?)? == Applied::No {
                return set.refuse_unless_bad(left, next);
            }
        }
        tx.set(&set.body.operated, now).ok()?;
        tx.commit();
        Some(Ok(()))
    }
}

/// Whether an operation has been applied. If not, it cannot proceed and may not wait.
#[derive(PartialEq)]
enum Applied {
    Yes,
    No,
}

impl LockedSet<'_> {
    /// A bad operation outranks one that cannot proceed, so this reads those that are `left`.
    #[inline(always)]
    fn refuse_unless_bad(
        &self,
        left: u32,
        mut next: impl FnMut() -> Option<Operation>,
    ) -> Option<Result<()>> {
        let is_valid = |it: Operation| usize::from(it.number()) < self.semaphores.len();
        (0..left).all(|_| next().is_some_and(is_valid)).then_some(Err(Errno::AGAIN))
    }

    #[inline(always)]
    fn apply_alone(
        &self,
        tx: &mut impl Writer,
        caller: &Caller,
        operation: Operation,
    ) -> Option<Applied> {
        let semaphore = self.semaphores.get(usize::from(operation.number()))?;
        let refusal = || (!operation.may_block()).then_some(Applied::No);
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
                let owner = caller.known_owner();
                let amount = activity.amount_if_alone(owner)?;
                let Some(value) = applied() else { return refusal() };
                if operation.alters() {
                    (!activity.is_concerned_by(value)).then_some(())?;
                    tx.make(semaphore.value.change(|_| value)).ok()?;
                }
                if operation.is_undone() {
                    (owner != ProcessId::NOBODY).then_some(())?;
                    let actor = Actor { owner, pid: caller.identity.pid };
                    activity
                        .adjustments
                        .set_sole_amount(tx, actor, amount - operation.change())
                        .ok()?;
                }
            }
        }
        tx.set(&semaphore.pid, caller.identity.pid).ok().map(|()| Applied::Yes)
    }
}

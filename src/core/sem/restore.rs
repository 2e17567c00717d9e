//! Making a set again that an older format stored.

use super::adjustments::Actor;
use super::operation::SEMVMX;
use super::set::Set;
use crate::caller::Call;
use crate::process::SavedOwner;
use crate::registry::{Object, SavedHeader};
use crate::sys::process::Pid;
use crate::{Attempt, Failure::Damaged};

pub struct SavedSet {
    pub header: SavedHeader,
    pub operated: i64,
}

pub struct SavedAdjustment {
    pub number: u32,
    pub amount: i32,
    pub owner: SavedOwner,
}

/// `semaphores` gives each one's value and pid. The adjustments of the dead wait for the next call.
pub fn restore(
    call: &mut Call,
    saved: &SavedSet,
    semaphores: impl ExactSizeIterator<Item = (i32, Pid)>,
    adjustments: impl Iterator<Item = SavedAdjustment>,
) -> Attempt<()> {
    let count = i32::try_from(semaphores.len()).ok().filter(|&count| count > 0).ok_or(Damaged)?;
    let set = Set::registry(call.view).restore(call, &saved.header, |tx, set| {
        set.initialise(tx, count as u32)?;
        let body = set.body.unlocked();
        tx.initialise(&body.operated, saved.operated);
        for (semaphore, (value, pid)) in body.semaphores(tx.view())?.iter().zip(semaphores) {
            if !(0..=SEMVMX).contains(&value) {
                return Err(Damaged);
            }
            tx.initialise(&semaphore.value, value);
            tx.initialise(&semaphore.pid, pid);
        }
        Ok(())
    })?;
    let set = set.lock(call, saved.header.id)?;
    for SavedAdjustment { number, amount, owner } in adjustments.filter(|it| it.amount != 0) {
        let actor = Actor { pid: owner.pid, owner: call.restore_owner(&owner)? };
        let adjustments = &set.provide_activity(call, number)?.adjustments;
        adjustments.reserve(call.begin(set.held()))?;
        let mut tx = call.begin(set.held());
        adjustments.push(&mut tx, actor, amount).or(Err(Damaged))?;
        tx.commit();
    }
    Ok(())
}

//! Catching up: applying the adjustments of the dead, and finishing for a waker that was killed.
//!
//! While the owners of a semaphore's adjustments live, that costs a few loads for each.

use super::adjustments::Adjustment;
use super::operation::{Interval, SEMVMX};
use super::set::{Activity, LockedSet, Set, UNDO, WAKE_UPS};
use crate::caller::Call;
use crate::memory::View;
use crate::process::{ProcessId, Scope, Tick};
use crate::registry::Object;
use crate::sys::time::timestamp;
use crate::{Attempt, Done, Errno, Failure};

/// A walk that passes more idle activities than this frees them all, so that the next need not.
const MOST_IDLE: usize = 16;

impl LockedSet<'_> {
    /// Brings up to date all that a call on the semaphores `numbers` can observe.
    #[inline(never)]
    pub fn catch_up(&self, call: &mut Call, numbers: impl Iterator<Item = u32>) -> Attempt<()> {
        if self.body.duties.get() != 0 {
            return self.catch_up_on_all(call);
        }
        let (view, mut has_seen_merged) = (call.view, false);
        for activity in self.activities_of(view, numbers) {
            // A death that affects one merged semaphore can reach the others through a sleeper.
            if !activity?.is_merged.get() {
                self.undo_for_the_dead(call, activity?)?;
            } else if !core::mem::replace(&mut has_seen_merged, true) {
                let mut members = self.line_of(view, activity?)?.members(view);
                members.try_for_each(|member| self.undo_for_the_dead(call, member?))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn catch_up_on_all(&self, call: &mut Call) -> Attempt<()> {
        let view = call.view;
        if self.body.duties.get() & UNDO != 0 {
            self.body.activities(view).try_for_each(|it| self.undo_for_the_dead(call, it?))?;
            self.change_duties(call, 0, UNDO)?;
        }
        if self.body.duties.get() & WAKE_UPS != 0 {
            // The waker may have been killed halfway through replacing the intervals.
            self.body
                .activities(view)
                .try_for_each(|it| it.map(|it| it.quiet.store(Interval::NONE)))?;
            self.update_all(call)?;
        }
        let mut idle = 0;
        for activity in self.body.activities(view) {
            self.undo_for_the_dead(call, activity?)?;
            idle += usize::from(activity?.is_idle());
        }
        if idle > MOST_IDLE && self.body.duties.get() == 0 {
            let _ = call
                .briefly(|call| self.body.free_activities(call, self.held(), Activity::is_idle));
        }
        Ok(())
    }

    /// Undoes for every dead process that has an adjustment on the semaphore.
    #[inline(always)]
    fn undo_for_the_dead(&self, call: &mut Call, activity: &Activity) -> Attempt<()> {
        let (view, own) = (call.view, call.known_owner());
        if activity.adjustments.sole_amount(own).is_some() {
            return Ok(());
        }
        // A removal moves the last adjustment, so the search goes backwards.
        let (now, mut unseen) = (Tick::now(), usize::MAX);
        loop {
            let all = activity.adjustments.all(view)?;
            let Some(place) = last_in_doubt(view, &all[..unseen.min(all.len())], own, now) else {
                return Ok(());
            };
            let owner = all[place].share.get().owner;
            if !call.observer.is_alive(owner, Scope::Process, now)? {
                self.undo(call, owner)?;
            }
            unseen = place;
        }
    }

    /// Applies all of one process's adjustments on the set, and then serves the sleepers.
    #[cold]
    #[inline(never)]
    fn undo(&self, call: &mut Call, owner: ProcessId) -> Attempt<()> {
        let is_resumed = self.body.duties.get() & UNDO != 0;
        self.change_duties(call, UNDO | WAKE_UPS, 0)?;
        for activity in self.body.activities(call.view) {
            let (activity, view) = (activity?, call.view);
            let semaphore = self.semaphore(activity.number.get())?;
            // Processes that were dead when their namespace was migrated all have one name.
            let is_owners = |it: &&Adjustment| it.share.get().owner == owner;
            while let Some(found) = activity.adjustments.all(view)?.iter().rfind(is_owners) {
                let value = semaphore.value.get().saturating_add(found.share.get().amount.into());
                let tx = call.begin(self.held());
                tx.set(&semaphore.value, value.clamp(0, SEMVMX))?;
                tx.set(&semaphore.pid, found.pid.get())?;
                tx.set(&self.body.operated, timestamp())?;
                activity.adjustments.remove(&tx, found)?;
                tx.commit();
            }
        }
        if is_resumed {
            return Ok(());
        }
        self.change_duties(call, 0, UNDO)?;
        self.update_all(call)
    }

    fn has_adjustment_of(&self, call: &Call, owner: ProcessId) -> Attempt<bool> {
        for activity in self.body.activities(call.view) {
            if activity?.adjustments.all(call.view)?.iter().any(|it| it.share.get().owner == owner)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The last of the adjustments whose owner is neither the caller nor known to live.
#[inline(never)]
fn last_in_doubt(view: View, all: &[Adjustment], own: ProcessId, now: Tick) -> Option<usize> {
    let is_in_doubt = |owner| owner != own && !view.is_known_alive(owner, Scope::Process, now);
    all.iter().rposition(|it| is_in_doubt(it.share.get().owner))
}

/// Whether the calling process has an adjustment. A set that cannot be locked may hold one.
pub fn may_have_adjustments(call: &mut Call) -> Attempt<bool> {
    let owner = call.owner()?;
    for found in Set::registry(call.view).iter(call.view) {
        let (set, id) = found?;
        let has_one = |call: &mut Call| set.lock(call, id)?.has_adjustment_of(call, owner);
        if set.body.unlocked().activity.get().is_some() && call.briefly(has_one) != Ok(false) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Applies the adjustments of the calling process, as Linux does when it leaves its IPC namespace.
pub fn exit_sem(call: &mut Call) -> Attempt<Done<()>> {
    let owner = call.owner()?;
    for found in Set::registry(call.view).iter(call.view) {
        let (set, id) = found?;
        if set.body.unlocked().activity.get().is_none() {
            continue;
        }
        match set.lock(call, id) {
            Ok(set) if set.has_adjustment_of(call, owner)? => {
                set.catch_up_on_all(call)?;
                set.undo(call, owner)?;
            }
            Ok(_) | Err(Failure::Refused(Errno::IDRM)) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(Done::with(()))
}

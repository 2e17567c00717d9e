//! Checking the sets' invariants.

use super::operation::SEMVMX;
use super::set::{Activity, Set};
use crate::Attempt;
use crate::process::Observer;
use crate::registry::{Audit, Object};

pub fn audit(observer: Observer, audit: &mut Audit) -> Attempt<()> {
    let view = observer.view;
    Set::registry(view).audit(view, audit, "set", |audit, set, name| {
        let body = set.body.unlocked();
        audit.owns_array(&body.array, body.count.get());
        audit.owns_array(&body.activity, 1);
        for queue in body.queues(view) {
            let is_sound = queue?.audit(view, |start, size| audit.owns(start, size))?;
            audit.expect(is_sound, || format!("{} has a broken list of sleepers", name()));
        }
        // Each activity is on one semaphore, and on the list of the merged ones if it says so.
        let (mut unowned, mut unlisted) = (0i64, 0i64);
        for activity in body.activities(view) {
            let activity = activity?;
            audit.owns_node(view, activity);
            audit.owns_array(&activity.adjustments.array, activity.adjustments.capacity.get());
            unowned += 1;
            unlisted += i64::from(activity.is_merged.get());
        }
        if set.header.id.get().is_none() {
            return Ok(());
        }
        if let Some(all) = view.follow(&body.activity)? {
            for merged in view.walk(&all.merged, Activity::next_merged) {
                unlisted -= i64::from(merged?.is_merged.get() && merged?.pending_alter.is_empty());
            }
        }
        let semaphores = body.semaphores(view)?;
        let mut is_in_range = !semaphores.is_empty();
        for (number, semaphore) in (0..).zip(semaphores) {
            is_in_range &= (0..=SEMVMX).contains(&semaphore.value.get());
            if let Some(activity) = view.follow(&semaphore.activity)? {
                let adjustments = activity.adjustments.all(view)?;
                is_in_range &= activity.number.get() == number
                    && adjustments.iter().all(|it| it.share.get().amount != 0);
                unowned -= 1;
            }
        }
        audit.expect(is_in_range, || format!("{} has a value out of range", name()));
        audit.expect(unowned == 0 && unlisted == 0, || format!("{} has stray records", name()));
        Ok(())
    })
}

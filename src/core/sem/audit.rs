//! Checking the sets' invariants.

use super::Adjustment;
use super::set::{SEMVMX, Set, Waits};
use crate::Attempt;
use crate::process::Observer;
use crate::registry::{Audit, Object};

pub fn audit(observer: Observer, audit: &mut Audit) -> Attempt<()> {
    let view = observer.view;
    Set::registry(view).audit(view, audit, "set", |audit, set, name| {
        let body = set.body.unlocked();
        audit.owns_array(&body.array, body.count.get());
        audit.owns_array(&body.waits, 1);
        for list in body.lists(view) {
            let is_sound = list?.audit(view, |start, size| audit.owns(start, size))?;
            audit.expect(is_sound, || format!("{} has a broken list of sleepers", name()));
        }
        let mut unchained = 0i64;
        for adjustment in view.walk(&body.adjustments, Adjustment::next_in_set) {
            audit.owns_node(view, adjustment?);
            unchained += 1;
        }
        for waits in body.all_waits(view) {
            audit.owns_node::<Waits>(view, waits?);
            unchained += 1;
        }
        if set.header.id.get().is_none() {
            return Ok(());
        }
        let semaphores = body.semaphores(view)?;
        let mut is_in_range = !semaphores.is_empty();
        for (number, semaphore) in (0..).zip(semaphores) {
            is_in_range &= (0..=SEMVMX).contains(&semaphore.value.get());
            for adjustment in view.walk(&semaphore.adjustments, Adjustment::next) {
                let adjustment = adjustment?;
                is_in_range &= adjustment.number.get() == number
                    && i16::try_from(adjustment.amount.get()).is_ok();
                unchained -= 1;
            }
            if let Some(waits) = view.follow(&semaphore.waits)? {
                is_in_range &= waits.number.get() == number;
                unchained -= 1;
            }
        }
        audit.expect(is_in_range, || format!("{} has a value out of range", name()));
        audit.expect(unchained == 0, || format!("{} has stray records", name()));
        Ok(())
    })
}

//! Semaphore sets.
//!
//! One lock guards a whole set. A call applies its operations one by one inside a transaction, and
//! rolls back if one cannot proceed: that is what makes an array atomic. Its commit point is the
//! end of that transaction. Serving sleepers comes after, and can be finished by anyone.

mod catch_up;
mod control;
mod operate;
mod set;
mod undo;

pub(crate) use catch_up::operations;
pub use control::{control, get};
pub use operate::operate;
pub(crate) use set::Set;
pub(crate) use undo::Adjustment;

use crate::Result;
use crate::namespace::{Shared, View, digest};
use crate::registry::Audit;
use crate::root::root;
use set::{News, SEMVMX};

pub(crate) const LAYOUT: u64 = digest(&[Set::LAYOUT, Adjustment::LAYOUT]);

pub(crate) fn audit(view: &View, audit: &mut Audit) -> Result<()> {
    root(view).sets.audit(view, audit, "set", |audit, set, name| {
        let body = set.body.peek();
        audit.owns_array(&body.array, body.count.get());
        let is_sound = body.sleepers.audit(view, |start, size| audit.owns(start, size))?;
        audit.expect(is_sound, || format!("{} has a broken list of sleepers", name()));
        let mut unchained = 0i64;
        for adjustment in view.walk(&body.adjustments, Adjustment::next_in_set) {
            audit.owns_node(view, adjustment?);
            unchained += 1;
        }
        if set.identity.id.get().is_none() {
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
        }
        audit.expect(is_in_range, || format!("{} has a value out of range", name()));
        audit.expect(unchained == 0, || format!("{} has stray adjustments", name()));
        for sleeper in body.sleepers.peek(view) {
            let mut operations = operations(&sleeper?);
            if let (Some(only), None) = (operations.next(), operations.next()) {
                let value =
                    semaphores.get(usize::from(only.num)).ok_or(crate::DAMAGED)?.value.get();
                let is_stranded =
                    only.applied_to(value).is_some() && body.news.get() == News::Nothing;
                audit.expect(!is_stranded, || {
                    format!("{} has a sleeper that could proceed", name())
                });
            }
        }
        Ok(())
    })
}

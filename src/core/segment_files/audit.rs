//! Checking that every file has one owner, and that the accounts add up.

use super::backing::{Backing, Stage};
use super::kernel::MARKER;
use super::places::{FILE, Place};
use super::pool::{Leftover, Pool};
use super::source::Source;
use crate::Attempt;
use crate::memory::{View, Word};
use crate::registry::Audit;
use crate::store::{Area, Files};
use std::collections::BTreeSet;

/// Takes every backing, with its segment's name if the bytes must be there.
pub fn audit(
    view: View,
    audit: &mut Audit,
    backings: &[(&Backing, Option<String>)],
) -> Attempt<()> {
    let accounts = Pool::of(view).accounts.unlocked();
    let mut owned = BTreeSet::new();
    let mut own = |audit: &mut Audit, place: Place, number: u64| {
        let is_sole_owner = place == Place::Nowhere || owned.insert((place.pack(), number));
        audit.expect(is_sole_owner, || format!("the file {FILE}.{number} has two owners"));
    };
    for (backing, name) in backings {
        own(audit, backing.place(), backing.number.get());
        if let Some(name) = name {
            audit.problems.extend(fault(view, backing).map(|it| format!("{name} {it}")));
        }
    }
    for leftover in view.walk(&accounts.leftovers, Leftover::next) {
        let leftover = leftover?;
        audit.owns_node(view, leftover);
        own(audit, leftover.place.get(), leftover.number.get());
    }
    for spare in accounts.spares.iter().filter(|it| it.number.get() != 0) {
        own(audit, Place::STORE, spare.number.get());
    }
    let recorded = accounts.reserved.get();
    let reserved = backings.iter().fold(0u64, |sum, it| sum.wrapping_add(it.0.reservation()));
    audit.expect(recorded == reserved, || {
        format!("the bytes set aside for segments are {recorded}, not {reserved}")
    });

    let reachable =
        view.files().overflow_areas().filter(|&it| view.files().within(it).space().is_ok());
    let files = [Area::MAIN].into_iter().chain(reachable).map(|it| (Place::File(it), it, FILE));
    for (place, area, kind) in files.chain([(Place::Kernel, Area::MAIN, MARKER)]) {
        view.files().within(area).each_number(kind, |number| {
            let has_owner = owned.contains(&(place.pack(), number));
            audit.expect(has_owner, || format!("the file {kind}.{number} belongs to nothing"));
        })?;
    }
    Ok(())
}

/// How many segments lie in the kernel, and how many in overflow directories that can be reached.
pub fn count_elsewhere(files: &Files) -> (u64, u64) {
    let count = |area, kind| {
        let mut count = 0;
        let _ = files.within(area).each_number(kind, |_| count += 1);
        count
    };
    (count(Area::MAIN, MARKER), files.overflow_areas().map(|area| count(area, FILE)).sum())
}

fn fault(view: View, backing: &Backing) -> Option<String> {
    let length = |file| rustix::fs::fstat(file).map(|it| it.st_size as u64);
    match backing.peek(view) {
        Ok(Some(Source::File(file))) if length(&file) != Ok(backing.length()) => {
            Some("has a file of the wrong size".into())
        }
        Ok(_) => (backing.place() == Place::Nowhere && backing.stage.get() != Stage::Absent)
            .then(|| "has bytes but no place".into()),
        Err(cause) => Some(format!("cannot be attached: {cause}")),
    }
}

//! Checking the invariants of segments.

use super::backing::{Contents, FILE};
use super::common::{Common, Leftover};
use super::holding::Holding;
use super::segment::Segment;
use crate::Attempt;
use crate::memory::View;
use crate::registry::{Audit, Object};
use crate::store::Area;
use std::collections::BTreeSet;

/// The area and the number of each file that has an owner.
type Files = BTreeSet<(u32, u64)>;

pub fn audit(view: View, audit: &mut Audit) -> Attempt<()> {
    let common = Common::of(view);
    let (mut files, mut reserved, mut removed) = (Files::new(), [0u64; 2], 0);
    Segment::registry(view).audit(view, audit, "segment", |audit, segment, name| {
        for holding in view.walk(segment.holdings.unlocked(), Holding::next) {
            audit.owns_node(view, holding?);
        }
        if segment.header.id.get().is_some() {
            let site = segment.backing.site();
            let is_sole_owner = files.insert((site.area.0, segment.backing.number.get()));
            audit.expect(is_sole_owner, || format!("{} has another's file", name()));
            audit.expect(has_its_file(view, segment), || {
                format!("the file of {} is missing or has the wrong size", name())
            });
            let total = &mut reserved[usize::from(site.area != Area::MAIN)];
            *total = total.wrapping_add(if site.is_reserved { site.length } else { 0 });
            removed += usize::from(segment.is_removed());
        }
        Ok(())
    })?;
    let recorded = [Area::MAIN, Area(1)].map(|area| common.reserved(area).get());
    audit.expect(recorded == reserved, || {
        format!("the bytes set aside for segments are {recorded:?}, not {reserved:?}")
    });
    audit.expect(count_listed(view)? == Some(removed), || {
        "the list of removed segments is wrong".into()
    });
    for leftover in view.walk(&common.leftovers, Leftover::next) {
        let leftover = leftover?;
        audit.owns_node(view, leftover);
        files.insert((leftover.area.get().0, leftover.number.get()));
    }
    for number in common.spares.iter().map(|spare| spare.number.get()).filter(|&it| it != 0) {
        audit.expect(files.insert((Area::MAIN.0, number)), || "a spare file is in use".into());
    }
    find_strays(view, audit, &files)
}

/// A removed segment that nobody holds may have lost it already, and another container may be the
/// only one to see an overflow area.
fn has_its_file(view: View, segment: &Segment) -> bool {
    let (backing, files) = (&segment.backing, segment.backing.files(view));
    let length = files.status(FILE, backing.number.get()).map(|it| it.st_size as u64);
    backing.contents.get() != Contents::Ready
        || length == Ok(backing.site().length)
        || (segment.is_removed() && segment.holdings.unlocked().get().is_none())
        || (backing.site().area != Area::MAIN && files.space().is_err())
}

/// How many segments are listed as removed, if all are so and rightly linked.
fn count_listed(view: View) -> Attempt<Option<usize>> {
    let (mut count, mut previous) = (0, None);
    for segment in view.walk(&Common::of(view).removed, Segment::next_removed) {
        let segment = segment?;
        let is_removed = segment.header.id.get().is_some() && segment.is_removed();
        if !is_removed || segment.previous_removed.get() != previous {
            return Ok(None);
        }
        (count, previous) = (count + 1, view.link(segment));
    }
    Ok(Some(count))
}

fn find_strays(view: View, audit: &mut Audit, owned: &Files) -> Attempt<()> {
    let reachable =
        view.files().overflow_areas().filter(|&it| view.files().within(it).space().is_ok());
    for area in [Area::MAIN].into_iter().chain(reachable) {
        view.files().within(area).each_name(|name| {
            let name = name.to_string_lossy();
            if let Some(number) = name.strip_prefix(FILE).and_then(|it| it.strip_prefix('.')) {
                audit.expect(number.parse().is_ok_and(|it| owned.contains(&(area.0, it))), || {
                    format!("the file {} belongs to nothing", name.escape_default())
                });
            }
            Ok(())
        })?;
    }
    Ok(())
}

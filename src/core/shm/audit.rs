//! Checking the invariants of segments.

use super::common::Common;
use super::holding::Holding;
use super::segment::Segment;
use crate::memory::View;
use crate::registry::{Audit, Object};
use crate::{Attempt, segment_files};

pub fn audit(view: View, audit: &mut Audit) -> Attempt<()> {
    let registry = Segment::registry(view);
    registry.audit(view, audit, "segment", |audit, segment, _| {
        for holding in view.walk(segment.holdings.unlocked(), Holding::next) {
            audit.owns_node(view, holding?);
        }
        Ok(())
    })?;
    let (mut backings, mut removed) = (Vec::new(), 0);
    for found in registry.iter(view) {
        let (segment, id) = found?;
        for backing in &segment.backings {
            // A removed segment may have lost its last user, and its bytes with that.
            let is_needed = core::ptr::eq(backing, segment.backing()) && !segment.is_removed();
            backings.push((backing, is_needed.then(|| format!("segment {}", id.0))));
        }
        removed += usize::from(segment.is_removed());
    }
    audit.expect(count_listed(view)? == Some(removed), || {
        "the list of removed segments is wrong".into()
    });
    segment_files::audit(view, audit, &backings)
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

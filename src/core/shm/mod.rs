//! Shared memory segments.
//!
//! A segment's bytes are a sparse file of its own, made at the first `shmat`. Its attach count is
//! the number of attachment records that name it, and each record belongs to one address space.
//! Every call first reaps the spaces that have ended, so counts are exact without any process
//! having to say goodbye.
//!
//! These calls are rare and make system calls anyway, so the registry's lock guards everything.

mod attach;
mod control;
mod foreign;
mod restore;
mod segment;
mod space;
mod table;

pub use attach::{Legacy, OwnSpace, Placement, Rearrangement};
pub use control::{control, get};
pub use foreign::ForeignSpace;
pub(crate) use restore::{SavedSegment, restore};
pub(crate) use segment::Segment;
pub(crate) use space::{Attachment, Space};
pub(crate) use table::{Common, Table};

use crate::Attempt;
use crate::caller::Call;
use crate::memory::{Offset, Shared, View, digest};
use crate::registry::{Audit, Object, Registry};
use crate::sys::abi::SHM_DEST;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Segment>::LAYOUT,
    Common::LAYOUT,
    Segment::LAYOUT,
    Space::LAYOUT,
    Attachment::LAYOUT,
]);

/// Clears up after the dead.
pub(crate) fn reap_dead(call: &mut Call) -> Attempt<()> {
    Table::lock(call).map(drop)
}

pub(crate) fn audit(view: View, audit: &mut Audit) -> Attempt<()> {
    let common = view.root::<Common>();
    let (mut counts, mut files) = (BTreeMap::new(), BTreeSet::new());
    for space in view.walk(&common.spaces, Space::next) {
        let space = space?;
        audit.owns_node(view, space);
        files.insert(format!("token.{}", space.number(view)));
        for attachment in view.walk(&space.attachments, Attachment::next) {
            let attachment = attachment?;
            audit.owns_node(view, attachment);
            *counts.entry(attachment.segment.get().map(Offset::granules)).or_insert(0) += 1;
        }
    }
    Segment::registry(view).audit(view, audit, "segment", |audit, segment, name| {
        files.insert(format!("segment.{}", segment.serial.get()));
        if segment.header.id.get().is_some() {
            let count = counts.remove(&view.link(segment).map(Offset::granules)).unwrap_or(0);
            audit.expect(count == segment.attachments.get(), || {
                format!("{} has a wrong attach count", name())
            });
            let is_overdue = count == 0 && segment.header.mode.get() & SHM_DEST != 0;
            audit.expect(!is_overdue, || format!("{} has outlived its last attachment", name()));
            let is_whole = view
                .files()
                .status("segment", segment.serial.get())
                .is_ok_and(|it| it.st_size as u64 == segment.file_length());
            audit.expect(is_whole || !segment.has_file.get() || segment.is_abandoned.get(), || {
                format!("the file of {} is missing or has the wrong size", name())
            });
        }
        Ok(())
    })?;
    audit.expect(counts.is_empty(), || "an attachment names no segment".into());
    Ok(view.files().each_name(|name| {
        let name = name.to_string_lossy();
        let is_ours = ["segment.", "token."].iter().any(|kind| name.starts_with(kind));
        audit.expect(!is_ours || files.contains(&*name), || {
            format!("the file {} belongs to nothing", name.escape_default())
        });
        Ok(())
    })?)
}

//! Shared memory segments.
//!
//! A segment's bytes are a sparse file of its own, made at the first `shmat`. Its attach count is
//! the number of attachment records that name it, and each record belongs to one address space.
//! Every call first buries the spaces that have ended, so counts are exact without any process
//! having to say goodbye.
//!
//! These calls are rare and make system calls anyway, so the registry's lock guards everything.

mod attach;
mod control;
mod segment;
mod space;
mod table;

pub use attach::{Legacy, OwnSpace, Rearrangement};
pub use control::{control, get};
pub(crate) use segment::Segment;
pub(crate) use space::{Attachment, Space};
pub(crate) use table::{Common, Table};

use crate::namespace::{Caller, Offset, Shared, View, digest};
use crate::registry::Audit;
use crate::root::root;
use crate::sys::abi::SHM_DEST;
use crate::sys::file;
use crate::{DAMAGED, Result};
use rustix::fs::OFlags;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const LAYOUT: u64 = digest(&[Segment::LAYOUT, Space::LAYOUT, Attachment::LAYOUT]);

/// Clears up after the dead.
pub(crate) fn reap_dead(caller: &Caller) -> Result<()> {
    Table::lock(caller).map(drop)
}

pub(crate) fn audit(view: &View, audit: &mut Audit) -> Result<()> {
    let common = &root(view).shm;
    let (mut counts, mut files) = (BTreeMap::new(), BTreeSet::new());
    for space in view.walk(&common.spaces, Space::next) {
        let space = space?;
        audit.owns_node(view, space);
        files.insert(space.token_file(view).to_vec());
        for attachment in view.walk(&space.attachments, Attachment::next) {
            let attachment = attachment?;
            audit.owns_node(view, attachment);
            *counts.entry(attachment.segment.get().map(Offset::granules)).or_insert(0) += 1;
        }
    }
    root(view).segments.audit(view, audit, "segment", |audit, segment, name| {
        let path = segment.path(view);
        files.insert(path.to_vec());
        if segment.identity.id.get().is_some() {
            let count = counts.remove(&view.link(segment).map(Offset::granules)).unwrap_or(0);
            audit.expect(count == segment.attachments.get(), || {
                format!("{} has a wrong attach count", name())
            });
            let is_overdue = count == 0 && segment.identity.mode.get() & SHM_DEST != 0;
            audit.expect(!is_overdue, || format!("{} has outlived its last attachment", name()));
            let is_whole = rustix::fs::stat(path.as_c_str())
                .is_ok_and(|it| it.st_size as u64 == segment.file_length());
            audit.expect(is_whole || !segment.has_file.get() || segment.is_abandoned.get(), || {
                format!("the file of {} is missing or has the wrong size", name())
            });
        }
        Ok(())
    })?;
    audit.expect(counts.is_empty(), || "an attachment names no segment".into());
    let directory = view.namespace.files.path();
    file::each_name(file::open(directory.as_c_str(), OFlags::RDONLY).or(Err(DAMAGED))?, |name| {
        let is_ours =
            [&b"segment."[..], b"token."].iter().any(|kind| name.to_bytes().starts_with(kind));
        let is_leaked = is_ours && !files.contains(&directory.join(name.to_bytes())[..]);
        audit.expect(!is_leaked, || {
            format!("the file {} belongs to nothing", name.to_bytes().escape_ascii())
        });
        Ok(())
    })
}

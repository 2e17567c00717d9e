//! What all segments share.

use super::segment::Segment;
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, Line, Offset, Root, View, shared};
use crate::transaction::Transaction;
use crate::{Attempt, Failure::Damaged};

shared! {
    /// The registry's lock guards the first two fields. The cursor is a hint.
    pub struct Common {
        pub last_serial: Field<u64>,
        /// These segments wait for their last attachment to go.
        pub removed: Link<Segment>,
        /// This one of them is looked at next.
        pub cursor: Line<Atomic<Option<Offset<Segment>>>>,
    }
}

impl Root for Common {
    const AREA: Area = Area::Attachments;
}

impl Common {
    pub fn of(view: View<'_>) -> &Self {
        view.root()
    }

    pub fn list_removed(&self, tx: &Transaction, segment: &Segment) -> Attempt<()> {
        let link = tx.view().link(segment);
        if let Some(next) = tx.view().follow(&self.removed)? {
            tx.set(&next.previous_removed, link)?;
        }
        tx.set(&segment.previous_removed, None)?;
        tx.push(&self.removed, Segment::next_removed, segment)
    }

    /// The segment keeps its own links, for whoever is walking past it without the lock.
    pub fn unlist_removed(&self, tx: &Transaction, segment: &Segment) -> Attempt<()> {
        let view = tx.view();
        if let Some(next) = view.follow(&segment.next_removed)? {
            tx.set(&next.previous_removed, segment.previous_removed.get())?;
        }
        let link =
            view.follow(&segment.previous_removed)?.map_or(&self.removed, Segment::next_removed);
        if link.get() != view.link(segment) {
            return Err(Damaged);
        }
        tx.set(link, segment.next_removed.get())
    }
}

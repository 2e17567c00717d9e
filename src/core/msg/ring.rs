//! The rings that hold a queue's messages, and the records in them.
//!
//! A queue is a chain of rings, from the one with the oldest message to the one that senders fill.
//! Records lie one after another, and none straddles the end of its ring. Instead a marker sends
//! readers back to the start of the same ring, or on to the next ring. A message that is received
//! out of turn stays in place as a gap, until the oldest message passes it or its ring is compacted.

use crate::journal::{Field, Link};
use crate::memory::{Offset, View, cast, shared};
use crate::sys::arch::prefetch_for_writing;
use crate::sys::user::Bytes;
use crate::transaction::Transaction;
use crate::{Attempt, Failure::Damaged, damaged};

/// Programs' types are positive, which leaves these for gaps and markers.
const GAP: i64 = 0;
const WRAP: i64 = -1;
const NEXT_RING: i64 = -2;

/// A byte offset in the state file.
pub type Position = u64;

shared! {
    /// The text follows, padded to eight bytes.
    pub struct Record {
        kind: Field<i64>,
        /// The length of the text. A marker has no text, and keeps a link to its own ring here.
        size: Field<u32>,
        /// These two belong to the type index, and mean nothing until it has reached the record.
        pub number: Field<u32>,
        pub next_of_kind: Field<Position>,
    }
}

shared! {
    /// The records follow.
    pub struct RingHeader {
        /// It means nothing while senders still fill this ring.
        pub next: Link<RingHeader>,
        /// The bytes that records may take. The room for a last marker comes on top.
        capacity: Field<u32>,
    }
}

/// The bytes that a message of `size` bytes takes in a ring.
#[inline(always)]
pub fn footprint(size: usize) -> usize {
    size_of::<Record>() + (size.wrapping_add(7) & !7)
}

/// A record as it was read: a message, a gap or a marker.
#[derive(Clone, Copy)]
pub struct Item<'n> {
    pub record: &'n Record,
    pub kind: i64,
    pub text: &'n Bytes,
    pub at: Position,
    /// Where the next record lies.
    pub end: Position,
}

impl<'n> Item<'n> {
    #[inline(always)]
    pub fn read(view: View<'n>, at: Position) -> Attempt<Self> {
        let record: &Record = view.at(at as usize)?;
        let kind = record.kind.get();
        if kind >= GAP {
            return Self::with_text(view, at, record, kind);
        }
        let ring = Ring::at(view, Offset::new(record.size.get()))?;
        let end = if kind == WRAP { ring } else { ring.next(view)? }.start();
        Ok(Self { record, kind, text: &[], at, end })
    }

    /// The record at `at`, if it is a message.
    #[inline(always)]
    pub fn message_at(view: View<'n>, at: Position) -> Attempt<Option<Self>> {
        let record: &Record = view.at(at as usize)?;
        let kind = record.kind.get();
        if kind > GAP { Self::with_text(view, at, record, kind).map(Some) } else { Ok(None) }
    }

    #[inline(always)]
    fn with_text(view: View<'n>, at: Position, record: &'n Record, kind: i64) -> Attempt<Self> {
        let size = record.size.get() as usize;
        let text = view.slice_at(at as usize + size_of::<Record>(), size)?;
        Ok(Self { record, kind, text, at, end: at + footprint(size) as u64 })
    }

    /// Writes all of a message but its text into `room`, which lies at `at` and is out of the
    /// receivers' reach.
    #[inline(always)]
    pub fn write(
        tx: &Transaction,
        (at, room): (Position, &'n Bytes),
        kind: i64,
        size: usize,
    ) -> Attempt<Self> {
        let record: &Record = cast(room, 0)?;
        let Some(text) = room[size_of::<Record>()..].get(..size) else { return damaged() };
        tx.initialise(&record.kind, kind);
        tx.initialise(&record.size, size as u32);
        warm_after(room, footprint(size));
        Ok(Self { record, kind, text, at, end: at + footprint(size) as u64 })
    }

    #[inline(always)]
    pub fn is_message(&self) -> bool {
        self.kind > GAP
    }

    #[inline(always)]
    pub fn wraps(&self) -> bool {
        self.kind == WRAP
    }

    pub fn ends_its_ring(&self) -> bool {
        self.kind == NEXT_RING
    }

    /// The bytes that it takes if it is a gap, or else zero.
    pub fn gap(&self) -> u64 {
        if self.kind == GAP { self.end - self.at } else { 0 }
    }

    pub fn make_gap(&self, tx: &Transaction) -> Attempt<()> {
        tx.set(&self.record.kind, GAP)
    }
}

/// Claims the cache lines that later sends will fill. A receiver read them last, and each send
/// would otherwise wait for them at its next lock.
#[inline(always)]
fn warm_after(room: &Bytes, used: usize) {
    const AHEAD: usize = 384;
    const LINE: usize = 64;
    if let Some(lines) = room.get(used + AHEAD..).filter(|it| it.len() > LINE) {
        prefetch_for_writing(&lines[0]);
        prefetch_for_writing(&lines[LINE]);
    }
}

/// The records from `start` up to `end`. Only damage can lead the walk in a circle, and it ends
/// with an error once it has covered more bytes than the file has.
#[inline(always)]
pub fn items(
    view: View<'_>,
    start: Position,
    end: Position,
) -> impl Iterator<Item = Attempt<Item<'_>>> {
    let (mut at, mut covered) = (start, 0);
    core::iter::from_fn(move || {
        let item = Item::read(view, (at != end).then_some(at)?);
        covered += item.map_or(0, |it| footprint(it.text.len()));
        let item = if covered > view.extent() { Err(Damaged) } else { item };
        at = item.map_or(end, |it| it.end);
        Some(item)
    })
}

/// The messages from `start` up to `end`.
pub fn messages(
    view: View<'_>,
    start: Position,
    end: Position,
) -> impl Iterator<Item = Attempt<Item<'_>>> {
    items(view, start, end).filter(|item| item.as_ref().map_or(true, Item::is_message))
}

#[derive(Clone, Copy)]
pub struct Ring<'n> {
    pub header: &'n RingHeader,
    pub offset: Offset<RingHeader>,
}

impl<'n> Ring<'n> {
    /// The room that is always kept after the newest message. It takes a marker, and it keeps the
    /// end of a full ring from meeting the start, which would mean an empty one.
    pub const MARKER: u64 = size_of::<Record>() as u64;
    /// What a ring takes beyond its capacity.
    pub const OVERHEAD: usize = size_of::<RingHeader>() + size_of::<Record>();

    #[inline(always)]
    pub fn at(view: View<'n>, offset: Option<Offset<RingHeader>>) -> Attempt<Self> {
        let offset = offset.ok_or(Damaged)?;
        Ok(Self { header: view.get(offset)?, offset })
    }

    pub fn allocate(tx: &mut Transaction<'_, 'n>, capacity: usize) -> Attempt<Self> {
        let offset = tx.allocate_sparse(capacity + Self::OVERHEAD, usize::MAX)?;
        Self::at(tx.view(), Some(offset)).inspect(|ring| ring.initialise(tx, capacity))
    }

    pub fn initialise(self, tx: &Transaction, capacity: usize) {
        tx.initialise(&self.header.capacity, capacity as u32);
    }

    pub fn capacity(self) -> usize {
        self.header.capacity.get() as usize
    }

    /// Where its first record lies.
    #[inline(always)]
    pub fn start(self) -> Position {
        (self.offset.bytes() + size_of::<RingHeader>()) as Position
    }

    /// Where its last message must end.
    pub fn limit(self) -> Position {
        self.start() + self.capacity() as u64
    }

    pub fn contains(self, position: Position) -> bool {
        (self.start()..=self.limit()).contains(&position)
    }

    pub fn next(self, view: View<'n>) -> Attempt<Self> {
        Self::at(view, self.header.next.get())
    }

    /// Writes the marker at `end` that leads to the start of `to`, which may be this ring.
    #[inline(always)]
    pub fn lead_to(self, tx: &Transaction, end: Position, to: Ring) -> Attempt<()> {
        let marker: &Record = tx.view().at(end as usize)?;
        tx.initialise(&marker.size, self.offset.granules());
        tx.initialise(&marker.kind, if to.offset == self.offset { WRAP } else { NEXT_RING });
        tx.initialise(&self.header.next, Some(to.offset));
        Ok(())
    }
}

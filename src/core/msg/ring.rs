//! The ring of bytes that holds a queue's messages, oldest first.
//!
//! A record never straddles the ring's end: a marker sends readers back to its start. A message
//! taken out of turn stays in place, marked, until the oldest one passes it or the ring is rebuilt.

use crate::journal::Field;
use crate::memory::{cast, shared};
use crate::sys::arch::prefetch_for_writing;
use crate::sys::user::Bytes;
use crate::transaction::TAG;
use crate::transaction::Transaction;
use crate::{Attempt, Failure::Damaged};

/// Programs' types are positive, which leaves these two for us.
const TAKEN: i64 = 0;
const WRAP: i64 = -1;

/// A byte offset in a ring.
pub type Position = u32;

shared! {
    /// The text follows, padded to eight bytes.
    pub struct Record {
        kind: Field<i64>,
        size: Field<u32>,
        /// The type index's chain.
        pub next_of_kind: Field<Position>,
    }
}

#[derive(Clone, Copy)]
pub struct Message<'n> {
    pub record: &'n Record,
    pub kind: i64,
    pub text: &'n Bytes,
    pub at: Position,
}

impl Message<'_> {
    #[inline(always)]
    pub fn end(&self) -> Position {
        self.at + footprint(self.text.len()) as u32
    }

    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        self.kind == TAKEN
    }

    pub fn mark_taken(&self, tx: &Transaction) -> Attempt<()> {
        tx.set(&self.record.kind, TAKEN)
    }
}

#[inline(always)]
pub fn footprint(size: usize) -> usize {
    size_of::<Record>() + size.next_multiple_of(8)
}

#[derive(Clone, Copy)]
pub struct Ring<'n>(pub &'n Bytes);

impl<'n> Ring<'n> {
    /// What a ring needs beyond its records: room for the marker.
    pub const OVERHEAD: usize = size_of::<Record>();
    const SMALLEST: usize = 1 << 10;
    /// A larger ring is freed whenever its queue is empty, and is not rounded to a power of two.
    pub const LARGEST_KEPT: usize = 256 << 10;

    /// How long to make a ring that replaces one of length `old`, when `tight` would just hold
    /// its messages and a new one of `size` bytes.
    pub fn roomy_length(tight: usize, size: usize, old: usize) -> usize {
        match tight * 3 / 2 + TAG {
            large @ Self::LARGEST_KEPT.. => large.min(u32::MAX as usize).max(tight),
            small => {
                // Wrapping can waste a whole record, which must not call for yet another ring.
                let wanted = small.max(tight + footprint(size) + TAG).max(old + TAG);
                wanted.next_power_of_two().clamp(Self::SMALLEST, Self::LARGEST_KEPT) - TAG
            }
        }
    }

    /// Where a message of `size` bytes fits, given that `start..end` is occupied. The end never
    /// catches up with the start, since equal positions mean an empty ring.
    #[inline(always)]
    pub fn place(self, start: Position, end: Position, size: usize) -> Option<Position> {
        let needed = footprint(size);
        let (start, after) = (start as usize, end as usize + needed);
        if (end as usize) < start {
            (after < start).then_some(end)
        } else if after + Self::OVERHEAD <= self.0.len() {
            Some(end)
        } else {
            (needed < start).then_some(0)
        }
    }

    /// Writes a record at `at`, which [`Ring::place`] chose to follow `end`, but not its text.
    #[inline(always)]
    pub fn begin(
        self,
        tx: &Transaction,
        end: Position,
        at: Position,
        kind: i64,
        size: usize,
    ) -> Attempt<Message<'n>> {
        if at != end {
            tx.initialise(&cast::<Record>(self.0, end as usize)?.kind, WRAP);
        }
        let record: &Record = cast(self.0, at as usize)?;
        tx.initialise(&record.kind, kind);
        tx.initialise(&record.size, size as u32);
        Ok(Message { record, kind, text: self.text(at, size)?, at })
    }

    /// Claims the cache lines that later sends will fill. A receiver read them last, and each send
    /// would otherwise wait for them at its next lock.
    #[inline(always)]
    pub fn warm_after(self, end: Position) {
        const AHEAD: usize = 384;
        const LINE: usize = 64;
        if let Some(lines) = self.0.get(end as usize + AHEAD..=end as usize + AHEAD + LINE) {
            prefetch_for_writing(&lines[0]);
            prefetch_for_writing(&lines[LINE]);
        }
    }

    #[inline(always)]
    fn text(self, at: Position, size: usize) -> Attempt<&'n Bytes> {
        let start = at as usize + size_of::<Record>();
        self.0.get(start..start + size).map_or_else(crate::damaged, Ok)
    }

    /// The record at `at`, or after the marker there.
    #[inline(always)]
    pub fn read(self, mut at: Position) -> Attempt<Message<'n>> {
        let mut record: &Record = cast(self.0, at as usize)?;
        let mut kind = record.kind.get();
        if kind == WRAP {
            (at, record) = (0, cast(self.0, 0)?);
            kind = record.kind.get();
        }
        Ok(Message { record, kind, text: self.text(at, record.size.get() as usize)?, at })
    }

    /// The records in `start..end`, taken ones included.
    #[inline(always)]
    pub fn records(
        self,
        start: Position,
        end: Position,
    ) -> impl Iterator<Item = Attempt<Message<'n>>> {
        let (mut at, mut may_wrap) = (start, true);
        core::iter::from_fn(move || {
            let from = (at != end).then_some(at)?;
            let is_in_order =
                |message: &Message| message.at == from || core::mem::take(&mut may_wrap);
            let message = self
                .read(from)
                .and_then(|message| Some(message).filter(is_in_order).ok_or(Damaged));
            at = message.as_ref().map_or(end, Message::end);
            Some(message)
        })
    }

    /// The messages in `start..end` that have not been taken.
    #[inline(always)]
    pub fn messages(
        self,
        start: Position,
        end: Position,
    ) -> impl Iterator<Item = Attempt<Message<'n>>> {
        self.records(start, end).filter(|message| !message.as_ref().is_ok_and(Message::is_taken))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::sync::atomic::AtomicU8;

    #[test]
    fn messages_of_one_size_sent_one_at_a_time_never_outgrow_their_first_ring() {
        let bytes: Vec<_> = (0..Ring::LARGEST_KEPT).map(|_| AtomicU8::new(0)).collect();
        for size in 0..=65536 {
            let ring =
                Ring(&bytes[..Ring::roomy_length(footprint(size) + Ring::OVERHEAD, size, 0)]);
            let mut end = 0;
            for _ in 0..100 {
                let at = ring.place(end, end, size).unwrap_or_else(|| panic!("{size} bytes"));
                end = at + footprint(size) as Position;
            }
        }
    }
}

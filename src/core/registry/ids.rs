//! IDs, and Linux's rule for handing them out.

use super::index_set::IndexSet;
use crate::journal::Field;
use crate::memory::{View, shared, word};
use crate::namespace::Label;
use crate::transaction::Transaction;
use crate::{Attempt, Errno, refuse};

/// What a program calls an object: a sequence number above an index.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Id(pub i32);

/// A place in a registry's table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Index(pub u32);

#[derive(Clone, Copy)]
pub struct Sequence(pub u32);

// Stored plus one, so that zeroed memory reads as `None`.
word!(Option<Id> as AtomicU32, |id| id.map_or(0, |id| u64::from(id.0 as u32) + 1), |bits| {
    (bits as u32).checked_sub(1).map(|id| Id(id as i32))
});
word!(Option<Index> as AtomicU32, |index| index.map_or(0, |index| u64::from(index.0) + 1), |bits| {
    (bits as u32).checked_sub(1).map(Index)
});
word!(Sequence as AtomicU32, |sequence| sequence.0.into(), |bits| Sequence(bits as u32));

impl Id {
    #[inline(always)]
    pub fn checked(self) -> Attempt<Self> {
        if self.0 < 0 { refuse(Errno::INVAL) } else { Ok(self) }
    }
}

/// How a namespace divides an ID's 31 bits.
#[derive(Clone, Copy)]
pub struct Numbering {
    index_bits: u32,
    least_cycle: u32,
}

impl Numbering {
    #[inline(always)]
    pub fn of(view: View) -> Self {
        if Label::of(view).is_extended.load() {
            Self { index_bits: 24, least_cycle: 4096 }
        } else {
            Self { index_bits: 15, least_cycle: 64 }
        }
    }

    #[inline(always)]
    pub fn table_size(self) -> u32 {
        1 << self.index_bits
    }

    #[inline(always)]
    pub fn index(self, id: Id) -> Index {
        Index(id.0 as u32 & (self.table_size() - 1))
    }

    pub fn sequence(self, id: Id) -> Sequence {
        Sequence(id.0 as u32 >> self.index_bits)
    }

    fn id(self, sequence: Sequence, index: Index) -> Id {
        Id((sequence.0 << self.index_bits | index.0) as i32)
    }

    /// The highest value that fits is never reached.
    fn after(self, sequence: Sequence) -> Sequence {
        Sequence((sequence.0 + 1) % (i32::MAX as u32 >> self.index_bits))
    }
}

shared! {
    /// Indexes are handed out in a cycle a little larger than the population, and the sequence
    /// advances only when the cycle turns. That keeps the table dense and makes IDs slow to return.
    pub struct IdAllocator {
        last: Field<Option<Index>>,
        sequence: Field<Sequence>,
        /// The `*_next_id` setting. It is used once, and moves neither field above.
        pub requested: Field<Option<Id>>,
    }
}

impl IdAllocator {
    /// The ID that the next object gets, if there is one. Changes nothing.
    pub fn peek(&self, view: View, used: &IndexSet, live: u32) -> Attempt<Option<Id>> {
        let numbering = Numbering::of(view);
        let free = |from, end| {
            Ok::<_, crate::Failure>(used.next_free(view, from)?.filter(|index| index.0 < end))
        };
        if let Some(requested) = self.requested.get() {
            let index = free(numbering.index(requested), numbering.table_size())?;
            return Ok(index.map(|index| numbering.id(numbering.sequence(requested), index)));
        }
        let cycle = (live * 3 / 2).clamp(numbering.least_cycle, numbering.table_size());
        let cursor = Index(self.last.get().map_or(0, |last| last.0 + 1));
        if let Some(index) = free(cursor, cycle)? {
            return Ok(Some(numbering.id(self.sequence.get(), index)));
        }
        Ok(free(Index(0), cycle)?
            .map(|index| numbering.id(numbering.after(self.sequence.get()), index)))
    }

    /// Uses up the ID that [`IdAllocator::peek`] gave.
    pub fn take(&self, tx: &Transaction, id: Id) -> Attempt<()> {
        if self.requested.get().is_some() {
            tx.set(&self.requested, None)?;
        } else {
            let numbering = Numbering::of(tx.view());
            tx.set(&self.last, Some(numbering.index(id)))?;
            tx.set(&self.sequence, numbering.sequence(id))?;
        }
        Ok(())
    }
}

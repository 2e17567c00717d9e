//! Transactions: the one mechanism that makes a kill at any instruction harmless.
//!
//! Before a thread changes a field it writes the old value into its journal, which is in shared
//! memory. It commits by emptying the journal, and only then releases its locks. A survivor that
//! wants one of a dead thread's locks first rolls that journal back. Rolling back can itself be
//! killed and repeated.
//!
//! Two kinds of store are seen by threads that hold no lock, and so cannot be taken back. Each is
//! the last of its transaction and counts as the commit:
//!
//! - [`Field::publish`]. The survivor sees whether the field has changed.
//! - The outcome given to a sleeper. The survivor sees it in the sleeper's seat or, if the sleeper
//!   has moved on, in the receipt that it left in [`Journal::offer`].

use crate::members::thread::Thread;
use crate::memory::field::{AnyField, Change};
use crate::namespace::{Caller, Field, Link, Offset, View, shared};
use crate::{DAMAGED, Result};

/// Room for the largest transaction whose size does not depend on its arguments.
pub const INLINE: u32 = 64;

/// Flags in the low bits of [`Entry::position`].
const WIDE: u64 = 1;
const COMMIT_POINT: u64 = 2;

/// The value of [`Journal::offer`] once the sleeper has seen its outcome.
pub(crate) const RECEIPT: u32 = u32::MAX;

shared! {
    pub struct Entry {
        position: Field<u64>,
        old: Field<u64>,
    }
}

shared! {
    pub struct Journal {
        length: Field<u32>,
        /// The thread to which an outcome is being given, as an offset, or [`RECEIPT`], or zero.
        pub(crate) offer: Field<u32>,
        /// Entries beyond the inline ones.
        pub spill: Link<Entry>,
        spill_length: Field<u32>,
        entries: [Entry; INLINE as usize],
    }
}

impl Entry {
    #[inline(always)]
    fn record(&self, place: AnyField, position: usize, old: u64, is_commit_point: bool) {
        let width = if matches!(place, AnyField::Wide(_)) { WIDE } else { 0 };
        self.position.put(position as u64 + width + if is_commit_point { COMMIT_POINT } else { 0 });
        self.old.put(old);
    }

    fn place<'n>(&self, view: &View<'n>) -> Result<AnyField<'n>> {
        let at = (self.position.get() & 0xffff_ffff_fffc) as usize;
        if self.position.get() & WIDE == 0 {
            view.at(at).map(AnyField::Narrow)
        } else {
            view.at(at).map(AnyField::Wide)
        }
    }
}

impl Journal {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.length.get() == 0
    }

    fn entry<'a>(&'a self, view: &View<'a>, at: u32) -> Result<&'a Entry> {
        let spilled = || {
            view.array(&self.spill, self.spill_length.get())?
                .get((at - INLINE) as usize)
                .ok_or(DAMAGED)
        };
        self.entries.get(at as usize).map_or_else(spilled, Ok)
    }

    #[inline(never)]
    fn roll_back(&self, view: &View) -> Result<()> {
        for at in (0..self.length.get()).rev() {
            let entry = self.entry(view, at)?;
            entry.place(view)?.write(entry.old.get());
            self.length.put(at);
        }
        Ok(())
    }

    /// Finishes what the dead thread at `owner` left: keeps it if it committed, else undoes it.
    pub(crate) fn recover(&self, view: &View, owner: Offset<Thread>) -> Result<()> {
        if self.was_accepted(view, owner)? || self.was_published(view)? {
            self.length.put(0);
        }
        self.offer.put(0);
        self.roll_back(view)
    }

    fn was_published(&self, view: &View) -> Result<bool> {
        let Some(last) = self.length.get().checked_sub(1) else { return Ok(false) };
        let entry = self.entry(view, last)?;
        Ok(entry.position.get() & COMMIT_POINT != 0 && entry.place(view)?.read() != entry.old.get())
    }

    /// The sleeper leaves its receipt before it reuses its seat, so the seat is read first.
    fn was_accepted(&self, view: &View, owner: Offset<Thread>) -> Result<bool> {
        let is_seated = match Offset::<Thread>::new(self.offer.get()) {
            Some(sleeper) if sleeper.granules() != RECEIPT => {
                view.get(sleeper)?.wait.waker() == Some(owner)
            }
            _ => false,
        };
        Ok(is_seated || self.offer.get() == RECEIPT)
    }
}

impl Caller<'_> {
    /// Writes an entry, only then counts it, and only then changes the field.
    #[inline(never)]
    pub(crate) fn apply(&self, place: AnyField, new: u64, is_commit_point: bool) {
        let (journal, length) = (&self.thread.journal, self.thread.journal.length.get());
        let entry = journal.entry(self, length).expect("a transaction within its reservation");
        entry.record(place, self.position_of(place.address()), place.read(), is_commit_point);
        journal.length.put(length + 1);
        place.write(new);
    }

    /// Makes the changes in order, and commits by the last. It does what a [`Field::set`] for each
    /// and a final [`Field::publish`] would, in far fewer instructions.
    #[inline(always)]
    pub fn publish<const N: usize>(&self, changes: [Change; N]) {
        let journal = &self.thread.journal;
        let Some(base) = self.only_base().filter(|_| journal.is_empty()) else {
            for (at, change) in changes.into_iter().enumerate() {
                self.apply(change.place, change.new, at == N - 1);
            }
            return self.commit();
        };
        // A lone store happens wholly or not at all by itself.
        if N > 1 {
            for (at, Change { place, old, .. }) in changes.into_iter().enumerate() {
                journal.entries[at].record(place, place.address() - base, old, at == N - 1);
            }
            journal.length.put(N as u32);
        }
        changes.iter().for_each(|change| change.place.write(change.new));
        self.commit();
    }

    /// Makes every change since the last commit permanent.
    #[inline(always)]
    pub fn commit(&self) {
        self.thread.journal.length.put(0);
        if self.holds_heap.get() {
            self.release_heap(true);
        }
    }

    /// Takes back every change since the last commit.
    #[inline(always)]
    pub fn roll_back(&self) {
        if !self.thread.journal.is_empty() | self.holds_heap.get() {
            self.abort();
        }
    }

    #[cold]
    #[inline(never)]
    fn abort(&self) {
        self.thread.journal.roll_back(self).expect("entries that this thread wrote");
        if self.holds_heap.get() {
            self.release_heap(false);
        }
    }

    /// Makes room for a transaction of `changes` fields. Commits, so it comes before any of them.
    #[inline(always)]
    pub fn reserve(&self, changes: usize) -> Result<()> {
        if changes <= INLINE as usize { Ok(()) } else { self.reserve_spill(changes) }
    }

    fn reserve_spill(&self, changes: usize) -> Result<()> {
        let journal = &self.thread.journal;
        if self.array(&journal.spill, journal.spill_length.get())?.len() < changes {
            let spill = self.allocate_array::<Entry>(changes)?;
            self.free(journal.spill.get())?;
            journal.spill.set(self, Some(spill));
            journal.spill_length.set(self, changes as u32);
            self.commit();
        }
        Ok(())
    }
}

//! One thread's journal, and writing to it.

use super::{Buffer, Change, Field};
use crate::memory::{AnyWord, Atomic, Storage, View, Word, cast, shared};
use crate::{Attempt, Failure::Damaged, Failure::NoRoom};

/// Flags in the low bits of [`Entry::position`].
const WIDE: u64 = 1;
const COMMIT_POINT: u64 = 2;

shared! {
    pub struct Entry {
        position: Atomic<u64>,
        old: Atomic<u64>,
    }
}

shared! {
    pub struct Journal {
        length: Atomic<u32>,
        /// Entries beyond the inline ones.
        pub spill: Buffer,
        entries: [Entry; Journal::INLINE],
    }
}

impl Entry {
    #[inline(always)]
    fn record(&self, change: Change, position: usize, is_commit_point: bool) {
        let width = if matches!(change.word, AnyWord::Wide(_)) { WIDE } else { 0 };
        self.position
            .store(position as u64 + width + if is_commit_point { COMMIT_POINT } else { 0 });
        self.old.store(change.old);
    }

    fn word<'n>(&self, view: View<'n>) -> Attempt<AnyWord<'n>> {
        let at = (self.position.load() & !(WIDE | COMMIT_POINT)) as usize;
        match self.position.load() & WIDE {
            0 => view.at(at).map(AnyWord::Narrow),
            _ => view.at(at).map(AnyWord::Wide),
        }
    }
}

impl Journal {
    /// Room for the largest transaction whose size does not depend on its arguments.
    pub const INLINE: usize = 63;

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.length.load() == 0
    }

    #[inline(always)]
    fn entry<'a>(&'a self, view: View<'a>, at: u32) -> Attempt<Option<&'a Entry>> {
        match self.entries.get(at as usize) {
            None => self.spilled(view, at as usize - Self::INLINE),
            inline => Ok(inline),
        }
    }

    #[cold]
    #[inline(never)]
    fn spilled<'n>(&self, view: View<'n>, at: usize) -> Attempt<Option<&'n Entry>> {
        Ok(cast(self.spill.bytes(view)?, at * size_of::<Entry>()).ok())
    }

    /// Emptying the journal is its last store, so it can be killed and repeated.
    #[inline(never)]
    fn roll_back(&self, view: View) -> Attempt<()> {
        for at in (0..self.length.load()).rev() {
            let entry = self.entry(view, at)?.ok_or(Damaged)?;
            entry.word(view)?.write(entry.old.load());
            self.length.store(at);
        }
        Ok(())
    }

    /// Finishes what a dead thread left: keeps it if it committed, else undoes it.
    pub fn recover(&self, view: View, has_served_a_sleeper: bool) -> Attempt<()> {
        let Some(last) = self.length.load().checked_sub(1) else { return Ok(()) };
        let last = self.entry(view, last)?.ok_or(Damaged)?;
        let is_commit_point = last.position.load() & COMMIT_POINT != 0;
        if has_served_a_sleeper || (is_commit_point && last.word(view)?.read() != last.old.load()) {
            self.length.store(0);
            return Ok(());
        }
        self.roll_back(view)
    }
}

/// The writing end of the calling thread's own journal.
#[derive(Clone, Copy)]
pub struct Log<'n> {
    journal: &'n Journal,
    view: View<'n>,
}

impl<'n> Log<'n> {
    #[inline(always)]
    pub fn new(journal: &'n Journal, view: View<'n>) -> Self {
        Self { journal, view }
    }

    #[inline(always)]
    pub fn set<T: Word>(self, field: &Field<T>, value: T) -> Attempt<()> {
        let change = field.change(|_| value);
        if change.is_needless() { Ok(()) } else { self.make(change) }
    }

    #[inline(always)]
    pub fn make(self, Change { word, new, .. }: Change) -> Attempt<()> {
        /// Its arguments are apart so that they travel in registers.
        #[inline(never)]
        fn make(journal: &Journal, view: View, word: &impl Storage, new: u64) -> Attempt<()> {
            let change = Change { word: word.untyped(), old: word.read(), new };
            Log::new(journal, view).append(journal.length.load(), [change], false)
        }
        match word {
            AnyWord::Narrow(word) => make(self.journal, self.view, word, new),
            AnyWord::Wide(word) => make(self.journal, self.view, word, new),
        }
    }

    /// Writes the entries, only then counts them, and only then makes the changes.
    #[inline(always)]
    fn append<const N: usize>(
        self,
        length: u32,
        changes: [Change; N],
        commits: bool,
    ) -> Attempt<()> {
        let length = length as usize;
        let (Some(base), Some(entries)) =
            (self.view.only_base(), self.journal.entries.get(length..length + N))
        else {
            return append_anywhere(self.journal, self.view, &{ changes }, commits);
        };
        for (at, (entry, change)) in entries.iter().zip(changes).enumerate() {
            entry.record(change, change.word.address() - base, commits && at == N - 1);
        }
        self.journal.length.store((length + N) as u32);
        changes.iter().for_each(|change| change.word.write(change.new));
        Ok(())
    }

    /// Writes a field that nobody can reach before the commit, and that needs no taking back.
    #[inline(always)]
    pub fn initialise<T: Word>(self, field: &Field<T>, value: T) {
        field.0.store(value);
    }

    /// Makes the changes in order. The last one is the commit: a survivor sees whether it was made.
    #[inline(always)]
    pub fn publish<const N: usize>(self, changes: [Change; N]) -> Attempt<()> {
        match (self.journal.length.load(), changes.as_slice()) {
            // A lone store happens wholly or not at all by itself.
            (0, [only]) => only.word.write(only.new),
            // The usual case is apart, so that its stores need not wait to learn their addresses.
            (0, _) => self.append(0, changes, true)?,
            (length, _) => self.append(length, changes, true)?,
        }
        Ok(())
    }

    #[inline(always)]
    pub fn commit(self) {
        self.journal.length.store(0);
    }

    #[inline(always)]
    pub fn roll_back(self) {
        if !self.journal.is_empty() {
            // All that this thread wrote is mapped, so only damage can make this fail.
            let _ = self.journal.roll_back(self.view);
            self.commit();
        }
    }
}

/// The writing end of an empty journal, in a namespace that is mapped in one window. It keeps the
/// journal's length to itself, and fails when the inline entries are used up.
pub struct ShortLog<'n> {
    journal: &'n Journal,
    view: View<'n>,
    base: usize,
    length: usize,
}

impl<'n> ShortLog<'n> {
    #[inline(always)]
    pub fn new(journal: &'n Journal, view: View<'n>) -> Option<Self> {
        Some(Self { journal, view, base: view.only_base()?, length: 0 })
    }

    /// Writes the entry, only then counts it, and only then makes the change.
    #[inline(always)]
    pub fn make(&mut self, change: Change) -> Attempt<()> {
        let entry = self.journal.entries.get(self.length).ok_or(NoRoom)?;
        entry.record(change, change.word.address() - self.base, false);
        self.length += 1;
        self.journal.length.store(self.length as u32);
        change.word.write(change.new);
        Ok(())
    }

    #[inline(always)]
    pub fn commit(&mut self) {
        self.journal.length.store(0);
        self.length = 0;
    }

    #[inline(always)]
    pub fn roll_back(&self) {
        #[cold]
        #[inline(never)]
        fn roll_back(journal: &Journal, view: View) {
            Log::new(journal, view).roll_back();
        }
        if self.length != 0 {
            roll_back(self.journal, self.view);
        }
    }
}

/// [`Log::append`] for entries that may spill, and for fields in any window.
#[cold]
#[inline(never)]
fn append_anywhere(
    journal: &Journal,
    view: View,
    changes: &[Change],
    commits: bool,
) -> Attempt<()> {
    for (at, &change) in changes.iter().enumerate() {
        let length = journal.length.load();
        let entry = journal.entry(view, length)?.ok_or(NoRoom)?;
        let is_commit_point = commits && at == changes.len() - 1;
        entry.record(change, view.position_of(change.word.address()), is_commit_point);
        journal.length.store(length + 1);
        change.word.write(change.new);
    }
    Ok(())
}

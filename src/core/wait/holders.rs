//! The processes whose death could let a sleeper proceed.
//!
//! The sleeper waits on their robust words together with its own, so the kernel wakes it when one of
//! them dies. That needs `futex_waitv`, which Linux 5.16 added. Other deaths have to be polled for.

use crate::Result;
use crate::memory::View;
use crate::policy::MOST_WATCHED;
use crate::process::{ProcessId, Scope};
use crate::sys::futex;
use crate::sys::robust::RobustWord;
use crate::sys::time::Nanoseconds;
use core::sync::atomic::AtomicU32;

pub struct Holders<'n> {
    /// Each robust word, with the value that it has while its thread runs.
    words: [Option<(&'n RobustWord, u32)>; MOST_WATCHED],
    count: usize,
    /// Whether there is a holder whose death the kernel will not announce.
    pub(super) has_unwatched: bool,
    /// Whether the kernel can wait on several words, once this wait has had to ask.
    can_watch: Option<bool>,
}

impl<'n> Holders<'n> {
    pub(super) fn new() -> Self {
        Self { words: [None; MOST_WATCHED], count: 0, has_unwatched: false, can_watch: None }
    }

    pub fn clear(&mut self) {
        (self.count, self.has_unwatched) = (0, false);
    }

    /// Adds a process that has an adjustment on one of the sleeper's semaphores.
    pub fn add(&mut self, view: View<'n>, holder: ProcessId) {
        self.has_unwatched |= !self.watch(view, holder);
    }

    /// Adds the process of the sleeper ahead, which will be the holder when this one's turn is next.
    /// So nobody has to be woken to learn that a lock has changed hands. Returns false if that
    /// process cannot be watched.
    pub fn add_next(&mut self, view: View<'n>, ahead: ProcessId) -> bool {
        self.watch(view, ahead)
    }

    fn watch(&mut self, view: View<'n>, process: ProcessId) -> bool {
        let Some(place) = self.words.get_mut(self.count) else { return false };
        let witness = view.witness(process, Scope::Process).ok().flatten();
        *place = witness.and_then(|it| Some((it.word, it.word.watch()?)));
        self.count += usize::from(place.is_some());
        place.is_some()
    }

    fn watched(&self) -> impl Iterator<Item = (&'n RobustWord, u32)> {
        self.words[..self.count].iter().flatten().copied()
    }

    /// Falls back on polling if the kernel cannot wait on several words.
    pub(super) fn prepare(&mut self) {
        if self.count != 0 && !*self.can_watch.get_or_insert_with(futex::can_wait_on_several) {
            (self.count, self.has_unwatched) = (0, true);
        }
    }

    /// Whether a watched process has ended. The kernel tells only one of those who watch a word, so
    /// this passes the news on to the next.
    pub(super) fn take_news(&self) -> bool {
        let ended = self.watched().filter(|&(word, value)| !word.is_still(value));
        ended.map(|(word, _)| word.wake_one()).count() != 0
    }

    /// Sleeps until `own` is no longer `expected` or a watched process ends, for at most `limit`.
    pub(super) fn wait(&self, own: &AtomicU32, expected: u32, limit: Nanoseconds) -> Result<()> {
        if self.count == 0 {
            return futex::wait(own, expected, limit);
        }
        let others = self.watched().map(|(word, value)| (word.futex(), value));
        let words = core::iter::once((own, expected)).chain(others);
        futex::wait_on_several::<{ MOST_WATCHED + 1 }>(words, limit)
    }
}

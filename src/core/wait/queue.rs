//! The threads that wait for one object, oldest first.
//!
//! A sleeper that leaves or dies does not unlink itself, since that would need the lock. Its entry
//! goes stale, and whoever walks the queue next drops it. Such entries are kept for reuse until the
//! object is removed.

use super::{Entry, Waiter};
use crate::caller::Call;
use crate::journal::Link;
use crate::memory::{Atomic, Offset, View, shared};
use crate::process::{Outcome, ThreadId};
use crate::sys::time;
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Done, Failure};

shared! {
    /// The lock of the queue's object guards all of it.
    pub struct WaitQueue {
        first: Link<Entry>,
        last: Link<Entry>,
        spare: Link<Entry>,
        /// The queue may gain this many more entries before it is swept for stale ones.
        until_sweep: Atomic<u32>,
    }
}

/// Whether a walk over the sleepers goes on.
pub enum Step<T> {
    Continue,
    Stop(T),
}

impl WaitQueue {
    /// A false answer promises nothing, because the entries may all be stale.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.get().is_none()
    }

    /// The entries, stale ones too.
    fn entries<'n>(&self, view: View<'n>) -> impl Iterator<Item = Attempt<&'n Entry>> + use<'n> {
        view.walk(&self.first, Entry::next)
    }

    /// Adds an entry for the caller at the end, with `text` bytes of room for a message if they can
    /// be had. [`Call::begin_wait`] must follow before the lock is released.
    pub fn add<'n>(
        &self,
        call: &mut Call<'n>,
        held: Held,
        words: impl ExactSizeIterator<Item = u64>,
        text: usize,
    ) -> Attempt<&'n Entry> {
        let (view, own, count) = (call.view, call.slot(), words.len());
        own.wait.leave_receipt(view, call.id().number())?;
        let needed = count * size_of::<u64>();
        let entry = match self.stale_last(call, needed + text)? {
            Some(last) => last,
            None => self.append(call, held, needed, text)?,
        };
        call.free_kept_entry(&call.caller().claim)?;
        // The entry stays stale until the wait begins, so nothing here needs taking back.
        let tx = call.begin(held);
        tx.initialise(&entry.word_count, count as u32);
        entry.back(view, 0)?;
        entry.words(view)?.iter().zip(words).for_each(|(to, word)| tx.initialise(to, word));
        tx.initialise(&entry.thread, tx.caller().id());
        tx.initialise(&entry.number, own.wait.next_number());
        tx.initialise(&entry.since, time::coarse());
        tx.commit();
        Ok(entry)
    }

    /// The last entry, if it is stale and has `room`. Most waits that end soon leave one.
    fn stale_last<'n>(&self, call: &Call<'n>, room: usize) -> Attempt<Option<&'n Entry>> {
        match call.view.follow(&self.last)? {
            Some(last) if last.has_room(call.view, room)? => {
                Ok(Waiter::of(last, call.view)?.is_none().then_some(last))
            }
            _ => Ok(None),
        }
    }

    /// Adds a stale entry at the end.
    fn append<'n>(
        &self,
        call: &mut Call<'n>,
        held: Held,
        needed: usize,
        text: usize,
    ) -> Attempt<&'n Entry> {
        self.sweep_if_due(call, held)?;
        let entry = match self.provide_spare(call, held, needed + text, needed) {
            Err(Failure::NoRoom) if text > 0 => self.provide_spare(call, held, needed, needed),
            entry => entry,
        }?;
        let (view, tx) = (call.view, call.begin(held));
        tx.initialise(&entry.thread, ThreadId::NOBODY);
        tx.set(&self.spare, entry.next.get())?;
        tx.set(&entry.next, None)?;
        tx.set(view.follow(&self.last)?.map_or(&self.first, Entry::next), view.link(entry))?;
        tx.set(&self.last, view.link(entry))?;
        tx.commit();
        Ok(entry)
    }

    /// Comes before the queue gains an entry. If it has grown by half and has no spare entry, this
    /// retires the stale ones. So they take little memory, and each wait pays a constant share of
    /// the walk.
    fn sweep_if_due(&self, call: &mut Call, held: Held) -> Attempt<()> {
        let mut left = self.until_sweep.load();
        if left == 0 && self.spare.get().is_none() {
            self.visit(call, held, |_, _| {
                left += 1;
                Ok(Step::<()>::Continue)
            })?;
            left /= 2;
        }
        self.until_sweep.store(left.saturating_sub(1));
        Ok(())
    }

    /// Makes the first spare entry one with `room`, all of it mapped.
    fn provide_spare<'n>(
        &self,
        call: &mut Call<'n>,
        held: Held,
        room: usize,
        needed: usize,
    ) -> Attempt<&'n Entry> {
        let (view, own) = (call.view, call.slot());
        let fits = |entry: &&Entry| entry.room.get() as usize >= room;
        let (spare, kept) = (view.follow(&self.spare)?, Entry::kept_by(view, own)?);
        let entry = match (spare, kept.filter(fits)) {
            (None, Some(kept)) => {
                let tx = call.begin(held);
                tx.push(&self.spare, Entry::next, kept)?;
                tx.publish([own.wait.forgetting()]).map(|_| kept)?
            }
            (Some(spare), _) if fits(&spare) => spare,
            _ => {
                let mut tx = call.begin(held);
                let fresh = Entry::allocate(&mut tx, room, needed)?;
                tx.initialise(&fresh.next, spare.and_then(|spare| spare.next.get()));
                tx.set(&self.spare, view.link(fresh))?;
                spare.map_or(Ok(()), |spare| spare.free(&mut tx))?;
                tx.commit();
                fresh
            }
        };
        entry.has_room(view, room).map(|_| entry)
    }

    fn link_after<'a>(&'a self, previous: Option<&'a Entry>) -> &'a Link<Entry> {
        previous.map_or(&self.first, Entry::next)
    }

    fn unlink(&self, tx: &Transaction, previous: Option<&Entry>, entry: &Entry) -> Attempt<()> {
        tx.set(self.link_after(previous), entry.next.get())?;
        match entry.next.get() {
            None => tx.set(&self.last, previous.and_then(|previous| tx.view().link(previous))),
            Some(_) => Ok(()),
        }
    }

    /// Shows `f` each waiting sleeper, oldest first, and drops stale entries on the way.
    pub fn visit<'n, T>(
        &self,
        call: &mut Call<'n>,
        held: Held,
        mut f: impl FnMut(&mut Call<'n>, Waiter<'n>) -> Attempt<Step<T>>,
    ) -> Attempt<Option<T>> {
        let mut previous = None;
        for entry in self.entries(call.view) {
            let entry = entry?;
            let waiter = Waiter::of(entry, call.view)?;
            let step = waiter.map_or(Ok(Step::Continue), |waiter| f(call, waiter))?;
            let is_listed = self.link_after(previous).get() == call.view.link(entry);
            // What `f` did stands, so an entry that cannot be retired just stays.
            if is_listed
                && (waiter.is_some_and(|waiter| waiter.is_waiting())
                    || self.retire(call.begin(held), previous, entry).is_err())
            {
                previous = Some(entry);
            }
            if let Step::Stop(result) = step {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    fn retire(&self, tx: Transaction, previous: Option<&Entry>, entry: &Entry) -> Attempt<()> {
        self.unlink(&tx, previous, entry)?;
        tx.push(&self.spare, Entry::next, entry)?;
        tx.commit();
        Ok(())
    }

    /// Commits `tx` by handing the sleeper its entry, into which a message has been written. Rolls
    /// back if it has left.
    pub fn deliver<'n>(
        &self,
        tx: Transaction<'_, 'n>,
        to: Waiter<'n>,
    ) -> Attempt<Option<Done<()>>> {
        let (view, mut previous) = (tx.view(), None);
        let offset = view.link(to.entry).ok_or(Failure::Damaged)?;
        for entry in self.entries(view) {
            if self.link_after(previous).get() == Some(offset) {
                break;
            }
            previous = Some(entry?);
        }
        self.unlink(&tx, previous, to.entry)?;
        self.until_sweep.store(self.until_sweep.load().saturating_add(1));
        Ok(to.serve(tx, Outcome::Delivered(offset.cast())))
    }

    /// Moves all the entries of `other` to the end of this queue.
    pub fn splice(&self, tx: &Transaction, other: &Self) -> Attempt<()> {
        if !other.is_empty() {
            tx.set(self.link_after(tx.view().follow(&self.last)?), other.first.get())?;
            tx.set(&self.last, other.last.get())?;
            tx.set(&other.first, None)?;
            tx.set(&other.last, None)?;
        }
        Ok(())
    }

    /// The sleeper that came last, if it is still waiting.
    pub fn newest<'n>(&self, view: View<'n>) -> Attempt<Option<Waiter<'n>>> {
        view.follow(&self.last)?.map_or(Ok(None), |entry| Waiter::of(entry, view))
    }

    pub fn dismiss_all(&self, call: &mut Call, held: Held, outcome: Outcome) -> Attempt<()> {
        let visited = self.visit(call, held, |call, waiter| {
            waiter.dismiss(call, held, outcome);
            Ok(Step::<()>::Continue)
        });
        visited.map(drop)
    }

    /// Tells the sleepers of a removed object so, and frees their entries.
    pub fn dismantle(&self, call: &mut Call, held: Held) -> Attempt<()> {
        self.dismiss_all(call, held, Outcome::Failed(crate::Errno::IDRM))?;
        call.free_list(held, &self.spare, Entry::next)
    }

    /// The waiting sleepers, without changing anything.
    pub fn waiters<'n>(
        &self,
        view: View<'n>,
    ) -> impl Iterator<Item = Attempt<Waiter<'n>>> + use<'n> {
        let entries = self.entries(view);
        entries.filter_map(move |entry| entry.and_then(|entry| Waiter::of(entry, view)).transpose())
    }

    /// Reports the start and size of every entry. Returns whether the list's end is recorded right.
    pub fn audit(&self, view: View, mut block: impl FnMut(u32, usize)) -> Attempt<bool> {
        for entry in self.entries(view).chain(view.walk(&self.spare, Entry::next)) {
            let entry = entry?;
            block(view.link(entry).map_or(0, Offset::granules), entry.size());
        }
        let last = self.entries(view).last().transpose()?;
        Ok(self.last.get() == last.and_then(|last| view.link(last)))
    }
}

//! One wait, as its queue records it.

use crate::Attempt;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{Atomic, View, shared};
use crate::process::{Claim, Slot, ThreadId};
use crate::sys::time::Nanoseconds;
use crate::sys::user::Bytes;
use crate::transaction::Transaction;

/// This much of an entry has storage from the start.
const BACKED: usize = 256;
/// A slot keeps an entry of up to this size, in which a message came, for its next wait.
const LARGEST_KEPT: u32 = 32 << 10;

shared! {
    /// The words that say what it waits for follow, and after them any room for a message.
    ///
    /// The sleeper provides the entry, and so has it mapped before it is served. The lock of the
    /// queue's object guards all of it, until a message hands it over to the sleeper's slot.
    pub struct Entry {
        pub(super) next: Link<Entry>,
        pub(super) number: Field<u32>,
        pub thread: Field<ThreadId>,
        pub(super) word_count: Field<u32>,
        /// How many bytes follow, and how many of those have storage.
        pub(super) room: Field<u32>,
        backed: Atomic<u32>,
        /// The operation of a `semop` that could not proceed when it was last tried.
        pub blocking: Atomic<u32>,
        /// The time of day at which the wait began.
        pub since: Field<Nanoseconds>,
    }
}

impl Entry {
    pub(super) fn next(&self) -> &Link<Self> {
        &self.next
    }

    pub(super) fn allocate<'n>(
        tx: &mut Transaction<'_, 'n>,
        room: usize,
        needed: usize,
    ) -> Attempt<&'n Self> {
        let (room, needed) = (room.max(64), needed.max(BACKED));
        let offset =
            tx.allocate_sparse::<Self>(size_of::<Self>() + room, size_of::<Self>() + needed)?;
        let entry = tx.view().get(offset)?;
        tx.initialise(&entry.room, room as u32);
        entry.backed.store(room.min(needed) as u32);
        Ok(entry)
    }

    pub(super) fn free(&self, tx: &mut Transaction) -> Attempt<()> {
        let offset = tx.view().link(self).ok_or(crate::Failure::Damaged)?;
        tx.free_sparse(offset, self.backed.load() as usize)
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.room.get() as usize
    }

    /// Whether it has `room`. All that it has is mapped on the way.
    pub(super) fn has_room(&self, view: View, room: usize) -> Attempt<bool> {
        let payload: &Bytes = view.after(self, self.room.get())?;
        Ok(payload.len() >= room)
    }

    pub fn words<'n>(&self, view: View<'n>) -> Attempt<&'n [Field<u64>]> {
        view.after(self, self.word_count.get())
    }

    /// The room after the words.
    pub fn text<'n>(&self, view: View<'n>) -> Attempt<&'n Bytes> {
        let payload: &Bytes = view.after(self, self.room.get())?;
        payload
            .get(self.word_count.get() as usize * size_of::<u64>()..)
            .ok_or(crate::Failure::Damaged)
    }

    /// Gives storage to the words and to `length` bytes of the text.
    pub fn back(&self, view: View, length: usize) -> Attempt<()> {
        let needed = self.word_count.get() as usize * size_of::<u64>() + length;
        if needed > self.backed.load() as usize {
            let start = view.position(self) + size_of::<Self>();
            view.back(start..start + needed)?;
            self.backed.store(needed as u32);
        }
        Ok(())
    }

    /// The entry in which the slot's last message came.
    pub fn kept_by<'n>(view: View<'n>, slot: &Slot) -> Attempt<Option<&'n Self>> {
        slot.wait.delivery().map(|offset| view.get(offset.cast())).transpose()
    }
}

impl Call<'_> {
    /// Lets wakers serve the caller's new entry. From here until the wait ends, nothing may fail.
    pub(crate) fn begin_wait(&self, entry: &Entry) {
        self.slot().wait.begin(entry.number.get());
    }

    /// Frees the entry that a slot has kept. The slot is the caller's, or one that it has claimed.
    pub(crate) fn free_kept_entry(&mut self, claim: &Claim) -> Attempt<()> {
        let slot = claim.slot;
        let Some(entry) = Entry::kept_by(self.view, slot)? else { return Ok(()) };
        slot.wait.leave_receipt(self.view, claim.id.number())?;
        let mut tx = self.begin_on(claim);
        entry.free(&mut tx)?;
        tx.publish([slot.wait.forgetting()]).map(drop)
    }

    /// Follows the reading of a message that came in `entry`.
    pub(crate) fn free_if_large(&mut self, entry: &Entry) -> Attempt<()> {
        match entry.room.get() {
            ..=LARGEST_KEPT => Ok(()),
            _ => self.briefly(|call| call.free_kept_entry(&call.caller().claim)),
        }
    }
}

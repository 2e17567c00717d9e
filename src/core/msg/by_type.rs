//! An index from message types to their oldest messages, for receiving out of turn.
//!
//! Receivers build it, under the head's lock, once a search has had to pass many messages. Senders
//! never pay for it. Every receive takes the oldest message of some type, so one chain per type is
//! enough. The index is dropped when the queue empties, its rings are compacted or memory runs out.

use super::ring::{Item, Position, items, messages};
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{Atomic, View, shared};
use crate::registry::Audit;
use crate::sys::user::zero_bytes;
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Failure::Damaged};

const LEAST_CAPACITY: u32 = 16;
const NOWHERE: Position = Position::MAX;

shared! {
    /// An entry of an open-addressed table. It stays, empty, when its last message goes.
    pub struct Chain {
        /// Zero in an unused entry.
        kind: Field<i64>,
        first: Field<Position>,
        last: Field<Position>,
    }
}

shared! {
    /// The lock of the queue's head guards all of it.
    pub struct TypeIndex {
        /// Messages before this position are in the chains.
        indexed_to: Field<Position>,
        is_active: Field<bool>,
        /// Numbers the messages as they are indexed, since positions say nothing of their order.
        next_number: Atomic<u32>,
        table: Link<Chain>,
        capacity: Field<u32>,
        occupied: Field<u32>,
    }
}

impl Chain {
    fn has_messages(&self) -> bool {
        self.kind.get() != 0 && self.first.get() != NOWHERE
    }
}

/// The entry for `kind`, or the unused one where it belongs.
#[inline]
fn entry(table: &[Chain], kind: i64) -> Attempt<&Chain> {
    let start = ((kind as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
    let mut probes = (0..table.len()).map(|step| &table[(start + step) & (table.len() - 1)]);
    probes.find(|chain| [kind, 0].contains(&chain.kind.get())).ok_or(Damaged)
}

impl TypeIndex {
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.is_active.get()
    }

    fn table<'n>(&self, view: View<'n>) -> Attempt<&'n [Chain]> {
        view.array(&self.table, self.capacity.get())
    }

    pub fn deactivate(&self, tx: &Transaction) -> Attempt<()> {
        tx.set(&self.is_active, false)
    }

    /// Drops the index if the queue's start, which is moving on, has come to where it ends.
    #[inline(always)]
    pub fn follow_start(&self, tx: &Transaction, start: Position) -> Attempt<()> {
        if self.is_active() && start == self.indexed_to.get() {
            self.deactivate(tx)
        } else {
            Ok(())
        }
    }

    pub fn free(&self, tx: &mut Transaction) -> Attempt<()> {
        self.deactivate(tx)?;
        tx.set(&self.capacity, 0)?;
        tx.free_link(&self.table)
    }

    /// Counting the messages stalls a sender, so a small table does without.
    pub fn is_too_large_for(&self, messages: impl FnOnce() -> u32) -> bool {
        let eighth = self.capacity.get() / 8;
        eighth > LEAST_CAPACITY && eighth > messages()
    }

    /// Starts an empty index at `start`, for a queue of `messages`. Wiping a table cannot be taken
    /// back, so one that is in use is freed instead.
    pub fn restart(&self, mut tx: Transaction, start: Position, messages: u32) -> Attempt<()> {
        if self.is_active() || self.is_too_large_for(|| messages) {
            self.free(&mut tx)?;
        }
        if let Some(table) = self.table.get() {
            zero_bytes(tx.view().slice_at(table.bytes(), size_of_val(self.table(tx.view())?))?);
        }
        tx.set(&self.occupied, 0)?;
        tx.set(&self.indexed_to, start)?;
        tx.set(&self.is_active, true)?;
        tx.commit();
        Ok(())
    }

    /// Indexes the messages up to `end`.
    #[inline]
    pub fn extend(&self, call: &mut Call, held: Held, end: Position) -> Attempt<()> {
        for message in items(call.view, self.indexed_to.get(), end) {
            let message = message?;
            if self.occupied.get() >= self.capacity.get() / 4 * 3 {
                call.briefly(|call| self.resize(call.begin(held)))?;
            }
            let tx = call.begin(held);
            if message.is_message() {
                self.add(&tx, message)?;
            }
            tx.set(&self.indexed_to, message.end)?;
            tx.commit();
        }
        Ok(())
    }

    #[inline]
    fn add(&self, tx: &Transaction, message: Item) -> Attempt<()> {
        tx.initialise(&message.record.number, self.next_number.load());
        self.next_number.store(self.next_number.load().wrapping_add(1));
        let chain = entry(self.table(tx.view())?, message.kind)?;
        if chain.has_messages() {
            // A chain's last link is never followed, so this needs no taking back.
            tx.initialise(
                &Item::read(tx.view(), chain.last.get())?.record.next_of_kind,
                message.at,
            );
        } else {
            tx.set(&self.occupied, self.occupied.get() + u32::from(chain.kind.get() == 0))?;
            tx.set(&chain.kind, message.kind)?;
            tx.set(&chain.first, message.at)?;
        }
        tx.set(&chain.last, message.at)
    }

    /// Moves the chains that have messages to a table at most half full.
    #[cold]
    fn resize(&self, mut tx: Transaction) -> Attempt<()> {
        let old = self.table(tx.view())?;
        let kept = || old.iter().filter(|chain| chain.has_messages());
        let count = kept().count() as u32;
        let capacity = (2 * count).next_power_of_two().max(LEAST_CAPACITY);
        let block = tx.allocate_zeroed::<Chain>(capacity as usize)?;
        let table = tx.view().slice_at(block.bytes(), capacity as usize)?;
        for chain in kept() {
            let copy = entry(table, chain.kind.get())?;
            tx.initialise(&copy.kind, chain.kind.get());
            tx.initialise(&copy.first, chain.first.get());
            tx.initialise(&copy.last, chain.last.get());
        }
        tx.free(self.table.get())?;
        tx.set(&self.table, Some(block))?;
        tx.set(&self.capacity, capacity)?;
        tx.set(&self.occupied, count)?;
        tx.commit();
        Ok(())
    }

    #[inline]
    pub fn oldest_of(&self, view: View, kind: i64) -> Attempt<Option<Position>> {
        let table = self.table(view)?;
        let chain = (!table.is_empty()).then(|| entry(table, kind)).transpose()?;
        Ok(chain.filter(|chain| chain.has_messages()).map(|chain| chain.first.get()))
    }

    /// The oldest message of each type that is accepted, with that type.
    fn firsts(
        &self,
        view: View,
        accepts: impl Fn(i64) -> bool,
    ) -> Attempt<impl Iterator<Item = (i64, Position)>> {
        let chains = self.table(view)?.iter().filter(|chain| chain.has_messages());
        Ok(chains.map(|it| (it.kind.get(), it.first.get())).filter(move |&(kind, _)| accepts(kind)))
    }

    /// The oldest message of the lowest type that is accepted.
    pub fn lowest(&self, view: View, accepts: impl Fn(i64) -> bool) -> Attempt<Option<Position>> {
        Ok(self.firsts(view, accepts)?.min().map(|(_, at)| at))
    }

    /// The oldest message of any type that is accepted.
    pub fn oldest(&self, view: View, accepts: impl Fn(i64) -> bool) -> Attempt<Option<Position>> {
        let (next, mut oldest) = (self.next_number.load(), None);
        for (_, at) in self.firsts(view, accepts)? {
            let age = next.wrapping_sub(Item::read(view, at)?.record.number.get());
            oldest = oldest.max(Some((age, at)));
        }
        Ok(oldest.map(|(_, at)| at))
    }

    /// Forgets `message`, which is the oldest of its type.
    #[inline]
    pub fn remove(&self, tx: &Transaction, message: Item) -> Attempt<()> {
        let chain = entry(self.table(tx.view())?, message.kind)?;
        let is_last = chain.last.get() == message.at;
        tx.set(&chain.first, if is_last { NOWHERE } else { message.record.next_of_kind.get() })?;
        Ok(())
    }

    pub fn account(&self, audit: &mut Audit) {
        audit.owns_array(&self.table, self.capacity.get());
    }

    /// Whether the chains hold exactly the messages from `start` that they should, in order.
    pub fn is_sound(&self, view: View, start: Position) -> Attempt<bool> {
        if !self.is_active() {
            return Ok(true);
        }
        let table = self.table(view)?;
        let chains = table.iter().filter(|chain| chain.has_messages());
        let mut expected: std::collections::BTreeMap<_, _> =
            chains.map(|chain| (chain.kind.get(), chain.first.get())).collect();
        for message in messages(view, start, self.indexed_to.get()) {
            let message = message?;
            if expected.remove(&message.kind) != Some(message.at) {
                return Ok(false);
            }
            if entry(table, message.kind)?.last.get() != message.at {
                expected.insert(message.kind, message.record.next_of_kind.get());
            }
        }
        let occupied = table.iter().filter(|chain| chain.kind.get() != 0).count();
        Ok(expected.is_empty() && occupied == self.occupied.get() as usize)
    }
}

//! An index from message types to their oldest messages, for receiving out of turn.
//!
//! Receivers build it, under the head's lock, once a search has had to pass many messages. Senders
//! never pay for it. Every receive takes the oldest message of some type, so one chain per type is
//! enough. The index is dropped when the queue empties, its ring is rebuilt or memory runs out.

use super::ring::{Message, Position, Ring};
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{View, shared};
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
    pub struct TypeIndex {
        is_active: Field<bool>,
        /// Messages before this position are in the chains.
        indexed_to: Field<Position>,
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

    pub fn free(&self, tx: &mut Transaction) -> Attempt<()> {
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
    pub fn extend(&self, call: &mut Call, held: Held, ring: Ring, end: Position) -> Attempt<()> {
        for message in ring.records(self.indexed_to.get(), end) {
            let message = message?;
            if self.occupied.get() >= self.capacity.get() / 4 * 3 {
                call.briefly(|call| self.resize(call.begin(held)))?;
            }
            let tx = call.begin(held);
            if !message.is_taken() {
                self.add(&tx, ring, message)?;
            }
            tx.set(&self.indexed_to, message.end())?;
            tx.commit();
        }
        Ok(())
    }

    #[inline]
    fn add(&self, tx: &Transaction, ring: Ring, message: Message) -> Attempt<()> {
        let chain = entry(self.table(tx.view())?, message.kind)?;
        if chain.has_messages() {
            // A chain's last link is never followed, so this needs no taking back.
            tx.initialise(&ring.read(chain.last.get())?.record.next_of_kind, message.at);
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

    /// Of each accepted type's oldest message, the one whose type and position rank lowest.
    pub fn best(
        &self,
        view: View,
        accepts: impl Fn(i64) -> bool,
        rank: impl Fn(i64, Position) -> i64,
    ) -> Attempt<Option<Position>> {
        let chains = self.table(view)?.iter().filter(|chain| chain.has_messages());
        let oldest = chains.map(|chain| (chain.kind.get(), chain.first.get()));
        let accepted = oldest.filter(|&(kind, _)| accepts(kind));
        Ok(accepted.min_by_key(|&(kind, at)| rank(kind, at)).map(|(_, at)| at))
    }

    /// Forgets `message`, which is the oldest of its type.
    #[inline]
    pub fn remove(&self, tx: &Transaction, message: Message) -> Attempt<()> {
        let chain = entry(self.table(tx.view())?, message.kind)?;
        let is_last = chain.last.get() == message.at;
        tx.set(&chain.first, if is_last { NOWHERE } else { message.record.next_of_kind.get() })?;
        Ok(())
    }

    /// Whether the chains hold exactly the messages from `start` that they should, in order.
    pub fn audit(
        &self,
        view: View,
        audit: &mut Audit,
        ring: Ring,
        start: Position,
    ) -> Attempt<bool> {
        audit.owns_array(&self.table, self.capacity.get());
        if !self.is_active() {
            return Ok(true);
        }
        let table = self.table(view)?;
        let chains = table.iter().filter(|chain| chain.has_messages());
        let mut expected: std::collections::BTreeMap<_, _> =
            chains.map(|chain| (chain.kind.get(), chain.first.get())).collect();
        for message in ring.messages(start, self.indexed_to.get()) {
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

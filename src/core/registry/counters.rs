//! The namespace-wide counts of queued messages and their bytes.
//!
//! Each thread slot has a shard on a cache line of its own, so calls on different queues write no
//! common line. A shard has one writer, and changes within that writer's transaction: a kill
//! cannot separate it from the send or receive that it counts.

use crate::Attempt;
use crate::caller::{Call, Caller};
use crate::journal::Change;
use crate::memory::View;
use crate::process::Slot;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Totals {
    pub messages: i64,
    pub bytes: i64,
}

impl Totals {
    /// The changes that add these amounts to the caller's shard.
    #[cfg(not(feature = "single-counter"))]
    #[inline(always)]
    pub fn additions<'n>(self, caller: &Caller<'n>) -> [Change<'n>; 2] {
        let [messages, bytes] = &caller.slot().shard;
        [messages.change(|sum| sum + self.messages), bytes.change(|sum| sum + self.bytes)]
    }

    /// One shard for everybody, outside the transaction: neither scalable nor crash-safe.
    #[cfg(feature = "single-counter")]
    #[inline(always)]
    pub fn additions<'n>(self, caller: &Caller<'n>) -> [Change<'n>; 2] {
        if let Ok(first) = caller.view.slot(0) {
            first.shard[0].add_atomically(self.messages);
            first.shard[1].add_atomically(self.bytes);
        }
        caller.slot().shard.each_ref().map(|own| own.change(|sum| sum))
    }

    /// Exact once calls have ceased. While they go on it may be off by those in flight.
    pub fn now(call: &Call) -> Attempt<Self> {
        call.view.slot_numbers().try_fold(Self::default(), |sum, number| {
            let slot = call.view.slot(number)?;
            if !slot.journal.is_empty() {
                call.observer.recover(slot.id(number), call.id())?;
            }
            Ok(sum.with(slot))
        })
    }

    /// The same where no dead thread has left a journal.
    pub fn sum(view: View) -> Attempt<Self> {
        view.slots().try_fold(Self::default(), |sum, found| Ok(sum.with(found?.1)))
    }

    fn with(self, slot: &Slot) -> Self {
        let [messages, bytes] = &slot.shard;
        Self { messages: self.messages + messages.get(), bytes: self.bytes + bytes.get() }
    }
}

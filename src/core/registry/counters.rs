//! The namespace-wide counts of queued messages and their bytes.
//!
//! Each thread slot has a shard on a cache line of its own, so calls on different queues write no
//! common line. A shard has one writer, and changes within that writer's transaction: a kill
//! cannot separate it from the send or receive that it counts.

use crate::Result;
use crate::namespace::{Caller, Change, View};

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
        let [messages, bytes] = &*caller.thread.shard;
        [messages.change(|sum| sum + self.messages), bytes.change(|sum| sum + self.bytes)]
    }

    /// One shard for everybody, outside the transaction: neither scalable nor crash-safe.
    #[cfg(feature = "single-counter")]
    #[inline(always)]
    pub fn additions<'n>(self, caller: &Caller<'n>) -> [Change<'n>; 2] {
        if let Some(Ok(first)) = caller.threads().next() {
            first.shard[0].add_atomically(self.messages);
            first.shard[1].add_atomically(self.bytes);
        }
        caller.thread.shard.each_ref().map(|own| own.change(|sum| sum))
    }

    /// Exact once calls have ceased. While they go on it may be off by those in flight.
    pub fn sum(view: &View) -> Result<Self> {
        view.threads().try_fold(Self::default(), |sum, thread| {
            let thread = thread?;
            if !thread.journal.is_empty() {
                thread.if_vacant(view, || ())?;
            }
            let [messages, bytes] = &*thread.shard;
            Ok(Self { messages: sum.messages + messages.get(), bytes: sum.bytes + bytes.get() })
        })
    }
}

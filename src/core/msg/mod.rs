//! Message queues.
//!
//! A queue is a ring with a lock at each end. Senders hold `tail`, receivers hold `head`, and
//! everything else holds both, `tail` first. A send commits by publishing the ring's new end, and
//! a receive by publishing its tally; one that dies earlier leaves no trace.
//!
//! Going to sleep takes both locks, so each side sees the other's sleepers under its own. A
//! message for a sleeping receiver bypasses the ring, into that receiver's own entry. Sleeping
//! senders are only told to try again.

mod by_type;
mod control;
mod queue;
mod receive;
mod restore;
mod ring;
mod select;
mod send;

pub use control::{control, get};
pub(crate) use queue::Queue;
pub use receive::receive;
pub(crate) use restore::{SavedMessage, SavedQueue, restore};
pub(crate) use select::ReceiveRequest;
pub use send::send;

use crate::Attempt;
use crate::caller::Call;
use crate::memory::{Shared, digest};
use crate::process::Observer;
use crate::registry::{Audit, Object, Registry, Totals};
use queue::Tally;

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Queue>::LAYOUT,
    Queue::LAYOUT,
    ring::Record::LAYOUT,
    by_type::Chain::LAYOUT,
]);

pub(crate) fn release_idle_rings(call: &mut Call) -> Attempt<()> {
    for found in Queue::registry(call.view).iter(call.view) {
        let (queue, id) = found?;
        if queue.common.ring.get().is_some() && queue.contents().messages == 0 {
            let _ = queue.release_ring(call, id);
        }
    }
    Ok(())
}

pub(crate) fn audit(observer: Observer, audit: &mut Audit) -> Attempt<()> {
    let (view, mut sum) = (observer.view, Totals::default());
    Queue::registry(view).audit(view, audit, "queue", |audit, queue, name| {
        let (tail, head, ring) = (queue.tail.unlocked(), queue.head.unlocked(), queue.ring(view)?);
        audit.owns_array(&queue.common.ring, queue.common.ring_size.get());
        for list in [&tail.receivers, &head.senders] {
            let is_sound = list.audit(view, |start, size| audit.owns(start, size))?;
            audit.expect(is_sound, || format!("{} has a broken list of sleepers", name()));
        }
        let is_indexed = head.by_type.audit(view, audit, ring, head.start.get())?;
        audit.expect(is_indexed, || format!("{} has a wrong type index", name()));
        if queue.common.header.id.get().is_none() {
            return Ok(());
        }
        let requests = tail
            .receivers
            .waiters(view)
            .map(|receiver| ReceiveRequest::from_words(receiver?.words));
        let (requests, mut held) = (requests.collect::<Attempt<Vec<_>>>()?, Tally::default());
        for message in ring.messages(head.start.get(), queue.end.get()) {
            let message = message?;
            let is_wanted = requests.iter().any(|request| request.selector().accepts(message.kind));
            audit.expect(message.kind > 0, || {
                format!("{} has a message of type {}", name(), message.kind)
            });
            audit.expect(!is_wanted, || format!("{} holds a message that a sleeper wants", name()));
            held = held.with(message.text.len());
        }
        audit.expect(held == queue.contents(), || {
            format!("{} holds {held:?}, not {:?}", name(), queue.contents())
        });
        sum.messages += i64::from(held.messages);
        sum.bytes += i64::from(held.bytes);
        Ok(())
    })?;
    let shards = Totals::sum(view)?;
    audit.expect(shards == sum, || format!("the sharded counters give {shards:?}, not {sum:?}"));
    Ok(())
}

//! Message queues.
//!
//! A queue is a ring with a lock at each end. Senders hold `tail`, receivers hold `head`, and
//! everything else holds both, `tail` first. A send commits by publishing the ring's new end, and
//! a receive by publishing its tally; one that dies earlier leaves no trace.
//!
//! Going to sleep takes both locks, so each side sees the other's sleepers under its own. A
//! message for a sleeping receiver bypasses the ring, as a parcel. Sleeping senders are only told
//! to try again.

mod by_type;
mod control;
mod queue;
mod receive;
mod ring;
mod select;
mod send;

pub use control::{control, get};
pub(crate) use queue::Queue;
pub use receive::receive;
pub(crate) use select::ReceiveRequest;
pub use send::send;

use crate::Result;
use crate::namespace::{Caller, Shared, View, digest};
use crate::registry::{Audit, Totals};
use crate::root::root;
use queue::Tally;

pub(crate) const LAYOUT: u64 =
    digest(&[Queue::LAYOUT, ring::Record::LAYOUT, by_type::Chain::LAYOUT]);

pub(crate) fn release_idle_rings(caller: &Caller) -> Result<()> {
    for found in root(caller).queues.iter(caller) {
        let (queue, id) = found?;
        if queue.common.ring.get().is_some() && queue.contents().messages == 0 {
            queue.release_ring(caller, id);
        }
    }
    Ok(())
}

pub(crate) fn audit(view: &View, audit: &mut Audit) -> Result<()> {
    let mut sum = Totals::default();
    root(view).queues.audit(view, audit, "queue", |audit, queue, name| {
        let (tail, head, ring) = (queue.tail.peek(), queue.head.peek(), queue.ring(view)?);
        audit.owns_array(&queue.common.ring, queue.common.ring_size.get());
        for list in [&tail.receivers, &head.senders] {
            let is_sound = list.audit(view, |start, size| audit.owns(start, size))?;
            audit.expect(is_sound, || format!("{} has a broken list of sleepers", name()));
        }
        let is_indexed = head.by_type.audit(view, audit, ring, head.start.get())?;
        audit.expect(is_indexed, || format!("{} has a wrong type index", name()));
        if queue.common.identity.id.get().is_none() {
            return Ok(());
        }
        let requests =
            tail.receivers.peek(view).map(|receiver| ReceiveRequest::from_words(receiver?.words));
        let (requests, mut held) = (requests.collect::<Result<Vec<_>>>()?, Tally::default());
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

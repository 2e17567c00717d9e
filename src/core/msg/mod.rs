//! Message queues.
//!
//! A queue is a chain of rings with a lock at each end. Senders hold `tail`, receivers hold `head`,
//! and everything else holds both, `tail` first. A send commits by publishing the queue's new end,
//! and a receive by publishing its tally. A call that dies earlier leaves no trace.
//!
//! Going to sleep takes both locks, so each side sees the other's sleepers under its own. A
//! message for a sleeping receiver bypasses the rings, into that receiver's own entry. Sleeping
//! senders are only told to try again.

mod by_type;
mod chain;
mod control;
mod idle;
mod peek;
mod queue;
mod receive;
mod restore;
mod ring;
mod select;
mod send;

pub use control::{control, get};
pub(crate) use idle::release_idle_rings;
pub(crate) use queue::Queue;
pub use receive::receive;
pub(crate) use restore::{SavedMessage, SavedQueue, restore};
pub(crate) use select::ReceiveRequest;
pub use send::send;

use crate::Attempt;
use crate::memory::{Shared, digest};
use crate::process::Observer;
use crate::registry::{Audit, Object, Registry, Totals};
use queue::Tally;

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Queue>::LAYOUT,
    Queue::LAYOUT,
    ring::Record::LAYOUT,
    idle::IdleQueues::LAYOUT,
    by_type::Chain::LAYOUT,
]);

pub(crate) fn audit(observer: Observer, audit: &mut Audit) -> Attempt<()> {
    let (view, mut sum) = (observer.view, Totals::default());
    Queue::registry(view).audit(view, audit, "queue", |audit, queue, name| {
        let (tail, head) = (queue.tail.unlocked(), queue.head.unlocked());
        let is_chained = queue.audit_chain(view, audit)?;
        audit.expect(is_chained, || format!("{} has a broken chain of rings", name()));
        for list in [&tail.receivers, &head.senders] {
            let is_sound = list.audit(view, |start, size| audit.owns(start, size))?;
            audit.expect(is_sound, || format!("{} has a broken list of sleepers", name()));
        }
        head.by_type.account(audit);
        if queue.common.header.id.get().is_none() {
            return Ok(());
        }
        let is_indexed = head.by_type.is_sound(view, head.start.get())?;
        audit.expect(is_indexed, || format!("{} has a wrong type index", name()));
        let requests = tail
            .receivers
            .waiters(view)
            .map(|receiver| ReceiveRequest::from_words(receiver?.words));
        let (requests, mut held) = (requests.collect::<Attempt<Vec<_>>>()?, Tally::default());
        let mut gaps = 0;
        for item in ring::items(view, head.start.get(), queue.end.get()) {
            let item = item?;
            gaps += item.gap();
            if item.is_message() {
                let is_wanted = requests.iter().any(|it| it.selector().accepts(item.kind));
                audit.expect(!is_wanted, || {
                    format!("{} holds a message that a sleeper wants", name())
                });
                held = held.with(item.text.len());
            }
        }
        audit.expect(gaps == head.gaps.get(), || format!("{} has miscounted its gaps", name()));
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

//! Making a queue again that an older format stored.

use super::queue::{LockedQueue, Queue, Tally};
use super::ring::footprint;
use crate::Attempt;
use crate::caller::Call;
use crate::registry::{Object, SavedHeader, Totals};
use crate::sys::process::Pid;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

pub struct SavedQueue {
    pub header: SavedHeader,
    pub limit: u64,
    /// Who, and when.
    pub last_send: (Pid, i64),
    pub last_receive: (Pid, i64),
}

pub struct SavedMessage<'a> {
    pub kind: i64,
    pub text: &'a [Cell<u8>],
}

pub fn restore<'a>(
    call: &mut Call,
    saved: &SavedQueue,
    messages: impl Iterator<Item = SavedMessage<'a>> + Clone,
) -> Attempt<()> {
    let queue = Queue::registry(call.view).restore(call, &saved.header, |tx, queue| {
        queue.initialise(tx, saved.limit);
        queue.tail.unlocked().stamp.set(tx, saved.last_send.0, saved.last_send.1)?;
        queue.head.unlocked().stamp.set(tx, saved.last_receive.0, saved.last_receive.1)
    })?;
    let room: usize = messages.clone().map(|message| footprint(message.text.len())).sum();
    if room == 0 {
        return Ok(());
    }
    let locked = LockedQueue { queue, tail: queue.tail.lock(call)?, head: queue.head.lock(call)? };
    locked.rebuild_ring(call, room)?;
    let (ring, tx) = (queue.ring(call.view)?, call.begin(locked.held()));
    let (mut end, mut held) = (0, Tally::default());
    for SavedMessage { kind, text } in messages {
        let stored = ring.begin(&tx, end, end, kind, text.len())?;
        stored.text.iter().zip(text).for_each(|(to, byte)| to.store(byte.get(), Relaxed));
        (end, held) = (stored.end(), held.with(text.len()));
    }
    let totals = Totals { messages: held.messages.into(), bytes: held.bytes.into() };
    let [messages, bytes] = totals.additions(tx.caller());
    let sent = locked.tail.sent.change(|_| held);
    tx.publish([messages, bytes, sent, queue.end.change(|_| end)]).map(drop)
}

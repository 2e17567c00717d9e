//! Making a queue again that an older format stored.

use super::queue::Queue;
use super::ring::Item;
use crate::Attempt;
use crate::caller::Call;
use crate::registry::{Object, SavedHeader};
use crate::sys::process::Pid;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

pub struct SavedQueue {
    pub header: SavedHeader,
    pub limit: u64,
    /// The process that made the last call of each kind, and the time of that call.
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
    messages: impl Iterator<Item = SavedMessage<'a>>,
) -> Attempt<()> {
    let queue = Queue::registry(call.view).restore(call, &saved.header, |tx, queue| {
        queue.initialise(tx, saved.limit)?;
        queue.tail.unlocked().stamp.set(tx, saved.last_send.0, saved.last_send.1)?;
        queue.head.unlocked().stamp.set(tx, saved.last_receive.0, saved.last_receive.1)
    })?;
    let tail = queue.tail.lock(call)?;
    for SavedMessage { kind, text } in messages {
        let room = queue.room_for(call, &tail, text.len())?;
        let tx = call.begin(tail.held());
        let stored = Item::write(&tx, room, kind, text.len())?;
        stored.text.iter().zip(text).for_each(|(to, byte)| to.store(byte.get(), Relaxed));
        let _ = queue.publish(tx, stored)?;
    }
    Ok(())
}

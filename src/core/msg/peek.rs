//! Reading a queue's messages without taking them, for `sysvshim peek`.

use super::queue::Queue;
use super::ring::messages;
use crate::caller::Call;
use crate::memory::View;
use crate::registry::{Access, Id};
use crate::{Attempt, Failure::Busy};
use core::sync::atomic::Ordering::Relaxed;

/// The type and the text of each message, oldest first.
type Copies = Vec<(i64, Vec<u8>)>;

impl Queue {
    /// Receivers wait while the messages are copied, and senders go on. If a stopped process holds
    /// the receivers' lock, nothing changes behind it, so the messages are read without the lock.
    pub fn peek(&self, call: &Call, id: Id) -> Attempt<Copies> {
        let progress = || (self.head.raw.holder(), self.progress.received.get());
        let before = progress();
        match self.enter(call, &self.head, id, Access::NONE) {
            Err(Busy) => {
                self.copy_messages(call.view).ok().filter(|_| progress() == before).ok_or(Busy)
            }
            locked => locked.and_then(|_head| self.copy_messages(call.view)),
        }
    }

    /// No receiver may be running meanwhile.
    pub fn copy_messages(&self, view: View) -> Attempt<Copies> {
        let all = messages(view, self.head.unlocked().start.get(), self.end.get());
        all.map(|it| {
            it.map(|it| (it.kind, it.text.iter().map(|byte| byte.load(Relaxed)).collect()))
        })
        .collect()
    }
}

//! `msgsnd`.

use super::queue::{LockedQueue, Queue, Tail, Tally};
use super::select::ReceiveRequest;
use crate::namespace::{Caller, Guard, Linger, Outcome, Parcel, Step, WaitLimit};
use crate::registry::{Access, Id, Limit, Totals};
use crate::root::root;
use crate::sys::time::timestamp;
use crate::sys::user::User;
use crate::{DAMAGED, Errno, Result};

/// A full queue is looked at seldom, so that room appears in batches.
const STRIDE: u32 = 16;

#[derive(Clone, Copy)]
struct Outgoing {
    kind: i64,
    text: User,
    size: usize,
}

#[inline(always)]
pub fn send(caller: &Caller, id: Id, buffer: User, size: usize, flags: i32) -> Result<()> {
    let message = Outgoing { kind: buffer.read()?, text: buffer.skip(size_of::<i64>()), size };
    if size as u64 > root(caller).limits.get(Limit::MsgMax) as u64 || id.0 < 0 || message.kind < 1 {
        return Err(Errno::INVAL);
    }
    let may_wait = flags & libc::IPC_NOWAIT == 0;
    if may_wait {
        caller.limit_waits(WaitLimit::Cancellable);
    }
    caller.pace.receiving.interrupt();
    // Linux copies the text before it looks at the queue, so a fault outranks every later error.
    let refusal = |errno| message.text.probe(size).err().unwrap_or(errno);
    let queue = root(caller).queues.find(caller, id).map_err(refusal)?;
    match queue.try_send(caller, id, message).map_err(refusal)? {
        None => Ok(()),
        Some(received) if may_wait => queue.send_when_room(caller, id, message, received),
        Some(_) => Err(refusal(Errno::AGAIN)),
    }
}

impl Queue {
    /// Sends, or returns what had been received when the queue was found full.
    #[inline(always)]
    fn try_send(&self, caller: &Caller, id: Id, message: Outgoing) -> Result<Option<Tally>> {
        let tail = self.enter(caller, &self.tail, id, Access::WRITE)?;
        let has_room = || {
            tail.sent
                .get()
                .minus(tail.known_received.get())
                .has_room(message.size, self.common.limit.get())
        };
        if !has_room() {
            caller.pace.sending.before_look();
            let received = self.progress.received.get();
            caller.pace.sending.found(received.minus(tail.known_received.get()).bytes.into());
            tail.known_received.put(received);
            if !has_room() {
                return Ok(Some(received));
            }
        }
        if tail.receivers.is_empty() && self.append(caller, &tail, message)? {
            tail.unlock();
        } else {
            self.send_with_both_locks(caller, tail, message)?;
        }
        Ok(None)
    }

    /// Adds the message to the ring, unless that is full. Publishing the new end commits.
    #[inline(always)]
    fn append(&self, caller: &Caller, tail: &Tail, message: Outgoing) -> Result<bool> {
        let (ring, end) = (self.ring(caller)?, self.end.get());
        let place = || ring.place(tail.known_start.get(), end, message.size);
        let look_again = || {
            tail.known_start.put(self.progress.start.get());
            place()
        };
        let Some(at) = place().or_else(look_again) else { return Ok(false) };
        let stored = ring.begin(end, at, message.kind, message.size)?;
        message.text.read_bytes(stored.text)?;
        ring.warm_after(stored.end());
        tail.stamp.set(caller, caller.pid, timestamp());
        let [messages, bytes] =
            Totals { messages: 1, bytes: message.size as i64 }.additions(caller);
        let sent = tail.sent.change(|sent| sent.with(message.size));
        caller.publish([messages, bytes, sent, self.end.change(|_| stored.end())]);
        Ok(true)
    }

    #[cold]
    #[inline(never)]
    fn send_with_both_locks<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        tail: Guard<'a, Tail>,
        message: Outgoing,
    ) -> Result<()> {
        message.text.probe(message.size)?;
        let locked = LockedQueue { queue: self, head: self.head.lock(caller)?, tail };
        if locked.hand_off(caller, message)? {
            // The room that this sender may have been woken for is still there.
            let _ = self.wake_senders(caller, &locked.head);
            return Ok(());
        }
        self.progress.start.put(locked.head.start.get());
        if self.append(caller, &locked.tail, message)? {
            return Ok(());
        }
        locked.rebuild_ring(caller, message.size)?;
        if self.append(caller, &locked.tail, message)? { Ok(()) } else { Err(DAMAGED) }
    }

    #[cold]
    #[inline(never)]
    fn send_when_room(
        &self,
        caller: &Caller,
        id: Id,
        message: Outgoing,
        mut received: Tally,
    ) -> Result<()> {
        message.text.probe(message.size)?;
        let mut linger = Linger::default();
        loop {
            if !linger.until(caller, STRIDE, || self.progress.received.get() != received)? {
                self.sleep_as_sender(caller, id, message.size)?;
            }
            match self.try_send(caller, id, message)? {
                Some(latest) => received = latest,
                None => return Ok(()),
            }
        }
    }

    fn sleep_as_sender(&self, caller: &Caller, id: Id, size: usize) -> Result<()> {
        let locked = self.lock(caller, id, Access::WRITE)?;
        if self.contents().has_room(size, self.common.limit.get()) {
            return Ok(());
        }
        self.wake_senders(caller, &locked.head)?;
        locked.head.senders.join(caller, [size as u64].into_iter(), 0)?;
        drop(locked);
        caller
            .sleep(|| self.wake_senders(caller, &self.lock(caller, id, Access::WRITE)?.head))
            .map(drop)
    }
}

impl LockedQueue<'_> {
    /// Gives the message to the oldest sleeper that wants it and has room. Serving it commits.
    fn hand_off(&self, caller: &Caller, message: Outgoing) -> Result<bool> {
        let step = self.tail.receivers.visit(caller, |receiver| {
            let request = ReceiveRequest::from_words(receiver.words)?;
            if !request.selector().accepts(message.kind) {
                return Ok(Step::Continue);
            }
            if message.size > request.longest {
                receiver.serve(caller, Outcome::Failed(Errno::TOOBIG));
                return Ok(Step::Continue);
            }
            let parcel: &Parcel = caller.allocate(message.size)?;
            parcel.kind.put(message.kind);
            parcel.size.put(message.size as u32);
            message.text.read_bytes(parcel.bytes(caller)?)?;
            let now = timestamp();
            self.tail.stamp.set(caller, caller.pid, now);
            self.head.stamp.set(caller, receiver.pid(), now);
            let outcome = Outcome::Delivered(caller.link(parcel).ok_or(DAMAGED)?);
            Ok(if receiver.serve(caller, outcome) { Step::Stop } else { Step::Continue })
        });
        Ok(step? == Step::Stop)
    }
}

//! `msgrcv`.

use super::queue::{Head, Queue};
use super::ring::{Message, Position, Ring};
use super::select::ReceiveRequest;
use crate::namespace::{Caller, Linger, Outcome, WaitLimit};
use crate::registry::{Access, Id, Limit, Totals};
use crate::root::root;
use crate::sys::time::timestamp;
use crate::sys::user::{Bytes, User};
use crate::{Errno, Result};

const STRIDE: u32 = 16;

/// The program's buffer.
#[derive(Clone, Copy)]
struct Incoming {
    buffer: User,
    room: usize,
}

impl Incoming {
    #[inline(always)]
    fn fill(self, kind: i64, text: &Bytes) -> Result<usize> {
        let text = &text[..text.len().min(self.room)];
        self.buffer.write(&kind)?;
        self.buffer.skip(size_of::<i64>()).write_bytes(text)?;
        Ok(text.len())
    }
}

enum Attempt {
    Received(usize),
    /// Nothing suitable lay before this position.
    Nothing(Position),
}

#[inline(always)]
pub fn receive(
    caller: &Caller,
    id: Id,
    buffer: User,
    room: usize,
    kind: i64,
    flags: i32,
) -> Result<usize> {
    if id.0 < 0 || room > isize::MAX as usize {
        return Err(Errno::INVAL);
    }
    let incoming = Incoming { buffer, room };
    let longest = if flags & libc::MSG_NOERROR == 0 { room } else { usize::MAX };
    let request = ReceiveRequest { kind, except: flags & libc::MSG_EXCEPT != 0, longest };
    let may_wait = flags & libc::IPC_NOWAIT == 0;
    if flags & libc::MSG_COPY != 0 {
        return if may_wait || request.except {
            Err(Errno::INVAL)
        } else {
            copy(caller, id, incoming, request)
        };
    }
    if may_wait {
        caller.limit_waits(WaitLimit::Cancellable);
    }
    caller.pace.sending.interrupt();
    let queue = root(caller).queues.find(caller, id)?;
    match queue.try_receive(caller, id, incoming, request)? {
        Attempt::Received(size) => Ok(size),
        Attempt::Nothing(end) if may_wait => {
            queue.receive_when_sent(caller, id, incoming, request, end)
        }
        Attempt::Nothing(_) => Err(Errno::NOMSG),
    }
}

/// `MSG_COPY`, where the type is a position in the queue.
#[cold]
#[inline(never)]
fn copy(caller: &Caller, id: Id, incoming: Incoming, request: ReceiveRequest) -> Result<usize> {
    let room = incoming.room.min(root(caller).limits.get(Limit::MsgMax) as usize);
    incoming.buffer.probe(room)?;
    let queue = root(caller).queues.find(caller, id)?;
    let head = queue.enter(caller, &queue.head, id, Access::READ)?;
    let mut messages = queue.ring(caller)?.messages(head.start.get(), queue.end.get());
    let message =
        messages.nth(request.kind.try_into().or(Err(Errno::NOMSG))?).ok_or(Errno::NOMSG)??;
    match message.text.len() {
        size if size > request.longest => Err(Errno::TOOBIG),
        size if size > room => Err(Errno::INVAL),
        _ => incoming.fill(message.kind, message.text),
    }
}

impl Queue {
    #[inline(always)]
    fn try_receive(
        &self,
        caller: &Caller,
        id: Id,
        incoming: Incoming,
        request: ReceiveRequest,
    ) -> Result<Attempt> {
        let head = self.enter(caller, &self.head, id, Access::READ)?;
        let ring = self.ring(caller)?;
        let Some(message) = self.select(caller, &head, ring, request)? else {
            return Ok(Attempt::Nothing(head.known_end.get()));
        };
        if message.text.len() > request.longest {
            return Err(Errno::TOOBIG);
        }
        // As on Linux, a message is gone even if the buffer turns out to be bad.
        let result = incoming.fill(message.kind, message.text);
        self.take(caller, &head, ring, message)?;
        if !head.senders.is_empty() {
            let _ = self.wake_senders(caller, &head);
        }
        head.unlock();
        if ring.0.len() > Ring::LARGEST_KEPT && self.contents().messages == 0 {
            self.release_ring(caller, id);
        }
        result.map(Attempt::Received)
    }

    /// Removes the message. Publishing the new tally commits.
    #[inline(always)]
    fn take(&self, caller: &Caller, head: &Head, ring: Ring, message: Message) -> Result<()> {
        let (size, end) = (message.text.len(), head.known_end.get());
        let mut start = message.end();
        let is_oldest =
            head.start.get() == message.at || ring.read(head.start.get())?.at == message.at;
        let is_plain = is_oldest
            && !head.by_type.is_active()
            && (start == end || !ring.read(start)?.is_taken());
        if !is_plain {
            start = take_with_care(caller, head, ring, message.at)?;
        }
        head.stamp.set(caller, caller.pid, timestamp());
        let [messages, bytes] = Totals { messages: -1, bytes: -(size as i64) }.additions(caller);
        let received = self.progress.received.change(|received| received.with(size));
        caller.publish([messages, bytes, head.start.change(|_| start), received]);
        self.progress.start.put(start);
        Ok(())
    }

    #[cold]
    pub(super) fn release_ring(&self, caller: &Caller, id: Id) {
        let _ =
            caller.briefly(|| self.lock(caller, id, Access::NONE)?.release_ring_if_empty(caller));
    }

    #[cold]
    #[inline(never)]
    fn receive_when_sent(
        &self,
        caller: &Caller,
        id: Id,
        incoming: Incoming,
        request: ReceiveRequest,
        mut end: Position,
    ) -> Result<usize> {
        let mut linger = Linger::default();
        loop {
            if !linger.until(caller, STRIDE, || self.end.get() != end)?
                && let Outcome::Delivered(parcel) = self.sleep_as_receiver(caller, id, request)?
            {
                let parcel = caller.get(parcel)?;
                let result = incoming.fill(parcel.kind.get(), parcel.bytes(caller)?);
                let _ = caller.briefly(|| caller.thread.wait.clear(caller));
                return result;
            }
            match self.try_receive(caller, id, incoming, request)? {
                Attempt::Received(size) => return Ok(size),
                Attempt::Nothing(latest) => end = latest,
            }
        }
    }

    fn sleep_as_receiver(
        &self,
        caller: &Caller,
        id: Id,
        request: ReceiveRequest,
    ) -> Result<Outcome> {
        let locked = self.lock(caller, id, Access::READ)?;
        if self.select(caller, &locked.head, self.ring(caller)?, request)?.is_some() {
            return Ok(Outcome::Retry);
        }
        self.wake_senders(caller, &locked.head)?;
        locked.tail.receivers.join(caller, request.words().into_iter(), 0)?;
        drop(locked);
        caller.sleep(|| self.lock(caller, id, Access::READ).map(drop))
    }
}

/// Takes a message that is out of turn, indexed, or next to a gap. Returns the ring's new start.
#[inline(never)]
fn take_with_care(caller: &Caller, head: &Head, ring: Ring, at: Position) -> Result<Position> {
    let (message, mut start, end) = (ring.read(at)?, head.start.get(), head.known_end.get());
    message.mark_taken(caller);
    for record in ring.records(start, end) {
        let record = record?;
        if !record.is_taken() {
            break;
        }
        start = record.end();
    }
    if head.by_type.is_active() {
        head.by_type.remove(caller, message)?;
        if start == end {
            head.by_type.deactivate(caller);
        }
    }
    Ok(start)
}

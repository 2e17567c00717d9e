//! `msgsnd`.

use super::queue::{LockedQueue, Queue, Tail, Tally};
use super::ring::Item;
use super::select::ReceiveRequest;
use crate::caller::{Call, WaitLimit};
use crate::policy::LONG_STRIDE;
use crate::process::Outcome;
use crate::registry::{Access, Id, Limit, Object, Totals};
use crate::sys::time::timestamp;
use crate::sys::user::{Bytes, User, copy_bytes};
use crate::transaction::{Guard, Transaction};
use crate::wait::{self, Holders, Request, Step, Waiter};
use crate::{Attempt, Done, Errno, Failure, Result, refuse};

#[derive(Clone, Copy)]
enum Text<'n> {
    Program(User),
    /// Linux copies the text before it sleeps, so the program may reuse its buffer meanwhile.
    Kept(&'n Bytes),
}

#[derive(Clone, Copy)]
struct Outgoing<'n> {
    kind: i64,
    text: Text<'n>,
    size: usize,
}

impl Outgoing<'_> {
    #[inline(always)]
    fn copy_to(self, room: &Bytes) -> Result<()> {
        match self.text {
            Text::Program(text) => return text.read_bytes(room),
            Text::Kept(text) => copy_bytes(room, text),
        }
        Ok(())
    }

    fn probe(self) -> Result<()> {
        if let Text::Program(text) = self.text { text.probe(self.size) } else { Ok(()) }
    }
}

#[inline(always)]
pub fn send(call: &mut Call, id: Id, buffer: User, size: usize, flags: i32) -> Attempt<Done<()>> {
    let text = buffer.skip(size_of::<i64>());
    let message = Outgoing { kind: buffer.read()?, text: Text::Program(text), size };
    if size as u64 > Limit::MsgMax.get(call.view) as u64 || id.0 < 0 || message.kind < 1 {
        return refuse(Errno::INVAL);
    }
    let may_wait = flags & libc::IPC_NOWAIT == 0;
    if may_wait {
        call.limit_waits(WaitLimit::Cancellable);
    }
    call.pace.receiving.interrupt();
    // Linux copies the text before it looks at the queue, so a fault outranks every later error.
    let refusal = |failure: Failure| text.probe(size).err().map_or(failure, Failure::from);
    let queue = Queue::registry(call.view).find(call, id).map_err(refusal)?;
    match queue.try_send(call, id, message) {
        Ok(done) => Ok(done),
        Err(FULL) if may_wait => queue.send_when_room(call, id, message.kind, text, size),
        Err(failure) => Err(refusal(failure)),
    }
}

/// What a send fails with when its queue has no room.
const FULL: Failure = Failure::Refused(Errno::AGAIN);

impl Queue {
    #[inline(always)]
    fn try_send(&self, call: &mut Call, id: Id, message: Outgoing) -> Attempt<Done<()>> {
        let has_room = || {
            let tail = self.tail.unlocked();
            let contents = tail.sent.get().minus(tail.known_received.load());
            contents.has_room(message.size, self.common.limit.get())
        };
        call.pace.sending.pause_if(|| !has_room());
        let tail = self.enter(call, &self.tail, id, Access::WRITE)?;
        if !has_room() {
            let received = self.progress.received.get();
            call.pace.sending.found(received.minus(tail.known_received.load()).bytes.into());
            tail.known_received.store(received);
            if !has_room() {
                return refuse(Errno::AGAIN);
            }
        }
        if tail.receivers.is_empty() {
            return self.append(call, &tail, message);
        }
        self.send_with_both_locks(call, tail, message)
    }

    #[inline(always)]
    fn append(&self, call: &mut Call, tail: &Guard<Tail>, message: Outgoing) -> Attempt<Done<()>> {
        let room = self.room_for(call, tail, message.size)?;
        let tx = call.begin(tail.held());
        let stored = Item::write(&tx, room, message.kind, message.size)?;
        message.copy_to(stored.text)?;
        tail.stamp.set(&tx, tx.caller().identity.pid, timestamp())?;
        self.publish(tx, stored)
    }

    /// Counts a message that has been written at the end, and commits by publishing the new end.
    #[inline(always)]
    pub(super) fn publish(&self, tx: Transaction, message: Item) -> Attempt<Done<()>> {
        let size = message.text.len();
        let [messages, bytes] = Totals { messages: 1, bytes: size as i64 }.additions(tx.caller());
        let sent = self.tail.unlocked().sent.change(|sent| sent.with(size));
        tx.publish([messages, bytes, sent, self.end.change(|_| message.end)])
    }

    #[cold]
    #[inline(never)]
    fn send_with_both_locks<'a>(
        &'a self,
        call: &mut Call,
        tail: Guard<'a, Tail>,
        message: Outgoing,
    ) -> Attempt<Done<()>> {
        message.probe()?;
        let locked = LockedQueue { queue: self, head: self.head.lock_urgently(call)?, tail };
        if let Some(done) = locked.hand_off(call, message)? {
            locked.tail.handed_over.store(locked.tail.handed_over.load().wrapping_add(1));
            // The room that this sender may have been woken for is still there.
            return Ok(done.then(|| self.wake_senders(call, &locked.head)));
        }
        self.append(call, &locked.tail, message)
    }

    #[cold]
    #[inline(never)]
    fn send_when_room<'n>(
        &'n self,
        call: &mut Call<'n>,
        id: Id,
        kind: i64,
        text: User,
        size: usize,
    ) -> Attempt<Done<()>> {
        let message = Outgoing { kind, text: Text::Program(text), size };
        message.probe()?;
        let received = self.tail.unlocked().known_received.load();
        let result = wait::until(call, BlockedSend { queue: self, id, message, received });
        call.free_large_buffers();
        result
    }
}

/// A `msgsnd` that has found its queue full. A waker only ever tells it to try again.
struct BlockedSend<'n> {
    queue: &'n Queue,
    id: Id,
    message: Outgoing<'n>,
    /// What had been received when the queue was last found full.
    received: Tally,
}

impl BlockedSend<'_> {
    fn has_room(&self) -> bool {
        self.queue.contents().has_room(self.message.size, self.queue.common.limit.get())
    }
}

impl<'n> Request<'n> for BlockedSend<'n> {
    type Answer = ();

    const STRIDE: u32 = LONG_STRIDE;

    #[inline(always)]
    fn has_changed(&self) -> bool {
        self.queue.progress.received.get() != self.received
    }

    fn try_now(&mut self, call: &mut Call<'n>) -> Attempt<Option<Done<()>>> {
        // This is read first, so that no later receive goes unnoticed.
        self.received = self.queue.progress.received.get();
        match self.queue.try_send(call, self.id, self.message) {
            Err(FULL) => Ok(None),
            sent => sent.map(Some),
        }
    }

    fn enqueue(&mut self, call: &mut Call<'n>, _: &mut Holders<'n>) -> Attempt<bool> {
        if let Text::Program(text) = self.message.text {
            let kept = call.scratch(self.message.size)?;
            text.read_bytes(kept)?;
            self.message.text = Text::Kept(kept);
        }
        let locked = self.queue.lock(call, self.id, Access::WRITE)?;
        if self.has_room() {
            return Ok(false);
        }
        self.queue.wake_senders(call, &locked.head)?;
        let size = [self.message.size as u64].into_iter();
        let entry = locked.head.senders.add(call, locked.held(), size, 0)?;
        call.begin_wait(entry);
        Ok(true)
    }

    /// As on Linux, a sender that loses its permission learns that only once there is room.
    fn look(&mut self, call: &mut Call<'n>, _: &mut Holders<'n>) -> Attempt<()> {
        let queue = self.queue;
        queue.common.header.confirm(self.id)?;
        if self.has_room() || queue.tail.raw.is_taken() || queue.head.raw.is_taken() {
            queue.wake_senders(call, &queue.lock(call, self.id, Access::NONE)?.head)?;
        }
        Ok(())
    }

    fn collect(&mut self, _: &mut Call<'n>, _: Outcome) -> Option<Done<()>> {
        None
    }
}

impl LockedQueue<'_> {
    /// Gives the message to the oldest sleeper that wants it and has room. Serving it commits.
    fn hand_off(&self, call: &mut Call, message: Outgoing) -> Attempt<Option<Done<()>>> {
        self.tail.receivers.visit(call, self.held(), |call, receiver| {
            let request = ReceiveRequest::from_words(receiver.words)?;
            if !request.selector().accepts(message.kind) {
                return Ok(Step::Continue);
            }
            // An entry is too small only if memory was short, or `msgmax` has been raised since.
            let outcome = match receiver.entry.text(call.view)?.get(..message.size) {
                _ if message.size > request.longest => Outcome::Failed(Errno::TOOBIG),
                Some(room) if receiver.can_take(call)? => {
                    return Ok(self
                        .deliver(call, receiver, room, message)?
                        .map_or(Step::Continue, Step::Stop));
                }
                _ => Outcome::Retry,
            };
            receiver.dismiss(call, self.held(), outcome);
            Ok(Step::Continue)
        })
    }

    fn deliver<'n>(
        &self,
        call: &mut Call<'n>,
        receiver: Waiter<'n>,
        room: &Bytes,
        message: Outgoing,
    ) -> Attempt<Option<Done<()>>> {
        let [.., kind, size] = receiver.words else { return Err(Failure::Damaged) };
        receiver.entry.back(call.view, message.size)?;
        let (tx, now) = (call.begin(self.held()), timestamp());
        tx.initialise(kind, message.kind as u64);
        tx.initialise(size, message.size as u64);
        message.copy_to(room)?;
        self.tail.stamp.set(&tx, tx.caller().identity.pid, now)?;
        self.head.stamp.set(&tx, receiver.process(tx.view())?.pid(), now)?;
        self.tail.receivers.deliver(tx, receiver)
    }
}

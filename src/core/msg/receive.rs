//! `msgrcv`.

use super::queue::{Head, Queue};
use super::ring::{Item, Position, messages};
use super::select::ReceiveRequest;
use crate::caller::{Call, WaitLimit};
use crate::journal::Field;
use crate::policy::SHORT_STRIDE;
use crate::process::Outcome;
use crate::registry::{Access, Id, Limit, Object, Totals};
use crate::sys::time::timestamp;
use crate::sys::user::{Bytes, User};
use crate::transaction::{Guard, Transaction};
use crate::wait::{self, Entry, Holders, Request};
use crate::{Attempt, Done, Errno, Failure, Result, refuse};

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

/// What a receive fails with when its queue has no message for it.
const NO_MESSAGE: Failure = Failure::Refused(Errno::NOMSG);

#[inline(always)]
pub fn receive(
    call: &mut Call,
    id: Id,
    buffer: User,
    room: usize,
    kind: i64,
    flags: i32,
) -> Attempt<Done<usize>> {
    if id.0 < 0 || room > isize::MAX as usize {
        return refuse(Errno::INVAL);
    }
    let incoming = Incoming { buffer, room };
    let longest = if flags & libc::MSG_NOERROR == 0 { room } else { usize::MAX };
    let request = ReceiveRequest { kind, except: (flags & libc::MSG_EXCEPT) as u64, longest };
    let may_wait = flags & libc::IPC_NOWAIT == 0;
    if flags & libc::MSG_COPY != 0 {
        return if may_wait || request.except != 0 {
            refuse(Errno::INVAL)
        } else {
            copy(call, id, incoming, request)
        };
    }
    if may_wait {
        call.limit_waits(WaitLimit::Cancellable);
    }
    call.pace.sending.interrupt();
    let queue = Queue::registry(call.view).find(call, id)?;
    let mut end = 0;
    match queue.try_receive(call, id, incoming, request, &mut end) {
        Err(NO_MESSAGE) if may_wait => queue.receive_when_sent(call, id, incoming, request, end),
        received => received,
    }
}

/// `MSG_COPY`, where the type is a position in the queue.
#[cold]
#[inline(never)]
fn copy(call: &Call, id: Id, incoming: Incoming, request: ReceiveRequest) -> Attempt<Done<usize>> {
    let room = incoming.room.min(Limit::MsgMax.get(call.view) as usize);
    incoming.buffer.probe(room)?;
    let queue = Queue::registry(call.view).find(call, id)?;
    let head = queue.enter(call, &queue.head, id, Access::READ)?;
    let mut messages = messages(call.view, head.start.get(), queue.end.get());
    let message =
        messages.nth(request.kind.try_into().or(Err(Errno::NOMSG))?).ok_or(Errno::NOMSG)??;
    match message.text.len() {
        size if size > request.longest => refuse(Errno::TOOBIG),
        size if size > room => refuse(Errno::INVAL),
        _ => Ok(Done(incoming.fill(message.kind, message.text))),
    }
}

impl Queue {
    /// If it finds no message, it sets `searched_to` to the end that the queue had.
    #[inline(always)]
    fn try_receive(
        &self,
        call: &mut Call,
        id: Id,
        incoming: Incoming,
        request: ReceiveRequest,
        searched_to: &mut Position,
    ) -> Attempt<Done<usize>> {
        let head = self.head.unlocked();
        call.pace.receiving.pause_if(|| head.start.get() == head.known_end.load());
        let head = self.enter(call, &self.head, id, Access::READ)?;
        let Some(message) = self.select(call, &head, request)? else {
            *searched_to = head.known_end.load();
            return Err(NO_MESSAGE);
        };
        if message.text.len() > request.longest {
            return refuse(Errno::TOOBIG);
        }
        // As on Linux, a message is gone even if the buffer turns out to be bad.
        let answer = incoming.fill(message.kind, message.text);
        let mut done = self.take(call, &head, message)?.and(answer);
        done = done.then(|| self.wake_senders(call, &head));
        if head.gaps.get() != 0 || message.is_large() {
            done = done.then(|| self.tidy(call, &head));
        }
        let is_drained = head.first.get().is_some() && head.start.get() == head.known_end.load();
        drop(head);
        if is_drained {
            done = done.then(|| self.note_drained(call, id));
        }
        Ok(done)
    }

    /// Removes the message. Publishing the new tally commits.
    #[inline(always)]
    fn take(&self, call: &mut Call, head: &Guard<Head>, message: Item) -> Attempt<Done<()>> {
        let (size, tx) = (message.text.len(), call.begin(head.held()));
        let is_plain = head.start.get() == message.at && !head.by_type.is_active();
        let start = if is_plain { message.end } else { take_with_care(&tx, head, message.at)? };
        head.stamp.set(&tx, tx.caller().identity.pid, timestamp())?;
        let [messages, bytes] =
            Totals { messages: -1, bytes: -(size as i64) }.additions(tx.caller());
        let received = self.progress.received.change(|received| received.with(size));
        let done = tx.publish([messages, bytes, head.start.change(|_| start), received])?;
        self.progress.start.store(start);
        Ok(done)
    }

    #[cold]
    #[inline(never)]
    fn receive_when_sent<'n>(
        &'n self,
        call: &mut Call<'n>,
        id: Id,
        incoming: Incoming,
        request: ReceiveRequest,
        end: Position,
    ) -> Attempt<Done<usize>> {
        wait::until(call, BlockedReceive { queue: self, id, incoming, request, end, entry: None })
    }
}

/// A `msgrcv` that has found no message. A sender delivers one straight into its entry.
struct BlockedReceive<'n> {
    queue: &'n Queue,
    id: Id,
    incoming: Incoming,
    request: ReceiveRequest,
    /// Nothing suitable lay before this position.
    end: Position,
    /// The entry with its words and its text, which are mapped beforehand so that reading a delivered
    /// message cannot fail.
    entry: Option<(&'n Entry, &'n [Field<u64>], &'n Bytes)>,
}

impl<'n> Request<'n> for BlockedReceive<'n> {
    type Answer = usize;

    const STRIDE: u32 = SHORT_STRIDE;

    #[inline(always)]
    fn has_changed(&self) -> bool {
        self.queue.end.get() != self.end
    }

    fn try_now(&mut self, call: &mut Call<'n>) -> Attempt<Option<Done<usize>>> {
        match self.queue.try_receive(call, self.id, self.incoming, self.request, &mut self.end) {
            Err(NO_MESSAGE) => Ok(None),
            received => received.map(Some),
        }
    }

    fn enqueue(&mut self, call: &mut Call<'n>, _: &mut Holders<'n>) -> Attempt<bool> {
        let (view, queue, request) = (call.view, self.queue, self.request);
        let locked = queue.lock(call, self.id, Access::READ)?;
        if queue.select(call, &locked.head, request)?.is_some() {
            return Ok(false);
        }
        queue.wake_senders(call, &locked.head)?;
        let longest = request.longest.min(Limit::MsgMax.get(view) as usize);
        let entry =
            locked.tail.receivers.add(call, locked.held(), request.words().into_iter(), longest)?;
        self.entry = Some((entry, entry.words(view)?, entry.text(view)?));
        call.begin_wait(entry);
        Ok(true)
    }

    /// A delivery is one store, so only a removal or a change of the mode can be left unannounced.
    fn look(&mut self, call: &mut Call<'n>, _: &mut Holders<'n>) -> Attempt<()> {
        let header = &self.queue.common.header;
        header.confirm(self.id)?;
        let check_exactly = |_| self.queue.lock(call, self.id, Access::READ).map(drop);
        header.check(call, Access::READ).or_else(check_exactly)
    }

    fn collect(&mut self, call: &mut Call<'n>, outcome: Outcome) -> Option<Done<usize>> {
        let (Outcome::Delivered(_), Some((entry, words, text))) = (outcome, self.entry) else {
            return None;
        };
        let word = |from_end: usize| words.iter().rev().nth(from_end).map_or(0, Field::get);
        let answer = self.incoming.fill(word(1) as i64, &text[..text.len().min(word(0) as usize)]);
        Some(Done(answer).then(|| call.free_if_large(entry)))
    }
}

/// Takes a message that is out of turn or in the type index. Returns the queue's new start.
#[inline(never)]
fn take_with_care(tx: &Transaction, head: &Head, at: Position) -> Attempt<Position> {
    let message = Item::read(tx.view(), at)?;
    if head.by_type.is_active() {
        head.by_type.remove(tx, message)?;
    }
    if head.start.get() == at {
        return head.by_type.follow_start(tx, message.end).map(|()| message.end);
    }
    message.make_gap(tx)?;
    tx.set(&head.gaps, head.gaps.get().wrapping_add(message.end - at))?;
    Ok(head.start.get())
}

//! Queues and sets, as the present core takes them.

use super::State;
use super::offsets::{adjustment, message, only_1, owner, queue, root, semaphore, set};
use super::record::{Format, Number, Record};
use super::tables::{Kind, saved_header};
use crate::msg::{SavedMessage, SavedQueue};
use crate::process::SavedOwner;
use crate::sem::{SavedAdjustment, SavedSet};
use crate::sys::process::{Birth, Pid, PidSpace};
use crate::{Attempt, Failure::Damaged};

/// The messages of one queue, oldest first.
#[derive(Clone)]
pub struct Messages<'a> {
    ring: Record<'a>,
    size: usize,
    at: usize,
    end: usize,
    has_wrapped: bool,
}

impl<'a> Messages<'a> {
    /// Fails unless they add up to what the queue has counted.
    fn of(queue: Record<'a>) -> Attempt<Self> {
        let [size, at, end] =
            [queue::RING_SIZE, queue::START, queue::END].map(|field| queue.u32(field) as usize);
        let ring = queue.follow(queue::RING, size)?;
        let (ring, size) = ring.map_or((queue, 0), |ring| (ring, size));
        let messages = Self { ring, size, at, end, has_wrapped: false };
        let (mut trial, mut bytes, mut count) = (messages.clone(), 0u32, 0u32);
        while let Some(SavedMessage { text, .. }) = trial.try_next()? {
            (bytes, count) = (bytes.wrapping_add(text.len() as u32), count + 1);
        }
        let held = |at| queue.u32(queue::SENT + at).wrapping_sub(queue.u32(queue::RECEIVED + at));
        if (bytes, count) == (held(0), held(4)) { Ok(messages) } else { Err(Damaged) }
    }

    fn try_next(&mut self) -> Attempt<Option<SavedMessage<'a>>> {
        while self.at != self.end {
            let record = self.ring.part(self.at);
            let kind = record.u64(0) as i64;
            let length = if kind == message::WRAP { 0 } else { record.u32(message::LENGTH) };
            self.at += message::SIZE + (length as usize).next_multiple_of(8);
            match kind {
                _ if self.at > self.size => return Err(Damaged),
                message::WRAP if !self.has_wrapped => (self.at, self.has_wrapped) = (0, true),
                message::TAKEN => {}
                1.. => {
                    let text = record.part(message::SIZE).bytes(length as usize);
                    return Ok(Some(SavedMessage { kind, text }));
                }
                _ => return Err(Damaged),
            }
        }
        Ok(None)
    }
}

impl<'a> Iterator for Messages<'a> {
    type Item = SavedMessage<'a>;

    /// [`Messages::of`] has been all the way without an error.
    fn next(&mut self) -> Option<Self::Item> {
        self.try_next().ok()?
    }
}

impl<'a> State<'a> {
    pub fn queues(self) -> Attempt<impl Iterator<Item = Attempt<(SavedQueue, Messages<'a>)>>> {
        Ok(self.objects(Kind::Queue)?.map(|queue| {
            let stamp = |at| (queue.part(at).pid(8), queue.u64(at) as i64);
            let saved = SavedQueue {
                header: saved_header(queue),
                limit: queue.u64(queue::LIMIT),
                last_send: stamp(queue::LAST_SEND),
                last_receive: stamp(queue::LAST_RECEIVE),
            };
            Ok((saved, Messages::of(queue)?))
        }))
    }

    pub fn sets(self) -> Attempt<impl Iterator<Item = OldSet<'a>>> {
        Ok(self.objects(Kind::Set)?.map(move |record| OldSet { state: self, record }))
    }

    pub(super) fn owner(self, it: Record) -> SavedOwner {
        let may_live = self.is_in_place && it.u32(owner::ERA) == self.root.u32(root::ERA);
        let mut pid = it.pid(owner::PID);
        if it.format == Format::One && may_live {
            pid.space = PidSpace::numbered(self.root.u64(only_1::PID_SPACE));
        }
        let birth = Birth { inode: it.u64(owner::INODE), tick: it.u64(owner::TICK) };
        SavedOwner { pid, birth, may_live }
    }
}

#[derive(Clone, Copy)]
pub struct OldSet<'a> {
    state: State<'a>,
    record: Record<'a>,
}

impl OldSet<'_> {
    pub fn saved(self) -> SavedSet {
        SavedSet {
            header: saved_header(self.record),
            operated: self.record.u64(set::OPERATED) as i64,
        }
    }

    /// The value and the pid of each semaphore.
    pub fn semaphores(self) -> Attempt<impl ExactSizeIterator<Item = (i32, Pid)>> {
        let (count, format) = (self.record.u32(set::COUNT) as usize, self.record.format);
        let array = match count <= set::MOST_INLINE.of(format) {
            true => Some(self.record.part(set::INLINE)),
            false => self.record.follow(set::ARRAY, count * semaphore::SIZE.of(format))?,
        };
        let array = array.ok_or(Damaged)?;
        let all = (0..count).map(move |number| array.element(number, semaphore::SIZE));
        Ok(all.map(|it| (it.u32(0) as i32, it.pid(semaphore::PID))))
    }

    pub fn adjustments(self) -> Attempt<impl Iterator<Item = SavedAdjustment>> {
        let first = self.record.part(set::ADJUSTMENTS);
        let all = first.list(adjustment::NEXT_IN_SET, adjustment::SIZE.of(first.format))?;
        Ok(all.filter(|it| it.u32(adjustment::AMOUNT) != 0).map(move |it| SavedAdjustment {
            number: it.u32(adjustment::NUMBER),
            amount: it.u32(adjustment::AMOUNT) as i32,
            owner: self.state.owner(it.part(adjustment::OWNER)),
        }))
    }
}

//! Queues, sets and segments, as the present core takes them.

use super::record::Record;
use super::tables::{Kind, header, queue, segment, set};
use super::{ERA, State};
use crate::members::SavedOwner;
use crate::msg::{SavedMessage, SavedQueue};
use crate::sem::{SavedAdjustment, SavedSet};
use crate::shm::SavedSegment;
use crate::sys::abi::SHM_DEST;
use crate::sys::process::{Birth, Pid, PidSpace};
use crate::{Attempt, Failure::Damaged};

/// A message's record in a ring. It starts with the type, and the text follows, padded to eight.
mod message {
    pub const SIZE: usize = 16;
    pub const LENGTH: usize = 8;
    /// In place of a type.
    pub const TAKEN: i64 = 0;
    pub const WRAP: i64 = -1;
}

/// It starts with the value.
mod semaphore {
    pub const SIZE: usize = 12;
    pub const PID: usize = 4;
}

mod adjustment {
    pub const SIZE: usize = 48;
    pub const NEXT_IN_SET: usize = 4;
    pub const NUMBER: usize = 8;
    pub const AMOUNT: usize = 12;
    pub const OWNER: usize = 16;
}

mod owner {
    pub const PID: usize = 8;
    pub const ERA: usize = 12;
    pub const INODE: usize = 16;
    pub const TICK: usize = 24;
}

/// Format 1 did not note which PID namespace a pid was from, and showed it to all as it was.
fn pid(record: Record, offset: usize) -> Pid {
    Pid { number: record.u32(offset) as i32, space: PidSpace::UNKNOWN }
}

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
                    let text = record.bytes(message::SIZE, length as usize);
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
            let stamp = |at| (pid(queue, at + 8), queue.u64(at) as i64);
            let saved = SavedQueue {
                header: header(queue),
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

    /// Those that outlive their last attachment.
    pub fn segments(self) -> Attempt<impl Iterator<Item = SavedSegment>> {
        let kept = self.objects(Kind::Segment)?.filter(move |&it| !self.is_doomed(it));
        Ok(kept.map(move |it| SavedSegment {
            header: header(it),
            size: it.u64(segment::BYTES),
            serial: it.u64(segment::SERIAL),
            has_file: it.u32(segment::HAS_FILE) != 0,
            attached_at: it.u64(segment::ATTACHED_AT) as i64,
            detached_at: it.u64(segment::DETACHED_AT) as i64,
            last_pid: pid(it, segment::LAST_PID),
            locked_by: it.u32(segment::LOCKED_BY),
            is_huge: it.u32(segment::IS_HUGE) != 0,
            creator: self.owner(it.part(segment::CREATOR)),
        }))
    }

    /// The serials of the segments' files that may exist, and that hold nothing of use.
    pub fn unused_serials(self) -> impl Iterator<Item = u64> {
        let all = self.objects(Kind::Segment).into_iter().flatten();
        let unused = all.filter(move |&it| self.is_doomed(it) || it.u32(segment::HAS_FILE) == 0);
        unused.chain(self.dying(Kind::Segment)).map(|it| it.u64(segment::SERIAL))
    }

    fn is_doomed(self, it: Record) -> bool {
        it.u32(header::MODE) & SHM_DEST != 0
            || (self.is_removal_forced() && it.u32(segment::ATTACHMENTS) != 0)
    }

    fn owner(self, it: Record) -> SavedOwner {
        let may_live = self.is_in_place && it.u32(owner::ERA) == self.fixed.u32(ERA);
        let space = if may_live { self.pid_space() } else { PidSpace::UNKNOWN };
        SavedOwner {
            pid: Pid { space, ..pid(it, owner::PID) },
            birth: Birth { inode: it.u64(owner::INODE), tick: it.u64(owner::TICK) },
            may_live,
        }
    }
}

#[derive(Clone, Copy)]
pub struct OldSet<'a> {
    state: State<'a>,
    record: Record<'a>,
}

impl OldSet<'_> {
    pub fn saved(self) -> SavedSet {
        SavedSet { header: header(self.record), operated: self.record.u64(set::OPERATED) as i64 }
    }

    /// Each one's value and pid.
    pub fn semaphores(self) -> Attempt<impl ExactSizeIterator<Item = (i32, Pid)>> {
        let count = self.record.u32(set::COUNT) as usize;
        let array = match count {
            ..=set::MOST_INLINE => self.record.part(set::INLINE),
            _ => self.record.follow(set::ARRAY, count * semaphore::SIZE)?.ok_or(Damaged)?,
        };
        let all = (0..count).map(move |number| array.part(number * semaphore::SIZE));
        Ok(all.map(|it| (it.u32(0) as i32, pid(it, semaphore::PID))))
    }

    pub fn adjustments(self) -> Attempt<impl Iterator<Item = SavedAdjustment>> {
        let all = self.record.list(set::ADJUSTMENTS, adjustment::NEXT_IN_SET, adjustment::SIZE)?;
        Ok(all.filter(|it| it.u32(adjustment::AMOUNT) != 0).map(move |it| SavedAdjustment {
            number: it.u32(adjustment::NUMBER),
            amount: it.u32(adjustment::AMOUNT) as i32,
            owner: self.state.owner(it.part(adjustment::OWNER)),
        }))
    }
}

//! A queue's shared state, and the changes that need both of its locks.

use super::by_type::TypeIndex;
use super::ring::{Position, Ring, footprint};
use crate::namespace::{
    Caller, Field, Guard, Link, Lock, Offset, Outcome, Sleepers, Step, View, shared, word,
};
use crate::registry::{Access, Id, Identity, Kind, Object};
use crate::sys::user::copy_bytes;
use crate::{Errno, Result};
use core::sync::atomic::AtomicU8;
use crossbeam::utils::CachePadded;

/// Messages and their bytes. Running totals wrap, which is harmless as a ring is under 4 GiB.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Tally {
    pub messages: u32,
    pub bytes: u32,
}

word!(
    Tally as AtomicU64,
    |tally| u64::from(tally.messages) << 32 | u64::from(tally.bytes),
    |bits| Tally { messages: (bits >> 32) as u32, bytes: bits as u32 }
);

impl Tally {
    #[inline(always)]
    pub fn with(self, size: usize) -> Self {
        Self {
            messages: self.messages.wrapping_add(1),
            bytes: self.bytes.wrapping_add(size as u32),
        }
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_sub(other.messages),
            bytes: self.bytes.wrapping_sub(other.bytes),
        }
    }

    /// `msg_qbytes` caps the number of messages as well as their bytes.
    #[inline(always)]
    pub fn has_room(self, size: usize, limit: u64) -> bool {
        u64::from(self.bytes) + size as u64 <= limit && u64::from(self.messages) < limit
    }
}

shared! {
    /// Changed under both locks, and so readable under either.
    pub struct Common {
        pub identity: Identity,
        pub limit: Field<u64>,
        pub ring: Link<AtomicU8>,
        pub ring_size: Field<u32>,
    }
}

shared! {
    /// Who last used one end of the queue, and when.
    pub struct Stamp {
        pub time: Field<i64>,
        pub pid: Field<i32>,
    }
}

impl Stamp {
    #[inline(always)]
    pub fn set(&self, caller: &Caller, pid: i32, time: i64) {
        self.pid.set(caller, pid);
        self.time.set(caller, time);
    }

    fn clear(&self) {
        self.pid.put(0);
        self.time.put(0);
    }
}

shared! {
    pub struct Tail {
        pub sent: Field<Tally>,
        /// Old copies of [`Progress`], which spare senders the receivers' cache line.
        pub known_received: Field<Tally>,
        pub known_start: Field<Position>,
        pub receivers: Sleepers,
        pub stamp: Stamp,
    }
}

shared! {
    pub struct Head {
        /// Where the oldest message is.
        pub start: Field<Position>,
        /// An old copy of [`Queue::end`], which spares receivers the senders' cache line.
        pub known_end: Field<Position>,
        pub senders: Sleepers,
        pub stamp: Stamp,
        pub by_type: TypeIndex,
    }
}

shared! {
    /// What receivers tell senders.
    pub struct Progress {
        pub received: Field<Tally>,
        /// [`Head::start`] as of a committed receive.
        pub start: Field<Position>,
    }
}

shared! {
    pub struct Queue {
        pub common: CachePadded<Common>,
        pub tail: CachePadded<Lock<Tail>>,
        /// What senders tell receivers: where the newest message ends.
        pub end: CachePadded<Field<Position>>,
        pub head: CachePadded<Lock<Head>>,
        pub progress: CachePadded<Progress>,
    }
}

/// A queue with both locks held.
pub struct LockedQueue<'a> {
    pub queue: &'a Queue,
    pub head: Guard<'a, Head>,
    pub tail: Guard<'a, Tail>,
}

impl Queue {
    #[inline(always)]
    pub fn ring<'n>(&self, view: &View<'n>) -> Result<Ring<'n>> {
        view.array(&self.common.ring, self.common.ring_size.get()).map(Ring)
    }

    /// Takes one of the queue's locks, provided that it still is `id` and grants `access`.
    #[inline(always)]
    pub fn enter<'a, T>(
        &self,
        caller: &'a Caller<'a>,
        end: &'a Lock<T>,
        id: Id,
        access: Access,
    ) -> Result<Guard<'a, T>> {
        let guard = end.lock(caller)?;
        self.common.identity.confirm(id)?;
        self.common.identity.check(caller, access)?;
        Ok(guard)
    }

    pub fn lock<'a>(
        &'a self,
        caller: &'a Caller<'a>,
        id: Id,
        access: Access,
    ) -> Result<LockedQueue<'a>> {
        let tail = self.enter(caller, &self.tail, id, access)?;
        Ok(LockedQueue { queue: self, head: self.head.lock(caller)?, tail })
    }

    /// What the queue holds. Exact under both locks.
    pub fn contents(&self) -> Tally {
        let received = self.progress.received.get();
        self.tail.peek().sent.get().minus(received)
    }

    /// Tells as many sleeping senders to retry as there is room for.
    #[cold]
    #[inline(never)]
    pub fn wake_senders(&self, caller: &Caller, head: &Head) -> Result<()> {
        let (mut contents, limit) = (self.contents(), self.common.limit.get());
        head.senders
            .visit(caller, |sender| {
                let size = sender.words.first().map_or(0, Field::get) as usize;
                if contents.has_room(size, limit) && sender.serve(caller, Outcome::Retry) {
                    contents = contents.with(size);
                }
                Ok(if contents.has_room(0, limit) { Step::Continue } else { Step::Stop })
            })
            .map(drop)
    }

    pub(super) fn initialise(&self, limit: u64) {
        let (tail, head) = (self.tail.peek(), self.head.peek());
        self.common.limit.put(limit);
        for tally in [&tail.sent, &tail.known_received, &self.progress.received] {
            tally.put(Tally::default());
        }
        tail.stamp.clear();
        head.stamp.clear();
    }

    /// Frees the ring, and starts again with one that holds messages up to `end`.
    fn replace_ring(
        &self,
        caller: &Caller,
        ring: Option<Offset<AtomicU8>>,
        size: usize,
        end: Position,
    ) -> Result<()> {
        let (tail, head) = (self.tail.peek(), self.head.peek());
        caller.free(self.common.ring.get())?;
        self.common.ring.set(caller, ring);
        self.common.ring_size.set(caller, size as u32);
        for start in [&head.start, &self.progress.start, &tail.known_start] {
            start.set(caller, 0);
        }
        self.end.set(caller, end);
        head.known_end.set(caller, end);
        head.by_type.deactivate(caller);
        if ring.is_none() {
            head.by_type.free(caller)?;
        }
        caller.commit();
        Ok(())
    }
}

impl LockedQueue<'_> {
    /// Copies the messages into a new ring that has room for one more of `size` bytes. Commits.
    pub fn rebuild_ring(&self, caller: &Caller, size: usize) -> Result<()> {
        let old = self.queue.ring(caller)?;
        let messages = || old.messages(self.head.start.get(), self.queue.end.get());
        let held: Result<usize> =
            messages().map(|message| Ok(footprint(message?.text.len()))).sum();
        let tight = held? + footprint(size) + Ring::OVERHEAD;
        let roomy = Ring::roomy_length(tight, size, old.0.len());
        let allocate = |size: usize| match u32::try_from(size) {
            Ok(_) => caller.allocate_array::<AtomicU8>(size).map(|block| (block, size)),
            Err(_) => Err(Errno::NOMEM),
        };
        let (block, size) = match allocate(roomy) {
            Err(Errno::NOMEM) => allocate(tight)?,
            result => result?,
        };
        let (new, mut end) = (Ring(caller.slice_at(block.bytes(), size)?), 0);
        for message in messages() {
            let message = message?;
            let copy = new.begin(end, end, message.kind, message.text.len())?;
            copy_bytes(copy.text, message.text);
            end = copy.end();
        }
        self.queue.replace_ring(caller, Some(block), size, end)
    }

    pub fn release_ring_if_empty(&self, caller: &Caller) -> Result<()> {
        if self.queue.contents().messages == 0 {
            self.queue.replace_ring(caller, None, 0, 0)
        } else {
            Ok(())
        }
    }
}

impl Object for Queue {
    const KIND: Kind = Kind::Queue;

    #[inline(always)]
    fn identity(&self) -> &Identity {
        &self.common.identity
    }

    fn dismantle(&self, caller: &Caller) -> Result<()> {
        let lists = [&self.tail.peek().receivers, &self.head.peek().senders];
        lists.iter().try_for_each(|list| list.wake_all(caller, Outcome::Failed(Errno::IDRM)))?;
        lists.iter().try_for_each(|list| list.dismantle(caller))?;
        self.replace_ring(caller, None, 0, 0)
    }
}

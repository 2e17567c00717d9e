//! A queue's shared state, and the changes that need both of its locks.

use super::by_type::TypeIndex;
use super::ring::{Position, Ring, footprint};
use crate::Attempt;
use crate::Failure::NoRoom;
use crate::caller::Call;
use crate::journal::{Change, Field, Link};
use crate::memory::{Area, Atomic, Line, Offset, View, Word, shared, word};
use crate::process::Outcome;
use crate::registry::{Access, Header, Id, Object};
use crate::sys::process::Pid;
use crate::sys::user::copy_bytes;
use crate::transaction::{Guard, Held, Lock, Transaction};
use crate::wait::{Step, WaitQueue};
use core::sync::atomic::AtomicU8;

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
        pub header: Header,
        pub limit: Field<u64>,
        pub ring: Link<AtomicU8>,
        pub ring_size: Field<u32>,
    }
}

shared! {
    /// Who last used one end of the queue, and when.
    pub struct Stamp {
        pub time: Field<i64>,
        pub pid: Field<Pid>,
    }
}

impl Stamp {
    #[inline(always)]
    pub fn set(&self, tx: &Transaction, pid: Pid, time: i64) -> Attempt<()> {
        #[cold]
        fn change(stamp: &Stamp, tx: &Transaction, pid: Pid, time: i64) -> Attempt<()> {
            tx.set(&stamp.pid, pid)?;
            tx.set(&stamp.time, time)
        }
        let is_same = self.pid.get().pack() == pid.pack() && self.time.get() == time;
        if is_same { Ok(()) } else { change(self, tx, pid, time) }
    }
}

shared! {
    pub struct Tail {
        pub sent: Field<Tally>,
        /// Old copies of [`Progress`], which spare senders the receivers' cache line.
        pub known_received: Atomic<Tally>,
        pub known_start: Atomic<Position>,
        pub receivers: WaitQueue,
        pub stamp: Stamp,
    }
}

shared! {
    pub struct Head {
        /// Where the oldest message is.
        pub start: Field<Position>,
        /// An old copy of [`Queue::end`], which spares receivers the senders' cache line.
        pub known_end: Atomic<Position>,
        pub senders: WaitQueue,
        pub stamp: Stamp,
        pub by_type: TypeIndex,
    }
}

shared! {
    /// What receivers tell senders.
    pub struct Progress {
        pub received: Field<Tally>,
        /// [`Head::start`] as of a committed receive.
        pub start: Atomic<Position>,
    }
}

shared! {
    pub struct Queue {
        pub common: Line<Common>,
        pub tail: Line<Lock<Tail>>,
        /// What senders tell receivers: where the newest message ends.
        pub end: Line<Field<Position>>,
        pub head: Line<Lock<Head>>,
        pub progress: Line<Progress>,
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
    pub fn ring<'n>(&self, view: View<'n>) -> Attempt<Ring<'n>> {
        view.array(&self.common.ring, self.common.ring_size.get()).map(Ring)
    }

    /// Takes one of the queue's locks, provided that it still is `id` and grants `access`.
    #[inline(always)]
    pub fn enter<'a, T>(
        &self,
        call: &Call,
        end: &'a Lock<T>,
        id: Id,
        access: Access,
    ) -> Attempt<Guard<'a, T>> {
        let guard = end.lock(call)?;
        self.common.header.confirm(id)?;
        self.common.header.check(call, access)?;
        Ok(guard)
    }

    pub fn lock(&self, call: &Call, id: Id, access: Access) -> Attempt<LockedQueue<'_>> {
        let tail = self.enter(call, &self.tail, id, access)?;
        Ok(LockedQueue { queue: self, head: self.head.lock_urgently(call)?, tail })
    }

    /// What the queue holds. Exact under both locks.
    pub fn contents(&self) -> Tally {
        let received = self.progress.received.get();
        self.tail.unlocked().sent.get().minus(received)
    }

    /// Tells as many sleeping senders to retry as there is room for. A stopped one is told too, but
    /// no room is set aside for it. If a woken sender never sends, the next one finds the room at its
    /// periodic look.
    #[inline(always)]
    pub fn wake_senders(&self, call: &mut Call, head: &Guard<Head>) -> Attempt<()> {
        if head.senders.is_empty() { Ok(()) } else { self.share_out_room(call, head) }
    }

    #[cold]
    #[inline(never)]
    fn share_out_room(&self, call: &mut Call, head: &Guard<Head>) -> Attempt<()> {
        let (mut contents, limit) = (self.contents(), self.common.limit.get());
        let visited = head.senders.visit(call, head.held(), |call, sender| {
            let size = sender.words.first().map_or(0, Field::get) as usize;
            if contents.has_room(size, limit) {
                let will_send = sender.can_take(call)?;
                if sender.dismiss(call, head.held(), Outcome::Retry) && will_send {
                    contents = contents.with(size);
                }
            }
            Ok(if contents.has_room(0, limit) { Step::Continue } else { Step::Stop(()) })
        });
        visited.map(drop)
    }

    pub(super) fn initialise(&self, tx: &Transaction, limit: u64) {
        let (tail, head) = (self.tail.unlocked(), self.head.unlocked());
        tx.initialise(&self.common.limit, limit);
        tx.initialise(&tail.sent, Tally::default());
        tx.initialise(&self.progress.received, Tally::default());
        tail.known_received.store(Tally::default());
        for stamp in [&tail.stamp, &head.stamp] {
            tx.initialise(&stamp.pid, Pid::default());
            tx.initialise(&stamp.time, 0);
        }
    }

    /// Frees the ring, and starts again with one that holds messages up to `end`.
    fn replace_ring(
        &self,
        mut tx: Transaction,
        ring: Option<Offset<AtomicU8>>,
        size: usize,
        end: Position,
    ) -> Attempt<()> {
        let (tail, head) = (self.tail.unlocked(), self.head.unlocked());
        tx.free(self.common.ring.get())?;
        tx.set(&self.common.ring, ring)?;
        tx.set(&self.common.ring_size, size as u32)?;
        tx.set(&head.start, 0)?;
        tx.set(&self.end, end)?;
        for (copy, value) in
            [(&self.progress.start, 0), (&tail.known_start, 0), (&head.known_end, end)]
        {
            tx.make(Change::of(copy, |_| value))?;
        }
        head.by_type.deactivate(&tx)?;
        if ring.is_none() {
            head.by_type.free(&mut tx)?;
        }
        tx.commit();
        Ok(())
    }
}

impl LockedQueue<'_> {
    pub fn held(&self) -> Held<'_> {
        self.head.held()
    }

    /// Copies the messages into a new ring that has room for one more of `size` bytes.
    pub fn rebuild_ring(&self, call: &mut Call, size: usize) -> Attempt<()> {
        let old = self.queue.ring(call.view)?;
        let messages = || old.messages(self.head.start.get(), self.queue.end.get());
        let held: Attempt<usize> =
            messages().map(|message| Ok(footprint(message?.text.len()))).sum();
        let tight = held? + footprint(size) + Ring::OVERHEAD;
        let mut rebuild = |length: usize| {
            let mut tx = call.begin(self.held());
            let block =
                tx.allocate_array::<AtomicU8>(u32::try_from(length).or(Err(NoRoom))? as usize)?;
            let (new, mut end) = (Ring(tx.view().slice_at(block.bytes(), length)?), 0);
            for message in messages() {
                let message = message?;
                let copy = new.begin(&tx, end, end, message.kind, message.text.len())?;
                copy_bytes(copy.text, message.text);
                end = copy.end();
            }
            self.queue.replace_ring(tx, Some(block), length, end)
        };
        match rebuild(Ring::roomy_length(tight, size, old.0.len())) {
            Err(NoRoom) => rebuild(tight),
            result => result,
        }
    }

    pub fn release_ring_if_empty(&self, call: &mut Call) -> Attempt<()> {
        match self.queue.contents().messages {
            0 => self.queue.replace_ring(call.begin(self.held()), None, 0, 0),
            _ => Ok(()),
        }
    }
}

impl Object for Queue {
    const AREA: Area = Area::Queues;

    #[inline(always)]
    fn header(&self) -> &Header {
        &self.common.header
    }

    fn dismantle(&self, call: &mut Call, held: Held) -> Attempt<()> {
        self.tail.unlocked().receivers.dismantle(call, held)?;
        self.head.unlocked().senders.dismantle(call, held)?;
        self.replace_ring(call.begin(held), None, 0, 0)
    }
}

//! A queue's shared state.

use super::by_type::TypeIndex;
use super::chain::InlineRing;
use super::ring::{Position, RingHeader, footprint};
use crate::Attempt;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, Line, Word, shared, word};
use crate::process::Outcome;
use crate::registry::{Access, Header, Id, Object};
use crate::sys::process::Pid;
use crate::transaction::{Guard, Held, Lock, Transaction};
use crate::wait::{Step, WaitQueue};

/// Messages and their bytes. Running totals wrap, which is harmless as a backlog stays under 4 GiB.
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

    /// The most that these messages can take in a ring.
    pub fn footprint(self) -> usize {
        self.bytes as usize + self.messages as usize * footprint(1)
    }

    /// `msg_qbytes` caps the number of messages as well as their bytes.
    #[inline(always)]
    pub fn has_room(self, size: usize, limit: u64) -> bool {
        u64::from(self.bytes) + size as u64 <= limit && u64::from(self.messages) < limit
    }
}

shared! {
    /// These fields change under both locks, and so can be read under either.
    pub struct Common {
        pub header: Header,
        pub limit: Field<u64>,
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
    /// The lock of the tail guards all of this, and [`Queue::end`].
    pub struct Tail {
        pub sent: Field<Tally>,
        /// An old copy of [`Progress::received`], which spares senders the receivers' cache line.
        pub known_received: Atomic<Tally>,
        /// Messages may be written up to here without a look at the receivers' progress.
        pub limit: Atomic<Position>,
        /// The last ring of the chain.
        pub ring: Link<RingHeader>,
        /// How many messages went straight to a sleeper. It wraps, and only `status` reads it.
        pub handed_over: Atomic<u32>,
        pub receivers: WaitQueue,
        pub stamp: Stamp,
    }
}

shared! {
    /// The lock of the head guards all of this, [`Progress`], and every record before the end.
    pub struct Head {
        /// Where the oldest record is.
        pub start: Field<Position>,
        /// An old copy of [`Queue::end`], which spares receivers the senders' cache line.
        pub known_end: Atomic<Position>,
        pub senders: WaitQueue,
        pub stamp: Stamp,
        pub by_type: TypeIndex,
        /// The bytes that gaps take between the start and the end.
        pub gaps: Field<u64>,
        /// The first ring of the chain.
        pub first: Link<RingHeader>,
        /// The place that the queue last had among the idle ones. It is a hint, and needs no lock.
        pub place: Atomic<u32>,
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
        pub inline: InlineRing,
    }
}

/// A queue with both locks held.
pub struct LockedQueue<'a> {
    pub queue: &'a Queue,
    pub head: Guard<'a, Head>,
    pub tail: Guard<'a, Tail>,
}

impl Queue {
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

    #[inline(always)]
    pub fn lock(&self, call: &Call, id: Id, access: Access) -> Attempt<LockedQueue<'_>> {
        let tail = self.enter(call, &self.tail, id, access)?;
        Ok(LockedQueue { queue: self, head: self.head.lock_urgently(call)?, tail })
    }

    /// What the queue holds. Exact under both locks.
    pub fn contents(&self) -> Tally {
        let received = self.progress.received.get();
        self.tail.unlocked().sent.get().minus(received)
    }

    /// How many messages have been sent and received so far. Both counts wrap.
    pub fn traffic(&self) -> [u32; 2] {
        let tail = self.tail.unlocked();
        let tallies = [tail.sent.get(), self.progress.received.get()];
        tallies.map(|it| it.messages.wrapping_add(tail.handed_over.load()))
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

    pub(super) fn initialise(&self, tx: &Transaction, limit: u64) -> Attempt<()> {
        let (tail, head) = (self.tail.unlocked(), self.head.unlocked());
        tx.initialise(&self.common.limit, limit);
        tx.initialise(&tail.sent, Tally::default());
        tx.initialise(&self.progress.received, Tally::default());
        tail.known_received.store(Tally::default());
        tail.handed_over.store(0);
        for stamp in [&tail.stamp, &head.stamp] {
            tx.initialise(&stamp.pid, Pid::default());
            tx.initialise(&stamp.time, 0);
        }
        self.initialise_chain(tx)
    }
}

impl LockedQueue<'_> {
    pub fn held(&self) -> Held<'_> {
        self.head.held()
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
        self.free_chain(call, held)
    }
}

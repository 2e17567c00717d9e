//! A thread's slot, which holds its journal and its robust word.

use super::{ProcessId, WaitSlot};
use crate::journal::{Buffer, Field, Journal};
use crate::memory::{Atomic, Line, shared, word};
use crate::sys::robust::RobustWord;

/// The ID of a thread or a process is a number in the table, with a generation above it.
pub(super) const NUMBER_BITS: u32 = 16;
pub(super) const GENERATION_BITS: u32 = 22;
pub(super) const ID_BITS: u32 = NUMBER_BITS + GENERATION_BITS;

pub(super) fn next_generation(generation: u32) -> u32 {
    generation % ((1 << GENERATION_BITS) - 1) + 1
}

/// Names a thread by its slot's number, and by which use of that slot it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadId(u64);

word!(ThreadId as AtomicU64, |id| id.0, |bits| ThreadId(bits));

impl ThreadId {
    /// This names no thread, because no slot has generation zero.
    pub const NOBODY: Self = Self(0);
    /// This is a second value that names no thread.
    pub const SOMEBODY: Self = Self(1);

    pub(super) fn new(number: u16, generation: u32) -> Self {
        Self(u64::from(generation) << NUMBER_BITS | u64::from(number))
    }

    #[inline(always)]
    pub fn number(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub(super) fn generation(self) -> u32 {
        (self.0 >> NUMBER_BITS) as u32
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occupancy {
    Vacant,
    /// The robust word means nothing, so the thread counts as running while its process lives.
    Unwatched,
    Watched,
}

/// Says which thread has a slot. It is one word, so that one compare-and-swap claims the slot.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Occupant {
    pub occupancy: Occupancy,
    pub generation: u32,
    pub process: ProcessId,
}

word!(
    Occupant as AtomicU64,
    |it| it.occupancy as u64
        | u64::from(it.generation) << 2
        | it.process.pack() << (2 + GENERATION_BITS),
    |bits| Occupant {
        occupancy: match bits & 3 {
            0 => Occupancy::Vacant,
            1 => Occupancy::Unwatched,
            _ => Occupancy::Watched,
        },
        generation: (bits >> 2) as u32 & ((1 << GENERATION_BITS) - 1),
        process: ProcessId::unpack(bits >> (2 + GENERATION_BITS)),
    }
);

impl Occupant {
    #[inline(always)]
    pub fn is(self, thread: ThreadId) -> bool {
        self.generation == thread.generation() && self.occupancy != Occupancy::Vacant
    }

    pub fn with(self, occupancy: Occupancy) -> Self {
        Self { occupancy, ..self }
    }
}

shared! {
    /// The part of a slot that other threads read to learn whether its thread runs.
    pub struct Presence {
        pub(super) occupant: Atomic<Occupant>,
        /// The thread's ID in its own PID namespace.
        pub(super) tid: Atomic<i32>,
        /// The generation that last finished writing `tid`.
        pub(super) described: Atomic<u32>,
        pub(super) robust: RobustWord,
    }
}

shared! {
    /// No lock guards a slot. Only its thread writes to it, except that wakers serve it through
    /// `wait`, and that `recoverer` rolls the journal back once the thread is dead.
    #[repr(align(128))]
    pub struct Slot {
        pub(super) presence: Line<Presence>,
        pub wait: WaitSlot,
        pub(super) recoverer: Atomic<ThreadId>,
        /// This holds arguments that are too large for the stack, or that a sleeper must keep.
        pub scratch: Buffer,
        /// The thread's share of counters that the layers above sum over all slots.
        pub shard: [Field<i64>; 2],
        pub journal: Line<Journal>,
    }
}

impl Slot {
    #[inline(always)]
    pub(super) fn occupant(&self) -> Occupant {
        self.presence.occupant.load()
    }

    #[inline(always)]
    pub fn process(&self) -> ProcessId {
        self.occupant().process
    }

    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.occupant().occupancy == Occupancy::Watched
    }

    /// Whether `thread` has this slot, and its robust word does not say that it has ended.
    #[inline(always)]
    pub(super) fn seems_to_run(&self, thread: ThreadId) -> bool {
        let occupant = self.occupant();
        let has_ended =
            occupant.occupancy == Occupancy::Watched && self.presence.robust.is_flagged();
        // The occupant is read again, because the word may already be the next thread's.
        !has_ended && occupant.is(thread) && self.occupant().is(thread)
    }

    pub(crate) fn id(&self, number: u16) -> ThreadId {
        ThreadId::new(number, self.occupant().generation)
    }
}

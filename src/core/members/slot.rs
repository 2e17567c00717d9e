//! Thread slots, and the table of them. Slots are reused, but never freed or moved.

use super::WaitSlot;
use super::life::Tick;
use crate::journal::{Buffer, Field, Journal, Link};
use crate::memory::{Area, Atomic, Line, Root, View, shared, word};
use crate::sys::process::{Birth, Pid};
use crate::sys::robust::RobustWord;
use crate::{Attempt, Failure::Damaged};

pub const PER_PAGE: u32 = 64;
const NUMBER_BITS: u32 = 16;
const GENERATION_BITS: u32 = 22;

pub type SlotPage = [Slot; PER_PAGE as usize];

/// Names one thread: its slot's number, and which of the slot's tenants it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadId(u64);

/// Names a member, by its founder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MemberId(pub ThreadId);

word!(ThreadId as AtomicU64, |id| id.0, |bits| ThreadId(bits));
word!(MemberId as AtomicU64, |id| id.0.0, |bits| MemberId(ThreadId(bits)));

impl ThreadId {
    /// No thread has generation zero.
    pub const NOBODY: Self = Self(0);
    /// A second value that names no thread.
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
    /// Its robust word means nothing, so the thread counts as running while its member lives.
    Unwatched,
    Watched,
}

/// Who has a slot. It is one word, so that a slot is claimed by one compare-and-swap.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tenant {
    pub occupancy: Occupancy,
    /// Set for a founder whose member holds the slot's lease.
    pub has_lease: bool,
    pub generation: u32,
    pub member: MemberId,
}

word!(
    Tenant as AtomicU64,
    |it| it.occupancy as u64
        | u64::from(it.has_lease) << 2
        | u64::from(it.generation) << 3
        | it.member.0.0 << (3 + GENERATION_BITS),
    |bits| Tenant {
        occupancy: match bits & 3 {
            0 => Occupancy::Vacant,
            1 => Occupancy::Unwatched,
            _ => Occupancy::Watched,
        },
        has_lease: bits & 4 != 0,
        generation: (bits >> 3) as u32 & ((1 << GENERATION_BITS) - 1),
        member: MemberId(ThreadId(bits >> (3 + GENERATION_BITS))),
    }
);

impl Tenant {
    pub fn next_generation(self) -> u32 {
        self.generation % ((1 << GENERATION_BITS) - 1) + 1
    }

    #[inline(always)]
    pub fn is(self, thread: ThreadId) -> bool {
        self.generation == thread.generation() && self.occupancy != Occupancy::Vacant
    }
}

shared! {
    /// What a founder's slot says of its member.
    pub struct Description {
        /// The process whose address space it is.
        pub(super) host: Atomic<Pid>,
        /// The process on whose behalf it calls, which is another only for a supervisor.
        pub pid: Atomic<Pid>,
        /// That process's birth, once `is_identified`. It is slow to find and seldom needed.
        pub(super) inode: Atomic<u64>,
        pub(super) tick: Atomic<u64>,
        pub(super) is_identified: Atomic<bool>,
        /// Whether one of its threads is in `execve`.
        pub(super) is_in_exec: Atomic<bool>,
    }
}

impl Description {
    pub(super) fn birth(&self) -> Birth {
        Birth { inode: self.inode.load(), tick: self.tick.load() }
    }

    pub fn is_identified(&self) -> bool {
        self.is_identified.load()
    }
}

shared! {
    pub struct Slot {
        pub(super) tenant: Atomic<Tenant>,
        /// When a silent robust word was last confirmed by a slower sign.
        pub(super) confirmed: Atomic<Tick>,
        /// In its own PID namespace.
        pub(super) tid: Atomic<i32>,
        pub(super) robust: RobustWord,
        /// The generation that last finished writing its tid and description.
        pub(super) described: Atomic<u32>,
        pub wait: Line<WaitSlot>,
        pub(super) description: Description,
        /// The one thread that may recover this journal, while its writer is dead.
        pub(super) recoverer: Atomic<ThreadId>,
        /// For arguments that are too large for the stack, or must be kept during a sleep.
        pub scratch: Buffer,
        /// This thread's share of counters that the layers above sum over all slots.
        pub shard: [Field<i64>; 2],
        pub journal: Line<Journal>,
    }
}

impl Slot {
    #[inline(always)]
    pub fn member(&self) -> MemberId {
        self.tenant.load().member
    }

    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.tenant.load().occupancy == Occupancy::Watched
    }

    /// Whether `thread`, which has made a call, has a robust word here that is not flagged. The
    /// tenant is read last, since the word may already be the next one's.
    #[inline(always)]
    pub(super) fn is_watching(&self, thread: ThreadId) -> bool {
        !self.robust.is_flagged() && {
            let tenant = self.tenant.load();
            tenant.occupancy == Occupancy::Watched && tenant.generation == thread.generation()
        }
    }

    /// See [`RobustWord::watch`].
    pub fn watch(&self) -> Option<(&core::sync::atomic::AtomicU32, u32)> {
        self.robust.watch()
    }

    /// Passes on the news that the thread has ended.
    pub fn tell_next_watcher(&self) {
        self.robust.wake_one();
    }

    pub(crate) fn id(&self, number: u16) -> ThreadId {
        ThreadId::new(number, self.tenant.load().generation)
    }
}

shared! {
    pub struct Members {
        /// How many slots are in play.
        pub count: Field<u32>,
        /// Where the last search for a vacant one ended.
        pub(super) cursor: Atomic<u32>,
        /// Counts the boots and copies that the namespace has been through. A process that was
        /// recorded in an earlier era is dead.
        pub(super) era: Atomic<u32>,
        /// Changes whenever a process begins an exec, or a member is identified.
        pub(super) transitions: Atomic<u32>,
        pub(super) has_exec_file: Atomic<bool>,
        /// The first page is in the fixed part, so its link is unused.
        pub pages: [Link<SlotPage>; (1 << NUMBER_BITS) / PER_PAGE as usize],
    }
}

impl Root for Members {
    const AREA: Area = Area::Members;
}

impl Root for SlotPage {
    const AREA: Area = Area::FirstSlots;
}

impl Members {
    /// A new namespace has this many slots in play.
    const FEWEST: u32 = 8;

    pub fn in_play(&self) -> u32 {
        self.count.get().clamp(Self::FEWEST, 1 << NUMBER_BITS)
    }

    pub(super) fn note_transition(&self) {
        while !{
            let count = self.transitions.load();
            self.transitions.replace(count, count.wrapping_add(1))
        } {}
    }
}

impl<'n> View<'n> {
    #[inline(always)]
    pub(crate) fn members(self) -> &'n Members {
        self.root()
    }

    #[inline(always)]
    pub(crate) fn slot(self, number: u16) -> Attempt<&'n Slot> {
        let (page, place) = (u32::from(number) / PER_PAGE, u32::from(number) % PER_PAGE);
        let page: &SlotPage = match page {
            0 => self.root(),
            _ => self.follow(&self.members().pages[page as usize])?.ok_or(Damaged)?,
        };
        Ok(&page[place as usize])
    }

    pub(crate) fn slot_numbers(self) -> impl Iterator<Item = u16> {
        (0..self.members().in_play()).map(|number| number as u16)
    }

    /// Every slot in play, with its present or last tenant.
    pub(crate) fn slots(self) -> impl Iterator<Item = Attempt<(ThreadId, &'n Slot)>> {
        self.slot_numbers().map(move |number| self.slot(number).map(|slot| (slot.id(number), slot)))
    }

    /// Meaningful for as long as the member lives.
    pub(crate) fn description(self, member: MemberId) -> Attempt<&'n Description> {
        Ok(&self.slot(member.0.number())?.description)
    }
}

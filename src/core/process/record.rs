//! A process's record, and the stages that it goes through.
//!
//! ```text
//!  Vacant ──▶ Claimed ──────────────────────┐
//!                └──▶ Forking ──▶ Forked ───┴─▶ Unwatched ◀──▶ Watched ──▶ Execed ──▶ Vacant
//! ```
//!
//! Any stage can also end in `Vacant` directly. Every step is one compare-and-swap, which the
//! process makes itself or, after its death, the first observer that notices.
//!
//! Threads and attachments end with an exec, so the new program takes a new record. Undo
//! adjustments last, so they name the record under which the process first used `SEM_UNDO`: its
//! *owner*. That record stays in the stage `Execed`, and points to the present one.

use super::thread::{GENERATION_BITS, ID_BITS, NUMBER_BITS, ThreadId, next_generation};
use crate::memory::{Atomic, shared, word};
use crate::policy::TICK;
use crate::sys::process::{Birth, Pid};
use crate::sys::robust::RobustWord;
use crate::sys::time::{self, MILLISECOND, Nanoseconds};

/// Names a process by its record's number, and by which use of that record it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcessId(u64);

word!(ProcessId as AtomicU64, |id| id.0, |bits| ProcessId(bits));

impl ProcessId {
    /// This names a process that is always dead, because no record has generation zero.
    pub const NOBODY: Self = Self(0);
    /// This names a process that was dead when its namespace was migrated. It too has generation
    /// zero, but a caller that has no record yet does not take it for itself.
    pub const DEPARTED: Self = Self(1);

    pub(super) fn new(number: u16, generation: u32) -> Self {
        Self(u64::from(generation) << NUMBER_BITS | u64::from(number))
    }

    #[inline(always)]
    pub(super) fn number(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub(super) fn generation(self) -> u32 {
        (self.0 >> NUMBER_BITS) as u32
    }
}

/// A coarse reading of a clock that no time namespace shifts, so that processes can compare it.
#[derive(Clone, Copy, PartialEq)]
pub struct Tick(pub(super) u32);

word!(Tick as AtomicU32, |tick| tick.0.into(), |bits| Tick(bits as u32));

impl Tick {
    pub fn now() -> Self {
        Self((time::coarse() / TICK) as u32)
    }

    /// Whether less than `span` has passed from this tick to `now`.
    #[inline(always)]
    pub fn is_within(self, span: Nanoseconds, now: Self) -> bool {
        u64::from(now.0.wrapping_sub(self.0)) < span / TICK
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Vacant,
    /// The record has been taken, but its fields still describe an earlier process.
    Claimed,
    /// A parent has taken the record for a child, and is about to fork.
    Forking,
    /// The fork has returned in the parent, and the child has not taken the record over.
    Forked,
    /// The process runs, but its robust word means nothing.
    Unwatched,
    /// The process runs, and the kernel flags its robust word when its main thread ends.
    Watched,
    /// The address space has ended. The process owns adjustments, and may live on.
    Execed,
}

/// The part of a record that changes by compare-and-swap.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct State {
    pub stage: Stage,
    pub generation: u32,
    pub has_lease: bool,
    /// The process has announced an exec, and no new program has made a call since.
    pub is_in_exec: bool,
    /// This counts the later programs that have found an owner's record.
    pub execs: u16,
    /// The process that forks, while the stage is `Forking` or `Forked`.
    pub parent: ProcessId,
}

const GENERATION_MASK: u64 = (1 << GENERATION_BITS) - 1;
const LEASE_BIT: u32 = 3 + GENERATION_BITS;

// A child that has not run cannot exec, so its parent shares the upper bits with those fields.
word!(
    State as AtomicU64,
    |it| it.stage as u64
        | u64::from(it.generation) << 3
        | u64::from(it.has_lease) << LEASE_BIT
        | match it.is_unborn() {
            true => it.parent.0,
            false => u64::from(it.execs) << 1 | u64::from(it.is_in_exec),
        } << (64 - ID_BITS),
    |bits| {
        use Stage::*;
        let stages = [Vacant, Claimed, Forking, Forked, Unwatched, Watched, Execed, Vacant];
        let (stage, rest) = (stages[bits as usize & 7], bits >> (64 - ID_BITS));
        let (parent, rest) = if matches!(stage, Forking | Forked) { (rest, 0) } else { (0, rest) };
        State {
            stage,
            generation: (bits >> 3 & GENERATION_MASK) as u32,
            has_lease: bits >> LEASE_BIT & 1 != 0,
            is_in_exec: rest & 1 != 0,
            execs: (rest >> 1) as u16,
            parent: ProcessId(parent),
        }
    }
);

impl State {
    pub fn is(self, id: ProcessId) -> bool {
        self.generation == id.generation() && self.stage != Stage::Vacant
    }

    pub fn is_unborn(self) -> bool {
        matches!(self.stage, Stage::Forking | Stage::Forked)
    }

    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    /// The state in which the record's next process starts.
    pub fn next(self, has_lease: bool) -> Self {
        let (generation, parent) = (next_generation(self.generation), ProcessId::NOBODY);
        Self { stage: Stage::Claimed, generation, has_lease, is_in_exec: false, execs: 0, parent }
    }
}

shared! {
    /// No lock guards a record. Its process writes the pids, the birth and the owner before anybody
    /// relies on them, and every verdict about it is checked by a compare-and-swap on `state`.
    /// What a look at a living process reads comes first, and so lies in one cache line.
    #[repr(align(128))]
    pub struct Process {
        pub(super) state: Atomic<State>,
        /// In an owner's record, the record of the latest program that the process has run.
        pub(super) successor: Atomic<ProcessId>,
        /// When the kernel last confirmed that the process lives.
        pub(super) confirmed: Atomic<Tick>,
        /// When its fork last advanced, or its robust word was first seen flagged, in milliseconds.
        since: Atomic<u32>,
        /// This is on the main thread's robust list, whichever thread made the first call.
        pub(super) robust: RobustWord,
        /// The process that makes the calls.
        pub(super) host: Atomic<Pid>,
        /// The process on whose behalf it calls, which is another only for a supervisor.
        pub(super) pid: Atomic<Pid>,
        /// The birth of that process, once it has an owner. It is slow to find and seldom needed.
        inode: Atomic<u64>,
        tick: Atomic<u64>,
        /// The record that its undo adjustments name, from its first use of `SEM_UNDO`.
        pub(super) owner: Atomic<ProcessId>,
        /// A thread whose robust word stands in for the main thread's, if that has ended alone.
        pub(super) watcher: Atomic<ThreadId>,
    }
}

impl Process {
    pub fn pid(&self) -> Pid {
        self.pid.load()
    }

    /// This is [`ProcessId::NOBODY`] until the process has been identified.
    #[inline(always)]
    pub fn owner(&self) -> ProcessId {
        self.owner.load()
    }

    /// Whether the record is `id`'s and in `stage`. It is one load and one comparison.
    #[inline(always)]
    pub(super) fn is_at(&self, id: ProcessId, stage: Stage) -> bool {
        let wanted = stage as u64 | u64::from(id.generation()) << 3;
        self.state.untyped().read() & (GENERATION_MASK << 3 | 7) == wanted
    }

    /// Changes the state for as long as it is `id`'s. Returns whether `change` was applied.
    pub(super) fn update(&self, id: ProcessId, change: impl Fn(State) -> Option<State>) -> bool {
        loop {
            let old = self.state.load();
            match Some(old).filter(|old| old.is(id)).and_then(&change) {
                Some(new) if self.state.replace(old, new) => return true,
                Some(_) => {}
                None => return false,
            }
        }
    }

    /// The state that follows the end of the address space.
    pub(super) fn after_end(&self, id: ProcessId, state: State) -> State {
        let is_owner = state.stage != Stage::Claimed && self.owner() == id;
        state.at(if is_owner { Stage::Execed } else { Stage::Vacant })
    }

    /// Fills in a record that is in the stage `Claimed`.
    pub(super) fn describe(&self, host: Pid, pid: Pid) {
        self.host.store(host);
        self.pid.store(pid);
        self.set_birth(Birth::default());
        self.owner.store(ProcessId::NOBODY);
        self.successor.store(ProcessId::NOBODY);
        self.watcher.store(ThreadId::NOBODY);
    }

    pub(super) fn birth(&self) -> Birth {
        Birth { inode: self.inode.load(), tick: self.tick.load() }
    }

    pub(super) fn set_birth(&self, birth: Birth) {
        self.inode.store(birth.inode);
        self.tick.store(birth.tick);
    }

    pub(super) fn stop_timer(&self) {
        self.since.store(0);
    }

    /// How long the record's timer has run. Asking starts a timer that is stopped.
    pub(super) fn timer(&self) -> Nanoseconds {
        let now = (time::coarse() / MILLISECOND) as u32 | 1;
        self.since.replace(0, now);
        let elapsed = now.wrapping_sub(self.since.load()) as i32;
        u64::from(elapsed.unsigned_abs()) * MILLISECOND
    }
}

const _: () = assert!(size_of::<Process>() == 128 && LEASE_BIT < 64 - ID_BITS);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Word;

    #[test]
    fn a_state_survives_being_stored() {
        let last = (1 << GENERATION_BITS) - 1;
        let running = State::unpack(0).next(true).at(Stage::Watched);
        let in_exec = State { generation: last, is_in_exec: true, execs: u16::MAX, ..running };
        let forking =
            State { parent: ProcessId::new(u16::MAX, last), ..running.at(Stage::Forking) };
        for state in [running, in_exec, forking] {
            assert!(State::unpack(state.pack()) == state);
        }
    }

    #[test]
    fn no_process_has_generation_zero() {
        let last = State { generation: (1 << GENERATION_BITS) - 1, ..State::unpack(0) };
        assert_eq!(last.next(false).generation, 1);
    }
}

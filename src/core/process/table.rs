//! The table of process records and thread slots. Both are reused, but never freed or moved.

use super::record::Stage;
use super::thread::NUMBER_BITS;
use super::{Process, ProcessId, Slot, ThreadId};
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, Root, View, shared};
use crate::{Attempt, Failure::Damaged};

pub const PER_PAGE: u32 = 64;

/// The first records and slots are only borrowed, by a thread that found no other and adds some.
pub const RESERVED: u32 = 2;

shared! {
    /// The records lie together, so that looking at hundreds of processes touches few pages.
    pub struct Page {
        processes: [Process; PER_PAGE as usize],
        slots: [Slot; PER_PAGE as usize],
    }
}

shared! {
    /// The heap's lock guards `count` and `pages`. The other fields are hints.
    pub struct ProcessTable {
        /// The table has this many records, and as many slots.
        pub count: Field<u32>,
        /// The last searches for a vacant record and for a vacant slot ended here.
        pub(crate) process_cursor: Atomic<u32>,
        pub(crate) slot_cursor: Atomic<u32>,
        /// Whether any process has ever taken an exec lock.
        pub(super) has_exec_file: Atomic<bool>,
        /// The first page lies in the fixed part of the file, so its link is unused.
        pub pages: [Link<Page>; (1 << NUMBER_BITS) / PER_PAGE as usize],
    }
}

impl Root for ProcessTable {
    const AREA: Area = Area::Processes;
}

impl Root for Page {
    const AREA: Area = Area::FirstPage;
}

impl ProcessTable {
    /// A new namespace starts with this length.
    const SHORTEST: u32 = 8;

    pub fn length(&self) -> u32 {
        self.count.get().clamp(Self::SHORTEST, 1 << NUMBER_BITS)
    }

    /// The numbers that may be kept, starting where the last search ended.
    pub fn search_order(&self, cursor: &Atomic<u32>) -> impl Iterator<Item = u16> + use<> {
        let length = self.length();
        let first = cursor.load().clamp(RESERVED, length);
        (first..length).chain(RESERVED..first).map(|number| number as u16)
    }
}

impl<'n> View<'n> {
    #[inline(always)]
    pub(crate) fn process_table(self) -> &'n ProcessTable {
        self.root()
    }

    #[inline(always)]
    fn page(self, number: u16) -> Attempt<&'n Page> {
        match usize::from(number) / PER_PAGE as usize {
            0 => Ok(self.root()),
            page => self.follow(&self.process_table().pages[page])?.ok_or(Damaged),
        }
    }

    #[inline(always)]
    pub(crate) fn slot(self, number: u16) -> Attempt<&'n Slot> {
        Ok(&self.page(number)?.slots[usize::from(number) % PER_PAGE as usize])
    }

    #[inline(always)]
    pub(super) fn record(self, number: u16) -> Attempt<&'n Process> {
        Ok(&self.page(number)?.processes[usize::from(number) % PER_PAGE as usize])
    }

    /// The record of `id`. It may describe another process once that one is dead.
    #[inline(always)]
    pub(crate) fn process(self, id: ProcessId) -> Attempt<&'n Process> {
        self.record(id.number())
    }

    pub(crate) fn is_record_vacant(self, number: u16) -> bool {
        self.record(number).is_ok_and(|it| it.state.load().stage == Stage::Vacant)
    }

    /// Whether a thread seems to be using the slot.
    pub(crate) fn is_slot_taken(self, number: u16) -> bool {
        self.slot(number).is_ok_and(|slot| slot.seems_to_run(slot.id(number)))
    }

    pub(crate) fn slot_numbers(self) -> impl Iterator<Item = u16> {
        (0..self.process_table().length()).map(|number| number as u16)
    }

    /// Every slot, with the thread that has it or last had it.
    pub(crate) fn slots(self) -> impl Iterator<Item = Attempt<(ThreadId, &'n Slot)>> {
        self.slot_numbers().map(move |number| self.slot(number).map(|slot| (slot.id(number), slot)))
    }

    /// Every record, with the process that has it or last had it.
    pub(crate) fn processes(self) -> impl Iterator<Item = Attempt<(ProcessId, &'n Process)>> {
        self.slot_numbers().map(move |number| {
            let process = self.record(number)?;
            Ok((ProcessId::new(number, process.state.load().generation), process))
        })
    }
}

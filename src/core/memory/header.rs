//! The fixed part of the state file: the header, the root area, and the first page of threads.

use crate::members::thread::{ThreadPage, Threads};
use crate::namespace::{Cause, Field, GRANULE, Lock, digest, shared};
use crate::sys::arch::PAGE;
use crate::transaction::heap::Heap;
use crossbeam::utils::CachePadded;

/// Raised with every change to what is stored. A release must go on reading all earlier versions.
pub const FORMAT: u32 = 1;

const MAGIC: u64 = u64::from_le_bytes(*b"sysvshim");

pub const ROOT: usize = size_of::<Header>().next_multiple_of(GRANULE);
pub const ROOT_SIZE: usize = 24 << 10;
pub const FIRST_THREADS: usize = ROOT + ROOT_SIZE;
/// The heap starts here. Its first tag lies in the granule before.
pub const FIXED_SIZE: usize =
    (FIRST_THREADS + size_of::<ThreadPage>() + GRANULE).next_multiple_of(PAGE);

shared! {
    /// What never changes. `magic` and `format` keep their place in every format.
    pub struct Label {
        magic: Field<u64>,
        format: Field<u32>,
        pub is_extended: Field<bool>,
        layout: Field<u64>,
        checksum: Field<u64>,
    }
}

shared! {
    /// Where the namespace's users live. Thread and process IDs mean nothing outside it.
    pub struct World {
        pub boot: Field<u64>,
        pub pid_space: Field<u64>,
        pub file: Field<u64>,
        /// Counts the worlds so far. A process recorded in an earlier one is dead.
        pub era: Field<u32>,
    }
}

shared! {
    pub struct Header {
        pub label: Label,
        pub world: World,
        pub heap: CachePadded<Lock<Heap>>,
        pub threads: Threads,
        /// For each CPU, how often a caller has yielded it.
        pub yields: [CachePadded<Field<u32>>; 64],
    }
}

impl Label {
    fn sum(&self) -> u64 {
        digest(&[self.format.get().into(), self.is_extended.get().into(), self.layout.get()])
    }

    pub(crate) fn initialise(&self, layout: u64, is_extended: bool) {
        self.magic.put(MAGIC);
        self.format.put(FORMAT);
        self.is_extended.put(is_extended);
        self.layout.put(layout);
        self.checksum.put(self.sum());
    }

    pub(crate) fn verify(&self, layout: u64, extended: Option<bool>) -> Result<(), Cause> {
        if self.magic.get() != MAGIC {
            Err(Cause::Foreign)
        } else if self.format.get() > FORMAT {
            Err(Cause::NewerFormat { found: self.format.get(), known: FORMAT })
        } else if self.checksum.get() != self.sum() {
            Err(Cause::Damaged("its header has been overwritten"))
        } else if self.layout.get() != layout {
            Err(Cause::OtherLayout)
        } else if extended.is_some_and(|wanted| wanted != self.is_extended.get()) {
            Err(Cause::OtherMode { is_extended: self.is_extended.get() })
        } else {
            Ok(())
        }
    }
}

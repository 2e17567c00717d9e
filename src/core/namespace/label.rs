//! The first bytes of the state file, which say what it is and where it was last used.

use crate::memory::{Area, Atomic, Root, View, digest, shared};
use crate::store::Cause;

/// Raised with every change to what is stored. A release must go on reading all earlier versions.
pub const FORMAT: u32 = 3;

const MAGIC: u64 = u64::from_le_bytes(*b"sysvshim");

shared! {
    /// The first five fields keep their place in every format.
    pub struct Label {
        magic: Atomic<u64>,
        format: Atomic<u32>,
        pub is_extended: Atomic<bool>,
        layout: Atomic<u64>,
        checksum: Atomic<u64>,
        /// The file and the boot that its members belong to. These three change, and are not
        /// summed.
        pub(super) file: Atomic<u64>,
        pub(super) boot_id: Atomic<u64>,
        pub(super) boot_time: Atomic<u64>,
    }
}

impl Root for Label {
    const AREA: Area = Area::Label;
}

impl Label {
    #[inline(always)]
    pub fn of(view: View<'_>) -> &Self {
        view.root()
    }

    fn sum(&self) -> u64 {
        digest(&[self.format.load().into(), self.is_extended.load().into(), self.layout.load()])
    }

    pub(super) fn initialise(&self, layout: u64, is_extended: bool) {
        self.magic.store(MAGIC);
        self.format.store(FORMAT);
        self.is_extended.store(is_extended);
        self.layout.store(layout);
        self.checksum.store(self.sum());
    }

    pub(super) fn verify(&self, layout: u64, extended: Option<bool>) -> Result<(), Cause> {
        if self.magic.load() != MAGIC {
            Err(Cause::Foreign)
        } else if self.format.load() > FORMAT {
            Err(Cause::NewerFormat { found: self.format.load(), known: FORMAT })
        } else if self.checksum.load() != self.sum() {
            Err(Cause::Damaged("its header has been overwritten"))
        } else if extended.is_some_and(|wanted| wanted != self.is_extended.load()) {
            Err(Cause::OtherMode { is_extended: self.is_extended.load() })
        } else if self.format.load() < FORMAT {
            Err(Cause::OlderFormat)
        } else if self.layout.load() != layout {
            Err(Cause::OtherLayout)
        } else {
            Ok(())
        }
    }
}

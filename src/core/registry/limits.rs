//! The namespace's limits, with Linux's defaults.

use crate::Attempt;
use crate::journal::Field;
use crate::memory::shared;
use crate::memory::{Area, Root, View};
use crate::transaction::Transaction;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    MsgMax,
    MsgMnb,
    MsgMni,
    SemMsl,
    SemMns,
    SemOpm,
    SemMni,
    ShmMax,
    ShmAll,
    ShmMni,
    ShmRmidForced,
}

impl Limit {
    #[inline(always)]
    pub const fn default(self) -> i64 {
        match self {
            Self::MsgMax => 8192,
            Self::MsgMnb => 16384,
            Self::MsgMni | Self::SemMsl | Self::SemMni => 32000,
            Self::SemMns => 32000 * 32000,
            Self::SemOpm => 500,
            // These two are unsigned.
            Self::ShmMax | Self::ShmAll => (u64::MAX - (1 << 24)) as i64,
            Self::ShmMni => 4096,
            Self::ShmRmidForced => 0,
        }
    }
}

shared! {
    pub struct Limits {
        /// Each value exclusive-or its default, so that zeroed memory holds the defaults.
        changes: [Field<i64>; 16],
    }
}

impl Root for Limits {
    const AREA: Area = Area::Limits;
}

impl Limit {
    #[inline(always)]
    pub fn get(self, view: View) -> i64 {
        view.root::<Limits>().changes[self as usize].get() ^ self.default()
    }

    /// The caller holds the lock of the settings.
    pub fn set(self, tx: &Transaction, value: i64) -> Attempt<()> {
        tx.set(&tx.view().root::<Limits>().changes[self as usize], value ^ self.default())
    }
}

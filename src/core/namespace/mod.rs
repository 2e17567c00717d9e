//! Opening a namespace and joining it, which brings all the layers below together.

mod join;
mod label;
mod limits;
mod open;
mod remove;
mod trial;

pub use join::Membership;
pub(crate) use label::{FORMAT, Label};
pub use limits::{Limit, Limits};
pub use open::Namespace;
pub(crate) use open::find;

use crate::memory::{FIXED_SIZE, Shared, digest};
use crate::{journal, process, transaction, wait};

/// A digest of how the structures of the layers so far are laid out.
pub(crate) const LAYOUT: u64 = digest(&[
    FIXED_SIZE as u64,
    crate::memory::Area::FirstPage.start() as u64,
    Label::LAYOUT,
    journal::Entry::LAYOUT,
    process::ProcessTable::LAYOUT,
    process::Process::LAYOUT,
    process::Slot::LAYOUT,
    transaction::Heap::LAYOUT,
    transaction::Tag::LAYOUT,
    wait::Entry::LAYOUT,
]);

//! Shared memory segments.
//!
//! Each process that has a segment attached has a *holding* on it, with a count. So `shm_nattch` is
//! the sum over the holdings of the living, and it is right without any process having to say
//! goodbye. Where the attachments lie is the business of `address_space`.
//!
//! A segment's lock is taken before the registry's, which is never held over a system call of this
//! module. Detaching takes neither.
//!
//! | Module | Job |
//! |---|---|
//! | `holding` | One process's share of the attach count |
//! | `segment` | A segment's record |
//! | `common` | What all segments share |
//! | `lifetime` | Locking a segment, clearing up after the dead, and destroying it |
//! | `bytes` | Giving a segment's bytes a place, and moving them |
//! | `control` | `shmget` and `shmctl` |
//! | `reference` | Raising and lowering the attach count |
//! | `restore`, `audit` | Taking over from an older format; checking invariants |

mod audit;
mod bytes;
mod common;
mod control;
mod holding;
mod lifetime;
mod reference;
mod restore;
mod segment;

pub(crate) use audit::audit;
pub use control::{control, get};
pub(crate) use control::{each_status, fill_copy};
pub use lifetime::collect;
pub(crate) use lifetime::sweep;
pub(crate) use reference::{Admission, Reference};
pub(crate) use restore::{SavedSegment, restore};
pub(crate) use segment::Segment;

use crate::memory::{Shared, digest};
use crate::registry::Registry;

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Segment>::LAYOUT,
    Segment::LAYOUT,
    common::Common::LAYOUT,
    crate::segment_files::LAYOUT,
    holding::Holding::LAYOUT,
]);

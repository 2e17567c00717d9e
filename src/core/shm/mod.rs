//! Shared memory segments.
//!
//! A segment's bytes are a sparse file of its own. Each member that has it attached has a *holding*
//! on it, with a count. So `shm_nattch` is the sum over the holdings of the living, and is right
//! without any process having to say goodbye. Where the attachments lie is the business of their
//! process alone, which keeps them in a private table.
//!
//! | Lock | Guards | Held over |
//! |---|---|---|
//! | A segment's | Its header, its file and its list of holdings | System calls about that segment |
//! | The registry's | The [`Common`](common::Common) | No system call of this module |
//! | A process's turn | Its private table | `mmap` and `munmap`, but no wait for anyone |
//!
//! They are taken in that order. Detaching needs only the last: a holding's count is one word,
//! which only its member changes. What is left to do then, such as destroying a removed segment, is
//! done by whoever looks next.
//!
//! Each module uses only those before it:
//!
//! | Module | Job |
//! |---|---|
//! | `backing` | A segment's file |
//! | `fork` | Standing in for a child that has been forked but has not run yet |
//! | `holding` | One member's share of the attach count, and whether it still counts |
//! | `segment` | A segment's record |
//! | `common` | What all segments share: accounts, spare files, the list of the removed |
//! | `lifetime` | Locking a segment, clearing up after the dead, and destroying it |
//! | `room` | Choosing the file system for a new segment |
//! | `control` | `shmget` and `shmctl` |
//! | `pieces` | The private table |
//! | `attachments` | Keeping that table and the counts in step |
//! | `mapping`, `own`, `foreign` | `shmat`, `shmdt` and `fork`, for this process or for another |
//! | `restore`, `audit` | Taking over from an older format; checking invariants |

mod attachments;
mod audit;
mod backing;
mod common;
mod control;
mod foreign;
mod fork;
mod holding;
mod lifetime;
mod mapping;
mod own;
mod pieces;
mod restore;
mod room;
mod segment;

pub use attachments::{Placement, Rearrangement};
pub(crate) use audit::audit;
pub(crate) use control::each_status;
pub use control::{control, get};
pub use foreign::{ForeignSpace, Inherited};
pub use fork::PendingChild;
pub(crate) use lifetime::sweep;
pub use own::OwnSpace;
pub(crate) use restore::{SavedSegment, restore};
pub(crate) use segment::Segment;

use crate::memory::{Shared, digest};
use crate::registry::Registry;

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Segment>::LAYOUT,
    Segment::LAYOUT,
    common::Common::LAYOUT,
    common::Leftover::LAYOUT,
    holding::Holding::LAYOUT,
    fork::ForkRecord::LAYOUT,
]);

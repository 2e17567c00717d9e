//! Where a segment's bytes lie: in a file of the store, in the kernel's own shared memory, or in a
//! file of an overflow directory.
//!
//! | Module | Job |
//! |---|---|
//! | `kernel` | Segments in the kernel's shared memory |
//! | `source` | Mapping and copying a segment's bytes, wherever they lie |
//! | `places` | Creating, opening and deleting, for each kind of place |
//! | `pool` | What all segments share: the store's accounts, spare files, and leftovers |
//! | `backing` | One segment's record of where its bytes are |
//! | `choice` | Choosing the place |
//! | `audit` | Checking invariants |
//!
//! A segment's lock is taken before the pool's. The pool's is held over no system call of this
//! module.

mod audit;
mod backing;
mod choice;
mod kernel;
mod places;
mod pool;
mod source;

pub(crate) use audit::{audit, count_elsewhere};
pub(crate) use backing::Backing;
pub(crate) use choice::{Needs, exceeds_memory};
pub use kernel::{KERNEL_MARK, is_open as is_kernel_open};
pub(crate) use kernel::{PROBE, remove_all as remove_kernel_segments};
pub(crate) use pool::Pool;
pub use source::Source;

use crate::memory::{Shared, digest};

pub(crate) const LAYOUT: u64 = digest(&[Pool::LAYOUT, pool::Leftover::LAYOUT]);

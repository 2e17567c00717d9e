//! Every constant that decides how long to wait, each beside the workload that it pays for.
//!
//! The workloads' names are those of `make bench`.

use crate::sys::time::{MILLISECOND, Nanoseconds, SECOND};

// Noticing deaths.

/// The kernel is asked about a process at most once in this time by all who wait for it together.
/// It pays for `idle-sleepers`, where 1,000 sleepers would otherwise each ask about every holder.
pub const TICK: Nanoseconds = 50 * MILLISECOND;

/// A silent robust word is believed for this long after the kernel last confirmed it. It pays for
/// `sem-holders-300`, and keeps a death that a broken robust list hides under a second.
pub const TRUST: Nanoseconds = 950 * MILLISECOND;

/// A process whose main thread has ended counts as exiting for this long, and as alive afterwards.
/// It is the longest that `IPC_STAT` waits for the attach count of a process that is on its way out.
pub const LONGEST_EXIT: Nanoseconds = 20 * MILLISECOND;

/// A child that cannot be asked about is expected for this long after its fork.
pub const LONGEST_FORK: Nanoseconds = SECOND;

/// An orphan that has never run is believed in for this long, since its pid may have been reused.
pub const LONGEST_UNBORN: Nanoseconds = 60 * SECOND;

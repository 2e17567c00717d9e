//! System V IPC in shared memory.
//!
//! The layers, each using only those below it:
//!
//! 1. `proc` and `admin`: the /proc views and what the command-line tool needs.
//! 2. `msg`, `sem` and `shm`: Linux's semantics.
//! 3. `registry`: IDs, keys, permissions, limits and counters, written once for all three.
//! 4. `namespace`: the mapping, allocation, locks, transactions, sleeping and recovery.
//! 5. `sys`: system calls and the processor.
//!
//! The C exports sit on top, in a crate of their own. Only `admin` and the audits use the heap.

pub mod admin;
mod members;
mod memory;
pub mod msg;
pub mod namespace;
pub mod proc;
mod registry;
mod root;
pub mod sem;
pub mod shm;
pub mod store;
pub mod sys;
pub mod trace;
mod transaction;
mod waiting;

pub use registry::{Id, Key};
pub use root::{LAYOUT, reclaim};
pub use rustix::io::Errno;

pub type Result<T> = core::result::Result<T, Errno>;

/// The call did nothing. It should be made again once pending signal handlers have run.
pub const RESTART: Errno = Errno::RESTART;

/// `ENOMEM` that [`reclaim`] cannot cure, so that the call must not be made again.
pub const NO_ADDRESS_SPACE: Errno = Errno::NOBUFS;

/// The namespace holds something that no sound one can.
pub const DAMAGED: Errno = Errno::UCLEAN;

//! System V IPC in shared memory.
//!
//! Each module uses only those before it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `failure` | How a call ends |
//! | `sys` | System calls, the program's memory, the processor |
//! | `store` | Finding and opening a namespace's files |
//! | `memory` | Typed shared memory |
//! | `journal` | Fields, and the undo log through which they change |
//! | `policy` | Every constant that decides how long to wait |
//! | `process` | Who takes part, and who is alive |
//! | `caller` | A thread as it uses a namespace, and its call in progress |
//! | `transaction` | Locks, transactions and the heap |
//! | `wait` | The wait loop, and serving sleepers |
//! | `namespace` | Opening and joining |
//! | `registry` | IDs, keys, permissions and limits, written once for all three mechanisms |
//! | `segment_files` | Where a segment's bytes lie |
//! | `msg`, `sem`, `shm` | Linux's semantics |
//! | `address_space` | Where a process has which segments attached |
//! | `proc`, `exec`, `trace` | The /proc views; a process that execs; the lines of `--trace` |
//! | `run`, `layout` | Making a call; the fingerprint of all that is stored |
//! | `migration` | Bringing a namespace of an older format to the present one |
//! | `admin` | What the command-line tool needs |
//!
//! The C exports sit on top, in a crate of their own. Only `admin` and the audits use Rust's heap.

pub mod address_space;
pub mod admin;
mod caller;
pub mod exec;
mod failure;
mod journal;
mod layout;
mod memory;
pub mod migration;
pub mod msg;
mod namespace;
mod policy;
pub mod proc;
mod process;
mod registry;
mod run;
pub mod segment_files;
pub mod sem;
pub mod shm;
pub mod store;
pub mod sys;
pub mod trace;
mod transaction;
mod wait;

pub use caller::{Call, Caller, Gate, Phase};
use failure::damaged;
pub use failure::{Attempt, Done, Failure, refuse};
pub use layout::LAYOUT;
pub use memory::View;
pub use namespace::{Membership, Namespace};
pub use process::PendingChild;
pub use registry::{Id, Key};
pub use run::{Thread, run, run_at_once};
pub use rustix::io::Errno;

/// The result of a system call, or of a whole System V call.
pub type Result<T> = core::result::Result<T, Errno>;

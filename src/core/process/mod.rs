//! The processes and threads that use a namespace, and whether they are alive.
//!
//! A process gets a [`Process`] record at its first call, and each of its calling threads gets a
//! [`Slot`]. Locks and waits name a slot. Undo adjustments, attachments and forks name a record.
//!
//! No process says goodbye, because any of them may be killed. Whoever depends on another process
//! asks [`Observer::liveness`], which is the only function that decides.
//!
//! | File | Job |
//! |---|---|
//! | `record` | A process's record, and the stages that it goes through |
//! | `thread`, `wait_slot` | A thread's slot, and the part of it through which a sleeper is served |
//! | `table` | The table of records and slots |
//! | `lease`, `exec` | The file locks that show life to other PID namespaces |
//! | `liveness` | Deciding whether a process is alive, exiting or dead |
//! | `recovery` | Finishing the transaction of a dead thread |
//! | `claim` | Taking a record and a slot, and giving them up |
//! | `fork` | The record of a child that has not run yet |

mod claim;
mod exec;
mod fork;
mod lease;
mod liveness;
mod record;
mod recovery;
mod table;
mod thread;
mod wait_slot;

pub(crate) use claim::{Arming, Claim, ProcessClaim, SavedOwner};
pub(crate) use fork::Forking;
pub use fork::PendingChild;
pub use liveness::Observer;
pub(crate) use liveness::{Liveness, Scope};
pub(crate) use record::{Process, ProcessId, Tick};
pub(crate) use table::{PER_PAGE, ProcessTable, RESERVED};
pub(crate) use thread::{Slot, ThreadId};
pub(crate) use wait_slot::{Outcome, WaitSlot};

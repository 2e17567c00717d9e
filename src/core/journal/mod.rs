//! Fields, and the undo log through which alone they change.
//!
//! Before a thread changes a field it writes the old value into its journal, which is in shared
//! memory. It commits by emptying the journal, and only then releases its locks. A survivor that
//! wants one of a dead thread's locks first rolls that journal back. Rolling back can itself be
//! killed and repeated.
//!
//! A store that threads see without a lock cannot be taken back. It must be the last of its
//! transaction, and counts as the commit: see [`Log::publish`].

mod field;
mod list;
mod log;

pub use field::{Buffer, Change, Field, Link};
pub use list::Next;
pub use log::{Entry, Journal, Log, ShortLog};

//! Finding and opening a namespace's files. What they hold is the business of the layers above.
//!
//! ```text
//! DIRECTORY/            the namespace; for a name, /dev/shm/sysvshim-UID/NAME
//!   store/              only the owner, or its group, may list it
//!     TICKET/           0777, named by 128 random bits
//!       state, ...      01666
//!       overflow.N      a link to a directory on another file system
//! ```
//!
//! Knowing the ticket is what grants access. The owner learns it by listing `store`, and a process
//! keeps or inherits it when it drops to another uid. A namespace made again gets a new ticket, so
//! the users of a deleted one never touch its successor's files.
//!
//! A call may have very little stack, so a whole path is put together only for one system call.

mod cause;
mod cautious;
mod directory;
mod files;
mod found;
pub mod location;
mod overflow;
mod ticket;
mod trust;
pub mod unshared;

pub use cause::{Cause, failed_to};
pub(crate) use cautious::cautiously;
pub use directory::Directory;
pub use files::Files;
pub use found::{Found, Status};
pub use location::{HOME_PREFIX, Request};
pub use overflow::{Area, Demand, sweep_overflow};
pub use ticket::{Binding, Ticket};
pub use trust::Absence;

type Result<T> = core::result::Result<T, Cause>;

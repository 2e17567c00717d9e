//! Sleeping and being served. `docs/architecture.md` draws the protocol.
//!
//! A call that cannot proceed adds an entry to the object's list of sleepers, and sleeps on its own
//! slot. A waker finds the entry under the object's lock, and commits by giving it an outcome.
//!
//! A waker can be killed between its change and the wake-up. So before it changes anything, it
//! alerts the first few sleepers, which then look at the object for themselves within half a
//! second. A sleeper that nobody has alerted need not poll, and costs no CPU.

mod entry;
mod sleep;
mod sleepers;
mod waiter;

pub use entry::Entry;
pub use sleep::Holders;
pub use sleepers::{Sleepers, Step};
pub use waiter::Waiter;

//! Waiting, for `semop`, `msgsnd` and `msgrcv` alike. `docs/architecture.md` draws the protocol.
//!
//! A call that cannot proceed spins briefly, adds an entry to its object's wait queue, yields a few
//! times, and sleeps on its own slot. A waker finds the entry under the object's lock, and commits by
//! giving it an outcome.
//!
//! Any waker can be killed or stopped before its wake-up. So no sleeper relies on anybody else: each
//! looks at its object for itself at least once a second. `policy.rs` has all the constants.
//!
//! | File | Job |
//! |---|---|
//! | `entry` | One wait, as its queue records it |
//! | `waiter` | A sleeper as a waker sees it |
//! | `queue` | The sleepers of one object, in order |
//! | `holders` | The processes whose death a sleeper watches for |
//! | `linger` | Spinning and yielding |
//! | `until` | The wait loop |

mod entry;
mod holders;
mod linger;
mod queue;
mod until;
mod waiter;

pub use entry::Entry;
pub use holders::Holders;
pub use queue::{Step, WaitQueue};
pub use until::{Request, until};
pub use waiter::Waiter;

//! Semaphore sets.
//!
//! One lock guards a whole set. A call applies its operations one by one inside a transaction, and
//! rolls back if one cannot proceed, which is what makes an array atomic. Its commit point is the
//! end of that transaction.
//!
//! As on Linux, a waker performs the operations of the sleepers that its change lets proceed. Nobody
//! applies a process's adjustments when it dies. Instead each call first *catches up* on the
//! semaphores that it names: it undoes for the dead, and finishes for a waker that was killed.
//!
//! | File | Job |
//! |---|---|
//! | `operation` | One `sembuf`, and the values at which it can proceed |
//! | `adjustments` | The `SEM_UNDO` records of one semaphore |
//! | `set` | A set's shared state |
//! | `perform` | Applying an array of operations |
//! | `update` | Serving the sleepers after a change |
//! | `undo` | Catching up |
//! | `wait`, `operate` | `semop` and `semtimedop` |
//! | `alone` | The same without their cost, where no other process is involved |
//! | `control` | `semget` and `semctl` |
//! | `restore`, `audit` | Taking over from an older format, and checking invariants |

mod adjustments;
mod alone;
mod audit;
mod control;
mod operate;
mod operation;
mod perform;
mod restore;
mod set;
mod undo;
mod update;
mod wait;

pub use alone::operate_alone;
pub(crate) use audit::audit;
pub use control::{control, get};
pub use operate::operate;
pub(crate) use operation::blocking_operation;
pub(crate) use restore::{SavedAdjustment, SavedSet, restore};
pub(crate) use set::Set;
pub use undo::exit_sem;
pub(crate) use undo::may_have_adjustments;

use crate::memory::{Shared, digest};
use crate::registry::Registry;

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Set>::LAYOUT,
    Set::LAYOUT,
    set::Activity::LAYOUT,
    set::SetActivity::LAYOUT,
]);

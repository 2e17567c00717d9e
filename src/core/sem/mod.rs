//! Semaphore sets.
//!
//! One lock guards a whole set. A call applies its operations one by one inside a transaction, and
//! rolls back if one cannot proceed: that is what makes an array atomic. Its commit point is the
//! end of that transaction.
//!
//! Nothing records that sleepers are still to be served, or that a holder has died. Instead every
//! call first *catches up* on the semaphores that it names: it serves whoever can proceed there,
//! and applies the adjustments of the dead. So it finishes for a killed waker without knowing.

mod audit;
mod control;
mod convoy;
mod operate;
mod operation;
mod restore;
mod serve;
mod set;
mod undo;
mod wait;

pub(crate) use audit::audit;
pub use control::{control, get};
pub use operate::operate;
pub(crate) use operation::obstacle_of;
pub(crate) use restore::{SavedAdjustment, SavedSet, restore};
pub(crate) use set::Set;
pub(crate) use undo::{Adjustment, may_have_adjustments};

use crate::memory::{Shared, digest};
use crate::registry::Registry;

pub(crate) const LAYOUT: u64 = digest(&[
    Registry::<Set>::LAYOUT,
    Set::LAYOUT,
    Adjustment::LAYOUT,
    set::SetWaits::LAYOUT,
    set::Waits::LAYOUT,
]);

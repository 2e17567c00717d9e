//! Changes that survive a death.

pub(crate) mod heap;
pub(crate) mod journal;
pub(crate) mod lock;
pub(crate) mod paged;

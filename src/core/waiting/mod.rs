//! Sleeping and being served.

pub(crate) mod gate;
pub(crate) mod pace;
pub(crate) mod seat;
pub(crate) mod sleepers;
pub(crate) mod wait;

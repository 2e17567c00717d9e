//! Who takes part, and who has died.

pub(crate) mod caller;
pub(crate) mod owner;
pub(crate) mod thread;

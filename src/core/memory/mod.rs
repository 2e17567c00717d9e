//! Typed shared memory.

pub(crate) mod field;
pub(crate) mod header;
pub(crate) mod list;
pub(crate) mod view;

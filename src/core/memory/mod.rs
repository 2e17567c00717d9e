//! Typed shared memory: the state file in this process's address space, and what may live in it.

mod layout;
mod shared;
mod view;
mod windows;

pub(crate) use layout::{Area, FIXED_SIZE, GRANULE};
pub(crate) use shared::{
    AnyWord, Atomic, Line, Offset, Root, Shared, Storage, Word, cast, digest, shared, word,
};
pub use view::{Mapping, View};
pub(crate) use view::{file_identity, size_new_file};

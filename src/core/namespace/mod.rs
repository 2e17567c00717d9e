//! The namespace layer: shared memory that no process can break by dying.
//!
//! It offers typed offsets, an allocator, locks, transactions and sleeping, and knows nothing of
//! System V. Start with `journal`, which explains how every change survives a kill.

mod open;

pub use crate::members::caller::Caller;
pub(crate) use crate::members::owner::Owner;
pub(crate) use crate::members::thread::{Thread, ThreadId};
pub(crate) use crate::memory::field::{
    Change, Field, GRANULE, Link, Offset, Shared, Word, cast, digest, shared, word,
};
pub(crate) use crate::memory::header::FORMAT;
pub use crate::memory::view::View;
pub use crate::store::{Cause, location};
pub(crate) use crate::transaction::heap::TAG;
pub(crate) use crate::transaction::lock::{Guard, Lock, RawLock};
pub(crate) use crate::transaction::paged::Paged;
pub use crate::waiting::gate::{Gate, Phase};
pub(crate) use crate::waiting::pace::Linger;
pub(crate) use crate::waiting::seat::{Outcome, Parcel};
pub(crate) use crate::waiting::sleepers::{Sleepers, Step, Waiting};
pub(crate) use crate::waiting::wait::WaitLimit;
pub use open::Namespace;
pub(crate) use open::find;

/// A digest of how this layer's structures are laid out.
pub(crate) const LAYOUT: u64 = digest(&[
    crate::memory::header::FIXED_SIZE as u64,
    crate::memory::header::Header::LAYOUT,
    crate::transaction::heap::Tag::LAYOUT,
    Thread::LAYOUT,
    Parcel::LAYOUT,
    crate::waiting::sleepers::Sleeper::LAYOUT,
]);

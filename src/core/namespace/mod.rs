//! The namespace layer: shared memory that no process can break by dying.
//!
//! It offers typed offsets, an allocator, locks, transactions and sleeping, and knows nothing of
//! System V. Start with `journal`, which explains how every change survives a kill.

mod caller;
mod field;
mod gate;
mod header;
mod heap;
mod journal;
mod list;
mod lock;
mod open;
mod owner;
mod pace;
mod paged;
mod seat;
mod sleepers;
mod thread;
mod view;
mod wait;

pub use crate::store::{Cause, location};
pub use caller::Caller;
pub(crate) use field::{
    Change, Field, GRANULE, Link, Offset, Shared, Word, cast, digest, shared, word,
};
pub use gate::{Gate, Phase};
pub(crate) use header::FORMAT;
pub(crate) use heap::TAG;
pub(crate) use lock::{Guard, Lock, RawLock};
pub use open::Namespace;
pub(crate) use open::find;
pub(crate) use owner::Owner;
pub(crate) use pace::Linger;
pub(crate) use paged::Paged;
pub(crate) use seat::{Outcome, Parcel};
pub(crate) use sleepers::{Sleepers, Step, Waiting};
pub(crate) use thread::{Thread, ThreadId};
pub use view::View;
pub(crate) use wait::WaitLimit;

/// A digest of how this layer's structures are laid out.
pub(crate) const LAYOUT: u64 = digest(&[
    header::FIXED_SIZE as u64,
    header::Header::LAYOUT,
    heap::Tag::LAYOUT,
    Thread::LAYOUT,
    Parcel::LAYOUT,
    sleepers::Sleeper::LAYOUT,
]);

//! The values that transactions change.

use crate::Attempt;
use crate::memory::{AnyWord, Atomic, Offset, Shared, View, Word, shared};
use crate::sys::user::Bytes;
use core::sync::atomic::AtomicU8;

/// Anybody may read it. Only a [`Log`](super::Log) can write it.
#[repr(transparent)]
pub struct Field<T: Word>(pub(super) Atomic<T>);

#[allow(unsafe_code)]
// SAFETY: it adds nothing to the word that it wraps.
unsafe impl<T: Word> Shared for Field<T> {
    const LAYOUT: u64 = Atomic::<T>::LAYOUT;
}

/// A pointer that is stored in the namespace.
pub type Link<T> = Field<Option<Offset<T>>>;

/// A change that has not been made yet.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub(super) word: AnyWord<'a>,
    pub(super) old: u64,
    pub(super) new: u64,
}

impl<'a> Change<'a> {
    #[inline(always)]
    pub fn of<T: Word>(atomic: &'a Atomic<T>, change: impl FnOnce(T) -> T) -> Self {
        let old = atomic.untyped().read();
        Self { word: atomic.untyped(), old, new: change(T::unpack(old)).pack() }
    }

    #[inline(always)]
    pub fn is_needless(self) -> bool {
        self.old == self.new
    }
}

impl<T: Word> Field<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        self.0.load()
    }

    #[inline(always)]
    pub fn change(&self, change: impl FnOnce(T) -> T) -> Change<'_> {
        Change::of(&self.0, change)
    }
}

#[cfg(feature = "single-counter")]
impl Field<i64> {
    pub fn add_atomically(&self, amount: i64) {
        while !{
            let old = self.get();
            self.0.replace(old, old + amount)
        } {}
    }
}

impl<'n> View<'n> {
    #[inline(always)]
    pub fn follow<T: Shared>(self, link: &Link<T>) -> Attempt<Option<&'n T>> {
        link.get().map(|offset| self.get(offset)).transpose()
    }

    /// The `count` values that `link` points to, or none if it is null.
    #[inline(always)]
    pub fn array<T: Shared>(self, link: &Link<T>, count: u32) -> Attempt<&'n [T]> {
        let Some(offset) = link.get() else { return Ok(&[]) };
        self.slice_at(offset.bytes(), count as usize)
    }
}

shared! {
    /// A block of bytes that a thread keeps from one call to the next.
    pub struct Buffer {
        pub block: Link<AtomicU8>,
        pub length: Field<u32>,
    }
}

impl Buffer {
    pub fn bytes<'n>(&self, view: View<'n>) -> Attempt<&'n Bytes> {
        view.array(&self.block, self.length.get())
    }
}

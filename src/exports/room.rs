//! Statics that are filled at run time, without the heap.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

/// Room in a static for a value that one thread writes once.
pub struct Room<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: the value is written once, before any reference to it exists, and then only shared.
unsafe impl<T: Sync> Sync for Room<T> {}

impl<T> Room<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    /// # Safety
    /// No reference to an earlier value may exist, and no other thread may be filling it.
    pub unsafe fn fill(&'static self, value: T) -> &'static T {
        // SAFETY: the caller has sole access.
        unsafe { (*self.0.get()).write(value) }
    }
}

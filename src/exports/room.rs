//! Statics that are filled at run time, without the heap.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use sysvshim_core::sys::turn::Turn;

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
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn fill(&'static self, value: T) -> &'static mut T {
        // SAFETY: the caller has sole access.
        unsafe { (*self.0.get()).write(value) }
    }
}

/// Like std's, except that a child which is forked halfway does the work itself rather than hang.
pub struct Once {
    is_done: AtomicBool,
    turn: Turn,
}

impl Once {
    pub const fn new() -> Self {
        Self { is_done: AtomicBool::new(false), turn: Turn::new() }
    }

    pub fn run(&self, work: impl FnOnce()) {
        let is_needed = || !self.is_done.load(SeqCst);
        if let Some(_turn) = is_needed().then(|| self.turn.take())
            && is_needed()
        {
            work();
            self.is_done.store(true, SeqCst);
        }
    }
}

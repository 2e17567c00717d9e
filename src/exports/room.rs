//! Statics that are filled at run time, without the heap.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicI32, Ordering::SeqCst};
use sysvshim_core::sys::futex::nap;
use sysvshim_core::sys::time::MICROSECOND;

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
    /// Zero, the pid of the process that is at work, or [`Self::DONE`].
    state: AtomicI32,
}

impl Once {
    const DONE: i32 = -1;

    pub const fn new() -> Self {
        Self { state: AtomicI32::new(0) }
    }

    pub fn run(&self, work: impl FnOnce()) {
        loop {
            let state = self.state.load(SeqCst);
            if state == Self::DONE {
                return;
            }
            let pid = rustix::process::getpid().as_raw_pid();
            if state != pid && self.state.compare_exchange(state, pid, SeqCst, SeqCst).is_ok() {
                work();
                return self.state.store(Self::DONE, SeqCst);
            }
            nap(50 * MICROSECOND);
        }
    }
}

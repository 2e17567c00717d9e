//! How signal handlers and other threads interrupt a call.
#![allow(unsafe_code)]

use crate::process::WaitSlot;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, compiler_fence};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Outside,
    /// In a call, perhaps with a lock.
    Inside,
    /// In a call, in the kernel, with no lock.
    Asleep,
}

/// One thread's state, shared with its own signal handlers. All zeroes is a thread outside a call.
#[derive(Default)]
pub struct Gate {
    phase: AtomicU8,
    is_signalled: AtomicBool,
    is_cancelled: AtomicBool,
    /// Where the thread sleeps, in a namespace that stays mapped for good.
    wait: AtomicPtr<WaitSlot>,
    /// A `fn()`, or null.
    on_sleep: AtomicPtr<()>,
}

impl Gate {
    #[inline(always)]
    pub fn phase(&self) -> Phase {
        match self.phase.load(Relaxed) {
            0 => Phase::Outside,
            1 => Phase::Inside,
            _ => Phase::Asleep,
        }
    }

    /// The fences keep the call's own loads and stores on their side of the change.
    #[inline(always)]
    pub fn move_to(&self, phase: Phase) {
        compiler_fence(SeqCst);
        self.phase.store(phase as u8, Relaxed);
        compiler_fence(SeqCst);
    }

    /// Has `notify` called once, with no lock held, when the thread next sleeps in a call.
    pub fn on_sleep(&self, notify: Option<fn()>) {
        self.on_sleep.store(notify.map_or(core::ptr::null_mut(), |it| it as *mut ()), Relaxed);
    }

    pub(crate) fn note_sleep(&self) {
        let notify = self.on_sleep.load(Relaxed);
        if !notify.is_null() {
            self.on_sleep(None);
            // SAFETY: `on_sleep` stores nothing but such functions.
            unsafe { core::mem::transmute::<*mut (), fn()>(notify)() };
        }
    }

    pub(crate) fn connect(&self, wait: &'static WaitSlot) {
        self.wait.store(core::ptr::from_ref(wait).cast_mut(), SeqCst);
    }

    fn wake(&self) {
        // SAFETY: `connect` stores only references that are valid for ever.
        if let Some(wait) = unsafe { self.wait.load(SeqCst).as_ref() } {
            wait.wake();
        }
    }

    /// Records that a handler waits for the call to end. A sleep about to begin returns at once.
    pub fn signal(&self) {
        self.is_signalled.store(true, SeqCst);
        self.wake();
    }

    #[inline(always)]
    pub fn is_signalled(&self) -> bool {
        self.is_signalled.load(Relaxed)
    }

    pub fn clear_signal(&self) {
        self.is_signalled.store(false, SeqCst);
    }

    /// Makes a call that is a cancellation point stop waiting.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, SeqCst);
        self.wake();
    }

    #[inline(always)]
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    pub fn clear_cancel(&self) {
        self.is_cancelled.store(false, SeqCst);
    }
}

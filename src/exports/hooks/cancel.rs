//! `pthread_cancel` of a thread that is blocked in `msgsnd` or `msgrcv`.
//!
//! The blocked call is asked to withdraw, and the request is then acted on between two attempts.
//! So cancellation never strikes inside a call, and a message already handed over is not lost.

use crate::thread::Local;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use libc::{c_int, pthread_t};
use sysvshim_core::namespace::Gate;

/// How many requests have been announced to their thread but not yet made to libc.
static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn pthread_testcancel();
}

hooks! {
    fn pthread_cancel(thread: pthread_t) -> c_int = |next| {
        let own = libc::pthread_self();
        if thread == own || thread == 0 {
            return next(thread);
        }
        // Every thread's block lies at the same distance from its descriptor. The announcement
        // comes first because a detached thread may be gone as soon as it is cancelled.
        let distance = thread.wrapping_sub(own) as usize;
        let gate = (&raw const Local::own().gate).wrapping_byte_add(distance);
        IN_FLIGHT.fetch_add(1, SeqCst);
        (*gate).cancel();
        let result = next(thread);
        IN_FLIGHT.fetch_sub(1, SeqCst);
        result
    };
}

pub fn forked() {
    if IN_FLIGHT.load(SeqCst) != 0 {
        IN_FLIGHT.store(0, SeqCst);
    }
}

/// Ends the thread if it has been cancelled and allows that.
#[inline(always)]
pub fn act_on_request(gate: &Gate) {
    if gate.is_cancelled() {
        acknowledge(gate);
    }
    // SAFETY: the frames that this may unwind have no landing pads and nothing to drop.
    unsafe { pthread_testcancel() }
}

/// The announcement must stand until libc knows, or the thread would go back to sleep.
#[cold]
fn acknowledge(gate: &Gate) {
    gate.clear_cancel();
    if IN_FLIGHT.load(SeqCst) != 0 {
        gate.cancel();
        rustix::thread::sched_yield();
    }
}

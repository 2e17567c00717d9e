//! Acting on `pthread_cancel`, between calls and never inside one.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use sysvshim_core::namespace::Gate;

/// How many requests have been announced to their thread but not yet made to libc.
pub static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn pthread_testcancel();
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

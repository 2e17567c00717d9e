//! `pthread_cancel` of a thread that is blocked in `msgsnd` or `msgrcv`.
//!
//! The blocked call is asked to withdraw, and the request is then acted on between two attempts.
//! So cancellation never strikes inside a call, and a message already handed over is not lost.

use crate::call::cancel::IN_FLIGHT;
use crate::signals;
use core::sync::atomic::Ordering::SeqCst;
use libc::{c_int, pthread_t};

hooks! {
    fn pthread_cancel(thread: pthread_t) -> c_int = |next| {
        let own = libc::pthread_self();
        if thread == own || thread == 0 {
            return next(thread);
        }
        // Every thread's block lies at the same distance from its descriptor. The announcement
        // comes first because a detached thread may be gone as soon as it is cancelled.
        let distance = thread.wrapping_sub(own) as usize;
        let gate = core::ptr::from_ref(signals::gate()).wrapping_byte_add(distance);
        IN_FLIGHT.fetch_add(1, SeqCst);
        (*gate).cancel();
        let result = next(thread);
        IN_FLIGHT.fetch_sub(1, SeqCst);
        result
    };
}

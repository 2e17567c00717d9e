//! Thread cancellation. Until a program uses it, calls spend no time on it.

use crate::call::{self, cancel};
use libc::c_int;

hooks! {
    fn pthread_cancel(thread: usize) -> c_int = |next| {
        // SAFETY: the program has passed this thread to `pthread_cancel`.
        unsafe { call::cancel_thread(thread, || next.call()) }
    };
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int = |next| {
        call::note_cancel_state(state);
        next.call()
    };
    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int = |next| {
        if kind == cancel::ASYNCHRONOUS {
            call::expect_asynchronous_cancellation();
        }
        next.call()
    };
}

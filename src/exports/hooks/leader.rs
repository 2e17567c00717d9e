//! A main thread that ends alone, while the process lives on in its other threads.

use crate::call::{Cancellation, call, process};
use libc::{c_int, c_void};
use sysvshim_core::exec::announce_leader_exit;

hooks! {
    fn pthread_exit(value: *mut c_void) -> () = |next| {
        announce();
        next.call();
    };
    fn thrd_exit(status: c_int) -> () = |next| {
        announce();
        next.call();
    };
}

/// Tells observers, who would otherwise take the thread's end for that of the process.
fn announce() {
    if process::is_member() && rustix::thread::gettid() == rustix::process::getpid() {
        let _ = call(Cancellation::NoPoint, announce_leader_exit);
    }
}

//! The calls that change the root directory, after which the namespace's files are out of reach.

use crate::call::{Cancellation, call, process};
use libc::{c_char, c_int};

hooks! {
    fn chroot[libc::SYS_chroot](path: *const c_char) -> c_int = |next| {
        prepare();
        next.call()
    };
    fn pivot_root[libc::SYS_pivot_root](new: *const c_char, old: *const c_char) -> c_int = |next| {
        prepare();
        next.call()
    };
}

/// This also makes a forked child a member, while it can still take a lease.
fn prepare() {
    crate::trace::prepare_to_lose_file();
    if process::open_namespace().is_some() {
        let _ = call(Cancellation::NoPoint, |call| call.briefly(|it| it.prepare_to_lose_files()));
    }
}

//! The calls that change the root directory, after which the namespace's files are out of reach.

use crate::call::{Cancellation, call, process};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use libc::{c_char, c_int};

static HAS_CHANGED: AtomicBool = AtomicBool::new(false);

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

/// Whether the process may see other files than those that it was started among.
pub(super) fn has_changed() -> bool {
    HAS_CHANGED.load(Relaxed)
}

pub(super) fn note_change() {
    HAS_CHANGED.store(true, Relaxed);
}

/// This also makes a forked child a member, while it can still take a lease.
fn prepare() {
    note_change();
    crate::trace::prepare_to_lose_file();
    if process::open_namespace().is_some() {
        let _ = call(Cancellation::NoPoint, |call| call.briefly(|it| it.prepare_to_lose_files()));
    }
}

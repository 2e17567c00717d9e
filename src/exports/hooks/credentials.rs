//! The calls that change who a process is. Threads cache their credentials until one is made.

use crate::call::process::{credentials_changed, user_changed};
use crate::clib::for_c;
use crate::isolation;
use core::sync::atomic::Ordering::Relaxed;
use libc::{c_char, c_int, c_void, gid_t, size_t, uid_t};
use sysvshim_core::store::unshared::own_ipc_space;
use sysvshim_core::sys::identity::{FSGID_DIFFERS, mapping};

hooks! {
    fn setuid[libc::SYS_setuid] | seteuid(uid: uid_t) -> c_int = |next| changing_user(|| next.call());
    fn setreuid[libc::SYS_setreuid](real: uid_t, effective: uid_t) -> c_int = |next| {
        changing_user(|| next.call())
    };
    fn setresuid[libc::SYS_setresuid](real: uid_t, effective: uid_t, saved: uid_t) -> c_int = |next| {
        changing_user(|| next.call())
    };
    fn setgid[libc::SYS_setgid] | setegid(gid: gid_t) -> c_int = |next| changing(|| next.call());
    fn setregid[libc::SYS_setregid](real: gid_t, effective: gid_t) -> c_int = |next| {
        changing(|| next.call())
    };
    fn setresgid[libc::SYS_setresgid](real: gid_t, effective: gid_t, saved: gid_t) -> c_int = |next| {
        changing(|| next.call())
    };
    fn setfsgid[libc::SYS_setfsgid](gid: gid_t) -> c_int = |next| {
        FSGID_DIFFERS.store(true, Relaxed);
        changing(|| next.call())
    };
    fn setgroups[libc::SYS_setgroups](count: size_t, groups: *const gid_t) -> c_int = |next| {
        changing(|| next.call())
    };
    fn initgroups(user: *const c_char, group: gid_t) -> c_int = |next| {
        changing(|| next.call())
    };
    fn capset[libc::SYS_capset](header: *mut c_void, data: *const c_void) -> c_int = |next| {
        changing(|| next.call())
    };
    fn setns[libc::SYS_setns](descriptor: c_int, kind: c_int) -> c_int = |next| changing(|| {
        let left = own_ipc_space();
        crate::hooks::root::note_change();
        if next.call() != 0 {
            return -1;
        }
        let is_asked_for = kind & libc::CLONE_NEWIPC != 0;
        if is_asked_for || own_ipc_space() != left {
            crate::hooks::unshare::apply_adjustments();
        }
        for_c(isolation::joined(left, is_asked_for).map(|()| 0))
    });
}

/// Caches are dropped beforehand too, for a signal handler that runs as the change returns.
pub(super) fn changing(change: impl FnOnce() -> c_int) -> c_int {
    credentials_changed();
    let result = change();
    mapping::forget();
    credentials_changed();
    result
}

fn changing_user(change: impl FnOnce() -> c_int) -> c_int {
    isolation::pin();
    crate::trace::prepare_to_lose_file();
    let result = changing(change);
    user_changed();
    result
}

//! The calls that change who a process is. Threads cache their credentials until one is made.

use crate::call::process::{credentials_changed, remember_namespace};
use core::sync::atomic::Ordering::Relaxed;
use libc::{c_char, c_int, c_long, c_void, gid_t, size_t, uid_t};
use sysvshim_core::sys::credentials::FSGID_DIFFERS;

hooks! {
    fn setuid | seteuid(uid: uid_t) -> c_int = |next| changing_user(|| next(uid));
    fn setreuid(real: uid_t, effective: uid_t) -> c_int = |next| {
        changing_user(|| next(real, effective))
    };
    fn setresuid(real: uid_t, effective: uid_t, saved: uid_t) -> c_int = |next| {
        changing_user(|| next(real, effective, saved))
    };
    fn setgid | setegid(gid: gid_t) -> c_int = |next| changed(next(gid));
    fn setregid(real: gid_t, effective: gid_t) -> c_int = |next| changed(next(real, effective));
    fn setresgid(real: gid_t, effective: gid_t, saved: gid_t) -> c_int = |next| {
        changed(next(real, effective, saved))
    };
    fn setfsgid(gid: gid_t) -> c_int = |next| changing_fsgid(|| next(gid));
    fn setgroups(count: size_t, groups: *const gid_t) -> c_int = |next| {
        changed(next(count, groups))
    };
    fn initgroups(user: *const c_char, group: gid_t) -> c_int = |next| changed(next(user, group));
    fn capset(header: *mut c_void, data: *const c_void) -> c_int = |next| {
        changed(next(header, data))
    };
    fn unshare(flags: c_int) -> c_int = |next| changed(next(flags));
    fn setns(descriptor: c_int, kind: c_int) -> c_int = |next| changed(next(descriptor, kind));
}

fn changed<R>(result: R) -> R {
    credentials_changed();
    result
}

fn changing_user<R>(change: impl FnOnce() -> R) -> R {
    remember_namespace();
    changed(change())
}

fn changing_fsgid<R>(change: impl FnOnce() -> R) -> R {
    FSGID_DIFFERS.store(true, Relaxed);
    changed(change())
}

/// Makes a raw system call with the same care as its wrapper above.
#[inline]
pub fn by_number(number: c_long, call: impl FnOnce() -> c_long) -> c_long {
    use libc::*;
    #[allow(non_upper_case_globals)]
    match number {
        SYS_setuid | SYS_setreuid | SYS_setresuid => changing_user(call),
        SYS_setfsgid => changing_fsgid(call),
        SYS_setgid | SYS_setregid | SYS_setresgid | SYS_setgroups | SYS_capset | SYS_unshare
        | SYS_setns => changed(call()),
        _ => call(),
    }
}

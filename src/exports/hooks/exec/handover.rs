//! Carrying a process's undo adjustments over an exec.
//!
//! The new program inherits a descriptor that shows other PID namespaces that the process lives.
//! `SYSVSHIM_EXEC=DESCRIPTOR:PID` names it. If that program is preloaded too, it joins the
//! namespace at once, so that its death is again seen without a system call, and closes the
//! descriptor.

use crate::call::{Cancellation, call, process};
use crate::clib::environment::{environment, variable};
use crate::clib::{errno, set_errno};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Acquire};
use libc::c_int;
use rustix::fd::BorrowedFd;
use sysvshim_core::exec::{announce, complete, retract};
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::text::{Text, parse};

const VARIABLE: &str = "SYSVSHIM_EXEC";

/// One exec can pass through several hooks.
static IS_ANNOUNCED: AtomicBool = AtomicBool::new(false);

/// Calls `exec` with the entry, if any, that the new program's environment needs.
pub fn around(exec: &dyn Fn(Option<&CStr>) -> c_int) -> c_int {
    if !process::is_member() || IS_ANNOUNCED.swap(true, AcqRel) {
        return exec(None);
    }
    let take_lock = |call: &mut _| Ok(announce(call)?.map(|lock| lock.map(File::into_raw)));
    let lock = call(Cancellation::NoPoint, take_lock).ok().flatten();
    let entry = lock.map(|lock| {
        Text::<48>::format(format_args!("{VARIABLE}={lock}:{}", process::pid().number))
    });
    let (result, failure) = (exec(entry.as_ref().map(Text::as_c_str)), errno());
    // SAFETY: the descriptor is ours.
    lock.inspect(|&lock| unsafe { rustix::io::close(lock) });
    let _ = call(Cancellation::NoPoint, retract);
    IS_ANNOUNCED.swap(false, AcqRel);
    set_errno(failure);
    result
}

/// A child that is forked during another thread's exec has announced nothing.
pub fn forked() {
    let _ = IS_ANNOUNCED.fetch_update(AcqRel, Acquire, |it| it.then_some(false));
}

/// Runs when the library is loaded. The variable stays, and means nothing to any other process.
pub fn arrive() {
    // SAFETY: the environment is a valid list.
    let value = unsafe { variable(environment(), VARIABLE) }.unwrap_or_default();
    let mut numbers = value.split(|&byte| byte == b':').map(parse::<i32>);
    if let (Some(Some(lock @ 0..)), Some(Some(pid))) = (numbers.next(), numbers.next())
        && pid == rustix::process::getpid().as_raw_pid()
    {
        // SAFETY: it is only passed to the kernel, which refuses one that is not open.
        let descriptor = unsafe { BorrowedFd::borrow_raw(lock) };
        if rustix::io::fcntl_getfd(descriptor).is_ok()
            && call(Cancellation::NoPoint, |call| complete(call, descriptor)) == Ok(true)
        {
            // SAFETY: it is the one that we opened before the exec.
            unsafe { rustix::io::close(lock) };
        }
    }
}

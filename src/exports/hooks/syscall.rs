//! libc's `syscall()`, through which a program could reach the kernel past every other hook.

use super::table::RawCall;
use crate::{clib, functions};
use libc::c_long;

hooks! {
    // It is variadic. Arguments that were not passed are garbage, as they are for libc's.
    fn syscall(
        number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize
    ) -> c_long = |next| {
        // SAFETY: the program vouches for its arguments, and a hook for any that it replaces.
        unsafe {
            let make = |[a, b, c, d, e, f]: [usize; 6]| next.call_with(number, a, b, c, d, e, f);
            route(&RawCall::new(number, [a, b, c, d, e, f], &make))
        }
    };
}

/// # Safety
/// The call's arguments must suit it.
#[inline]
unsafe fn route(call: &RawCall) -> c_long {
    let is_own_fork = call.number == libc::SYS_clone && clib::is_own_fork(call.arguments);
    // SAFETY: passed on to the caller.
    unsafe {
        functions::by_number(call.number, call.arguments)
            .or_else(|| super::by_number(call))
            .or_else(|| super::sigaction::raw_sigaction(call))
            .or_else(|| if is_own_fork { None } else { super::unshare::raw_clone(call) })
            .unwrap_or_else(|| call.pass_on())
    }
}

//! libc's `syscall()`, through which a program could reach the kernel past every other hook.

use super::table::RawCall;
use crate::functions;
use libc::{c_int, c_long};

hooks! {
    // It is variadic. Arguments that were not passed are garbage, as they are for libc's.
    fn syscall(
        number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize
    ) -> c_long = |next| {
        route(number, [a, b, c, d, e, f], |[a, b, c, d, e, f]| next(number, a, b, c, d, e, f))
    };
}

/// # Safety
/// The arguments must suit the call, which `pass_on` makes.
#[inline]
unsafe fn route(
    number: c_long,
    arguments: [usize; 6],
    pass_on: impl Fn([usize; 6]) -> c_long,
) -> c_long {
    // The kernel reads only the low half of the number.
    let call = RawCall { number: (number as c_int).into(), arguments, pass_on: &pass_on };
    // SAFETY: passed on to the caller.
    unsafe {
        functions::by_number(call.number, arguments)
            .or_else(|| super::by_number(&call))
            .or_else(|| super::sigaction::raw_sigaction(&call))
            .or_else(|| super::unshare::raw_clone(&call))
            .unwrap_or_else(|| pass_on(arguments))
    }
}

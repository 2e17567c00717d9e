//! libc's `syscall()`, through which a program could reach the kernel past every other hook.

use super::{credentials, memory, proc};
use crate::clib::set_errno;
use crate::functions;
use libc::{c_int, c_long};
use sysvshim_core::sys::arch::system_call;

hooks! {
    // It is variadic. Arguments that were not passed are garbage, as they are for libc's.
    fn syscall(
        number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize
    ) -> c_long = |next| {
        route(number, [a, b, c, d, e, f], || next(number, a, b, c, d, e, f))
    };
}

/// # Safety
/// The arguments must suit the call, which `pass_on` makes.
#[inline]
unsafe fn route(number: c_long, arguments: [usize; 6], pass_on: impl Fn() -> c_long) -> c_long {
    let opened = |directory, path: usize, flags: usize| {
        // SAFETY: the path is one that the kernel has just been given.
        unsafe { proc::open::opened(|| pass_on() as c_int, directory, path as _, flags as c_int) }
            .into()
    };
    // The kernel reads only the low half of the number.
    let (number, [a, b, c, ..]) = (c_long::from(number as c_int), arguments);
    match number {
        libc::SYS_open => opened(libc::AT_FDCWD, a, b),
        libc::SYS_openat => opened(a as c_int, b, c),
        // SAFETY: passed on to the caller.
        _ => unsafe { functions::by_number(number, arguments) }.unwrap_or_else(|| {
            credentials::by_number(number, || memory::by_number(number, arguments, &pass_on))
        }),
    }
}

/// What stands in for libc's own `syscall`. Being last in the chain, it asks the kernel itself.
pub fn unchained() -> (&'static str, usize) {
    unsafe extern "C" fn last(
        number: c_long,
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
        f: usize,
    ) -> c_long {
        // SAFETY: the program vouches for the call, as it would to libc.
        unsafe {
            route(number, [a, b, c, d, e, f], || match system_call(number, [a, b, c, d, e, f]) {
                failure @ -4095..0 => {
                    set_errno(-failure as c_int);
                    -1
                }
                result => result,
            })
        }
    }
    // Our own hook must find libc's function before this one takes its place.
    syscall::next();
    ("syscall", last as *const () as usize)
}

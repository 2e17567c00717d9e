//! What is particular to glibc, from 2.17 on.

use super::elf::{Object, Rendezvous};
use super::environment::Strings;
use super::{ForkHandler, anywhere};
use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use libc::c_int;
use sysvshim_core::sys::text::parse;

/// Where a `FILE` keeps its descriptor: after its flags, eleven buffer pointers and two links.
pub const STREAM_DESCRIPTOR: usize = 14 * size_of::<usize>();

weak_reference!(sysvshim_glibc_rendezvous: Option<&'static Rendezvous> = _r_debug);

pub fn first_object() -> Option<&'static Object> {
    sysvshim_glibc_rendezvous?.first
}

weak_reference!(sysvshim_single_threaded: Option<&'static AtomicU8> = __libc_single_threaded);

/// Whether the process surely has one thread, which glibc says from 2.32 on.
pub fn is_single_threaded() -> bool {
    sysvshim_single_threaded.is_some_and(|it| it.load(Relaxed) != 0)
}

/// Whether the C library is glibc 2.`minor` or a later one.
pub fn is_at_least(minor: u32) -> bool {
    let Some(function) = super::next_definition("gnu_get_libc_version") else { return false };
    // SAFETY: that is its signature, and it returns a constant string.
    let version = unsafe {
        CStr::from_ptr(transmute::<usize, extern "C" fn() -> *const c_char>(function.get())())
    };
    let mut numbers = version.to_bytes().split(|&byte| byte == b'.').map(parse::<u32>);
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(2), Some(minor))
}

/// libpthread, which before 2.34 has its own `sigaction`, `write` and more, or else libc.
pub fn thread_library() -> Option<&'static Object> {
    super::objects().find(|object| object.address_of("__pthread_get_minstack").is_some())
}

/// The environment that the kernel passed, for calls that come before glibc has set `environ`.
pub fn first_environment() -> Option<Strings> {
    let variable = anywhere("__libc_stack_end")?.get() as *const *const usize;
    // SAFETY: the loader points this at the argument count, which the arguments, a null pointer
    // and the environment follow.
    Some(unsafe { (*variable).add(**variable + 2).cast() })
}

/// Has `exit` call `last` once every object's destructors have run. It must be running them now.
pub fn after_destructors(last: extern "C" fn()) -> Option<c_int> {
    type Register = extern "C" fn(extern "C" fn(), usize, usize) -> c_int;
    let address = first_object().and(super::next_definition("__cxa_atexit"))?.get();
    // SAFETY: that is its signature. The function ignores its argument, and needs no owner.
    Some(unsafe { transmute::<usize, Register>(address) }(last, 0, 0))
}

/// glibc links `pthread_atfork` into each program, and exports the function that it calls.
pub fn at_fork([prepare, parent, child]: [ForkHandler; 3]) -> Option<c_int> {
    type Register = extern "C" fn(ForkHandler, ForkHandler, ForkHandler, usize) -> c_int;
    let address = super::next_definition("__register_atfork")?.get();
    // SAFETY: that is its signature. The handlers need no owner, as we are never unloaded.
    Some(unsafe { transmute::<usize, Register>(address) }(prepare, parent, child, 0))
}

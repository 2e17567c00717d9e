//! What is particular to musl.

use super::ForkHandler;
use super::elf::{Object, Rendezvous};
use core::mem::transmute;
use libc::c_int;

/// Where a `FILE` keeps its descriptor: after its flags, twelve words of buffering and two links.
pub const STREAM_DESCRIPTOR: usize = 15 * size_of::<usize>();

weak_reference!(sysvshim_musl_rendezvous: Option<&'static &'static Rendezvous> = _dl_debug_addr);

pub fn first_object() -> Option<&'static Object> {
    sysvshim_musl_rendezvous?.first
}

/// musl 1.2.4 dropped `open64` and its kind. Its loader binds them to the plain functions.
pub fn plain_name(name: &str) -> Option<&str> {
    first_object().and(name.strip_suffix("64"))
}

/// musl's `shmget` passes every size that no pointer difference can hold as the largest.
pub fn segment_size(size: usize) -> usize {
    if size > isize::MAX as usize && first_object().is_some() { usize::MAX } else { size }
}

pub fn at_fork([prepare, parent, child]: [ForkHandler; 3]) -> Option<c_int> {
    type Register = extern "C" fn(ForkHandler, ForkHandler, ForkHandler) -> c_int;
    let address = super::next_definition("pthread_atfork")?.get();
    // SAFETY: that is its signature.
    Some(unsafe { transmute::<usize, Register>(address) }(prepare, parent, child))
}

/// Exports a function as `redhook::hook` does, which compiles only against glibc.
#[cfg(target_env = "musl")]
macro_rules! hook {
    (unsafe fn $name:ident $parameters:tt -> $result:ty => $_:ident $body:block) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name $parameters -> $result $body
    };
}
#[cfg(target_env = "musl")]
pub(crate) use hook;

//! What only glibc has.

use super::elf::Object;
use super::environment::Strings;
use libc::{FILE, c_int};

/// The environment that the kernel passed, for calls that come before libc has set its variable.
pub fn first_environment() -> Strings {
    unsafe extern "C" {
        static __libc_stack_end: *const usize;
    }
    // SAFETY: the loader points this at the argument count, which the arguments, a null pointer
    // and the environment follow.
    unsafe { __libc_stack_end.add(*__libc_stack_end + 2).cast() }
}

/// Where glibc keeps a stream's descriptor: after its flags, eleven buffer pointers and two links.
pub fn descriptor_of(stream: *mut FILE) -> *mut c_int {
    stream.cast::<usize>().wrapping_add(14).cast()
}

pub fn object() -> Option<&'static Object> {
    // SAFETY: it returns a string constant, which lies inside libc.
    Object::containing(unsafe { libc::gnu_get_libc_version() } as usize)
}

/// `pthread_atfork`, which itself needs the C start files that we go without.
pub fn at_fork(prepare: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    type Handler = extern "C" fn();
    unsafe extern "C" {
        fn __register_atfork(a: Handler, b: Handler, c: Handler, owner: usize) -> c_int;
    }
    // SAFETY: the handlers need no owner, as the library is never unloaded.
    unsafe { __register_atfork(prepare, parent, child, 0) };
}

//! The choices of the library that serves both glibc and musl. `bionic.rs` offers the same items.

use super::elf::Object;
use super::{glibc, musl};

pub use libc::sigaction as Sigaction;
pub use sysvshim_core::sys::arch::{thread_block, thread_block as existing_thread_block};

/// A function that only the C library exports, and that nothing has a reason to wrap.
pub const LIBC_MARK: &str = "__ctype_b_loc";

/// Whether stdio calls `write` through the symbol that we export.
pub const STREAMS_PASS_HOOKS: bool = false;

/// Where a `FILE` keeps its descriptor.
pub fn stream_descriptor() -> usize {
    musl::first_object().map_or(glibc::STREAM_DESCRIPTOR, |_| musl::STREAM_DESCRIPTOR)
}

/// The start of the loader's list of objects.
pub fn first_object() -> Option<&'static Object> {
    glibc::first_object().or_else(musl::first_object)
}

/// Neither C library makes its own forks through `syscall`.
pub fn is_own_fork(_arguments: [usize; 6]) -> bool {
    false
}

/// Every thread has a block of its own, in thread-local storage.
#[inline(always)]
pub fn is_spare(_block: *mut u8) -> bool {
    false
}

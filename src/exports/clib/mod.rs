//! The C library and the loader under us.
//!
//! One build serves glibc and musl, so whatever only one of them has is named in its own file here
//! and is found at run time. Android's bionic needs a second build, which is made with `--cfg bionic`.
#![allow(unsafe_code)]
#![cfg_attr(bionic, allow(dead_code))]

/// Defines `$name` as the address of `$symbol`, or null where no object defines that. Stable Rust
/// has no weak linkage, so these few directives stand in for it.
macro_rules! weak_reference {
    ($name:ident: $type:ty = $symbol:ident) => {
        core::arch::global_asm!(
            ".pushsection .data.rel.ro.sysvshim_weak, \"aw\"",
            ".balign 8",
            concat!(".weak ", stringify!($symbol)),
            concat!(".globl ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(stringify!($name), ": .quad ", stringify!($symbol)),
            ".popsection",
        );
        #[allow(improper_ctypes)]
        unsafe extern "C" {
            safe static $name: $type;
        }
    };
}

#[cfg_attr(bionic, path = "bionic.rs")]
#[cfg_attr(not(bionic), path = "glibc_or_musl.rs")]
mod build;
mod elf;
pub mod environment;
mod glibc;
mod musl;
mod redirect;

pub use build::{
    STREAMS_PASS_HOOKS, Sigaction, existing_thread_block, is_own_fork, is_spare, thread_block,
};
pub use glibc::{after_destructors, is_single_threaded};
#[cfg(target_env = "musl")]
pub(crate) use musl::hook;
pub use musl::segment_size;
#[cfg(target_env = "gnu")]
pub(crate) use redhook::hook;
pub use redirect::{Symbols, redirect};

use core::ffi::CStr;
use core::num::NonZero;
use core::ptr;
use elf::Object;
use libc::{FILE, c_int};
use once_cell::race::OnceNonZeroUsize;
use sysvshim_core::Result;

weak_reference!(sysvshim_address_sanitizer: Option<&'static u8> = __asan_init);

pub type ForkHandler = Option<extern "C" fn()>;

/// The loaded objects, in the order in which they are searched.
fn objects() -> impl Iterator<Item = &'static Object> {
    build::first_object().into_iter().flat_map(Object::and_later)
}

fn libc_object() -> Option<&'static Object> {
    objects().find(|object| object.address_of(build::LIBC_MARK).is_some())
}

fn anywhere(name: &str) -> Option<NonZero<usize>> {
    let mut others = objects().filter(|object| !object.is_this_library());
    others.find_map(|object| object.address_of(name))
}

/// What `dlsym(RTLD_NEXT, name)` would give. It needs no lock, because the objects from a preload
/// up to libc were all loaded at the start, and are never unloaded.
#[cold]
fn next_definition(name: &str) -> Option<NonZero<usize>> {
    let libc = libc_object()?;
    let before_libc = objects().take_while(|&object| !ptr::eq(object, libc));
    let after_us = before_libc.skip_while(|object| !object.is_this_library()).skip(1);
    (after_us.chain([libc]).find_map(|object| object.address_of(name)))
        .or_else(|| libc.address_of(musl::plain_name(name)?))
        .or_else(|| is_kept_apart(name).then(|| anywhere(name))?)
}

/// Whether this function may lie in libdl or libpthread, as it does in bionic and in glibc before
/// 2.34. Those may be loaded after libc.
fn is_kept_apart(name: &str) -> bool {
    name.starts_with("dl") || name.starts_with("pthread_")
}

/// The next definition of one function, found at its first use.
pub struct Next(OnceNonZeroUsize);

impl Next {
    pub const fn new() -> Self {
        Self(OnceNonZeroUsize::new())
    }

    /// Its address, or `None` if this C library lacks it.
    #[inline]
    pub fn address(&self, name: &str) -> Option<usize> {
        self.0.get_or_try_init(|| next_definition(name).ok_or(())).ok().map(NonZero::get)
    }
}

/// The path that this library was loaded from.
pub fn own_path() -> &'static CStr {
    objects().find(|object| object.is_this_library()).map_or(c"", Object::path)
}

/// The paths of the loaded objects, in the order in which they are searched.
#[allow(dead_code)]
pub fn loaded_paths() -> impl Iterator<Item = &'static CStr> {
    objects().map(Object::path)
}

pub fn has_address_sanitizer() -> bool {
    sysvshim_address_sanitizer.is_some()
}

/// `pthread_atfork`.
pub fn at_fork(handlers: [ForkHandler; 3]) {
    glibc::at_fork(handlers).or_else(|| musl::at_fork(handlers));
}

/// Does what the `next` definition of `pthread_atfork` would, which glibc hides from look-ups.
pub fn pass_on_at_fork(handlers: [ForkHandler; 3], next: impl FnOnce() -> c_int) -> c_int {
    glibc::at_fork(handlers).unwrap_or_else(next)
}

/// The field that `fileno` reads. Unlike that function, it takes no lock and never sets errno.
pub fn descriptor_of(stream: *mut FILE) -> *mut c_int {
    stream.wrapping_byte_add(build::stream_descriptor()).cast()
}

/// What the callback of an `fopencookie` stream returns when it cannot write.
pub fn failed_stream_write() -> isize {
    musl::first_object().map_or(0, |_| -1)
}

/// Whether `signal` heeds an earlier `siginterrupt`, and puts the signal in its own mask.
pub fn has_bsd_signal() -> bool {
    !cfg!(bionic) && musl::first_object().is_none()
}

/// Whether `pthread_cancel` sends a signal to a thread whose cancellation is deferred, which ends
/// that thread's wait in the kernel with `EINTR`.
pub fn cancels_by_signal(is_enabled: bool) -> bool {
    musl::first_object().is_some() || (is_enabled && glibc::is_at_least(41))
}

pub fn errno() -> i32 {
    // SAFETY: libc gives each thread its own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(errno: i32) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno }
}

/// A result as C wants it: the value, or -1 and errno.
#[inline(always)]
pub fn for_c<T: From<i8>>(result: Result<T>) -> T {
    result.unwrap_or_else(|errno| {
        set_errno(errno.raw_os_error());
        T::from(-1)
    })
}

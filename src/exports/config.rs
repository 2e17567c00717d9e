//! The environment as it was when the process started. Daemons clear or overwrite theirs later.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::AcqRel};
use once_cell::race::OnceRef;
use sysvshim_core::namespace::Cause;
use sysvshim_core::namespace::location::Request;
use sysvshim_core::sys::text::Path;

#[derive(Default)]
pub struct Config {
    pub request: Request,
    /// What was wrong with the variables. It is reported at the first call.
    pub fault: Option<Cause>,
    /// Where to trace to, or nothing.
    pub trace: Path,
}

/// Room in a static for a value that one thread writes once.
pub struct Room<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: the value is written once, before any reference to it exists, and then only shared.
unsafe impl<T: Sync> Sync for Room<T> {}

impl<T> Room<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    /// # Safety
    /// No reference to an earlier value may exist, and no other thread may be filling it.
    pub unsafe fn fill(&'static self, value: T) -> &'static T {
        // SAFETY: the caller has sole access.
        unsafe { (*self.0.get()).write(value) }
    }
}

static CONFIG: OnceRef<Config> = OnceRef::new();

#[inline]
pub fn get() -> &'static Config {
    CONFIG.get().unwrap_or_else(capture)
}

#[cold]
fn capture() -> &'static Config {
    static ROOM: Room<Config> = Room::new();
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    if !IS_TAKEN.swap(true, AcqRel) {
        let list =
            Some(environment()).filter(|list| !list.is_null()).unwrap_or_else(first_environment);
        // SAFETY: the C environment is a list of strings, and they are copied before we return.
        let variable = |name: &str| unsafe { variable(list, name) };
        let mut config = Config::default();
        config.fault = config.request.read(variable).err();
        config.trace.push(variable("SYSVSHIM_TRACE").unwrap_or_default());
        crate::trace::enable(!config.trace.is_empty());
        // SAFETY: the flag lets only one thread come here.
        let _ = CONFIG.set(unsafe { ROOM.fill(config) });
    }
    loop {
        match CONFIG.get() {
            Some(config) => return config,
            None => rustix::thread::sched_yield(),
        }
    }
}

/// A list of C strings that ends with a null pointer.
pub type Strings = *const *const c_char;

pub fn environment() -> Strings {
    unsafe extern "C" {
        static mut environ: Strings;
    }
    // SAFETY: reads libc's variable by value.
    unsafe { environ }
}

/// The environment that the kernel passed, for calls that come before libc has set its variable.
fn first_environment() -> Strings {
    unsafe extern "C" {
        static __libc_stack_end: *const usize;
    }
    // SAFETY: the loader points this at the argument count, which the arguments, a null pointer
    // and the environment follow.
    unsafe { __libc_stack_end.add(*__libc_stack_end + 2).cast() }
}

/// # Safety
/// `list` must be null or a valid list, and outlive `'a`.
pub unsafe fn strings<'a>(list: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    let pointers = (0..).map_while(move |at| {
        // SAFETY: the walk stops at the list's null pointer.
        (!list.is_null()).then(|| unsafe { *list.add(at) }).filter(|string| !string.is_null())
    });
    // SAFETY: each pointer before it is a C string.
    pointers.map(|string| unsafe { CStr::from_ptr(string) })
}

pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// # Safety
/// As for [`strings`].
pub unsafe fn variable<'a>(environment: Strings, name: &str) -> Option<&'a [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { strings(environment) }.find_map(|entry| value_of(entry, name))
}

//! Reading the C environment.

use core::ffi::{CStr, c_char};

/// A list of C strings that ends with a null pointer.
pub type Strings = *const *const c_char;

pub fn environment() -> Strings {
    unsafe extern "C" {
        static mut environ: Strings;
    }
    // SAFETY: reads libc's variable by value.
    unsafe { environ }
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

pub fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

/// The environment, even for a call that comes before libc has set its variable.
pub fn first_environment() -> Strings {
    let set = Some(environment()).filter(|list| !list.is_null());
    set.or_else(super::glibc::first_environment).unwrap_or(core::ptr::null())
}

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

/// Whether exec gave this program rights that its caller lacks, by a setuid or setgid bit or by file
/// capabilities. Its environment is then a stranger's word.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the vector that the kernel passed, which always has this entry.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The environment that we may obey, even for a call that comes before libc has set its variable.
pub fn first_environment() -> Strings {
    let set = Some(environment()).filter(|list| !list.is_null());
    let list = set.or_else(super::glibc::first_environment);
    list.filter(|_| !is_privileged()).unwrap_or(core::ptr::null())
}

/// Removes every variable whose name starts with `prefix`, as the loader does with its own in a
/// privileged program. A child that has all of that program's rights would otherwise obey them.
#[cold]
pub fn remove_all(prefix: &str) {
    let is_doomed = |entry: &&CStr| entry.to_bytes().starts_with(prefix.as_bytes());
    let list = environment();
    // SAFETY: the list is valid and writable, and no thread exists yet to read it. Each entry that
    // stays is moved to a place that has been read already.
    unsafe {
        let (count, mut kept) = (strings(list).count(), 0);
        for entry in strings(list).filter(|entry| !is_doomed(entry)) {
            list.cast_mut().add(kept).write(entry.as_ptr());
            kept += 1;
        }
        (kept..count).for_each(|at| list.cast_mut().add(at).write(core::ptr::null()));
    }
}

//! Letting programs built with AddressSanitizer start.
//!
//! Its runtime refuses to start unless it is the first library that the loader lists, for fear of
//! a preload that takes over `malloc`. We wrap nothing that it relies on without passing the call
//! on, so in such a program we are listed last. That leaves its options to the user: one for this
//! check would be lost to a script that sets `ASAN_OPTIONS`, and AFL++ refuses a value not its own.

use crate::clib;
use core::mem::transmute;
use core::ptr::from_mut;
use libc::{c_int, c_void, dl_phdr_info};

type Visitor = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;

hooks! {
    fn dl_iterate_phdr(visitor: *const c_void, data: *mut c_void) -> c_int = |next| {
        if !clib::has_address_sanitizer() {
            return next.call();
        }
        // SAFETY: the program passes a function of this type, and `sift` expects a `Pass`.
        let list = |is_ours| unsafe {
            let mut pass = Pass { visitor: transmute::<*const c_void, Visitor>(visitor), data, is_ours };
            next.call_with(sift as *const c_void, from_mut(&mut pass).cast())
        };
        match list(false) {
            0 => list(true),
            answer => answer,
        }
    };
}

/// Shows the program's visitor either this library alone, or all the others.
struct Pass {
    visitor: Visitor,
    data: *mut c_void,
    is_ours: bool,
}

unsafe extern "C" fn sift(object: *mut dl_phdr_info, size: usize, pass: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object, and hands back the `Pass` that we gave it.
    unsafe {
        let pass = &*pass.cast::<Pass>();
        let is_ours = (*object).dlpi_name == clib::own_path().as_ptr();
        if is_ours == pass.is_ours { (pass.visitor)(object, size, pass.data) } else { 0 }
    }
}

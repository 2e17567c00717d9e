//! Catching look-ups that skip preloads: `RTLD_DEEPBIND`, `dlsym` on a handle to libc, and
//! `dlvsym`.
//!
//! We point libc's own symbols at our functions. No other symbol binds differently. That costs as
//! much as the rest of our start-up, so it waits for the first call that could lead to such a
//! look-up. The real function is then jumped to, not called, because it resolves `$ORIGIN`, run
//! paths and `RTLD_NEXT` from its caller's address.

use crate::clib::{self, Next};
use crate::functions;
use crate::room::Once;
use core::ffi::c_void;
use core::ptr::null_mut;

macro_rules! redirect_before {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            sysvshim_core::forwarding_export!($name => choose);

            extern "C" fn choose() -> usize {
                static NEXT: Next = Next::new();
                redirect();
                NEXT.address(stringify!($name)).unwrap_or(find_nothing as *const () as usize)
            }
        }
    )*};
}

redirect_before!(dlopen, dlmopen, dlvsym);

extern "C" fn find_nothing() -> *mut c_void {
    null_mut()
}

fn redirect() {
    static REDIRECTED: Once = Once::new();
    // SAFETY: one thread at a time comes here, and is given libc's own symbols.
    REDIRECTED.run(|| unsafe {
        clib::redirect(|symbols| {
            functions::replace_in(symbols);
            super::replace_in(symbols);
            super::exec::replace_variadic_in(symbols);
            super::syscall::replace_in(symbols);
        });
    });
}

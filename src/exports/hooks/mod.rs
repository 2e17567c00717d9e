//! The C library functions that we wrap. Each chains to the next definition, so other preloads
//! work on either side of us.
#![allow(unsafe_code)]

/// Defines wrappers. `a | b` gives two functions one body, in which `$next` is the one wrapped.
/// A body runs with the wrapped function's preconditions, which are the program's to meet.
macro_rules! hooks {
    ($(fn $($name:ident)|+ ($($parameters:tt)*) -> $result:ty = |$next:ident| $body:expr;)*) => {
        $(hooks!(@each [$($name)+] ($($parameters)*) $result, $next, $body);)*
    };
    (@each [$($name:ident)+] $parameters:tt $result:ty, $next:ident, $body:expr) => {
        $(hooks!(@one $name $parameters $result, $next, $body);)+
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) $result:ty, $next:ident, $body:expr) => {
        #[allow(non_snake_case, unsafe_op_in_unsafe_fn, unused_imports)]
        mod $name {
            use super::*;
            use once_cell::race::OnceNonZeroUsize;

            redhook::hook! {
                unsafe fn $name($($parameter: $type),*) -> $result => wrapper {
                    let $next = next();
                    $body
                }
            }

            #[inline]
            pub fn next() -> unsafe extern "C" fn($($type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                static NEXT: OnceNonZeroUsize = OnceNonZeroUsize::new();
                let find = || crate::clib::elf::next_definition(stringify!($name)).ok_or(());
                match NEXT.get_or_try_init(find) {
                    // SAFETY: it is a function of this name, and so of this signature.
                    Ok(address) => unsafe { core::mem::transmute::<usize, Function>(address.get()) },
                    Err(()) => redhook::real!($name),
                }
            }
        }
    };
}

mod cancel;
mod credentials;
mod exec;
mod exit;
pub mod fork;
mod libc_symbols;
mod memory;
mod proc;
mod sigaction;
mod syscall;

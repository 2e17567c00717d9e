//! The C library functions that we wrap. Each chains to the next definition, so other preloads
//! work on either side of us.
#![allow(unsafe_code)]

/// Defines wrappers. `a | b` gives two functions one body, in which `$next` is the one wrapped.
/// A body runs with the wrapped function's preconditions, which are the program's to meet.
macro_rules! hooks {
    ($(fn $($name:ident)|+ ($($parameters:tt)*) -> $result:ty = |$next:ident| $body:expr;)*) => {
        $(hooks!(@each [$($name)+] ($($parameters)*) $result, $next, $body);)*

        /// Finding the next definition is not safe in a signal handler, so it is done up front.
        pub(super) fn resolve() {
            $($($name::next();)+)*
        }
    };
    (@each [$($name:ident)+] $parameters:tt $result:ty, $next:ident, $body:expr) => {
        $(hooks!(@one $name $parameters $result, $next, $body);)+
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) $result:ty, $next:ident, $body:expr) => {
        #[allow(non_snake_case, unsafe_op_in_unsafe_fn, unused_imports)]
        mod $name {
            use super::*;

            redhook::hook! {
                unsafe fn $name($($parameter: $type),*) -> $result => wrapper {
                    let $next = next();
                    $body
                }
            }

            #[inline]
            pub fn next() -> unsafe extern "C" fn($($type),*) -> $result {
                redhook::real!($name)
            }
        }
    };
}

pub mod cancel;
mod credentials;
mod exec;
mod exit;
mod fork;
mod libc_symbols;
pub mod memory;
mod proc_descriptors;
mod proc_open;
mod proc_paths;
pub mod sigaction;
mod syscall;

pub fn install() {
    cancel::resolve();
    credentials::resolve();
    exec::resolve();
    exit::resolve();
    fork::resolve();
    memory::resolve();
    proc_descriptors::resolve();
    proc_open::resolve();
    sigaction::resolve();
    syscall::resolve();
    fork::register();
}

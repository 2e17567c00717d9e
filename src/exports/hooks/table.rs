//! The one table of hooks. A program can reach a function by three routes, and an entry covers all:
//!
//! - By its symbol, which binds to our export.
//! - By a look-up that skips preloads and finds libc's symbol. `loader` points that at us.
//! - By its number, through `syscall`.
//!
//! The table is code rather than data, so that loading the library has nothing to relocate.

use crate::clib::set_errno;
use libc::{c_int, c_long};
use sysvshim_core::sys::arch::system_call;

/// Joins the parts of the table that these modules define.
macro_rules! table {
    ($($module:ident),*) => {
        /// # Safety
        /// As for each module's.
        pub(in crate::hooks) unsafe fn replace_in(symbols: &crate::clib::Symbols) {
            // SAFETY: passed on to the caller.
            unsafe { $($module::replace_in(symbols);)* }
        }

        /// # Safety
        /// As for each module's.
        #[inline(always)]
        pub(in crate::hooks) unsafe fn by_number(
            call: &crate::hooks::table::RawCall,
        ) -> Option<libc::c_long> {
            // SAFETY: passed on to the caller.
            unsafe { None$(.or_else(|| $module::by_number(call)))* }
        }
    };
}

/// Defines a module's hooks.
///
/// `a | b` gives two functions one body. `a[NUMBER]` says that the system call with that number takes
/// the same arguments. In a body, `$next` is the wrapped function: `next.call()` calls it with the
/// program's own arguments, and the unsafe `next.call_with(..)` with others.
///
/// A body may rely on the wrapped function's preconditions, which are the program's to meet. It
/// runs twice over if a preload after us looks its own next definition up late, so that must do no
/// harm.
macro_rules! hooks {
    ($(
        fn $($name:ident $([$number:path])?)|+ ($($parameters:tt)*) -> $result:ty
            = |$next:ident| $body:expr;
    )*) => {
        $(hooks!(@each [$($name [$($number)?])+] ($($parameters)*) $result, $next, $body);)*

        /// Points libc's symbols for these functions at us.
        ///
        /// # Safety
        /// `symbols` must be those of the C library that the process uses.
        pub(in crate::hooks) unsafe fn replace_in(symbols: &crate::clib::Symbols) {
            // SAFETY: each replacement wraps the function that it replaces.
            unsafe {
                $($(symbols.replace(
                    stringify!($name),
                    $name::in_place_of_libc as *const () as usize,
                    &$name::ORIGINAL,
                );)+)*
            }
        }

        /// Makes the call if it is one of these.
        ///
        /// # Safety
        /// Its arguments must suit it.
        #[inline(always)]
        #[allow(unused, clippy::match_single_binding)]
        pub(in crate::hooks) unsafe fn by_number(
            call: &crate::hooks::table::RawCall,
        ) -> Option<libc::c_long> {
            // SAFETY: passed on to the caller.
            unsafe {
                match call.number {
                    $($($($number => Some($name::by_number(call)),)?)+)*
                    _ => None,
                }
            }
        }
    };
    (@each [$($name:ident $number:tt)+] $parameters:tt $result:ty, $next:ident, $body:expr) => {
        $(hooks!(@one $name $number $parameters $result, $next, $body);)+
    };
    (
        @one $name:ident [$($number:path)?] ($($parameter:ident: $type:ty),*) $result:ty,
        $next:ident, $body:expr
    ) => {
        #[allow(non_snake_case, dead_code, unused_imports, unused_mut, unused_variables)]
        #[allow(clippy::too_many_arguments, clippy::unused_unit)]
        mod $name {
            use super::*;
            use crate::hooks::table::{RawCall, Returned, without_wrapper};
            use core::sync::atomic::{AtomicUsize, Ordering::Acquire};

            type Function = unsafe extern "C" fn($($type),*) -> $result;

            static NEXT: crate::clib::Next = crate::clib::Next::new();
            pub static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

            /// The wrapped function, with the arguments that the program passed to it.
            #[derive(Clone, Copy)]
            struct Wrapped<F>(F, ($($type,)*));

            impl<F: Fn($($type),*) -> $result> Wrapped<F> {
                #[inline(always)]
                fn call(self) -> $result {
                    let Self(function, ($($parameter,)*)) = self;
                    function($($parameter),*)
                }

                /// # Safety
                /// The arguments must suit the wrapped function.
                #[inline(always)]
                unsafe fn call_with(self, $($parameter: $type),*) -> $result {
                    self.0($($parameter),*)
                }
            }

            /// Runs the hook's body around `wrapped`.
            ///
            /// # Safety
            /// The arguments must suit the wrapped function.
            #[inline(always)]
            unsafe fn around(
                wrapped: impl Fn($($type),*) -> $result + Copy,
                $($parameter: $type),*
            ) -> $result {
                let $next = Wrapped(wrapped, ($($parameter,)*));
                $body
            }

            /// Calls the next definition.
            ///
            /// # Safety
            /// The arguments must suit it.
            #[inline]
            pub unsafe fn next($($parameter: $type),*) -> $result {
                // libc's symbol may point at us by now, and the body has already run.
                let is_ours = |next| next == in_place_of_libc as *const () as usize;
                let past_us = |next| if is_ours(next) { ORIGINAL.load(Acquire) } else { next };
                let next = NEXT.address(stringify!($name)).map(past_us);
                let number = None$(.or(Some($number)))?;
                // SAFETY: the definition and the system call both take these arguments.
                unsafe {
                    match next {
                        Some(next) => core::mem::transmute::<usize, Function>(next)($($parameter),*),
                        None => Returned::from_raw(without_wrapper(number, &[$($parameter as usize),*])),
                    }
                }
            }

            crate::clib::hook! {
                unsafe fn $name($($parameter: $type),*) -> $result => exported {
                    // SAFETY: the program has called this in place of the wrapped function.
                    unsafe { around(|$($parameter),*| next($($parameter),*), $($parameter),*) }
                }
            }

            /// What libc's symbol is pointed at. It comes last in the chain of preloads, so it
            /// calls libc's function and not the next definition.
            pub unsafe extern "C" fn in_place_of_libc($($parameter: $type),*) -> $result {
                // SAFETY: libc's function was stored before its symbol was changed, and the
                // program has called this in its place.
                unsafe {
                    let original = core::mem::transmute::<usize, Function>(ORIGINAL.load(Acquire));
                    around(|$($parameter),*| original($($parameter),*), $($parameter),*)
                }
            }

            /// # Safety
            /// `call` must be this function's system call.
            #[inline(never)]
            pub unsafe fn by_number(call: &RawCall) -> libc::c_long {
                let mut arguments = call.arguments.into_iter();
                $(let $parameter = arguments.next().unwrap_or(0);)*
                // SAFETY: the system call takes the same arguments as the function.
                unsafe {
                    let pass_on = |$($parameter: $type),*| {
                        Returned::from_raw(call.pass_on_with(&[$($parameter as usize),*]))
                    };
                    around(pass_on, $($parameter as $type),*).into_raw()
                }
            }
        }
    };
}

/// A system call on its way through `syscall`.
pub struct RawCall<'a> {
    pub number: c_long,
    pub arguments: [usize; 6],
    make: &'a dyn Fn([usize; 6]) -> c_long,
}

impl<'a> RawCall<'a> {
    /// `make` makes the call with the arguments that it is given, and returns as `syscall` does.
    pub fn new(
        number: c_long,
        arguments: [usize; 6],
        make: &'a dyn Fn([usize; 6]) -> c_long,
    ) -> Self {
        // The kernel reads only the low half of the number.
        Self { number: (number as c_int).into(), arguments, make }
    }

    /// Makes the call as the program asked for it.
    pub fn pass_on(&self) -> c_long {
        (self.make)(self.arguments)
    }

    /// Makes the call with `first` in place of its first arguments.
    ///
    /// # Safety
    /// They must suit the call.
    pub unsafe fn pass_on_with(&self, first: &[usize]) -> c_long {
        let mut arguments = self.arguments;
        arguments[..first.len()].copy_from_slice(first);
        (self.make)(arguments)
    }
}

/// Stands in for a function that this C library lacks. A program that probes for it finds ours.
///
/// # Safety
/// The arguments must suit the system call, if there is one.
#[cold]
pub unsafe fn without_wrapper(number: Option<c_long>, first: &[usize]) -> c_long {
    let arguments = core::array::from_fn(|at| first.get(at).copied().unwrap_or(0));
    // SAFETY: passed on to the caller.
    let make = |number| unsafe { system_call(number, arguments) };
    match number.map_or(-c_long::from(libc::ENOSYS), make) {
        failure @ -4095..0 => {
            set_errno(-failure as c_int);
            -1
        }
        result => result,
    }
}

/// What a hooked function returns, to and from what `syscall` does.
pub trait Returned {
    fn from_raw(raw: c_long) -> Self;
    fn into_raw(self) -> c_long;
}

macro_rules! returned_numbers {
    ($($type:ty),*) => {$(
        impl Returned for $type {
            fn from_raw(raw: c_long) -> Self {
                raw as Self
            }

            fn into_raw(self) -> c_long {
                self as c_long
            }
        }
    )*};
}

returned_numbers!(i32, i64, isize, usize);

impl<T> Returned for *mut T {
    fn from_raw(raw: c_long) -> Self {
        raw.max(0) as Self
    }

    fn into_raw(self) -> c_long {
        self as c_long
    }
}

impl Returned for () {
    fn from_raw(_: c_long) {}

    fn into_raw(self) -> c_long {
        0
    }
}

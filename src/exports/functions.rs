//! The twelve System V functions. Unless `SYSVSHIM_ONLY` leaves one out, it never reaches the
//! kernel.
//!
//! # Safety
//! For each, what the program's pointers point to must be the call's to read or write as its
//! manual says. Pointers to nothing are fine, and give `EFAULT`.
#![allow(unsafe_code)]

use crate::call::{Cancellation, call, call_at_once, space};
use crate::clib::{Next, Symbols, for_c, is_single_threaded, segment_size};
use crate::{attachments, config, trace};
use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use libc::{c_int, c_long, key_t, size_t, ssize_t};
use sysvshim_core::sys::user::User;
use sysvshim_core::{Errno, Id, Key, msg, sem, shm};

macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty
        = $number:ident, $cancellation:ident,
        $(at_once |$quick_call:ident| $quick_body:expr,)? $(|$call:ident| $body:expr)? $(=> $result_without_call:expr)?;)*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                // SAFETY: passed on to the caller.
                unsafe { $name::make($($argument,)* Cancellation::$cancellation) }
            }

            mod $name {
                use super::*;

                #[inline(always)]
                pub unsafe fn make($($argument: $type,)* cancellation: Cancellation) -> $result {
                    // SAFETY: passed on to the caller.
                    unsafe {
                        match config::is_plain() {
                            true => serve_quickly($($argument,)* cancellation),
                            false => serve_as_configured($($argument,)* cancellation),
                        }
                    }
                }

                #[inline(always)]
                unsafe fn serve_quickly($($argument: $type,)* cancellation: Cancellation) -> $result {
                    $(if let Some(result) = call_at_once(#[inline(always)] move |$quick_call| $quick_body) {
                        return for_c(result.map(Answer::number)) as $result;
                    })?
                    // SAFETY: passed on to the caller.
                    unsafe { serve($($argument,)* cancellation) }
                }

                #[inline(never)]
                unsafe extern "C" fn serve($($argument: $type,)* cancellation: Cancellation) -> $result {
                    $(let result = call(cancellation, #[inline(always)] move |$call| $body);)?
                    $(let (result, _) = ($result_without_call, cancellation);)?
                    for_c(result.map(Answer::number)) as $result
                }

                #[cold]
                #[inline(never)]
                unsafe extern "C" fn serve_as_configured(
                    $($argument: $type,)* cancellation: Cancellation
                ) -> $result {
                    type Function = unsafe extern "C" fn($($type),*) -> $result;
                    static NEXT: Next = Next::new();
                    // SAFETY: passed on to the caller. The next definition has our signature.
                    unsafe {
                        if config::get().serves(stringify!($name).as_bytes()) {
                            let serve = || serve($($argument,)* cancellation) as isize;
                            return trace::traced(libc::$number, &[$($argument.word()),*], &serve) as $result;
                        }
                        match NEXT.address(stringify!($name)) {
                            Some(next) => transmute::<usize, Function>(next)($($argument),*),
                            None => for_c::<isize>(Err(Errno::NOSYS)) as $result,
                        }
                    }
                }
            }
        )*

        /// Points libc's symbols at the functions that we serve.
        pub fn replace_in(symbols: &Symbols) {
            let (config, unused) = (config::get(), AtomicUsize::new(0));
            $(if config.serves(stringify!($name).as_bytes()) {
                // SAFETY: it does what libc's function of its name does.
                unsafe { symbols.replace(stringify!($name), $name as *const () as usize, &unused) };
            })*
        }

        /// Makes the call that has this system call number, if we serve it. Made this way, none is
        /// a cancellation point.
        ///
        /// # Safety
        /// As for that call.
        #[inline]
        pub unsafe fn by_number(number: c_long, arguments: [usize; 6]) -> Option<c_long> {
            match number {
                $(libc::$number if config::is_plain() || config::get().serves(stringify!($name).as_bytes()) => {
                    let [$($argument,)* ..] = arguments;
                    // SAFETY: passed on to the caller.
                    let result = unsafe { $name::make($(Argument::from_word($argument),)* Cancellation::NoPoint) };
                    Some(result as c_long)
                })*
                _ => None,
            }
        }
    };
}

/// An argument of a call, which travels in one register.
trait Argument {
    /// # Safety
    /// The program must have passed `word` as an argument of this type.
    unsafe fn from_word(word: usize) -> Self;
    fn word(self) -> usize;
}

impl Argument for User {
    unsafe fn from_word(word: usize) -> Self {
        // SAFETY: the program lends its pointers to the call, as this module's contract says.
        unsafe { Self::new(word) }
    }

    fn word(self) -> usize {
        self.address()
    }
}

macro_rules! integer_arguments {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            unsafe fn from_word(word: usize) -> Self {
                word as Self
            }

            fn word(self) -> usize {
                self as usize
            }
        }
    )*};
}

integer_arguments!(i32, u32, i64, usize);

/// What a call answers, as C sees it.
trait Answer {
    fn number(self) -> isize;
}

macro_rules! answers {
    ($($type:ty: |$answer:pat_param| $number:expr;)*) => {$(
        impl Answer for $type {
            #[inline(always)]
            fn number(self) -> isize {
                let $answer = self;
                $number
            }
        }
    )*};
}

answers! {
    (): |()| 0;
    Id: |Id(id)| id as isize;
    c_int: |value| value as isize;
    usize: |size| size.cast_signed();
}

exports! {
    fn msgget(key: key_t, flags: c_int) -> c_int
        = SYS_msgget, NoPoint, |call| msg::get(call, Key(key), flags);
    fn msgsnd(queue: c_int, message: User, size: size_t, flags: c_int) -> c_int
        = SYS_msgsnd, Point, |call| {
            msg::send(call, Id(queue), message, size, flags)
        };
    fn msgrcv(queue: c_int, message: User, room: size_t, kind: c_long, flags: c_int) -> ssize_t
        = SYS_msgrcv, Point, |call| {
            msg::receive(call, Id(queue), message, room, kind, flags)
        };
    fn msgctl(queue: c_int, command: c_int, buffer: User) -> c_int
        = SYS_msgctl, NoPoint, |call| {
            msg::control(call, Id(queue), command, buffer)
        };

    fn semget(key: key_t, count: c_int, flags: c_int) -> c_int
        = SYS_semget, NoPoint, |call| sem::get(call, Key(key), count, flags);
    // The kernel reads only the low half of the count.
    fn semop(set: c_int, array: User, count: u32) -> c_int
        = SYS_semop, NoPoint,
        at_once |call| sem::operate_alone(call, Id(set), array, count, User::NULL),
        |call| {
            sem::operate(call, Id(set), array, count, User::NULL)
        };
    fn semtimedop(set: c_int, array: User, count: u32, timeout: User) -> c_int
        = SYS_semtimedop, NoPoint,
        at_once |call| sem::operate_alone(call, Id(set), array, count, timeout),
        |call| {
            sem::operate(call, Id(set), array, count, timeout)
        };
    // The variadic union travels in a register, like a fixed argument.
    fn semctl(set: c_int, number: c_int, command: c_int, union: User) -> c_int
        = SYS_semctl, NoPoint, |call| {
            sem::control(call, Id(set), number, command, union.address() as c_int, union)
        };

    fn shmget(key: key_t, size: size_t, flags: c_int) -> c_int
        = SYS_shmget, NoPoint, |call| shm::get(call, Key(key), segment_size(size) as u64, flags);
    fn shmat(segment: c_int, address: usize, flags: c_int) -> usize
        = SYS_shmat, NoPoint, |call| {
            // SAFETY: with `SHM_REMAP` the program gives up what is at the address.
            unsafe { space().attach(call, Id(segment), address, flags, is_single_threaded()) }
        };
    fn shmdt(address: usize) -> c_int
        = SYS_shmdt, NoPoint, => {
            // SAFETY: the program gives the attachment up.
            unsafe { attachments::detach(address) }
        };
    fn shmctl(segment: c_int, command: c_int, buffer: User) -> c_int
        = SYS_shmctl, NoPoint, |call| {
            shm::control(call, Id(segment), command, buffer)
        };
}

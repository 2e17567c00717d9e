//! `CLONE_NEWIPC`, which gives a fresh namespace here as it does in the kernel, and `CLONE_SYSVSEM`.

use super::credentials::changing;
use super::fork;
use super::table::RawCall;
use crate::call::{Cancellation, call, process};
use crate::clib::for_c;
use crate::isolation;
use core::mem::transmute;
use libc::{CLONE_NEWIPC, c_int, c_long, c_void};
use sysvshim_core::store::Absence;
use sysvshim_core::store::unshared::Departure;
use sysvshim_core::sys::arch::{SYS_FORK, system_call};
use sysvshim_core::sys::user::User;
use sysvshim_core::{LAYOUT, Namespace, sem};

type Start = unsafe extern "C" fn(*mut c_void) -> c_int;

hooks! {
    fn unshare[libc::SYS_unshare](flags: c_int) -> c_int = |next| changing(|| {
        let departure = depart(flags.into());
        let result = next.call();
        if result == 0 && flags & (CLONE_NEWIPC | libc::CLONE_SYSVSEM) != 0 {
            apply_adjustments();
        }
        match (result, departure) {
            (0, Some(departure)) => for_c(isolation::enter(departure).map(|()| 0)),
            (result, _) => result,
        }
    });
    // It is variadic. Arguments that were not passed are garbage, as they are for libc's.
    fn clone(
        start: *const c_void, stack: *mut c_void, flags: c_int, argument: *mut c_void,
        a: usize, b: usize, c: usize
    ) -> c_int = |next| {
        // libc refuses null pointers.
        if start.is_null() || stack.is_null() {
            return next.call();
        }
        let Some(departure) = depart(flags.into()) else {
            // SAFETY: `by_clone` passes on either the program's function or one that calls it.
            return unsafe {
                let pass_on = |start, argument| next.call_with(start, stack, flags, argument, a, b, c);
                fork::by_clone(flags.into(), start, argument, pass_on)
            };
        };
        // The child's own stack is the one place that surely lasts until it runs.
        let child = stack.map_addr(|top| (top - size_of::<Child>()) & !15);
        // SAFETY: the program passes a function of this type, and a stack that nothing uses yet.
        unsafe {
            let start = transmute::<*const c_void, Start>(start);
            child.cast::<Child>().write(Child { start, argument, departure });
            let pass_on = |start, argument| next.call_with(start, child, flags, argument, a, b, c);
            fork::by_clone(flags.into(), start_isolated as *const c_void, child, pass_on)
        }
    };
}

/// `fork`, `clone` and `clone3` through `syscall`, which return in the child too.
///
/// # Safety
/// The call's arguments must suit it.
#[inline]
pub unsafe fn raw_clone(call: &RawCall) -> Option<c_long> {
    let flags = match call.number {
        SYS_FORK => 0,
        libc::SYS_clone => call.arguments[0] as i64,
        // SAFETY: the argument is the address of a structure that starts with the flags.
        libc::SYS_clone3 => unsafe { User::new(call.arguments[0]) }.read().ok()?,
        _ => return None,
    };
    let (departure, copies) = (depart(flags), fork::copies_attachments(flags));
    let fork = || fork::without_handlers(|| call.pass_on() as c_int).into();
    let Some(departure) = departure else { return copies.then(fork) };
    let result = if copies { fork() } else { call.pass_on() };
    if result == 0 {
        arrive_as_child(departure);
    }
    Some(result)
}

/// A process that leaves its IPC namespace or its undo list gives back what it took with `SEM_UNDO`.
pub(super) fn apply_adjustments() {
    if process::open_namespace().is_some() {
        let _ = call(Cancellation::NoPoint, sem::exit_sem);
    }
}

fn depart(flags: i64) -> Option<Departure> {
    (flags & i64::from(CLONE_NEWIPC) != 0).then(|| {
        // A program that starts one sandbox after another must not pile up their namespaces.
        let request = isolation::request();
        if let Ok(home) = request.home(Absence::Refuse) {
            Namespace::sweep_unshared(&home, LAYOUT);
        }
        Departure::from(request)
    })
}

struct Child {
    start: Start,
    argument: *mut c_void,
    departure: Departure,
}

unsafe extern "C" fn start_isolated(child: *mut c_void) -> c_int {
    // SAFETY: `clone` put a `Child` there, and the program vouches for its function.
    unsafe {
        let Child { start, argument, departure } = child.cast::<Child>().read();
        arrive_as_child(departure);
        start(argument)
    }
}

/// A child has nobody to return a failure to, and must not go on in its parent's namespace.
fn arrive_as_child(departure: Departure) {
    changing(|| match isolation::enter(departure) {
        Ok(()) => 0,
        // SAFETY: it ends this process, and touches no memory.
        Err(_) => unsafe { system_call(libc::SYS_exit_group, [127, 0, 0, 0, 0, 0]) as c_int },
    });
}

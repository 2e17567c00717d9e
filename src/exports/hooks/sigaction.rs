//! Every way of installing a signal handler. Inside libc they call each other, unseen by us.

use super::table::RawCall;
use crate::clib::{self, Sigaction, set_errno};
use crate::signals::{blank_action, exchange, unwrap, wrap};
use core::ptr::{from_ref, null};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use libc::{SIG_ERR, c_int, c_long, sighandler_t};
use sysvshim_core::sys::arch::{SignalAction, swap_signal_action};

const SIG_HOLD: sighandler_t = 2;

/// The signals for which `siginterrupt` has turned off restarting.
static INTERRUPTING: AtomicU64 = AtomicU64::new(0);

fn bit(signal: c_int) -> u64 {
    1u64.wrapping_shl(signal as u32)
}

hooks! {
    fn sigaction | __sigaction(
        number: c_int, new: *const Sigaction, old: *mut Sigaction
    ) -> c_int = |next| {
        // SAFETY: each of the program's pointers is null or points to an action. The wrapped
        // handler is called as the program's would have been.
        unsafe {
            let new = new.as_ref().map(|new| wrap(number, *new));
            let result = next.call_with(number, new.as_ref().map_or(null(), from_ref), old);
            if let (0, Some(old)) = (result, old.as_mut()) {
                unwrap(old);
            }
            result
        }
    };
    fn signal | bsd_signal | ssignal(
        number: c_int, handler: sighandler_t
    ) -> sighandler_t = |_next| {
        let is_bsds = clib::has_bsd_signal();
        let restarts = !is_bsds || INTERRUPTING.load(Relaxed) & bit(number) == 0;
        // SAFETY: the program vouches for its handler.
        unsafe { install(number, handler, if restarts { libc::SA_RESTART } else { 0 }, is_bsds) }
    };
    fn sysv_signal | __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t = |_next| {
        // SAFETY: the program vouches for its handler.
        unsafe { install(number, handler, libc::SA_RESETHAND | libc::SA_NODEFER, false) }
    };
    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t = |next| {
        // SAFETY: the program vouches for its handler.
        unsafe { set(number, handler, || next.call()) }
    };
    fn siginterrupt(number: c_int, interrupts: c_int) -> c_int = |next| {
        let result = next.call();
        match (result, interrupts) {
            (0, 0) => _ = INTERRUPTING.fetch_and(!bit(number), Relaxed),
            (0, _) => _ = INTERRUPTING.fetch_or(bit(number), Relaxed),
            _ => {}
        }
        result
    };
}

/// `rt_sigaction` has a structure of its own. The kernel sees the program's first, so that a bad
/// pointer gives `EFAULT`.
///
/// # Safety
/// The arguments must suit the call.
#[inline]
pub unsafe fn raw_sigaction(call: &RawCall) -> Option<c_long> {
    let result = (call.number == libc::SYS_rt_sigaction).then(|| call.pass_on())?;
    let [signal, new, old, ..] = call.arguments;
    let signal = signal as c_int;
    // SAFETY: the kernel has just written `old`, and the handler is the one that it has installed.
    unsafe {
        if result == 0 && old != 0 {
            let old = old as *mut SignalAction;
            old.write_unaligned(converted(old.read_unaligned(), unwrap));
        }
        if result == 0
            && new != 0
            && let Ok(action) = swap_signal_action(signal, None)
        {
            let _ =
                swap_signal_action(signal, Some(&converted(action, |it| *it = wrap(signal, *it))));
        }
    }
    Some(result)
}

fn converted(mut raw: SignalAction, change: impl FnOnce(&mut Sigaction)) -> SignalAction {
    let mut action =
        Sigaction { sa_sigaction: raw.handler, sa_flags: raw.flags as c_int, ..blank_action() };
    change(&mut action);
    (raw.handler, raw.flags) = (action.sa_sigaction, (action.sa_flags as u32).into());
    raw
}

/// Installs `handler`, and returns the one before it.
///
/// # Safety
/// `handler` must be a function that takes a signal number, or one of the special values.
unsafe fn install(
    signal: c_int,
    handler: sighandler_t,
    flags: c_int,
    masks_itself: bool,
) -> sighandler_t {
    let mut new = Sigaction { sa_sigaction: handler, sa_flags: flags, ..blank_action() };
    // SAFETY: the set is initialised, and a bad signal number is refused.
    let is_invalid =
        masks_itself && unsafe { libc::sigaddset((&raw mut new.sa_mask).cast(), signal) } != 0;
    if handler == SIG_ERR || is_invalid {
        set_errno(libc::EINVAL);
        return SIG_ERR;
    }
    exchange(signal, Some(new)).map_or(SIG_ERR, |old| old.sa_sigaction)
}

/// `sigset` also unblocks the signal, and answers `SIG_HOLD` if it was blocked.
///
/// # Safety
/// As for [`install`].
unsafe fn set(
    signal: c_int,
    handler: sighandler_t,
    next: impl Fn() -> sighandler_t,
) -> sighandler_t {
    if handler == SIG_HOLD {
        let sa_sigaction = next();
        let mut old = Sigaction { sa_sigaction, ..blank_action() };
        unwrap(&mut old);
        return old.sa_sigaction;
    }
    // SAFETY: passed on to the caller.
    let old = unsafe { install(signal, handler, 0, false) };
    let (mut only, mut before) = (blank_action().sa_mask, blank_action().sa_mask);
    let (only, before) = ((&raw mut only).cast(), (&raw mut before).cast());
    // SAFETY: both sets are initialised.
    let was_blocked = old != SIG_ERR
        && unsafe {
            libc::sigaddset(only, signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, only, before);
            libc::sigismember(before, signal) == 1
        };
    if was_blocked { SIG_HOLD } else { old }
}

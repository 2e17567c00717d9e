//! Every way of installing a signal handler. Inside libc they call each other, unseen by us.

use crate::clib::set_errno;
use crate::signals::{blank_action, next_sigaction, unwrap, wrap};
use core::ptr::{from_ref, null};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use libc::{SIG_ERR, c_int, sighandler_t};

const SIG_HOLD: sighandler_t = 2;

/// The signals for which `siginterrupt` has turned off restarting.
static INTERRUPTING: AtomicU64 = AtomicU64::new(0);

fn bit(signal: c_int) -> u64 {
    1u64.wrapping_shl(signal as u32)
}

hooks! {
    fn sigaction | __sigaction(
        number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction
    ) -> c_int = |next| {
        let new = new.as_ref().map(|new| wrap(number, *new));
        let result = next(number, new.as_ref().map_or(null(), from_ref), old);
        if let (0, Some(old)) = (result, old.as_mut()) {
            unwrap(old);
        }
        result
    };
    fn signal | bsd_signal | ssignal(
        number: c_int, handler: sighandler_t
    ) -> sighandler_t = |_next| {
        let restarts = INTERRUPTING.load(Relaxed) & bit(number) == 0;
        install(number, handler, if restarts { libc::SA_RESTART } else { 0 }, true)
    };
    fn sysv_signal | __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t = |_next| {
        install(number, handler, libc::SA_RESETHAND | libc::SA_NODEFER, false)
    };
    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t = |next| {
        set(number, handler, next)
    };
    fn siginterrupt(number: c_int, interrupts: c_int) -> c_int = |next| {
        let result = next(number, interrupts);
        match (result, interrupts) {
            (0, 0) => _ = INTERRUPTING.fetch_and(!bit(number), Relaxed),
            (0, _) => _ = INTERRUPTING.fetch_or(bit(number), Relaxed),
            _ => {}
        }
        result
    };
}

/// Installs `handler`, and returns the one before it.
fn install(signal: c_int, handler: sighandler_t, flags: c_int, masks_itself: bool) -> sighandler_t {
    let (mut new, mut old) = (
        libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..blank_action() },
        blank_action(),
    );
    // SAFETY: the set is initialised, and a bad signal number is refused.
    let is_invalid = masks_itself && unsafe { libc::sigaddset(&mut new.sa_mask, signal) } != 0;
    if handler == SIG_ERR || is_invalid {
        set_errno(libc::EINVAL);
        return SIG_ERR;
    }
    if next_sigaction(signal, Some(&wrap(signal, new)), Some(&mut old)) != 0 {
        return SIG_ERR;
    }
    unwrap(&mut old);
    old.sa_sigaction
}

/// `sigset` also unblocks the signal, and answers `SIG_HOLD` if it was blocked.
fn set(
    signal: c_int,
    handler: sighandler_t,
    next: unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t,
) -> sighandler_t {
    if handler == SIG_HOLD {
        // SAFETY: this only blocks the signal.
        let sa_sigaction = unsafe { next(signal, handler) };
        let mut old = libc::sigaction { sa_sigaction, ..blank_action() };
        unwrap(&mut old);
        return old.sa_sigaction;
    }
    let old = install(signal, handler, 0, false);
    let (mut only, mut before) = (blank_action().sa_mask, blank_action().sa_mask);
    // SAFETY: both sets are initialised.
    let was_blocked = old != SIG_ERR
        && unsafe {
            libc::sigaddset(&mut only, signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, &mut before);
            libc::sigismember(&before, signal) == 1
        };
    if was_blocked { SIG_HOLD } else { old }
}

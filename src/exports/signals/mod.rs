//! Standing between the kernel and the program's signal handlers.
//!
//! The kernel calls an entry point of ours in the place of each. That turns a fault in a guarded
//! copy into `EFAULT`, and holds a signal back while a call runs. Otherwise it jumps to the
//! handler, which finds the stack just as the kernel left it.
#![allow(unsafe_code)]

mod actions;
mod deferred;

pub use actions::{blank_action, catch_faults, exchange, unwrap, wrap};

use crate::clib;
use actions::Handler;
use core::cell::Cell;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use deferred::{Deferred, Mask};
use libc::{SIG_DFL, SIG_IGN, c_int, siginfo_t, ucontext_t};
use once_cell::race::OnceBool;
use rustix::mm::{Advice, madvise};
use sysvshim_core::sys::arch::{self, SignalAction};
use sysvshim_core::{Gate, Phase};

const MEMORY_FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SYNCHRONOUS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// Until it is set, an entry does not look at its thread: an emulator may have moved that pointer.
static EXPECTS_CALLS: AtomicBool = AtomicBool::new(false);

sysvshim_core::signal_entries!(entries => choose);

fn first_entry() -> usize {
    entries as *const () as usize
}

/// What a thread shares with its own signal handlers. It lies at the start of the thread's block.
pub struct Interruptions {
    pub gate: Gate,
    deferred: Deferred,
    /// The signals that [`block_for_fork`] has blocked and the program has not.
    blocked_for_fork: Cell<Mask>,
}

impl Interruptions {
    #[inline(always)]
    fn if_calls_are_made() -> Option<&'static Self> {
        // SAFETY: the block starts zeroed, and outlives all that runs on this thread.
        EXPECTS_CALLS.load(SeqCst).then(|| unsafe { &*clib::existing_thread_block().cast() })
    }

    /// Lets the handlers that were held back run.
    #[cold]
    pub fn deliver(&self) {
        if self.gate.is_signalled() {
            self.gate.clear_signal();
            self.deferred.deliver();
        }
    }
}

#[inline(always)]
pub fn gate() -> &'static Gate {
    // SAFETY: the block starts zeroed, and outlives all that runs on this thread.
    unsafe { &(*clib::thread_block().cast::<Interruptions>()).gate }
}

/// Must come before the process's first call.
pub fn expect_calls() {
    EXPECTS_CALLS.store(true, SeqCst);
}

/// Keeps handlers from running in a child that does not know yet that it is one, and would make its
/// calls as its parent. From Linux 4.14 on the kernel tells the child at once, by wiping a page.
pub fn block_for_fork() {
    static KERNEL_WIPES: OnceBool = OnceBool::new();
    // SAFETY: advice about no page changes nothing.
    let ask = || unsafe { madvise(null_mut(), 0, Advice::LinuxWipeOnFork) }.is_ok();
    if EXPECTS_CALLS.load(SeqCst) && !KERNEL_WIPES.get_or_init(ask) {
        // SAFETY: the block starts zeroed, and outlives all that runs on this thread.
        let thread = unsafe { &*clib::thread_block().cast::<Interruptions>() };
        thread.blocked_for_fork.set(deferred::block_asynchronous());
    }
}

/// Follows [`block_for_fork`], in the parent and in the child.
pub fn unblock_after_fork() {
    let blocked = Interruptions::if_calls_are_made().map_or(0, |it| it.blocked_for_fork.take());
    if blocked != 0 {
        deferred::change_mask(libc::SIG_UNBLOCK, blocked);
    }
}

pub fn forked() {
    if let Some(thread) = Interruptions::if_calls_are_made() {
        thread.deferred.forget_details();
    }
}

/// Returns the function that the entry point jumps to. The usual case needs no stack frame.
///
/// # Safety
/// The first three arguments must be those of a signal handler.
unsafe extern "C" fn choose(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
    entry: u32,
) -> usize {
    let handler = Handler::at(entry);
    let is_busy = Interruptions::if_calls_are_made().is_some_and(|thread| {
        thread.gate.phase() != Phase::Outside || thread.deferred.is_keeping_details()
    });
    let is_guarded = MEMORY_FAULTS.contains(&signal) && EXPECTS_CALLS.load(SeqCst);
    if is_busy || is_guarded || handler.is_one_shot() || handler.address() <= SIG_IGN {
        // SAFETY: passed on to the caller.
        unsafe { choose_with_care(signal, info, context, entry) }
    } else {
        handler.address()
    }
}

/// # Safety
/// As for [`choose`].
#[cold]
#[inline(never)]
unsafe extern "C" fn choose_with_care(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
    entry: u32,
) -> usize {
    extern "C" fn do_nothing() {}
    let handler = Handler::at(entry);
    // A runtime that chains to us by hand may pass no details.
    let runs_now = (info.is_null() || context.is_null()) || {
        // SAFETY: the kernel's context is shorter than libc's, and `info` may lie in the rest. So
        // only the fields that both have are borrowed.
        let (info, registers, mask) = unsafe {
            let mask = (&raw mut (*context).uc_sigmask).cast::<Mask>();
            (&mut *info, &mut (*context).uc_mcontext, &mut *mask)
        };
        let is_synchronous = SYNCHRONOUS.contains(&signal) && info.si_code > 0;
        let is_ours =
            is_synchronous && MEMORY_FAULTS.contains(&signal) && arch::abandon_copy(registers);
        !is_ours && should_run(handler, info, is_synchronous, mask)
    };
    if runs_now && handler.address() > SIG_IGN {
        handler.address()
    } else {
        do_nothing as *const () as usize
    }
}

/// Decides whether the handler runs now. If not, deals with the signal in some other way.
fn should_run(
    handler: Handler,
    info: &mut siginfo_t,
    is_synchronous: bool,
    mask: &mut Mask,
) -> bool {
    match handler.address() {
        SIG_IGN if !is_synchronous => return false,
        SIG_DFL | SIG_IGN => {
            // SAFETY: the default action has no handler.
            let _ =
                unsafe { arch::swap_signal_action(info.si_signo, Some(&SignalAction::default())) };
            deferred::raise(info);
            return false;
        }
        _ => {}
    }
    if let Some(thread) = Interruptions::if_calls_are_made().filter(|_| !is_synchronous) {
        thread.deferred.restore_order(info);
        if thread.gate.phase() != Phase::Outside {
            thread.deferred.hold(info, mask);
            thread.gate.signal();
            return false;
        }
    }
    let is_too_late = handler.is_one_shot() && !actions::use_up(info.si_signo, handler);
    if is_too_late {
        deferred::raise(info);
    }
    !is_too_late
}

//! The signals that a proxy handles: the tracer's interruption, and faults in a call's buffer.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use libc::{c_int, c_void, siginfo_t, ucontext_t};
use nix::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::getppid;
use sysvshim_core::Gate;
use sysvshim_core::sys::arch::abandon_copy;

/// Linux never raises this signal, and nobody sends it out of habit.
pub const INTERRUPT: Signal = Signal::SIGSTKFLT;

static GATE: OnceLock<Gate> = OnceLock::new();

/// Returns the gate that [`INTERRUPT`] signals, if it comes from the tracer.
pub fn catch_interruptions() -> Result<&'static Gate> {
    let gate = GATE.get_or_init(Gate::default);
    catch(INTERRUPT, SigHandler::SigAction(interrupt)).map(|()| gate)
}

pub fn catch_faults() -> Result<()> {
    catch(Signal::SIGSEGV, SigHandler::SigAction(fault))
}

fn catch(signal: Signal, handler: SigHandler) -> Result<()> {
    // SAFETY: both handlers are async-signal-safe.
    unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }?;
    SigSet::from(signal).thread_unblock()
}

extern "C" fn interrupt(_: c_int, details: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`.
    let sender = unsafe { (*details).si_pid() };
    GATE.get().filter(|_| sender == getppid().as_raw()).inspect(|gate| gate.signal());
}

extern "C" fn fault(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted context, which is the handler's to change.
    if !abandon_copy(unsafe { &mut (*context.cast::<ucontext_t>()).uc_mcontext }) {
        std::process::abort();
    }
}

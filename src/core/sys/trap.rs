//! Trying system calls that a seccomp filter may answer with `SIGSYS`, as Android's does.
#![allow(unsafe_code)]

use super::arch::{SignalAction, set_call_result, swap_signal_action, system_call};
use super::turn::Turn;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicUsize};
use libc::{c_int, siginfo_t, ucontext_t};

static TURN: Turn = Turn::new();
static PROBER: AtomicI32 = AtomicI32::new(0);
/// The program's own handler, for other threads that are trapped meanwhile.
static DISPLACED: AtomicUsize = AtomicUsize::new(0);

/// Whether a seccomp filter may be watching the calling thread.
pub fn is_filtered() -> bool {
    // SAFETY: the question takes no argument and changes nothing.
    unsafe { system_call(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize, 0, 0, 0, 0, 0]) != 0 }
}

/// Runs `probe`, in which a trapped system call fails with `ENOSYS`. It must not block.
pub fn surviving_traps<R>(probe: impl FnOnce() -> R) -> R {
    if !is_filtered() {
        return probe();
    }
    let mask = set_mask(!(1 << (libc::SIGSYS - 1)));
    let turn = TURN.take();
    PROBER.store(rustix::thread::gettid().as_raw_pid(), SeqCst);
    let ours = SignalAction::new(on_trap as *const () as usize, libc::SA_SIGINFO, 0);
    // SAFETY: `on_trap` takes what `SA_SIGINFO` passes, and what is put back was there before.
    let result = unsafe {
        DISPLACED.store(swap_signal_action(libc::SIGSYS, None).map_or(0, |it| it.handler), SeqCst);
        let theirs = swap_signal_action(libc::SIGSYS, Some(&ours));
        let result = probe();
        let _ = swap_signal_action(libc::SIGSYS, theirs.ok().as_ref());
        result
    };
    drop(turn);
    set_mask(mask);
    result
}

/// From now on, every trapped system call of this process fails with `ENOSYS`. That is for the
/// tool, whose standard library tries new system calls and is ready for an old kernel's answer.
pub fn survive_all_traps() {
    unsafe extern "C" fn answer(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
        // SAFETY: the kernel passes both pointers.
        unsafe {
            match (*info).si_code {
                1.. => set_call_result(&mut (*context).uc_mcontext, (-libc::ENOSYS).into()),
                _ => die_of(signal),
            }
        }
    }
    let ours = SignalAction::new(answer as *const () as usize, libc::SA_SIGINFO, 0);
    // SAFETY: `answer` takes what `SA_SIGINFO` passes.
    unsafe {
        // An ignored signal stays ignored, because the programs that we start inherit that.
        let old = swap_signal_action(libc::SIGSYS, None);
        if is_filtered() && old.is_ok_and(|old| old.handler == libc::SIG_DFL) {
            let _ = swap_signal_action(libc::SIGSYS, Some(&ours));
        }
    }
}

/// Has the signal end the process as soon as its handler returns.
fn die_of(signal: c_int) {
    let thread = rustix::thread::gettid().as_raw_pid();
    // SAFETY: the default action has no handler, and sending a signal touches no memory.
    unsafe {
        let _ = swap_signal_action(signal, Some(&SignalAction::default()));
        system_call(libc::SYS_tkill, [thread as usize, signal as usize, 0, 0, 0, 0]);
    }
}

unsafe extern "C" fn on_trap(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);
    let (thread, theirs) = (rustix::thread::gettid().as_raw_pid(), DISPLACED.load(SeqCst));
    // SAFETY: the kernel passes both pointers, and the program installed `theirs` as a handler.
    unsafe {
        if thread == PROBER.load(SeqCst) && (*info).si_code > 0 {
            set_call_result(&mut (*context).uc_mcontext, (-libc::ENOSYS).into());
        } else if theirs > libc::SIG_IGN {
            core::mem::transmute::<usize, Handler>(theirs)(signal, info, context);
        } else {
            die_of(signal);
        }
    }
}

fn set_mask(mask: u64) -> u64 {
    let (how, mut old) = (libc::SIG_SETMASK as usize, 0u64);
    let arguments = [how, &raw const mask as usize, &raw mut old as usize, size_of::<u64>(), 0, 0];
    // SAFETY: both sets are ours, and of the size given.
    unsafe { system_call(libc::SYS_rt_sigprocmask, arguments) };
    old
}

//! Standing between the kernel and the program's signal handlers.
//!
//! Each distinct handler is replaced by an entry point of its own, which knows its place in a table
//! that only ever grows. So what the kernel has installed says, atomically, which handler is meant;
//! and a vfork child that installs one cannot disturb its parent.
//!
//! The entry does three things: it turns a fault in a guarded copy into `EFAULT`, it holds the
//! handler back while a call runs, and otherwise it just calls it.
#![allow(unsafe_code)]

mod deferred;

use crate::clib::elf::next_definition;
use core::ptr::{from_mut, from_ref, null, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use deferred::Deferred;
use libc::{SIG_DFL, SIG_IGN, c_int, c_void, sigaction, siginfo_t, ucontext_t};
use once_cell::race::OnceNonZeroUsize;
use sysvshim_core::namespace::{Gate, Phase};
use sysvshim_core::sys::arch::{self, SIGNAL_ENTRIES, SIGNAL_ENTRY_SIZE};

const MEMORY_FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SYNCHRONOUS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

static HANDLERS: [AtomicUsize; SIGNAL_ENTRIES] = [const { AtomicUsize::new(0) }; SIGNAL_ENTRIES];
static CATCHES_FAULTS: AtomicBool = AtomicBool::new(false);

sysvshim_core::signal_entries!(entries => dispatch);

/// What a thread shares with its own signal handlers. It lies at the start of the thread's block.
pub struct Interruptions {
    pub gate: Gate,
    deferred: Deferred,
}

impl Interruptions {
    #[inline(always)]
    fn own() -> &'static Self {
        // SAFETY: the block starts zeroed, and outlives all that runs on this thread.
        unsafe { &*arch::thread_block().cast() }
    }

    /// Runs the handlers that were held back.
    pub fn deliver(&self) {
        self.deferred.deliver(&self.gate);
    }
}

#[inline(always)]
pub fn gate() -> &'static Gate {
    &Interruptions::own().gate
}

pub fn next_sigaction(
    signal: c_int,
    new: Option<&sigaction>,
    old: Option<&mut sigaction>,
) -> c_int {
    type Function = unsafe extern "C" fn(c_int, *const sigaction, *mut sigaction) -> c_int;
    static NEXT: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // SAFETY: it is a function of this name. Each pointer is null or a reference, and a handler in
    // `new` is fit to be one.
    unsafe {
        let next = NEXT.get_or_try_init(|| next_definition("sigaction").ok_or(()));
        let next = next
            .map_or_else(|()| redhook::ld_preload::dlsym_next("sigaction\0") as usize, Into::into);
        core::mem::transmute::<usize, Function>(next)(
            signal,
            new.map_or(null(), from_ref),
            old.map_or(null_mut(), from_mut),
        )
    }
}

/// A handler's address, with what we need of its flags in the top bits. Never zero.
#[derive(Clone, Copy)]
struct Handler(usize);

impl Handler {
    const FLAGS: [c_int; 3] = [libc::SA_SIGINFO, libc::SA_ONSTACK, libc::SA_RESETHAND];
    const SHIFT: usize = 60;

    fn new(action: &sigaction) -> Self {
        let flags = Self::FLAGS
            .iter()
            .fold(1, |bits, flag| bits << 1 | usize::from(action.sa_flags & flag != 0));
        Self(flags << Self::SHIFT | action.sa_sigaction)
    }

    fn address(self) -> usize {
        self.0 & ((1 << Self::SHIFT) - 1)
    }

    fn flags(self) -> c_int {
        let bits = Self::FLAGS.iter().rev().zip(Self::SHIFT..);
        bits.filter(|(_, bit)| self.0 >> bit & 1 == 1).fold(0, |flags, (flag, _)| flags | flag)
    }

    /// The entry point that stands for this handler, unless the table is full.
    fn entry(self) -> Option<usize> {
        let is_ours = |slot: &AtomicUsize| {
            slot.compare_exchange(0, self.0, AcqRel, Acquire).unwrap_or_else(|held| held ^ self.0)
                == 0
        };
        HANDLERS
            .iter()
            .position(is_ours)
            .map(|at| entries as *const () as usize + at * SIGNAL_ENTRY_SIZE)
    }

    fn behind(entry: usize) -> Option<Self> {
        let slot =
            HANDLERS.get(entry.wrapping_sub(entries as *const () as usize) / SIGNAL_ENTRY_SIZE)?;
        Some(Self(slot.load(Acquire)))
    }

    /// # Safety
    /// The arguments must be fit for a signal handler.
    unsafe fn call(self, signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
        type Function = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
        // SAFETY: the program installed this address as a handler. One that takes only the signal
        // ignores the other two registers, as it does when the kernel calls it.
        unsafe {
            core::mem::transmute::<usize, Function>(self.address())(signal, info, context.cast())
        }
    }
}

/// The action to give the kernel in place of the program's.
pub fn wrap(signal: c_int, mut action: sigaction) -> sigaction {
    let is_fault = MEMORY_FAULTS.contains(&signal);
    let needs_entry = action.sa_sigaction > SIG_IGN || (is_fault && CATCHES_FAULTS.load(Acquire));
    let can_have_one = action.sa_sigaction >> Handler::SHIFT == 0
        && Handler::behind(action.sa_sigaction).is_none();
    if let Some(entry) =
        (needs_entry && can_have_one).then(|| Handler::new(&action).entry()).flatten()
    {
        action.sa_sigaction = entry;
        action.sa_flags |= libc::SA_SIGINFO;
        // Our own faults must not use up a one-shot handler.
        action.sa_flags &= if is_fault { !libc::SA_RESETHAND } else { !0 };
    }
    action
}

/// Turns what the kernel has back into what the program gave.
pub fn unwrap(action: &mut sigaction) {
    if let Some(handler) = Handler::behind(action.sa_sigaction) {
        action.sa_sigaction = handler.address();
        action.sa_flags = action.sa_flags & !libc::SA_SIGINFO | handler.flags();
    }
}

pub fn blank_action() -> sigaction {
    // SAFETY: all zeroes is the default action, with no flags and an empty mask.
    unsafe { core::mem::zeroed() }
}

/// From now on, memory faults reach us even where the program has no handler for them.
pub fn catch_faults() {
    CATCHES_FAULTS.store(true, Release);
    for signal in MEMORY_FAULTS {
        let mut action = blank_action();
        if next_sigaction(signal, None, Some(&mut action)) == 0 {
            next_sigaction(signal, Some(&wrap(signal, action)), None);
        }
    }
}

/// Leaves a one-shot handler's action as Linux does: the default, with the program's own flags.
fn use_up(signal: c_int, handler: Handler) {
    let mut action = blank_action();
    next_sigaction(signal, None, Some(&mut action));
    let is_still_ours = Handler::behind(action.sa_sigaction).is_some_and(|it| it.0 == handler.0);
    let has_our_flag = action.sa_sigaction == SIG_DFL && handler.flags() & libc::SA_SIGINFO == 0;
    if is_still_ours || has_our_flag {
        action.sa_sigaction = SIG_DFL;
        action.sa_flags = action.sa_flags & !libc::SA_SIGINFO | handler.flags();
        next_sigaction(signal, Some(&wrap(signal, action)), None);
    }
}

unsafe extern "C" fn dispatch(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
    entry: u32,
) {
    let handler = Handler(HANDLERS[entry as usize].load(Acquire));
    // SAFETY: the kernel passes both. A runtime that chains to us by hand may pass null.
    let (Some(details), Some(interrupted)) = (unsafe { (info.as_ref(), context.as_mut()) }) else {
        if handler.address() > SIG_IGN {
            // SAFETY: these are the arguments that the handler would have had without us.
            unsafe { handler.call(signal, info, context) };
        }
        return;
    };
    let is_synchronous = SYNCHRONOUS.contains(&signal) && details.si_code > 0;
    if MEMORY_FAULTS.contains(&signal) {
        if is_synchronous && arch::abandon_copy(&mut interrupted.uc_mcontext) {
            return;
        }
        if handler.address() == SIG_DFL || (handler.address() == SIG_IGN && is_synchronous) {
            next_sigaction(signal, Some(&blank_action()), None);
            return deferred::raise_again(details);
        }
        if handler.address() == SIG_IGN {
            return;
        }
    }
    if handler.flags() & libc::SA_RESETHAND != 0 {
        use_up(signal, handler);
    }
    let local = Interruptions::own();
    if is_synchronous || local.gate.phase() == Phase::Outside {
        // SAFETY: the kernel's own arguments.
        unsafe { handler.call(signal, info, context) }
    } else {
        local.deferred.hold(handler, details, interrupted);
        local.gate.signal();
    }
}

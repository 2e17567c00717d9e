//! Replacing each of the program's handlers by an entry point of ours.
//!
//! Each distinct handler gets its own, which knows its place in a table that only ever grows. So
//! what the kernel has installed says, atomically, which handler is meant; and a vfork child that
//! installs one cannot disturb its parent.

use super::MEMORY_FAULTS;
use crate::clib::{Next, Sigaction};
use core::ptr::{from_ref, null};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use libc::{SIG_DFL, SIG_IGN, c_int};
use sysvshim_core::sys::arch::{SIGNAL_ENTRIES, SIGNAL_ENTRY_SIZE};

static HANDLERS: [AtomicUsize; SIGNAL_ENTRIES] = [const { AtomicUsize::new(0) }; SIGNAL_ENTRIES];
static CATCHES_FAULTS: AtomicBool = AtomicBool::new(false);

/// A handler's address, with the flags that we change in the top bits. Never zero.
#[derive(Clone, Copy)]
pub(super) struct Handler(usize);

impl Handler {
    const TAKES_INFO: usize = 1 << 61;
    const ONE_SHOT: usize = 1 << 62;
    const IN_USE: usize = 1 << 63;

    fn new(action: &Sigaction) -> Option<Self> {
        let bit = |flag, bit| if action.sa_flags & flag != 0 { bit } else { 0 };
        let flags =
            bit(libc::SA_SIGINFO, Self::TAKES_INFO) | bit(libc::SA_RESETHAND, Self::ONE_SHOT);
        (action.sa_sigaction < Self::TAKES_INFO)
            .then_some(Self(Self::IN_USE | flags | action.sa_sigaction))
    }

    #[inline(always)]
    pub fn at(entry: u32) -> Self {
        Self(HANDLERS[entry as usize % SIGNAL_ENTRIES].load(Acquire))
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0 & (Self::TAKES_INFO - 1)
    }

    #[inline(always)]
    pub fn is_one_shot(self) -> bool {
        self.0 & Self::ONE_SHOT != 0
    }

    /// The entry point that stands for this handler, unless the table is full.
    fn entry(self) -> Option<usize> {
        let is_ours = |slot: &AtomicUsize| {
            slot.compare_exchange(0, self.0, AcqRel, Acquire).err().is_none_or(|it| it == self.0)
        };
        HANDLERS.iter().position(is_ours).map(|at| super::first_entry() + at * SIGNAL_ENTRY_SIZE)
    }

    fn behind(entry: usize) -> Option<Self> {
        let slot = HANDLERS.get(entry.wrapping_sub(super::first_entry()) / SIGNAL_ENTRY_SIZE)?;
        Some(Self(slot.load(Acquire)))
    }
}

/// The action to give the kernel in place of the program's.
pub fn wrap(signal: c_int, mut action: Sigaction) -> Sigaction {
    let is_caught = MEMORY_FAULTS.contains(&signal) && CATCHES_FAULTS.load(Acquire);
    let is_wrapped = Handler::behind(action.sa_sigaction).is_some();
    if (action.sa_sigaction > SIG_IGN || is_caught)
        && !is_wrapped
        && let Some(entry) = Handler::new(&action).and_then(Handler::entry)
    {
        action.sa_sigaction = entry;
        // A signal that we hold back, or a fault of our own, must not use up a one-shot handler.
        action.sa_flags = action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
    }
    action
}

/// Turns what the kernel has back into what the program gave.
pub fn unwrap(action: &mut Sigaction) {
    if let Some(handler) = Handler::behind(action.sa_sigaction) {
        action.sa_sigaction = handler.address();
        action.sa_flags &=
            if handler.0 & Handler::TAKES_INFO == 0 { !libc::SA_SIGINFO } else { !0 };
        action.sa_flags |= if handler.is_one_shot() { libc::SA_RESETHAND } else { 0 };
    }
}

pub fn blank_action() -> Sigaction {
    // SAFETY: all zeroes is the default action, with no flags and an empty mask.
    unsafe { core::mem::zeroed() }
}

/// `sigaction` as the program sees it: installs `new`, and returns the action before it.
pub fn exchange(signal: c_int, new: Option<Sigaction>) -> Option<Sigaction> {
    type Function = unsafe extern "C" fn(c_int, *const Sigaction, *mut Sigaction) -> c_int;
    static NEXT: Next = Next::new();
    let (new, mut old) = (new.map(|new| wrap(signal, new)), blank_action());
    // SAFETY: that is its signature, and a handler in `new` is one that the program gave.
    let result = unsafe {
        let next = core::mem::transmute::<usize, Function>(NEXT.address("sigaction")?);
        next(signal, new.as_ref().map_or(null(), from_ref), &mut old)
    };
    unwrap(&mut old);
    (result == 0).then_some(old)
}

/// From now on, memory faults reach us even where the program has no handler for them.
pub fn catch_faults() {
    CATCHES_FAULTS.store(true, Release);
    for signal in MEMORY_FAULTS {
        exchange(signal, None).and_then(|action| exchange(signal, Some(action)));
    }
}

/// Does for a one-shot handler what the kernel would. Returns false if another signal already has.
pub(super) fn use_up(signal: c_int, handler: Handler) -> bool {
    let Some(action) = exchange(signal, None) else { return true };
    if action.sa_sigaction == handler.address() {
        exchange(signal, Some(Sigaction { sa_sigaction: SIG_DFL, ..action }));
    }
    action.sa_sigaction != SIG_DFL
}

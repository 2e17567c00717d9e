//! Signals that arrive during a call.
//!
//! Such a signal is noted, and further ones are blocked. When the call ends it is sent to the
//! thread again and all are unblocked. So it is the kernel that runs the handler, with the stack,
//! mask, registers and floating-point state that it always gives one.
//!
//! A real-time signal that is sent again would fall in behind later ones of its number. So we keep
//! its details and send a blank. Each of that number that arrives before the blank gives its
//! handler the details that we kept, and leaves its own for the next.

use super::SYNCHRONOUS;
use core::cell::Cell;
use core::mem::{self, MaybeUninit};
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};
use libc::{c_int, siginfo_t};
use sysvshim_core::sys::arch::system_call;

/// The kernel's signal set, which is the first word of libc's.
pub type Mask = u64;

/// The kernel's. The C library keeps the first two or three for itself.
const FIRST_REAL_TIME: c_int = 32;

const FREE: u8 = 0;
/// The signal waits for the call to end.
const HELD: u8 = 1;
/// The signal's blank has been sent.
const ANNOUNCED: u8 = 2;

struct Slot {
    state: AtomicU8,
    info: Cell<MaybeUninit<siginfo_t>>,
}

impl Slot {
    fn info_if(&self, state: u8) -> Option<siginfo_t> {
        // SAFETY: a slot is filled as soon as it is taken, before the handler that took it returns.
        // Only held slots are looked at meanwhile, and only once the call has ended.
        (self.state.load(SeqCst) == state).then(|| unsafe { self.info.get().assume_init() })
    }
}

/// All zeroes holds nothing. Handlers can interrupt each other, hence the atomics.
pub struct Deferred {
    /// What we have blocked and the program has not.
    blocked: AtomicU64,
    /// Several are needed only if the kernel had already stacked their frames.
    slots: [Slot; 4],
}

impl Deferred {
    /// `mask` is the one that the interrupted code resumes with.
    #[cold]
    pub fn hold(&self, info: &siginfo_t, mask: &mut Mask) {
        // The C library's own signals stay open as well, since other threads wait for them.
        let open = SYNCHRONOUS.iter().chain(&[32, 33]).filter(|&&it| it != info.si_signo);
        let closed = open.fold(Mask::MAX, |mask, &signal| mask & !bit(signal));
        self.blocked.fetch_or(closed & !*mask, SeqCst);
        *mask |= closed;
        let take = |slot: &&Slot| slot.state.compare_exchange(FREE, HELD, SeqCst, SeqCst).is_ok();
        match self.slots.iter().find(take) {
            Some(slot) => slot.info.set(MaybeUninit::new(*info)),
            None => {
                change_mask(libc::SIG_BLOCK, closed);
                raise(info);
            }
        }
    }

    /// Has the kernel run the held handlers, which may never return.
    #[cold]
    pub fn deliver(&self) {
        for slot in &self.slots {
            match slot.info_if(HELD) {
                Some(info) if info.si_signo < FIRST_REAL_TIME => {
                    slot.state.store(FREE, SeqCst);
                    raise(&info);
                }
                Some(info) => {
                    slot.state.store(ANNOUNCED, SeqCst);
                    raise(&blank(info.si_signo));
                }
                None => {}
            }
        }
        change_mask(libc::SIG_UNBLOCK, self.blocked.swap(0, SeqCst));
    }

    #[inline(always)]
    pub fn is_keeping_details(&self) -> bool {
        self.slots.iter().any(|slot| slot.state.load(SeqCst) == ANNOUNCED)
    }

    /// Gives a real-time signal that has just arrived the oldest details of its number.
    #[cold]
    pub fn restore_order(&self, info: &mut siginfo_t) {
        for slot in &self.slots {
            if let Some(kept) = slot.info_if(ANNOUNCED).filter(|it| it.si_signo == info.si_signo) {
                let later = mem::replace(info, kept);
                slot.info.set(MaybeUninit::new(later));
                if is_blank(&later) {
                    return slot.state.store(FREE, SeqCst);
                }
                // A full queue takes a blank only if it has nothing else of that number.
                if pending() & bit(later.si_signo) == 0 {
                    raise(&blank(later.si_signo));
                }
                return;
            }
        }
    }

    /// A forked child inherits no pending signal.
    pub fn forget_details(&self) {
        for slot in self.slots.iter().filter(|slot| slot.state.load(SeqCst) == ANNOUNCED) {
            slot.state.store(FREE, SeqCst);
        }
    }
}

/// A signal from `kill` in no process. The kernel never refuses one, and it is what the kernel
/// itself delivers when it had no room for the details.
fn blank(signal: c_int) -> siginfo_t {
    // SAFETY: it is all integers.
    let mut info: siginfo_t = unsafe { mem::zeroed() };
    (info.si_signo, info.si_code) = (signal, libc::SI_USER);
    info
}

fn is_blank(info: &siginfo_t) -> bool {
    // SAFETY: a signal from `kill` has a sender.
    info.si_code == libc::SI_USER && unsafe { info.si_pid() } == 0
}

fn bit(signal: c_int) -> Mask {
    1 << (signal - 1)
}

/// Returns the mask as it was.
pub fn change_mask(how: c_int, signals: Mask) -> Mask {
    let mut old: Mask = 0;
    let (new, size) = (&raw const signals as usize, size_of::<Mask>());
    // SAFETY: both sets are ours, and of the size given.
    unsafe {
        system_call(
            libc::SYS_rt_sigprocmask,
            [how as usize, new, &raw mut old as usize, size, 0, 0],
        )
    };
    old
}

/// Blocks every signal that the thread does not cause itself. Returns those that were not blocked.
pub fn block_asynchronous() -> Mask {
    let signals = SYNCHRONOUS.iter().fold(Mask::MAX, |mask, &signal| mask & !bit(signal));
    signals & !change_mask(libc::SIG_BLOCK, signals)
}

fn pending() -> Mask {
    let mut signals: Mask = 0;
    let arguments = [&raw mut signals as usize, size_of::<Mask>(), 0, 0, 0, 0];
    // SAFETY: as above.
    unsafe { system_call(libc::SYS_rt_sigpending, arguments) };
    signals
}

/// Sends this thread a signal with the given details.
pub fn raise(info: &siginfo_t) {
    let (pid, tid) =
        (rustix::process::getpid().as_raw_pid(), rustix::thread::gettid().as_raw_pid());
    let arguments =
        [pid as usize, tid as usize, info.si_signo as usize, &raw const *info as usize, 0, 0];
    // SAFETY: the kernel only reads `info`.
    unsafe { system_call(libc::SYS_rt_tgsigqueueinfo, arguments) };
}

//! Handlers that wait for a call to end.
//!
//! Holding one back blocks all further signals until then, so they stay queued in the kernel, in
//! order. Several are held only if the kernel had already stacked their frames. They are then run
//! as it would have: innermost first, each returning to the mask that the next one runs under.

use super::{Handler, SYNCHRONOUS};
use core::cell::Cell;
use core::mem::MaybeUninit;
use libc::{c_void, siginfo_t, ucontext_t};
use sysvshim_core::namespace::Gate;
use sysvshim_core::sys::arch::{call_on_stack, system_call};

/// The kernel's signal set, which is the first word of libc's.
type Mask = u64;

const CAPACITY: usize = 4;

#[derive(Clone, Copy)]
struct Held {
    handler: Handler,
    info: siginfo_t,
    /// The mask to restore when the handler returns.
    after: Mask,
}

pub struct Deferred {
    count: Cell<usize>,
    /// The mask that the first handler runs under.
    during: Cell<Mask>,
    held: [Cell<MaybeUninit<Held>>; CAPACITY],
}

fn set_mask(mask: Mask) -> Mask {
    let mut old: Mask = 0;
    let arguments = [
        libc::SIG_SETMASK as usize,
        &raw const mask as usize,
        &raw mut old as usize,
        size_of::<Mask>(),
        0,
        0,
    ];
    // SAFETY: both sets are ours, and of the size given.
    unsafe { system_call(libc::SYS_rt_sigprocmask, arguments) };
    old
}

fn mask_of(context: &mut ucontext_t) -> &mut Mask {
    // SAFETY: a `sigset_t` is an array of words.
    unsafe { &mut *(&raw mut context.uc_sigmask).cast() }
}

/// Queues the signal for this thread once more, with the same details.
pub fn raise_again(info: &siginfo_t) {
    let (pid, tid) =
        (rustix::process::getpid().as_raw_pid(), rustix::thread::gettid().as_raw_pid());
    let arguments =
        [pid as usize, tid as usize, info.si_signo as usize, &raw const *info as usize, 0, 0];
    // SAFETY: the kernel only reads `info`.
    unsafe { system_call(libc::SYS_rt_tgsigqueueinfo, arguments) };
}

impl Deferred {
    pub(super) fn hold(&self, handler: Handler, info: &siginfo_t, interrupted: &mut ucontext_t) {
        // The C library's two signals stay open as well: other threads wait for their handlers.
        let open = SYNCHRONOUS.iter().chain(&[32, 33]);
        let everything = open.fold(Mask::MAX, |mask, signal| mask & !(1 << (signal - 1)));
        let during = set_mask(Mask::MAX);
        let after = core::mem::replace(mask_of(interrupted), everything);
        let count = self.count.get();
        if count == 0 {
            self.during.set(during);
        }
        if let Some(slot) = self.held.get(count) {
            slot.set(MaybeUninit::new(Held {
                handler,
                info: *info,
                after: self.outermost(count, after, everything),
            }));
            self.count.set(count + 1);
        } else {
            raise_again(info);
            let last = self.get(count - 1);
            self.held[count - 1].set(MaybeUninit::new(Held {
                after: self.outermost(count, after, everything),
                ..last
            }));
        }
    }

    /// A signal that we leave open interrupts our own mask, which is not the one to go back to.
    fn outermost(&self, count: usize, after: Mask, ours: Mask) -> Mask {
        let unblockable: Mask = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1);
        if count > 0 && after | unblockable == ours { self.get(count - 1).after } else { after }
    }

    fn get(&self, at: usize) -> Held {
        // SAFETY: callers ask only for entries below the count, which `hold` has written.
        unsafe { self.held[at].get().assume_init() }
    }

    /// Runs the held handlers. They may make calls and hold others, so all is copied out first.
    #[cold]
    pub fn deliver(&self, gate: &Gate) {
        let count = self.count.get();
        let held: [_; CAPACITY] = core::array::from_fn(|at| (at < count).then(|| self.get(at)));
        self.count.set(0);
        gate.clear_signal();
        set_mask(self.during.get());
        for held in held.into_iter().flatten() {
            set_mask(held.run());
        }
    }
}

/// What a handler is called with.
struct Frame {
    held: Held,
    context: ucontext_t,
    has_run: bool,
}

impl Held {
    /// Returns the mask to go on with, which the handler may have changed in its context.
    #[inline(never)]
    fn run(self) -> Mask {
        unsafe extern "C" fn enter(frame: *mut c_void) {
            let frame = frame.cast::<Frame>();
            // SAFETY: `run` passes its own frame, which holds a complete signal and context.
            unsafe {
                (*frame).held.handler.call(
                    (*frame).held.info.si_signo,
                    &raw mut (*frame).held.info,
                    &raw mut (*frame).context,
                )
            }
        }
        // SAFETY: all zeroes is a context. A handler may resume it rather than return, and then
        // finds `has_run` set; nothing else is used after that. The alternate stack is used only
        // when the kernel says that it exists and that nothing runs on it.
        unsafe {
            let mut frame = Frame { held: self, context: core::mem::zeroed(), has_run: false };
            let frame = core::hint::black_box(&raw mut frame);
            libc::getcontext(&raw mut (*frame).context);
            if !(&raw const (*frame).has_run).read_volatile() {
                (&raw mut (*frame).has_run).write_volatile(true);
                *mask_of(&mut (*frame).context) = self.after;
                let stack = &raw mut (*frame).context.uc_stack;
                let has_stack = libc::sigaltstack(core::ptr::null(), stack) == 0
                    && (*stack).ss_flags & (libc::SS_ONSTACK | libc::SS_DISABLE) == 0;
                if has_stack && self.handler.flags() & libc::SA_ONSTACK != 0 {
                    call_on_stack(
                        frame.cast(),
                        enter,
                        (*stack).ss_sp.cast::<u8>().add((*stack).ss_size),
                    );
                } else {
                    enter(frame.cast());
                }
            }
            *mask_of(&mut (*frame).context)
        }
    }
}

//! The part of a thread's slot through which it is given a result while it sleeps.
//!
//! A waker and the sleeper race with one compare-and-swap each, from `Waiting`. If the waker wins,
//! that store commits its transaction. If the sleeper wins, because of a signal or a time-out, the
//! waker rolls back. The sleeper touches nothing but its own slot either way, so no stopped process
//! can detain it, and nothing can keep it from learning what was done for it.

use super::ThreadId;
use crate::journal::Change;
use crate::memory::{Atomic, Offset, View, shared, word};
use crate::sys::futex;
use crate::sys::process::PidSpace;
use crate::sys::time::Nanoseconds;
use crate::{Attempt, Errno};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

/// What a sleeper is woken with.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The waker has performed the sleeper's operation.
    Performed,
    /// The sleeper should try again itself.
    Retry,
    Failed(Errno),
    /// A message is in this block, which belongs to the slot from now on.
    Delivered(Offset<()>),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    /// The number tells this wait from the slot's earlier ones, which may still be listed.
    Waiting(u32),
    Served {
        waker: u16,
        outcome: Outcome,
    },
}

// Three bits of kind, then the waker's slot. The upper half is the number, errno or block.
word!(State as AtomicU64, |state| state.encode(), |bits| State::decode(bits));

impl State {
    #[inline(always)]
    fn encode(self) -> u64 {
        let (kind, waker, value) = match self {
            Self::Empty => (0, 0, 0),
            Self::Waiting(number) => (1, 0, number),
            Self::Served { waker, outcome } => match outcome {
                Outcome::Performed => (2, waker, 0),
                Outcome::Failed(errno) => (3, waker, errno.raw_os_error() as u32),
                Outcome::Delivered(block) => (4, waker, block.granules()),
                Outcome::Retry => (5, waker, 0),
            },
        };
        kind | u64::from(waker) << 3 | u64::from(value) << 32
    }

    /// Few cases at a time, since a jump table is dear just after a context switch.
    #[inline(always)]
    fn decode(bits: u64) -> Self {
        let (kind, value) = (bits & 7, (bits >> 32) as u32);
        if kind < 2 {
            return if kind == 0 { Self::Empty } else { Self::Waiting(value) };
        }
        let outcome = match (kind, value) {
            (2, _) => Outcome::Performed,
            (3, errno @ 1..4096) => Outcome::Failed(Errno::from_raw_os_error(errno as i32)),
            (4, block) => Offset::new(block).map_or(Outcome::Retry, Outcome::Delivered),
            _ => Outcome::Retry,
        };
        Self::Served { waker: (bits >> 3) as u16, outcome }
    }
}

/// What a waker is doing, for a survivor that must decide whether it committed.
#[derive(Clone, Copy, PartialEq)]
enum Offer {
    None,
    /// It is about to serve the sleeper in this slot, or just has.
    To(u16),
    /// That sleeper was served, and has gone on to another wait.
    Accepted,
}

word!(
    Offer as AtomicU32,
    |offer| match offer {
        Offer::None => 0,
        Offer::Accepted => 1,
        Offer::To(slot) => 2 | u64::from(slot) << 2,
    },
    |bits| [Offer::None, Offer::Accepted]
        .get(bits as usize)
        .copied()
        .unwrap_or(Offer::To((bits >> 2) as u16))
);

/// A waker's use of a sleeper's slot as a link in its list of those to wake.
#[derive(Clone, Copy, PartialEq)]
struct WakeLink {
    waker: ThreadId,
    next: u16,
}

word!(WakeLink as AtomicU64, |it| it.waker.pack() << 16 | u64::from(it.next), |bits| WakeLink {
    waker: ThreadId::unpack(bits >> 16),
    next: bits as u16
});

shared! {
    /// No lock guards it. The module's comment gives the protocol.
    pub struct WaitSlot {
        state: Atomic<State>,
        last_number: Atomic<u32>,
        /// It changes after anything that the sleeper should look at.
        pub futex: AtomicU32,
        /// This is not zero while the sleeper may be in the kernel.
        in_kernel: AtomicU32,
        offer: Atomic<Offer>,
        /// When the call was first found blocked, or zero once it has been counted or has slept.
        started: Atomic<Nanoseconds>,
        link: Atomic<WakeLink>,
    }
}

impl WaitSlot {
    /// For a new tenant. An outcome stays, since its block and its waker's receipt are still owed.
    pub(super) fn reset(&self) {
        self.withdraw();
        self.offer.store(Offer::None);
        self.in_kernel.store(0, SeqCst);
    }

    #[inline]
    pub fn is_waiting(&self, number: u32) -> bool {
        self.state.load() == State::Waiting(number)
    }

    pub fn is_served(&self) -> bool {
        !matches!(self.state.load(), State::Waiting(_))
    }

    /// The block that the last message came in.
    pub fn delivery(&self) -> Option<Offset<()>> {
        let State::Served { outcome: Outcome::Delivered(block), .. } = self.state.load() else {
            return None;
        };
        Some(block)
    }

    /// Tells the last waker that its offer to slot `own` was accepted. This must come before the
    /// outcome is overwritten, as that is the only other evidence.
    pub fn leave_receipt(&self, view: View, own: u16) -> Attempt<()> {
        if let State::Served { waker, .. } = self.state.load() {
            let offer = &view.slot(waker)?.wait.offer;
            let _ =
                offer.load() == Offer::To(own) && offer.replace(Offer::To(own), Offer::Accepted);
        }
        Ok(())
    }

    /// The change that forgets the last outcome, and so gives up its block.
    pub fn forgetting(&self) -> Change<'_> {
        Change::of(&self.state, |_| State::Empty)
    }

    pub fn last_number(&self) -> u32 {
        self.last_number.load()
    }

    pub fn next_number(&self) -> u32 {
        self.last_number.store(self.last_number.load().wrapping_add(1));
        self.last_number.load()
    }

    /// From here on wakers may serve this thread.
    pub fn begin(&self, number: u32) {
        self.state.store(State::Waiting(number));
    }

    /// Ends the wait. Returns the outcome if a waker came first.
    pub fn withdraw(&self) -> Option<Outcome> {
        if let waiting @ State::Waiting(_) = self.state.load() {
            self.state.replace(waiting, State::Empty);
        }
        let State::Served { outcome, .. } = self.state.load() else { return None };
        Some(outcome)
    }

    /// Gives `outcome` to a wait of the sleeper in slot `to`, unless that wait is over. `self` is
    /// the waker's, in slot `from`. On success `commit` runs before the evidence is withdrawn.
    #[inline(always)]
    pub fn offer(
        &self,
        from: u16,
        (to, sleeper): (u16, &Self),
        number: u32,
        outcome: Outcome,
        commit: impl FnOnce(),
    ) -> bool {
        self.offer.store(Offer::To(to));
        let is_accepted =
            sleeper.state.replace(State::Waiting(number), State::Served { waker: from, outcome });
        if is_accepted {
            commit();
        }
        self.offer.store(Offer::None);
        is_accepted
    }

    /// Whether the dead waker in slot `own` had served a sleeper. The sleeper leaves its receipt
    /// before it overwrites its state, so the state is read first.
    pub(super) fn was_offer_accepted(&self, view: View, own: u16) -> Attempt<bool> {
        let is_shown = match self.offer.load() {
            Offer::To(slot) => {
                matches!(view.slot(slot)?.wait.state.load(), State::Served { waker, .. } if waker == own)
            }
            _ => false,
        };
        Ok(is_shown || self.offer.load() == Offer::Accepted)
    }

    pub fn note_start(&self, time: Nanoseconds) {
        self.started.store(time);
    }

    /// Records that others can have seen the call wait, so that it can no longer pass for a later one.
    pub fn note_seen(&self) {
        self.started.store(0);
    }

    /// A start in another time namespace almost surely seems to be long ago.
    pub fn started_within(&self, span: Nanoseconds, now: Nanoseconds) -> bool {
        now.wrapping_sub(self.started.load()) < span
    }

    /// Makes slot `next` follow this one on the list of `waker`. This fails if another living waker
    /// has yet to wake this slot for an earlier wait.
    pub fn link(&self, view: View, waker: ThreadId, next: u16) -> bool {
        let old = self.link.load();
        matches!(view.presumed_running(old.waker), Ok(None))
            && self.link.replace(old, WakeLink { waker, next })
    }

    /// Takes this slot off the list of `waker`, and returns the one that follows it.
    pub fn unlink(&self, waker: ThreadId) -> Option<u16> {
        let link = Some(self.link.load()).filter(|link| link.waker == waker)?;
        self.link.store(WakeLink { waker: ThreadId::NOBODY, next: 0 });
        Some(link.next)
    }

    /// Makes the sleeper look at its slot. Returns whether it was asleep in the kernel.
    ///
    /// The sleeper sets `in_kernel` and then has the kernel compare `futex`; we change `futex` and
    /// then read `in_kernel`. All four are barriers, so one of us sees the other.
    #[inline(never)]
    pub fn wake(&self) -> bool {
        self.futex.fetch_add(1, SeqCst);
        self.in_kernel.load(SeqCst) != 0 && futex::wake_one(&self.futex)
    }

    /// Runs `wait`, which sleeps on `futex`.
    pub fn in_kernel<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.in_kernel.store(1, SeqCst);
        let result = wait();
        self.in_kernel.store(0, core::sync::atomic::Ordering::Release);
        result
    }

    /// Asks without waking it, unless the kernel may be gVisor, which names no PID namespace.
    pub fn is_asleep_in_kernel(&self, space: PidSpace) -> bool {
        self.in_kernel.load(SeqCst) != 0
            && match space {
                PidSpace::UNKNOWN => self.wake(),
                _ => futex::is_awaited(&self.futex, self.futex.load(SeqCst)),
            }
    }
}

//! What a thread remembers of its earlier waits.

use crate::policy::{ALLOWANCE, BATCH_BYTES, BATCH_PAUSES, MOST_CREDIT, MOST_DEBT, SLEEP_COST};
use crate::sys::time::{Nanoseconds, pause};
use core::cell::Cell;

/// The time that spinning or yielding has saved a thread lately, less the time that it has wasted.
///
/// A tactic is tried while its balance is not negative. Each wait that skips it earns a small
/// allowance, so a tactic that never pays wastes no more than that on average.
#[derive(Default)]
pub struct Balance(Cell<i64>);

impl Balance {
    #[inline(always)]
    pub fn is_in_credit(&self) -> bool {
        let balance = self.0.get();
        if balance < 0 {
            self.0.set(balance + ALLOWANCE as i64);
        }
        balance >= 0
    }

    /// Records that the tactic has saved a sleep.
    #[inline(always)]
    pub fn reward(&self) {
        self.0.set((self.0.get() + SLEEP_COST as i64).min(MOST_CREDIT as i64));
    }

    pub fn charge(&self, wasted: Nanoseconds) {
        self.0.set(self.0.get() - wasted.min(MOST_DEBT) as i64);
    }
}

/// Keeps one end of a stream from running in lock step with the other. Each look at the other's
/// progress takes its cache line away and stalls it, so looks that find little are spaced out.
#[derive(Default)]
pub struct Batching {
    meagre_looks: Cell<u32>,
}

impl Batching {
    /// This comes before the lock, which others may want meanwhile.
    #[inline(always)]
    pub fn pause_if(&self, will_look: impl FnOnce() -> bool) {
        if self.meagre_looks.get() > 1 && will_look() {
            pause(BATCH_PAUSES);
        }
    }

    /// Finding nothing leads to spinning, which spaces its own looks.
    #[inline(always)]
    pub fn found(&self, bytes: u64) {
        let is_meagre = (1..BATCH_BYTES).contains(&bytes);
        self.meagre_looks.set(if is_meagre { self.meagre_looks.get().wrapping_add(1) } else { 0 });
    }

    /// Records that the thread works in the other direction too, and so wants each answer at once.
    #[inline(always)]
    pub fn interrupt(&self) {
        self.meagre_looks.set(0);
    }
}

#[derive(Default)]
pub struct Pace {
    pub sending: Batching,
    pub receiving: Batching,
    pub spinning: Balance,
    pub yielding: Balance,
    /// Whether the thread has woken another from its sleep since it last waited.
    pub has_woken: Cell<bool>,
}

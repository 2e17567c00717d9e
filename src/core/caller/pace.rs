//! Lingering: a bounded wait without sleeping, in case the other side is about to act.
//!
//! Sleeping and waking cost microseconds, many times a call. So a blocked thread first spins,
//! which pays if its partner runs on another CPU, and then yields, which pays if they share one.
//! Each thread stops doing whichever has not paid lately, so slow traffic costs no extra CPU.

use super::convoy::Convoy;
use super::{Call, Caller};
use crate::Attempt;
use crate::memory::{Area, Atomic, Line, Root};
use crate::sys::time::{self, MICROSECOND, MILLISECOND, Nanoseconds, SECOND, pause};
use core::cell::Cell;

const SPINNING: Nanoseconds = 4 * MICROSECOND;
/// About what a sleep and its wake-up cost across CPUs.
const LINGERING: Nanoseconds = 50 * MICROSECOND;
/// This many yields cost less CPU than a sleep, however long other threads' turns take.
const LEAST_YIELDS: u32 = 16;
/// Success after more slow yields than this counts as failure, or a crowd would keep itself
/// yielding.
const GAINFUL_YIELDS: u32 = 2;
/// A thread that has just woken another stays on its CPU this long, even if lingering has not paid.
/// The woken one often wakes a third, and an idle CPU would take longer than that to start it.
const RELAYING: Nanoseconds = 8 * MICROSECOND;
const MOST_RENEWALS: u32 = 16;
/// A turn on the CPU longer than this was a busy program's time slice, not a partner's reply.
const LONG_TURN: Nanoseconds = 500 * MICROSECOND;
/// One as long as this is evidence enough by itself.
const WHOLE_SLICE: Nanoseconds = 2500 * MICROSECOND;

/// Whether a tactic is worth trying. Each failure in a row doubles the chances that it sits out, up
/// to `MOST`.
#[derive(Default)]
struct Backoff<const MOST: u32> {
    sitting_out: Cell<u32>,
    penalty: Cell<u32>,
}

impl<const MOST: u32> Backoff<MOST> {
    fn is_worth_trying(&self) -> bool {
        self.sitting_out.replace(self.sitting_out.get().saturating_sub(1)) == 0
    }

    fn record(&self, has_paid: bool) {
        self.sitting_out.set(if has_paid { 0 } else { self.penalty.get() });
        self.penalty.set(if has_paid { 0 } else { (2 * self.penalty.get() + 1).min(MOST) });
    }
}

/// Keeps one end of a stream from running in lock step with the other. Each look at the other's
/// progress takes its cache line away and stalls it, so looks that find little are spaced out.
#[derive(Default)]
pub struct Batching {
    meagre_looks: Cell<u32>,
}

impl Batching {
    const MEAGRE_BYTES: u64 = 1024;
    const PAUSES: u32 = 32;

    /// Comes before the lock, which others may want meanwhile.
    #[inline(always)]
    pub fn pause_if(&self, will_look: impl FnOnce() -> bool) {
        if self.meagre_looks.get() >= 2 && will_look() {
            pause(Self::PAUSES);
        }
    }

    /// Finding nothing leads to lingering, which spaces its own looks.
    #[inline(always)]
    pub fn found(&self, bytes: u64) {
        let is_meagre = (1..Self::MEAGRE_BYTES).contains(&bytes);
        self.meagre_looks.set(if is_meagre { self.meagre_looks.get().wrapping_add(1) } else { 0 });
    }

    /// The thread works in the other direction too, and so wants each answer at once.
    #[inline(always)]
    pub fn interrupt(&self) {
        self.meagre_looks.set(0);
    }
}

#[derive(Default)]
pub struct Pace {
    pub sending: Batching,
    pub receiving: Batching,
    pub convoy: Convoy,
    lingering: Backoff<127>,
    spinning: Backoff<511>,
    pub(super) has_woken: Cell<bool>,
    /// Its last yield gave no other caller a turn, so yielding would only be a dearer way to spin.
    has_own_cpu: Cell<bool>,
    /// Yielding to a busy program loses a whole time slice, where a sleeper would preempt it.
    no_yields_until: Cell<Nanoseconds>,
    long_turns: Cell<u32>,
    yields_since_long_turn: Cell<u32>,
    /// It has just waited in vain for a sleeper that seems to be stopped.
    pub(crate) impatient_until: Cell<Nanoseconds>,
}

impl Pace {
    pub(crate) fn slept(&self, duration: Nanoseconds) {
        if duration < LINGERING && self.lingering.sitting_out.get() > 0 {
            self.lingering.sitting_out.set(0);
        }
    }

    /// Stops the yielding for a while, and for longer each time, once it feeds busy programs.
    fn yielded(&self, now: Nanoseconds, away: Nanoseconds, turns: u32) {
        const TOLERATED: u32 = 2;
        const MOST: u32 = 8;
        let (calm, turn) = (self.yields_since_long_turn.get(), away / u64::from(turns.max(1)));
        self.yields_since_long_turn.set(calm.saturating_add(1));
        self.has_own_cpu.set(turns <= 1);
        if turn > LONG_TURN {
            self.yields_since_long_turn.set(0);
            let in_a_row = if calm < 16 { self.long_turns.get() + 1 } else { 0 };
            let least = if turn > WHOLE_SLICE { MOST - 1 } else { 0 };
            self.long_turns.set(in_a_row.clamp(least, MOST));
            if let Some(repeats) = self.long_turns.get().checked_sub(TOLERATED) {
                self.no_yields_until.set(now + (away.min(4 * MILLISECOND) << repeats));
            }
        }
    }
}

/// The lingering of one call, which may span several attempts.
#[derive(Default)]
pub struct Linger {
    /// The latest reading of the clock, which costs as much as a whole call.
    now: Nanoseconds,
    /// When to stop, once the first attempt has failed. Zero says that it has stopped.
    end: Option<Nanoseconds>,
    /// Whether it lingers in the hope of proceeding, and so learns from the result.
    is_hopeful: bool,
    has_spun_in_vain: bool,
    yields: u32,
    renewals: u32,
}

impl Linger {
    /// Follows each sign that the call is blocked. Fails if it may wait no longer.
    pub fn resume(&mut self, call: &Call) -> Attempt<()> {
        self.now = time::now();
        let left = call.time_left(self.now)?;
        if self.end.is_none() {
            self.is_hopeful = call.pace.lingering.is_worth_trying();
            self.end = Some(match (self.is_hopeful, call.pace.has_woken.take()) {
                (true, _) => self.now + LINGERING.min(left),
                (false, true) => self.now + RELAYING.min(left),
                (false, false) => 0,
            });
        }
        Ok(())
    }

    pub fn now(&self) -> Nanoseconds {
        self.now
    }

    fn has_time(&self) -> bool {
        self.end.is_some_and(|end| self.now < end)
    }

    /// Spins until `has_changed` says that another attempt is worthwhile, looking every `stride`
    /// pauses. Returns false if it never did, or if spinning has not paid lately.
    #[inline(always)]
    pub fn spin(&mut self, call: &Call, stride: u32, has_changed: impl Fn() -> bool) -> bool {
        let pace = &call.pace;
        let may_spin = self.is_hopeful && self.has_time() && !self.has_spun_in_vain;
        if !(may_spin && pace.spinning.is_worth_trying()) {
            return false;
        }
        call.wake_now();
        let prefers_yielding = !pace.has_own_cpu.get() && self.now >= pace.no_yields_until.get();
        let longest = if prefers_yielding { SPINNING } else { LINGERING };
        let end = self.end.unwrap_or(0).min(self.now + longest);
        call.count_turn();
        let has_paid = spin(end, stride, has_changed);
        pace.spinning.record(has_paid);
        if has_paid {
            pace.lingering.record(true);
        } else {
            self.now = time::now();
        }
        self.has_spun_in_vain = !has_paid;
        has_paid
    }

    /// Whether [`Linger::yield_until`] would yield at all.
    pub fn may_yield(&self, call: &Call) -> bool {
        (self.has_time() || (self.is_hopeful && self.yields < LEAST_YIELDS))
            && self.now >= call.pace.no_yields_until.get()
    }

    /// Yields until `has_changed`. Returns false when it is time to sleep or give up instead. Others
    /// may run for long meanwhile, so a caller whose turn matters has queued first.
    #[inline(always)]
    pub fn yield_until(&mut self, call: &Call, has_changed: impl Fn() -> bool) -> bool {
        call.wake_now();
        while self.may_yield(call) && call.time_left(self.now).is_ok() {
            self.now = call.yield_cpu(self.now);
            self.yields += 1;
            if has_changed() {
                if self.is_hopeful {
                    call.pace.lingering.record(self.has_time() || self.yields <= GAINFUL_YIELDS);
                }
                return true;
            }
        }
        self.stop(call);
        false
    }

    /// Records that lingering did not pay.
    pub fn stop(&mut self, call: &Call) {
        self.end = Some(0);
        if core::mem::take(&mut self.is_hopeful) {
            call.pace.lingering.record(false);
        }
    }

    /// Starts afresh, because others are being served and our turn may be near. Returns false if
    /// this call has lingered enough.
    pub fn renew(&mut self, caller: &Caller) -> bool {
        let may_renew = self.renewals < MOST_RENEWALS;
        if may_renew {
            caller.pace.lingering.record(true);
            *self = Self { renewals: self.renewals + 1, ..Self::default() };
        }
        may_renew
    }
}

/// How long to nap before the next look at something that may give no wake-up. Lateness stays in
/// proportion to the time already `waited`, and a crowd of waiters leaves the CPU to their helper.
pub fn next_nap(shortest: Nanoseconds, waited: Nanoseconds) -> Nanoseconds {
    (shortest + waited / 2).min(SECOND / 2)
}

fn spin(end: Nanoseconds, stride: u32, has_changed: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..32u32.div_ceil(stride) {
            pause(stride);
            if has_changed() {
                return true;
            }
        }
        if time::now() >= end {
            return false;
        }
    }
}

/// For each CPU, how often a caller has spun on it or yielded it.
type Turns = [Line<Atomic<u32>>; 64];

impl Root for Turns {
    const AREA: Area = Area::Turns;
}

impl Caller<'_> {
    /// Returns this CPU's counter, and what it was.
    fn count_turn(&self) -> (&Atomic<u32>, u32) {
        let counters = self.view.root::<Turns>();
        let counter = &counters[time::current_cpu() % counters.len()];
        let before = counter.load();
        counter.store(before.wrapping_add(1));
        (counter, before)
    }

    /// Lets other threads run, unless that has lately fed a busy program, and returns the time
    /// afterwards. Being away for long is fine if many of the namespace's threads had a turn
    /// meanwhile, so each CPU counts them.
    #[inline(always)]
    pub(crate) fn yield_cpu(&self, start: Nanoseconds) -> Nanoseconds {
        if start < self.pace.no_yields_until.get() {
            return start;
        }
        let (counter, before) = self.count_turn();
        rustix::thread::sched_yield();
        let now = time::now();
        self.pace.yielded(now, now - start, counter.load().wrapping_sub(before));
        now
    }
}

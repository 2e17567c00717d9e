//! Spinning and yielding, in case the other side is about to act.
//!
//! Sleeping and waking cost microseconds, which is many times a call. Spinning saves that if the
//! partner runs on another CPU, and yielding saves it if they share one. Each thread keeps a
//! balance for either tactic, and skips one that has not paid lately.

use crate::caller::Call;
use crate::memory::{Area, Atomic, Line, Root};
use crate::policy::{LONG_TURN, MOST_YIELDS, SPIN, WAKE_UP, YIELD_COST};
use crate::sys::time::{self, Nanoseconds};

/// For each CPU, this counts how often a thread of the namespace has yielded.
type Turns = [Line<Atomic<u32>>; 64];

impl Root for Turns {
    const AREA: Area = Area::Turns;
}

/// Spins until `has_changed`, looking every `stride` pauses. Returns false if that never happened.
/// The call was first found blocked at the time `began`, and last at the time `now`.
#[inline(always)]
pub fn spin(
    call: &Call,
    began: Nanoseconds,
    mut now: Nanoseconds,
    stride: u32,
    has_changed: impl Fn() -> bool,
) -> bool {
    // A partner that we have just woken needs time to get going.
    let longest = if call.pace.has_woken.get() { WAKE_UP } else { SPIN };
    if !call.pace.spinning.is_in_credit() {
        return false;
    }
    while now - began < longest {
        // The clock costs as much as several looks.
        for _ in 0..32u32.div_ceil(stride) {
            time::pause(stride);
            if has_changed() {
                return true;
            }
        }
        now = time::now();
    }
    call.pace.spinning.charge(longest);
    false
}

/// Yields until the caller, which has queued, is served. Returns false if it has to sleep instead.
#[inline(always)]
pub fn yield_until_served(call: &Call) -> bool {
    let (balance, turns) = (&call.pace.yielding, call.view.root::<Turns>());
    if !balance.is_in_credit() {
        return false;
    }
    let mut before = time::now();
    for _ in 0..MOST_YIELDS {
        if call.time_left(before).is_err() {
            break;
        }
        let counter = &turns[time::current_cpu() % turns.len()];
        let count = counter.load();
        counter.store(count.wrapping_add(1));
        rustix::thread::sched_yield();
        // Being away for long is no loss if many of the namespace's threads had a turn meanwhile.
        // But a busy program keeps the CPU for a whole time slice, which a sleeper would cut short.
        let now = time::now();
        let turn = (now - before) / u64::from(counter.load().wrapping_sub(count).max(1));
        balance.charge(if turn > LONG_TURN { turn } else { YIELD_COST });
        if call.slot().wait.is_served() {
            balance.reward();
            return true;
        } else if turn > LONG_TURN {
            break;
        }
        before = now;
    }
    false
}

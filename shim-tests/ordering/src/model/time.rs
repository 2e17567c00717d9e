//! A clock for each thread that moves only when the thread looks at it or waits.

use std::cell::Cell;

pub type Nanoseconds = u64;

pub const MICROSECOND: Nanoseconds = 1000;
pub const MILLISECOND: Nanoseconds = 1000 * MICROSECOND;
pub const SECOND: Nanoseconds = 1000 * MILLISECOND;

thread_local!(static OUTSIDE: Cell<Nanoseconds> = const { Cell::new(SECOND) });
loom::thread_local!(static INSIDE: Cell<Nanoseconds> = Cell::new(OUTSIDE.get()));

pub fn pass(duration: Nanoseconds) -> Nanoseconds {
    let advance = |clock: &Cell<Nanoseconds>| {
        clock.set(clock.get() + duration);
        clock.get()
    };
    if super::atomic::is_modelling() { INSIDE.with(advance) } else { OUTSIDE.with(advance) }
}

pub fn now() -> Nanoseconds {
    pass(10 * MICROSECOND)
}

/// A yield that nobody else profits from, since otherwise no thread would ever get to sleep.
pub fn lose_turn() {
    pass(MILLISECOND);
}

pub fn pause(_times: u32) {}

pub fn coarse() -> Nanoseconds {
    SECOND
}

pub fn boot_time() -> u64 {
    1
}

pub fn timestamp() -> i64 {
    1
}

pub fn current_cpu() -> usize {
    0
}

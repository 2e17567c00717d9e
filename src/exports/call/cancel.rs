//! `pthread_cancel`, which takes effect between calls and never inside one.
//!
//! The canceller first tells the thread's gate, so that a blocked call withdraws, and then tells
//! libc. The thread acts on the request outside the call. So it leaves no sleeper behind, and a
//! message that was already handed over is not lost.
//!
//! musl, and glibc from 2.41 on, make their request with a signal. On Linux that ends a wait in
//! `semop` with `EINTR`, although `semop` is no cancellation point. Their handlers do not pass
//! through ours, so the canceller interrupts the call itself.

use crate::clib::{self, Next};
use core::mem::transmute;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use libc::c_int;
use sysvshim_core::Gate;
use sysvshim_core::sys::futex::nap;
use sysvshim_core::sys::time::MICROSECOND;

pub const ASYNCHRONOUS: c_int = 1;
const DEFERRED: c_int = 0;
const ENABLED: c_int = 0;
const DISABLED: c_int = 1;

/// How many requests have been announced to their thread but not yet made to libc.
static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

/// One thread's part. All zeroes is a thread outside a call.
pub struct Postponement {
    /// Set during a call by a thread that may be cancelled asynchronously. Until the call ends,
    /// libc has it down for deferred cancellation.
    is_active: AtomicBool,
    /// Whether the program has disabled this thread's cancellation.
    is_disabled: AtomicBool,
    /// Set by the first request that finds cancellation enabled. Later ones interrupt nothing.
    is_requested: AtomicBool,
    /// Set by a canceller that signals the gate in the place of libc's signal.
    is_interrupted: AtomicBool,
}

impl Postponement {
    /// Keeps asynchronous cancellation from striking. Returns whether it could have.
    pub fn prepare(gate: &Gate) -> bool {
        while set_type(DEFERRED) == ASYNCHRONOUS {
            let state = set_state(DISABLED);
            set_state(state);
            if state == ENABLED && !gate.is_cancelled() {
                return true;
            }
            if state == ENABLED {
                await_requests(gate);
            }
            // This ends a cancelled thread, unless it is already running its clean-up handlers.
            set_type(ASYNCHRONOUS);
            if state != ENABLED {
                break;
            }
        }
        false
    }

    pub fn begin(&self, gate: &Gate) {
        self.is_active.store(true, SeqCst);
        // A request that was announced a moment ago did not see the flag.
        if gate.is_cancelled() {
            gate.signal();
        }
    }

    pub fn note_state(&self, state: c_int) {
        if matches!(state, ENABLED | DISABLED) {
            self.is_disabled.store(state == DISABLED, Relaxed);
        }
    }

    /// Whether a canceller has interrupted the thread. If so, libc knows of the request by the time
    /// that this returns, so that a `pthread_testcancel` after the `EINTR` acts on it.
    pub fn take_interruption(&self, gate: &Gate) -> bool {
        let is_interrupted = self.is_interrupted.load(SeqCst);
        if is_interrupted {
            self.is_interrupted.store(false, SeqCst);
            gate.cancel();
            await_requests(gate);
        }
        is_interrupted
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Ends the thread if it was cancelled during the call, but only once `deliver` has run the
    /// handlers that were held back. Otherwise they run last, because they may jump away.
    pub fn end(&self, gate: &Gate, deliver: impl Fn()) {
        let is_interrupted = self.take_interruption(gate);
        if self.is_active() {
            self.is_active.store(false, SeqCst);
            if is_interrupted || gate.is_cancelled() {
                await_requests(gate);
                deliver();
            }
            set_type(ASYNCHRONOUS);
        }
        deliver();
    }

    /// Has the thread that owns this and `gate` stop waiting, and then makes the `request` to libc.
    /// That order matters, since a detached thread may be gone as soon as libc knows.
    pub fn announce(&self, gate: &Gate, request: impl FnOnce() -> c_int) -> c_int {
        IN_FLIGHT.fetch_add(1, SeqCst);
        let is_enabled = !self.is_disabled.load(Relaxed);
        if clib::cancels_by_signal(is_enabled) && !self.is_requested.fetch_or(is_enabled, SeqCst) {
            self.is_interrupted.store(true, SeqCst);
            gate.signal();
        }
        gate.cancel();
        if self.is_active.load(SeqCst) {
            // Even a call that is no cancellation point must end.
            gate.signal();
        }
        let result = request();
        IN_FLIGHT.fetch_sub(1, SeqCst);
        result
    }
}

/// Clears an announcement once libc knows of it. Until then it must stand, or the thread would go
/// back to sleep. The canceller may have a lower priority, so we nap where a yield would spin.
pub fn acknowledge(gate: &Gate) {
    if gate.is_cancelled() {
        gate.clear_cancel();
        if IN_FLIGHT.load(SeqCst) != 0 {
            gate.cancel();
            nap(50 * MICROSECOND);
        }
    }
}

/// Returns once libc has recorded every request that was announced.
fn await_requests(gate: &Gate) {
    while gate.is_cancelled() {
        acknowledge(gate);
    }
    // libc may have done no more than send a signal. A pass through the kernel has it delivered.
    nap(MICROSECOND);
}

pub fn forked() {
    if IN_FLIGHT.load(SeqCst) != 0 {
        IN_FLIGHT.store(0, SeqCst);
    }
}

/// Ends the thread if it has been cancelled and allows that.
pub fn act_on_request() {
    static NEXT: Next = Next::new();
    if let Some(test) = NEXT.address("pthread_testcancel") {
        // SAFETY: the frames that this may unwind have no landing pads and nothing to drop.
        unsafe { transmute::<usize, extern "C" fn()>(test)() }
    }
}

fn set_type(kind: c_int) -> c_int {
    static NEXT: Next = Next::new();
    swap(NEXT.address("pthread_setcanceltype"), kind)
}

fn set_state(state: c_int) -> c_int {
    static NEXT: Next = Next::new();
    swap(NEXT.address("pthread_setcancelstate"), state)
}

fn swap(function: Option<usize>, new: c_int) -> c_int {
    let mut old = 0;
    if let Some(function) = function {
        // SAFETY: both functions have this signature. They may unwind as `act_on_request` does.
        unsafe {
            transmute::<usize, extern "C" fn(c_int, &mut c_int) -> c_int>(function)(new, &mut old)
        };
    }
    old
}

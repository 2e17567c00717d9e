//! The segments that this process has attached, and whose turn it is to change them.

use crate::call::process;
use crate::signals;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use sysvshim_core::shm::OwnSpace;
use sysvshim_core::sys::futex::nap;
use sysvshim_core::sys::time::MICROSECOND;
use sysvshim_core::{Attempt, Failure};

/// The attachments in the calling thread's namespace.
#[inline]
pub fn space() -> &'static OwnSpace {
    &process::connection().attachments
}

/// Which thread may change the attachments or fork, as the address of its state, or zero.
static TURN: AtomicUsize = AtomicUsize::new(0);
/// Odd while the attachments are being changed.
static VERSION: AtomicUsize = AtomicUsize::new(0);

pub fn is_attached(range: &Range<usize>) -> bool {
    let Some(namespace) = process::open_namespace() else { return false };
    loop {
        let version = VERSION.load(SeqCst);
        let answer = version.is_multiple_of(2).then(|| space().overlaps(namespace.view(), range));
        match answer.filter(|_| VERSION.load(SeqCst) == version) {
            Some(answer) => return answer,
            None => nap(20 * MICROSECOND),
        }
    }
}

/// Waits for this thread's turn. Returns false if it already has it, as a fork handler does.
pub fn take_turn() -> Attempt<bool> {
    let gate = signals::gate();
    let own = &raw const *gate as usize;
    loop {
        match TURN.compare_exchange(0, own, SeqCst, SeqCst) {
            Ok(_) => return Ok(true),
            Err(holder) if holder == own => return Ok(false),
            Err(_) if gate.is_signalled() => return Err(Failure::Restart),
            Err(_) => nap(50 * MICROSECOND),
        }
    }
}

pub fn end_turn() {
    TURN.store(0, SeqCst);
}

/// Runs, inside a call, something that changes the attachments.
pub fn rearranging<R>(change: impl FnOnce() -> Attempt<R>) -> Attempt<R> {
    let is_new_turn = take_turn()?;
    VERSION.fetch_add(1, SeqCst);
    let result = change();
    VERSION.fetch_add(1, SeqCst);
    if is_new_turn {
        end_turn();
    }
    result
}

//! Fork. A child gets its own thread slot at its first call, and no undo adjustments; what needs
//! doing here is to count its attachments.

use crate::attachments::{space, end_turn, take_turn};
use crate::call::{Cancellation, call};
use crate::clib::{errno, set_errno};
use core::cell::Cell;
use core::mem::ManuallyDrop;
use libc::pid_t;
use sysvshim_core::Done;
use sysvshim_core::shm::Legacy;

/// What the forking thread carries across the fork.
struct Crossing {
    legacy: Cell<Option<Legacy>>,
    /// How many forks are under way. A signal handler can start one within another.
    depth: Cell<u32>,
}

// SAFETY: only the thread whose turn it is touches it.
unsafe impl Sync for Crossing {}

static CROSSING: Crossing = Crossing { legacy: Cell::new(None), depth: Cell::new(0) };

hooks! {
    // Unlike `fork`, this runs no fork handlers.
    fn _Fork() -> pid_t = |next| {
        prepare();
        let pid = next();
        if pid == 0 { in_child() } else { in_parent() }
        pid
    };
}

pub fn register() {
    crate::clib::at_fork(prepare, in_parent, in_child);
}

extern "C" fn prepare() {
    while take_turn().is_err() {}
    CROSSING.depth.set(CROSSING.depth.get() + 1);
    if space().exists() && CROSSING.depth.get() == 1 {
        let _ = call(Cancellation::NoPoint, |caller| {
            space().bequeath(caller).map(|legacy| CROSSING.legacy.set(legacy)).map(Done::with)
        });
    }
}

/// Ends the crossing, and returns the legacy if it was this fork's.
fn arrive() -> Option<Legacy> {
    CROSSING.depth.set(CROSSING.depth.get() - 1);
    (CROSSING.depth.get() == 0).then(|| CROSSING.legacy.take()).flatten()
}

fn leave() {
    if CROSSING.depth.get() == 0 {
        end_turn();
    }
}

extern "C" fn in_parent() {
    drop(arrive());
    leave();
}

extern "C" fn in_child() {
    crate::call::process::forked();
    crate::call::cancel::forked();
    crate::signals::forked();
    super::exec::handover::forked();
    crate::call::process::connections().for_each(|it| it.attachments.forget());
    if let Some(legacy) = arrive() {
        let (mut legacy, saved) = (ManuallyDrop::new(Some(legacy)), errno());
        let _ = call(Cancellation::NoPoint, |caller| {
            legacy.take().map_or(Ok(()), |it| space().inherit(caller, it)).map(Done::with)
        });
        drop(legacy.take());
        set_errno(saved);
    }
    leave();
}

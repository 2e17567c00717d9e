//! The way into and out of a call, which every export takes.
//!
//! Signal handlers are held back while a call runs, and run on its way out, when it holds no lock
//! and has nothing left to do. So a handler may call anything, exit or jump away. Cancellation is
//! acted on at the same kind of place. Both can unwind through these frames, which must therefore
//! hold nothing that needs dropping.
#![allow(unsafe_code)]

use crate::process::{self, Epoch};
use crate::signals::Deferred;
use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use sysvshim_core::namespace::{Caller, Cause, Gate, Phase};
use sysvshim_core::sys::arch::{THREAD_BLOCK, thread_block};
use sysvshim_core::sys::credentials::Credentials;
use sysvshim_core::{DAMAGED, Errno, RESTART, Result, proc};

/// One thread's state. All zeroes is a thread that has made no call.
#[repr(C)]
pub struct Local {
    pub gate: Gate,
    /// One more than the epoch in which `caller` was last brought up to date, or zero.
    stamp: Cell<u64>,
    caller: UnsafeCell<MaybeUninit<Caller<'static>>>,
    pub deferred: Deferred,
}

const _: () = assert!(size_of::<Local>() <= THREAD_BLOCK);

#[derive(Clone, Copy, PartialEq)]
pub enum Cancellation {
    Point,
    NoPoint,
}

/// Runs one call in the process's namespace. `body` runs again if it had to give way.
#[inline(always)]
pub fn call<R: Copy>(
    cancellation: Cancellation,
    mut body: impl FnMut(&Caller) -> Result<R>,
) -> Result<R> {
    let (local, mut has_reclaimed) = (Local::own(), false);
    if local.gate.phase() != Phase::Outside {
        local.reenter()?;
    }
    loop {
        if cancellation == Cancellation::Point {
            crate::hooks::cancel::act_on_request(&local.gate);
        }
        local.gate.move_to(Phase::Inside);
        let result = local.caller().and_then(|caller| caller.run(|| body(caller)));
        let result = match result {
            Err(errno @ (RESTART | DAMAGED | Errno::NOMEM)) => {
                local.handle(errno, &mut has_reclaimed).map(Err)
            }
            result => Some(result),
        };
        local.gate.move_to(Phase::Outside);
        if local.gate.is_signalled() {
            local.deferred.deliver(&local.gate);
        }
        if let Some(result) = result {
            return result;
        }
    }
}

impl Local {
    #[inline(always)]
    pub fn own() -> &'static Self {
        // SAFETY: the block is large and aligned enough, starts zeroed, and outlives all that runs
        // on this thread. `Local` is not `Sync`, so the reference stays here.
        unsafe { &*thread_block().cast() }
    }

    #[inline(always)]
    fn caller(&'static self) -> Result<&'static Caller<'static>> {
        if self.stamp.get() != Epoch::current().0 + 1 {
            self.refresh()?;
        }
        // SAFETY: a current stamp means that `refresh` has filled it.
        let caller = unsafe { (*self.caller.get()).assume_init_ref() };
        if proc::has_drafts(caller) {
            caller.run(|| proc::apply_drafts(caller))?;
        }
        Ok(caller)
    }

    #[cold]
    fn refresh(&'static self) -> Result<()> {
        let (namespace, epoch) = process::begin()?;
        // SAFETY: no call on this thread is using the caller. In a forked child it is the parent's,
        // which is overwritten without being dropped, as the parent keeps its slot.
        unsafe {
            let caller = &mut *self.caller.get();
            if Epoch(self.stamp.get()).process() == epoch.process() {
                caller.assume_init_mut().credentials = Credentials::current();
            } else {
                caller.write(Caller::join(namespace, &self.gate)?).settle();
            }
        }
        self.stamp.set(epoch.0 + 1);
        Ok(())
    }

    /// The errno to report, or none to make the call again.
    #[cold]
    fn handle(&'static self, errno: Errno, has_reclaimed: &mut bool) -> Option<Errno> {
        match (errno, process::open_namespace()) {
            (RESTART, _) => None,
            (DAMAGED, Some(namespace)) => Some(namespace.report(Cause::INCONSISTENT)),
            (_, Some(_)) if !core::mem::replace(has_reclaimed, true) => self
                .caller()
                .map(|caller| caller.run(|| sysvshim_core::reclaim(caller)))
                .err()
                .map(|_| errno),
            _ => Some(errno),
        }
    }

    /// A call from a handler that was installed behind our back. If the interrupted call may hold
    /// a lock, this one cannot be served.
    #[cold]
    fn reenter(&'static self) -> Result<()> {
        if self.gate.phase() == Phase::Inside {
            return Err(Errno::INTR);
        }
        self.caller()?.abandon_wait()
    }
}

pub fn errno() -> i32 {
    // SAFETY: libc gives each thread its own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(errno: i32) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno }
}

/// A result as C wants it: the value, or -1 and errno.
#[inline(always)]
pub fn for_c<T: From<i8>>(result: Result<T>) -> T {
    result.unwrap_or_else(|errno| {
        set_errno(errno.raw_os_error());
        T::from(-1)
    })
}

//! The way into and out of a call, which every export takes.
//!
//! Signal handlers are held back while a call runs, and run on its way out, when it holds no lock
//! and has nothing left to do. So a handler may call anything, exit or jump away. Cancellation is
//! acted on at the same kind of place. Both can unwind through these frames, which must therefore
//! hold nothing that needs dropping.

use super::cancel::{self, Postponement};
use super::process::{self, Epoch};
use super::space;
use crate::clib::{is_spare, thread_block};
use crate::signals::{self, Interruptions};
use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use libc::c_int;
use sysvshim_core::store::Cause;
use sysvshim_core::sys::arch::THREAD_BLOCK;
use sysvshim_core::sys::identity::{Credentials, Identity};
use sysvshim_core::trace::Entry;
use sysvshim_core::{
    Attempt, Call, Caller, Done, Errno, Membership, Namespace, PendingChild, Phase, Result,
};

/// One thread's state. All zeroes is a thread that has made no call.
#[repr(C)]
struct Local {
    /// Comes first, which is where signal handlers look for it.
    interruptions: Interruptions,
    postponement: Postponement,
    /// One more than the epoch in which `caller` was last brought up to date, or zero.
    stamp: Cell<u64>,
    caller: UnsafeCell<MaybeUninit<Caller<'static>>>,
    /// The one that `caller` belongs to.
    namespace: Cell<*const Namespace>,
    scratch: Cell<Scratch>,
    /// The child of the fork that this thread is making.
    pending_child: Cell<Option<PendingChild>>,
    /// The latest call, if calls are traced.
    traced: Cell<MaybeUninit<Entry>>,
}

const _: () = assert!(size_of::<Local>() <= THREAD_BLOCK);

/// A mapping that holds the environment for an exec, and the process that made it.
#[derive(Clone, Copy, Default)]
pub struct Scratch {
    pub start: usize,
    pub length: usize,
    pub process: i32,
}

/// What the way in must attend to. In a process that has only [`HAS_CALLED`], that is nothing.
static HABITS: AtomicU8 = AtomicU8::new(0);
const HAS_CALLED: u8 = 1;
const CANCELS: u8 = 2;
const CANCELS_ASYNCHRONOUSLY: u8 = 4;

#[repr(u8)]
#[derive(Clone, Copy, PartialEq)]
pub enum Cancellation {
    Point,
    NoPoint,
}

/// Runs one call in the process's namespace. `body` runs again if it did nothing and may.
#[inline(always)]
pub fn call<R: Copy>(
    cancellation: Cancellation,
    body: impl FnMut(&mut Call<'static>) -> Attempt<Done<R>>,
) -> Result<R> {
    let local = Local::own();
    if is_spare(ptr::from_ref(local).cast_mut().cast()) {
        return Err(Errno::NOMEM);
    }
    if local.interruptions.gate.phase() == Phase::Outside {
        local.enter(cancellation);
    } else {
        local.reenter()?;
    }
    let result = sysvshim_core::run(Calling { local, cancellation }, body);
    local.leave_then(|| {
        // As in libc, an interrupted cancellation point acts on a request instead of failing.
        if cancellation == Cancellation::Point && matches!(result, Err(Errno::INTR)) {
            cancel::act_on_request();
        }
    });
    result
}

/// Runs `body`, which needs no namespace, and holds signal handlers back as a call does.
#[inline(always)]
pub fn without_handlers<R: Copy>(body: impl FnOnce() -> R) -> Result<R> {
    let local = Local::own();
    if is_spare(ptr::from_ref(local).cast_mut().cast()) {
        return Err(Errno::NOMEM);
    }
    if local.interruptions.gate.phase() == Phase::Outside {
        local.enter(Cancellation::NoPoint);
    } else {
        local.reenter()?;
    }
    let result = body();
    local.leave();
    Ok(result)
}

/// Runs `body`, which either answers at once or does nothing, if the thread is ready for a call.
#[inline(always)]
pub fn call_at_once<R>(body: impl FnOnce(&mut Call<'static>) -> Option<R>) -> Option<R> {
    let local = Local::own();
    let gate = &local.interruptions.gate;
    if gate.phase() != Phase::Outside || HABITS.load(Acquire) != HAS_CALLED {
        return None;
    }
    gate.move_to(Phase::Inside);
    let answer = local.current_caller().and_then(
        #[inline(always)]
        |caller| sysvshim_core::run_at_once(caller, body),
    );
    local.leave();
    answer
}

/// A thread that is inside a call.
#[derive(Clone, Copy)]
struct Calling {
    local: &'static Local,
    cancellation: Cancellation,
}

impl sysvshim_core::Thread<'static> for Calling {
    #[inline(always)]
    fn caller(self) -> Attempt<&'static Caller<'static>> {
        self.local.current_caller().map_or_else(|| self.local.refresh(), Ok)
    }

    fn give_way(self) -> Result<()> {
        self.local.leave();
        self.local.enter(self.cancellation);
        Ok(())
    }

    fn report_damage(self) -> Errno {
        process::open_namespace().map_or(Errno::IO, |it| it.files().report(Cause::INCONSISTENT))
    }
}

pub fn scratch() -> &'static Cell<Scratch> {
    &Local::own().scratch
}

pub fn pending_child() -> &'static Cell<Option<PendingChild>> {
    &Local::own().pending_child
}

pub fn traced() -> &'static Cell<MaybeUninit<Entry>> {
    &Local::own().traced
}

pub fn note_cancel_state(state: c_int) {
    Local::own().postponement.note_state(state);
}

pub fn expect_asynchronous_cancellation() {
    HABITS.fetch_or(CANCELS_ASYNCHRONOUSLY, SeqCst);
}

/// Cancels `thread`, a `pthread_t`, by making the `request` to libc.
///
/// # Safety
/// It must be a thread that may be passed to `pthread_cancel`.
pub unsafe fn cancel_thread(thread: usize, request: impl FnOnce() -> c_int) -> c_int {
    HABITS.fetch_or(CANCELS, SeqCst);
    // SAFETY: it takes no arguments and changes nothing.
    let (local, own) = (Local::own(), unsafe { libc::pthread_self() } as usize);
    if thread == own || thread == 0 || local.interruptions.gate.phase() != Phase::Outside {
        return request();
    }
    // SAFETY: every thread's block lies at the same distance from its descriptor. Only fields that
    // are meant for other threads are borrowed.
    let (gate, postponement) = unsafe {
        let other = thread_block().wrapping_add(thread.wrapping_sub(own)).cast::<Local>();
        (&(*other).interruptions.gate, &(*other).postponement)
    };
    // The other thread waits for us, so nothing may carry us away halfway.
    local.enter(Cancellation::NoPoint);
    let result = postponement.announce(gate, request);
    local.leave();
    result
}

impl Local {
    #[inline(always)]
    fn own() -> &'static Self {
        // SAFETY: the block is large and aligned enough, starts zeroed, and outlives all that runs
        // on this thread. `Local` is not `Sync`, so the reference stays here.
        unsafe { &*thread_block().cast() }
    }

    #[inline(always)]
    fn enter(&self, cancellation: Cancellation) {
        if HABITS.load(Acquire) == HAS_CALLED {
            self.interruptions.gate.move_to(Phase::Inside);
        } else {
            self.enter_with_care(cancellation);
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_with_care(&self, cancellation: Cancellation) {
        let (gate, habits) = (&self.interruptions.gate, HABITS.load(Acquire));
        if habits & HAS_CALLED == 0 {
            signals::expect_calls();
            process::expect_calls();
            HABITS.fetch_or(HAS_CALLED, SeqCst);
        }
        // An interruption that came between two calls must not end this one.
        if self.postponement.take_interruption(gate) {
            self.interruptions.deliver();
        }
        let is_postponed = habits & CANCELS_ASYNCHRONOUSLY != 0 && Postponement::prepare(gate);
        if habits & CANCELS != 0 && !is_postponed {
            cancel::acknowledge(gate);
            if cancellation == Cancellation::Point {
                cancel::act_on_request();
            }
        }
        gate.move_to(Phase::Inside);
        if is_postponed {
            self.postponement.begin(gate);
        }
    }

    #[inline(always)]
    fn leave(&self) {
        self.leave_then(|| ());
    }

    /// Leaves the call, and runs `afterwards` if something interrupted it.
    #[inline(always)]
    fn leave_then(&self, afterwards: impl FnOnce()) {
        self.interruptions.gate.move_to(Phase::Outside);
        if self.interruptions.gate.is_signalled() | self.postponement.is_active() {
            self.leave_with_care();
            afterwards();
        }
    }

    #[cold]
    #[inline(never)]
    fn leave_with_care(&self) {
        self.postponement.end(&self.interruptions.gate, || self.interruptions.deliver());
    }

    #[inline(always)]
    fn current_caller(&'static self) -> Option<&'static Caller<'static>> {
        // SAFETY: a current stamp means that `refresh` has filled it.
        (self.stamp.get() == Epoch::current().0 + 1)
            .then(|| unsafe { (*self.caller.get()).assume_init_ref() })
    }

    /// Joins the namespace, or catches up with a change of credentials.
    #[cold]
    #[inline(never)]
    fn refresh(&'static self) -> Attempt<&'static Caller<'static>> {
        let is_first = process::open_namespace().is_none();
        let (namespace, membership, epoch) = process::begin()?;
        let caller = self.prepare(namespace, membership, epoch)?;
        if is_first {
            let _ = caller.attempt(sysvshim_core::shm::collect);
        }
        Ok(caller)
    }

    /// Opening and joining each take much stack, so they have a frame each.
    #[inline(never)]
    fn prepare(
        &'static self,
        namespace: &'static Namespace,
        membership: &Membership,
        epoch: Epoch,
    ) -> Attempt<&'static Caller<'static>> {
        // SAFETY: no call on this thread is using the caller. In a forked child it is the parent's,
        // which is overwritten without being dropped, as the parent keeps its slot.
        let caller = unsafe { &mut *self.caller.get() };
        let has_joined = Epoch(self.stamp.get()).process() == epoch.process();
        // After `CLONE_NEWIPC` the thread keeps its old slot, whose robust word is armed.
        let caller = if has_joined && ptr::eq(self.namespace.get(), namespace) {
            // SAFETY: a stamp of this process means that it has been filled.
            let caller = unsafe { caller.assume_init_mut() };
            caller.identity.credentials = Credentials::own();
            caller
        } else {
            // This is a child's first call, from its fork handler or from a signal handler.
            let is_inherited = ptr::eq(self.namespace.get(), namespace);
            if let Some(child) = self.pending_child.take().filter(|_| is_inherited) {
                membership.inherit(child);
                space().inherit(Some(child));
            }
            let (identity, gate) = (Identity::own(process::pid()), &self.interruptions.gate);
            namespace
                .join_then(membership, gate, identity.pid.space, &identity, |it| caller.write(it))?
        };
        self.namespace.set(namespace);
        self.stamp.set(epoch.0 + 1);
        Ok(caller)
    }

    /// A call from a handler that was installed behind our back. If the interrupted call may hold
    /// a lock, this one cannot be served.
    #[cold]
    fn reenter(&'static self) -> Result<()> {
        if self.interruptions.gate.phase() == Phase::Inside {
            return Err(Errno::INTR);
        }
        self.interruptions.gate.move_to(Phase::Inside);
        self.current_caller().inspect(|caller| caller.abandon_wait());
        Ok(())
    }
}

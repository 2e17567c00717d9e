//! A thread as it uses a namespace.

use crate::Result;
use crate::members::thread::{Thread, ThreadId};
use crate::namespace::{Cause, Gate, Namespace, Offset, View};
use crate::sys::credentials::Credentials;
use crate::sys::life;
use crate::transaction::heap::Tag;
use crate::waiting::pace::Pace;
use crate::waiting::seat;
use crate::waiting::wait::WaitLimit;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;

pub struct Caller<'n> {
    view: View<'n>,
    pub thread: &'n Thread,
    pub token: ThreadId,
    pub pid: i32,
    pub(crate) gate: &'n Gate,
    pub(crate) patience: Cell<WaitLimit>,
    pub(crate) holds_heap: Cell<bool>,
    /// A free block whose storage goes back to the file system after the commit.
    pub(crate) to_discard: Cell<Option<Offset<Tag>>>,
    /// Where in the file a bell lies that must ring once the locks are released, or zero.
    to_ring: Cell<usize>,
    pub(crate) pace: Pace,
    pub credentials: Credentials,
    /// Places that the layers above have found and expect to want again.
    pub(crate) cached_slots: [[Cell<Option<Offset<()>>>; 8]; 3],
}

impl<'n> Caller<'n> {
    /// Gives the calling thread a slot until the result is dropped.
    pub fn join(namespace: &'n Namespace, gate: &'n Gate) -> Result<Self> {
        if !life::is_watched() {
            return Err(namespace.files.report(Cause::NoRobustFutex));
        }
        let view = View::new(namespace);
        let thread = view.header().threads.claim(&view, gate)?;
        Ok(Self::in_slot(view, thread, gate))
    }

    pub(crate) fn in_slot(view: View<'n>, thread: &'n Thread, gate: &'n Gate) -> Self {
        Self {
            token: thread.token(&view),
            pid: thread.process.pid.get(),
            view,
            thread,
            gate,
            patience: Cell::new(WaitLimit::Uninterruptible),
            holds_heap: Cell::new(false),
            to_discard: Cell::new(None),
            to_ring: Cell::new(0),
            pace: Pace::default(),
            credentials: Credentials::current(),
            cached_slots: Default::default(),
        }
    }

    /// Runs one call, and then wakes whoever it served.
    #[inline(always)]
    pub fn run<R>(&self, call: impl FnOnce() -> R) -> R {
        self.patience.set(WaitLimit::Uninterruptible);
        let result = call();
        self.ring_now();
        result
    }

    /// Waking under a lock would send the woken thread straight into it. Only one bell is held
    /// back, which covers nearly all calls.
    pub(crate) fn ring_later(&self, bell: &AtomicU32) {
        self.ring_now();
        self.to_ring.set(self.position(bell));
    }

    #[inline(always)]
    pub(crate) fn ring_now(&self) {
        if self.to_ring.get() != 0 {
            self.ring_held_back();
        }
    }

    #[cold]
    fn ring_held_back(&self) {
        if let Ok(bell) = self.at(self.to_ring.take()) {
            seat::ring(bell);
        }
    }

    /// Ends a wait that a signal handler we never saw has jumped out of, or is calling from.
    pub fn abandon_wait(&self) -> Result<()> {
        self.thread.wait.withdraw(self, self.thread).map(drop)
    }
}

impl Caller<'static> {
    /// Prepares a caller that will never be dropped: its thread may exec, and be interrupted.
    pub fn settle(&self) {
        self.thread.life.watch_exec(self.thread.tid.get(), self.pid);
        self.gate.connect(&self.thread.wait.bell);
    }
}

impl<'n> core::ops::Deref for Caller<'n> {
    type Target = View<'n>;

    #[inline(always)]
    fn deref(&self) -> &View<'n> {
        &self.view
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.roll_back();
        self.ring_now();
        self.thread.life.release();
    }
}

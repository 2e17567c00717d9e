//! Taking a process record and a thread slot, and giving them up.
//!
//! Each is claimed by one compare-and-swap, and its robust word is armed only afterwards. Such a
//! word is safe to hold but not to contend for: the kernel could flag it on behalf of a dying
//! rival from another PID namespace that has the same thread ID.
#![allow(unsafe_code)]

use super::exec;
use super::lease::Lease;
use super::record::{Stage, State};
use super::thread::{Occupancy, Occupant, next_generation};
use super::{Liveness, Observer, PendingChild, Process, ProcessId, Scope, Slot, ThreadId, Tick};
use crate::memory::View;
use crate::sys::process::{self, Birth, Pid, PidSpace};
use crate::sys::robust::is_unknown_to_libc;
use crate::sys::trap::surviving_traps;
use crate::{Attempt, Errno};
use core::marker::PhantomData;
use core::mem::ManuallyDrop;

/// Says whether a claim may use a robust word, which needs a mapping that outlives the thread.
#[derive(Clone, Copy)]
pub struct Arming<'n>(bool, PhantomData<fn(View<'n>) -> View<'n>>);

impl Arming<'static> {
    pub const ALLOWED: Self = Self(true, PhantomData);
}

impl Arming<'_> {
    pub const FORBIDDEN: Self = Self(false, PhantomData);
}

/// A process's record. Dropping the claim gives the record up.
pub struct ProcessClaim<'n> {
    pub id: ProcessId,
    pub(super) process: &'n Process,
    lease: Option<Lease>,
}

/// The calling thread's slot. Dropping the claim gives the slot up, unless it has been kept.
pub struct Claim<'n> {
    pub slot: &'n Slot,
    pub id: ThreadId,
    pub process: ProcessId,
    /// This is set in a `vfork` child, which runs in its parent's address space.
    pub is_guest: bool,
    is_kept: bool,
    /// A robust word belongs to the thread that armed it.
    not_send: PhantomData<*const ()>,
}

/// A process that an older format recorded, and that has never made a call in this one.
#[derive(Clone, Copy)]
pub struct SavedOwner {
    pub pid: Pid,
    pub birth: Birth,
    pub may_live: bool,
}

impl<'n> Observer<'n> {
    /// Claims a record, unless it is in use. With `takes_lease`, the calling process also takes the
    /// record's lease if it can. A silent robust word is taken at face value.
    pub(crate) fn claim_record(
        self,
        number: u16,
        takes_lease: bool,
    ) -> Attempt<Option<ProcessClaim<'n>>> {
        let process = self.view.record(number)?;
        let last = ProcessId::new(number, process.state.load().generation);
        if self.view.witness(last, Scope::Process)?.is_some()
            || self.inquire(last, Scope::Process, Tick::now())? != Liveness::Dead
        {
            return Ok(None);
        }
        let old = process.state.load();
        let lease = match takes_lease.then(|| Lease::take(self.view, number)) {
            Some(Err(Errno::BUSY)) => return Ok(None),
            lease => lease.and_then(Result::ok),
        };
        let new = old.next(lease.is_some());
        let is_ours = old.stage == Stage::Vacant && process.state.replace(old, new);
        let id = ProcessId::new(number, new.generation);
        Ok(is_ours.then(|| ProcessClaim { id, process, lease }))
    }

    /// Makes the record that a parent left for `child` the calling process's, whose pid is `pid`.
    /// This fails if the child has been given up in the meantime.
    pub(crate) fn take_over(self, child: PendingChild, pid: Pid) -> Option<ProcessClaim<'n>> {
        let (id, process) = (child.id(), self.view.process(child.id()).ok()?);
        let lease = Lease::take(self.view, id.number()).ok();
        let (old_host, has_lease) = (process.host.load(), lease.is_some());
        let is_waiting = |it: State| it.is(id) && it.is_unborn();
        // Each field is swapped and not stored, so that a late child cannot harm a later process.
        loop {
            let old_pid = process.pid();
            if !is_waiting(process.state.load()) {
                return None;
            } else if process.pid.replace(old_pid, pid) {
                break;
            }
        }
        process.host.replace(old_host, pid);
        let run =
            |it: State| is_waiting(it).then_some(State { has_lease, ..it.at(Stage::Unwatched) });
        process.update(id, run).then(|| ProcessClaim { id, process, lease })
    }

    /// Claims a slot for the calling thread of `process`, unless it is in use.
    pub(crate) fn claim_slot(self, number: u16, process: ProcessId) -> Attempt<Option<Claim<'n>>> {
        let slot = self.view.slot(number)?;
        let old = slot.occupant();
        if !self.has_left(slot, ThreadId::new(number, old.generation), process)?
            || !slot.journal.is_empty()
        {
            return Ok(None);
        }
        let generation = next_generation(old.generation);
        let new = Occupant { occupancy: Occupancy::Unwatched, generation, process };
        if !slot.presence.occupant.replace(old, new) {
            return Ok(None);
        }
        slot.wait.reset();
        let id = ThreadId::new(number, generation);
        Ok(Some(Claim {
            slot,
            id,
            process,
            is_guest: false,
            is_kept: false,
            not_send: PhantomData,
        }))
    }

    /// Whether `thread` is done with its slot. A silent robust word is taken at face value.
    fn has_left(self, slot: &Slot, thread: ThreadId, asker: ProcessId) -> Attempt<bool> {
        let (presence, process) = (&slot.presence, slot.process());
        if !slot.seems_to_run(thread) || !self.view.is_recorded(process) {
            Ok(true)
        } else if slot.is_watched() {
            Ok(false)
        } else if process == asker {
            // Only its own process can see an unwatched thread exit.
            let is_described = presence.described.load() == thread.generation();
            Ok(is_described && process::is_gone(presence.tid.load()))
        } else {
            Ok(self.liveness(process, Scope::AddressSpace, Tick::now())? == Liveness::Dead)
        }
    }
}

impl ProcessClaim<'_> {
    /// Makes a fresh record that of `host`, which calls on behalf of `pid`.
    pub fn begin(&self, host: Pid, pid: Pid) {
        self.process.describe(host, pid);
        self.process.update(self.id, |it| Some(it.at(Stage::Unwatched)));
    }

    /// Makes a fresh record stand for a process that has execed since an older format recorded it.
    pub fn restore(self, view: View, saved: &SavedOwner) -> ProcessId {
        self.process.describe(saved.pid, saved.pid);
        self.process.set_birth(saved.birth);
        self.process.owner.store(self.id);
        self.process.update(self.id, |it| Some(State { is_in_exec: true, ..it.at(Stage::Execed) }));
        exec::note_lock_file(view);
        self.keep()
    }

    pub(super) fn keep(self) -> ProcessId {
        let mut this = ManuallyDrop::new(self);
        this.lease = None;
        this.id
    }
}

impl ProcessClaim<'static> {
    /// Keeps the record until the address space ends, and has the kernel say when that happens.
    /// `thread` is the calling thread's slot. Returns the page that pins the lease, or zero.
    pub fn keep_and_watch(self, view: View, thread: &Claim<'static>) -> usize {
        let (process, host) = (self.process, self.process.host.load());
        if thread.is_guest {
            // The address space of a vfork child outlives its pid.
            process.host.store(Pid { space: PidSpace::UNKNOWN, ..host });
        }
        process.stop_timer();
        process.confirmed.store(Tick::now());
        let pin = self.lease.as_ref().and_then(|lease| lease.pin(view).ok());
        let tid = thread.slot.presence.tid.load();
        // SAFETY: the mapping is static, and the record is ours until the address space ends. The
        // slot's word shows that this thread may use robust lists.
        let is_watched =
            thread.slot.is_watched() && unsafe { process.robust.arm_for_process(tid, host.number) };
        let stage = if is_watched { Stage::Watched } else { Stage::Unwatched };
        process.update(self.id, |it| Some(State { has_lease: pin.is_some(), ..it.at(stage) }));
        self.keep();
        pin.unwrap_or(0)
    }
}

impl Drop for ProcessClaim<'_> {
    fn drop(&mut self) {
        self.process.update(self.id, |it| Some(self.process.after_end(self.id, it)));
    }
}

impl<'n> Claim<'n> {
    /// Describes the calling thread, `tid`, in its new slot, and arms the robust word if it can.
    pub fn move_in(&mut self, tid: i32, Arming(may_arm, _): Arming<'n>) {
        let presence = &self.slot.presence;
        let is_watched = may_arm
            && surviving_traps(|| {
                // SAFETY: the mapping is static, and the claim keeps other threads out until this
                // one ends or drops it, which disarms the word.
                let is_watched = unsafe { presence.robust.arm(tid) };
                self.is_guest = !is_watched && is_unknown_to_libc(tid);
                is_watched
            });
        presence.tid.store(tid);
        presence.described.store(self.id.generation());
        if is_watched {
            presence.occupant.store(self.slot.occupant().with(Occupancy::Watched));
        }
    }
}

impl Claim<'static> {
    /// Keeps the slot until the thread ends.
    pub fn keep(&mut self, view: View) -> Attempt<()> {
        if self.slot.is_watched() {
            view.process(self.process)?.watcher.replace(ThreadId::NOBODY, self.id);
        }
        self.is_kept = true;
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        // The word is disarmed while the slot is still ours, and so while it means nothing.
        let (presence, occupant) = (&self.slot.presence, self.slot.occupant());
        if occupant.occupancy == Occupancy::Watched {
            presence.occupant.store(occupant.with(Occupancy::Unwatched));
            // SAFETY: this thread armed it.
            unsafe { presence.robust.disarm() };
        }
        presence.occupant.store(occupant.with(Occupancy::Vacant));
    }
}

//! Taking a slot, and giving it up.
//!
//! A slot is claimed by one compare-and-swap, and its robust word is armed only afterwards. Such a
//! word is safe to hold but not to contend for: the kernel could flag it on behalf of a dying
//! rival from another PID namespace that has the same thread ID.
#![allow(unsafe_code)]

use super::slot::{Members, Occupancy, Tenant};
use super::{Lease, MemberId, Observer, Slot, ThreadId, Tick};
use crate::memory::View;
use crate::sys::process::{self, Pid, PidSpace};
use crate::sys::robust::is_known_to_libc;
use crate::sys::trap::surviving_traps;
use crate::{Attempt, Errno};
use core::marker::PhantomData;

/// The first slots are only borrowed, by a thread that found no other and must add some.
pub const RESERVED: u32 = 2;

/// Whether a claim may use a robust word. That needs a mapping that outlives the thread.
#[derive(Clone, Copy)]
pub struct Arming<'n>(bool, PhantomData<fn(View<'n>) -> View<'n>>);

impl Arming<'static> {
    pub const ALLOWED: Self = Self(true, PhantomData);
}

impl Arming<'_> {
    pub const FORBIDDEN: Self = Self(false, PhantomData);
}

/// The calling thread's slot. Dropping it gives the slot up, unless it was [kept](Claim::keep).
pub struct Claim<'n> {
    pub slot: &'n Slot,
    pub id: ThreadId,
    pub member: MemberId,
    pub lease: Option<Lease>,
    is_kept: bool,
    /// A robust word belongs to the thread that armed it.
    not_send: PhantomData<*const ()>,
}

impl<'n> Observer<'n> {
    /// Claims one of the slots `numbers` for the calling thread. Without a `member`, it founds one
    /// that calls on behalf of `pid`.
    pub(crate) fn claim(
        self,
        numbers: impl Iterator<Item = u32>,
        member: Option<MemberId>,
        pid: Pid,
        arming: Arming<'n>,
    ) -> Attempt<Option<Claim<'n>>> {
        for number in numbers {
            if let Some(claim) = self.claim_one(number as u16, member)? {
                claim.move_in(self.space, pid, arming);
                return Ok(Some(claim));
            }
        }
        Ok(None)
    }

    /// Whether every reserved slot seems to be borrowed.
    pub(crate) fn are_slots_being_added(self) -> Attempt<bool> {
        let mut reserved = self.view.slots().take(RESERVED as usize);
        reserved.try_fold(true, |all, it| Ok(all && self.presumed_running(it?.0)?.is_some()))
    }

    /// Claims the slot for no other purpose than to keep its next tenant out for a while.
    pub(crate) fn claim_one(
        self,
        number: u16,
        member: Option<MemberId>,
    ) -> Attempt<Option<Claim<'n>>> {
        let slot = self.view.slot(number)?;
        let generation = slot.tenant.load().generation;
        if !self.has_left(ThreadId::new(number, generation), member)? || !slot.journal.is_empty() {
            return Ok(None);
        }
        let old = slot.tenant.load();
        let lease = match member.is_none().then(|| Lease::take(self.view, number)) {
            Some(Err(Errno::BUSY)) => return Ok(None),
            lease => lease.and_then(Result::ok),
        };
        let id = ThreadId::new(number, old.next_generation());
        let member = member.unwrap_or(MemberId(id));
        let new = Tenant {
            occupancy: Occupancy::Unwatched,
            has_lease: lease.is_some(),
            generation: id.generation(),
            member,
        };
        if old.generation != generation || !slot.tenant.replace(old, new) {
            return Ok(None);
        }
        slot.wait.reset();
        Ok(Some(Claim { slot, id, member, lease, is_kept: false, not_send: PhantomData }))
    }

    /// Whether the slot's tenant is done with it. A silent robust word is taken at face value.
    fn has_left(self, thread: ThreadId, asker: Option<MemberId>) -> Attempt<bool> {
        let slot = self.view.slot(thread.number())?;
        let (is_running, member) = (self.presumed_running(thread)?.is_some(), slot.member());
        match is_running {
            true if slot.is_watched() => Ok(false),
            false if member.0 != thread => Ok(true),
            // Only its own process can see an unwatched thread exit.
            true if Some(member) == asker && member.0 != thread => {
                Ok(slot.is_described() && process::is_gone(slot.tid.load()))
            }
            _ => Ok(!self.is_alive(member, Tick::now())?),
        }
    }
}

impl Members {
    /// The slots that a thread may keep, from the last that was claimed.
    pub(crate) fn search_order(&self) -> impl Iterator<Item = u32> {
        let count = self.in_play();
        let first = self.cursor.load().clamp(RESERVED, count);
        (first..count).chain(RESERVED..first)
    }

    pub(crate) fn note_claimed(&self, claim: &Claim) {
        self.cursor.store(claim.id.number().into());
    }
}

impl Slot {
    /// Whether the tid and the description are the present tenant's.
    pub(super) fn is_described(&self) -> bool {
        self.described.load() == self.tenant.load().generation
    }
}

impl<'n> Claim<'n> {
    fn move_in(&self, space: PidSpace, pid: Pid, Arming(may_arm, _): Arming<'n>) {
        let (slot, tid) = (self.slot, rustix::thread::gettid().as_raw_pid());
        let (is_watched, is_own_process) = match may_arm {
            true => surviving_traps(|| {
                // SAFETY: the mapping is static, and the claim keeps other threads out until this
                // one ends or drops it, which disarms.
                let is_watched = unsafe { slot.robust.arm(tid) };
                (is_watched, is_watched || is_known_to_libc(tid))
            }),
            false => (false, true),
        };
        slot.tid.store(tid);
        if self.member.0 == self.id {
            // The address space of a vfork child outlives its pid.
            let space = if is_own_process { space } else { PidSpace::UNKNOWN };
            let description = &slot.description;
            description.host.store(Pid { number: rustix::process::getpid().as_raw_pid(), space });
            description.pid.store(pid);
            description.is_identified.store(false);
            description.is_in_exec.store(false);
            description.inode.store(0);
            description.tick.store(0);
        }
        slot.confirmed.store(Tick::now());
        slot.described.store(self.id.generation());
        if is_watched {
            slot.tenant.store(Tenant { occupancy: Occupancy::Watched, ..slot.tenant.load() });
        }
    }
}

impl Claim<'static> {
    /// Keeps the slot until the thread ends. A lease must have been pinned.
    pub fn keep(&mut self) {
        (self.is_kept, self.lease) = (true, None);
        if self.slot.is_watched() {
            let (tid, leader) = (self.slot.tid.load(), rustix::process::getpid().as_raw_pid());
            // SAFETY: this thread armed it, and a kept claim is never disarmed.
            unsafe { self.slot.robust.arm_for_exec(tid, leader) };
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        // The word is disarmed while the slot is still ours, and so while it means nothing.
        let tenant = self.slot.tenant.load();
        if tenant.occupancy == Occupancy::Watched {
            self.slot.tenant.store(Tenant { occupancy: Occupancy::Unwatched, ..tenant });
            // SAFETY: this thread armed it.
            unsafe { self.slot.robust.disarm() };
        }
        self.slot.tenant.store(Tenant { occupancy: Occupancy::Vacant, ..tenant });
    }
}

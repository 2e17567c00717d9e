//! Deciding whether a thread or a member lives, and recovering the journal of one that does not.

use super::slot::{Occupancy, Tenant};
use super::{Lease, MemberId, Slot, ThreadId};
use crate::memory::{View, word};
use crate::sys::process::{self, Birth, PidSpace};
use crate::sys::time::{self, MILLISECOND};
use crate::{Attempt, Failure::Damaged};

/// A quarter of a second. A silent robust word is believed only within the tick of its last
/// confirmation, which bounds how long a broken robust list can hide a death.
#[derive(Clone, Copy, PartialEq)]
pub struct Tick(pub(super) u32);

word!(Tick as AtomicU32, |tick| tick.0.into(), |bits| Tick(bits as u32));

impl Tick {
    pub fn now() -> Self {
        Self((time::coarse() / (250 * MILLISECOND)) as u32)
    }
}

/// Someone who asks about others. What a pid means depends on who asks.
#[derive(Clone, Copy)]
pub struct Observer<'n> {
    pub view: View<'n>,
    pub space: PidSpace,
}

impl<'n> Observer<'n> {
    /// The thread's slot, unless a few loads show that the thread has ended.
    #[inline(always)]
    pub(crate) fn presumed_running(self, thread: ThreadId) -> Attempt<Option<&'n Slot>> {
        let slot = self.view.slot(thread.number())?;
        let tenant = slot.tenant.load();
        let has_ended = tenant.occupancy == Occupancy::Watched && slot.robust.is_flagged();
        // Read again, since the word may already be the next tenant's.
        Ok((!has_ended && tenant.is(thread) && slot.tenant.load().is(thread)).then_some(slot))
    }

    /// The thread's slot, if the thread still runs. That mostly takes no system call.
    #[inline(always)]
    pub(crate) fn running(self, thread: ThreadId, now: Tick) -> Attempt<Option<&'n Slot>> {
        let Some(slot) = self.presumed_running(thread)? else { return Ok(None) };
        let is_believed = slot.is_watched() && slot.confirmed.load() == now;
        Ok((is_believed || self.confirm(slot)?).then_some(slot))
    }

    /// Asks the kernel whether the member of a thread that is presumed running lives.
    #[cold]
    #[inline(never)]
    pub(crate) fn confirm(self, slot: &Slot) -> Attempt<bool> {
        let lives = self.ask_about(slot.member())?;
        if lives {
            slot.confirmed.store(Tick::now());
        }
        Ok(lives)
    }

    /// Whether nobody has found the member dead.
    pub(crate) fn is_recorded(self, member: MemberId) -> bool {
        self.view.slot(member.0.number()).is_ok_and(|founder| founder.tenant.load().is(member.0))
    }

    /// Whether the address space still exists.
    #[inline]
    pub(crate) fn is_alive(self, member: MemberId, now: Tick) -> Attempt<bool> {
        Ok(self.running(member.0, now)?.is_some() || self.ask_about(member)?)
    }

    /// A member that has ended is marked so, which spares everyone else the question.
    #[inline(never)]
    fn ask_about(self, member: MemberId) -> Attempt<bool> {
        let founder = self.view.slot(member.0.number())?;
        let tenant = founder.tenant.load();
        if !tenant.is(member.0) {
            return Ok(false);
        }
        // The exchange fails if the slot has moved on, and what was read of it may be another's.
        let vacant = Tenant { occupancy: Occupancy::Vacant, ..tenant };
        Ok(self.kernel_knows(member, founder, tenant)?
            || (!founder.tenant.replace(tenant, vacant) && founder.tenant.load().is(member.0)))
    }

    fn kernel_knows(self, member: MemberId, founder: &Slot, tenant: Tenant) -> Attempt<bool> {
        let description = &founder.description;
        let (is_described, host) = (founder.is_described(), description.host.load());
        let is_local = is_described && host.space.is(self.space);
        // A lease can outlast `waitpid` while a third process reads the dead one's /proc files.
        if is_local && process::is_gone(host.number) {
            return Ok(false);
        }
        if let Some(is_held) =
            tenant.has_lease.then(|| Lease::is_held(self.view, member.0.number())).flatten()
        {
            return Ok(is_held);
        }
        let has_founder_ended = self.presumed_running(member.0)?.is_none();
        if has_founder_ended && self.running_thread_of(member)?.is_none() {
            // A leader that ends alone is rare, but cannot be ruled out while anything else can
            // tell.
            let is_only_sign = !is_local && !tenant.has_lease && founder.tid.load() == host.number;
            if is_only_sign || description.is_in_exec.load() {
                return Ok(false);
            }
        }
        let birth =
            if description.pid.load() == host { description.birth() } else { Birth::default() };
        Ok(!is_local || process::is_alive(host.number, birth))
    }

    fn running_thread_of(self, member: MemberId) -> Attempt<Option<ThreadId>> {
        self.find_thread(|slot| Ok(slot.member() == member))
    }

    /// A watched thread that is presumed running, and that `accepts` likes.
    pub(super) fn find_thread(
        self,
        accepts: impl Fn(&Slot) -> Attempt<bool>,
    ) -> Attempt<Option<ThreadId>> {
        for found in self.view.slots() {
            let (thread, slot) = found?;
            if slot.is_watched() && accepts(slot)? && self.presumed_running(thread)?.is_some() {
                return Ok(Some(thread));
            }
        }
        Ok(None)
    }

    /// Whether job control or a debugger has stopped the thread, if that can be seen from here.
    pub(crate) fn is_stopped(self, slot: &Slot) -> Option<bool> {
        let host = self.view.description(slot.member()).ok()?.host.load();
        host.space.is(self.space).then(|| process::is_stopped(slot.tid.load()))?
    }

    /// Whether `thread` is dead and its journal dealt with, so that its locks may be taken.
    /// `recoverer` is the calling thread.
    pub(crate) fn recover(self, thread: ThreadId, recoverer: ThreadId) -> Attempt<bool> {
        if u32::from(thread.number()) >= self.view.members().in_play() {
            return Err(Damaged);
        }
        let (slot, now) = (self.view.slot(thread.number())?, Tick::now());
        if self.running(thread, now)?.is_some() {
            return Ok(false);
        }
        // A slot is claimed only while its journal is empty, so the journal is read first.
        let is_pending =
            || !slot.journal.is_empty() && slot.tenant.load().generation == thread.generation();
        if !is_pending() {
            return Ok(true);
        }
        let other = slot.recoverer.load();
        let is_ours = (other == recoverer || self.running(other, now)?.is_none())
            && slot.recoverer.replace(other, recoverer);
        if !is_ours {
            return Ok(false);
        }
        let result = if is_pending() { slot.recover(self.view, thread.number()) } else { Ok(()) };
        slot.recoverer.store(ThreadId::NOBODY);
        result.map(|()| true)
    }
}

impl Slot {
    fn recover(&self, view: View, number: u16) -> Attempt<()> {
        self.journal.recover(view, self.wait.was_offer_accepted(view, number)?)
    }
}

impl View<'_> {
    /// Declares every thread dead, and recovers their journals. Nobody else may have this mapping.
    /// A new era declares every process dead too.
    pub(crate) fn end_all_members(self, is_new_era: bool) -> Attempt<()> {
        let era = &self.members().era;
        era.store(era.load().wrapping_add(is_new_era.into()));
        self.slots().try_for_each(|found| {
            let (thread, slot) = found?;
            slot.tenant.store(Tenant { occupancy: Occupancy::Vacant, ..slot.tenant.load() });
            slot.recover(self, thread.number())
        })
    }
}

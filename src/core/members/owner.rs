//! Processes, as owners of what must outlast a thread and an exec.
//!
//! An owner names a witness: any one of its watched threads. While the witness runs, the process
//! does, and checking that takes no system call. Once it has gone, the kernel is asked: about the
//! pid from inside the same PID namespace, and about leases and the exec lock from any other.

use super::slot::Description;
use super::{MemberId, Observer, ThreadId, Tick, exec};
use crate::Attempt;
use crate::journal::{Change, Field, Log};
use crate::memory::{Atomic, View, shared};
use crate::sys::process::{self, Birth, Pid};

shared! {
    pub struct Owner {
        witness: Atomic<ThreadId>,
        /// The member that it was when it became the owner.
        member: Field<MemberId>,
        pid: Field<Pid>,
        inode: Field<u64>,
        tick: Field<u64>,
        era: Field<u32>,
        /// The count of transitions at which a search last found no witness.
        searched: Atomic<u32>,
    }
}

/// A process that an older format recorded, and that has never been a member in this one.
#[derive(Clone, Copy)]
pub struct SavedOwner {
    pub pid: Pid,
    pub birth: Birth,
    pub may_live: bool,
}

impl Description {
    /// Records the process's birth, by which its later members are recognised.
    pub fn identify(&self, view: View, birth: Birth) {
        self.inode.store(birth.inode);
        self.tick.store(birth.tick);
        self.is_identified.store(true);
        view.members().note_transition();
    }
}

impl Owner {
    pub fn pid(&self) -> Pid {
        self.pid.get()
    }

    fn birth(&self) -> Birth {
        Birth { inode: self.inode.get(), tick: self.tick.get() }
    }

    fn is_of_this_era(&self, view: View) -> bool {
        self.era.get() == view.members().era.load()
    }

    fn has(&self, pid: Pid, birth: Birth) -> bool {
        self.pid().number == pid.number
            && !self.pid().space.differs_from(pid.space)
            && self.birth().matches(birth) == Some(true)
    }

    /// True says that the process is `member`'s. False does not say the opposite.
    #[inline(always)]
    pub fn was_assigned_to(&self, member: MemberId) -> bool {
        self.member.get() == member
    }

    /// Whether this is the process of `member`, which has been identified.
    #[inline]
    pub fn is_process_of(&self, view: View, member: MemberId) -> Attempt<bool> {
        let it = view.description(member)?;
        Ok(self.was_assigned_to(member)
            || (self.has(it.pid.load(), it.birth()) && self.is_of_this_era(view)))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        // Restored owners all have the same member, which is nobody.
        let all = |it: &Self| (it.member.get(), it.pid(), it.birth(), it.era.get());
        all(self) == all(other)
            || (self.has(other.pid(), other.birth()) && self.era.get() == other.era.get())
    }

    /// Makes this the process of `thread`, whose member has been identified.
    pub fn assign(&self, log: Log, view: View, thread: ThreadId) -> Attempt<()> {
        let member = view.slot(thread.number())?.member();
        let it = view.description(member)?;
        log.make(Change::of(&self.witness, |_| thread))?;
        log.set(&self.member, member)?;
        log.set(&self.pid, it.pid.load())?;
        log.set(&self.inode, it.birth().inode)?;
        log.set(&self.tick, it.birth().tick)?;
        log.set(&self.era, view.members().era.load())
    }

    /// Makes this owner, which is empty, the process `saved`.
    pub fn restore(&self, log: &Log, view: View, saved: &SavedOwner) {
        log.initialise(&self.pid, saved.pid);
        log.initialise(&self.inode, saved.birth.inode);
        log.initialise(&self.tick, saved.birth.tick);
        log.initialise(&self.era, view.members().era.load().wrapping_sub((!saved.may_live).into()));
    }

    /// Whether a few loads show that the process lives.
    #[inline(always)]
    pub fn is_vouched_for(&self, view: View, now: Tick) -> Attempt<bool> {
        let witness = self.witness.load();
        let slot = view.slot(witness.number())?;
        Ok(slot.is_watching(witness) && slot.confirmed.load() == now)
    }

    /// A thread whose robust word will tell of this process's death.
    pub fn witness(&self, observer: Observer, now: Tick) -> Attempt<Option<ThreadId>> {
        let witness = self.witness.load();
        let is_watched = observer.view.slot(witness.number())?.is_watching(witness);
        Ok((is_watched && observer.running(witness, now)?.is_some()).then_some(witness))
    }

    /// Needs the lock that guards the owner, because it may choose a new witness.
    #[cold]
    #[inline(never)]
    pub fn is_alive(&self, observer: &Observer, now: Tick) -> Attempt<bool> {
        Ok(self.witness(*observer, now)?.is_some() || self.replace_witness(*observer, now)?)
    }

    fn replace_witness(&self, observer: Observer, now: Tick) -> Attempt<bool> {
        if !self.is_known_to_kernel(observer, now)? {
            return Ok(false);
        }
        let transitions = observer.view.members().transitions.load();
        if self.witness.load() != ThreadId::NOBODY || self.searched.load() != transitions {
            let witness =
                observer.find_thread(|slot| self.is_process_of(observer.view, slot.member()))?;
            self.witness.store(witness.unwrap_or(ThreadId::NOBODY));
            self.searched.store(transitions);
        }
        Ok(true)
    }

    /// The same answer as [`Owner::is_alive`], with no lock and no new witness.
    pub fn is_known_to_kernel(&self, observer: Observer, now: Tick) -> Attempt<bool> {
        let (view, pid) = (observer.view, self.pid());
        if !self.is_of_this_era(view) {
            return Ok(false);
        }
        if pid.space.is(observer.space) {
            return Ok(process::is_alive(pid.number, self.birth()));
        }
        // Where PID namespaces cannot be told apart, a pid can still prove life.
        let is_namesake_alive = || {
            !pid.space.differs_from(observer.space)
                && self.birth().matches(Birth::of(pid.number)) == Some(true)
                && process::is_alive(pid.number, self.birth())
        };
        // An exec passes the sign of life from a member to the exec lock, and on to the next
        // member. So the absence of all three counts only if no such step came between the looks.
        loop {
            let transitions = view.members().transitions.load();
            if observer.is_alive(self.member.get(), now)?
                || self.has_later_member(observer, now)?
                || exec::is_announced(view, pid, self.birth())
                || is_namesake_alive()
            {
                return Ok(true);
            }
            if view.members().transitions.load() == transitions {
                return Ok(false);
            }
        }
    }

    fn has_later_member(&self, observer: Observer, now: Tick) -> Attempt<bool> {
        for found in observer.view.slots() {
            let (thread, slot) = found?;
            let member = MemberId(thread);
            if slot.member() == member
                && slot.is_described()
                && self.is_process_of(observer.view, member)?
                && observer.is_alive(member, now)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

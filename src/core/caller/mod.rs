//! A thread as it uses a namespace, and its call in progress.

mod call;
mod convoy;
mod gate;
mod pace;

pub use call::Call;
pub(crate) use call::WaitLimit;
pub(crate) use convoy::Convoy;
pub use gate::{Gate, Phase};
pub(crate) use pace::{Linger, next_nap};

use crate::members::{Claim, MemberId, Observer, Slot, ThreadId};
use crate::memory::{Offset, View};
use crate::sys::identity::Identity;
use crate::sys::pid_translation::translate;
use crate::sys::process::Pid;
use crate::{Attempt, members::Tick};
use core::cell::Cell;
use pace::Pace;

/// It cannot leave its thread, whose end is what frees its slot.
pub struct Caller<'n> {
    pub view: View<'n>,
    pub(crate) claim: Claim<'n>,
    pub identity: Identity,
    pub(crate) observer: Observer<'n>,
    pub(crate) gate: &'n Gate,
    pub(crate) pace: Pace,
    /// Whether its transaction has taken the heap's lock, which it keeps until it ends.
    pub(crate) holds_heap: Cell<bool>,
    /// Where the objects that it used last are, for each of the three registries.
    pub(crate) recent: [[Cell<Option<Offset<()>>>; 8]; 3],
    /// The last pid of another PID namespace that was translated, when, and into what.
    translated: Cell<(Pid, Tick, i32)>,
}

impl<'n> Caller<'n> {
    pub(crate) fn new(
        observer: Observer<'n>,
        claim: Claim<'n>,
        identity: &Identity,
        gate: &'n Gate,
    ) -> Self {
        Self {
            view: observer.view,
            claim,
            identity: *identity,
            observer,
            gate,
            pace: Pace::default(),
            holds_heap: Cell::new(false),
            recent: Default::default(),
            translated: Cell::new((Pid::default(), Tick::now(), 0)),
        }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> &'n Slot {
        self.claim.slot
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> ThreadId {
        self.claim.id
    }

    #[inline(always)]
    pub(crate) fn member(&self) -> MemberId {
        self.claim.member
    }

    /// Records the birth of the caller's process, once. That lets it become an `Owner`.
    pub(crate) fn identify(&self) -> Attempt<()> {
        let description = self.view.description(self.member())?;
        if !description.is_identified() {
            description.identify(self.view, self.identity.details.birth());
        }
        Ok(())
    }

    /// What the caller's PID namespace calls `pid`, or zero if it cannot see that process.
    #[inline]
    pub(crate) fn number_of(&self, pid: Pid) -> i32 {
        if pid.space.differs_from(self.identity.pid.space) {
            self.translate(pid)
        } else {
            pid.number
        }
    }

    #[cold]
    fn translate(&self, pid: Pid) -> i32 {
        let ((last, then, number), now) = (self.translated.get(), Tick::now());
        // A supervisor sees other numbers than the process that it calls for.
        if self.observer.space != self.identity.pid.space || (last, then, number) == (pid, now, 0) {
            return 0;
        }
        let number = translate(pid, number).unwrap_or(0);
        self.translated.set((pid, now, number));
        number
    }

    /// Ends a wait that a signal handler we never saw has jumped out of, or is calling from.
    pub fn abandon_wait(&self) {
        self.slot().wait.withdraw();
    }
}

//! A thread as it uses a namespace, and its call in progress.

mod call;
mod gate;
mod pace;

pub use call::Call;
pub(crate) use call::WaitLimit;
pub use gate::{Gate, Phase};

use crate::Attempt;
use crate::memory::{Offset, View};
use crate::process::{Claim, Observer, ProcessClaim, ProcessId, Slot, ThreadId, Tick};
use crate::sys::identity::Identity;
use crate::sys::pid_translation::translate;
use crate::sys::process::Pid;
use core::cell::Cell;
use pace::Pace;

/// It cannot leave its thread, whose end is what frees its slot.
pub struct Caller<'n> {
    pub view: View<'n>,
    pub(crate) claim: Claim<'n>,
    /// The record of a visitor, which lasts as long as its slot.
    visit: Option<ProcessClaim<'n>>,
    /// The record that its undo adjustments name, once it has needed that.
    owner: Cell<ProcessId>,
    pub identity: Identity,
    pub(crate) observer: Observer<'n>,
    pub(crate) gate: &'n Gate,
    pub(crate) pace: Pace,
    /// Whether its transaction has taken the heap's lock, which it keeps until it ends.
    pub(crate) holds_heap: Cell<bool>,
    /// Where the objects that it used last are, for each of the three registries.
    pub(crate) recent: [[Cell<Option<Offset<()>>>; 8]; 3],
    /// The last two pids of other PID namespaces that were translated, when, and into what. No
    /// object shows more than two.
    translated: Cell<[(Pid, Tick, i32); 2]>,
}

impl<'n> Caller<'n> {
    pub(crate) fn new(
        observer: Observer<'n>,
        claim: Claim<'n>,
        visit: Option<ProcessClaim<'n>>,
        identity: &Identity,
        gate: &'n Gate,
    ) -> Self {
        Self {
            view: observer.view,
            claim,
            visit,
            owner: Cell::new(ProcessId::NOBODY),
            identity: *identity,
            observer,
            gate,
            pace: Pace::default(),
            holds_heap: Cell::new(false),
            recent: Default::default(),
            translated: Cell::new([(Pid::default(), Tick::now(), 0); 2]),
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
    pub(crate) fn process(&self) -> ProcessId {
        self.claim.process
    }

    /// The record that stands for the caller's process through every exec. Finding it takes some
    /// system calls, once.
    #[inline(always)]
    pub(crate) fn owner(&self) -> Attempt<ProcessId> {
        if self.owner.get() == ProcessId::NOBODY {
            self.identify()?;
        }
        Ok(self.owner.get())
    }

    /// The same, or [`ProcessId::NOBODY`] if this thread has not needed it yet.
    #[inline(always)]
    pub(crate) fn known_owner(&self) -> ProcessId {
        self.owner.get()
    }

    #[cold]
    #[inline(never)]
    fn identify(&self) -> Attempt<()> {
        let (view, id) = (self.view, self.process());
        self.owner.set(match view.process(id)?.owner() {
            ProcessId::NOBODY => {
                view.identify(id, self.identity.details.birth(), self.visit.is_none())?
            }
            known => known,
        });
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
        // A supervisor sees other numbers than the process that it calls for.
        if self.observer.space != self.identity.pid.space {
            return 0;
        }
        let ([newer, older], now) = (self.translated.get(), Tick::now());
        let number = match [newer, older].into_iter().find(|it| it.0 == pid) {
            Some((_, then, number)) if then == now => number,
            known => translate(pid, known.map_or(0, |it| it.2)).unwrap_or(0),
        };
        self.translated.set([(pid, now, number), if newer.0 == pid { older } else { newer }]);
        number
    }

    /// Ends a wait that a signal handler we never saw has jumped out of, or is calling from.
    pub fn abandon_wait(&self) {
        self.slot().wait.withdraw();
    }
}

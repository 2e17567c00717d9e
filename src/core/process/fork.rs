//! The record of a child that has not run yet.
//!
//! A child counts in `shm_nattch` as soon as `fork` returns, whether it has run or not. So its parent
//! claims a record for it beforehand, and counts attachments in that name. The child takes the
//! record over at its first call. No lock is held across the fork.

use super::claim::ProcessClaim;
use super::record::{Stage, State};
use super::{Process, ProcessId};
use crate::memory::{View, word};
use crate::policy::LONGEST_FORK;
use crate::sys::process::{Pid, PidSpace};

/// Names the child of one fork. Once the child has run or been given up, its methods do nothing.
#[derive(Clone, Copy, PartialEq)]
pub struct PendingChild(ProcessId);

word!(
    Option<PendingChild> as AtomicU64,
    |it| it.map_or(0, |it| crate::memory::Word::pack(it.0)),
    |bits| (bits != 0).then(|| PendingChild(crate::memory::Word::unpack(bits)))
);

/// Stands for the pid of a child until that is known. It differs for each use of a record, so that a
/// late parent cannot overwrite the pid of a later process.
pub(super) fn unknown_pid(id: ProcessId) -> Pid {
    Pid { number: 0, space: PidSpace(id.generation()) }
}

impl ProcessClaim<'_> {
    /// Hands the record to the child that `parent` is about to fork in the PID namespace `space`.
    pub fn for_child(self, parent: ProcessId, space: PidSpace) -> PendingChild {
        self.process.describe(Pid { number: 0, space }, unknown_pid(self.id));
        self.process.stop_timer();
        self.process.timer();
        self.process.update(self.id, |it| Some(State { parent, ..it.at(Stage::Forking) }));
        PendingChild(self.keep())
    }
}

impl PendingChild {
    pub(crate) fn id(self) -> ProcessId {
        self.0
    }

    fn record(self, view: View<'_>) -> Option<&Process> {
        let process = view.process(self.0).ok()?;
        let state = process.state.load();
        (state.is(self.0) && state.is_unborn()).then_some(process)
    }

    /// Records that the fork's system call has returned.
    pub fn note_fork(self, view: View) {
        let Some(process) = self.record(view) else { return };
        process.update(self.0, |it| it.is_unborn().then(|| it.at(Stage::Forked)));
    }

    /// Records the child's pid, as its parent sees it.
    pub fn note_birth(self, view: View, child: i32) {
        let Some(process) = self.record(view) else { return };
        let pid = Pid { number: child, space: process.host.load().space };
        process.pid.replace(unknown_pid(self.0), pid);
        self.note_fork(view);
    }

    /// Records that there is no child, or that the child does not need the record.
    pub fn close(self, view: View) {
        let Some(process) = self.record(view) else { return };
        process.update(self.0, |it| it.is_unborn().then(|| it.at(Stage::Vacant)));
    }
}

/// How far a fork has got whose system call has not returned. Such a child is alive, but should not
/// be counted yet.
#[derive(Clone, Copy, PartialEq)]
pub enum Forking {
    UnderWay,
    /// The parent has been stopped, or has jumped out of `fork`.
    Overdue,
}

impl Process {
    /// This is `None` for every process that exists.
    pub fn forking(&self, id: ProcessId) -> Option<Forking> {
        let is_overdue = || self.timer() > LONGEST_FORK;
        self.is_at(id, Stage::Forking)
            .then(|| if is_overdue() { Forking::Overdue } else { Forking::UnderWay })
    }
}

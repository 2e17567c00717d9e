//! A fork's record stands in for the child, from before the fork until it has become a member.
//!
//! A child counts in `shm_nattch` as soon as `fork` returns, whether it has run or not. So its
//! parent adds holdings for it beforehand, and these name the record instead of a member. The child
//! then makes them its own, and closes the record, which ends those that it had no use for.
//!
//! ```text
//! Forking --> Forked --> Born(pid) --> Closed       and any stage may be the last before Closed
//! ```
//!
//! Each step is one compare-and-swap, so no lock is held across the fork, and no file is needed.
//! The parent may be killed, or jump out of `fork`, and `daemon` never says which child it made.
//! Then only time tells. A child that turns up after all adds its holdings afresh.

use crate::caller::Call;
use crate::journal::Link;
use crate::members::{MemberId, Observer, Tick};
use crate::memory::{Atomic, Offset, View, shared, word};
use crate::sys::process::{self, Birth, Pid};
use crate::sys::time::{self, Nanoseconds, SECOND};
use crate::{Attempt, Failure::Damaged};

/// How long a child that cannot be asked after is waited for.
const PATIENCE: Nanoseconds = SECOND;
/// How long an orphan that has not run is believed in. Its pid may have gone to another.
const LONGEST_BIRTH: Nanoseconds = 60 * SECOND;

/// Whether a holding counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Attached,
    /// That will be known in a moment, and is worth waiting for.
    Unsure,
    /// Not yet, but it keeps its segment from being destroyed, unless the fork is overdue.
    Expected {
        is_overdue: bool,
    },
    /// Never again. It names the process that this detached, if there was one.
    Gone(Option<Pid>),
}

/// Whether to make system calls to find out a [`Standing`].
#[derive(Clone, Copy, PartialEq)]
pub enum Accuracy {
    /// It may err towards [`Standing::Attached`].
    Quick,
    Exact,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Closed,
    Forking,
    /// The system call has returned, but its result is not known.
    Forked,
    Born,
}

#[derive(Clone, Copy)]
struct State {
    stage: Stage,
    /// In the parent's PID namespace, or zero. Linux's pids have 22 bits.
    child: i32,
    /// Which use of the record this is.
    round: u32,
}

word!(
    State as AtomicU64,
    |it| it.stage as u64 | u64::from(it.child as u32) << 2 | u64::from(it.round) << 32,
    |bits| State {
        stage: [Stage::Closed, Stage::Forking, Stage::Forked, Stage::Born][bits as usize & 3],
        child: (bits as u32 >> 2) as i32,
        round: (bits >> 32) as u32,
    }
);

shared! {
    /// Records are reused, but never freed, so whoever is late still finds one.
    pub struct ForkRecord {
        next: Link<ForkRecord>,
        state: Atomic<State>,
        parent: Atomic<MemberId>,
        parent_pid: Atomic<Pid>,
        since: Atomic<Nanoseconds>,
    }
}

impl ForkRecord {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    fn child(&self, view: View) -> Option<PendingChild> {
        Some(PendingChild { record: view.link(self)?, round: self.state.load().round })
    }

    /// Closes those that have been forgotten, up to the first that can be used again.
    pub fn close_stale(observer: Observer, first: &Link<Self>) -> Attempt<()> {
        for record in observer.view.walk(first, Self::next) {
            if let Some(child) = record?.child(observer.view)
                && let Standing::Gone(_) = child.standing(observer, Accuracy::Quick)?
            {
                break;
            }
        }
        Ok(())
    }

    /// Opens one for a fork by the caller.
    pub fn open(call: &mut Call, first: &Link<Self>) -> Attempt<PendingChild> {
        let (view, caller) = (call.view, call.caller());
        let is_closed = |it: &Self| it.state.load().stage == Stage::Closed;
        loop {
            let mut tx = call.begin_in_heap()?;
            let closed = view.walk(first, Self::next).find(|it| it.map_or(true, is_closed));
            if let Some(record) = closed.transpose()? {
                record.parent.store(caller.member());
                record.parent_pid.store(caller.identity.pid);
                record.since.store(time::coarse());
                let round = record.state.load().round.wrapping_add(1);
                record.state.store(State { stage: Stage::Forking, child: 0, round });
                return record.child(view).ok_or(Damaged);
            }
            let fresh: &Self = tx.allocate()?;
            tx.initialise(&fresh.next, first.get());
            let _ = tx.publish([first.change(|_| view.link(fresh))])?;
        }
    }
}

/// Names one use of a [`ForkRecord`]. Once that is closed, this does nothing.
#[derive(Clone, Copy, PartialEq)]
pub struct PendingChild {
    record: Offset<ForkRecord>,
    round: u32,
}

word!(
    Option<PendingChild> as AtomicU64,
    |it| it.map_or(0, |it| u64::from(it.round) << 32 | u64::from(it.record.granules())),
    |bits| Offset::new(bits as u32).map(|record| PendingChild { record, round: (bits >> 32) as u32 })
);

impl PendingChild {
    /// Says that the fork's system call has returned.
    pub fn note_fork(self, view: View) {
        self.advance(view, &[Stage::Forking], Stage::Forked, 0);
    }

    pub fn note_birth(self, view: View, child: i32) {
        self.advance(view, &[Stage::Forking, Stage::Forked], Stage::Born, child);
    }

    /// Says that there is no child, or that it has taken what it needs.
    pub fn close(self, view: View) {
        self.advance(view, &[Stage::Forking, Stage::Forked, Stage::Born], Stage::Closed, 0);
    }

    fn advance(self, view: View, from: &[Stage], stage: Stage, child: i32) {
        let Ok(record) = view.get(self.record) else { return };
        loop {
            let old = record.state.load();
            if old.round != self.round || !from.contains(&old.stage) {
                return;
            }
            record.since.store(time::coarse());
            if record.state.replace(old, State { stage, child, ..old }) {
                return;
            }
        }
    }

    /// The child, if it is known.
    pub(super) fn pid(self, view: View) -> Option<Pid> {
        let record = view.get(self.record).ok()?;
        let (space, state) = (record.parent_pid.load().space, record.state.load());
        (state.round == self.round && state.child != 0)
            .then_some(Pid { number: state.child, space })
    }

    /// Closes the record if there turns out to be no child.
    pub(super) fn standing(self, observer: Observer, accuracy: Accuracy) -> Attempt<Standing> {
        let (view, gone) = (observer.view, Standing::Gone(None));
        let record = view.get(self.record)?;
        let (state, age) = (record.state.load(), time::coarse().abs_diff(record.since.load()));
        let is_overdue = age > PATIENCE;
        let is_orphan = || observer.is_alive(record.parent.load(), Tick::now()).map(|it| !it);
        let is_visible = !record.parent_pid.load().space.differs_from(observer.space);
        let standing = match state.stage {
            _ if state.round != self.round => return Ok(gone),
            Stage::Closed => return Ok(Standing::Gone(self.pid(view))),
            Stage::Forking if is_overdue && is_orphan()? => gone,
            Stage::Forking => Standing::Expected { is_overdue },
            Stage::Born if accuracy == Accuracy::Quick && !is_overdue => Standing::Attached,
            Stage::Born if is_visible => {
                let lives = process::is_alive(state.child, Birth::default())
                    && !(age > LONGEST_BIRTH && is_orphan()?);
                if lives { Standing::Attached } else { gone }
            }
            Stage::Born if !is_orphan()? => Standing::Attached,
            Stage::Forked | Stage::Born if is_overdue => gone,
            Stage::Forked | Stage::Born => Standing::Unsure,
        };
        Ok(match standing {
            Standing::Gone(_)
                if record.state.replace(state, State { stage: Stage::Closed, ..state }) =>
            {
                Standing::Gone(self.pid(view))
            }
            Standing::Gone(_) => Standing::Unsure,
            standing => standing,
        })
    }
}

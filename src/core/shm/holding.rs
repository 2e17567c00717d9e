//! A holding: how often one member has one segment attached.
//!
//! Its member raises the count from zero only under the segment's lock, and changes it otherwise
//! without. So whoever has that lock may free a holding whose count is zero.

use super::fork::{Accuracy, PendingChild, Standing};
use crate::Attempt;
use crate::journal::{Field, Link};
use crate::members::{MemberId, Observer, Slot, Tick};
use crate::memory::{Atomic, View, shared};
use crate::sys::process::Pid;
use crate::sys::time::{self, MILLISECOND, Nanoseconds};

/// An exit or an exec ends a member's threads, then closes its pipes, and only then frees its
/// lease. Whoever watched such a pipe must find the attachments gone. So a member whose founder has
/// ended is given this long to follow, once.
const LAST_MOMENTS: Nanoseconds = 20 * MILLISECOND;

/// Whose a holding is.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Member(MemberId),
    Child(PendingChild),
}

shared! {
    pub struct Holding {
        next: Link<Holding>,
        pub count: Atomic<u32>,
        /// Until this is cleared, the member and the pid are those of the child's parent.
        pub child: Field<Option<PendingChild>>,
        pub member: Field<MemberId>,
        pub pid: Field<Pid>,
        /// When its member was first seen alive without its founder, or zero.
        outlived: Atomic<Nanoseconds>,
        /// How much of the count a forked child has yet to find among its attachments.
        pub unclaimed: Atomic<u32>,
    }
}

impl Holding {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    pub fn holder(&self) -> Holder {
        self.child.get().map_or(Holder::Member(self.member.get()), Holder::Child)
    }

    /// Returns the new count.
    pub fn add(&self, amount: i32) -> u32 {
        loop {
            let old = self.count.load();
            let new = old.saturating_add_signed(amount);
            if self.count.replace(old, new) {
                return new;
            }
        }
    }

    /// The process that has the attachments. It is zero for a child whose pid is not known yet.
    pub fn process(&self, view: View) -> Pid {
        self.child.get().map_or(self.pid.get(), |child| child.pid(view).unwrap_or_default())
    }

    pub fn standing(&self, observer: Observer, accuracy: Accuracy, now: Tick) -> Attempt<Standing> {
        let member = match self.holder() {
            _ if self.count.load() == 0 => return Ok(Standing::Gone(None)),
            Holder::Child(child) => return child.standing(observer, accuracy),
            Holder::Member(member) => member,
        };
        let founder = observer.presumed_running(member.0)?;
        let has_outlived = || self.outlived.load() != 0 && observer.is_recorded(member);
        if accuracy == Accuracy::Quick && founder.map_or_else(has_outlived, Slot::is_watched) {
            return Ok(Standing::Attached);
        }
        if !observer.is_alive(member, now)? {
            return Ok(Standing::Gone(Some(self.pid.get())));
        }
        if founder.is_some() {
            return Ok(Standing::Attached);
        }
        self.outlived.replace(0, time::coarse());
        let has_stayed = time::coarse().abs_diff(self.outlived.load()) > LAST_MOMENTS;
        Ok(if has_stayed { Standing::Attached } else { Standing::Unsure })
    }
}

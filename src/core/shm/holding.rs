//! A holding says how often one process has one segment attached.
//!
//! Its process raises the count from zero only under the segment's lock, and changes it otherwise
//! without that lock. So whoever has the lock may free a holding whose count is zero.

use crate::journal::{Field, Link};
use crate::memory::{Atomic, View, shared};
use crate::process::{ProcessId, Scope};
use crate::sys::process::Pid;

/// Every call reviews a segment's holdings if there are at most this many. A longer list is reviewed
/// once in as many calls as it has holdings, unless a call needs the exact count. That pays for
/// `attach-detach` and `fork-attached`, where hundreds of processes have the same segments.
pub const FEW_HOLDINGS: usize = 16;

shared! {
    /// The segment's lock guards `next` and `process`.
    pub struct Holding {
        next: Link<Holding>,
        pub count: Atomic<u32>,
        pub process: Field<ProcessId>,
        /// This becomes `shm_lpid` if the process dies. It is zero in a holding that a parent has
        /// made for its child, until the child claims it.
        pub pid: Atomic<Pid>,
    }
}

impl Holding {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    pub fn add(&self, amount: i32) {
        loop {
            let old = self.count.load();
            if self.count.replace(old, old.saturating_add_signed(amount)) {
                return;
            }
        }
    }

    pub fn is_claimed(&self) -> bool {
        self.pid.load().number != 0
    }

    /// The pid of its process, which is zero for a child whose pid is not known yet.
    pub fn pid(&self, view: View) -> Pid {
        let id = self.process.get();
        let of_child = || view.process(id).ok().filter(|_| view.is_recorded(id)).map(|it| it.pid());
        if self.is_claimed() { self.pid.load() } else { of_child().unwrap_or_default() }
    }

    /// Whether its process can be seen to run without a system call.
    pub fn is_surely_running(&self, view: View) -> bool {
        view.witness(self.process.get(), Scope::AddressSpace).is_ok_and(|it| it.is_some())
    }
}

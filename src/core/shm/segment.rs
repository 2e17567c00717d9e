//! A segment's record.

use super::backing::Backing;
use super::fork::{Accuracy, Standing};
use super::holding::Holding;
use crate::Attempt;
use crate::caller::{Call, Caller};
use crate::journal::{Field, Link};
use crate::members::{Observer, Owner, ThreadId, Tick};
use crate::memory::{Area, Atomic, View, shared};
use crate::registry::{Header, Object};
use crate::sys::abi::{SHM_DEST, ShmidDs};
use crate::sys::arch::page_size;
use crate::sys::process::Pid;
use crate::sys::time::timestamp;
use crate::transaction::{Held, Lock, RawLock, Transaction};

/// The unit of the registry's total, which must not depend on the page size.
pub const UNIT: u64 = 4096;

shared! {
    #[repr(align(128))]
    pub struct Segment {
        pub header: Header,
        pub(super) holdings: Lock<Link<Holding>>,
        pub size: Field<u64>,
        /// Unlike an ID, it is never reused.
        pub(super) serial: Field<u64>,
        /// Whoever has it attached may write these three without the lock.
        pub(super) attached_at: Atomic<i64>,
        pub(super) detached_at: Atomic<i64>,
        pub(super) last_pid: Atomic<Pid>,
        /// Whose `RLIMIT_MEMLOCK` it counts against while it is locked.
        pub(super) locked_by: Field<u32>,
        pub(super) is_huge: Field<bool>,
        pub(super) backing: Backing,
        pub(super) creator: Owner,
        /// Its neighbours among the removed segments. The registry's lock guards them.
        pub(super) next_removed: Link<Segment>,
        pub(super) previous_removed: Link<Segment>,
        /// Hints for a removed segment: a thread whose process has it attached, and when that was
        /// seen. `SOMEBODY` says that no robust word tells of that process.
        pub(super) witness: Atomic<ThreadId>,
        pub(super) witnessed: Atomic<Tick>,
    }
}

impl Segment {
    /// Clears what the slot's last segment left.
    pub(super) fn initialise(&self, tx: &Transaction, size: u64, serial: u64, is_huge: bool) {
        tx.initialise(&self.size, size);
        tx.initialise(&self.serial, serial);
        tx.initialise(&self.is_huge, is_huge);
        self.attached_at.store(0);
        self.detached_at.store(0);
        self.last_pid.store(Pid::default());
        self.witness.store(ThreadId::NOBODY);
    }

    pub(super) fn next_removed(&self) -> &Link<Self> {
        &self.next_removed
    }

    pub fn is_removed(&self) -> bool {
        self.header.mode.get() & SHM_DEST != 0
    }

    pub(super) fn pages(&self) -> u64 {
        self.size.get().div_ceil(page_size() as u64)
    }

    pub(super) fn stamp_attach(&self, pid: Pid) {
        self.attached_at.store(timestamp());
        self.last_pid.store(pid);
    }

    pub(super) fn stamp_detach(&self, pid: Pid) {
        let now = timestamp();
        // An attacher can be killed once it counts, and before it has left its stamp.
        if self.attached_at.load() == 0 {
            self.attached_at.store(now);
        }
        self.detached_at.store(now);
        self.last_pid.store(pid);
    }

    pub(super) fn status(&self, caller: &Caller, attachments: u64) -> ShmidDs {
        ShmidDs {
            perm: self.header.describe(caller.view),
            segsz: self.size.get(),
            atime: self.attached_at.load(),
            dtime: self.detached_at.load(),
            ctime: self.header.changed.get(),
            cpid: caller.number_of(self.creator.pid()),
            lpid: caller.number_of(self.last_pid.load()),
            nattch: attachments,
            ..ShmidDs::default()
        }
    }

    /// How many of its bytes have been touched, in whole pages.
    pub fn resident(&self, view: View) -> u64 {
        self.backing.resident(view)
    }

    pub fn raw_lock(&self) -> &RawLock {
        &self.holdings.raw
    }

    /// Keeps it still for an audit, until the result is dropped.
    pub fn freeze(&self, call: &Call) -> Attempt<impl Sized> {
        self.holdings.lock(call)
    }

    /// The process of each attachment, for an onlooker that takes no lock.
    pub fn attachers(&self, observer: Observer) -> impl Iterator<Item = Pid> {
        let all = observer.view.walk(self.holdings.unlocked(), Holding::next).map_while(Result::ok);
        let counts = move |it: &&Holding| {
            let standing = it.standing(observer, Accuracy::Exact, Tick::now());
            matches!(standing, Ok(Standing::Attached | Standing::Unsure))
        };
        // A holding that was freed under the reader may show any count.
        let count = |it: &Holding| it.count.load().min(1 << 20) as usize;
        all.filter(counts)
            .flat_map(move |it| core::iter::repeat_n(it.process(observer.view), count(it)))
    }
}

impl Object for Segment {
    const AREA: Area = Area::Segments;

    fn header(&self) -> &Header {
        &self.header
    }

    fn weight(&self) -> u64 {
        self.size.get().div_ceil(UNIT)
    }

    /// A segment has given up its holdings and its file before it loses its ID.
    fn dismantle(&self, _: &mut Call, _: Held) -> Attempt<()> {
        Ok(())
    }
}

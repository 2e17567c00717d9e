//! A segment's record.

use super::holding::Holding;
use crate::Attempt;
use crate::caller::{Call, Caller};
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, View, shared};
use crate::process::{Liveness, Observer, ProcessId, Scope, Tick};
use crate::registry::{Header, Object};
use crate::segment_files::Backing;
use crate::sys::abi::{SHM_DEST, ShmidDs};
use crate::sys::arch::page_size;
use crate::sys::process::Pid;
use crate::sys::time::timestamp;
use crate::transaction::{Held, Lock, RawLock, Transaction};

/// The unit of the registry's total, which must not depend on the page size.
pub const UNIT: u64 = 4096;

shared! {
    /// | Fields | Guarded by |
    /// |---|---|
    /// | `holdings`, `calls_until_review`, `backings`, `uses_second_backing` | The lock in `holdings` |
    /// | `locked_by`, the two links | The registry's lock |
    /// | `attached_at`, `detached_at`, `last_pid` | Nothing. Whoever has the segment attached writes them |
    /// | The rest | Nothing. They do not change while the segment exists |
    #[repr(align(128))]
    pub struct Segment {
        pub header: Header,
        pub(super) holdings: Lock<Link<Holding>>,
        /// This many calls that need no exact count may still leave dead holders in the list.
        pub(super) calls_until_review: Atomic<u32>,
        pub size: Field<u64>,
        /// Unlike an ID, it is never reused.
        pub(super) serial: Field<u64>,
        pub(super) attached_at: Atomic<i64>,
        pub(super) detached_at: Atomic<i64>,
        pub(super) last_pid: Atomic<Pid>,
        /// Whose `RLIMIT_MEMLOCK` it counts against while it is locked.
        pub(super) locked_by: Field<u32>,
        pub(super) is_huge: Field<bool>,
        /// The one that is not in use has a place only while the bytes are being moved.
        pub(super) backings: [Backing; 2],
        pub(super) uses_second_backing: Field<bool>,
        /// With `shm_rmid_forced`, a segment that was never attached ends with this process.
        pub(super) creator: Field<ProcessId>,
        pub(super) creator_pid: Field<Pid>,
        /// Its neighbours among the removed segments.
        pub(super) next_removed: Link<Segment>,
        pub(super) previous_removed: Link<Segment>,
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
        self.calls_until_review.store(0);
    }

    #[inline]
    pub fn backing(&self) -> &Backing {
        &self.backings[usize::from(self.uses_second_backing.get())]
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
            cpid: caller.number_of(self.creator_pid.get()),
            lpid: caller.number_of(self.last_pid.load()),
            nattch: attachments,
            ..ShmidDs::default()
        }
    }

    /// How many of its bytes have been touched, in whole pages.
    pub fn resident(&self, view: View) -> u64 {
        self.backing().resident(view)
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
            let id = it.process.get();
            let liveness = observer.liveness(id, Scope::AddressSpace, Tick::now());
            let exists = observer.view.process(id).is_ok_and(|it| it.forking(id).is_none());
            exists && liveness.is_ok_and(|it| it != Liveness::Dead)
        };
        // A holding that was freed under the reader may show any count.
        let count = |it: &Holding| it.count.load().min(1 << 20) as usize;
        all.filter(counts)
            .flat_map(move |it| core::iter::repeat_n(it.pid(observer.view), count(it)))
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

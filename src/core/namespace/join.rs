//! Giving a process its record, and a thread its slot.

use super::Namespace;
use crate::caller::{Call, Caller, Gate};
use crate::memory::{Atomic, Word};
use crate::policy::{SHORTEST_NAP, next_nap};
use crate::process::{Arming, Claim, Observer, PendingChild, ProcessClaim, ProcessId, SavedOwner};
use crate::process::{PER_PAGE, RESERVED};
use crate::sys::futex::nap;
use crate::sys::identity::Identity;
use crate::sys::process::{self, Pid, PidSpace};
use crate::{Attempt, Failure};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// What the threads of one address space share. A forked child needs a fresh one, which is all
/// zeroes.
#[derive(Default)]
pub struct Membership {
    process: AtomicU64,
    /// The address of the page that holds the lease.
    pin: AtomicU64,
    /// The record that the parent left for this process.
    inherited: AtomicU64,
}

impl Membership {
    pub const fn new() -> Self {
        Self { process: AtomicU64::new(0), pin: AtomicU64::new(0), inherited: AtomicU64::new(0) }
    }

    /// The record of the process, or [`ProcessId::NOBODY`] before its first call.
    pub(crate) fn process(&self) -> ProcessId {
        ProcessId::unpack(self.process.load(Acquire))
    }

    /// Has the first call of a forked child take over the record that its parent left for it.
    pub fn inherit(&self, child: PendingChild) {
        self.inherited.store(Some(child).pack(), Release);
    }

    /// Makes it fresh again. Returns the address of the page that pins the lease, if there is one.
    pub fn reset(&self) -> Option<usize> {
        self.process.store(0, Release);
        Some(self.pin.swap(0, AcqRel) as usize).filter(|&page| page != 0)
    }
}

/// A thread that has no slot yet.
#[derive(Clone, Copy)]
struct Newcomer<'a, 'n> {
    observer: Observer<'n>,
    gate: &'n Gate,
    identity: &'a Identity,
    arming: Arming<'n>,
    tid: i32,
}

/// Runs `f` in a frame of its own. A caller is large, and must not lie on the stack during a search.
#[inline(never)]
fn apart<R>(f: impl FnOnce() -> R) -> R {
    f()
}

impl Namespace {
    /// Gives the calling thread a slot for the rest of its life. It runs in the PID namespace
    /// `space`, and calls on behalf of `identity`.
    pub fn join(
        &'static self,
        membership: &Membership,
        gate: &'static Gate,
        space: PidSpace,
        identity: &Identity,
    ) -> Attempt<Caller<'static>> {
        self.join_then(membership, gate, space, identity, |caller| caller)
    }

    /// Joins, and hands the caller to `take`, so that no frame needs room to return it.
    pub fn join_then<R>(
        &'static self,
        membership: &Membership,
        gate: &'static Gate,
        space: PidSpace,
        identity: &Identity,
        take: impl FnOnce(Caller<'static>) -> R,
    ) -> Attempt<R> {
        let (view, observer) = (self.view(), Observer { view: self.view(), space });
        let newcomer = Newcomer::new(observer, gate, identity, Arming::ALLOWED);
        let mut thread = loop {
            // A process that others have taken for dead gets a new record.
            let known = membership.process();
            if view.is_recorded(known) {
                break newcomer.claim_slot(known)?;
            }
            let child = Option::<PendingChild>::unpack(membership.inherited.load(Acquire));
            let record = child.and_then(|child| observer.take_over(child, identity.pid));
            let record = record.map_or_else(|| newcomer.claim_record(), Ok)?;
            let thread = newcomer.claim_slot(record.id)?;
            // Of several threads that make a first call together, one wins and the rest join it.
            let (old, new) = (known.pack(), record.id.pack());
            if membership.process.compare_exchange(old, new, AcqRel, Acquire).is_ok() {
                membership.pin.store(record.keep_and_watch(view, &thread) as u64, Release);
                break thread;
            }
        };
        thread.keep(view)?;
        gate.connect(&thread.slot.wait);
        Ok(apart(|| take(Caller::new(observer, thread, None, identity, gate))))
    }

    /// Gives the calling thread a slot and a record of its own, until the result is dropped.
    pub fn visit<'n>(&'n self, gate: &'n Gate, identity: &Identity) -> Attempt<Caller<'n>> {
        let observer = Observer { view: self.view(), space: identity.pid.space };
        let newcomer = Newcomer::new(observer, gate, identity, Arming::FORBIDDEN);
        let record = newcomer.claim_record()?;
        Ok(Caller::new(observer, newcomer.claim_slot(record.id)?, Some(record), identity, gate))
    }

    /// Gives the calling thread a slot in a file that nobody else can find, so that it needs no
    /// record. It must not become an owner.
    #[inline(never)]
    pub(crate) fn sole_user<'n>(&'n self, gate: &'n Gate) -> Attempt<Caller<'n>> {
        let (view, identity) = (self.view(), &Identity::own(Pid::default()));
        let observer = Observer { view, space: Pid::own().space };
        let thread = observer.claim_slot(RESERVED as u16, ProcessId::NOBODY)?;
        Ok(Caller::new(observer, thread.ok_or(Failure::Damaged)?, None, identity, gate))
    }
}

impl<'a, 'n> Newcomer<'a, 'n> {
    fn new(
        observer: Observer<'n>,
        gate: &'n Gate,
        identity: &'a Identity,
        arming: Arming<'n>,
    ) -> Self {
        Self { observer, gate, identity, arming, tid: rustix::thread::gettid().as_raw_pid() }
    }

    fn claim_record(self) -> Attempt<ProcessClaim<'n>> {
        self.search(&self.observer.view.process_table().process_cursor, |it| self.try_record(it))
    }

    fn claim_slot(self, process: ProcessId) -> Attempt<Claim<'n>> {
        let cursor = &self.observer.view.process_table().slot_cursor;
        self.search(cursor, |number| self.try_slot(number, process))
    }

    fn try_record(self, number: u16) -> Attempt<Option<ProcessClaim<'n>>> {
        let Some(record) = self.observer.claim_record(number, true)? else { return Ok(None) };
        let mut host = Pid { number: self.tid, space: self.observer.space };
        if host != self.identity.pid {
            host.number = rustix::process::getpid().as_raw_pid();
        }
        record.begin(host, self.identity.pid);
        Ok(Some(record))
    }

    fn try_slot(self, number: u16, process: ProcessId) -> Attempt<Option<Claim<'n>>> {
        let mut claim = self.observer.claim_slot(number, process)?;
        claim.iter_mut().for_each(|claim| claim.move_in(self.tid, self.arming));
        Ok(claim)
    }

    /// Tries `claim` on each number of the table, and lengthens the table if that finds nothing.
    fn search<T>(
        self,
        cursor: &Atomic<u32>,
        claim: impl Fn(u16) -> Attempt<Option<T>>,
    ) -> Attempt<T> {
        let (view, mut waited) = (self.observer.view, 0);
        loop {
            let length = view.process_table().length();
            // Thousands of newcomers must not keep the CPU from those who are lengthening it.
            let is_growing = (0..RESERVED).all(|number| view.is_slot_taken(number as u16));
            let longest = if is_growing { PER_PAGE } else { length };
            for number in view.process_table().search_order(cursor).take(longest as usize) {
                if let Some(claimed) = claim(number)? {
                    cursor.store(number.into());
                    return Ok(claimed);
                }
            }
            if self.grow(length)? {
                continue;
            }
            let pause = next_nap(SHORTEST_NAP, waited);
            nap(pause);
            waited += pause;
            if self.gate.is_signalled() || self.gate.is_cancelled() {
                return Err(Failure::Restart);
            }
        }
    }

    /// Lengthening needs a transaction, and so a slot. Returns false if there is none to borrow.
    #[cold]
    #[inline(never)]
    fn grow(self, length: u32) -> Attempt<bool> {
        for number in 0..RESERVED as u16 {
            if let Some(record) = self.try_record(number)? {
                let Some(thread) = self.try_slot(number, record.id)? else { continue };
                self.observer.free_dead_slots(thread.id)?;
                return apart(|| {
                    Caller::new(self.observer, thread, Some(record), self.identity, self.gate)
                        .attempt(|call| call.lengthen_table(length).map(|()| true))
                });
            }
        }
        Ok(false)
    }
}

impl<'n> Call<'n> {
    /// Claims a record for the child that the caller is about to fork.
    pub(crate) fn begin_fork(&mut self) -> Attempt<PendingChild> {
        let record = self.claim_for_another(|_| true)?;
        Ok(record.for_child(self.process(), self.identity.pid.space))
    }

    /// The record for a process that an older format names. A dead one needs none.
    pub(crate) fn restore_owner(&mut self, saved: &SavedOwner) -> Attempt<ProcessId> {
        let SavedOwner { pid, birth, may_live } = *saved;
        let is_local = pid.space.is(self.observer.space);
        if !may_live || (is_local && process::is_alive(pid.number, birth) == Some(false)) {
            return Ok(ProcessId::DEPARTED);
        }
        if let Some(owner) = self.view.find_owner(pid, birth)? {
            return Ok(owner);
        }
        let view = self.view;
        Ok(self.claim_for_another(|number| view.is_record_vacant(number))?.restore(view, saved))
    }

    fn claim_for_another(&mut self, is_wanted: impl Fn(u16) -> bool) -> Attempt<ProcessClaim<'n>> {
        let table = self.view.process_table();
        loop {
            let length = table.length();
            for number in table.search_order(&table.process_cursor).filter(|&it| is_wanted(it)) {
                if let Some(record) = self.observer.claim_record(number, false)? {
                    // The next search must not begin by asking about a child that has yet to run.
                    table.process_cursor.store(u32::from(number) + 1);
                    return Ok(record);
                }
            }
            self.observer.free_dead_slots(self.id())?;
            self.lengthen_table(length)?;
        }
    }

    /// Follows a search that found nothing in a table of this `length`.
    fn lengthen_table(&mut self, length: u32) -> Attempt<()> {
        // Adding in proportion pays for the search that found the table full.
        match self.grow_past(length + length / 8) {
            Err(failure) if self.view.process_table().length() == length => Err(failure),
            _ => Ok(()),
        }
    }

    fn grow_past(&mut self, length: u32) -> Attempt<()> {
        let table = self.view.process_table();
        loop {
            let (mut tx, present) = (self.begin_in_heap()?, table.length());
            if present > length {
                return Ok(());
            }
            let page = table.pages.get((present / PER_PAGE) as usize).ok_or(Failure::NoRoom)?;
            let _ = if present >= PER_PAGE && page.get().is_none() {
                let fresh = tx.allocate_zeroed(1)?;
                tx.publish([page.change(|_| Some(fresh))])?
            } else {
                let more = (2 * present).min((present / PER_PAGE + 1) * PER_PAGE);
                tx.publish([table.count.change(|_| more)])?
            };
        }
    }
}

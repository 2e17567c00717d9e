//! Locking a segment, clearing up after its dead holders, and destroying it.
//!
//! A call looks only at the holdings of the segment that it is about. Removal marks a segment, and
//! from then on having no holding is as good as being gone: whoever finds it so destroys it, which
//! can be killed and begun again. Nobody may ever ask about a removed segment whose last user was
//! killed, so every call also checks one of them, in turn.

use super::common::Common;
use super::holding::{FEW_HOLDINGS, Holding};
use super::segment::Segment;
use crate::caller::Call;
use crate::journal::Link;
use crate::memory::View;
use crate::policy::LONGEST_EXIT;
use crate::process::{Forking, Liveness, ProcessId, Scope, Tick};
use crate::registry::{Id, Limit, Object};
use crate::segment_files::Pool;
use crate::sys::abi::SHM_DEST;
use crate::sys::futex::nap;
use crate::sys::process::Pid;
use crate::transaction::{Guard, Held};
use crate::{Attempt, Done, Errno, Failure, refuse};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

/// A segment with its lock held.
pub struct LockedSegment<'n> {
    pub segment: &'n Segment,
    holdings: Guard<'n, Link<Holding>>,
}

/// Whether a segment still exists.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Kept,
    /// A fork or an exit that is under way will decide.
    Undecided,
    Destroyed,
}

/// The sum over a segment's holdings.
#[derive(Default)]
pub struct AttachCount {
    pub attachments: u64,
    /// A holder is exiting, so the count will be known in a moment.
    pub is_unsure: bool,
    /// A holder is being forked. It does not count yet, but it keeps the segment.
    expects_child: bool,
}

pub fn is_removal_forced(view: View) -> bool {
    Limit::ShmRmidForced.get(view) != 0
}

/// Has a call that holds no lock start again, when an exiting process has had time to get further.
pub fn try_later<T>() -> Attempt<T> {
    nap(LONGEST_EXIT / 100);
    Err(Failure::Restart)
}

impl<'n> LockedSegment<'n> {
    /// Locks the slot, unless it no longer holds a segment that `is_meant`.
    pub fn lock(
        call: &Call<'n>,
        segment: &'n Segment,
        is_meant: impl FnOnce(Id) -> bool,
    ) -> Attempt<Option<Self>> {
        let holdings = segment.holdings.lock(call)?;
        Ok(segment.header.id.get().is_some_and(is_meant).then_some(Self { segment, holdings }))
    }

    /// Locks the slot if it holds a segment, unless a running thread has the lock. A stopped one
    /// must not delay calls that are about other segments.
    fn try_lock(call: &Call<'n>, segment: &'n Segment) -> Option<Self> {
        let holder = || call.observer.running(segment.raw_lock().holder(), Tick::now());
        let from_dead =
            || matches!(holder(), Ok(None)).then(|| segment.holdings.lock(call).ok())?;
        let holdings = segment.holdings.try_lock(call).or_else(from_dead)?;
        segment.header.id.get().map(|_| Self { segment, holdings })
    }

    /// Locks a segment that was found as `id`. Fails if it is gone, or was only waiting to be seen
    /// so.
    #[inline]
    pub fn enter(call: &mut Call<'n>, segment: &'n Segment, id: Id) -> Attempt<Self> {
        let locked = Self::lock(call, segment, |it| it == id)?.ok_or(Errno::IDRM)?;
        match locked.destroy_if_unused(call)? {
            Fate::Kept => Ok(locked),
            Fate::Destroyed => refuse(Errno::INVAL),
            Fate::Undecided => {
                drop(locked);
                try_later()
            }
        }
    }

    pub fn held(&self) -> Held<'_> {
        self.holdings.held()
    }

    pub fn holdings(&self, view: View<'n>) -> impl Iterator<Item = Attempt<&'n Holding>> {
        view.walk(&self.holdings, Holding::next)
    }

    /// Counts one more attachment by the caller, in a recent holding of its own or in a new one.
    pub fn count_caller(&self, call: &mut Call<'n>) -> Attempt<&'n Holding> {
        let is_own = |it: &Holding| it.process.get() == call.process() && it.is_claimed();
        let mut recent = self.holdings(call.view).take(FEW_HOLDINGS);
        match recent.find(|it| it.map_or(true, is_own)) {
            Some(own) => own.inspect(|holding| holding.add(1)),
            None => self.add_holding(call, call.process(), call.identity.pid),
        }
    }

    /// Adds a holding with a count of one.
    pub fn add_holding(
        &self,
        call: &mut Call<'n>,
        process: ProcessId,
        pid: Pid,
    ) -> Attempt<&'n Holding> {
        let mut tx = call.begin(self.held());
        let holding: &Holding = tx.allocate()?;
        tx.initialise(&holding.process, process);
        holding.pid.store(pid);
        holding.count.store(1);
        tx.push(&self.holdings, Holding::next, holding)?;
        tx.commit();
        Ok(holding)
    }

    /// Frees the holdings that have ended. Calls share the cost of that for a long list.
    #[inline]
    pub fn bury_dead(&self, call: &mut Call<'n>) -> Attempt<()> {
        let countdown = &self.segment.calls_until_review;
        match countdown.load() {
            0 => self.count_attachments(call).map(drop),
            calls => {
                countdown.store(calls - 1);
                Ok(())
            }
        }
    }

    /// Counts the attachments, and frees the holdings that have ended.
    #[inline]
    pub fn count_attachments(&self, call: &mut Call<'n>) -> Attempt<AttachCount> {
        match self.holdings.get() {
            Some(_) => self.review(call, u64::MAX),
            None => Ok(AttachCount::default()),
        }
    }

    /// The same, until `enough` attachments have been found.
    fn review(&self, call: &mut Call<'n>, enough: u64) -> Attempt<AttachCount> {
        let (view, mut count, mut link) = (call.view, AttachCount::default(), &*self.holdings);
        let (mut now, mut kept) = (None, 0);
        for holding in self.holdings(view) {
            let holding = holding?;
            let (id, attachments, pid) =
                (holding.process.get(), holding.count.load(), holding.pid(view));
            let liveness = match attachments {
                0 => Liveness::Dead,
                _ if id == call.process() => Liveness::Alive,
                _ => call.observer.liveness(
                    id,
                    Scope::AddressSpace,
                    *now.get_or_insert_with(Tick::now),
                )?,
            };
            let forking = if holding.is_claimed() { None } else { view.process(id)?.forking(id) };
            match (liveness, forking) {
                (Liveness::Dead, _) => {
                    if attachments != 0 && pid.number != 0 {
                        self.segment.stamp_detach(pid);
                    }
                    self.free(call, link, holding)?;
                    continue;
                }
                (_, Some(forking)) => count.expects_child |= forking == Forking::UnderWay,
                (Liveness::Exiting, None) => count.is_unsure = true,
                (Liveness::Alive, None) => count.attachments += u64::from(attachments),
            }
            if count.attachments >= enough {
                return Ok(count);
            }
            (link, kept) = (holding.next(), kept + 1);
        }
        self.segment.calls_until_review.store(if kept > FEW_HOLDINGS { kept as u32 } else { 0 });
        Ok(count)
    }

    fn free(&self, call: &mut Call, link: &Link<Holding>, holding: &Holding) -> Attempt<()> {
        let is_last = self.holdings.get() == link.get() && holding.next().get().is_none();
        if is_last && is_removal_forced(call.view) {
            let _ = self.remove(call)?;
        }
        let mut tx = call.begin(self.held());
        tx.set(link, holding.next().get())?;
        tx.free(tx.view().link(holding))?;
        tx.commit();
        Ok(())
    }

    /// Frees the key, and marks the segment as one that goes with its last attachment.
    pub fn remove(&self, call: &mut Call) -> Attempt<Done<()>> {
        let segment = self.segment;
        if segment.is_removed() {
            return Ok(Done::with(()));
        }
        let registry = Segment::registry(call.view).lock(call)?;
        let tx = call.begin(registry.held());
        registry.make_private(&tx, segment)?;
        Common::of(tx.view()).list_removed(&tx, segment)?;
        let done = tx.publish([segment.header.mode.change(|mode| mode | SHM_DEST)])?;
        drop(registry);
        segment.backing().note_removal(call.view);
        Ok(done)
    }

    /// Destroys the segment if it has been removed and nothing has it attached.
    #[inline]
    pub fn destroy_if_unused(&self, call: &mut Call<'n>) -> Attempt<Fate> {
        let may_be_due = self.segment.is_removed() || is_removal_forced(call.view);
        if may_be_due { self.decide(call) } else { Ok(Fate::Kept) }
    }

    #[inline(never)]
    fn decide(&self, call: &mut Call<'n>) -> Attempt<Fate> {
        // A process that detaches lowers its count and then reads the mark, with no lock. Either it
        // sees the mark, or this sees its count.
        fence(SeqCst);
        let (segment, count) = (self.segment, self.review(call, 1)?);
        if count.attachments != 0 {
            return Ok(Fate::Kept);
        }
        if count.is_unsure || count.expects_child {
            return Ok(Fate::Undecided);
        }
        let creator = || call.observer.liveness(segment.creator.get(), Scope::Process, Tick::now());
        if !segment.is_removed() && creator()? != Liveness::Dead {
            return Ok(Fate::Kept);
        }
        let _ = self.remove(call)?;
        call.free_list(self.held(), &self.holdings, Holding::next)?;
        self.destroy(call).map(|()| Fate::Destroyed)
    }

    /// The bytes go before the record does, so a kill cannot strand them.
    fn destroy(&self, call: &mut Call<'n>) -> Attempt<()> {
        self.segment.backings.iter().try_for_each(|it| it.release(call, self.held()))?;
        let registry = Segment::registry(call.view).lock(call)?;
        let tx = call.begin(registry.held());
        Common::of(tx.view()).unlist_removed(&tx, self.segment)?;
        let _ = registry.remove(tx, self.segment)?.then(|| registry.finish_removal(call));
        Ok(())
    }
}

/// Checks the next `count` removed segments. One that is locked is passed over.
#[inline]
pub fn check_removed(call: &mut Call, count: usize) -> Attempt<()> {
    if Common::of(call.view).removed.get().is_none() && !Pool::of(call.view).has_leftovers() {
        return Ok(());
    }
    match call.briefly(|call| check_next_removed(call, count)) {
        Err(Failure::Damaged) => Err(Failure::Damaged),
        _ => Ok(()),
    }
}

#[inline(never)]
fn check_next_removed(call: &mut Call, count: usize) -> Attempt<()> {
    let (view, common, pool) = (call.view, Common::of(call.view), Pool::of(call.view));
    let is_listed = |it: &&Segment| it.header.id.get().is_some() && it.is_removed();
    let mut start = None;
    for _ in 0..count {
        let next = common.cursor.load().map(|it| view.get(it)).transpose()?.filter(is_listed);
        let Some(segment) = next.or(view.follow(&common.removed)?) else { break };
        if start.is_some_and(|start| core::ptr::eq(start, segment)) {
            break;
        }
        if common.cursor.load() != segment.next_removed.get() {
            common.cursor.store(segment.next_removed.get());
        }
        let fate = match LockedSegment::try_lock(call, segment) {
            Some(locked) => locked.destroy_if_unused(call)?,
            None => Fate::Undecided,
        };
        if fate != Fate::Destroyed {
            start = start.or(Some(segment));
        }
    }
    if pool.has_leftovers() { pool.delete_leftovers(call) } else { Ok(()) }
}

/// Has `read` look at every segment that still exists, with its attach count and under its lock.
/// `visit` gets the result once the lock is released, and so may take its time. Returns false if it
/// had to leave out a segment whose count is about to be known.
pub fn visit_all<'n, S>(
    call: &mut Call<'n>,
    read: impl Fn(&Call<'n>, &Segment, u64) -> S,
    mut visit: impl FnMut(&'n Segment, Id, S) -> Attempt<()>,
) -> Attempt<bool> {
    let (registry, mut is_whole) = (Segment::registry(call.view), true);
    registry.repair(call)?;
    for found in registry.iter(call.view) {
        let (segment, id) = found?;
        let Some(locked) = LockedSegment::lock(call, segment, |it| it == id)? else { continue };
        let (count, fate) = (locked.count_attachments(call)?, locked.destroy_if_unused(call)?);
        match fate {
            Fate::Destroyed => {}
            Fate::Kept if !count.is_unsure => {
                let seen = read(call, segment, count.attachments);
                drop(locked);
                visit(segment, id, seen)?;
            }
            Fate::Kept | Fate::Undecided => is_whole = false,
        }
    }
    Ok(is_whole)
}

/// Destroys every removed segment that has lost its last attachment. A process does this at its
/// first call, because a killed user cannot.
pub fn collect(call: &mut Call) -> Attempt<()> {
    if Common::of(call.view).removed.get().is_none() {
        return check_removed(call, 0);
    }
    let count = call.briefly(|call| Segment::registry(call.view).census(call))?.live;
    check_removed(call, count as usize)
}

/// Clears up after the dead in every segment.
pub fn sweep(call: &mut Call) -> Attempt<()> {
    visit_all(call, |_, _, _| (), |_, _, ()| Ok(()))?;
    check_removed(call, 0)
}

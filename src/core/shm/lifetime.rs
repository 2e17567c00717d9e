//! Locking a segment, clearing up after its dead holders, and destroying it.
//!
//! A call looks only at the holdings of the segment that it is about. Removal marks a segment, and
//! from then on having no holding is as good as being gone: whoever finds it so destroys it, which
//! can be killed and begun again. Nobody may ever ask about a removed segment whose last user was
//! killed, so every call also checks one of them, in turn.

use super::common::Common;
use super::fork::{Accuracy, Standing};
use super::holding::{Holder, Holding};
use super::segment::Segment;
use crate::caller::Call;
use crate::journal::Link;
use crate::members::{Slot, ThreadId, Tick};
use crate::memory::{View, Word};
use crate::registry::{Id, Limit, Locked, Object};
use crate::sys::abi::SHM_DEST;
use crate::sys::futex::nap;
use crate::sys::time::MICROSECOND;
use crate::transaction::{Guard, Held, Transaction};
use crate::{Attempt, Done, Errno, Failure, refuse};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    pub is_unsure: bool,
    expects_child: bool,
}

pub fn is_removal_forced(view: View) -> bool {
    Limit::ShmRmidForced.get(view) != 0
}

/// Has a call that holds no lock start again, in a moment.
pub fn try_later<T>() -> Attempt<T> {
    nap(200 * MICROSECOND);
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

    pub fn holding_of(&self, view: View<'n>, holder: Holder) -> Attempt<Option<&'n Holding>> {
        let is_wanted = |it: &Holding| it.holder() == holder;
        view.walk(&self.holdings, Holding::next).find(|it| it.map_or(true, is_wanted)).transpose()
    }

    /// The holder's holding, which may be a new one. That lasts if its count is raised at once.
    pub fn provide_holding(&self, call: &mut Call<'n>, holder: Holder) -> Attempt<&'n Holding> {
        if let Some(holding) = self.holding_of(call.view, holder)? {
            return Ok(holding);
        }
        let mut tx = call.begin(self.held());
        let holding: &Holding = tx.allocate()?;
        if let Holder::Child(child) = holder {
            tx.initialise(&holding.child, Some(child));
        }
        tx.initialise(&holding.member, tx.caller().member());
        tx.initialise(&holding.pid, tx.caller().identity.pid);
        tx.push(&self.holdings, Holding::next, holding)?;
        tx.commit();
        Ok(holding)
    }

    /// Counts the attachments, and frees the holdings that have ended.
    #[inline]
    pub fn count_attachments(
        &self,
        call: &mut Call<'n>,
        accuracy: Accuracy,
    ) -> Attempt<AttachCount> {
        match self.holdings.get() {
            Some(_) => self.review(call, accuracy, |_| false),
            None => Ok(AttachCount::default()),
        }
    }

    /// The same, up to the first holding that counts and `is_enough`.
    fn review(
        &self,
        call: &mut Call<'n>,
        accuracy: Accuracy,
        is_enough: impl Fn(&Holding) -> bool,
    ) -> Attempt<AttachCount> {
        let (mut count, mut link, now) = (AttachCount::default(), &*self.holdings, Tick::now());
        for holding in call.view.walk(link, Holding::next) {
            let holding = holding?;
            let is_own = holding.holder() == Holder::Member(call.member());
            let standing = match is_own && holding.count.load() != 0 {
                true => Standing::Attached,
                false => holding.standing(call.observer, accuracy, now)?,
            };
            match standing {
                Standing::Attached => {
                    count.attachments += u64::from(holding.count.load());
                    if is_enough(holding) && count.attachments != 0 {
                        break;
                    }
                }
                Standing::Unsure => count.is_unsure = true,
                Standing::Expected { is_overdue } => count.expects_child |= !is_overdue,
                Standing::Gone(process) => {
                    process.inspect(|&pid| self.segment.stamp_detach(pid));
                    self.free(call, link, holding)?;
                    continue;
                }
            }
            link = holding.next();
        }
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
        tx.publish([segment.header.mode.change(|mode| mode | SHM_DEST)])
    }

    /// Destroys the segment if it has been removed and nothing has it attached.
    #[inline]
    pub fn destroy_if_unused(&self, call: &mut Call<'n>) -> Attempt<Fate> {
        let may_be_due = self.segment.is_removed() || is_removal_forced(call.view);
        if may_be_due { self.decide(call) } else { Ok(Fate::Kept) }
    }

    #[inline(never)]
    fn decide(&self, call: &mut Call<'n>) -> Attempt<Fate> {
        let (segment, observer, now) = (self.segment, call.observer, Tick::now());
        let count = self.review(call, Accuracy::Exact, |holding| {
            let founder = holding.member.get().0;
            let is_watched = holding.child.get().is_none()
                && observer
                    .presumed_running(founder)
                    .is_ok_and(|it| it.is_some_and(Slot::is_watched));
            segment.witness.store(if is_watched { founder } else { ThreadId::SOMEBODY });
            segment.witnessed.store(now);
            true
        })?;
        if count.attachments != 0 {
            return Ok(Fate::Kept);
        }
        if count.is_unsure || count.expects_child {
            return Ok(Fate::Undecided);
        }
        if !segment.is_removed() && segment.creator.is_alive(&observer, now)? {
            return Ok(Fate::Kept);
        }
        let _ = self.remove(call)?;
        call.free_list(self.held(), &self.holdings, Holding::next)?;
        self.destroy(call).map(|()| Fate::Destroyed)
    }

    /// The file goes before the record does, so a kill cannot strand it.
    fn destroy(&self, call: &mut Call<'n>) -> Attempt<()> {
        let (common, backing) = (Common::of(call.view), &self.segment.backing);
        if backing.erase(call.view) && self.unregister(call, |tx| common.keep(tx, backing))? {
            return Ok(());
        }
        if !backing.delete(call.view) {
            // Whoever begins again after a kill must not keep a leftover as a spare.
            backing.stop_tracking(call, self.held())?;
            match common.leave_over(call, backing) {
                // Then the file stays until the namespace goes.
                Err(Failure::NoRoom) => {}
                result => result?,
            }
        }
        self.unregister(call, |_| Ok(true)).map(drop)
    }

    /// Takes the segment out of the registry, if `dispose` says that it has dealt with the file.
    fn unregister(
        &self,
        call: &mut Call<'n>,
        dispose: impl FnOnce(&Transaction) -> Attempt<bool>,
    ) -> Attempt<bool> {
        let (segment, common) = (self.segment, Common::of(call.view));
        let registry: Locked<Segment> = Segment::registry(call.view).lock(call)?;
        let tx = call.begin(registry.held());
        if !dispose(&tx)? {
            return Ok(false);
        }
        common.account(&tx, segment.backing.site(), -1)?;
        common.unlist_removed(&tx, segment)?;
        let _ = registry.remove(tx, segment)?.then(|| registry.finish_removal(call));
        Ok(true)
    }
}

/// Checks the next `count` removed segments. One that is locked is passed over.
#[inline]
pub fn check_removed(call: &mut Call, count: usize, accuracy: Accuracy) -> Attempt<()> {
    let common = Common::of(call.view);
    if common.removed.get().is_none() && common.leftovers.get().is_none() {
        return Ok(());
    }
    match call.briefly(|call| check_next_removed(call, count, accuracy)) {
        Err(Failure::Damaged) => Err(Failure::Damaged),
        _ => Ok(()),
    }
}

#[inline(never)]
fn check_next_removed(call: &mut Call, count: usize, accuracy: Accuracy) -> Attempt<()> {
    /// When this process last left a leftover that it could not reach.
    static GAVE_UP: AtomicU64 = AtomicU64::new(0);
    let (view, common, now) = (call.view, Common::of(call.view), Tick::now());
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
        let is_held = match segment.witness.load() {
            ThreadId::NOBODY => false,
            ThreadId::SOMEBODY => accuracy == Accuracy::Quick && segment.witnessed.load() == now,
            witness => call.observer.running(witness, now)?.is_some(),
        };
        if is_held || check_one(call, segment, now)? != Fate::Destroyed {
            start = start.or(Some(segment));
        }
    }
    if common.leftovers.get().is_some() && GAVE_UP.load(Relaxed) != now.pack() {
        common.delete_leftovers(call)?;
        GAVE_UP.store(common.leftovers.get().map_or(0, |_| now.pack()), Relaxed);
    }
    Ok(())
}

fn check_one<'n>(call: &mut Call<'n>, segment: &'n Segment, now: Tick) -> Attempt<Fate> {
    match LockedSegment::lock(call, segment, |_| true) {
        Ok(locked) => locked.map_or(Ok(Fate::Destroyed), |locked| locked.destroy_if_unused(call)),
        // A stopped holder of the lock must not delay every call.
        Err(Failure::Busy) => {
            segment.witness.store(ThreadId::SOMEBODY);
            segment.witnessed.store(now);
            Ok(Fate::Undecided)
        }
        Err(failure) => Err(failure),
    }
}

/// Visits every segment that still exists, with its lock released and its attach count. Returns
/// false if it had to leave out one whose count is about to be known.
pub fn visit_all<'n>(
    call: &mut Call<'n>,
    mut visit: impl FnMut(&Call<'n>, &'n Segment, Id, u64) -> Attempt<()>,
) -> Attempt<bool> {
    let (registry, mut is_whole) = (Segment::registry(call.view), true);
    registry.repair(call)?;
    for found in registry.iter(call.view) {
        let (segment, id) = found?;
        let Some(locked) = LockedSegment::lock(call, segment, |it| it == id)? else { continue };
        let (count, fate) =
            (locked.count_attachments(call, Accuracy::Exact)?, locked.destroy_if_unused(call)?);
        drop(locked);
        match fate {
            Fate::Destroyed => {}
            Fate::Kept if !count.is_unsure => visit(call, segment, id, count.attachments)?,
            Fate::Kept | Fate::Undecided => is_whole = false,
        }
    }
    Ok(is_whole)
}

/// Clears up after the dead in every segment.
pub fn sweep(call: &mut Call) -> Attempt<()> {
    visit_all(call, |_, _, _, _| Ok(()))?;
    check_removed(call, 0, Accuracy::Quick)
}

//! A set's shared state. The set's lock guards all of it, except as [`Header`] says.

use super::adjustments::Adjustments;
use super::operation::Interval;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, View, shared};
use crate::process::ProcessId;
use crate::registry::{Header, Id, Object};
use crate::sys::process::Pid;
use crate::transaction::{Guard, Held, Lock, Transaction, provide};
use crate::wait::WaitQueue;
use crate::{Attempt, Failure::Damaged};

/// Sets this small need no block of their own.
const INLINE: usize = 3;

/// The bits of [`Body::duties`]. A change that may let a sleeper proceed sets the first in its own
/// transaction, so the next call knows when the waker has been killed.
pub const WAKE_UPS: u32 = 1;
/// The adjustments of a dead process are only partly applied, which no sleeper may see.
pub const UNDO: u32 = 2;
/// [`SetActivity::pending_const`] may have sleepers, whom Linux tries again at every new zero.
pub const ZERO_ARRAYS: u32 = 4;

shared! {
    pub struct Semaphore {
        pub value: Field<i32>,
        /// This is null until somebody first waits for the semaphore or uses `SEM_UNDO` on it.
        pub activity: Link<Activity>,
        pub pid: Field<Pid>,
    }
}

shared! {
    /// The sleepers and the adjustments of one semaphore.
    pub struct Activity {
        /// While the value stays in this interval, every sleeper that alters something fares as it
        /// did when it was last tried.
        pub quiet: Atomic<Interval>,
        /// The sleepers that alter this semaphore and name no other, unless it is merged.
        pub pending_alter: WaitQueue,
        /// The sleepers with one operation, which waits for this semaphore to be zero.
        pub pending_const: WaitQueue,
        /// Whether a sleeper names this semaphore together with another. All who alter it are then in
        /// the set's queue, so that they keep their order.
        pub is_merged: Field<bool>,
        pub adjustments: Adjustments,
        pub number: Field<u32>,
        next: Link<Activity>,
        next_merged: Link<Activity>,
        /// The lock's holder builds the next value of `quiet` here.
        pub next_quiet: Atomic<Interval>,
        /// The lock's holder adds up the operations of one call here.
        pub sum: Atomic<i32>,
    }
}

shared! {
    pub struct SetActivity {
        /// The sleepers that alter a merged semaphore.
        pub pending_alter: WaitQueue,
        /// The sleepers with several operations, which all wait for zero.
        pub pending_const: WaitQueue,
        pub all: Link<Activity>,
        pub merged: Link<Activity>,
    }
}

shared! {
    pub struct Body {
        pub operated: Field<i64>,
        /// These two never change while the set exists.
        pub count: Field<u32>,
        pub array: Link<Semaphore>,
        /// This is null until some semaphore has an [`Activity`].
        pub activity: Link<SetActivity>,
        /// What a call must attend to besides its own semaphores. It is nearly always zero.
        pub duties: Field<u32>,
        inline: [Semaphore; INLINE],
    }
}

shared! {
    #[repr(align(128))]
    pub struct Set {
        pub header: Header,
        pub body: Lock<Body>,
    }
}

pub struct LockedSet<'a> {
    pub body: Guard<'a, Body>,
    pub semaphores: &'a [Semaphore],
}

impl Activity {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    pub fn next_merged(&self) -> &Link<Self> {
        &self.next_merged
    }

    /// The amount of the adjustment of `owner`, provided that no other process's death could matter.
    #[inline(always)]
    pub fn amount_if_alone(&self, owner: ProcessId) -> Option<i32> {
        if self.is_merged.get() { None } else { self.adjustments.sole_amount(owner) }
    }

    /// Whether it has neither a sleeper nor an adjustment.
    pub fn is_idle(&self) -> bool {
        self.amount_if_alone(ProcessId::NOBODY) == Some(0)
            && self.pending_alter.is_empty()
            && self.pending_const.is_empty()
    }

    /// Whether a sleeper may have to be tried again once the semaphore has this value.
    #[inline(always)]
    pub fn is_concerned_by(&self, value: i32) -> bool {
        !self.quiet.load().contains(value) || (value == 0 && !self.pending_const.is_empty())
    }
}

impl Body {
    #[inline(always)]
    pub fn semaphores<'a>(&'a self, view: View<'a>) -> Attempt<&'a [Semaphore]> {
        let count = self.count.get();
        match self.inline.get(..count as usize) {
            Some(inline) => Ok(inline),
            None => view.array(&self.array, count),
        }
    }

    /// The activity of every semaphore that has one.
    pub fn activities<'n>(
        &self,
        view: View<'n>,
    ) -> impl Iterator<Item = Attempt<&'n Activity>> + use<'n> {
        let set = view.follow(&self.activity);
        let all = set.ok().flatten().map(|set| view.walk(&set.all, Activity::next));
        set.err().map(Err).into_iter().chain(all.into_iter().flatten())
    }

    /// Frees the activities that `is_unwanted`, and tells any sleeper there that the set has gone.
    pub fn free_activities(
        &self,
        call: &mut Call,
        held: Held,
        is_unwanted: fn(&Activity) -> bool,
    ) -> Attempt<()> {
        let Some(set) = call.view.follow(&self.activity)? else { return Ok(()) };
        let (semaphores, mut link) = (self.semaphores(call.view)?, &set.all);
        for activity in self.activities(call.view) {
            let activity = activity?;
            if !is_unwanted(activity) {
                link = &activity.next;
                continue;
            }
            activity.pending_alter.dismantle(call, held)?;
            activity.pending_const.dismantle(call, held)?;
            let mut tx = call.begin(held);
            tx.set(link, activity.next.get())?;
            tx.set(&semaphores.get(activity.number.get() as usize).ok_or(Damaged)?.activity, None)?;
            tx.free(activity.adjustments.array.get())?;
            tx.free(tx.view().link(activity))?;
            tx.commit();
        }
        Ok(())
    }

    /// Every wait queue of the set.
    pub fn queues<'n>(
        &self,
        view: View<'n>,
    ) -> impl Iterator<Item = Attempt<&'n WaitQueue>> + use<'n> {
        let set = view.follow(&self.activity).ok().flatten();
        let shared =
            set.into_iter().flat_map(|set| [Ok(&set.pending_alter), Ok(&set.pending_const)]);
        let own = |it: Attempt<&'n Activity>| {
            [it.map(|it| &it.pending_alter), it.map(|it| &it.pending_const)]
        };
        shared.chain(self.activities(view).flat_map(own))
    }
}

impl Set {
    #[inline(always)]
    pub fn lock<'a, 'n: 'a>(&'a self, call: &Call<'n>, id: Id) -> Attempt<LockedSet<'a>> {
        let body = self.body.lock(call)?;
        self.header.confirm(id)?;
        Ok(LockedSet { body, semaphores: self.body.unlocked().semaphores(call.view)? })
    }

    /// The same if the lock is free and all is well.
    #[inline(always)]
    pub fn try_lock<'a, 'n: 'a>(&'a self, call: &Call<'n>, id: Id) -> Option<LockedSet<'a>> {
        let body = self.body.try_lock(call)?;
        self.header.confirm(id).ok()?;
        Some(LockedSet { body, semaphores: self.body.unlocked().semaphores(call.view).ok()? })
    }

    pub(super) fn initialise(&self, tx: &mut Transaction, count: u32) -> Attempt<()> {
        let body = self.body.unlocked();
        if count as usize > INLINE {
            let array = tx.allocate_zeroed(count as usize)?;
            tx.set(&body.array, Some(array))?;
        }
        tx.initialise(&body.count, count);
        tx.initialise(&body.operated, 0);
        tx.initialise(&body.duties, 0);
        for semaphore in &body.inline {
            tx.initialise(&semaphore.value, 0);
            tx.initialise(&semaphore.pid, Pid::default());
            tx.initialise(&semaphore.activity, None);
        }
        Ok(())
    }
}

impl<'a> LockedSet<'a> {
    #[inline(always)]
    pub fn held(&self) -> Held<'_> {
        self.body.held()
    }

    /// A semaphore whose number has been checked before.
    #[inline(always)]
    pub fn semaphore(&self, number: impl Into<u32>) -> Attempt<&'a Semaphore> {
        self.semaphores.get(number.into() as usize).ok_or(Damaged)
    }

    pub fn value_of(&self, activity: &Activity) -> Attempt<i32> {
        Ok(self.semaphore(activity.number.get())?.value.get())
    }

    /// The activities of those of the semaphores `numbers` that have one.
    pub fn activities_of<'n, I: Iterator<Item = u32>>(
        &self,
        view: View<'n>,
        numbers: I,
    ) -> impl Iterator<Item = Attempt<&'n Activity>> + use<'_, 'a, 'n, I> {
        numbers.filter_map(move |number| {
            self.semaphore(number).and_then(|it| view.follow(&it.activity)).transpose()
        })
    }

    /// The semaphore's activity, which is added if need be.
    pub fn provide_activity<'n>(&self, call: &mut Call<'n>, number: u32) -> Attempt<&'n Activity> {
        let link = &self.semaphore(number)?.activity;
        if let Some(activity) = call.view.follow(link)? {
            return Ok(activity);
        }
        let set: &SetActivity = provide(call, &self.body.activity)?;
        let mut tx = call.begin(self.held());
        let activity: &Activity = tx.allocate()?;
        tx.initialise(&activity.number, number);
        tx.push(&set.all, Activity::next, activity)?;
        tx.set(link, tx.view().link(activity))?;
        tx.commit();
        Ok(activity)
    }

    /// Sets the bits `added` of the duties and clears the bits `removed`.
    pub fn change_duties(&self, call: &mut Call, added: u32, removed: u32) -> Attempt<()> {
        let change = self.body.duties.change(|duties| duties & !removed | added);
        call.begin(self.held()).publish([change]).map(drop)
    }
}

impl Object for Set {
    const AREA: Area = Area::Sets;

    #[inline(always)]
    fn header(&self) -> &Header {
        &self.header
    }

    fn weight(&self) -> u64 {
        self.body.unlocked().count.get().into()
    }

    fn dismantle(&self, call: &mut Call, held: Held) -> Attempt<()> {
        let body = self.body.unlocked();
        if let Some(set) = call.view.follow(&body.activity)? {
            set.pending_alter.dismantle(call, held)?;
            set.pending_const.dismantle(call, held)?;
            body.free_activities(call, held, |_| true)?;
        }
        let mut tx = call.begin(held);
        tx.free_link(&body.activity)?;
        tx.free_link(&body.array)?;
        tx.commit();
        Ok(())
    }
}

//! A set's shared state.

use super::operation::Width;
use super::undo::Adjustment;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, View, shared};
use crate::registry::{Header, Id, Object};
use crate::sys::process::Pid;
use crate::sys::time::Nanoseconds;
use crate::transaction::{Guard, Held, Lock, Transaction};
use crate::waiting::{Sleepers, Waiter};
use crate::{Attempt, Failure::Damaged};

pub const SEMVMX: i32 = 32767;

/// Sets this small need no block of their own.
const INLINE: usize = 2;

shared! {
    pub struct Semaphore {
        pub value: Field<i32>,
        pub adjustments: Link<Adjustment>,
        pub pid: Field<Pid>,
        /// Null until somebody first waits for this semaphore.
        pub waits: Link<Waits>,
    }
}

shared! {
    /// The sleepers whose operations all name one semaphore.
    pub struct Waits {
        /// No later than the time at which one of its sleepers is due, spanning ones included.
        pub due: Atomic<Nanoseconds>,
        pub number: Field<u32>,
        next: Link<Waits>,
        /// No lower than that of any sleeper who names this semaphore.
        pub widest: Atomic<Width>,
        /// Those with a single decrement, none of whom can proceed while the value is zero.
        pub takers: Sleepers,
        pub others: Sleepers,
    }
}

shared! {
    pub struct SetWaits {
        /// The sleepers whose operations name several semaphores.
        pub spanning: Sleepers,
        pub arrivals: Atomic<u64>,
        /// Set while a dead process's adjustments are only partly applied.
        pub is_undoing: Field<bool>,
        pub first: Link<Waits>,
    }
}

shared! {
    pub struct Body {
        pub operated: Field<i64>,
        /// These two never change while the set exists.
        pub count: Field<u32>,
        pub array: Link<Semaphore>,
        /// Null until somebody first waits.
        pub waits: Link<SetWaits>,
        /// The adjustments of all its semaphores.
        pub adjustments: Link<Adjustment>,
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

impl Waits {
    /// The value of `due` while nobody waits.
    pub const NEVER: Nanoseconds = Nanoseconds::MAX;

    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    /// Whether a spanning sleeper may name this semaphore.
    pub fn is_spanned(&self) -> bool {
        self.widest.load() == Width::Spanning
    }

    /// Whether a call on this semaphore must look at the sleepers.
    #[inline(always)]
    pub fn is_anybody_due(&self, now: impl FnOnce() -> Nanoseconds) -> bool {
        let due = self.due.load();
        due != Self::NEVER && !Waiter::is_ahead(due, now)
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

    pub fn all_waits<'n>(
        &self,
        view: View<'n>,
    ) -> impl Iterator<Item = Attempt<&'n Waits>> + use<'n> {
        let set = view.follow(&self.waits);
        let all = set.ok().flatten().map(|set| view.walk(&set.first, Waits::next));
        set.err().map(Err).into_iter().chain(all.into_iter().flatten())
    }

    /// Every list of sleepers.
    pub fn lists<'n>(
        &self,
        view: View<'n>,
    ) -> impl Iterator<Item = Attempt<&'n Sleepers>> + use<'n> {
        let spanning = view.follow(&self.waits).transpose().map(|set| Ok(&set?.spanning));
        let own = self
            .all_waits(view)
            .flat_map(|waits| [waits.map(|it| &it.takers), waits.map(|it| &it.others)]);
        spanning.into_iter().chain(own)
    }
}

impl Set {
    #[inline(always)]
    pub fn lock<'a, 'n: 'a>(&'a self, call: &Call<'n>, id: Id) -> Attempt<LockedSet<'a>> {
        let body = self.body.lock(call)?;
        self.header.confirm(id)?;
        Ok(LockedSet { body, semaphores: self.body.unlocked().semaphores(call.view)? })
    }

    pub(super) fn initialise(&self, tx: &mut Transaction, count: u32) -> Attempt<()> {
        let body = self.body.unlocked();
        if count as usize > INLINE {
            let array = tx.allocate_zeroed(count as usize)?;
            tx.set(&body.array, Some(array))?;
        }
        tx.initialise(&body.count, count);
        tx.initialise(&body.operated, 0);
        for semaphore in &body.inline {
            tx.initialise(&semaphore.value, 0);
            tx.initialise(&semaphore.pid, Pid::default());
            tx.initialise(&semaphore.adjustments, None);
            tx.initialise(&semaphore.waits, None);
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
        for list in body.lists(call.view) {
            list?.dismantle(call, held)?;
        }
        if let Some(waits) = call.view.follow(&body.waits)? {
            call.free_list(held, &waits.first, Waits::next)?;
        }
        call.free_list(held, &body.adjustments, Adjustment::next_in_set)?;
        let mut tx = call.begin(held);
        tx.free_link(&body.waits)?;
        tx.free_link(&body.array)?;
        tx.commit();
        Ok(())
    }
}

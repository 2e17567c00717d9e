//! A set's shared state.

use super::undo::Adjustment;
use crate::namespace::{Caller, Field, Guard, Link, Lock, Outcome, Sleepers, View, shared, word};
use crate::registry::{Id, Identity, Kind, Object};
use crate::{DAMAGED, Errno, Result};

pub const SEMVMX: i32 = 32767;

/// Sets this small need no block of their own.
const INLINE: usize = 3;

shared! {
    pub struct Semaphore {
        pub value: Field<i32>,
        pub pid: Field<i32>,
        pub adjustments: Link<Adjustment>,
    }
}

/// What has happened that the sleepers have not been checked against.
#[derive(Clone, Copy, PartialEq)]
pub enum News {
    Nothing,
    /// An operation has changed values.
    Altered,
    /// An operation has changed values and left one of its semaphores at zero.
    Zeroed,
    /// Any value may have changed, and a dead process's adjustments may be only partly applied.
    Anything,
}

word!(News as AtomicU32, |news| news as u64, |bits| {
    [News::Nothing, News::Altered, News::Zeroed, News::Anything][bits as usize % 4]
});

shared! {
    pub struct Body {
        pub operated: Field<i64>,
        /// These two never change while the set exists.
        pub count: Field<u32>,
        pub array: Link<Semaphore>,
        pub sleepers: Sleepers,
        pub news: Field<News>,
        /// The adjustments of all its semaphores.
        pub adjustments: Link<Adjustment>,
        inline: [Semaphore; INLINE],
    }
}

shared! {
    #[repr(align(128))]
    pub struct Set {
        pub identity: Identity,
        pub body: Lock<Body>,
    }
}

/// A set with its lock held.
pub struct LockedSet<'a> {
    pub caller: &'a Caller<'a>,
    pub body: Guard<'a, Body>,
    pub semaphores: &'a [Semaphore],
}

impl Body {
    #[inline(always)]
    pub fn semaphores<'a>(&'a self, view: &View<'a>) -> Result<&'a [Semaphore]> {
        let count = self.count.get();
        self.inline.get(..count as usize).map_or_else(|| view.array(&self.array, count), Ok)
    }
}

impl Set {
    #[inline(always)]
    pub fn open<'a>(&'a self, caller: &'a Caller<'a>, id: Id) -> Result<LockedSet<'a>> {
        let body = self.body.lock(caller)?;
        self.identity.confirm(id)?;
        Ok(LockedSet { caller, body, semaphores: self.body.peek().semaphores(caller)? })
    }

    pub(super) fn initialise(&self, caller: &Caller, count: u32) -> Result<()> {
        let body = self.body.peek();
        if count as usize > INLINE {
            body.array.set(caller, Some(caller.allocate_zeroed(count as usize)?));
        }
        body.count.put(count);
        body.operated.put(0);
        body.news.put(News::Nothing);
        for semaphore in &body.inline {
            semaphore.value.put(0);
            semaphore.pid.put(0);
            semaphore.adjustments.put(None);
        }
        Ok(())
    }
}

impl<'a> LockedSet<'a> {
    /// A semaphore whose number has been checked before.
    #[inline(always)]
    pub fn semaphore(&self, number: impl Into<u32>) -> Result<&'a Semaphore> {
        self.semaphores.get(number.into() as usize).ok_or(DAMAGED)
    }

    /// Records, within the transaction, that the sleepers must be looked at after it.
    #[inline(always)]
    pub fn announce(&self, news: impl FnOnce() -> News) {
        if !self.body.sleepers.is_empty() {
            self.body.news.set(self.caller, news());
        }
    }
}

impl Object for Set {
    const KIND: Kind = Kind::Set;

    #[inline(always)]
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn weight(&self) -> u64 {
        self.body.peek().count.get().into()
    }

    fn dismantle(&self, caller: &Caller) -> Result<()> {
        let body = self.body.peek();
        body.sleepers.wake_all(caller, Outcome::Failed(Errno::IDRM))?;
        body.sleepers.dismantle(caller)?;
        caller.free_list(&body.adjustments, Adjustment::next_in_set)?;
        caller.free_link(&body.array)
    }
}

//! The registry: one table of objects by ID and key, used by all three mechanisms.
//!
//! Objects live in the table's own slots, which are never freed. So a look-up by ID needs no lock:
//! it finds the slot, takes the object's lock, and confirms that the ID is still there. Other
//! reads go without the registry's lock too, and are checked against its version.
//!
//! Creation commits by publishing the ID. Removal commits by clearing it, and leaves the slot
//! marked as dying until its sleepers are woken and its memory freed. If the remover is killed,
//! the next holder of the lock finishes that.

mod audit;
mod counters;
mod identity;
mod ids;
mod index_set;
mod keys;
mod limits;

pub use audit::Audit;
pub use counters::Totals;
pub use identity::{Access, Identity};
use ids::IdAllocator;
pub use ids::{Id, Index, Numbering};
use index_set::IndexSet;
pub use keys::Key;
use keys::Keys;
pub use limits::{Limit, Limits};

use crate::namespace::{Caller, Field, Guard, Lock, Offset, Paged, RawLock, Shared, View, shared};
use crate::{DAMAGED, Errno, Result};
use crossbeam::utils::CachePadded;

pub enum Kind {
    Queue,
    Set,
    Segment,
}

/// A queue, a set or a segment. It starts with its identity and fills whole granules.
pub trait Object: Shared + 'static {
    const KIND: Kind;

    fn identity(&self) -> &Identity;

    /// Wakes the sleepers of a removed object and frees all that it owns, leaving the slot fit for
    /// reuse. It commits as it goes, and may be repeated after a kill. Nobody else looks past a
    /// cleared ID, so it needs none of the object's locks.
    fn dismantle(&self, caller: &Caller) -> Result<()>;

    /// What the object adds to its registry's total: semaphores, or pages.
    fn weight(&self) -> u64 {
        0
    }
}

shared! {
    struct Counts {
        /// Odd while the lock is held, or if its holder died.
        version: Field<u32>,
        live: Field<u32>,
        weight: Field<u64>,
        dying: Field<Option<Index>>,
        ids: IdAllocator,
    }
}

shared! {
    pub struct Registry<T> {
        counts: CachePadded<Lock<Counts>>,
        slots: Paged<T>,
        used: IndexSet,
        keys: Keys,
    }
}

/// How a control call names an object.
#[derive(Clone, Copy)]
pub enum Lookup {
    /// `IPC_STAT`.
    Id(Id),
    /// `*_STAT` and `*_STAT_ANY`, which ignore the sequence and differ in the access they need.
    Index(Id, Access),
}

impl Lookup {
    pub fn access(self) -> Access {
        if let Self::Index(_, access) = self { access } else { Access::READ }
    }

    /// What the call returns on success.
    pub fn result(self, id: Id) -> i32 {
        if let Self::Index(..) = self { id.0 } else { 0 }
    }
}

pub struct Census {
    pub live: u32,
    pub weight: u64,
    /// The highest used index, or zero.
    pub highest: i32,
}

impl<T: Object> Registry<T> {
    /// The object in a slot, with the ID that it had a moment ago.
    #[inline(always)]
    fn at<'n>(&self, view: &View<'n>, index: Index) -> Result<Option<(&'n T, Id)>> {
        let object = self.slots.get(view, index.0)?;
        Ok(object.and_then(|object| Some((object, object.identity().id.get()?))))
    }

    /// A cached slot spares the way through the table. It cannot mislead, as a slot shows its own ID.
    #[inline(always)]
    pub fn find<'n>(&self, caller: &Caller<'n>, id: Id) -> Result<&'n T> {
        let cached_slots = &caller.cached_slots[T::KIND as usize];
        let cached_slot = &cached_slots[id.0 as usize % cached_slots.len()];
        if let Some(slot) = cached_slot.get() {
            let object: &T = caller.get(slot.cast())?;
            if object.identity().id.get() == Some(id) {
                return Ok(object);
            }
        }
        let object = self.find_in_table(caller, id)?;
        cached_slot.set(caller.link(object).map(Offset::cast));
        Ok(object)
    }

    #[cold]
    #[inline(never)]
    fn find_in_table<'n>(&self, view: &View<'n>, id: Id) -> Result<&'n T> {
        match self.at(view, Numbering::of(view).index(id))? {
            Some((object, present)) if present == id => Ok(object),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn look_up<'n>(&self, view: &View<'n>, lookup: Lookup) -> Result<(&'n T, Id)> {
        match lookup {
            Lookup::Id(id) => Ok((self.find_in_table(view, id)?, id)),
            Lookup::Index(id, _) => {
                self.at(view, Numbering::of(view).index(id))?.ok_or(Errno::INVAL)
            }
        }
    }

    /// Every object, by rising index. One that is created or removed meanwhile may be left out.
    pub fn iter<'n>(&self, view: &View<'n>) -> impl Iterator<Item = Result<(&'n T, Id)>> {
        let mut from = Index(0);
        let mut step = move || {
            while let Some(index) = self.used.next_used(view, from)? {
                from = Index(index.0 + 1);
                if let found @ Some(_) = self.at(view, index)? {
                    return Ok(found);
                }
            }
            Ok(None)
        };
        core::iter::from_fn(move || step().transpose())
    }

    /// The result of `read`, unless the registry was being changed meanwhile.
    #[inline(always)]
    fn without_lock<R>(&self, read: impl FnOnce() -> R) -> Option<R> {
        let version = &self.counts.peek().version;
        let before = version.get();
        before.is_multiple_of(2).then(read).filter(|_| version.get() == before)
    }

    /// Takes back what a killed creator or remover left, which [`Registry::iter`] would show.
    pub fn repair(&self, caller: &Caller) -> Result<()> {
        self.without_lock(|| Ok(())).unwrap_or_else(|| self.lock(caller).map(drop))
    }

    pub fn census(&self, caller: &Caller) -> Result<Census> {
        self.without_lock(|| self.count(caller)).unwrap_or_else(|| self.lock(caller)?.census())
    }

    fn count(&self, view: &View) -> Result<Census> {
        let (counts, highest) = (self.counts.peek(), self.used.highest(view)?);
        let highest = highest.map_or(0, |index| index.0 as i32);
        Ok(Census { live: counts.live.get(), weight: counts.weight.get(), highest })
    }

    /// The answer of a get call that creates nothing, or `None` if it must create.
    #[inline(always)]
    fn existing(
        &self,
        caller: &Caller,
        key: Key,
        flags: i32,
        fits: impl Fn(&T) -> bool,
    ) -> Result<Option<Id>> {
        const EXCLUSIVELY: i32 = libc::IPC_CREAT | libc::IPC_EXCL;
        if key == Key::PRIVATE {
            return Ok(None);
        }
        let Some(identity) = self.keys.find(caller, key)? else {
            return if flags & libc::IPC_CREAT == 0 { Err(Errno::NOENT) } else { Ok(None) };
        };
        if flags & EXCLUSIVELY == EXCLUSIVELY {
            return Err(Errno::EXIST);
        }
        if !fits(caller.at(caller.position(identity))?) {
            return Err(Errno::INVAL);
        }
        identity.check(caller, Access::requested_by(flags))?;
        identity.id.get().ok_or(DAMAGED).map(Some)
    }

    /// A get call. `fits` says whether an existing object is large enough.
    #[inline(always)]
    pub fn get(
        &self,
        caller: &Caller,
        key: Key,
        flags: i32,
        fits: impl Fn(&T) -> bool,
        create: impl FnOnce(&Locked<T>) -> Result<Id>,
    ) -> Result<Id> {
        match self
            .without_lock(|| self.existing(caller, key, flags, &fits))
            .and_then(Result::transpose)
        {
            Some(answer) => answer,
            None => self.lock(caller)?.get(key, flags, fits, create),
        }
    }

    pub fn lock<'a>(&'a self, caller: &'a Caller<'a>) -> Result<Locked<'a, T>> {
        let counts = self.counts.lock(caller)?;
        counts.version.put(counts.version.get() | 1);
        let locked = Locked { registry: self, counts, caller };
        locked.finish_removal()?;
        Ok(locked)
    }

    pub fn raw_lock(&self) -> &RawLock {
        &self.counts.raw
    }
}

/// A registry with its lock held.
pub struct Locked<'a, T> {
    registry: &'a Registry<T>,
    counts: Guard<'a, Counts>,
    caller: &'a Caller<'a>,
}

impl<T> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.caller.roll_back();
        self.counts.version.put(self.counts.version.get().wrapping_add(1));
    }
}

impl<T: Object> Locked<'_, T> {
    pub fn census(&self) -> Result<Census> {
        self.registry.count(self.caller)
    }

    pub fn weight(&self) -> u64 {
        self.counts.weight.get()
    }

    pub fn requested_id(&self) -> &Field<Option<Id>> {
        &self.counts.ids.requested
    }

    #[inline(never)]
    pub fn get(
        &self,
        key: Key,
        flags: i32,
        fits: impl Fn(&T) -> bool,
        create: impl FnOnce(&Self) -> Result<Id>,
    ) -> Result<Id> {
        self.registry.existing(self.caller, key, flags, fits)?.map_or_else(|| create(self), Ok)
    }

    /// Adds an object, if there are fewer than `limit`. `fill` prepares the vacant slot.
    pub fn create(
        &self,
        key: Key,
        flags: i32,
        limit: i64,
        fill: impl FnOnce(&T) -> Result<()>,
    ) -> Result<Id> {
        let Self { registry, counts, caller } = self;
        let (numbering, live) = (Numbering::of(caller), counts.live.get());
        if i64::from(live) >= limit || live >= numbering.table_size() {
            return Err(Errno::NOSPC);
        }
        let Some(id) = counts.ids.peek(caller, &registry.used, live)? else {
            counts.ids.requested.set(caller, None);
            caller.commit();
            return Err(Errno::NOSPC);
        };
        let index = numbering.index(id);
        let object = registry.slots.provide(caller, index.0)?;
        let identity = object.identity();
        if identity.id.get().is_some() {
            return Err(DAMAGED);
        }
        registry.used.provide(caller, index)?;
        if key != Key::PRIVATE {
            registry.keys.provide(caller)?;
        }

        identity.initialise(caller, key, flags);
        fill(object)?;
        if key != Key::PRIVATE {
            registry.keys.insert(caller, identity)?;
        }
        registry.used.mark(caller, index, true)?;
        counts.ids.take(caller, id);
        counts.live.set(caller, live + 1);
        counts.weight.set(caller, counts.weight.get() + object.weight());
        identity.id.publish(caller, Some(id));
        Ok(id)
    }

    /// Frees the object's key, and leaves it reachable by ID.
    pub fn make_private(&self, object: &T) -> Result<()> {
        self.registry.keys.remove(self.caller, object.identity())
    }

    /// Removes an object whose own locks the caller holds. Commits.
    pub fn remove(&self, object: &T) -> Result<()> {
        let Self { registry, counts, caller } = self;
        let index = Numbering::of(caller).index(object.identity().id.get().ok_or(DAMAGED)?);
        if counts.dying.get().is_some() {
            return Err(crate::RESTART);
        }
        self.make_private(object)?;
        registry.used.mark(caller, index, false)?;
        counts.live.set(caller, counts.live.get() - 1);
        counts.weight.set(caller, counts.weight.get() - object.weight());
        counts.dying.set(caller, Some(index));
        object.identity().id.publish(caller, None);
        // The removal has happened. If this is interrupted, the next holder of the lock resumes it.
        let _ = self.finish_removal();
        Ok(())
    }

    fn finish_removal(&self) -> Result<()> {
        if let Some(index) = self.counts.dying.get() {
            self.registry
                .slots
                .get(self.caller, index.0)?
                .ok_or(DAMAGED)?
                .dismantle(self.caller)?;
            self.counts.dying.set(self.caller, None);
            self.caller.commit();
        }
        Ok(())
    }
}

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
mod header;
mod ids;
mod index_set;
mod keys;
mod publish;
mod restore;

pub use crate::namespace::{Limit, Limits};
pub use audit::Audit;
pub use counters::Totals;
pub use header::{Access, Header};
use ids::IdAllocator;
pub use ids::{Id, Index, Numbering};
use index_set::IndexSet;
pub use keys::Key;
use keys::Keys;
pub use restore::{SavedHeader, SavedIds};

use crate::caller::{Call, Caller};
use crate::journal::Field;
use crate::memory::{Area, Atomic, Line, Offset, Root, Shared, View, shared};
use crate::transaction::{Guard, Held, Lock, Paged, RawLock, Transaction};
use crate::{Attempt, Done, Errno, Failure::Damaged, refuse};

/// A queue, a set or a segment. It starts with its header and fills whole granules.
pub trait Object: Shared + 'static {
    /// Where its registry is.
    const AREA: Area;

    fn header(&self) -> &Header;

    /// Wakes the sleepers of a removed object and frees all that it owns, leaving the slot fit for
    /// reuse. It may be repeated after a kill. Nobody else looks past a cleared ID, so it needs
    /// only the registry's lock.
    fn dismantle(&self, call: &mut Call, held: Held) -> Attempt<()>;

    /// What the object adds to its registry's total: semaphores, or pages.
    fn weight(&self) -> u64 {
        0
    }

    #[inline(always)]
    fn registry(view: View<'_>) -> &Registry<Self>
    where
        Self: Sized,
    {
        view.root()
    }
}

impl<T: Object> Root for Registry<T> {
    const AREA: Area = T::AREA;
}

shared! {
    struct Counts {
        /// Odd while the lock is held, or if its holder died.
        version: Atomic<u32>,
        live: Field<u32>,
        weight: Field<u64>,
        dying: Field<Option<Index>>,
        ids: IdAllocator,
    }
}

shared! {
    pub struct Registry<T> {
        counts: Line<Lock<Counts>>,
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
    fn at<'n>(&self, view: View<'n>, index: Index) -> Attempt<Option<(&'n T, Id)>> {
        let object = self.slots.get(view, index.0)?;
        Ok(object.and_then(|object| Some((object, object.header().id.get()?))))
    }

    /// Remembering where an object was spares the way through the table. It cannot mislead, as a
    /// slot shows its own ID.
    #[inline(always)]
    pub fn find<'n>(&self, caller: &Caller<'n>, id: Id) -> Attempt<&'n T> {
        let recent = &caller.recent[T::AREA as usize - Area::Queues as usize];
        let recent = &recent[id.0 as usize % recent.len()];
        if let Some(slot) = recent.get() {
            let object: &T = caller.view.get(slot.cast())?;
            if object.header().id.get() == Some(id) {
                return Ok(object);
            }
        }
        let object = self.find_in_table(caller.view, id)?;
        recent.set(caller.view.link(object).map(Offset::cast));
        Ok(object)
    }

    /// The slot in which the caller last found an ID like `id`. It may hold another by now.
    #[inline(always)]
    pub fn recent<'n>(&self, caller: &Caller<'n>, id: Id) -> Option<&'n T> {
        let recent = &caller.recent[T::AREA as usize - Area::Queues as usize];
        caller.view.get(recent[id.0 as usize % recent.len()].get()?.cast()).ok()
    }

    #[cold]
    #[inline(never)]
    fn find_in_table<'n>(&self, view: View<'n>, id: Id) -> Attempt<&'n T> {
        match self.at(view, Numbering::of(view).index(id))? {
            Some((object, present)) if present == id => Ok(object),
            _ => refuse(Errno::INVAL),
        }
    }

    pub fn look_up<'n>(&self, view: View<'n>, lookup: Lookup) -> Attempt<(&'n T, Id)> {
        match lookup {
            Lookup::Id(id) => Ok((self.find_in_table(view, id)?, id)),
            Lookup::Index(id, _) => {
                self.at(view, Numbering::of(view).index(id))?.ok_or(Errno::INVAL.into())
            }
        }
    }

    /// Every object, by rising index. One that is created or removed meanwhile may be left out.
    pub fn iter<'n>(&self, view: View<'n>) -> impl Iterator<Item = Attempt<(&'n T, Id)>> {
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
        let version = &self.counts.unlocked().version;
        let before = version.load();
        if !before.is_multiple_of(2) {
            return None;
        }
        Some(read()).filter(|_| version.load() == before)
    }

    /// Takes back what a killed creator or remover left, which [`Registry::iter`] would show.
    pub fn repair(&self, call: &mut Call) -> Attempt<()> {
        self.without_lock(|| Ok(())).unwrap_or_else(|| self.lock(call).map(drop))
    }

    pub fn census(&self, call: &mut Call) -> Attempt<Census> {
        self.without_lock(|| self.count(call.view))
            .unwrap_or_else(|| self.lock(call)?.census(call.view))
    }

    fn count(&self, view: View) -> Attempt<Census> {
        let (counts, highest) = (self.counts.unlocked(), self.used.highest(view)?);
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
    ) -> Attempt<Option<Id>> {
        const EXCLUSIVELY: i32 = libc::IPC_CREAT | libc::IPC_EXCL;
        if key == Key::PRIVATE {
            return Ok(None);
        }
        let Some(header) = self.keys.find(caller.view, key)? else {
            return if flags & libc::IPC_CREAT == 0 { refuse(Errno::NOENT) } else { Ok(None) };
        };
        if flags & EXCLUSIVELY == EXCLUSIVELY {
            return refuse(Errno::EXIST);
        }
        if !fits(caller.view.at(caller.view.position(header))?) {
            return refuse(Errno::INVAL);
        }
        header.check(caller, Access::requested_by(flags))?;
        header.id.get().ok_or(Damaged).map(Some)
    }

    /// A get call. `fits` says whether an existing object is large enough.
    #[inline(always)]
    pub fn get<'n>(
        &self,
        call: &mut Call<'n>,
        key: Key,
        flags: i32,
        fits: impl Fn(&T) -> bool,
        create: impl FnOnce(&mut Call<'n>, &Locked<T>) -> Attempt<Done<Id>>,
    ) -> Attempt<Done<Id>> {
        if let Some(Some(id)) = self.without_lock(
            #[inline(always)]
            || self.existing(call, key, flags, &fits).ok().flatten(),
        ) {
            return Ok(Done::with(id));
        }
        self.get_missing(call, key, flags, fits, create)
    }

    #[inline(never)]
    fn get_missing<'n>(
        &self,
        call: &mut Call<'n>,
        key: Key,
        flags: i32,
        fits: impl Fn(&T) -> bool,
        create: impl FnOnce(&mut Call<'n>, &Locked<T>) -> Attempt<Done<Id>>,
    ) -> Attempt<Done<Id>> {
        // A call that cannot create need not wait for those that do.
        if flags & libc::IPC_CREAT == 0
            && let Some(Err(failure)) = self.without_lock(|| self.existing(call, key, flags, &fits))
        {
            return Err(Self::unless_elsewhere(call.view, key, failure));
        }
        self.lock(call)?.get(call, key, flags, fits, create)
    }

    /// The slot at `index`, with every page added that a new object there needs.
    fn provide<'n>(&self, call: &mut Call<'n>, index: Index, key: Key) -> Attempt<&'n T> {
        self.used.provide(call, index)?;
        if key != Key::PRIVATE {
            self.keys.provide(call)?;
        }
        self.slots.provide(call, index.0)
    }

    /// Adds the next object's pages beforehand, so that the lock is not held over system calls.
    pub fn prepare(&self, call: &mut Call, key: Key) -> Attempt<()> {
        let (view, counts) = (call.view, self.counts.unlocked());
        let next = counts.ids.peek(view, &self.used, counts.live.get())?;
        next.map_or(Ok(()), |id| self.provide(call, Numbering::of(view).index(id), key).map(drop))
    }

    pub fn lock(&self, call: &mut Call) -> Attempt<Locked<'_, T>> {
        let counts = self.counts.lock(call)?;
        counts.version.store(counts.version.load() | 1);
        let locked = Locked { registry: self, counts };
        locked.finish_removal(call).map(|()| locked)
    }

    pub fn raw_lock(&self) -> &RawLock {
        &self.counts.raw
    }
}

/// A registry with its lock held.
pub struct Locked<'a, T> {
    registry: &'a Registry<T>,
    counts: Guard<'a, Counts>,
}

impl<T> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.counts.version.store(self.counts.version.load().wrapping_add(1));
    }
}

impl<T: Object> Locked<'_, T> {
    pub fn held(&self) -> Held<'_> {
        self.counts.held()
    }

    pub fn census(&self, view: View) -> Attempt<Census> {
        self.registry.count(view)
    }

    pub fn weight(&self) -> u64 {
        self.counts.weight.get()
    }

    pub fn requested_id(&self) -> &Field<Option<Id>> {
        &self.counts.ids.requested
    }

    #[inline]
    pub fn get<'n>(
        &self,
        call: &mut Call<'n>,
        key: Key,
        flags: i32,
        fits: impl Fn(&T) -> bool,
        create: impl FnOnce(&mut Call<'n>, &Self) -> Attempt<Done<Id>>,
    ) -> Attempt<Done<Id>> {
        match self.registry.existing(call, key, flags, fits) {
            Ok(Some(id)) => Ok(Done::with(id)),
            Ok(None) => self.create_published(call, key, create),
            Err(failure) => Err(Registry::<T>::unless_elsewhere(call.view, key, failure)),
        }
    }

    /// Adds an object, if there are fewer than `limit`. `fill` prepares the vacant slot.
    pub fn create(
        &self,
        call: &mut Call,
        key: Key,
        flags: i32,
        limit: i64,
        fill: impl FnOnce(&mut Transaction, &T) -> Attempt<()>,
    ) -> Attempt<Done<Id>> {
        let (Self { registry, counts }, held) = (self, self.held());
        let (numbering, live) = (Numbering::of(call.view), counts.live.get());
        if i64::from(live) >= limit || live >= numbering.table_size() {
            return refuse(Errno::NOSPC);
        }
        let Some(id) = counts.ids.peek(call.view, &registry.used, live)? else {
            let used_up = call.begin(held).publish([counts.ids.requested.change(|_| None)]);
            return used_up.map(|_| Done(Err(Errno::NOSPC)));
        };
        let index = numbering.index(id);
        let object = registry.provide(call, index, key)?;
        let header = object.header();
        if header.id.get().is_some() {
            return Err(Damaged);
        }
        if key != Key::PRIVATE {
            registry.keys.grow(call, held)?;
        }

        let mut tx = call.begin(held);
        header.initialise(&tx, key, flags);
        fill(&mut tx, object)?;
        if key != Key::PRIVATE {
            registry.keys.insert(&tx, header)?;
        }
        registry.used.mark(&tx, index, true)?;
        counts.ids.take(&tx, id)?;
        tx.set(&counts.live, live + 1)?;
        tx.set(&counts.weight, counts.weight.get() + object.weight())?;
        Ok(tx.publish([header.id.change(|_| Some(id))])?.map(|()| id))
    }

    /// Frees the object's key, and leaves it reachable by ID.
    pub fn make_private(&self, tx: &Transaction, object: &T) -> Attempt<()> {
        self.withdraw(tx.view(), object.header());
        self.registry.keys.remove(tx, object.header())
    }

    /// Commits `tx` by removing an object whose own locks the caller holds.
    /// [`Locked::finish_removal`] should follow; if it does not, the lock's next holder calls it.
    pub fn remove(&self, tx: Transaction, object: &T) -> Attempt<Done<()>> {
        let Self { registry, counts } = self;
        let index = Numbering::of(tx.view()).index(object.header().id.get().ok_or(Damaged)?);
        if counts.dying.get().is_some() {
            return Err(crate::Failure::Restart);
        }
        self.make_private(&tx, object)?;
        registry.used.mark(&tx, index, false)?;
        tx.set(&counts.live, counts.live.get() - 1)?;
        tx.set(&counts.weight, counts.weight.get() - object.weight())?;
        tx.set(&counts.dying, Some(index))?;
        tx.publish([object.header().id.change(|_| None)])
    }

    pub fn finish_removal(&self, call: &mut Call) -> Attempt<()> {
        let Some(index) = self.counts.dying.get() else { return Ok(()) };
        self.registry
            .slots
            .get(call.view, index.0)?
            .ok_or(Damaged)?
            .dismantle(call, self.held())?;
        call.begin(self.held()).publish([self.counts.dying.change(|_| None)]).map(drop)
    }
}

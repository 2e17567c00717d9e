//! What all segments share: the store's accounts, spare files, and leftovers.

use super::places::Place;
use crate::Attempt;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{Area, Atomic, Root, View, Word, shared};
use crate::process::Tick;
use crate::transaction::{Lock, Transaction};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

shared! {
    /// The erased file of a segment that has gone. Making and deleting a file costs more than all
    /// else in a segment's life, so it is kept for the next one.
    pub struct Spare {
        /// This is zero if there is no file.
        pub number: Field<u64>,
        pub length: Field<u64>,
    }
}

shared! {
    /// Bytes that their segment's last user could not reach, and so left for another to delete.
    pub struct Leftover {
        next: Link<Leftover>,
        pub place: Field<Place>,
        pub number: Field<u64>,
    }
}

impl Leftover {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }
}

shared! {
    pub struct Accounts {
        /// No file has a higher number.
        pub last_number: Field<u64>,
        /// The bytes of the store that are set aside for segments.
        pub reserved: Field<u64>,
        pub spares: [Spare; 4],
        pub leftovers: Link<Leftover>,
    }
}

shared! {
    /// The lock guards the accounts. The other two fields are hints.
    pub struct Pool {
        pub(super) accounts: Lock<Accounts>,
        /// The free bytes of a large store in memory, and when they were measured.
        pub(super) free: Atomic<u64>,
        pub(super) measured: Atomic<Tick>,
    }
}

impl Root for Pool {
    const AREA: Area = Area::SegmentFiles;
}

impl Accounts {
    pub fn vacancy(&self) -> Option<&Spare> {
        self.spares.iter().find(|it| it.number.get() == 0)
    }

    pub fn spare_of(&self, length: u64) -> Option<&Spare> {
        self.spares.iter().find(|it| it.number.get() != 0 && it.length.get() == length)
    }

    /// The spare that should make way, since lengths that nobody wants must not stay for good.
    pub fn surplus_spare(&self) -> Option<&Spare> {
        self.spares.iter().min_by_key(|it| it.number.get()).filter(|it| it.number.get() != 0)
    }

    pub fn leave_over(&self, tx: &mut Transaction, place: Place, number: u64) -> Attempt<()> {
        let leftover: &Leftover = tx.allocate()?;
        tx.initialise(&leftover.place, place);
        tx.initialise(&leftover.number, number);
        tx.push(&self.leftovers, Leftover::next, leftover)
    }
}

impl Pool {
    #[inline]
    pub fn of(view: View<'_>) -> &Self {
        view.root()
    }

    /// Keeps it still for an audit, until the result is dropped.
    pub fn freeze(&self, call: &Call) -> Attempt<impl Sized> {
        self.accounts.lock(call)
    }

    #[inline]
    pub fn has_leftovers(&self) -> bool {
        self.accounts.unlocked().leftovers.get().is_some()
    }

    /// Deletes leftovers until one is out of reach. That one goes last, so that it holds up no
    /// other, and this process tries again only in the next tick.
    #[cold]
    pub fn delete_leftovers(&self, call: &mut Call) -> Attempt<()> {
        static GAVE_UP: AtomicU64 = AtomicU64::new(0);
        let (view, now) = (call.view, Tick::now().pack());
        let name = |it: &Leftover| (it.place.get(), it.number.get());
        while GAVE_UP.load(Relaxed) != now {
            let first = view.follow(&self.accounts.lock(call)?.leftovers)?.map(name);
            let Some((place, number)) = first else { break };
            let is_deleted = place.delete(view, number);
            let accounts = self.accounts.lock(call)?;
            let list = &accounts.leftovers;
            let Some(it) = view.follow(list)?.filter(|&it| Some(name(it)) == first) else {
                continue;
            };
            let mut tx = call.begin(accounts.held());
            tx.set(list, it.next.get())?;
            if is_deleted {
                tx.free(view.link(it))?;
            } else {
                let last = view.walk(list, Leftover::next).last().transpose()?;
                tx.set(&it.next, None)?;
                tx.set(last.map_or(list, Leftover::next), view.link(it))?;
                GAVE_UP.store(now, Relaxed);
            }
            tx.commit();
        }
        Ok(())
    }
}

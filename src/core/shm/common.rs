//! What all segments share. The lock of their registry guards it, and is not held over a system
//! call. So the two lists that allocate, of forks and of leftovers, are guarded by the heap's.

use super::backing::{self, Backing, Contents, Site};
use super::segment::Segment;
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::memory::{self, Atomic, Line, Offset, Root, View, shared};
use crate::process::Tick;
use crate::store::Area;
use crate::transaction::Transaction;
use crate::{Attempt, Failure::Damaged};

shared! {
    /// The file of a segment that has gone, kept for the next.
    pub struct Spare {
        /// Zero if there is none.
        pub number: Field<u64>,
        length: Field<u64>,
    }
}

shared! {
    /// A file that its segment's last user could not reach, and so left for another to delete.
    pub struct Leftover {
        next: Link<Leftover>,
        pub area: Field<Area>,
        pub number: Field<u64>,
    }
}

impl Leftover {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }
}

shared! {
    pub struct Common {
        pub last_serial: Field<u64>,
        /// The bytes set aside for segments: in the main area, and in all the others together.
        reserved: [Field<u64>; 2],
        /// How high the first of those could safely go, and when that was measured.
        pub ceiling: Atomic<u64>,
        pub measured: Atomic<Tick>,
        pub spares: [Spare; 4],
        pub leftovers: Link<Leftover>,
        /// The segments that wait for their last attachment to go.
        pub removed: Link<Segment>,
        /// The one of those to look at next.
        pub cursor: Line<Atomic<Option<Offset<Segment>>>>,
    }
}

impl Root for Common {
    const AREA: memory::Area = memory::Area::Attachments;
}

impl Common {
    pub fn of(view: View<'_>) -> &Self {
        view.root()
    }

    pub fn reserved(&self, area: Area) -> &Field<u64> {
        &self.reserved[usize::from(area != Area::MAIN)]
    }

    /// Sets a new segment's room aside, if `sign` is 1, or gives it back, if -1.
    pub fn account(&self, tx: &Transaction, site: Site, sign: i64) -> Attempt<()> {
        let amount = if site.is_reserved { site.length as i64 } else { 0 };
        let total = self.reserved(site.area);
        tx.set(total, total.get().wrapping_add_signed(amount.wrapping_mul(sign)))
    }

    /// Gives a new segment a spare file, or else the name of a fresh one.
    pub fn supply(&self, tx: &Transaction, segment: &Segment, site: Site) -> Attempt<()> {
        let kept = || self.spares.iter().filter(|it| site.suits_reuse() && it.number.get() != 0);
        let fitting = kept().find(|it| it.length.get() == site.length);
        // Lengths that nobody wants any more must not take every place for good.
        let oldest =
            || kept().min_by_key(|it| it.number.get()).filter(|_| self.vacancy().is_none());
        let spare = fitting.map(|it| (it, Contents::Emptied));
        match spare.or_else(|| Some((oldest()?, Contents::Unfit))) {
            Some((spare, contents)) => {
                segment.backing.initialise(tx, site, spare.number.get(), contents);
                tx.set(&spare.number, 0)?;
            }
            None => segment.backing.initialise(tx, site, segment.serial.get(), Contents::Absent),
        }
        self.account(tx, site, 1)
    }

    /// Whether a file of this length is ready for the next segment. That needs no lock, as a hint.
    pub fn has_spare(&self, length: u64) -> bool {
        self.spares.iter().any(|it| it.number.get() != 0 && it.length.get() == length)
    }

    fn vacancy(&self) -> Option<&Spare> {
        self.spares.iter().find(|it| it.number.get() == 0)
    }

    /// Keeps the file as a spare, if there is a place for it.
    pub fn keep(&self, tx: &Transaction, backing: &Backing) -> Attempt<bool> {
        let Some(spare) = self.vacancy() else { return Ok(false) };
        tx.set(&spare.number, backing.number.get())?;
        tx.set(&spare.length, backing.site().length).map(|()| true)
    }

    pub fn leave_over(&self, call: &mut Call, backing: &Backing) -> Attempt<()> {
        let mut tx = call.begin_in_heap()?;
        let leftover: &Leftover = tx.allocate()?;
        tx.initialise(&leftover.area, backing.site().area);
        tx.initialise(&leftover.number, backing.number.get());
        tx.push(&self.leftovers, Leftover::next, leftover).map(|()| tx.commit())
    }

    /// Deletes leftovers until one is out of reach. That one goes last, so it holds up no other.
    #[cold]
    pub fn delete_leftovers(&self, call: &mut Call) -> Attempt<()> {
        let view = call.view;
        let first = || Ok(view.follow(&self.leftovers)?.map(|it| (it.area.get(), it.number.get())));
        while let Some((area, number)) = call.begin_in_heap().and_then(|_locked| first())? {
            let is_deleted = backing::delete(&view.files().within(area), number);
            let mut tx = call.begin_in_heap()?;
            let Some(it) = view.follow(&self.leftovers)?.filter(|it| it.number.get() == number)
            else {
                continue;
            };
            tx.set(&self.leftovers, it.next.get())?;
            if !is_deleted {
                let last = view.walk(&self.leftovers, Leftover::next).last().transpose()?;
                tx.set(&it.next, None)?;
                tx.set(last.map_or(&self.leftovers, Leftover::next), view.link(it))?;
                tx.commit();
                break;
            }
            tx.free(view.link(it))?;
            tx.commit();
        }
        Ok(())
    }

    pub fn list_removed(&self, tx: &Transaction, segment: &Segment) -> Attempt<()> {
        let link = tx.view().link(segment);
        if let Some(next) = tx.view().follow(&self.removed)? {
            tx.set(&next.previous_removed, link)?;
        }
        tx.set(&segment.previous_removed, None)?;
        tx.push(&self.removed, Segment::next_removed, segment)
    }

    /// The segment keeps its own links, for whoever is walking past it without the lock.
    pub fn unlist_removed(&self, tx: &Transaction, segment: &Segment) -> Attempt<()> {
        let view = tx.view();
        if let Some(next) = view.follow(&segment.next_removed)? {
            tx.set(&next.previous_removed, segment.previous_removed.get())?;
        }
        let link =
            view.follow(&segment.previous_removed)?.map_or(&self.removed, Segment::next_removed);
        if link.get() != view.link(segment) {
            return Err(Damaged);
        }
        tx.set(link, segment.next_removed.get())
    }
}

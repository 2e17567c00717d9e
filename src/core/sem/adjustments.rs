//! The `SEM_UNDO` records of one semaphore.
//!
//! Every call on the semaphore asks whether their owners are alive, so they lie side by side in an
//! array. An adjustment that is back at zero is removed, and the last one takes its place.

use crate::journal::{Field, Link};
use crate::memory::{View, shared, word};
use crate::process::ProcessId;
use crate::sys::process::Pid;
use crate::transaction::Transaction;
use crate::{Attempt, Errno, Failure::Damaged, refuse};

/// What is added to a semaphore when `owner` dies. Linux calls the amount `semadj`.
#[derive(Clone, Copy)]
pub struct Share {
    pub owner: ProcessId,
    pub amount: i16,
}

word!(Share as AtomicU64, |it| it.owner.pack() << 16 | u64::from(it.amount as u16), |bits| Share {
    owner: ProcessId::unpack(bits >> 16),
    amount: bits as i16
});

shared! {
    pub struct Adjustment {
        pub share: Field<Share>,
        /// The owner's record may be another's by the time that its adjustment is applied.
        pub pid: Field<Pid>,
    }
}

shared! {
    /// The set's lock guards all of it.
    pub struct Adjustments {
        pub count: Field<u32>,
        /// This is zero while `inline` is enough.
        pub capacity: Field<u32>,
        pub array: Link<Adjustment>,
        inline: [Adjustment; 1],
    }
}

/// The process on whose behalf operations are performed.
#[derive(Clone, Copy)]
pub struct Actor {
    pub owner: ProcessId,
    pub pid: Pid,
}

impl Adjustments {
    #[inline(always)]
    fn room<'a>(&'a self, view: View<'a>) -> Attempt<&'a [Adjustment]> {
        match self.capacity.get() {
            0 => Ok(&self.inline),
            capacity => view.array(&self.array, capacity),
        }
    }

    #[inline(always)]
    pub fn all<'a>(&'a self, view: View<'a>) -> Attempt<&'a [Adjustment]> {
        self.room(view)?.get(..self.count.get() as usize).ok_or(Damaged)
    }

    /// Whether any process but `owner` has an adjustment.
    #[inline(always)]
    pub fn has_other_than(&self, view: View, owner: ProcessId) -> Attempt<bool> {
        Ok(match self.count.get() {
            0 => false,
            1 => self.room(view)?.first().ok_or(Damaged)?.share.get().owner != owner,
            _ => true,
        })
    }

    /// Adds `amount` to the adjustment of `actor`. Returns false if there is no room for a new one.
    #[inline(always)]
    pub fn add(&self, tx: &Transaction, actor: Actor, amount: i32) -> Attempt<bool> {
        let all = self.all(tx.view())?;
        let own = all.iter().find(|it| it.share.get().owner == actor.owner);
        let sum = amount + own.map_or(0, |it| it.share.get().amount.into());
        let Ok(amount) = i16::try_from(sum) else { return refuse(Errno::RANGE) };
        match own {
            Some(own) if amount == 0 => self.remove(tx, all, own)?,
            Some(own) => tx.set(&own.share, Share { owner: actor.owner, amount })?,
            None => return self.push(tx, actor, amount),
        }
        Ok(true)
    }

    /// Gives `actor` a new adjustment. Returns false if there is no room for it.
    #[inline(always)]
    pub fn push(&self, tx: &Transaction, actor: Actor, amount: i16) -> Attempt<bool> {
        let count = self.count.get();
        let Some(fresh) = self.room(tx.view())?.get(count as usize) else { return Ok(false) };
        tx.set(&fresh.share, Share { owner: actor.owner, amount })?;
        tx.set(&fresh.pid, actor.pid)?;
        tx.make(self.count.change(|_| count + 1)).map(|()| true)
    }

    /// Removes `adjustment`, which is one of `all`.
    #[inline(always)]
    pub fn remove(
        &self,
        tx: &Transaction,
        all: &[Adjustment],
        adjustment: &Adjustment,
    ) -> Attempt<()> {
        if let Some(last) = all.last().filter(|&last| !core::ptr::eq(last, adjustment)) {
            tx.set(&adjustment.share, last.share.get())?;
            tx.set(&adjustment.pid, last.pid.get())?;
        }
        tx.set(&self.count, all.len() as u32 - 1)
    }

    /// Makes room for one more adjustment.
    pub fn reserve(&self, mut tx: Transaction) -> Attempt<()> {
        let all = self.all(tx.view())?;
        if all.len() == self.room(tx.view())?.len() {
            let capacity = 2 * all.len() + 4;
            let offset = tx.allocate_zeroed::<Adjustment>(capacity)?;
            for (to, from) in
                tx.view().slice_at::<Adjustment>(offset.bytes(), capacity)?.iter().zip(all)
            {
                tx.initialise(&to.share, from.share.get());
                tx.initialise(&to.pid, from.pid.get());
            }
            tx.free(self.array.get())?;
            tx.set(&self.array, Some(offset))?;
            tx.set(&self.capacity, capacity as u32)?;
        }
        tx.commit();
        Ok(())
    }
}

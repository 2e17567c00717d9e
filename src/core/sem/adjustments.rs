//! The `SEM_UNDO` records of one semaphore.
//!
//! A lock has one adjustment at a time, which lies in place. Several lie side by side in an array,
//! because every call on the semaphore asks whether their owners are alive.

use crate::journal::{Field, Link};
use crate::memory::{View, shared, word};
use crate::process::ProcessId;
use crate::sys::process::Pid;
use crate::transaction::{Transaction, Writer};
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
        /// This many of the array are in use. If that is none, `only` may be.
        count: Field<u32>,
        pub capacity: Field<u32>,
        pub array: Link<Adjustment>,
        /// It is unused while its amount is zero.
        only: [Adjustment; 1],
    }
}

/// The process on whose behalf operations are performed.
#[derive(Clone, Copy)]
pub struct Actor {
    pub owner: ProcessId,
    pub pid: Pid,
}

impl Adjustment {
    #[inline(always)]
    fn set(&self, tx: &mut impl Writer, actor: Actor, amount: i32) -> Attempt<()> {
        let Ok(amount) = i16::try_from(amount) else { return refuse(Errno::RANGE) };
        tx.make(self.share.change(|_| Share { owner: actor.owner, amount }))?;
        tx.set(&self.pid, actor.pid)
    }

    fn copy(&self, tx: &Transaction, from: &Self) -> Attempt<()> {
        tx.set(&self.share, from.share.get())?;
        tx.set(&self.pid, from.pid.get())
    }
}

impl Adjustments {
    fn array<'a>(&self, view: View<'a>) -> Attempt<&'a [Adjustment]> {
        view.array(&self.array, self.capacity.get())
    }

    pub fn all<'a>(&'a self, view: View<'a>) -> Attempt<&'a [Adjustment]> {
        match self.count.get() as usize {
            0 => Ok(&self.only[..usize::from(self.only[0].share.get().amount != 0)]),
            count => self.array(view)?.get(..count).ok_or(Damaged),
        }
    }

    /// The amount of the adjustment of `owner`, provided that no other process may have one.
    #[inline(always)]
    pub fn sole_amount(&self, owner: ProcessId) -> Option<i32> {
        let share = self.only[0].share.get();
        (self.count.get() == 0 && (share.owner == owner || share.amount == 0))
            .then_some(share.amount.into())
    }

    /// Changes the amount that [`Adjustments::sole_amount`] has returned.
    #[inline(always)]
    pub fn set_sole_amount(&self, tx: &mut impl Writer, actor: Actor, amount: i32) -> Attempt<()> {
        self.only[0].set(tx, actor, amount)
    }

    /// Adds `amount` to the adjustment of `actor`. Returns false if there is no room for a new one.
    pub fn add(&self, tx: &mut Transaction, actor: Actor, amount: i32) -> Attempt<bool> {
        if let Some(old) = self.sole_amount(actor.owner) {
            return self.set_sole_amount(tx, actor, old + amount).map(|()| true);
        }
        match self.all(tx.view())?.iter().find(|it| it.share.get().owner == actor.owner) {
            Some(own) => match i32::from(own.share.get().amount) + amount {
                0 => self.remove(tx, own)?,
                sum => own.set(tx, actor, sum)?,
            },
            None => return self.push(tx, actor, amount),
        }
        Ok(true)
    }

    /// Gives `actor` a further adjustment. Returns false if there is no room for it.
    pub fn push(&self, tx: &mut Transaction, actor: Actor, amount: i32) -> Attempt<bool> {
        let (all, array) = (self.all(tx.view())?, self.array(tx.view())?);
        if all.is_empty() {
            return self.set_sole_amount(tx, actor, amount).map(|()| true);
        }
        let Some(fresh) = array.get(all.len()) else { return Ok(false) };
        if self.count.get() == 0 {
            array[0].copy(tx, &self.only[0])?;
            self.remove(tx, &self.only[0])?;
        }
        fresh.set(tx, actor, amount)?;
        Transaction::set(tx, &self.count, all.len() as u32 + 1).map(|()| true)
    }

    /// Removes an adjustment. In the array, the last one takes its place.
    pub fn remove(&self, tx: &Transaction, adjustment: &Adjustment) -> Attempt<()> {
        match self.count.get().checked_sub(1) {
            None => tx.make(adjustment.share.change(|share| Share { amount: 0, ..share })),
            Some(last) => {
                adjustment.copy(tx, self.array(tx.view())?.get(last as usize).ok_or(Damaged)?)?;
                tx.set(&self.count, last)
            }
        }
    }

    /// Forgets them all, which is one change.
    pub fn clear(&self, tx: &Transaction) -> Attempt<()> {
        match self.count.get() {
            0 => tx.set(&self.only[0].share, Share { amount: 0, ..self.only[0].share.get() }),
            _ => tx.set(&self.count, 0),
        }
    }

    /// Makes room for one more adjustment.
    pub fn reserve(&self, mut tx: Transaction) -> Attempt<()> {
        let (used, old) = (self.all(tx.view())?.len(), self.array(tx.view())?);
        if used != 0 && used >= old.len() {
            let capacity = 2 * used + 4;
            let offset = tx.allocate_zeroed::<Adjustment>(capacity)?;
            for (to, from) in
                tx.view().slice_at::<Adjustment>(offset.bytes(), capacity)?.iter().zip(old)
            {
                tx.initialise(&to.share, from.share.get());
                tx.initialise(&to.pid, from.pid.get());
            }
            tx.free(self.array.get())?;
            Transaction::set(&tx, &self.array, Some(offset))?;
            Transaction::set(&tx, &self.capacity, capacity as u32)?;
        }
        tx.commit();
        Ok(())
    }
}

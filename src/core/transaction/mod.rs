//! Transactions: the one way to change a namespace, and what makes a kill harmless.
//!
//! A [`Transaction`] begins under a lock, and cannot outlive it. It is committed by a method that
//! consumes it, and is rolled back if it is dropped instead. So an early return changes nothing.

mod buffers;
mod heap;
mod lock;
mod paged;
mod short;

pub use heap::{Heap, Tag};
pub use lock::{Guard, Held, Lock, RawLock};
pub use paged::{Paged, provide};
pub use short::Writer;

use crate::caller::{Call, Caller};
use crate::journal::{Change, Field, Link, Log, Next};
use crate::memory::{Shared, View, Word};
use crate::process::{Outcome, Slot, ThreadId};
use crate::{Attempt, Done, Failure::Damaged};
use core::mem::ManuallyDrop;

pub struct Transaction<'t, 'n> {
    call: &'t mut Call<'n>,
    caller: &'n Caller<'n>,
}

impl<'n> Call<'n> {
    #[inline(always)]
    pub(crate) fn begin<'t>(&'t mut self, _: Held<'t>) -> Transaction<'t, 'n> {
        Transaction { caller: self.caller(), call: self }
    }
}

impl<'n> Transaction<'_, 'n> {
    #[inline(always)]
    pub fn view(&self) -> View<'n> {
        self.caller.view
    }

    #[inline(always)]
    pub fn caller(&self) -> &'n Caller<'n> {
        self.caller
    }

    #[inline(always)]
    fn log(&self) -> Log<'n> {
        Log::new(&self.caller.slot().journal, self.view())
    }

    /// Changes a field, whose lock the caller holds. Fails only if the journal is full.
    #[inline(always)]
    pub fn set<T: Word>(&self, field: &Field<T>, value: T) -> Attempt<()> {
        self.log().set(field, value)
    }

    #[inline(always)]
    pub fn make(&self, change: Change) -> Attempt<()> {
        self.log().make(change)
    }

    /// Writes a field that nobody can reach before the commit, and that needs no taking back.
    #[inline(always)]
    pub fn initialise<T: Word>(&self, field: &Field<T>, value: T) {
        self.log().initialise(field, value);
    }

    pub fn push<T: Shared>(&self, first: &Link<T>, next: Next<T>, node: &T) -> Attempt<()> {
        self.set(next(node), first.get())?;
        self.set(first, self.view().link(node))
    }

    pub fn unlink<T: Shared>(&self, first: &Link<T>, next: Next<T>, node: &T) -> Attempt<()> {
        let (target, mut link) = (self.view().link(node), first);
        for other in self.view().walk(first, next) {
            if link.get() == target {
                return self.set(link, next(node).get());
            }
            link = next(other?);
        }
        Err(Damaged)
    }

    /// Commits work that is not the call's effect, so that the call may still fail.
    #[inline(always)]
    pub fn commit(self) {
        let this = ManuallyDrop::new(self);
        this.log().commit();
        this.release_heap();
    }

    /// Commits the call's effect.
    #[inline(always)]
    pub fn finish<T>(self, answer: T) -> Done<T> {
        self.commit();
        Done::with(answer)
    }

    /// Makes the changes in order, and commits by the last. That is for a field which is read
    /// without its lock, and so cannot be taken back. It is also cheaper than a `set` for each.
    #[inline(always)]
    pub fn publish<const N: usize>(self, changes: [Change; N]) -> Attempt<Done<()>> {
        self.log().publish(changes)?;
        Ok(self.finish(()))
    }

    /// Commits by giving `outcome` to a wait of `thread`, or rolls back if that wait is over. The
    /// sleeper is woken when the call has let go of its locks.
    #[inline(always)]
    pub fn serve(
        self,
        thread: ThreadId,
        slot: &'n Slot,
        number: u32,
        outcome: Outcome,
    ) -> Option<Done<()>> {
        let (own, to) = (self.caller(), (thread.number(), &slot.wait));
        own.slot().wait.offer(own.id().number(), to, number, outcome, || self.log().commit()).then(
            || {
                self.call.wake_later(thread.number());
                self.finish(())
            },
        )
    }
}

impl Drop for Transaction<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.log().roll_back();
        self.release_heap();
    }
}

impl Call<'_> {
    /// Frees every node of a list, each in a transaction of its own.
    pub(crate) fn free_list<T: Shared>(
        &mut self,
        held: Held,
        first: &Link<T>,
        next: Next<T>,
    ) -> Attempt<()> {
        for node in self.view.walk(first, next) {
            let (node, mut tx) = (node?, self.begin(held));
            tx.set(first, next(node).get())?;
            tx.free(tx.view().link(node))?;
            tx.commit();
        }
        Ok(())
    }
}

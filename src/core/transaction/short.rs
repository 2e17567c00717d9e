//! A transaction for the calls that must be quickest, and the trait that it shares with the others.

use super::{Held, Transaction};
use crate::Attempt;
use crate::caller::Call;
use crate::journal::{Change, Field, ShortLog};
use crate::memory::Word;
use core::marker::PhantomData;

/// Something through which fields can be changed.
pub trait Writer {
    fn make(&mut self, change: Change) -> Attempt<()>;

    /// Changes a field, whose lock the caller holds. This fails only if the journal is full.
    #[inline(always)]
    fn set<T: Word>(&mut self, field: &Field<T>, value: T) -> Attempt<()> {
        let change = field.change(|_| value);
        if change.is_needless() { Ok(()) } else { self.make(change) }
    }
}

impl Writer for Transaction<'_, '_> {
    #[inline(always)]
    fn make(&mut self, change: Change) -> Attempt<()> {
        Transaction::make(self, change)
    }
}

/// A transaction that neither allocates nor spills its journal, and so calls no function. Like any
/// other, it is rolled back if it is dropped.
pub struct ShortTransaction<'t, 'n>(ShortLog<'n>, PhantomData<&'t mut Call<'n>>);

impl<'n> Call<'n> {
    /// There is none once the namespace is mapped in several windows.
    #[inline(always)]
    pub(crate) fn begin_short<'t>(&'t mut self, _: Held<'t>) -> Option<ShortTransaction<'t, 'n>> {
        Some(ShortTransaction(ShortLog::new(&self.slot().journal, self.view)?, PhantomData))
    }
}

impl ShortTransaction<'_, '_> {
    #[inline(always)]
    pub fn commit(mut self) {
        self.0.commit();
    }
}

impl Writer for ShortTransaction<'_, '_> {
    #[inline(always)]
    fn make(&mut self, change: Change) -> Attempt<()> {
        self.0.make(change)
    }
}

impl Drop for ShortTransaction<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.roll_back();
    }
}

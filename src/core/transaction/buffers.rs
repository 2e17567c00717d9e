//! The buffers of a thread's slot: the journal's spill, and scratch space for arguments.

use super::{Held, Transaction};
use crate::Attempt;
use crate::caller::Call;
use crate::journal::{Buffer, Entry, Journal};
use crate::process::{Claim, Slot};
use crate::sys::user::Bytes;

/// A larger buffer is freed at the end of the call that needed it.
const LARGEST_KEPT: u32 = 32 << 10;

impl<'n> Call<'n> {
    /// Begins a transaction on a slot that the caller has claimed, which needs no lock.
    pub(crate) fn begin_on<'t>(&'t mut self, _: &'t Claim) -> Transaction<'t, 'n> {
        self.begin(Held::OWN_SLOT)
    }

    /// Makes room in the journal for a transaction of `changes` fields.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, changes: usize) -> Attempt<()> {
        match changes.saturating_sub(Journal::INLINE) {
            0 => Ok(()),
            more => self.fit(&self.slot().journal.spill, more * size_of::<Entry>()).map(drop),
        }
    }

    /// Room that no other thread touches, and that lasts until the next use or the call's end.
    pub(crate) fn scratch(&mut self, length: usize) -> Attempt<&'n Bytes> {
        self.fit(&self.slot().scratch, length)
    }

    fn fit(&mut self, buffer: &Buffer, length: usize) -> Attempt<&'n Bytes> {
        if (buffer.length.get() as usize) < length {
            let mut tx = self.begin(Held::OWN_SLOT);
            let block = tx.allocate_array(length)?;
            tx.free(buffer.block.get())?;
            tx.set(&buffer.block, Some(block))?;
            tx.set(&buffer.length, length as u32)?;
            tx.commit();
        }
        buffer.bytes(self.view)?.get(..length).ok_or(crate::Failure::Damaged)
    }

    /// Frees the caller's large buffers. What this cannot do at once, its next use does.
    pub(crate) fn free_large_buffers(&mut self) {
        let _ = self.briefly(|call| call.free_buffers(call.slot(), LARGEST_KEPT));
    }

    /// Frees the buffers longer than `kept` of a slot that the caller has claimed.
    pub(crate) fn free_buffers(&mut self, slot: &Slot, kept: u32) -> Attempt<()> {
        for buffer in [&slot.journal.spill, &slot.scratch] {
            if buffer.length.get() > kept {
                let mut tx = self.begin(Held::OWN_SLOT);
                tx.free_link(&buffer.block)?;
                tx.set(&buffer.length, 0)?;
                tx.commit();
            }
        }
        Ok(())
    }
}

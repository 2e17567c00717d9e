//! Finishing the transaction of a dead thread, which is the only recovery routine.

use super::record::Stage;
use super::thread::Occupancy;
use super::{Observer, Scope, Slot, ThreadId, Tick};
use crate::memory::View;
use crate::{Attempt, Failure::Damaged};

impl Observer<'_> {
    /// Whether `thread` is dead and its journal has been dealt with, so that its locks may be taken.
    /// `recoverer` is the calling thread.
    pub(crate) fn recover(self, thread: ThreadId, recoverer: ThreadId) -> Attempt<bool> {
        if u32::from(thread.number()) >= self.view.process_table().length() {
            return Err(Damaged);
        }
        let (slot, now) = (self.view.slot(thread.number())?, Tick::now());
        if self.running(thread, now)?.is_some() {
            return Ok(false);
        }
        // A slot is claimed only while its journal is empty, so the journal is read first.
        let is_pending =
            || !slot.journal.is_empty() && slot.occupant().generation == thread.generation();
        if !is_pending() {
            return Ok(true);
        }
        let other = slot.recoverer.load();
        let is_ours = (other == recoverer || self.running(other, now)?.is_none())
            && slot.recoverer.replace(other, recoverer);
        if !is_ours {
            return Ok(false);
        }
        let result = if is_pending() { slot.recover(self.view, thread.number()) } else { Ok(()) };
        slot.recoverer.store(ThreadId::NOBODY);
        result.map(|()| true)
    }

    /// Lets others claim the slots of threads that died in a transaction, or unseen by the kernel.
    pub(crate) fn free_dead_slots(self, recoverer: ThreadId) -> Attempt<()> {
        let now = Tick::now();
        for found in self.view.slots() {
            let (thread, slot) = found?;
            if !slot.journal.is_empty() {
                self.recover(thread, recoverer)?;
            } else if slot.is_watched() {
                self.liveness(slot.process(), Scope::AddressSpace, now)?;
            }
        }
        Ok(())
    }
}

impl Slot {
    fn recover(&self, view: View, number: u16) -> Attempt<()> {
        self.journal.recover(view, self.wait.was_offer_accepted(view, number)?)
    }
}

impl View<'_> {
    /// Declares every thread and every address space dead, and recovers the journals. Nobody else
    /// may have this mapping. After a reboot or a copy, those that went on by an exec are dead too.
    pub(crate) fn end_all_members(self, is_new_boot: bool) -> Attempt<()> {
        for found in self.processes() {
            let (id, process) = found?;
            let state = process.state.load();
            let is_gone = is_new_boot || !state.is(id);
            let next = if is_gone { state.at(Stage::Vacant) } else { process.after_end(id, state) };
            process.state.store(next);
        }
        self.slots().try_for_each(|found| {
            let (thread, slot) = found?;
            slot.presence.occupant.store(slot.occupant().with(Occupancy::Vacant));
            slot.recover(self, thread.number())
        })
    }
}

//! Leaving a [`Convoy`], which clears only if its threads stay away until the last has been served.
//!
//! A call that stays away has not joined the sleepers. To others it is a call made that much later.

use super::operation::Operations;
use super::set::{LockedSet, Set};
use crate::Attempt;
use crate::caller::{Call, Convoy};
use crate::memory::Word;
use crate::registry::Id;
use crate::sys::abi::Sembuf;
use crate::sys::futex::nap;
use crate::sys::time::{self, Nanoseconds};

/// Counting a line stops here, which also bounds a nap.
const LONG_LINE: usize = 4096;

impl Set {
    /// Naps for as long as the line, which had this `length`, keeps getting shorter.
    #[cold]
    pub(super) fn stay_away(
        &self,
        call: &mut Call,
        id: Id,
        operations: impl Operations,
        mut length: usize,
    ) -> Attempt<()> {
        let lap = Convoy::lap(length);
        while let Ok(left) = call.time_left(time::now()) {
            call.wake_now();
            nap(lap.min(left));
            let rest = self.lock(call, id)?.line(call, operations.clone())?.count();
            if rest <= 1 || rest >= length {
                break;
            }
            length = rest;
        }
        Ok(())
    }
}

impl LockedSet<'_> {
    pub(super) fn note_handover(&self, call: &Call, operations: impl Operations) {
        call.pace.convoy.handed_over(self.request(operations), time::now());
    }

    /// The length of the convoy that a call which has to wait would join, if there is one. Waits for
    /// zero take nothing from each other, and form none.
    pub(super) fn convoy(
        &self,
        call: &mut Call,
        operations: impl Operations,
        now: Nanoseconds,
    ) -> Attempt<Option<usize>> {
        if !operations.clone().any(Sembuf::alters) {
            return Ok(None);
        }
        let line = self.line(call, operations.clone())?;
        Ok(call.pace.convoy.notice(self.request(operations), now, line))
    }

    fn line<'n, O: Operations>(
        &self,
        call: &mut Call<'n>,
        operations: O,
    ) -> Attempt<impl Iterator + use<'n, O>> {
        Ok(self.provide_sleepers(call, operations)?.entries(call.view).take(LONG_LINE))
    }

    /// A hash of the set and the operations.
    fn request(&self, operations: impl Operations) -> u64 {
        let set = self.semaphores.as_ptr().addr() as u64;
        operations.fold(set, |hash, operation| hash.rotate_left(17) ^ operation.pack())
    }
}

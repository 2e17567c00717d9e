//! Giving a segment's bytes a place, and moving them to another.

use super::lifetime::LockedSegment;
use super::segment::Segment;
use crate::caller::Call;
use crate::memory::View;
use crate::registry::Object;
use crate::segment_files::{Backing, Needs, Source};
use crate::store::Cause;
use crate::sys::abi::SHM_LOCKED;
use crate::{Attempt, Errno, Result, refuse};
use rustix::fs::OFlags;

/// What the bytes are placed for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Use,
    Execution,
    /// A copy of a namespace must not depend on this boot's kernel.
    Copy,
}

impl<'n> LockedSegment<'n> {
    /// Returns false if no place has room. A cause says why this process could not find out.
    pub fn provide(
        &self,
        call: &mut Call,
        backing: &Backing,
        purpose: Purpose,
    ) -> Attempt<core::result::Result<bool, Cause>> {
        let (view, header, pid) = (call.view, &self.segment.header, call.identity.pid.number);
        // A supervisor cannot tell whether the kernel is open to the process that it calls for.
        let is_own_call = || pid == rustix::process::getpid().as_raw_pid();
        let needs = Needs {
            is_executable: purpose == Purpose::Execution,
            is_locked: header.mode.get() & SHM_LOCKED != 0 && purpose != Purpose::Copy,
            in_kernel: &|| {
                (purpose != Purpose::Copy && is_own_call()).then(|| header.describe(view))
            },
            reservations_used: &|enough| reservations_used(view, enough),
        };
        backing.provide(call, self.held(), &needs)
    }

    /// Opens the bytes. They have no place yet if their creator was killed, or could not reach the
    /// store.
    #[inline]
    pub fn open(&self, call: &mut Call, mode: OFlags, may_pin: bool) -> Attempt<Source> {
        let backing = self.segment.backing();
        if !backing.is_placed() {
            self.insist(call, backing, Purpose::Use)?;
        }
        backing.open(call, self.held(), mode, may_pin)
    }

    #[cold]
    fn insist(&self, call: &mut Call, backing: &Backing, purpose: Purpose) -> Attempt<()> {
        match self.provide(call, backing, purpose)? {
            Ok(true) => Ok(()),
            Ok(false) => Err(call.view.files().report_full(self.segment.size.get()).into()),
            Err(cause) => match call.view.files().report(cause) {
                // `shmat` knows no `ENOSPC`.
                Errno::NOSPC => refuse(Errno::NOMEM),
                errno => refuse(errno),
            },
        }
    }

    /// Gives the segment of a namespace's copy its own bytes, with the contents of `original`.
    pub fn fill_from(&self, call: &mut Call, original: Option<Source>) -> Attempt<()> {
        let backing = self.segment.backing();
        self.segment.backings.iter().try_for_each(|it| it.release(call, self.held()))?;
        let Some(original) = original else { return Ok(()) };
        self.insist(call, backing, Purpose::Copy)?;
        Ok(original
            .copy_to(&backing.open(call, self.held(), OFlags::RDWR, false)?, backing.length())?)
    }

    /// Moves the bytes off a `noexec` file system, if no other process has them attached. `remap`
    /// must make the caller's own attachments show their new place. Returns whether they moved.
    #[cold]
    pub fn move_for_execution(
        &self,
        call: &mut Call<'n>,
        remap: impl FnOnce(&Source) -> Result<()>,
    ) -> Attempt<bool> {
        let (view, segment) = (call.view, self.segment);
        if !segment.backing().forbids_execution(view) {
            return Ok(false);
        }
        self.count_attachments(call)?;
        if !self.holdings(view).all(|it| it.is_ok_and(|it| it.process.get() == call.process())) {
            return Ok(false);
        }
        let is_second = segment.uses_second_backing.get();
        let (old, new) = (segment.backing(), &segment.backings[usize::from(!is_second)]);
        // A process may have been killed while it moved them.
        new.release(call, self.held())?;
        if self.provide(call, new, Purpose::Execution)? != Ok(true) {
            return Ok(false);
        }
        let target = new.open(call, self.held(), OFlags::RDWR, false)?;
        let copy =
            |source: Option<Source>| source.map_or(Ok(()), |it| it.copy_to(&target, old.length()));
        let has_moved = old.peek(view).is_ok_and(|it| copy(it).is_ok()) && remap(&target).is_ok();
        if has_moved {
            let _ =
                call.begin(self.held()).publish([segment.uses_second_backing.change(|it| !it)])?;
            if segment.is_removed() {
                new.note_removal(view);
            }
        }
        let _ = if has_moved { old } else { new }.release(call, self.held());
        Ok(has_moved)
    }
}

fn reservations_used(view: View, enough: u64) -> Attempt<u64> {
    let mut used = 0;
    for found in Segment::registry(view).iter(view) {
        used += found?.0.backing().reservation_used(view);
        if used >= enough {
            break;
        }
    }
    Ok(used)
}

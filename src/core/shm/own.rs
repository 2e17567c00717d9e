//! This process's attachments: `shmat`, `shmdt`, and what `fork` and `exit` do to them.
//!
//! A child finds its parent's table in its memory. Before it changes anything it adopts the table:
//! it drops what it has not inherited, and counts the rest as its own. That happens in its fork
//! handler, or at its first call if no handler ran.
#![allow(unsafe_code)]

use super::attachments::{Attachments, Mapper, Placement, Rearrangement, admit, withdraw};
use super::common::Common;
use super::fork::{Accuracy, ForkRecord, PendingChild};
use super::holding::Holder;
use super::mapping;
use super::pieces::Piece;
use crate::caller::Call;
use crate::memory::Word;
use crate::registry::Id;
use crate::store::Cause;
use crate::sys::file::File;
use crate::sys::process::Pid;
use crate::{Attempt, Done, Errno, Failure, Result};
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use rustix::mm::ProtFlags;

#[derive(Default)]
pub struct OwnSpace {
    attachments: Attachments,
    /// The process that has adopted the table, and a member of it.
    pid: AtomicU64,
    member: AtomicU64,
    /// What the parent has left for this process, until it has been taken.
    child: AtomicU64,
    has_uncounted: AtomicBool,
    /// The start and the end of an attachment that is being made. The end is zero if there is none.
    unfinished: [AtomicUsize; 2],
}

impl OwnSpace {
    pub const fn new() -> Self {
        Self {
            attachments: Attachments::new(),
            pid: AtomicU64::new(0),
            member: AtomicU64::new(0),
            child: AtomicU64::new(0),
            has_uncounted: AtomicBool::new(false),
            unfinished: [const { AtomicUsize::new(0) }; 2],
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.attachments.pieces.is_empty() && self.unfinished[1].load(Acquire) == 0
    }

    /// Whether an attachment overlaps `range`. It never waits, and may be asked outside a call.
    #[inline]
    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.attachments.pieces.overlaps(range)
    }

    /// Whether the attachments are the calling process's own. A vfork child sees its parent's.
    pub fn is_own(&self) -> bool {
        Pid::unpack(self.pid.load(Acquire)).number == rustix::process::getpid().as_raw_pid()
    }

    /// `shmat`. `is_alone` says that no other thread can fork meanwhile.
    ///
    /// # Safety
    /// With `SHM_REMAP`, nothing may refer any more to what the segment replaces.
    pub unsafe fn attach(
        &self,
        call: &mut Call,
        id: Id,
        address: usize,
        flags: i32,
        is_alone: bool,
    ) -> Attempt<Done<usize>> {
        let (id, placement) = (id.checked()?, Placement::new(address, flags)?);
        self.ensure_own(call)?;
        let (piece, file) = admit(call, id, &placement, Mapper::Caller)?;
        let editor = self.attachments.pieces.edit(call);
        // Room comes first, since a mapping that has replaced another cannot be taken back.
        let start = editor.reserve(call.view).or(Err(Errno::NOMEM)).and_then(|()| {
            if is_alone || placement.may_replace {
                // SAFETY: passed on to the caller.
                unsafe { mapping::map(&file, &placement, piece.length) }
            } else {
                self.map_as_unfinished(&file, &placement, piece.length)
            }
        });
        if let Ok(start) = start {
            Attachments::place(call, &editor, piece.moved_by(start));
        }
        self.unfinished[1].store(0, Release);
        drop((editor, file));
        if start == Err(Errno::PERM) && placement.protection.contains(ProtFlags::EXEC) {
            call.view.files().report(Cause::NotExecutable);
        }
        // Linux counts a failed attempt as attaching and detaching, so it is not made again.
        Ok(Done(start).then(|| match start {
            Ok(_) => self.attachments.tidy(call),
            Err(_) => withdraw(call, &piece),
        }))
    }

    /// A child that another thread forks just now gets the mapping, but not yet its place in the
    /// table. So the addresses are taken and noted first, and such a child gives them up.
    fn map_as_unfinished(
        &self,
        file: &File,
        placement: &Placement,
        length: usize,
    ) -> Result<usize> {
        let start = mapping::take_addresses(placement, length)?;
        self.unfinished[0].store(start, Release);
        self.unfinished[1].store(start + length, Release);
        let placement = Placement { start: Some(start), may_replace: true, ..*placement };
        // SAFETY: the addresses have just been taken, and nobody has been told.
        unsafe { mapping::map(file, &placement, length).inspect_err(|_| self.drop_unfinished()) }
    }

    /// Needs the turn.
    fn drop_unfinished(&self) {
        let range = self.unfinished[0].load(Acquire)..self.unfinished[1].swap(0, AcqRel);
        if !range.is_empty() {
            // SAFETY: no `shmat` of this process has returned these addresses.
            unsafe { mapping::unmap(range) };
        }
    }

    /// `shmdt`.
    ///
    /// # Safety
    /// Nothing may refer any more to the attachment that was made at `address`.
    pub unsafe fn detach(&self, call: &mut Call, address: usize) -> Attempt<Done<()>> {
        self.ensure_own(call)?;
        // SAFETY: passed on to the caller.
        self.attachments.detach(call, address, |range| unsafe { mapping::unmap(range) })
    }

    /// Runs `change`, which rearranges the address space and may copy what is at `source`, and
    /// records its effect. If this fails, `change` has not run.
    pub fn follow(
        &self,
        call: &mut Call,
        source: Option<usize>,
        change: impl FnOnce() -> Rearrangement,
    ) -> Attempt<Done<()>> {
        self.ensure_own(call).map(|()| self.attachments.follow(call, source, change))
    }

    /// Counts a child's attachments before the fork, so that they are right as soon as it returns.
    pub fn prepare_fork(&self, call: &mut Call) -> Attempt<Done<Option<PendingChild>>> {
        self.ensure_own(call)?;
        let records = &Common::of(call.view).forks;
        ForkRecord::close_stale(call.observer, records)?;
        let child = ForkRecord::open(call, records)?;
        let mut last = None;
        let counted = self.attachments.each(call.caller()).try_for_each(|piece| {
            let Some(locked) = piece.lock_segment(call)? else { return Ok(()) };
            if last.replace(piece.serial) != Some(piece.serial) {
                locked.count_attachments(call, Accuracy::Quick)?;
            }
            locked.provide_holding(call, Holder::Child(child))?.add(1);
            locked.segment.stamp_attach(call.identity.pid);
            Ok(())
        });
        counted.inspect_err(|_| child.close(call.view)).map(|()| Done::with(Some(child)))
    }

    /// Tells a forked child, while it has one thread, what its parent has left for it.
    pub fn inherit(&self, child: Option<PendingChild>) {
        // A child in a new PID namespace can have its parent's pid.
        self.pid.store(0, Release);
        if child.is_some() {
            self.child.store(child.pack(), Release);
        }
    }

    /// Makes the table this process's own, unless it is already.
    #[inline]
    pub fn ensure_own(&self, call: &mut Call) -> Attempt<()> {
        let is_own = self.pid.load(Acquire) == call.identity.pid.pack();
        if is_own && !self.has_uncounted.load(Acquire) { Ok(()) } else { self.adopt(call) }
    }

    #[cold]
    #[inline(never)]
    fn adopt(&self, call: &mut Call) -> Attempt<()> {
        let child = Option::<PendingChild>::unpack(self.child.load(Acquire));
        child.inspect(|child| child.note_fork(call.view));
        self.disown(call);
        match self.attachments.count_all(call, child) {
            Ok(()) => self.has_uncounted.store(false, Release),
            // They can be used and detached all the same, and the next call tries again.
            Err(Failure::NoRoom) => {}
            Err(failure) => return Err(failure),
        }
        child.inspect(|child| child.close(call.view));
        let _ = self.attachments.tidy(call);
        Ok(())
    }

    /// Parts the table from the holdings of the process that it was copied from.
    fn disown(&self, call: &Call) {
        let (editor, pid) = (self.attachments.pieces.edit(call), call.identity.pid.pack());
        if self.pid.load(Acquire) != pid && self.member.load(Acquire) != call.member().pack() {
            self.drop_unfinished();
            while editor.take_retired().is_some() {}
            let mut address = 0;
            while let Some(piece) = editor.from(address) {
                editor.update(piece.start, &Piece { holding: None, ..piece });
                let hole = mapping::first_hole(piece.range());
                address = hole.as_ref().map_or(piece.end, |hole| hole.end);
                Attachments::cut(call, &editor, hole.unwrap_or_default(), u64::MAX);
            }
            self.member.store(call.member().pack(), Release);
        }
        self.has_uncounted.store(true, Release);
        self.pid.store(pid, Release);
    }

    /// Gives up removed segments, so that their memory goes with this process rather than at
    /// someone's later call. They stay mapped, since other threads may still be using them.
    pub fn announce_exit(&self, call: &mut Call) -> Attempt<Done<()>> {
        for start in self.attachments.each(call.caller()).map(|piece| piece.start) {
            let editor = self.attachments.pieces.edit(call);
            let Some(piece) = editor.from(start) else { break };
            if let Some((segment, _)) = piece.counted_in(call).filter(|it| it.0.is_removed()) {
                editor.update(piece.start, &Piece { holding: None, ..piece });
                drop(editor);
                segment.stamp_detach(call.identity.pid);
                let _ = withdraw(call, &piece);
            }
        }
        Ok(Done::with(()))
    }
}

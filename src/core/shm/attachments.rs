//! One address space's attachments: keeping its private table and the shared counts in step.
//!
//! An attachment is counted before it is mapped, and until after it has left the table. So a count
//! is never too low, and the process's turn is never held while a segment's lock is awaited.

use super::control::enter;
use super::fork::{Accuracy, PendingChild};
use super::holding::{Holder, Holding};
use super::lifetime::{LockedSegment, check_removed};
use super::pieces::{Editor, Piece, Pieces};
use super::segment::Segment;
use crate::caller::{Call, Caller};
use crate::members::ThreadId;
use crate::registry::{Access, Id};
use crate::sys::arch::page_size;
use crate::sys::file::File;
use crate::sys::process::Pid;
use crate::{Attempt, Done, Errno, Failure, refuse};
use core::ops::Range;
use rustix::fs::OFlags;
use rustix::mm::ProtFlags;

/// Where and how `shmat` is asked to map a segment.
#[derive(Clone, Copy)]
pub struct Placement {
    pub start: Option<usize>,
    pub protection: ProtFlags,
    pub may_replace: bool,
}

impl Placement {
    pub(super) fn new(address: usize, flags: i32) -> Attempt<Self> {
        let (start, has) = (address & !(page_size() - 1), |flag| flags & flag != 0);
        if (start != address && !has(libc::SHM_RND)) || (start == 0 && has(libc::SHM_REMAP)) {
            return refuse(Errno::INVAL);
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, !has(libc::SHM_RDONLY));
        protection.set(ProtFlags::EXEC, has(libc::SHM_EXEC));
        let start = (address != 0).then_some(start);
        Ok(Self { start, protection, may_replace: has(libc::SHM_REMAP) })
    }

    fn access(&self) -> (Access, OFlags) {
        let has = |flag| self.protection.contains(flag);
        let access =
            Access::READ | if has(ProtFlags::EXEC) { Access::EXECUTE } else { Access::NONE };
        match has(ProtFlags::WRITE) {
            true => (access | Access::WRITE, OFlags::RDWR),
            false => (access, OFlags::RDONLY),
        }
    }
}

/// What a call like `munmap` or `mremap` did.
#[derive(Default)]
pub struct Rearrangement {
    /// Addresses that no longer show what they did.
    pub vacated: Range<usize>,
    /// The address whose contents now also start this range, replacing what was there.
    pub copied: Option<(usize, Range<usize>)>,
}

/// Who maps the file that [`admit`] opens.
#[derive(PartialEq)]
pub enum Mapper {
    Caller,
    Another,
}

/// Counts an attachment that is about to be made. The piece starts at zero, and must be
/// [placed](Attachments::place) or [withdrawn](withdraw).
pub fn admit(
    call: &mut Call,
    id: Id,
    placement: &Placement,
    mapper: Mapper,
) -> Attempt<(Piece, File)> {
    check_removed(call, 1, Accuracy::Quick)?;
    let (locked, (access, mode)) = (enter(call, id)?, placement.access());
    let segment = locked.segment;
    segment.header.check(call, access)?;
    // Those who died earlier must leave their stamps first.
    locked.count_attachments(call, Accuracy::Quick)?;
    let file = segment.backing.open(call, locked.held(), mode)?;
    if mapper == Mapper::Another {
        segment.backing.stop_tracking(call, locked.held())?;
    }
    let wraps = placement.start.unwrap_or(0).checked_add(segment.size.get() as usize).is_none();
    if wraps && !placement.may_replace {
        return refuse(Errno::INVAL);
    }
    let holding = locked.provide_holding(call, Holder::Member(call.member()))?;
    holding.add(1);
    let length = (segment.pages() as usize).saturating_mul(page_size());
    let piece = Piece {
        start: 0,
        end: length,
        base: 0,
        length,
        segment: call.view.link(segment),
        serial: segment.serial.get(),
        holding: call.view.link(holding),
        member: call.member(),
        rank: 0,
    };
    Ok((piece, file))
}

/// Takes back the count of a piece that was never placed.
pub fn withdraw(call: &mut Call, piece: &Piece) -> Attempt<()> {
    piece.count(call, -1);
    call.briefly(|call| piece.tidy(call, |_| ()))
}

impl Piece {
    /// Where it is counted. Others have freed the holdings of a member that they took for dead.
    pub(super) fn counted_in<'n>(&self, caller: &Caller<'n>) -> Option<(&'n Segment, &'n Holding)> {
        let holding = self.holding.filter(|_| caller.observer.is_recorded(self.member))?;
        Some((caller.view.get(self.segment?).ok()?, caller.view.get(holding).ok()?))
    }

    pub(super) fn count(&self, caller: &Caller, amount: i32) {
        if let Some((segment, holding)) = self.counted_in(caller)
            && holding.add(amount) == 0
        {
            segment.witness.store(ThreadId::NOBODY);
        }
    }

    fn stamp(&self, caller: &Caller, stamp: fn(&Segment, Pid)) {
        self.counted_in(caller).inspect(|(segment, _)| stamp(segment, caller.identity.pid));
    }

    /// Locks its segment, if that still exists.
    pub(super) fn lock_segment<'n>(&self, call: &Call<'n>) -> Attempt<Option<LockedSegment<'n>>> {
        let segment = call.view.get(self.segment.ok_or(Failure::Damaged)?)?;
        LockedSegment::lock(call, segment, |_| segment.serial.get() == self.serial)
    }

    /// Frees its holding, and destroys its segment, if they have ended with it.
    pub(super) fn tidy(&self, call: &mut Call, stamp: impl FnOnce(&Segment)) -> Attempt<()> {
        let Some(locked) = self.lock_segment(call)? else { return Ok(()) };
        locked.count_attachments(call, Accuracy::Quick)?;
        stamp(locked.segment);
        locked.destroy_if_unused(call).map(drop)
    }

    pub(super) fn moved_by(self, distance: usize) -> Self {
        let [start, end, base] =
            [self.start, self.end, self.base].map(|it| it.wrapping_add(distance));
        Self { start, end, base, ..self }
    }
}

#[derive(Default)]
pub struct Attachments {
    pub pieces: Pieces,
}

impl Attachments {
    pub const fn new() -> Self {
        Self { pieces: Pieces::new() }
    }

    /// Every piece, by rising address. The turn is not held between two.
    pub fn each(&self, call: &Caller) -> impl Iterator<Item = Piece> {
        let mut address = 0;
        core::iter::from_fn(move || {
            self.pieces.edit(call).from(address).inspect(|it| address = it.end)
        })
    }

    /// Records a piece that has been counted and mapped, in the place of whatever was there.
    pub fn place(caller: &Caller, editor: &Editor, piece: Piece) {
        Self::cut(caller, editor, piece.range(), u64::MAX);
        piece.stamp(caller, Segment::stamp_attach);
        if !editor.insert(caller.view, &Piece { rank: editor.take_rank(), ..piece }) {
            piece.count(caller, -1);
        }
    }

    /// Records that `hole` no longer shows the pieces below `rank`. As on Linux, one with a hole in
    /// its middle counts twice from then on.
    pub fn cut(caller: &Caller, editor: &Editor, hole: Range<usize>, rank: u64) {
        let mut address = hole.start;
        while let Some(piece) = editor.from(address).filter(|it| it.start.max(address) < hole.end) {
            address = piece.end;
            if piece.rank >= rank {
                continue;
            }
            piece.stamp(caller, Segment::stamp_detach);
            let (head, rest) =
                (Piece { end: hole.start, ..piece }, Piece { start: hole.end, ..piece });
            match (piece.start < hole.start, hole.end < piece.end) {
                (true, has_rest) => {
                    // Without memory for the rest, it is better forgotten than the hole remembered.
                    if has_rest && editor.insert(caller.view, &rest) {
                        piece.count(caller, 1);
                        piece.stamp(caller, Segment::stamp_attach);
                    }
                    editor.update(piece.start, &head);
                }
                (false, true) => editor.update(piece.start, &rest),
                (false, false) => {
                    editor.retire(piece.start);
                    piece.count(caller, -1);
                }
            }
        }
    }

    /// Follows any change of the table. What a lock keeps it from doing, others do later.
    pub fn tidy(&self, call: &mut Call) -> Attempt<()> {
        let caller = call.caller();
        let next = || self.pieces.has_retired().then(|| self.pieces.edit(caller).take_retired())?;
        while let Some(piece) = next() {
            // The stamps of those who died earlier must not be the last.
            let pid = piece.holding.map(|_| call.identity.pid);
            let stamp = |segment: &Segment| _ = pid.inspect(|&pid| segment.stamp_detach(pid));
            let _ = call.briefly(|call| piece.tidy(call, stamp));
        }
        check_removed(call, 1, Accuracy::Quick)
    }

    /// `shmdt`, which has `unmap` deal with every piece of the attachment that was made at
    /// `address`.
    pub fn detach(
        &self,
        call: &mut Call,
        address: usize,
        mut unmap: impl FnMut(Range<usize>),
    ) -> Attempt<Done<()>> {
        let editor = self.pieces.edit(call);
        let onwards = core::iter::successors(editor.from(address), |it| editor.from(it.end));
        let mut onwards = onwards.skip_while(|it| it.base != address).peekable();
        let first = *onwards.peek().ok_or(Errno::INVAL)?;
        let end = address.saturating_add(first.length).max(first.end);
        for piece in onwards.take_while(|it| it.start < end) {
            if (piece.base, piece.serial) == (address, first.serial) {
                // In this order, a child that is forked in between finds a hole and drops the piece.
                unmap(piece.range());
                Self::cut(call, &editor, piece.range(), u64::MAX);
            }
        }
        drop(editor);
        Ok(Done::with(()).then(|| self.tidy(call)))
    }

    /// Runs `change`, which rearranges the address space and may copy what is at `source`, and
    /// records its effect. It runs with no lock held, so other threads may attach in the addresses
    /// that it frees before this has recorded them. Their pieces are told apart by rank.
    pub fn follow(
        &self,
        call: &mut Call,
        source: Option<usize>,
        change: impl FnOnce() -> Rearrangement,
    ) -> Done<()> {
        let mut copy = source.and_then(|address| {
            let editor = self.pieces.edit(call);
            editor.from(address).filter(|it| it.start <= address).inspect(|it| it.count(call, 1))
        });
        let rank = self.pieces.next_rank();
        let Rearrangement { vacated, copied } = change();
        let editor = self.pieces.edit(call);
        Self::cut(call, &editor, vacated, rank);
        if let Some((from, to)) = copied {
            match copy.take().map(|it| it.moved_by(to.start.wrapping_sub(from))) {
                Some(it) => {
                    Self::place(call, &editor, Piece { start: to.start, end: to.end, ..it })
                }
                None => Self::cut(call, &editor, to, rank),
            }
        }
        drop(editor);
        Done::with(()).then(|| {
            copy.map(|unused| withdraw(call, &unused));
            self.tidy(call)
        })
    }

    /// Counts the pieces that are not counted yet, as they are in a forked child. Holdings that
    /// the parent made for `child` are taken over with their counts, so nobody sees a change.
    pub fn count_all(&self, call: &mut Call, child: Option<PendingChild>) -> Attempt<()> {
        let mut outcome = Ok(());
        for piece in self.each(call.caller()).filter(|it| it.holding.is_none()) {
            match self.count_one(call, &piece, child) {
                Err(Failure::NoRoom) => outcome = Err(Failure::NoRoom),
                result => result?,
            }
        }
        // Another thread of the parent may have detached some just before the fork.
        for piece in self.each(call.caller()) {
            let editor = self.pieces.edit(call);
            if let Some((_, holding)) = editor.from(piece.start).and_then(|it| it.counted_in(call))
            {
                holding.add(-(holding.unclaimed.load() as i32));
                holding.unclaimed.store(0);
            }
        }
        outcome
    }

    fn count_one(
        &self,
        call: &mut Call,
        piece: &Piece,
        child: Option<PendingChild>,
    ) -> Attempt<()> {
        let Some(locked) = piece.lock_segment(call)? else { return Ok(()) };
        let (view, member, pid) = (call.view, call.member(), call.identity.pid);
        let left =
            child.map(|it| locked.holding_of(view, Holder::Child(it))).transpose()?.flatten();
        if let Some(holding) = left {
            holding.unclaimed.store(holding.count.load());
            let _ = call.begin(locked.held()).publish([
                holding.member.change(|_| member),
                holding.pid.change(|_| pid),
                holding.child.change(|_| None),
            ])?;
        }
        let holding =
            left.map_or_else(|| locked.provide_holding(call, Holder::Member(member)), Ok)?;
        let editor = self.pieces.edit(call);
        let is_same = |it: &Piece| it.serial == piece.serial && it.holding.is_none();
        if let Some(piece) = editor.from(piece.start).filter(is_same) {
            match holding.unclaimed.load().checked_sub(1) {
                Some(unclaimed) => holding.unclaimed.store(unclaimed),
                None => _ = holding.add(1),
            }
            editor.update(piece.start, &Piece { holding: view.link(holding), member, ..piece });
        }
        Ok(())
    }
}

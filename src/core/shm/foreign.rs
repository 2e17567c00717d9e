//! Counting the attachments of another process, which does its own mapping. A supervisor needs
//! this.

use super::attachments::{Attachments, Mapper, Placement, Rearrangement, admit, withdraw};
use super::pieces::{Piece, WORDS};
use crate::caller::Call;
use crate::registry::Id;
use crate::sys::file::File;
use crate::{Attempt, Done, Failure::Damaged, Failure::NoRoom};
use core::cell::Cell;
use core::ops::Range;

/// One attachment, as it passes from a parent's [`ForeignSpace`] to its child's.
pub type Inherited = [u64; WORDS];

/// The attachments last as long as the calling process does.
#[derive(Default)]
pub struct ForeignSpace {
    attachments: Attachments,
    /// The one that has been counted, and is being mapped.
    pending: Cell<Option<Piece>>,
}

impl ForeignSpace {
    /// Counts an attachment, and says which file is to be mapped, how, and for what length.
    pub fn begin_attach(
        &self,
        call: &mut Call,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Attempt<Done<(File, Placement, usize)>> {
        let (id, placement) = (id.checked()?, Placement::new(address, flags)?);
        self.attachments.pieces.edit(call).reserve(call.view)?;
        let (piece, file) = admit(call, id, &placement, Mapper::Another)?;
        let unfinished = self.pending.replace(Some(piece));
        let done = Done::with((file, placement, piece.length));
        Ok(done.then(|| unfinished.map_or(Ok(()), |it| withdraw(call, &it))))
    }

    /// Records where the latest attachment has been mapped, or that it has not.
    pub fn finish_attach(&self, call: &mut Call, start: Option<usize>) -> Attempt<Done<()>> {
        let piece = self.pending.take().ok_or(Damaged)?;
        let Some(start) = start else { return Ok(Done::with(()).then(|| withdraw(call, &piece))) };
        Attachments::place(call, &self.attachments.pieces.edit(call), piece.moved_by(start));
        Ok(Done::with(()).then(|| self.attachments.tidy(call)))
    }

    /// `shmdt`, which tells `unmap` of each piece.
    pub fn detach(
        &self,
        call: &mut Call,
        address: usize,
        unmap: impl FnMut(Range<usize>),
    ) -> Attempt<Done<()>> {
        self.attachments.detach(call, address, unmap)
    }

    pub fn record(&self, call: &mut Call, change: Rearrangement) -> Attempt<Done<()>> {
        let source = change.copied.as_ref().map(|copy| copy.0);
        Ok(self.attachments.follow(call, source, || change))
    }

    /// What a forked child inherits. As on Linux, that counts as the parent attaching again.
    pub fn prepare_fork(&self, call: &mut Call) -> Attempt<Done<Vec<Inherited>>> {
        let pass = |piece: Piece| {
            piece.counted_in(call).inspect(|(segment, it)| segment.stamp_attach(it.pid.get()));
            piece.pack()
        };
        Ok(Done::with(self.attachments.each(call.caller()).map(pass).collect()))
    }

    /// Counts what the parent has passed on, which it must still have attached.
    pub fn inherit(&self, call: &mut Call, attachments: &[Inherited]) -> Attempt<Done<()>> {
        for piece in attachments.iter().copied().map(Piece::unpack) {
            let editor = self.attachments.pieces.edit(call);
            let inherited = Piece { holding: None, rank: editor.take_rank(), ..piece };
            let is_known = self.attachments.pieces.overlaps(&piece.range());
            if !is_known && !editor.insert(call.view, &inherited) {
                return Err(NoRoom);
            }
        }
        self.attachments.count_all(call, None).map(Done::with)
    }
}

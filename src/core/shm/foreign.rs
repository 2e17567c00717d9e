//! Counting the attachments of another process, which does its own mapping. A supervisor needs this.

use super::attach::{OwnSpace, Placement, Rearrangement};
use super::space::{Attachment, Space};
use super::table::Table;
use crate::caller::Call;
use crate::memory::Offset;
use crate::registry::Id;
use crate::sys::file::File;
use crate::{Attempt, Done, Errno, Failure::Damaged};
use core::ops::Range;

/// The attachments last as long as the calling process does.
#[derive(Default)]
pub struct ForeignSpace(OwnSpace);

impl ForeignSpace {
    /// What [`Self::inherit`] knows this space by.
    pub fn number(&self) -> u64 {
        self.0.number().into()
    }

    /// Counts an attachment, and says which file is to be mapped, how, and for what length.
    pub fn begin_attach(
        &self,
        call: &mut Call,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Attempt<Done<(File, Placement, usize)>> {
        let (id, placement) = (id.checked()?, Placement::new(address, flags)?);
        let table = Table::lock(call)?;
        let (space, segment, file) = self.0.admit(call, &table, id, &placement)?;
        if placement.wraps(segment) {
            return Err(Errno::INVAL.into());
        }
        let mut tx = call.begin(table.held());
        table.attach(&mut tx, space, segment, 0..0, u64::MAX)?;
        Ok(tx.finish((file, placement, segment.file_length() as usize)))
    }

    /// Records where the latest attachment has been mapped, or that it has not.
    pub fn finish_attach(&self, call: &mut Call, start: Option<usize>) -> Attempt<Done<()>> {
        let table = Table::lock(call)?;
        let space = self.0.get(call)?.ok_or(Damaged)?;
        let attachment = call.view.follow(&space.attachments)?.ok_or(Damaged)?;
        let Some(start) = start.map(|start| start as u64) else {
            return table.detach(call, space, attachment);
        };
        let tx = call.begin(table.held());
        tx.set(&attachment.start, start)?;
        tx.set(&attachment.end, start + table.segment_of(attachment)?.file_length())?;
        tx.set(&attachment.base, start)?;
        Ok(tx.finish(()).then(|| table.cut(call, space, &attachment.range(), Some(attachment))))
    }

    /// `shmdt`, which tells `unmap` of each piece.
    pub fn detach(
        &self,
        call: &mut Call,
        address: usize,
        unmap: impl FnMut(Range<usize>),
    ) -> Attempt<Done<()>> {
        self.0.detach_with(call, address, unmap)
    }

    pub fn record(&self, call: &mut Call, change: Rearrangement) -> Attempt<Done<()>> {
        self.0.follow(call, || change)
    }

    /// Counts, for a forked child, the attachments of its parent's space, which must still live.
    pub fn inherit(&self, call: &mut Call, parent: u64) -> Attempt<Done<()>> {
        let (table, view) = (Table::lock(call)?, call.view);
        let parent: &Space = view.get(Offset::new(parent as u32).ok_or(Damaged)?)?;
        let heir = self.0.create(call, &table)?;
        Ok(Done::with(()).then(|| {
            for attachment in view.walk(&parent.attachments, Attachment::next) {
                let (attachment, mut tx) = (attachment?, call.begin(table.held()));
                let segment = table.segment_of(attachment)?;
                table.attach(&mut tx, heir, segment, attachment.range(), attachment.base.get())?;
                tx.set(&segment.last_pid, parent.pid.load())?;
                tx.commit();
            }
            Ok(())
        }))
    }
}

//! Counting the attachments of another process, which does its own mapping. A supervisor needs
//! this.

use super::attachments::{Attachments, Holder, admit, withdraw};
use super::change::Rearrangement;
use super::mapping::Placement;
use super::vmas::{NamespaceTag, Vma, WORDS};
use crate::caller::Call;
use crate::registry::Id;
use crate::segment_files::Source;
use crate::{Attempt, Done, Errno, Failure::Damaged, Failure::NoRoom, Result};
use core::cell::Cell;
use core::ops::Range;

/// One attachment, as it passes from a parent's [`ForeignSpace`] to its child's.
pub type Inherited = [u64; WORDS];

/// The attachments last as long as the calling process does.
#[derive(Default)]
pub struct ForeignSpace {
    attachments: Attachments,
    /// The one that has been counted, and is being mapped.
    pending: Cell<Option<Vma>>,
}

impl ForeignSpace {
    /// Counts an attachment, and says what is to be mapped, how, and for what length.
    pub fn begin_attach(
        &self,
        call: &mut Call,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Attempt<Done<(Source, Placement, usize)>> {
        let (id, placement, pid) =
            (id.checked()?, Placement::new(address, flags)?, call.identity.pid);
        self.attachments.vmas.edit(pid.number).reserve(NamespaceTag::of(call.view))?;
        // The other process's mappings cannot be replaced from here.
        let is_attached =
            |serial| self.attachments.each(pid).any(|it| it.reference.serial == serial);
        let remap =
            |serial, _: &Source| if is_attached(serial) { Err(Errno::BUSY) } else { Ok(()) };
        let (vma, source) = admit(call, id, &placement, false, &remap)?;
        let unfinished = self.pending.replace(Some(vma));
        let done = Done::with((source, placement, vma.length));
        Ok(done.then(|| unfinished.map_or(Ok(()), |it| withdraw(call, &it))))
    }

    /// Records where the latest attachment has been mapped, or that it has not.
    pub fn finish_attach(&self, call: &mut Call, start: Option<usize>) -> Attempt<Done<()>> {
        let vma = self.pending.take().ok_or(Damaged)?;
        let Some(start) = start else { return Ok(Done::with(()).then(|| withdraw(call, &vma))) };
        self.change(call, |holder| {
            holder.place(&self.attachments.vmas.edit(holder.pid.number), vma.moved_by(start));
            Ok(())
        })
    }

    /// `shmdt`, which tells `unmap` of each area.
    pub fn detach(
        &self,
        call: &mut Call,
        address: usize,
        unmap: impl FnMut(Range<usize>),
    ) -> Attempt<Done<()>> {
        self.change(call, |holder| self.attachments.detach(holder, address, unmap))
    }

    pub fn record(&self, call: &mut Call, change: Rearrangement) -> Attempt<Done<()>> {
        let source = change.copied.as_ref().map(|copy| copy.0);
        self.change(call, |holder| {
            self.attachments.follow(holder, source, || change);
            Ok(())
        })
    }

    fn change(
        &self,
        call: &mut Call,
        edit: impl FnOnce(Holder) -> Result<()>,
    ) -> Attempt<Done<()>> {
        let view = call.view;
        edit(Holder { pid: call.identity.pid, views: &|_| Some(view) })?;
        Ok(Done::with(()).then(|| self.attachments.tidy(call)))
    }

    /// What a forked child inherits. As on Linux, that counts as the parent attaching again.
    pub fn prepare_fork(&self, call: &mut Call) -> Attempt<Done<Vec<Inherited>>> {
        let pass = |vma: Vma| {
            vma.reference
                .holder(call.view)
                .inspect(|&pid| vma.reference.stamp_attach(call.view, pid));
            vma.pack()
        };
        Ok(Done::with(self.attachments.each_in(call).map(pass).collect()))
    }

    /// Counts what the parent has passed on, which it must still have attached.
    pub fn inherit(&self, call: &mut Call, attachments: &[Inherited]) -> Attempt<Done<()>> {
        for vma in attachments.iter().copied().map(Vma::unpack) {
            let editor = self.attachments.vmas.edit(call.identity.pid.number);
            let (namespace, reference) = (NamespaceTag::of(call.view), vma.reference.uncounted());
            let inherited = Vma { rank: editor.take_rank(), namespace, reference, ..vma };
            let is_known = self.attachments.vmas.overlaps(&vma.range());
            if !is_known && !editor.insert(&inherited) {
                return Err(NoRoom);
            }
        }
        self.attachments.count_all(call).map(|_| Done::with(()))
    }
}

//! One address space's attachments: keeping its private table and the shared counts in step.
//!
//! An attachment is counted before it is mapped, and until after it has left the table. So a count
//! is never too low, and the table's lock is never held while a segment's lock is awaited.

use super::change::Rearrangement;
use super::mapping::Placement;
use super::vmas::{Editor, NamespaceTag, Vma, Vmas};
use crate::caller::Call;
use crate::memory::View;
use crate::registry::Id;
use crate::segment_files::Source;
use crate::shm::{Admission, Reference};
use crate::sys::process::Pid;
use crate::{Attempt, Errno, Failure, Result};
use core::ops::Range;

/// The process whose table it is, and the namespaces that it has open. What needs only this takes
/// no shared lock, and makes no system call of its own.
#[derive(Clone, Copy)]
pub struct Holder<'a, 'n> {
    pub pid: Pid,
    pub views: &'a dyn Fn(NamespaceTag) -> Option<View<'n>>,
}

impl Holder<'_, '_> {
    /// Returns whether the segment needs tidying.
    fn release(self, vma: &Vma) -> bool {
        (self.views)(vma.namespace).is_some_and(|view| vma.reference.release(view))
    }

    /// Records an area that has been counted and mapped, in the place of whatever was there.
    pub fn place(self, editor: &Editor, vma: Vma) {
        self.cut(editor, vma.range(), u64::MAX);
        (self.views)(vma.namespace).inspect(|&view| vma.reference.stamp_attach(view, self.pid));
        if !editor.insert(&Vma { rank: editor.take_rank(), ..vma }) {
            self.release(&vma);
        }
    }

    /// Records that `hole` no longer shows the areas below `rank`.
    pub fn cut(self, editor: &Editor, hole: Range<usize>, rank: u64) {
        let mut address = hole.start;
        while let Some(vma) = editor.from(address).filter(|it| it.start.max(address) < hole.end) {
            address = vma.end;
            if vma.rank < rank {
                self.cut_one(editor, vma, &hole);
            }
        }
    }

    /// As on Linux, an area with a hole in its middle counts twice from then on.
    fn cut_one(self, editor: &Editor, vma: Vma, hole: &Range<usize>) {
        let (view, reference) = ((self.views)(vma.namespace), vma.reference);
        view.inspect(|&view| reference.stamp_detach(view, self.pid));
        let (head, rest) = (Vma { end: hole.start, ..vma }, Vma { start: hole.end, ..vma });
        match (vma.start < hole.start, hole.end < vma.end) {
            (true, has_rest) => {
                // If there is no memory for the rest, forgetting it does less harm than keeping the
                // hole in the table.
                if let Some(view) = view.filter(|_| has_rest && editor.insert(&rest)) {
                    reference.duplicate(view);
                    reference.stamp_attach(view, self.pid);
                }
                editor.update(vma.start, &head);
            }
            (false, true) => editor.update(vma.start, &rest),
            (false, false) => {
                editor.remove(vma.start, || view.is_some_and(|it| reference.release(it)))
            }
        }
    }
}

/// Counts an attachment that is about to be made. The area starts at zero, and must be
/// [placed](Holder::place) or [withdrawn](withdraw).
pub fn admit(
    call: &mut Call,
    id: Id,
    placement: &Placement,
    is_for_caller: bool,
    remap: &dyn Fn(u64, &Source) -> Result<()>,
) -> Attempt<(Vma, Source)> {
    let start = placement.start.filter(|_| !placement.may_replace).unwrap_or(0);
    let admission = Admission { protection: placement.protection, start, is_for_caller, remap };
    let (reference, source, length) = Reference::take(call, id, admission)?;
    let namespace = NamespaceTag::of(call.view);
    Ok((Vma { start: 0, end: length, base: 0, length, rank: 0, namespace, reference }, source))
}

/// Takes back the count of an area that was never placed.
pub fn withdraw(call: &mut Call, vma: &Vma) -> Attempt<()> {
    vma.reference.release(call.view);
    call.briefly(|call| vma.reference.uncounted().tidy(call))
}

#[derive(Default)]
pub struct Attachments {
    pub vmas: Vmas,
}

impl Attachments {
    pub const fn new() -> Self {
        Self { vmas: Vmas::new() }
    }

    /// Every area, by rising address. The table's lock is not held between two.
    pub fn each(&self, pid: Pid) -> impl Iterator<Item = Vma> {
        let mut address = 0;
        core::iter::from_fn(move || {
            self.vmas.edit(pid.number).from(address).inspect(|it| address = it.end)
        })
    }

    /// The areas that show segments of the caller's namespace.
    pub fn each_in<'a>(&'a self, call: &Call) -> impl Iterator<Item = Vma> + use<'a> {
        let namespace = NamespaceTag::of(call.view);
        self.each(call.identity.pid).filter(move |it| it.namespace == namespace)
    }

    /// Gives `vma` a new reference. Returns false if another thread has changed it meanwhile.
    pub fn relink(&self, pid: Pid, vma: &Vma, reference: Reference) -> bool {
        let editor = self.vmas.edit(pid.number);
        let is_unchanged = editor.from(vma.start).is_some_and(|it| it.pack() == vma.pack());
        if is_unchanged {
            editor.update(vma.start, &Vma { reference, ..*vma });
        }
        is_unchanged
    }

    /// Tidies the segments of areas that have gone. Whatever is locked or belongs to another
    /// namespace is left to later calls of any process.
    #[inline]
    pub fn tidy(&self, call: &mut Call) -> Attempt<()> {
        let pid = call.identity.pid.number;
        let next = || self.vmas.has_retired().then(|| self.vmas.edit(pid).take_retired())?;
        while let Some(vma) = next() {
            if vma.namespace == NamespaceTag::of(call.view) {
                let _ = call.briefly(|call| vma.reference.tidy(call));
            }
        }
        Ok(())
    }

    /// `shmdt`, which has `unmap` deal with every area of the attachment that was made at `address`.
    pub fn detach(
        &self,
        holder: Holder,
        address: usize,
        mut unmap: impl FnMut(Range<usize>),
    ) -> Result<()> {
        let editor = self.vmas.edit(holder.pid.number);
        let mut vma = editor.from(address).ok_or(Errno::INVAL)?;
        while vma.base != address {
            vma = editor.from(vma.end).ok_or(Errno::INVAL)?;
        }
        let (first, end) = (vma, address.saturating_add(vma.length).max(vma.end));
        loop {
            if vma.base == address && vma.shows_same_segment(&first) {
                // In this order, a child that is forked in between finds a hole and drops the area.
                unmap(vma.range());
                holder.cut_one(&editor, vma, &vma.range());
            }
            match (vma.end < end).then(|| editor.from(vma.end)).flatten() {
                Some(next) if next.start < end => vma = next,
                _ => return Ok(()),
            }
        }
    }

    /// Runs `change`, which rearranges the address space and may copy what is at `source`, and
    /// records its effect. It runs with no lock held, so other threads may attach in the addresses
    /// that it frees before this has recorded them. Their areas are told apart by rank.
    pub fn follow(
        &self,
        holder: Holder,
        source: Option<usize>,
        change: impl FnOnce() -> Rearrangement,
    ) {
        let mut copy = source.and_then(|address| {
            let editor = self.vmas.edit(holder.pid.number);
            let vma = editor.from(address).filter(|it| it.start <= address)?;
            (holder.views)(vma.namespace).inspect(|&view| vma.reference.duplicate(view));
            Some(vma)
        });
        let rank = self.vmas.next_rank();
        let Rearrangement { vacated, copied } = change();
        let editor = self.vmas.edit(holder.pid.number);
        holder.cut(&editor, vacated, rank);
        if let Some((from, to)) = copied {
            match copy.take().map(|it| it.moved_by(to.start.wrapping_sub(from))) {
                Some(it) => holder.place(&editor, Vma { start: to.start, end: to.end, ..it }),
                None => holder.cut(&editor, to, rank),
            }
        }
        copy.inspect(|unused| _ = holder.release(unused));
    }

    /// Counts the areas of the caller's namespace that are not counted yet, as they are in a forked
    /// child. Returns how many of them the parent had counted for it.
    pub fn count_all(&self, call: &mut Call) -> Attempt<u32> {
        let (pid, mut outcome) = (call.identity.pid, Ok(0));
        for vma in self.each_in(call).filter(|it| !it.reference.is_counted()) {
            match vma.reference.inherit(call, |counted| self.relink(pid, &vma, counted)) {
                Ok(is_claimed) => outcome = outcome.map(|count| count + u32::from(is_claimed)),
                Err(Failure::NoRoom) => outcome = Err(Failure::NoRoom),
                Err(failure) => return Err(failure),
            }
        }
        outcome
    }
}

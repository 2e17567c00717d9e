//! This process's attachments: `shmat`, `shmdt`, and what `fork` and `exit` do to them.
//!
//! A child finds its parent's table in its memory. Before it changes anything it adopts the table:
//! it drops what it has not inherited, and counts the rest as its own. That happens in its fork
//! handler, or at its first call if no handler ran.
#![allow(unsafe_code)]

use super::attachments::{Attachments, Holder, admit, withdraw};
use super::change::{Change, Rearrangement};
use super::mapping::{self, Placement};
use super::vmas::{NamespaceTag, Vma};
use super::{core_dump, execution};
use crate::caller::Call;
use crate::memory::{View, Word, digest};
use crate::process::PendingChild;
use crate::registry::Id;
use crate::segment_files::Source;
use crate::shm::Reference;
use crate::store::Cause;
use crate::sys::process::Pid;
use crate::{Attempt, Done, Errno, Failure, Result};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use rustix::mm::ProtFlags;

pub struct OwnSpace {
    attachments: Attachments,
    /// This finds a namespace that the process has open.
    views: fn(NamespaceTag) -> Option<View<'static>>,
    /// The pid and the record of the process that has adopted the table.
    pid: AtomicU64,
    process: AtomicU64,
    /// Whether an area may still lack its count in a forked child.
    has_uncounted: AtomicBool,
    /// The child of the latest fork, and the number of holdings that were made for it.
    bequest: [AtomicU64; 2],
    /// In a child, the record that its parent left for it, until the table has been counted.
    inherited: AtomicU64,
    /// The start and the end of an attachment that is being made. The end is zero if there is none.
    unfinished: [AtomicUsize; 2],
}

impl OwnSpace {
    pub const fn new(views: fn(NamespaceTag) -> Option<View<'static>>) -> Self {
        Self {
            attachments: Attachments::new(),
            views,
            pid: AtomicU64::new(0),
            process: AtomicU64::new(0),
            has_uncounted: AtomicBool::new(false),
            bequest: [const { AtomicU64::new(0) }; 2],
            inherited: AtomicU64::new(0),
            unfinished: [const { AtomicUsize::new(0) }; 2],
        }
    }

    #[inline]
    fn holder(&self) -> Holder<'_, 'static> {
        Holder { pid: Pid::unpack(self.pid.load(Acquire)), views: &self.views }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.attachments.vmas.is_empty() && self.unfinished[1].load(Acquire) == 0
    }

    /// Whether `change` may affect an attachment. It never waits, and may be asked outside a call.
    #[inline]
    pub fn is_concerned_by(&self, change: &Change) -> bool {
        change.touches(|range| self.attachments.vmas.overlaps(range))
    }

    /// The process that has adopted the table.
    #[inline]
    pub fn owner(&self) -> Pid {
        self.holder().pid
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
        let (pid, namespace) = (call.identity.pid, NamespaceTag::of(call.view));
        let remap = |serial, source: &Source| {
            execution::remap(&self.attachments, pid, (namespace, serial), source)
        };
        let (vma, source) = admit(call, id, &placement, true, &remap)?;
        let editor = self.attachments.vmas.edit(pid.number);
        if let Source::File(_) = source {
            core_dump::include_segments();
        }
        // Room comes first, since a mapping that has replaced another cannot be taken back.
        let start = editor.reserve(vma.namespace).or(Err(Errno::NOMEM)).and_then(|()| {
            if is_alone || placement.may_replace {
                // SAFETY: passed on to the caller.
                unsafe { mapping::map(&source, &placement, vma.length) }
            } else {
                self.map_as_unfinished(&source, &placement, vma.length)
            }
        });
        if let Ok(start) = start {
            self.holder().place(&editor, vma.moved_by(start));
        }
        self.unfinished[1].store(0, Release);
        drop((editor, source));
        if start == Err(Errno::PERM) && placement.protection.contains(ProtFlags::EXEC) {
            call.view.files().report(Cause::NotExecutable);
        }
        // Linux counts a failed attempt as attaching and detaching, so it is not made again.
        Ok(Done(start).then(|| match start {
            Ok(_) => self.attachments.tidy(call),
            Err(_) => withdraw(call, &vma),
        }))
    }

    /// A child that another thread forks just now gets the mapping, but not yet its place in the
    /// table. So the addresses are taken and noted first, and such a child gives them up.
    fn map_as_unfinished(
        &self,
        source: &Source,
        placement: &Placement,
        length: usize,
    ) -> Result<usize> {
        let start = mapping::take_addresses(placement, length)?;
        self.unfinished[0].store(start, Release);
        self.unfinished[1].store(start + length, Release);
        let placement = Placement { start: Some(start), may_replace: true, ..*placement };
        // SAFETY: the addresses have just been taken, and nobody has been told.
        unsafe { mapping::map(source, &placement, length).inspect_err(|_| self.drop_unfinished()) }
    }

    /// The caller holds the table's lock.
    fn drop_unfinished(&self) {
        let range = self.unfinished[0].load(Acquire)..self.unfinished[1].swap(0, AcqRel);
        if !range.is_empty() {
            // SAFETY: no `shmat` of this process has returned these addresses.
            unsafe { mapping::unmap(range) };
        }
    }

    /// `shmdt`. Like the next two functions, it needs a table that the process has adopted, and
    /// should be followed by [`Self::tidy`].
    ///
    /// # Safety
    /// Nothing may refer any more to the attachment that was made at `address`.
    pub unsafe fn detach(&self, address: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.attachments.detach(self.holder(), address, |range| unsafe { mapping::unmap(range) })
    }

    /// Has `make` make the call that `change` describes, and records its effect if it succeeds.
    pub fn follow(&self, change: Change, make: impl FnOnce() -> Option<usize>) {
        let source = change.source();
        let effect = || make().map_or_else(Rearrangement::default, |result| change.effect(result));
        self.attachments.follow(self.holder(), source, effect);
    }

    /// Gives up removed segments, so that their memory goes with this process rather than at
    /// someone's later call. They stay mapped, since other threads may still be using them.
    pub fn announce_exit(&self) {
        let holder = self.holder();
        for vma in self.attachments.each(holder.pid) {
            if (self.views)(vma.namespace).is_some_and(|view| vma.reference.is_removed(view)) {
                holder.cut(&self.attachments.vmas.edit(holder.pid.number), vma.range(), u64::MAX);
            }
        }
    }

    #[inline]
    pub fn needs_tidying(&self) -> bool {
        self.attachments.vmas.has_retired()
    }

    /// Destroys the removed segments that this process was the last to detach.
    pub fn tidy(&self, call: &mut Call) -> Attempt<Done<()>> {
        self.attachments.tidy(call).map(Done::with)
    }

    /// Moves the segments in `range` off a `noexec` file system. Returns whether any has moved.
    pub fn allow_execution(&self, call: &mut Call, range: &Change) -> Attempt<Done<bool>> {
        self.ensure_own(call)?;
        let (pid, mut has_moved) = (call.identity.pid, false);
        for vma in self.attachments.each_in(call).filter(|it| range.concerns(&it.range())) {
            let segment = (vma.namespace, vma.reference.serial);
            has_moved |= vma.reference.move_for_execution(call, |it| {
                execution::remap(&self.attachments, pid, segment, it)
            })?;
            if vma.reference.forbids_execution(call.view) {
                call.view.files().report(Cause::NotExecutable);
            }
        }
        Ok(Done::with(has_moved))
    }

    /// Whether a segment of the namespace is attached.
    pub fn has_any_of(&self, view: View) -> bool {
        self.attachments.each(self.owner()).any(|it| it.namespace == NamespaceTag::of(view))
    }

    /// Counts a child's attachments before the fork, so that they are right as soon as it returns.
    pub fn prepare_fork(&self, call: &mut Call) -> Attempt<Done<PendingChild>> {
        self.ensure_own(call)?;
        let (child, pid, mut made) = (call.begin_fork()?, call.identity.pid, 0);
        for vma in self.attachments.each_in(call) {
            let bequeathed = vma.reference.bequeath(call, child);
            if let Some(reference) = bequeathed.inspect_err(|_| child.close(call.view))? {
                self.attachments.relink(pid, &vma, reference);
                made += 1;
            }
        }
        // Threads may fork at once, and a child must never see another's count under its own name.
        let _editor = self.attachments.vmas.edit(pid.number);
        self.bequest[0].store(0, Release);
        self.bequest[1].store(made, Release);
        self.bequest[0].store(Some(child).pack(), Release);
        Ok(Done::with(child))
    }

    /// Tells a forked child, while it has one thread, which record its parent has left for it.
    pub fn inherit(&self, child: Option<PendingChild>) {
        // A child in a new PID namespace can have its parent's pid.
        self.pid.store(0, Release);
        if child.is_some() {
            self.inherited.store(child.pack(), Release);
        }
    }

    /// Makes the table this process's own, unless it is already, and counts the attachments of the
    /// caller's namespace.
    #[inline]
    pub fn ensure_own(&self, call: &mut Call) -> Attempt<()> {
        let is_own = self.owner() == call.identity.pid;
        if is_own && !self.has_uncounted.load(Acquire) { Ok(()) } else { self.adopt(call) }
    }

    #[cold]
    #[inline(never)]
    fn adopt(&self, call: &mut Call) -> Attempt<()> {
        self.disown(call);
        let claimed = match self.attachments.count_all(call) {
            // They can be used and detached all the same, and the next call tries again.
            Err(Failure::NoRoom) => return Ok(()),
            result => result?,
        };
        if let Some(child) = Option::<PendingChild>::unpack(self.inherited.load(Acquire)) {
            // Another thread of the parent may have detached or forked during the fork.
            let expected = [Some(child).pack(), claimed.into()];
            if self.bequest.each_ref().map(|it| it.load(Acquire)) != expected {
                Reference::renounce_unclaimed(call)?;
            }
            child.close(call.view);
            self.inherited.store(0, Release);
        }
        self.has_uncounted.store(false, Release);
        self.attachments.tidy(call)
    }

    /// Counts the attachments that a forked child has in a namespace which its parent had left.
    pub fn count_in_former_namespace(&self, call: &mut Call) -> Attempt<Done<()>> {
        self.attachments.count_all(call)?;
        self.tidy(call)
    }

    /// In a forked child, this forgets the parent's counts, and drops what was not inherited.
    fn disown(&self, call: &Call) {
        let holder = Holder { pid: call.identity.pid, ..self.holder() };
        // Records of different namespaces can have the same name.
        let process = digest(&[call.process().pack(), call.view.identity()]);
        let editor = self.attachments.vmas.edit(holder.pid.number);
        if self.owner() != holder.pid && self.process.load(Acquire) != process {
            self.drop_unfinished();
            while editor.take_retired().is_some() {}
            editor.update_all(|vma| Vma { reference: vma.reference.uncounted(), ..vma });
            let mut address = 0;
            while let Some(stretch) = editor.stretch_from(address) {
                address = stretch.start;
                while let Some(hole) = mapping::first_hole(address..stretch.end) {
                    address = hole.end;
                    holder.cut(&editor, hole, u64::MAX);
                }
                address = stretch.end;
            }
            self.process.store(process, Release);
        }
        self.has_uncounted.store(true, Release);
        self.pid.store(holder.pid.pack(), Release);
    }
}

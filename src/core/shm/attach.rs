//! `shmat` and `shmdt`, and following this process's attachments through `munmap` and `fork`.

use super::segment::Segment;
use super::space::{self, Attachment, Space};
use super::table::{Common, Table};
use crate::caller::Call;
use crate::memory::{Offset, View};
use crate::registry::{Access, Id, Object};
use crate::sys::arch::page_size;
use crate::sys::file::File;
use crate::{Attempt, Done, Errno, Failure::Damaged, refuse};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicI32, AtomicU32};
use rustix::fs::OFlags;
use rustix::mm::ProtFlags;

/// This process's record in the namespace. Its user must keep forks out of every method.
#[derive(Default)]
pub struct OwnSpace {
    space: AtomicU32,
    /// Whose record it is, since a child inherits this value.
    pid: AtomicI32,
}

/// The record and token that await a child about to be forked.
pub struct Legacy {
    space: Offset<Space>,
    token: File,
}

/// What a call like `munmap` or `mremap` did.
#[derive(Default)]
pub struct Rearrangement {
    /// Addresses that no longer show what they did.
    pub vacated: Range<usize>,
    /// The address whose contents now also start this range, replacing what was there.
    pub copied: Option<(usize, Range<usize>)>,
}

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
        Ok(Self {
            start: (address != 0).then_some(start),
            protection,
            may_replace: has(libc::SHM_REMAP),
        })
    }

    pub(super) fn wraps(&self, segment: &Segment) -> bool {
        self.start.unwrap_or(0).checked_add(segment.size.get() as usize).is_none()
            && !self.may_replace
    }
}

impl OwnSpace {
    pub const fn new() -> Self {
        Self { space: AtomicU32::new(0), pid: AtomicI32::new(0) }
    }

    /// False means that the process has no attachment.
    #[inline]
    pub fn exists(&self) -> bool {
        self.space.load(Acquire) != 0
    }

    pub fn forget(&self) {
        self.space.store(0, Release);
    }

    pub(super) fn number(&self) -> u32 {
        self.space.load(Acquire)
    }

    pub(super) fn get<'n>(&self, call: &Call<'n>) -> Attempt<Option<&'n Space>> {
        let (view, pid) = (call.view, call.identity.pid);
        let offset =
            Offset::new(self.space.load(Acquire)).filter(|_| self.pid.load(Acquire) == pid.number);
        // If its token's file was deleted, others may have reaped the record.
        let mut spaces = view.walk(&view.root::<Common>().spaces, Space::next);
        let is_ours = |space: &Space| view.link(space) == offset && space.pid.load() == pid;
        offset.and_then(|_| spaces.find(|space| space.map_or(true, is_ours))).transpose()
    }

    fn adopt(&self, call: &Call, space: &Space, token: File) -> Attempt<()> {
        space::pin(call.view, token)?;
        space.pid.store(call.identity.pid);
        space.witness.store(call.id());
        self.pid.store(call.identity.pid.number, Release);
        self.space.store(call.view.link(space).map_or(0, Offset::granules), Release);
        Ok(())
    }

    /// Whether an attachment may overlap `range`. Takes no lock, so no other method may be running.
    pub fn overlaps(&self, view: View, range: &Range<usize>) -> bool {
        let space =
            Offset::<Space>::new(self.space.load(Acquire)).and_then(|space| view.get(space).ok());
        space.is_some_and(|space| {
            view.walk(&space.attachments, Attachment::next)
                .any(|it| it.is_ok_and(|it| it.overlaps(range)))
        })
    }

    pub fn attach(
        &self,
        call: &mut Call,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Attempt<Done<usize>> {
        let (id, placement) = (id.checked()?, Placement::new(address, flags)?);
        let table = Table::lock(call)?;
        let (space, segment, file) = self.admit(call, &table, id, &placement)?;
        let length = segment.weight() as usize * page_size();
        // Recorded first, since a mapping that has replaced another cannot be taken back.
        let mut tx = call.begin(table.held());
        let attachment = table.attach(&mut tx, space, segment, 0..0, 0)?;
        let Placement { start, protection, may_replace } = placement;
        let map = || space::map(file, start, length, protection, may_replace);
        match if placement.wraps(segment) { Err(Errno::INVAL) } else { map() } {
            Ok(start) => {
                attachment.place(&tx, start..start + length, start as u64);
                Ok(tx
                    .finish(start)
                    .then(|| table.cut(call, space, &attachment.range(), Some(attachment))))
            }
            // Linux counts a failed attempt as attaching and detaching.
            Err(errno) => {
                drop(tx);
                Ok(Done(Err(errno)).then(|| {
                    let _ = table.commit_or_remove(call.begin(table.held()), segment)?;
                    table.segments.finish_removal(call)
                }))
            }
        }
    }

    /// Checks that the caller may attach the segment, and opens its file.
    pub(super) fn admit<'n>(
        &self,
        call: &mut Call<'n>,
        table: &Table<'n>,
        id: Id,
        placement: &Placement,
    ) -> Attempt<(&'n Space, &'n Segment, File)> {
        let (mut access, mut mode) = (Access::READ, OFlags::RDONLY);
        if placement.protection.contains(ProtFlags::WRITE) {
            (access, mode) = (access | Access::WRITE, OFlags::RDWR);
        }
        if placement.protection.contains(ProtFlags::EXEC) {
            access = access | Access::EXECUTE;
        }
        let segment: &Segment = Segment::registry(call.view).find(call, id)?;
        segment.header.check(call, access)?;
        if segment.is_abandoned.get() {
            return refuse(Errno::IDRM);
        }
        let space = match self.get(call)? {
            Some(space) => space,
            None => self.create(call, table)?,
        };
        Ok((space, segment, segment.open(call, table.held(), mode)?))
    }

    pub(super) fn create<'n>(&self, call: &mut Call<'n>, table: &Table<'n>) -> Attempt<&'n Space> {
        let space = table.add_space(call)?;
        self.adopt(call, space, space.take_token(call.view)?).map(|()| space)
    }

    /// Detaches every piece of the attachment that was made at `address`.
    pub fn detach(&self, call: &mut Call, address: usize) -> Attempt<Done<()>> {
        self.detach_with(call, address, space::unmap)
    }

    pub(super) fn detach_with(
        &self,
        call: &mut Call,
        address: usize,
        mut unmap: impl FnMut(Range<usize>),
    ) -> Attempt<Done<()>> {
        let (table, view) = (Table::lock(call)?, call.view);
        let space = self.get(call)?.ok_or(Errno::INVAL)?;
        let pieces = || {
            let all = view.walk(&space.attachments, Attachment::next).map_while(Result::ok);
            all.filter(|it| it.base.get() == address as u64)
        };
        let segment =
            pieces().min_by_key(|piece| piece.start.get()).ok_or(Errno::INVAL)?.segment.get();
        let mut pieces = pieces().filter(|piece| piece.segment.get() == segment);
        let mut detach = |piece: &Attachment| {
            let range = piece.range();
            table.detach(call, space, piece).inspect(|_| unmap(range))
        };
        let done = detach(pieces.next().ok_or(Damaged)?)?;
        Ok(done.then(|| pieces.try_for_each(|piece| detach(piece).map(drop))))
    }

    /// Runs `change`, which rearranges the address space, and records its effect.
    pub fn follow(
        &self,
        call: &mut Call,
        change: impl FnOnce() -> Rearrangement,
    ) -> Attempt<Done<()>> {
        let (table, view) = (Table::lock(call)?, call.view);
        let space = self.get(call)?.ok_or(Damaged)?;
        let Rearrangement { vacated, copied } = change();
        Ok(Done::with(()).then(|| {
            let mut copy = None;
            if let Some((from, to)) = copied {
                let mut attachments =
                    view.walk(&space.attachments, Attachment::next).map_while(Result::ok);
                if let Some(source) =
                    attachments.find(|attachment| attachment.range().contains(&from))
                {
                    let base = source.base.get().wrapping_add(to.start.wrapping_sub(from) as u64);
                    let mut tx = call.begin(table.held());
                    copy = table
                        .attach(&mut tx, space, table.segment_of(source)?, to.clone(), base)
                        .ok();
                    if copy.is_some() {
                        tx.commit();
                    }
                }
                table.cut(call, space, &to, copy)?;
            }
            if vacated.is_empty() { Ok(()) } else { table.cut(call, space, &vacated, copy) }
        }))
    }

    /// Counts a child's attachments before the fork, so that they are right as soon as it returns.
    /// If no child comes, dropping the legacy frees its token and the record is reaped.
    pub fn bequeath(&self, call: &mut Call) -> Attempt<Option<Legacy>> {
        let (table, view) = (Table::lock(call)?, call.view);
        let Some(own) = self.get(call)?.filter(|own| own.attachments.get().is_some()) else {
            return Ok(None);
        };
        let heir = table.add_space(call)?;
        let token = heir.take_token(view)?;
        for attachment in view.walk(&own.attachments, Attachment::next) {
            let (attachment, mut tx) = (attachment?, call.begin(table.held()));
            table.attach(
                &mut tx,
                heir,
                table.segment_of(attachment)?,
                attachment.range(),
                attachment.base.get(),
            )?;
            tx.commit();
        }
        Ok(view.link(heir).map(|space| Legacy { space, token }))
    }

    /// Lets the memory of removed segments go with this process, rather than at someone's next
    /// call. The attachments stay, since other threads and destructors may still use them.
    pub fn announce_exit(&self, call: &mut Call) -> Attempt<()> {
        let table = Table::lock(call)?;
        let Some(own) = self.get(call)? else { return Ok(()) };
        own.is_exiting.store(true);
        let mut attachments = call.view.walk(&own.attachments, Attachment::next);
        attachments.try_for_each(|attachment| {
            table.release_if_abandoned(call, table.segment_of(attachment?)?)
        })
    }

    /// Whether the record is the calling process's own. A vfork child sees its parent's.
    pub fn is_own(&self) -> bool {
        self.exists() && self.pid.load(Acquire) == rustix::process::getpid().as_raw_pid()
    }

    /// Takes up, in the child, what its parent left for it.
    pub fn inherit(&self, call: &Call, legacy: Legacy) -> Attempt<()> {
        self.adopt(call, call.view.get(legacy.space)?, legacy.token)
    }
}

//! `shmat` and `shmdt`, and following this process's attachments through `munmap` and `fork`.

use super::segment::Segment;
use super::space::{self, Attachment, Space};
use super::table::Table;
use crate::namespace::{Caller, Offset, Thread, View};
use crate::registry::{Access, Id, Object};
use crate::root::root;
use crate::sys::arch::PAGE;
use crate::sys::file::File;
use crate::{DAMAGED, Errno, Result};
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

    fn get<'n>(&self, caller: &Caller<'n>) -> Result<Option<&'n Space>> {
        let offset =
            Offset::new(self.space.load(Acquire)).filter(|_| self.pid.load(Acquire) == caller.pid);
        // If its token's file was deleted, others may have buried the record.
        let mut spaces = caller.walk(&root(caller).shm.spaces, Space::next);
        let is_ours = |space: &Space| caller.link(space) == offset && space.pid.get() == caller.pid;
        offset.and_then(|_| spaces.find(|space| space.map_or(true, is_ours))).transpose()
    }

    fn adopt(&self, caller: &Caller, space: &Space, token: File) -> Result<()> {
        space::pin(caller, token)?;
        let is_leader = |thread: &Thread| thread.tid.get() == caller.pid;
        space.pid.put(caller.pid);
        space.leader.put(if is_leader(caller.thread) {
            caller.token
        } else {
            caller.find_thread(caller.pid, is_leader)
        });
        self.pid.store(caller.pid, Release);
        self.space.store(caller.link(space).map_or(0, Offset::granules), Release);
        Ok(())
    }

    /// Whether an attachment may overlap `range`. Takes no lock, so no other method may be running.
    pub fn overlaps(&self, view: &View, range: &Range<usize>) -> bool {
        let space =
            Offset::<Space>::new(self.space.load(Acquire)).and_then(|space| view.get(space).ok());
        space.is_some_and(|space| {
            view.walk(&space.attachments, Attachment::next)
                .any(|it| it.is_ok_and(|it| it.overlaps(range)))
        })
    }

    pub fn attach(&self, caller: &Caller, id: Id, address: usize, flags: i32) -> Result<usize> {
        let (id, has) = (id.checked()?, |flag| flags & flag != 0);
        let start = address & !(PAGE - 1);
        if (start != address && !has(libc::SHM_RND)) || (start == 0 && has(libc::SHM_REMAP)) {
            return Err(Errno::INVAL);
        }
        let (mut access, mut protection, mut mode) =
            (Access::READ, ProtFlags::READ, OFlags::RDONLY);
        if !has(libc::SHM_RDONLY) {
            (access, protection, mode) =
                (access | Access::WRITE, protection | ProtFlags::WRITE, OFlags::RDWR);
        }
        if has(libc::SHM_EXEC) {
            (access, protection) = (access | Access::EXECUTE, protection | ProtFlags::EXEC);
        }

        let table = Table::lock(caller)?;
        let segment: &Segment = root(caller).segments.find(caller, id)?;
        segment.identity.check(caller, access)?;
        if segment.is_abandoned.get() {
            return Err(Errno::IDRM);
        }
        let length = segment.weight() as usize * PAGE;
        let space = self.get(caller)?.map_or_else(|| self.create(&table), Ok)?;
        let file = segment.open(caller, mode)?;
        // Recorded first, since a mapping that has replaced another cannot be taken back.
        let attachment = table.attach(space, segment, 0..0, 0)?;
        let wraps =
            start.checked_add(segment.size.get() as usize).is_none() && !has(libc::SHM_REMAP);
        let map = || {
            space::map(
                file,
                (address != 0).then_some(start),
                length,
                protection,
                has(libc::SHM_REMAP),
            )
        };
        let start = if wraps { Err(Errno::INVAL) } else { map() }.inspect_err(|_| {
            // Linux counts a failed attempt as attaching and detaching.
            caller.roll_back();
            let _ = table.commit_or_remove(segment);
        })?;
        attachment.start.put(start as u64);
        attachment.end.put((start + length) as u64);
        attachment.base.put(start as u64);
        caller.commit();
        let _ = table.cut(space, &attachment.range(), Some(attachment));
        Ok(start)
    }

    fn create<'a>(&self, table: &Table<'a>) -> Result<&'a Space> {
        let space = table.add_space()?;
        self.adopt(table.caller, space, space.take_token(table.caller)?).map(|()| space)
    }

    /// Detaches every piece of the attachment that was made at `address`.
    pub fn detach(&self, caller: &Caller, address: usize) -> Result<()> {
        let table = Table::lock(caller)?;
        let space = self.get(caller)?.ok_or(Errno::INVAL)?;
        let pieces = || {
            caller
                .walk(&space.attachments, Attachment::next)
                .map_while(Result::ok)
                .filter(|it| it.base.get() == address as u64)
        };
        let segment =
            pieces().min_by_key(|piece| piece.start.get()).ok_or(Errno::INVAL)?.segment.get();
        for piece in pieces().filter(|piece| piece.segment.get() == segment) {
            let range = piece.range();
            table.detach(space, piece)?;
            space::unmap(range);
        }
        Ok(())
    }

    /// Runs `change`, which rearranges the address space, and records its effect.
    pub fn follow(&self, caller: &Caller, change: impl FnOnce() -> Rearrangement) -> Result<()> {
        let table = Table::lock(caller)?;
        let space = self.get(caller)?.ok_or(DAMAGED)?;
        let Rearrangement { vacated, copied } = change();
        let mut copy = None;
        if let Some((from, to)) = copied {
            let mut attachments =
                caller.walk(&space.attachments, Attachment::next).map_while(Result::ok);
            if let Some(source) = attachments.find(|attachment| attachment.range().contains(&from))
            {
                let base = source.base.get().wrapping_add(to.start.wrapping_sub(from) as u64);
                copy = table.attach(space, table.segment_of(source)?, to.clone(), base).ok();
                caller.commit();
            }
            table.cut(space, &to, copy)?;
        }
        if vacated.is_empty() { Ok(()) } else { table.cut(space, &vacated, copy) }
    }

    /// Counts a child's attachments before the fork, so that they are right as soon as it returns.
    /// If no child comes, dropping the legacy frees its token and the record is buried.
    pub fn bequeath(&self, caller: &Caller) -> Result<Option<Legacy>> {
        let table = Table::lock(caller)?;
        let Some(own) = self.get(caller)?.filter(|own| own.attachments.get().is_some()) else {
            return Ok(None);
        };
        let heir = table.add_space()?;
        let token = heir.take_token(caller)?;
        for attachment in caller.walk(&own.attachments, Attachment::next) {
            let attachment = attachment?;
            table.attach(
                heir,
                table.segment_of(attachment)?,
                attachment.range(),
                attachment.base.get(),
            )?;
            caller.commit();
        }
        Ok(caller.link(heir).map(|space| Legacy { space, token }))
    }

    /// Lets the memory of removed segments go with this process, rather than at someone's next
    /// call. The attachments stay, since other threads and destructors may still use them.
    pub fn announce_exit(&self, caller: &Caller) -> Result<()> {
        let table = Table::lock(caller)?;
        let Some(own) = self.get(caller)? else { return Ok(()) };
        own.is_exiting.put(true);
        let mut attachments = caller.walk(&own.attachments, Attachment::next);
        attachments
            .try_for_each(|attachment| table.release_if_abandoned(table.segment_of(attachment?)?))
    }

    /// Whether the record is the calling process's own. A vfork child sees its parent's.
    pub fn is_own(&self) -> bool {
        self.exists() && self.pid.load(Acquire) == rustix::process::getpid().as_raw_pid()
    }

    /// Takes up, in the child, what its parent left for it.
    pub fn inherit(&self, caller: &Caller, legacy: Legacy) -> Result<()> {
        self.adopt(caller, caller.get(legacy.space)?, legacy.token)
    }
}

//! All segments, locked and up to date.

use super::segment::Segment;
use super::space::{Attachment, Space};
use crate::namespace::{Caller, Field, Link, shared};
use crate::registry::{Limit, Locked, Object};
use crate::root::root;
use crate::sys::abi::SHM_DEST;
use crate::sys::time::timestamp;
use crate::{DAMAGED, Result};
use core::ops::Range;

shared! {
    /// Guarded by the lock of the segments' registry.
    pub struct Common {
        pub spaces: Link<Space>,
        pub last_serial: Field<u64>,
        /// A hint: how many bytes the store had room for, and when.
        pub room: Field<u64>,
        pub measured_at: Field<i64>,
    }
}

pub struct Table<'a> {
    pub caller: &'a Caller<'a>,
    pub segments: Locked<'a, Segment>,
    pub common: &'a Common,
}

impl<'a> Table<'a> {
    /// Takes the lock, and first clears up after the dead.
    pub fn lock(caller: &'a Caller<'a>) -> Result<Self> {
        let table = Self {
            caller,
            segments: root(caller).segments.lock(caller)?,
            common: &root(caller).shm,
        };
        table.reap_dead().map(|()| table)
    }

    pub fn reap_dead(&self) -> Result<()> {
        for space in self.caller.walk(&self.common.spaces, Space::next) {
            let space = space?;
            if !space.is_alive(self.caller)? {
                self.reap(space)?;
            }
        }
        if self.is_removal_forced() {
            for found in root(self.caller).segments.iter(self.caller) {
                let (segment, _) = found?;
                if segment.attachments.get() == 0 && !segment.creator.is_alive(self.caller)? {
                    self.segments.remove(segment)?;
                }
            }
        }
        Ok(())
    }

    pub fn is_removal_forced(&self) -> bool {
        root(self.caller).limits.get(Limit::ShmRmidForced) != 0
    }

    /// A new address space with no attachments. Commits. Until it has a token, it counts as dead.
    pub fn add_space(&self) -> Result<&'a Space> {
        let space = self.caller.allocate(0)?;
        self.caller.push(&self.common.spaces, Space::next, space);
        self.caller.commit();
        Ok(space)
    }

    /// The token's file goes before the record does, so a kill cannot strand it.
    fn reap(&self, space: &Space) -> Result<()> {
        let caller = self.caller;
        for attachment in caller.walk(&space.attachments, Attachment::next) {
            self.detach(space, attachment?)?;
        }
        let _ = rustix::fs::unlink(space.token_file(caller).as_c_str());
        caller.unlink(&self.common.spaces, Space::next, space)?;
        caller.free(caller.link(space))?;
        caller.commit();
        Ok(())
    }

    /// Records an attachment, and leaves that uncommitted.
    pub fn attach(
        &self,
        space: &Space,
        segment: &Segment,
        range: Range<usize>,
        base: u64,
    ) -> Result<&'a Attachment> {
        let caller = self.caller;
        let attachment: &Attachment = caller.allocate(0)?;
        attachment.segment.put(caller.link(segment));
        attachment.start.put(range.start as u64);
        attachment.end.put(range.end as u64);
        attachment.base.put(base);
        caller.push(&space.attachments, Attachment::next, attachment);
        segment.attachments.set(caller, segment.attachments.get() + 1);
        segment.attached_at.set(caller, timestamp());
        segment.last_pid.set(caller, caller.pid);
        Ok(attachment)
    }

    pub fn segment_of(&self, attachment: &Attachment) -> Result<&'a Segment> {
        self.caller.follow(&attachment.segment)?.ok_or(DAMAGED)
    }

    /// Forgets an attachment, and removes its segment if that was waiting for it. Commits.
    pub fn detach(&self, space: &Space, attachment: &Attachment) -> Result<()> {
        let (caller, segment) = (self.caller, self.segment_of(attachment)?);
        caller.unlink(&space.attachments, Attachment::next, attachment)?;
        caller.free(caller.link(attachment))?;
        segment.attachments.set(caller, segment.attachments.get().checked_sub(1).ok_or(DAMAGED)?);
        self.stamp_detach(space, segment);
        self.commit_or_remove(segment)
    }

    fn stamp_detach(&self, space: &Space, segment: &Segment) {
        if space.pid.get() != 0 {
            segment.detached_at.set(self.caller, timestamp());
            segment.last_pid.set(self.caller, space.pid.get());
        }
    }

    fn is_doomed(&self, segment: &Segment) -> bool {
        segment.identity.mode.get() & SHM_DEST != 0 || self.is_removal_forced()
    }

    pub fn commit_or_remove(&self, segment: &Segment) -> Result<()> {
        if self.is_doomed(segment) && segment.attachments.get() == 0 {
            return self.segments.remove(segment);
        }
        self.caller.commit();
        Ok(())
    }

    /// Deletes the file of a doomed segment that only exiting processes have attached.
    pub fn release_if_abandoned(&self, segment: &Segment) -> Result<()> {
        let (caller, mut leaving) = (self.caller, 0);
        if !self.is_doomed(segment) {
            return Ok(());
        }
        for space in caller.walk(&self.common.spaces, Space::next) {
            let space = space?;
            if space.is_exiting.get() {
                let attachments =
                    caller.walk(&space.attachments, Attachment::next).map_while(Result::ok);
                leaving +=
                    attachments.filter(|it| it.segment.get() == caller.link(segment)).count();
            }
        }
        if leaving == segment.attachments.get() as usize {
            segment.identity.mode.set(caller, segment.identity.mode.get() | SHM_DEST);
            segment.is_abandoned.set(caller, true);
            self.segments.make_private(segment)?;
            caller.commit();
            segment.dismantle(caller)?;
        }
        Ok(())
    }

    /// Records that `hole` no longer shows what it did, sparing one attachment. As on Linux, one
    /// with a hole in its middle counts twice from then on. Commits.
    pub fn cut(
        &self,
        space: &Space,
        hole: &Range<usize>,
        spared: Option<&Attachment>,
    ) -> Result<()> {
        let caller = self.caller;
        let spared = spared.and_then(|spared| caller.link(spared));
        for attachment in caller.walk(&space.attachments, Attachment::next) {
            let attachment = attachment?;
            if !attachment.overlaps(hole) || caller.link(attachment) == spared {
                continue;
            }
            let (range, segment) = (attachment.range(), self.segment_of(attachment)?);
            match (range.start < hole.start, hole.end < range.end) {
                (false, false) => {
                    self.detach(space, attachment)?;
                    continue;
                }
                (false, true) => attachment.start.set(caller, hole.end as u64),
                (true, has_rest) => {
                    // Without memory for the rest, it is better forgotten than the hole remembered.
                    if has_rest {
                        let _ =
                            self.attach(space, segment, hole.end..range.end, attachment.base.get());
                    }
                    attachment.end.set(caller, hole.start as u64);
                }
            }
            self.stamp_detach(space, segment);
            caller.commit();
        }
        Ok(())
    }
}

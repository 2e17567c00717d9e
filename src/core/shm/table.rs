//! All segments, locked and up to date.

use super::segment::Segment;
use super::space::{Attachment, Space};
use crate::caller::Call;
use crate::journal::{Field, Link};
use crate::members::Tick;
use crate::memory::{Area, Atomic, Root, View, shared};
use crate::registry::{Limit, Locked, Object};
use crate::sys::abi::SHM_DEST;
use crate::sys::process::Pid;
use crate::sys::time::timestamp;
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Done, Failure::Damaged};
use core::ops::Range;

shared! {
    /// Guarded by the lock of the segments' registry.
    pub struct Common {
        pub spaces: Link<Space>,
        pub last_serial: Field<u64>,
        /// How many bytes the store had room for, and when.
        pub room: Atomic<u64>,
        pub measured_at: Atomic<i64>,
    }
}

impl Root for Common {
    const AREA: Area = Area::Attachments;
}

pub struct Table<'n> {
    pub view: View<'n>,
    pub segments: Locked<'n, Segment>,
    pub common: &'n Common,
}

impl<'n> Table<'n> {
    /// Takes the lock, and first clears up after the dead.
    pub fn lock(call: &mut Call<'n>) -> Attempt<Self> {
        let view = call.view;
        let table =
            Self { view, segments: Segment::registry(view).lock(call)?, common: view.root() };
        table.reap_dead(call).map(|()| table)
    }

    pub fn held(&self) -> Held<'_> {
        self.segments.held()
    }

    pub fn reap_dead(&self, call: &mut Call<'n>) -> Attempt<()> {
        for space in self.view.walk(&self.common.spaces, Space::next) {
            let space = space?;
            if !space.is_alive(call.observer)? {
                self.reap(call, space)?;
            }
        }
        if self.is_removal_forced() {
            for found in Segment::registry(self.view).iter(self.view) {
                let (segment, _) = found?;
                if segment.attachments.get() == 0
                    && !segment.creator.is_alive(&call.observer, Tick::now())?
                {
                    let _ = self.commit_or_remove(call.begin(self.held()), segment)?;
                    self.segments.finish_removal(call)?;
                }
            }
        }
        Ok(())
    }

    pub fn is_removal_forced(&self) -> bool {
        Limit::ShmRmidForced.get(self.view) != 0
    }

    /// A new address space with no attachments. Until it has a token, it counts as dead.
    pub fn add_space(&self, call: &mut Call<'n>) -> Attempt<&'n Space> {
        let mut tx = call.begin(self.held());
        let space = tx.allocate()?;
        tx.push(&self.common.spaces, Space::next, space)?;
        tx.commit();
        Ok(space)
    }

    /// The token's file goes before the record does, so a kill cannot strand it.
    fn reap(&self, call: &mut Call<'n>, space: &Space) -> Attempt<()> {
        for attachment in self.view.walk(&space.attachments, Attachment::next) {
            let _ = self.detach(call, space, attachment?)?;
        }
        let _ = self.view.files().remove("token", space.number(self.view));
        let mut tx = call.begin(self.held());
        tx.unlink(&self.common.spaces, Space::next, space)?;
        tx.free(self.view.link(space))?;
        tx.commit();
        Ok(())
    }

    pub fn attach(
        &self,
        tx: &mut Transaction<'_, 'n>,
        space: &Space,
        segment: &Segment,
        range: Range<usize>,
        base: u64,
    ) -> Attempt<&'n Attachment> {
        let attachment: &Attachment = tx.allocate()?;
        tx.initialise(&attachment.segment, self.view.link(segment));
        attachment.place(tx, range, base);
        tx.push(&space.attachments, Attachment::next, attachment)?;
        tx.set(&segment.attachments, segment.attachments.get() + 1)?;
        tx.set(&segment.attached_at, timestamp())?;
        tx.set(&segment.last_pid, tx.caller().identity.pid)?;
        Ok(attachment)
    }

    pub fn segment_of(&self, attachment: &Attachment) -> Attempt<&'n Segment> {
        self.view.follow(&attachment.segment)?.ok_or(Damaged)
    }

    /// Forgets an attachment, and removes its segment if that was waiting for it.
    pub fn detach(
        &self,
        call: &mut Call<'n>,
        space: &Space,
        attachment: &Attachment,
    ) -> Attempt<Done<()>> {
        let (segment, mut tx) = (self.segment_of(attachment)?, call.begin(self.held()));
        tx.unlink(&space.attachments, Attachment::next, attachment)?;
        tx.free(self.view.link(attachment))?;
        tx.set(&segment.attachments, segment.attachments.get().checked_sub(1).ok_or(Damaged)?)?;
        stamp_detach(&tx, space, segment)?;
        Ok(self.commit_or_remove(tx, segment)?.then(|| self.segments.finish_removal(call)))
    }

    fn is_doomed(&self, segment: &Segment) -> bool {
        segment.header.mode.get() & SHM_DEST != 0 || self.is_removal_forced()
    }

    pub fn commit_or_remove(&self, tx: Transaction, segment: &Segment) -> Attempt<Done<()>> {
        if self.is_doomed(segment) && segment.attachments.get() == 0 {
            return self.segments.remove(tx, segment);
        }
        Ok(tx.finish(()))
    }

    /// Deletes the file of a doomed segment that only exiting processes have attached.
    pub fn release_if_abandoned(&self, call: &mut Call<'n>, segment: &Segment) -> Attempt<()> {
        let (view, mut leaving) = (self.view, 0);
        if !self.is_doomed(segment) {
            return Ok(());
        }
        for space in view.walk(&self.common.spaces, Space::next) {
            let space = space?;
            if space.is_exiting.load() {
                let attachments =
                    view.walk(&space.attachments, Attachment::next).map_while(Result::ok);
                leaving += attachments.filter(|it| it.segment.get() == view.link(segment)).count();
            }
        }
        if leaving == segment.attachments.get() as usize {
            let tx = call.begin(self.held());
            tx.set(&segment.header.mode, segment.header.mode.get() | SHM_DEST)?;
            tx.set(&segment.is_abandoned, true)?;
            self.segments.make_private(&tx, segment)?;
            tx.commit();
            segment.dismantle(call, self.held())?;
        }
        Ok(())
    }

    /// Records that `hole` no longer shows what it did, sparing one attachment. As on Linux, one
    /// with a hole in its middle counts twice from then on.
    pub fn cut(
        &self,
        call: &mut Call<'n>,
        space: &Space,
        hole: &Range<usize>,
        spared: Option<&Attachment>,
    ) -> Attempt<()> {
        let spared = spared.and_then(|spared| self.view.link(spared));
        for attachment in self.view.walk(&space.attachments, Attachment::next) {
            let attachment = attachment?;
            if !attachment.overlaps(hole) || self.view.link(attachment) == spared {
                continue;
            }
            let (range, segment) = (attachment.range(), self.segment_of(attachment)?);
            let (has_head, has_rest) = (range.start < hole.start, hole.end < range.end);
            if !has_head && !has_rest {
                let _ = self.detach(call, space, attachment)?;
                continue;
            }
            let mut shorten = |keeps_rest: bool| {
                let mut tx = call.begin(self.held());
                if keeps_rest {
                    self.attach(
                        &mut tx,
                        space,
                        segment,
                        hole.end..range.end,
                        attachment.base.get(),
                    )?;
                }
                match has_head {
                    true => tx.set(&attachment.end, hole.start as u64)?,
                    false => tx.set(&attachment.start, hole.end as u64)?,
                }
                stamp_detach(&tx, space, segment).map(|()| tx.commit())
            };
            // Without memory for the rest, it is better forgotten than the hole remembered.
            shorten(has_head && has_rest).or_else(|_| shorten(false))?;
        }
        Ok(())
    }
}

fn stamp_detach(tx: &Transaction, space: &Space, segment: &Segment) -> Attempt<()> {
    if space.pid.load() != Pid::default() {
        tx.set(&segment.detached_at, timestamp())?;
        tx.set(&segment.last_pid, space.pid.load())?;
    }
    Ok(())
}

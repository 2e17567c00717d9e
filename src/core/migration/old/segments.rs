//! Segments, the attachments that ended with the namespace's last users, and the files to delete.

use super::State;
use super::offsets::{header, only_1, only_2, segment};
use super::record::{Format, Number, Record};
use super::tables::{Kind, saved_header};
use crate::shm::SavedSegment;
use crate::store::Area;
use crate::sys::abi::SHM_DEST;
use crate::sys::process::Pid;
use crate::sys::time::timestamp;
use crate::{Attempt, Failure::Damaged};

fn has_file(it: Record) -> bool {
    it.u32(segment::CONTENTS) as usize == segment::READY.of(it.format)
}

/// The directory that holds the segment's file, and the number in the file's name.
fn file_of(it: Record) -> (Area, u64) {
    let area = if it.format == Format::Two { it.u32(only_2::SEGMENT_AREA) } else { 0 };
    (Area(area), it.u64(segment::NUMBER))
}

fn stamp_detach(it: Record, pid: Pid) {
    let now = timestamp() as u64;
    // An attacher could be killed once it counted, and before it had left its own stamp.
    if it.u64(segment::ATTACHED_AT) == 0 {
        it.part(segment::ATTACHED_AT).write(8, now);
    }
    it.part(segment::DETACHED_AT).write(8, now);
    it.part(segment::LAST_PID).write(4, pid.number as u64);
    if it.format == Format::Two {
        it.part(segment::LAST_PID).part(4).write(4, pid.space.0.into());
    }
}

/// The process that has the attachments of one of format 2's holdings, if there is one.
fn process_of(holding: Record) -> Attempt<Option<Pid>> {
    let pid = match holding.follow(only_2::HOLDING_CHILD, only_2::NODE_SIZE)? {
        None => holding.pid(only_2::HOLDING_PID),
        Some(fork)
            if fork.u32(only_2::FORK_STATE + 4) == holding.u32(only_2::HOLDING_CHILD + 4) =>
        {
            let number = (fork.u32(only_2::FORK_STATE) >> 2) as i32;
            Pid { number, ..fork.pid(only_2::FORK_PARENT_PID) }
        }
        Some(_) => return Ok(None),
    };
    Ok((holding.u32(only_2::HOLDING_COUNT) != 0).then_some(pid))
}

impl State<'_> {
    /// Stamps each attached segment as detached. A child that never ran has no pid, and leaves no
    /// stamp. [`segment::ATTACHMENTS`] stays as it is, to show that the segment was attached.
    pub(super) fn detach_all(self) -> Attempt<()> {
        let is_known = |pid: &Pid| pid.number != 0;
        if self.root.format == Format::Two {
            for it in self.objects(Kind::Segment)? {
                for holding in it.part(segment::ATTACHMENTS).list(0, only_2::NODE_SIZE)? {
                    process_of(holding)?.filter(is_known).inspect(|&pid| stamp_detach(it, pid));
                }
            }
            return Ok(());
        }
        for space in self.root.part(only_1::SPACES).list(0, only_1::NODE_SIZE)? {
            let pid = space.pid(only_1::SPACE_PID);
            let attachments = space.part(only_1::SPACE_ATTACHMENTS).list(0, only_1::NODE_SIZE)?;
            for it in attachments.filter(|_| is_known(&pid)) {
                let attached = it.follow(only_1::ATTACHED_SEGMENT, segment::SIZE)?;
                stamp_detach(attached.ok_or(Damaged)?, pid);
            }
        }
        Ok(())
    }

    /// Whether the segment goes with its last attachment.
    fn is_doomed(self, it: Record) -> bool {
        it.u32(header::MODE) & SHM_DEST != 0
            || (self.is_removal_forced() && it.u32(segment::ATTACHMENTS) != 0)
    }

    /// The segments that outlive their last attachment.
    pub fn segments(self) -> Attempt<impl Iterator<Item = SavedSegment>> {
        let kept = self.objects(Kind::Segment)?.filter(move |&it| !self.is_doomed(it));
        Ok(kept.map(move |it| SavedSegment {
            header: saved_header(it),
            size: it.u64(segment::BYTES),
            serial: it.u64(segment::SERIAL),
            area: file_of(it).0.0,
            number: file_of(it).1,
            is_reserved: (it.format == Format::Two)
                .then(|| it.u32(only_2::SEGMENT_IS_RESERVED) != 0),
            has_file: has_file(it),
            attached_at: it.u64(segment::ATTACHED_AT) as i64,
            detached_at: it.u64(segment::DETACHED_AT) as i64,
            last_pid: it.pid(segment::LAST_PID),
            locked_by: it.u32(segment::LOCKED_BY),
            is_huge: it.u32(segment::IS_HUGE) != 0,
            creator: self.owner(it.part(segment::CREATOR)),
        }))
    }

    /// The segments' files that may exist, and that hold nothing of use. The earlier release can do
    /// without each of them. The overflow directories of a copy are the original's, and are spared.
    pub fn unused_files(self) -> Attempt<impl Iterator<Item = (Area, u64)>> {
        let (root, is_two) = (self.root, self.root.format == Format::Two);
        let all = self.objects(Kind::Segment)?;
        let unused = all.filter(move |&it| self.is_doomed(it) || !has_file(it));
        let spares = only_2::SPARES.map(|at| (Area::MAIN, root.u64(at)));
        let leftovers = is_two.then(|| root.part(only_2::LEFTOVERS).list(0, only_2::NODE_SIZE));
        let leftovers = (leftovers.transpose()?.into_iter().flatten())
            .map(|it| (Area(it.u32(only_2::LEFTOVER_AREA)), it.u64(only_2::LEFTOVER_NUMBER)));
        // Format 2 dealt with a segment's file before it cleared the ID.
        let dying = self.dying(Kind::Segment).filter(|_| !is_two);
        let files = (unused.chain(dying).map(file_of))
            .chain(spares.into_iter().filter(move |&(_, number)| is_two && number != 0))
            .chain(leftovers);
        Ok(files.filter(move |&(area, _)| area == Area::MAIN || !self.is_copy))
    }
}

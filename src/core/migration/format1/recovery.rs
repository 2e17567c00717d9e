//! Finishing what dead processes left: their journals, and their attachments.
//!
//! Their locks need nothing, since a lock only names its holder.

use super::ROOT;
use super::record::Record;
use super::tables::segment;
use crate::sys::time::timestamp;
use crate::{Attempt, Failure::Damaged};

const THREAD_COUNT: usize = 512;
const THREAD_PAGES: usize = 520;
const FIRST_THREADS: usize = 37_504;
const THREADS_PER_PAGE: usize = 64;
const MOST_THREADS: usize = 1024 * THREADS_PER_PAGE;

mod thread {
    pub const SIZE: usize = 1536;
    /// Two bits of kind, of which the upper says that it was served, and then a link to the waker.
    pub const SEAT: usize = 128;
    pub const JOURNAL_LENGTH: usize = 384;
    /// A link to the sleeper that it was serving, or `RECEIPT` once that one has seen its verdict.
    pub const OFFER: usize = 388;
    pub const RECEIPT: u32 = u32::MAX;
    pub const SPILL: usize = 392;
    pub const SPILL_LENGTH: usize = 396;
    pub const ENTRIES: usize = 400;
    pub const INLINE_ENTRIES: usize = 64;
}

mod entry {
    pub const SIZE: usize = 16;
    /// Flags in the low bits of the position, which comes first.
    pub const WIDE: u64 = 1;
    pub const COMMIT_POINT: u64 = 2;
    pub const OLD: usize = 8;
}

const SPACES: usize = ROOT + 19_584;

/// Both start with the link to the next.
mod space {
    pub const SIZE: usize = 32;
    pub const ATTACHMENTS: usize = 4;
    pub const PID: usize = 8;
    pub const ATTACHMENT_SIZE: usize = 32;
    pub const ATTACHED_SEGMENT: usize = 4;
}

pub fn recover(fixed: Record) -> Attempt<()> {
    let count = fixed.u32(THREAD_COUNT) as usize;
    if count > MOST_THREADS {
        return Err(Damaged);
    }
    for number in 0..count {
        let page = match number / THREADS_PER_PAGE {
            0 => Some(fixed.part(FIRST_THREADS)),
            page => fixed.follow(THREAD_PAGES + 4 * page, THREADS_PER_PAGE * thread::SIZE)?,
        };
        recover_journal(page.ok_or(Damaged)?.part(number % THREADS_PER_PAGE * thread::SIZE))?;
    }
    detach_all(fixed)
}

/// Keeps the thread's last transaction if it committed, and otherwise takes it back.
fn recover_journal(thread: Record) -> Attempt<()> {
    let length = thread.u32(thread::JOURNAL_LENGTH) as usize;
    let Some(last) = length.checked_sub(1) else { return Ok(()) };
    let last = Entry::of(thread, last)?;
    let was_published = last.is_commit_point && last.field.read(0, last.width) != last.old;
    if !was_published && !has_served(thread)? {
        for at in (0..length).rev() {
            let entry = Entry::of(thread, at)?;
            entry.field.write(0, entry.width, entry.old);
        }
    }
    thread.write(thread::JOURNAL_LENGTH, 4, 0);
    Ok(())
}

fn has_served(waker: Record) -> Attempt<bool> {
    if waker.u32(thread::OFFER) == thread::RECEIPT {
        return Ok(true);
    }
    let seat = waker.follow(thread::OFFER, thread::SIZE)?.map_or(0, |it| it.u64(thread::SEAT));
    Ok(seat & 2 != 0 && (seat >> 2) as u32 & (u32::MAX >> 1) == waker.link())
}

struct Entry<'a> {
    field: Record<'a>,
    width: usize,
    old: u64,
    is_commit_point: bool,
}

impl<'a> Entry<'a> {
    fn of(thread: Record<'a>, at: usize) -> Attempt<Self> {
        let entry = match at.checked_sub(thread::INLINE_ENTRIES) {
            None => thread.part(thread::ENTRIES + at * entry::SIZE),
            Some(beyond) => {
                let length = thread.u32(thread::SPILL_LENGTH) as usize;
                let spill = thread.follow(thread::SPILL, length * entry::SIZE)?;
                spill.filter(|_| beyond < length).ok_or(Damaged)?.part(beyond * entry::SIZE)
            }
        };
        let position = entry.u64(0);
        let width = if position & entry::WIDE == 0 { 4 } else { 8 };
        Ok(Self {
            field: entry.at((position & !(entry::WIDE | entry::COMMIT_POINT)) as usize, width)?,
            width,
            old: entry.u64(entry::OLD),
            is_commit_point: position & entry::COMMIT_POINT != 0,
        })
    }
}

/// Stamps each attached segment as detached. Its count stays, to show that it was attached.
fn detach_all(fixed: Record) -> Attempt<()> {
    for space in fixed.list(SPACES, 0, space::SIZE)? {
        // A child that never ran has no pid.
        let pid = space.u32(space::PID);
        for it in space.list(space::ATTACHMENTS, 0, space::ATTACHMENT_SIZE)?.filter(|_| pid != 0) {
            let attached = it.follow(space::ATTACHED_SEGMENT, segment::SIZE)?.ok_or(Damaged)?;
            attached.write(segment::DETACHED_AT, 8, timestamp() as u64);
            attached.write(segment::LAST_PID, 4, pid.into());
        }
    }
    Ok(())
}

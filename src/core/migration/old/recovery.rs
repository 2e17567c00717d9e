//! The threads that used the namespace, and the journals that they left.
//!
//! Their locks need no repair, since a lock only names its holder.

use super::State;
use super::offsets::{entry, only_2, root, thread};
use super::record::{Format, Number, Record};
use crate::sys::process::{self, Pid};
use crate::{Attempt, Failure::Damaged};

impl<'a> State<'a> {
    fn thread_numbers(self) -> core::ops::Range<usize> {
        let fewest = if self.root.format == Format::Two { only_2::FEWEST_THREADS } else { 0 };
        0..(self.root.u32(root::THREAD_COUNT) as usize).clamp(fewest, thread::MOST)
    }

    fn thread(self, number: usize) -> Attempt<Record<'a>> {
        let page_size = thread::PER_PAGE * thread::SIZE.of(self.root.format);
        let page = match number / thread::PER_PAGE {
            0 => Some(self.root.part(root::FIRST_THREADS)),
            page => self.root.part(root::THREAD_PAGES).follow(4 * page, page_size)?,
        };
        Ok(page.ok_or(Damaged)?.element(number % thread::PER_PAGE, thread::SIZE))
    }

    /// Whether a thread in the caller's PID namespace still has a slot. The lock on the state file
    /// should have shown that, but on overlayfs the users of format 2 lost theirs.
    pub fn has_running_thread(self) -> bool {
        let space = Pid::own().space;
        let runs = |number| -> Attempt<bool> {
            let thread = self.thread(number)?;
            let tenant = thread.u64(only_2::THREAD_TENANT);
            let founder = self.thread((tenant >> 25) as u16 as usize)?;
            let word = 4 * (thread.u32(only_2::THREAD_ROBUST_INDEX) as usize % 2);
            Ok(tenant & 2 != 0
                && thread.part(only_2::THREAD_ROBUST_MUTEX).u32(word) & libc::FUTEX_TID_MASK != 0
                && founder.pid(only_2::FOUNDER_HOST).space.is(space)
                && !process::is_gone(thread.u32(only_2::THREAD_TID) as i32))
        };
        self.root.format == Format::Two
            && self.is_in_place
            && self.thread_numbers().any(|number| runs(number) == Ok(true))
    }

    /// Keeps each thread's last transaction if it committed, and otherwise takes it back.
    pub(super) fn recover_journals(self) -> Attempt<()> {
        for number in self.thread_numbers() {
            let thread = self.thread(number)?;
            let length = thread.u32(thread::JOURNAL_LENGTH) as usize;
            let Some(last) = length.checked_sub(1) else { continue };
            let last = Entry::of(thread, last)?;
            let was_published = last.is_commit_point && last.field.read(last.width) != last.old;
            if !was_published && !self.has_served(thread, number)? {
                for at in (0..length).rev() {
                    let entry = Entry::of(thread, at)?;
                    entry.field.write(entry.width, entry.old);
                }
            }
        }
        Ok(())
    }

    /// Whether the thread committed by serving a sleeper. Either the sleeper's state still names
    /// the waker, or the sleeper has gone on and has left a receipt in the waker's offer.
    fn has_served(self, waker: Record, number: usize) -> Attempt<bool> {
        Ok(match (waker.format, waker.u32(thread::OFFER)) {
            (_, 0) => false,
            (Format::One, u32::MAX) | (Format::Two, 1) => true,
            // The offer is a link. The state has two bits of kind, and then a link to the waker.
            (Format::One, _) => {
                let sleeper = waker.follow(thread::OFFER, thread::SIZE)?.ok_or(Damaged)?;
                let state = sleeper.u64(thread::WAIT_STATE);
                state & 2 != 0 && (state >> 2) as u32 & (u32::MAX >> 1) == waker.link()
            }
            // Both hold a thread's number, after two and three bits of kind.
            (Format::Two, offer) => {
                let state = self.thread((offer >> 2) as u16 as usize)?.u64(thread::WAIT_STATE);
                state & 7 >= 2 && (state >> 3) as u16 as usize == number
            }
        })
    }
}

struct Entry<'a> {
    field: Record<'a>,
    width: usize,
    old: u64,
    is_commit_point: bool,
}

impl<'a> Entry<'a> {
    fn of(thread: Record<'a>, at: usize) -> Attempt<Self> {
        let entry = match at.checked_sub(thread::INLINE_ENTRIES.of(thread.format)) {
            None => thread.part(thread::ENTRIES).element(at, entry::SIZE),
            Some(beyond) => {
                let spill = thread.follow(thread::SPILL, (beyond + 1) * entry::SIZE)?;
                spill.ok_or(Damaged)?.element(beyond, entry::SIZE)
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

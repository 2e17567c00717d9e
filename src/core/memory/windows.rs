//! Which parts of the state file this process has mapped, and where.
//!
//! A mapped address never moves, since other threads and the kernel's robust list point into it,
//! and no address space is reserved, since that breaks `RLIMIT_AS` and `mlockall`. The first window
//! shows the start of the file. It is placed far from other mappings, so that it can nearly always
//! grow in place, and then it is the only one. Where it cannot, or where address space has a price,
//! further windows show just the parts that are needed.
#![allow(unsafe_code)]

use super::FIXED_SIZE;
use crate::sys::arch::page_size;
use crate::sys::file::File;
use crate::sys::turn::Turn;
use crate::{Errno, Result};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};
use rustix::mm::{self, MapFlags, MremapFlags, MsyncFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

const FIRST_LENGTH: usize = 1 << 20;
const SMALLEST_WINDOW: usize = 256 << 10;
/// This many fit in a page. A process needs more only if it was so short of address space that it
/// had to map single pages.
const WINDOWS_PER_LIST: usize = 160;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The bytes of the file from `start` to `end`, shown at `address`.
#[derive(Clone, Copy)]
struct Window {
    start: usize,
    end: usize,
    address: usize,
}

/// A list of further windows, which only grows. It has a mapping of its own, made when needed.
struct Further {
    windows: [[AtomicUsize; 3]; WINDOWS_PER_LIST],
    next: AtomicUsize,
}

pub struct Windows {
    /// Where the first window is, and how long.
    base: usize,
    length: AtomicUsize,
    further: AtomicUsize,
    further_count: AtomicUsize,
    growing: Turn,
}

impl Windows {
    /// Maps the start of the file, for all to share.
    pub fn shared(file: &File) -> Result<Self> {
        Self::map(file, FIRST_LENGTH, MapFlags::SHARED)
            .or_else(|_| Self::map(file, FIXED_SIZE, MapFlags::SHARED))
    }

    /// Maps `length` bytes, whose changes stay in this process.
    pub fn private(file: &File, length: usize) -> Result<Self> {
        Self::map(file, length, MapFlags::PRIVATE)
    }

    fn map(file: &File, length: usize, sharing: MapFlags) -> Result<Self> {
        const ELBOW_ROOM: usize = 128 << 30;
        let far =
            (Self::map as *const () as usize).saturating_sub(ELBOW_ROOM) & !(FIRST_LENGTH - 1);
        // SAFETY: the address is only a hint, so nothing is replaced.
        let base = unsafe {
            mm::mmap(far as _, length, READ_WRITE, sharing | MapFlags::NORESERVE, file, 0)
        }?;
        Ok(Self {
            base: base as usize,
            length: length.into(),
            further: 0.into(),
            further_count: 0.into(),
            growing: Turn::new(),
        })
    }

    #[inline(always)]
    pub fn base(&self) -> usize {
        self.base
    }

    #[inline(always)]
    pub fn first_length(&self) -> usize {
        self.length.load(Acquire)
    }

    #[inline(always)]
    pub fn is_single(&self) -> bool {
        self.further_count.load(Acquire) == 0
    }

    /// Each list is yielded only after its link to the next has been read.
    fn lists(&self) -> impl Iterator<Item = &Further> {
        // SAFETY: a link is null, or a zeroed mapping of that size which lasts as long as `self`.
        let follow =
            |link: &AtomicUsize| unsafe { (link.load(Acquire) as *const Further).as_ref() };
        core::iter::successors(follow(&self.further), move |list| follow(&list.next))
    }

    fn all(&self) -> impl Iterator<Item = Window> {
        let count = self.further_count.load(Acquire);
        let further = self.lists().flat_map(|list| &list.windows).take(count).map(|window| {
            let [start, end, address] = window.each_ref().map(|part| part.load(Acquire));
            Window { start, end, address }
        });
        let first = Window { start: 0, end: self.first_length(), address: self.base };
        core::iter::once(first).chain(further)
    }

    /// How far into the file `address` lies.
    pub fn position_of(&self, address: usize) -> Option<usize> {
        self.all().find_map(|window| {
            let position = address.checked_sub(window.address)? + window.start;
            (position < window.end).then_some(position)
        })
    }

    fn address_of(&self, range: &Range<usize>) -> Option<usize> {
        let window = self.all().find(|it| it.start <= range.start && range.end <= it.end)?;
        Some(window.address + range.start - window.start)
    }

    /// The address of `range` of the file, which is first mapped if need be.
    pub fn reach(&self, range: Range<usize>, reopen: impl Fn() -> Option<File>) -> Option<usize> {
        self.address_of(&range).or_else(|| {
            let _turn = self.growing.take();
            self.address_of(&range).or_else(|| self.grow(&range, reopen))
        })
    }

    #[cold]
    fn grow(&self, range: &Range<usize>, reopen: impl Fn() -> Option<File>) -> Option<usize> {
        let mapped: usize = self.all().map(|window| window.end - window.start).sum();
        let around = |step: usize| range.start / step * step..range.end.next_multiple_of(step);
        let roomy = if self.is_address_space_free() {
            0..range.end.next_power_of_two()
        } else {
            around((mapped / 8).next_power_of_two().max(SMALLEST_WINDOW))
        };
        let show = |wanted: Range<usize>| {
            let adjoins = wanted.start <= self.first_length();
            (adjoins && self.lengthen_first(wanted.end).is_ok())
                || self.add(wanted, &reopen).is_ok()
        };
        (show(roomy) || show(around(page_size()))).then(|| self.address_of(range)).flatten()
    }

    /// Whether a mapping that is mostly never touched costs nothing.
    fn is_address_space_free(&self) -> bool {
        // SAFETY: on Linux this does nothing, but fail if the memory is locked.
        let probe = || unsafe { mm::msync(self.base as _, 1, MsyncFlags::INVALIDATE) };
        getrlimit(Resource::As).current.is_none() && probe() != Err(Errno::BUSY)
    }

    fn lengthen_first(&self, length: usize) -> Result<()> {
        // SAFETY: without `MAYMOVE` the window grows into free addresses or stays as it is.
        unsafe { mm::mremap(self.base as _, self.first_length(), length, MremapFlags::empty()) }?;
        self.length.store(length, Release);
        Ok(())
    }

    fn add(&self, range: Range<usize>, reopen: impl Fn() -> Option<File>) -> Result<()> {
        let count = self.further_count.load(Acquire);
        let vacancy = || self.lists().flat_map(|list| &list.windows).nth(count);
        if vacancy().is_none() {
            let size = size_of::<Further>();
            // SAFETY: the kernel chooses the address, so nothing is replaced.
            let list = unsafe { mm::mmap_anonymous(0 as _, size, READ_WRITE, MapFlags::PRIVATE) }?;
            self.lists().last().map_or(&self.further, |it| &it.next).store(list as usize, Release);
        }
        let entry = vacancy().ok_or(Errno::NOMEM)?;
        let (offset, sharing) = (range.start as u64, MapFlags::SHARED);
        // SAFETY: as above.
        let map =
            |file| unsafe { mm::mmap(0 as _, range.len(), READ_WRITE, sharing, file, offset) };
        let address =
            reopen().map_or_else(|| self.duplicate(&range), |it| Ok(map(it)? as usize))?;
        for (part, value) in entry.iter().zip([range.start, range.end, address]) {
            part.store(value, Release);
        }
        self.further_count.store(count + 1, Release);
        Ok(())
    }

    /// Maps `range` without a path or a descriptor, which a chrooted process lacks. A copy of the
    /// nearest page that is mapped already is moved along the file, a stride at a time.
    fn duplicate(&self, range: &Range<usize>) -> Result<usize> {
        const STRIDE: usize = 4 << 20;
        let page = page_size();
        let nearest = |window: Window| {
            let position = range.start.min(window.end - page);
            Some((position, window.address + position.checked_sub(window.start)?))
        };
        let (mut position, mut address) =
            self.all().filter_map(nearest).max().ok_or(Errno::NOMEM)?;
        // Remapping no bytes of a shared mapping makes a second one, and leaves the first alone.
        let mut length = 0;
        loop {
            let skipped = (range.start - position).min(STRIDE);
            let has_arrived = position + skipped == range.start;
            let wanted = skipped + if has_arrived { range.len() } else { page };
            // SAFETY: only the copy, to which nothing refers yet, is moved or unmapped.
            unsafe {
                let copy = mm::mremap(address as _, length, wanted, MremapFlags::MAYMOVE)
                    .inspect_err(|_| _ = mm::munmap(address as _, length))?;
                let _ = mm::munmap(copy, skipped);
                (position, address, length) = (position + skipped, copy as usize + skipped, page);
            }
            if has_arrived {
                return Ok(address);
            }
        }
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        // SAFETY: every view borrows the mapping that owns these windows, so none is left.
        unsafe {
            for window in self.all() {
                let _ = mm::munmap(window.address as _, window.end - window.start);
            }
            for list in self.lists() {
                let _ = mm::munmap(&raw const *list as _, size_of::<Further>());
            }
        }
    }
}

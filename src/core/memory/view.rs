//! The way from offsets to references. Every offset is checked, so damage gives an error.
//!
//! The state file is sparse, and far longer than the part that is in use, its extent. So that part
//! grows through the mapping, with no path and no descriptor.
#![allow(unsafe_code)]

use super::windows::Windows;
use super::{Area, Atomic, FIXED_SIZE, GRANULE, Offset, Root, Shared, digest, shared, word};
use crate::store::{Cause, Files, Found, Status, failed_to};
use crate::sys::arch::page_size;
use crate::sys::file::{self, File};
use crate::sys::futex;
use crate::sys::user::Bytes;
use crate::{Attempt, Errno, Failure::Damaged, Failure::NoRoom, Result, damaged};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use rustix::fs::{self, Stat};
use rustix::mm::{self, Advice};
use rustix::process::{Resource, getrlimit};

/// Offsets have 31 bits.
const LARGEST_FILE: usize = (1 << 31) * GRANULE - FIXED_SIZE;

/// A new file's length. Any longer, and it would burden the tools that copy its holes as zeroes.
const FIRST_LENGTH: usize = 256 << 20;

/// How many granules are in use. One that damage had raised would turn errors into `SIGBUS`, so it
/// is stored with its complement, and reads as zero if they disagree.
#[derive(Clone, Copy)]
struct Extent(u32);

word!(Extent as AtomicU64, |extent| u64::from(!extent.0) << 32 | u64::from(extent.0), |bits| {
    Extent(if (bits >> 32) as u32 == !(bits as u32) { bits as u32 } else { 0 })
});

impl Root for Atomic<Extent> {
    const AREA: Area = Area::Extent;
}

shared! {
    /// What a trial of the store showed, and how the namespace came to lie there.
    pub struct StoreFacts {
        pub is_tried: Atomic<bool>,
        pub loses_locks: Atomic<bool>,
        pub is_transient: Atomic<bool>,
    }
}

impl Root for StoreFacts {
    const AREA: Area = Area::Store;
}

/// The state file in this process's address space.
#[repr(C)]
pub struct Mapping {
    /// How much of the first window is known to lie below the extent.
    limit: AtomicUsize,
    windows: Windows,
    /// How long the file is known to be.
    file_length: AtomicUsize,
    identity: u64,
    pub files: Files,
}

pub fn file_identity(status: &Stat) -> u64 {
    digest(&[status.st_dev, status.st_ino])
}

/// Gives a new state file its length, with room for far more than the `expected` bytes. It cannot
/// be lengthened until it has its name.
pub fn size_new_file(state: &File, expected: usize) -> Result<()> {
    let length = possible_length(state, FIRST_LENGTH.max(8 * expected)) as u64;
    file::resize(state, length).or_else(|_| file::resize(state, FIXED_SIZE as u64))
}

/// As much of `wanted` as the file system could hold, and this process may ask for.
fn possible_length(state: &File, wanted: usize) -> usize {
    let store = fs::fstatfs(state).map_or(0, |it| it.f_blocks.saturating_mul(it.f_bsize as u64));
    let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let length = if store == 0 { allowed } else { store.min(allowed) };
    (length as usize).min(wanted).clamp(FIXED_SIZE, LARGEST_FILE) / FIXED_SIZE * FIXED_SIZE
}

impl Mapping {
    pub const TRUNCATED: Cause = Cause::Damaged("its state file is truncated");

    /// Maps the file, for all to share.
    pub fn shared(found: &Found) -> core::result::Result<Self, Cause> {
        Self::new(found.status, found.files.clone(), || Windows::shared(&found.state))
    }

    /// Maps a file that is being made, and gives storage to its fixed part.
    pub fn fresh(state: &File) -> Result<Self> {
        let mapping = Self::new(Status::of(state)?, Files::default(), || Windows::shared(state))
            .map_err(Cause::errno)?;
        mapping.view().back(0..FIXED_SIZE).or(Err(Errno::NOSPC))?;
        mapping.view().root::<Atomic<Extent>>().store(Extent((FIXED_SIZE / GRANULE) as u32));
        Ok(mapping)
    }

    /// Maps a copy of the first `length` bytes, in which this process's changes stay.
    pub fn private(found: &Found, length: usize) -> core::result::Result<Self, Cause> {
        Self::new(found.status, found.files.clone(), || Windows::private(&found.state, length))
    }

    fn new(
        status: Status,
        files: Files,
        map: impl FnOnce() -> Result<Windows>,
    ) -> core::result::Result<Self, Cause> {
        if !status.is_regular {
            return Err(Cause::Foreign);
        }
        if status.length < FIXED_SIZE {
            return Err(Self::TRUNCATED);
        }
        Ok(Self {
            limit: FIXED_SIZE.into(),
            windows: map().map_err(failed_to("map it"))?,
            file_length: status.length.into(),
            identity: digest(&status.device_and_inode),
            files,
        })
    }

    /// Checks that the file holds all that is in use.
    pub fn verify_extent(&self) -> core::result::Result<(), Cause> {
        match self.view().extent() {
            ..FIXED_SIZE => Err(Cause::INCONSISTENT),
            extent if self.is_as_long_as(extent) => Ok(()),
            _ => Err(Self::TRUNCATED),
        }
    }

    /// Tells this file from a copy of it.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        View { base: self.windows.base(), mapping: self }
    }

    fn reopen(&self) -> Option<File> {
        let state = self.files.open_state().ok()?;
        let status = fs::fstat(&state).ok().filter(|it| file_identity(it) == self.identity)?;
        self.file_length.fetch_max(status.st_size as usize, AcqRel);
        Some(state)
    }

    /// Makes the file `wanted` bytes long if it may be, and at least `needed`.
    fn lengthen(&self, needed: usize, wanted: usize) -> Option<()> {
        let state = self.reopen()?;
        let length = possible_length(&state, wanted).max(needed);
        if length > self.file_length.load(Acquire) {
            file::resize(state, length as u64).ok()?;
            self.file_length.fetch_max(length, AcqRel);
        }
        Some(())
    }

    /// The file is lengthened before the extent is, so a second look settles a race with growth.
    fn is_as_long_as(&self, length: usize) -> bool {
        let is_known = || length <= self.file_length.load(Acquire);
        is_known() || (self.reopen().is_some() && is_known())
    }
}

#[derive(Clone, Copy)]
pub struct View<'n> {
    /// Where the first window starts.
    base: usize,
    mapping: &'n Mapping,
}

impl<'n> View<'n> {
    pub fn files(self) -> &'n Files {
        &self.mapping.files
    }

    pub fn store_facts(self) -> &'n StoreFacts {
        self.root()
    }

    /// Whether a lock ends with its descriptor although the file is still mapped, as on overlayfs.
    pub fn loses_locks(self) -> bool {
        self.store_facts().loses_locks.load()
    }

    /// Tells the state file from a copy of it.
    pub fn identity(self) -> u64 {
        self.mapping.identity
    }

    /// An address beside the mapping, where a page is out of the program's way.
    pub fn address_nearby(self) -> usize {
        self.base.saturating_sub(2 * page_size())
    }

    #[inline(always)]
    pub(crate) fn root<T: Root>(self) -> &'n T {
        const { assert!(size_of::<T>() <= T::AREA.size() && align_of::<T>() <= GRANULE) };
        // SAFETY: the area lies on a granule in the fixed part, which the file and the first window
        // hold. Any bytes are a `Shared` value.
        unsafe { &*((self.base + const { T::AREA.start() }) as *const T) }
    }

    /// `count` values that start `at` bytes into the file.
    #[inline(always)]
    pub(crate) fn slice_at<T: Shared>(self, at: usize, count: usize) -> Attempt<&'n [T]> {
        let Some(end) = at.checked_add(count.saturating_mul(size_of::<T>())) else {
            return damaged();
        };
        let start = match end <= self.mapping.limit.load(Acquire) {
            true => self.base + at,
            false => self.reach(at..end)?,
        } as *const T;
        // SAFETY: it is aligned, inside a window that lives as long as the mapping, and any bytes
        // are a `Shared` value.
        let slice = || unsafe {
            core::hint::assert_unchecked(!start.is_null());
            core::slice::from_raw_parts(start, count)
        };
        if at.is_multiple_of(align_of::<T>()) { Ok(slice()) } else { damaged() }
    }

    #[cold]
    #[inline(never)]
    fn reach(self, range: Range<usize>) -> Attempt<usize> {
        let (mapping, extent) = (self.mapping, self.extent());
        if range.end > extent {
            return Err(Damaged);
        }
        let address = mapping.windows.reach(range, || mapping.reopen()).ok_or(NoRoom)?;
        let limit = extent.min(mapping.windows.first_length());
        if limit > mapping.limit.load(Acquire) {
            mapping.limit.fetch_max(limit, AcqRel);
        }
        Ok(address)
    }

    #[inline(always)]
    pub(crate) fn at<T: Shared>(self, at: usize) -> Attempt<&'n T> {
        Ok(&self.slice_at(at, 1)?[0])
    }

    #[inline(always)]
    pub(crate) fn get<T: Shared>(self, offset: Offset<T>) -> Attempt<&'n T> {
        self.at(offset.bytes())
    }

    /// The `count` values that directly follow `head`.
    pub(crate) fn after<H: Shared, T: Shared>(self, head: &H, count: u32) -> Attempt<&'n [T]> {
        self.slice_at(self.position(head) + size_of::<H>(), count as usize)
    }

    /// How far into the file `value` lies.
    #[inline(always)]
    pub fn position<T: Shared>(self, value: &T) -> usize {
        self.position_of(&raw const *value as usize)
    }

    #[inline(always)]
    pub fn position_of(self, address: usize) -> usize {
        #[cold]
        fn search(windows: &Windows, address: usize) -> usize {
            windows.position_of(address).expect("a reference into the namespace")
        }
        let windows = &self.mapping.windows;
        if windows.is_single() { address.wrapping_sub(self.base) } else { search(windows, address) }
    }

    /// Where the file starts, if all references are into one window.
    #[inline(always)]
    pub fn only_base(self) -> Option<usize> {
        self.mapping.windows.is_single().then_some(self.base)
    }

    /// The offset of `value`, which starts on a granule.
    #[inline(always)]
    pub fn link<T: Shared>(self, value: &T) -> Option<Offset<T>> {
        Offset::new((self.position(value) / GRANULE) as u32)
    }

    /// How many bytes of the file are in use. That never falls.
    pub fn extent(self) -> usize {
        self.root::<Atomic<Extent>>().load().0 as usize * GRANULE
    }

    /// Takes the first `extent` bytes into use. The caller holds the heap's lock.
    pub(crate) fn extend(self, extent: usize) -> Attempt<()> {
        let has_room_for = |length| length <= self.mapping.file_length.load(Acquire);
        if extent <= LARGEST_FILE && !has_room_for(2 * extent) {
            self.mapping.lengthen(extent, 8 * extent);
        }
        if extent > LARGEST_FILE || !has_room_for(extent) {
            return Err(NoRoom);
        }
        self.root::<Atomic<Extent>>().store(Extent((extent.max(self.extent()) / GRANULE) as u32));
        Ok(())
    }

    /// Makes the file as long as it could ever need to be. The caller holds the heap's lock.
    pub(crate) fn lengthen_fully(self) {
        self.mapping.lengthen(0, LARGEST_FILE);
    }

    /// Gives storage to the pages that hold `range`, or fails where touching them would fault.
    pub(crate) fn back(self, range: Range<usize>) -> Attempt<()> {
        let page = page_size();
        let (start, end) = (range.start / page * page, range.end.next_multiple_of(page));
        let pages: &Bytes = self.slice_at(start, end - start)?;
        // SAFETY: populating changes no byte.
        match unsafe { mm::madvise(pages.as_ptr() as _, pages.len(), Advice::LinuxPopulateWrite) } {
            Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => (start..end)
                .step_by(page)
                .try_for_each(|at| futex::fault_in(self.at(at)?).or(Err(NoRoom))),
            result => result.or(Err(NoRoom)),
        }
    }

    /// Returns the whole pages inside `range` to the file system, if it takes them.
    pub(crate) fn discard(self, range: Range<usize>) {
        let page = page_size();
        let (start, end) = (range.start.next_multiple_of(page), range.end / page * page);
        let punch = |state| {
            let flags = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
            fs::fallocate(state, flags, start as u64, (end - start) as u64).ok()
        };
        // Through the file where possible: the range may not be mapped, or may be locked in memory.
        if start < end
            && self.mapping.reopen().and_then(punch).is_none()
            && let Ok(pages) = self.slice_at::<core::sync::atomic::AtomicU8>(start, end - start)
        {
            // SAFETY: the pages become zeroes, which are a value of every `Shared` type.
            let _ = unsafe { mm::madvise(pages.as_ptr() as _, pages.len(), Advice::LinuxRemove) };
        }
    }
}

//! The state file in this process's address space, and the way from offsets to references.
//!
//! A mapped address never moves, since other threads and the kernel's robust list point into it,
//! and no address space is reserved, since that breaks `RLIMIT_AS` and `mlockall`. The first
//! window is placed far from other mappings, so that it can nearly always grow in place. When it
//! cannot, the whole file is mapped again and the old window stays as an alias.
#![allow(unsafe_code)]

use crate::memory::header::{FIXED_SIZE, Header, ROOT, ROOT_SIZE};
use crate::namespace::{GRANULE, Link, Namespace, Offset, Shared};
use crate::sys::arch::PAGE;
use crate::sys::file::File;
use crate::sys::user::Bytes;
use crate::{DAMAGED, Errno, Result};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

#[derive(Default)]
struct Window {
    base: AtomicUsize,
    length: AtomicUsize,
}

/// Every mapping that this process has of the state file. Threads add to it without a lock.
#[derive(Default)]
pub struct Windows {
    windows: [Window; 32],
    used: AtomicUsize,
}

/// How much to map for `size` bytes: room to grow if there is any, else just enough.
fn lengths(size: usize) -> [usize; 2] {
    [size.next_power_of_two().max(1 << 20), size.next_multiple_of(PAGE)]
}

impl Windows {
    /// Maps `size` bytes. A private mapping keeps all changes in this process.
    pub fn map(file: &File, size: usize, sharing: MapFlags) -> Result<Self> {
        const ELBOW_ROOM: usize = 128 << 30;
        let far = (Self::map as *const () as usize).saturating_sub(ELBOW_ROOM) & !(PAGE - 1);
        let (protection, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, sharing | MapFlags::NORESERVE);
        // SAFETY: the address is only a hint, so nothing is replaced.
        let map = |length| unsafe { mm::mmap(far as _, length, protection, flags, file, 0) };
        let [roomy, exact] = lengths(size);
        let (base, length) = map(roomy)
            .map(|base| (base, roomy))
            .or_else(|_| map(exact).map(|base| (base, exact)))?;
        let windows = Self::default();
        windows.add(base as usize, length).ok_or(Errno::NOMEM)?;
        Ok(windows)
    }

    fn add(&self, base: usize, length: usize) -> Option<(usize, usize)> {
        let window = self.windows.get(self.used.fetch_add(1, AcqRel))?;
        window.base.store(base, Release);
        window.length.store(length, Release);
        Some((base, length))
    }

    /// The base and length of each window. A length is stored last, and so is loaded first.
    fn all(&self) -> impl Iterator<Item = (&Window, usize, usize)> {
        self.windows.iter().take(self.used.load(Acquire)).map(|window| {
            let length = window.length.load(Acquire);
            (window, window.base.load(Acquire), length)
        })
    }

    /// The base and length of a window that shows at least `size` bytes.
    fn cover(&self, size: usize, reopen: impl Fn() -> Result<File>) -> Option<(usize, usize)> {
        let (window, base, length) = self.all().max_by_key(|&(_, _, length)| length)?;
        if length >= size {
            return Some((base, length));
        }
        for wanted in lengths(size) {
            // SAFETY: without `MAYMOVE` the window grows into free addresses or stays as it is.
            if unsafe { mm::mremap(base as _, length, wanted, MremapFlags::empty()) }.is_ok() {
                window.length.fetch_max(wanted, AcqRel);
                return Some((base, wanted));
            }
        }
        let file = reopen().ok()?;
        let map = |&length| memmap2::MmapOptions::new().len(length).map_raw(file.raw()).ok();
        let alias = lengths(size).iter().find_map(map)?;
        let window = self.add(alias.as_ptr() as usize, alias.len())?;
        core::mem::forget(alias);
        Some(window)
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        for (_, base, length) in self.all() {
            // SAFETY: every view borrows the namespace that owns these windows, so none is left.
            let _ = unsafe { mm::munmap(base as _, length) };
        }
    }
}

/// One thread's way into a namespace. Every offset is checked, so damage gives an error.
pub struct View<'n> {
    base: Cell<usize>,
    /// How many bytes from `base` are known to be both mapped and inside the file.
    limit: Cell<usize>,
    /// Whether references from an earlier window may be about.
    has_moved: Cell<bool>,
    pub namespace: &'n Namespace,
}

impl<'n> View<'n> {
    pub fn new(namespace: &'n Namespace) -> Self {
        let base = namespace.windows.windows[0].base.load(Acquire);
        Self {
            base: Cell::new(base),
            limit: Cell::new(FIXED_SIZE),
            has_moved: Cell::new(false),
            namespace,
        }
    }

    #[inline(always)]
    pub fn header(&self) -> &'n Header {
        // SAFETY: every window starts with the fixed part of the file, and that with the header.
        unsafe { &*(self.base.get() as *const Header) }
    }

    /// The area that the layers above keep their tables in.
    #[inline(always)]
    pub fn root<T: Shared>(&self) -> &'n T {
        const { assert!(size_of::<T>() <= ROOT_SIZE) };
        // SAFETY: the area lies on a granule in the fixed part, and any bytes are a `Shared` value.
        unsafe { &*((self.base.get() + ROOT) as *const T) }
    }

    /// `count` values that start `at` bytes into the file.
    #[inline(always)]
    pub fn slice_at<T: Shared>(&self, at: usize, count: usize) -> Result<&'n [T]> {
        let end = at + count * size_of::<T>();
        if end > self.limit.get() {
            self.extend(end)?;
        }
        let start = (self.base.get() + at) as *const T;
        // SAFETY: it is aligned, inside a window that lives as long as the namespace, and any
        // bytes are a `Shared` value.
        let slice = || unsafe {
            core::hint::assert_unchecked(!start.is_null());
            core::slice::from_raw_parts(start, count)
        };
        if at.is_multiple_of(align_of::<T>()) { Ok(slice()) } else { Err(DAMAGED) }
    }

    #[inline(always)]
    pub fn at<T: Shared>(&self, at: usize) -> Result<&'n T> {
        Ok(&self.slice_at(at, 1)?[0])
    }

    #[inline(always)]
    pub fn get<T: Shared>(&self, offset: Offset<T>) -> Result<&'n T> {
        self.at(offset.bytes())
    }

    #[inline(always)]
    pub fn follow<T: Shared>(&self, link: &Link<T>) -> Result<Option<&'n T>> {
        link.get().map(|offset| self.get(offset)).transpose()
    }

    /// The `count` values that `link` points to, or none if it is null.
    #[inline(always)]
    pub fn array<T: Shared>(&self, link: &Link<T>, count: u32) -> Result<&'n [T]> {
        link.get().map_or(Ok(&[]), |offset| self.slice_at(offset.bytes(), count as usize))
    }

    /// The `count` values that directly follow `head`.
    pub fn after<H: Shared, T: Shared>(&self, head: &H, count: u32) -> Result<&'n [T]> {
        self.slice_at(self.position(head) + size_of::<H>(), count as usize)
    }

    /// How far into the file `value` lies.
    #[inline(always)]
    pub fn position<T: Shared>(&self, value: &T) -> usize {
        self.position_of(&raw const *value as usize)
    }

    #[inline(always)]
    pub(crate) fn position_of(&self, address: usize) -> usize {
        let position = address.wrapping_sub(self.base.get());
        if position < self.limit.get() { position } else { self.position_in_alias(address) }
    }

    /// Where the file starts, if all of this view's references are into one window.
    #[inline(always)]
    pub(crate) fn only_base(&self) -> Option<usize> {
        (!self.has_moved.get()).then(|| self.base.get())
    }

    #[cold]
    fn position_in_alias(&self, address: usize) -> usize {
        let inside = |(_, base, length)| Some(address.wrapping_sub(base)).filter(|&at| at < length);
        self.namespace.windows.all().find_map(inside).expect("a reference into the namespace")
    }

    /// A link to `value`, which starts on a granule.
    #[inline(always)]
    pub fn link<T: Shared>(&self, value: &T) -> Option<Offset<T>> {
        Offset::new((self.position(value) / GRANULE) as u32)
    }

    /// More steps than any sound list in the namespace has.
    pub fn longest_walk(&self) -> u32 {
        self.header().heap.peek().end()
    }

    #[cold]
    fn extend(&self, needed: usize) -> Result<()> {
        let size = self.header().heap.peek().end() as usize * GRANULE;
        if needed > size {
            return Err(DAMAGED);
        }
        self.cover(size).or_else(|_| self.cover(needed))
    }

    /// Makes the first `size` bytes reachable. The file must have them.
    pub(crate) fn cover(&self, size: usize) -> Result<()> {
        let window = self.namespace.windows.cover(size, || self.namespace.reopen());
        let (base, _) = window.ok_or(Errno::NOMEM)?;
        if self.base.replace(base) != base {
            self.has_moved.set(true);
        }
        self.limit.set(size);
        Ok(())
    }

    /// Gives storage to the pages that hold `range`, or fails where touching them would fault.
    pub(crate) fn back(&self, range: Range<usize>) -> Result<()> {
        let (start, end) = (range.start & !(PAGE - 1), range.end.next_multiple_of(PAGE));
        let pages: &Bytes = self.slice_at(start, end - start)?;
        // SAFETY: populating changes no byte.
        match unsafe { mm::madvise(pages.as_ptr() as _, pages.len(), Advice::LinuxPopulateWrite) } {
            Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => {
                crate::sys::file::back(self.namespace.reopen()?, start as u64, pages.len() as u64)
            }
            result => result,
        }
        .or(Err(Errno::NOMEM))
    }

    /// Returns the whole pages inside `range` to the file system, if it takes them.
    pub(crate) fn discard(&self, range: Range<usize>) {
        let (start, end) = (range.start.next_multiple_of(PAGE), range.end & !(PAGE - 1));
        let pages: Result<&Bytes> = self.slice_at(start, end.saturating_sub(start));
        if let Ok(pages @ [_, ..]) = pages {
            // SAFETY: the pages become zeroes, which are a value of every `Shared` type.
            let _ = unsafe { mm::madvise(pages.as_ptr() as _, pages.len(), Advice::LinuxRemove) };
        }
    }
}

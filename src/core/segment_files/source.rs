//! Mapping and copying a segment's bytes, wherever they lie.
#![allow(unsafe_code)]

use super::kernel;
use crate::Result;
use crate::sys::arch::{page_size, system_call};
use crate::sys::file::{self, File};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rustix::mm::{self, MapFlags, ProtFlags};

/// A segment's bytes, opened.
pub enum Source {
    File(File),
    /// The kernel's ID for a segment of its own.
    Kernel(i32),
}

impl Source {
    /// Maps it as `mmap` would. Of the `flags`, only the two that fix the address may be set.
    ///
    /// # Safety
    /// With `MAP_FIXED`, nothing may refer any more to what it replaces.
    #[inline]
    pub unsafe fn map(
        &self,
        address: usize,
        length: usize,
        protection: ProtFlags,
        flags: MapFlags,
    ) -> Result<usize> {
        let when = |holds, flag| if holds { flag } else { 0 };
        // SAFETY: passed on to the caller.
        unsafe {
            match self {
                Self::File(file) => {
                    mm::mmap(address as _, length, protection, MapFlags::SHARED | flags, file, 0)
                        .map(|it| it as usize)
                }
                Self::Kernel(id) => {
                    let flags = when(!protection.contains(ProtFlags::WRITE), libc::SHM_RDONLY)
                        | when(protection.contains(ProtFlags::EXEC), libc::SHM_EXEC)
                        | when(flags.contains(MapFlags::FIXED), libc::SHM_REMAP);
                    kernel::attach(*id, address, flags)
                }
            }
        }
    }

    /// The stretches that may hold anything but zeroes.
    fn data(&self, length: u64) -> impl Iterator<Item = Range<u64>> {
        let from = move |start: u64| match self {
            Self::File(file) => file::next_data(file, start, length),
            Self::Kernel(_) => (start < length).then_some(start..length),
        };
        core::iter::successors(from(0), move |last| from(last.end))
    }

    /// How many of its bytes have been touched, in whole pages.
    pub(super) fn touched(&self, length: u64) -> Result<u64> {
        if let Self::File(_) = self {
            return Ok(self.data(length).map(|it| it.end - it.start).sum());
        }
        let (window, mut flags) = (Window::new(self, length, ProtFlags::READ)?, [0u8; 256]);
        let pages = window.words().chunks(flags.len() * page_size() / 8).map(|part| {
            flags.fill(0);
            let arguments =
                [part.as_ptr() as usize, size_of_val(part), flags.as_mut_ptr() as usize, 0, 0, 0];
            // SAFETY: the kernel writes one byte for each page, and there is room for those.
            unsafe { system_call(libc::SYS_mincore, arguments) };
            flags.iter().filter(|&flag| flag & 1 != 0).count() as u64
        });
        Ok(pages.sum::<u64>() * page_size() as u64)
    }

    /// Copies its bytes to a `target` that holds zeroes, and touches no page there needlessly.
    pub fn copy_to(&self, target: &Self, length: u64) -> Result<()> {
        let from = Window::new(self, length, ProtFlags::READ)?;
        let to = Window::new(target, length, ProtFlags::READ | ProtFlags::WRITE)?;
        for data in self.data(length) {
            let range = data.start as usize / 8..(data.end as usize).div_ceil(8);
            for (from, to) in from.words()[range.clone()].iter().zip(&to.words()[range]) {
                match from.load(Relaxed) {
                    0 => {}
                    word => to.store(word, Relaxed),
                }
            }
        }
        Ok(())
    }
}

/// A mapping that lasts until it is dropped.
struct Window {
    start: usize,
    length: usize,
}

impl Window {
    fn new(source: &Source, length: u64, protection: ProtFlags) -> Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { source.map(0, length as usize, protection, MapFlags::empty()) }?;
        Ok(Self { start, length: length as usize })
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lasts as long as `self`. Others may write to it, which
        // atomics allow, and relaxed loads work on read-only memory.
        unsafe { core::slice::from_raw_parts(self.start as _, self.length.div_ceil(8)) }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`.
        let _ = unsafe { mm::munmap(self.start as _, self.length) };
    }
}

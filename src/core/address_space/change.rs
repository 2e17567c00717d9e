//! The calls by which a program unmaps or moves its own memory, and so perhaps an attachment.

use crate::sys::arch::page_size;
use core::ops::Range;

/// What such a call did.
#[derive(Default)]
pub struct Rearrangement {
    /// These addresses no longer show what they did.
    pub vacated: Range<usize>,
    /// The contents of this address now also start this range, in the place of what was there.
    pub copied: Option<(usize, Range<usize>)>,
}

/// Such a call, before it is made.
#[derive(Clone)]
pub struct Change {
    old: Range<usize>,
    remap: Option<Remap>,
}

#[derive(Clone, Copy)]
struct Remap {
    new_length: usize,
    flags: i32,
    target: usize,
}

#[inline]
fn pages(start: usize, length: usize) -> Range<usize> {
    start..start.saturating_add(length).saturating_add(page_size() - 1) & !(page_size() - 1)
}

impl Change {
    /// `munmap`, or `mmap` with `MAP_FIXED`.
    #[inline]
    pub fn unmap(start: usize, length: usize) -> Self {
        Self { old: pages(start, length), remap: None }
    }

    /// `mremap`.
    #[inline]
    pub fn remap(
        start: usize,
        length: usize,
        new_length: usize,
        flags: i32,
        target: usize,
    ) -> Self {
        Self { old: pages(start, length), remap: Some(Remap { new_length, flags, target }) }
    }

    /// The address whose contents it may copy.
    pub(super) fn source(&self) -> Option<usize> {
        self.remap.map(|_| self.old.start)
    }

    /// Whether `test` holds for a range that the call may unmap, copy or replace.
    #[inline]
    pub(super) fn touches(&self, test: impl Fn(&Range<usize>) -> bool) -> bool {
        let Some(Remap { new_length, flags, target }) = self.remap else { return test(&self.old) };
        // With a length of zero, `mremap` makes a second mapping of a shared one.
        test(&pages(self.old.start, self.old.len().max(1)))
            || (flags & libc::MREMAP_FIXED != 0 && test(&pages(target, new_length)))
    }

    pub fn concerns(&self, range: &Range<usize>) -> bool {
        self.touches(|other| other.start < range.end && range.start < other.end)
    }

    /// What it did, given that it succeeded and returned `result`.
    pub fn effect(self, result: usize) -> Rearrangement {
        let Self { old, remap } = self;
        let Some(Remap { new_length, flags, .. }) = remap else {
            return Rearrangement { vacated: old, copied: None };
        };
        let (source, new) = (old.start, pages(result, new_length));
        let vacated = if flags & libc::MREMAP_DONTUNMAP != 0 {
            0..0
        } else if result == source {
            new.end..old.end
        } else {
            old
        };
        Rearrangement { vacated, copied: Some((source, new)) }
    }
}

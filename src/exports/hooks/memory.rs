//! Following attachments through `munmap`, `mremap` and `mmap` with `MAP_FIXED`.
//!
//! A process with no attachment pays one load. One with attachments searches its table, and takes a
//! lock only when it touches one of them: allocators call these functions with their own locks
//! held.

use crate::attachments::space;
use crate::call::{Cancellation, call};
use crate::clib::{errno, set_errno};
use core::ops::Range;
use libc::{c_int, off_t, size_t};
use sysvshim_core::Phase;
use sysvshim_core::shm::Rearrangement;
use sysvshim_core::sys::arch::page_size;

const FAILED: usize = usize::MAX;

hooks! {
    fn munmap[libc::SYS_munmap](start: usize, length: size_t) -> c_int = |next| {
        unmapping(start, length, || next.call() as usize) as c_int
    };
    fn mmap[libc::SYS_mmap] | mmap64(
        start: usize, length: size_t, protection: c_int, flags: c_int, file: c_int, offset: off_t
    ) -> usize = |next| {
        mapping(start, length, flags, || next.call())
    };
    // The last argument is variadic, and garbage unless the flags call for it.
    fn mremap[libc::SYS_mremap](
        start: usize, length: size_t, new_length: size_t, flags: c_int, target: usize
    ) -> usize = |next| {
        let change = || next.call();
        remapping([start, length, new_length, flags as usize, target], change)
    };
}

fn pages(start: usize, length: usize) -> Range<usize> {
    start..start.saturating_add(length).saturating_add(page_size() - 1) & !(page_size() - 1)
}

#[inline]
fn unmapping(start: usize, length: usize, change: impl Fn() -> usize) -> usize {
    following(&[pages(start, length)], None, change, |_| Rearrangement {
        vacated: pages(start, length),
        copied: None,
    })
}

#[inline]
fn mapping(start: usize, length: usize, flags: c_int, change: impl Fn() -> usize) -> usize {
    if flags & libc::MAP_FIXED != 0 {
        return unmapping(start, length, change);
    }
    // An attachment that is recorded where the kernel finds room was unmapped behind our back.
    match change() {
        FAILED => FAILED,
        start => unmapping(start, length, || start),
    }
}

fn remapping(
    [start, length, new_length, flags, target]: [usize; 5],
    change: impl Fn() -> usize,
) -> usize {
    let has = |flag| flags as c_int & flag != 0;
    let replaced = if has(libc::MREMAP_FIXED) { pages(target, new_length) } else { 0..0 };
    following(&[pages(start, length.max(1)), replaced], Some(start), change, |moved_to| {
        let (old, new) = (pages(start, length), pages(moved_to, new_length));
        let vacated = if has(libc::MREMAP_DONTUNMAP) {
            0..0
        } else if moved_to == start {
            new.end..old.end
        } else {
            old
        };
        Rearrangement { vacated, copied: Some((start, new)) }
    })
}

/// Runs `change`, which may copy what is at `source`. If it concerns an attachment and succeeds,
/// records its `effect`.
#[inline]
fn following(
    concerned: &[Range<usize>],
    source: Option<usize>,
    change: impl Fn() -> usize,
    effect: impl Fn(usize) -> Rearrangement,
) -> usize {
    let is_concerned = !space().is_empty()
        && concerned.iter().any(|range| space().overlaps(range))
        && crate::signals::gate().phase() == Phase::Outside;
    if is_concerned { follow(source, &change, &effect) } else { change() }
}

#[inline(never)]
fn follow(
    source: Option<usize>,
    change: &dyn Fn() -> usize,
    effect: &dyn Fn(usize) -> Rearrangement,
) -> usize {
    let mut outcome = None;
    let _ = call(Cancellation::NoPoint, |call| {
        space().follow(call, source, || match *outcome.insert((change(), errno())) {
            (FAILED, _) => Rearrangement::default(),
            (result, _) => effect(result),
        })
    });
    outcome.map_or_else(change, |(result, errno)| {
        set_errno(errno);
        result
    })
}

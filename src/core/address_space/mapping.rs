//! Mapping and unmapping segments in this process.
#![allow(unsafe_code)]

use crate::segment_files::Source;
use crate::sys::arch::{page_size, system_call};
use crate::{Attempt, Errno, Result, refuse};
use core::ops::Range;
use rustix::mm::{self, MapFlags, ProtFlags};

/// Where and how `shmat` is asked to map a segment.
#[derive(Clone, Copy)]
pub struct Placement {
    pub start: Option<usize>,
    pub protection: ProtFlags,
    pub may_replace: bool,
}

impl Placement {
    pub(super) fn new(address: usize, flags: i32) -> Attempt<Self> {
        let (start, has) = (address & !(page_size() - 1), |flag| flags & flag != 0);
        if (start != address && !has(libc::SHM_RND)) || (start == 0 && has(libc::SHM_REMAP)) {
            return refuse(Errno::INVAL);
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, !has(libc::SHM_RDONLY));
        protection.set(ProtFlags::EXEC, has(libc::SHM_EXEC));
        let start = (address != 0).then_some(start);
        Ok(Self { start, protection, may_replace: has(libc::SHM_REMAP) })
    }
}

/// Maps a segment as `shmat` asks.
///
/// # Safety
/// If the placement may replace something, nothing may refer to that any more.
pub unsafe fn map(source: &Source, placement: &Placement, length: usize) -> Result<usize> {
    // SAFETY: passed on to the caller.
    place(placement, length, |wanted, flags| unsafe {
        source.map(wanted, length, placement.protection, flags)
    })
}

/// Takes the addresses where [`map`] would put a segment, if they are free, and maps nothing there.
pub fn take_addresses(placement: &Placement, length: usize) -> Result<usize> {
    // SAFETY: nothing is replaced.
    place(&Placement { may_replace: false, ..*placement }, length, |wanted, flags| unsafe {
        mm::mmap_anonymous(wanted as _, length, ProtFlags::empty(), MapFlags::PRIVATE | flags)
            .map(|it| it as usize)
    })
}

fn place(
    placement: &Placement,
    length: usize,
    mmap: impl FnOnce(usize, MapFlags) -> Result<usize>,
) -> Result<usize> {
    let flags = match placement.start {
        Some(_) if placement.may_replace => MapFlags::FIXED,
        Some(_) => MapFlags::FIXED_NOREPLACE,
        None => MapFlags::empty(),
    };
    let wanted = placement.start.unwrap_or(0);
    match mmap(wanted, flags) {
        Ok(start) if placement.start.is_none() || start == wanted => Ok(start),
        // A kernel older than the flag takes the address for a hint.
        Ok(start) => {
            // SAFETY: it has just been mapped, and nobody has been told.
            unsafe { unmap(start..start + length) };
            Err(Errno::INVAL)
        }
        Err(Errno::EXIST) => Err(Errno::INVAL),
        Err(errno) => Err(errno),
    }
}

/// Makes `range` show the part of a segment that starts at `offset`.
///
/// # Safety
/// The range must show the same bytes already, and nothing may use it meanwhile.
pub unsafe fn replace(
    source: &Source,
    length: usize,
    offset: usize,
    range: Range<usize>,
    protection: ProtFlags,
) -> Result<()> {
    let (size, moving) = (range.len(), mm::MremapFlags::MAYMOVE);
    // SAFETY: nothing refers to the whole mapping, and the rest is passed on to the caller. The
    // kernel can attach only a whole segment, so the part is moved out of that.
    unsafe {
        let whole = source.map(0, length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::empty())?;
        let moved = mm::mremap_fixed((whole + offset) as _, size, size, moving, range.start as _);
        unmap(whole..whole + length);
        let _ = mm::mprotect(moved?, size, mm::MprotectFlags::from_bits_retain(protection.bits()));
    }
    Ok(())
}

/// # Safety
/// Nothing may refer to the range any more.
pub unsafe fn unmap(range: Range<usize>) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { mm::munmap(range.start as _, range.len()) };
}

/// The first stretch of `range` that is not mapped. `MADV_DONTFORK` leaves such holes in a child.
pub fn first_hole(range: Range<usize>) -> Option<Range<usize>> {
    if range.is_empty() || is_mapped(range.clone()) {
        return None;
    }
    let start = longest(range.clone(), is_mapped);
    Some(start..longest(start..range.end, is_vacant).max(start + page_size()))
}

/// The end of the longest start of `range` that passes `test`, by bisection.
fn longest(range: Range<usize>, test: fn(Range<usize>) -> bool) -> usize {
    let end = |pages: usize| range.start + pages * page_size();
    let (mut passes, mut fails) = (0, range.len() / page_size() + 1);
    while fails - passes > 1 {
        let pages = passes.midpoint(fails);
        *if test(range.start..end(pages)) { &mut passes } else { &mut fails } = pages;
    }
    end(passes)
}

fn is_mapped(range: Range<usize>) -> bool {
    let arguments = [range.start, range.len(), libc::MS_ASYNC as usize, 0, 0, 0];
    // SAFETY: on Linux this does nothing but fail for a hole.
    unsafe { system_call(libc::SYS_msync, arguments) != -i64::from(libc::ENOMEM) }
}

fn is_vacant(range: Range<usize>) -> bool {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: nothing is replaced, and the probe is gone before anything refers to it.
    unsafe {
        let probe = mm::mmap_anonymous(range.start as _, range.len(), ProtFlags::empty(), flags);
        probe.inspect(|&start| _ = mm::munmap(start, range.len())) == Ok(range.start as _)
    }
}

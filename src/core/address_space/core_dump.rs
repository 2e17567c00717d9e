//! Putting attached segments into core dumps.
//!
//! Linux dumps anonymous shared memory by default, which includes its own segments, but it leaves
//! out shared mappings of files. So a process that attaches a file sets the bit for those in its
//! `coredump_filter`. Its other shared files could be vast, and are marked to stay out as before.
#![allow(unsafe_code)]

use super::maps;
use crate::sys::file;
use crate::sys::text::Text;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::fd::BorrowedFd;
use rustix::fs::OFlags;
use rustix::mm::{Advice, madvise};

const FILTER: &core::ffi::CStr = c"/proc/self/coredump_filter";
const ANONYMOUS_SHARED: u32 = 1 << 1;
const FILE_SHARED: u32 = 1 << 3;

static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
static HAS_WIDENED: AtomicBool = AtomicBool::new(false);

/// Comes before a segment's file is mapped, under the lock of the table of attachments.
#[inline]
pub(super) fn include_segments() {
    if !HAS_LOOKED.load(Relaxed) {
        HAS_LOOKED.store(true, Relaxed);
        widen_filter();
    }
}

#[cold]
fn widen_filter() -> Option<()> {
    let mut digits = [0; 8];
    let digits = core::str::from_utf8(file::read(FILTER, &mut digits).ok()?).ok()?;
    let filter = u32::from_str_radix(digits, 16).ok()?;
    if filter & (ANONYMOUS_SHARED | FILE_SHARED) != ANONYMOUS_SHARED {
        return None;
    }
    let wider = Text::<16>::format(format_args!("{}", filter | FILE_SHARED));
    file::write_all(file::open(FILTER, OFlags::WRONLY).ok()?, &wider).ok()?;
    HAS_WIDENED.store(true, Relaxed);
    let listed = maps::each(|it| {
        it.is_shared_file.then(|| leave_out(it.range.start, it.range.len()));
        Ok(())
    });
    listed.ok()
}

/// Follows the program's own shared mapping of the open file `descriptor`.
#[inline]
pub fn note_shared_mapping(start: usize, length: usize, descriptor: i32) {
    // SAFETY: the program has just mapped it, and it is only asked about.
    let status = || rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(descriptor) });
    if HAS_WIDENED.load(Relaxed) && descriptor >= 0 && status().is_ok_and(|it| it.st_nlink != 0) {
        leave_out(start, length);
    }
}

fn leave_out(start: usize, length: usize) {
    // SAFETY: this advice changes no byte.
    let _ = unsafe { madvise(start as _, length, Advice::LinuxDontDump) };
}

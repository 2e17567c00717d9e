//! Address spaces that have attachments, and how their end is noticed.
//!
//! Attachments last as long as an address space: until exec or death. Each one holds a token, an
//! exclusive lock on an empty file, through a mapping that fork does not copy. So the lock ends
//! exactly when the address space does. Testing it costs system calls, which are skipped while the
//! process's leading thread is seen to run.
#![allow(unsafe_code)]

use super::segment::Segment;
use crate::namespace::{Field, Link, Offset, ThreadId, View, shared};
use crate::sys::arch::PAGE;
use crate::sys::file::{self, File, Hold};
use crate::sys::text::Path;
use crate::sys::time::{self, MICROSECOND};
use crate::{Errno, NO_ADDRESS_SPACE, Result};
use core::ops::Range;
use rustix::fs::OFlags;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

shared! {
    /// One stretch of addresses that shows a segment.
    pub struct Attachment {
        pub next: Link<Attachment>,
        pub segment: Link<Segment>,
        pub start: Field<u64>,
        pub end: Field<u64>,
        /// Where the segment's first byte is, or would be had it not been unmapped.
        pub base: Field<u64>,
    }
}

impl Attachment {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    pub fn range(&self) -> Range<usize> {
        self.start.get() as usize..self.end.get() as usize
    }

    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range().start < range.end && range.start < self.range().end
    }
}

shared! {
    pub struct Space {
        next: Link<Space>,
        pub attachments: Link<Attachment>,
        /// Zero for a child that has not run yet.
        pub pid: Field<i32>,
        pub leader: Field<ThreadId>,
        pub is_exiting: Field<bool>,
    }
}

impl Space {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    pub fn token_file(&self, view: &View) -> Path {
        view.namespace.files.file("token", view.link(self).map_or(0, Offset::granules).into())
    }

    pub fn take_token(&self, view: &View) -> Result<File> {
        let token =
            file::create(self.token_file(view).as_c_str(), OFlags::RDONLY).and_then(|token| {
                file::try_lock(&token, Hold::Exclusive)?.then_some(token).ok_or(Errno::AGAIN)
            });
        token.map_err(|errno| view.namespace.files.report_file(errno))
    }

    /// Only a token that is free, or has no file, says no.
    fn is_token_held(&self, view: &View) -> bool {
        match file::open(self.token_file(view).as_c_str(), OFlags::RDONLY) {
            Ok(token) => file::try_lock(&token, Hold::Shared) != Ok(true),
            Err(errno) => errno != Errno::NOENT,
        }
    }

    /// For an onlooker, which must not touch a token that is about to be taken.
    pub fn seems_alive(&self, view: &View) -> bool {
        matches!(self.leader.get().living(view), Ok(Some(_)))
            || (self.attachments.get().is_some() && self.is_token_held(view))
    }

    pub fn is_alive(&self, view: &View) -> Result<bool> {
        if self.leader.get().living(view)?.is_some() {
            return Ok(true);
        }
        // A leader's end nearly always means the space's, and an exec closes its pipes a moment
        // before it frees the token. Whoever watched such a pipe must find the attachments gone.
        let chances = if self.leader.get() == ThreadId::NOBODY { 0 } else { 100 };
        for _ in 0..chances {
            if !self.is_token_held(view) {
                return Ok(false);
            }
            time::nap(100 * MICROSECOND);
        }
        self.leader.put(ThreadId::NOBODY);
        Ok(self.is_token_held(view))
    }
}

/// Keeps the token for the life of this address space, with no descriptor.
pub fn pin(view: &View, token: File) -> Result<()> {
    // Beside the namespace's own mapping, it takes no address that the program means to attach at.
    let hint = (&raw const *view.header() as usize).saturating_sub(2 * PAGE);
    // SAFETY: the address is only a hint, and the page is never touched.
    unsafe {
        let page = mm::mmap(hint as _, PAGE, ProtFlags::empty(), MapFlags::PRIVATE, token, 0)?;
        mm::madvise(page, PAGE, Advice::LinuxDontFork)
    }
}

/// Maps a segment's file as `shmat` asks.
pub fn map(
    file: File,
    address: Option<usize>,
    length: usize,
    protection: ProtFlags,
    replace: bool,
) -> Result<usize> {
    let placement = match address {
        Some(_) if replace => MapFlags::FIXED,
        Some(_) => MapFlags::FIXED_NOREPLACE,
        None => MapFlags::empty(),
    };
    let wanted = address.unwrap_or(0) as _;
    // SAFETY: something is replaced only where the program asked for that with `SHM_REMAP`.
    match unsafe { mm::mmap(wanted, length, protection, MapFlags::SHARED | placement, file, 0) } {
        Ok(start) if address.is_none() || start == wanted => Ok(start as usize),
        // A kernel older than the flag takes the address for a hint.
        Ok(start) => {
            unmap(start as usize..start as usize + length);
            Err(Errno::INVAL)
        }
        Err(Errno::EXIST) => Err(Errno::INVAL),
        Err(Errno::NOMEM) => Err(NO_ADDRESS_SPACE),
        Err(errno) => Err(errno),
    }
}

/// Unmaps what [`map`] mapped.
pub fn unmap(range: Range<usize>) {
    // SAFETY: the range shows a segment that the program is detaching or was never given.
    let _ = unsafe { mm::munmap(range.start as _, range.len()) };
}

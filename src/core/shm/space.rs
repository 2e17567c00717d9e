//! Address spaces that have attachments, and how their end is noticed.
//!
//! Attachments last as long as an address space: until exec or death. Each one holds a token, an
//! exclusive lock on an empty file, through a mapping that fork does not copy. So the lock ends
//! exactly when the address space does. Testing it costs system calls, which are skipped while one
//! of its threads is seen to run.
#![allow(unsafe_code)]

use super::segment::Segment;
use crate::journal::{Field, Link};
use crate::members::{Observer, ThreadId, Tick};
use crate::memory::{Atomic, Offset, View, shared};
use crate::sys::arch::page_size;
use crate::sys::file::{self, File, Hold};
use crate::sys::futex::nap;
use crate::sys::process::Pid;
use crate::sys::time::MICROSECOND;
use crate::transaction::Transaction;
use crate::{Attempt, Errno, Result};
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

    /// For one that is not committed yet.
    pub fn place(&self, tx: &Transaction, range: Range<usize>, base: u64) {
        tx.initialise(&self.start, range.start as u64);
        tx.initialise(&self.end, range.end as u64);
        tx.initialise(&self.base, base);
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
        pub pid: Atomic<Pid>,
        pub witness: Atomic<ThreadId>,
        pub is_exiting: Atomic<bool>,
    }
}

impl Space {
    pub fn next(&self) -> &Link<Self> {
        &self.next
    }

    /// Names its token's file.
    pub fn number(&self, view: View) -> u64 {
        view.link(self).map_or(0, Offset::granules).into()
    }

    pub fn take_token(&self, view: View) -> Result<File> {
        let token =
            view.files().create("token", self.number(view), OFlags::RDONLY).and_then(|token| {
                file::try_lock(&token, Hold::Exclusive)?.then_some(token).ok_or(Errno::AGAIN)
            });
        token.map_err(|errno| view.files().report_file(errno))
    }

    /// Only a token that is free, or has no file, says no.
    fn is_token_held(&self, view: View) -> bool {
        match view.files().open("token", self.number(view), OFlags::RDONLY) {
            Ok(token) => file::try_lock(&token, Hold::Shared) != Ok(true),
            Err(errno) => errno != Errno::NOENT,
        }
    }

    /// For an onlooker, which must not touch a token that is about to be taken.
    pub fn seems_alive(&self, observer: Observer) -> bool {
        matches!(observer.running(self.witness.load(), Tick::now()), Ok(Some(_)))
            || (self.attachments.get().is_some() && self.is_token_held(observer.view))
    }

    pub fn is_alive(&self, observer: Observer) -> Attempt<bool> {
        if observer.running(self.witness.load(), Tick::now())?.is_some() {
            return Ok(true);
        }
        // An exec closes its pipes a moment before it frees the token. Whoever watched such a pipe
        // must find the attachments gone.
        let chances = if self.witness.load() == ThreadId::NOBODY { 0 } else { 100 };
        for _ in 0..chances {
            if !self.is_token_held(observer.view) {
                return Ok(false);
            }
            nap(100 * MICROSECOND);
        }
        self.witness.store(ThreadId::NOBODY);
        Ok(self.is_token_held(observer.view))
    }
}

/// Keeps the token for the life of this address space, with no descriptor.
pub fn pin(view: View, token: File) -> Result<()> {
    // Beside the namespace's own mapping, it takes no address that the program means to attach at.
    let hint = view.address_nearby();
    // SAFETY: the address is only a hint, and the page is never touched.
    unsafe {
        let page =
            mm::mmap(hint as _, page_size(), ProtFlags::empty(), MapFlags::PRIVATE, token, 0)?;
        mm::madvise(page, page_size(), Advice::LinuxDontFork)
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
        Err(errno) => Err(errno),
    }
}

/// Unmaps what [`map`] mapped.
pub fn unmap(range: Range<usize>) {
    // SAFETY: the range shows a segment that the program is detaching or was never given.
    let _ = unsafe { mm::munmap(range.start as _, range.len()) };
}

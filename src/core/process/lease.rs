//! Leases: the sign of life that every PID namespace and every sandbox can see.
//!
//! A process holds an exclusive `flock` on a file that is named after its record's number. The lock
//! is pinned by a mapping that fork does not copy, so it needs no descriptor, and it ends exactly
//! when the address space does.
#![allow(unsafe_code)]

use crate::memory::View;
use crate::sys::arch::page_size;
use crate::sys::file::{self, File, Hold};
use crate::{Errno, Result};
use rustix::fs::OFlags;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// A lease that lasts until this is dropped, or for good once pinned.
pub struct Lease(File);

const FILE: &str = "lease";

fn open(view: View, record: u16) -> Result<File> {
    view.files().open(FILE, record.into(), OFlags::RDONLY)
}

/// qemu-user cannot map an empty file for a guest whose pages are larger than the host's.
#[cold]
fn create(view: View, record: u16) -> Result<File> {
    view.files().create(FILE, record.into(), OFlags::RDWR).inspect(|it| _ = file::resize(it, 1))
}

impl Lease {
    /// Fails with `EBUSY` if another process holds the record's lease. There are no leases on a
    /// file system where a mapping does not keep its lock.
    pub(super) fn take(view: View, record: u16) -> Result<Self> {
        if view.loses_locks() {
            return Err(Errno::NOLCK);
        }
        let file = match open(view, record) {
            Err(Errno::NOENT) => create(view, record),
            opened => opened,
        };
        let file = file.map_err(|errno| if errno == Errno::EXIST { Errno::BUSY } else { errno })?;
        if file::try_lock(&file, Hold::Exclusive)? { Ok(Self(file)) } else { Err(Errno::BUSY) }
    }

    /// Whether the record's lease is held. A file that this process cannot reach says nothing.
    #[inline(never)]
    pub(super) fn is_held(view: View, record: u16) -> Option<bool> {
        let file = open(view, record).ok()?;
        let is_free = file::try_lock(&file, Hold::Shared).ok()?;
        if is_free {
            file::unlock(&file);
        }
        Some(!is_free)
    }

    /// Keeps the lease for the life of this address space. Returns the page that does it.
    pub fn pin(&self, view: View) -> Result<usize> {
        let (hint, length) = (view.address_nearby() as _, page_size());
        // SAFETY: the address is only a hint, and the page is never touched.
        unsafe {
            let page = mm::mmap(hint, length, ProtFlags::empty(), MapFlags::PRIVATE, &self.0, 0)?;
            let _ = mm::madvise(page, length, Advice::LinuxDontFork);
            Ok(page as usize)
        }
    }
}

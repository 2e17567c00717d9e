//! The kinds of place, and creating, opening and deleting a segment's bytes in each.

use super::kernel;
use crate::memory::{View, word};
use crate::store::{Area, Cause, Files};
use crate::sys::file::{self, File, Hold};
use crate::{Errno, Result};
use rustix::fs::{FallocateFlags, OFlags, fallocate};

pub const FILE: &str = "segment";

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// No place has been chosen yet, or the bytes have been deleted.
    Nowhere,
    Kernel,
    /// A file in the store, or in an overflow directory.
    File(Area),
}

word!(
    Place as AtomicU32,
    |it| match it {
        Place::Nowhere => 0,
        Place::Kernel => 1,
        Place::File(area) => u64::from(area.0) + 2,
    },
    |bits| match bits as u32 {
        0 => Place::Nowhere,
        1 => Place::Kernel,
        bits => Place::File(Area(bits - 2)),
    }
);

impl Place {
    pub const STORE: Self = Self::File(Area::MAIN);

    /// Deletes the bytes with this number. Returns false if they may still be there.
    pub(super) fn delete(self, view: View, number: u64) -> bool {
        match self {
            Self::Nowhere => true,
            Self::Kernel => kernel::remove(view.files(), view.identity(), number),
            Self::File(area) => with_files(view, area, |files| match files.remove(FILE, number) {
                Ok(()) | Err(Errno::XDEV) => true,
                // Not finding the file proves nothing after a `chroot`.
                Err(errno) => errno == Errno::NOENT && files.space().is_ok(),
            }),
        }
    }

    /// Explains why the bytes could not be opened.
    pub(super) fn cause(self, errno: Errno) -> Cause {
        match (self, errno) {
            (Self::Kernel, _) => Cause::KernelOutOfReach,
            (_, Errno::XDEV) => Cause::AnothersOverflow,
            (Self::STORE | Self::Nowhere, Errno::NOENT | Errno::NOTDIR) => Cause::FileOutOfReach,
            (Self::File(_), Errno::NOENT | Errno::NOTDIR) => Cause::OverflowOutOfReach,
            _ => Cause::System("open a segment's file", errno),
        }
    }
}

#[inline]
pub fn with_files<R>(view: View, area: Area, f: impl FnOnce(&Files) -> R) -> R {
    if area == Area::MAIN { f(view.files()) } else { f(&view.files().within(area)) }
}

/// Creates an empty file, in the place of any that has its name.
pub fn create_file(files: &Files, number: u64) -> Result<File> {
    let create = || files.create(FILE, number, OFlags::RDWR);
    match create() {
        Err(Errno::EXIST) => files.remove(FILE, number).and_then(|()| create()),
        file => file,
    }
}

/// Turns the file into one hole, if it can get the file's lock. Returns whether it did.
pub fn erase_file(files: &Files, number: u64, length: u64) -> bool {
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    files.open(FILE, number, OFlags::RDWR).is_ok_and(|file| {
        file::try_lock(&file, Hold::Exclusive) == Ok(true)
            && fallocate(&file, punch, 0, length).is_ok()
    })
}

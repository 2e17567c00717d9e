//! Files, by raw system calls.
#![allow(unsafe_code)]

use crate::{Errno, Result};
use core::ffi::CStr;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Range;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{self, AtFlags, CWD, FlockOperation, Mode, OFlags, RawDir};
use rustix::io::DupFlags;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

const CAREFULLY: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

/// An open file. `OwnedFd` would close it through libc, where a pending cancellation would strike.
pub struct File(RawFd);

impl File {
    pub fn raw(&self) -> RawFd {
        self.0
    }

    /// Makes the descriptor `target` show this file instead of its own.
    pub fn copy_onto(&self, target: impl AsFd, close_on_exec: bool) -> Result<()> {
        // SAFETY: it is never dropped, and `dup3` leaves the number open.
        let mut target =
            ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(target.as_fd().as_raw_fd()) });
        rustix::io::dup3(
            self,
            &mut target,
            if close_on_exec { DupFlags::CLOEXEC } else { DupFlags::empty() },
        )
    }

    /// Hands the descriptor over to the program.
    pub fn into_raw(self) -> RawFd {
        ManuallyDrop::new(self).0
    }
}

impl From<OwnedFd> for File {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into_raw_fd())
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as `self` exists.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and is not used again.
        unsafe { rustix::io::close(self.0) }
    }
}

/// Opens `path`, which must not end in a symbolic link. Writes append, so that a thread printing
/// to a descriptor that its daemon has closed cannot overwrite a file that we hold for a moment.
pub fn open(path: &CStr, flags: OFlags) -> Result<File> {
    open_at(CWD, path, flags)
}

pub fn open_at(directory: impl AsFd, path: &CStr, flags: OFlags) -> Result<File> {
    fs::openat(directory, path, flags | CAREFULLY | OFlags::APPEND, Mode::RUSR | Mode::WUSR)
        .map(File::from)
}

/// Opens a file that will be mapped. Some file systems, such as FUSE, would pass `O_APPEND` on to
/// the pages that they write back, and so put them at the end of the file. Outside /dev/shm the file
/// is therefore kept from stray writes in another way: it never gets a standard descriptor.
pub fn open_for_mapping(directory: impl AsFd, path: &CStr, flags: OFlags) -> Result<File> {
    if flags & OFlags::RWMODE == OFlags::RDONLY || path.to_bytes().starts_with(b"/dev/shm/") {
        return open_at(directory, path, flags);
    }
    let plug = || open(c"/", OFlags::PATH).ok().filter(|it| it.raw() <= libc::STDERR_FILENO);
    let _plugs = plug().map(|first| (first, plug(), plug()));
    fs::openat(directory, path, flags | CAREFULLY, Mode::RUSR | Mode::WUSR).map(File::from)
}

/// Creates a file that any uid may use. The directory around it decides who can reach it. The
/// sticky bit keeps systemd's cleaner away from it.
pub fn create(path: &CStr, flags: OFlags) -> Result<File> {
    create_at(CWD, path, flags)
}

pub fn create_at(directory: impl AsFd, path: &CStr, flags: OFlags) -> Result<File> {
    let file = open_for_mapping(directory, path, flags | OFlags::CREATE | OFlags::EXCL)?;
    fs::fchmod(&file, Mode::from_raw_mode(0o1666))?;
    Ok(file)
}

/// The start of a small file.
pub fn read<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let length = rustix::io::read(open(path, OFlags::RDONLY)?, &mut *buffer)?;
    Ok(&buffer[..length])
}

pub fn write_all(file: impl AsFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(&file, bytes))?..];
    }
    Ok(())
}

/// Fails if a file of `size` bytes would exceed `RLIMIT_FSIZE`, where the kernel sends a signal.
pub fn may_reach(size: u64) -> Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if size > limit => Err(Errno::FBIG),
        _ => Ok(()),
    }
}

pub fn resize(file: impl AsFd, size: u64) -> Result<()> {
    may_reach(size)?;
    rustix::io::retry_on_intr(|| fs::ftruncate(&file, size))
}

/// Gives real storage to a range inside the file, so that touching it cannot raise `SIGBUS`.
pub fn back(file: impl AsFd, start: u64, length: u64) -> Result<()> {
    rustix::io::retry_on_intr(|| fs::fallocate(&file, fs::FallocateFlags::empty(), start, length))
}

/// Gives an empty file this length, with real storage for all of it.
pub fn allocate(file: impl AsFd, length: u64) -> Result<()> {
    static ZEROES: [u8; 1] = [0];
    may_reach(length)?;
    match back(&file, 0, length) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
        result => return result,
    }
    // As `posix_fallocate` does, this writes the last byte of each block.
    let block = (fs::fstatvfs(&file)?.f_frsize as usize).clamp(512, 4096);
    let mut ends = (0..length).rev().step_by(block);
    ends.try_for_each(|at| rustix::io::pwrite(&file, &ZEROES, at).map(drop))
}

/// The first stretch of the file from `start` on that is not a hole.
pub fn next_data(file: impl AsFd, start: u64, length: u64) -> Option<Range<u64>> {
    let data = match fs::seek(&file, fs::SeekFrom::Data(start)) {
        Ok(data) => data..fs::seek(&file, fs::SeekFrom::Hole(data)).unwrap_or(length).min(length),
        Err(Errno::NXIO) => return None,
        Err(_) => start..length,
    };
    Some(data).filter(|it| !it.is_empty())
}

/// What a file system offers.
#[derive(Clone, Copy)]
pub struct Space {
    /// Both are in bytes, and are vast if the file system has no limit.
    pub size: u64,
    pub free: u64,
    pub is_memory: bool,
    pub is_writable: bool,
    pub is_executable: bool,
}

impl From<fs::StatFs> for Space {
    fn from(it: fs::StatFs) -> Self {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        let bytes = |blocks: u64| match it.f_blocks {
            0 => u64::MAX / 4,
            _ => blocks.saturating_mul(it.f_frsize as u64).min(u64::MAX / 4),
        };
        let lacks = |flag: fs::StatVfsMountFlags| it.f_flags as u64 & flag.bits() == 0;
        Self {
            size: bytes(it.f_blocks),
            free: bytes(it.f_bavail),
            is_memory: matches!(it.f_type as u32, TMPFS | RAMFS),
            is_writable: lacks(fs::StatVfsMountFlags::RDONLY),
            is_executable: lacks(fs::StatVfsMountFlags::NOEXEC),
        }
    }
}

/// Takes a lock that lasts until the last descriptor and the last mapping of this open file go.
/// Overlayfs does not count the mappings. Returns false if another open file holds a conflicting
/// lock.
pub fn try_lock(file: impl AsFd, kind: Hold) -> Result<bool> {
    let operation = match kind {
        Hold::Shared => FlockOperation::NonBlockingLockShared,
        Hold::Exclusive => FlockOperation::NonBlockingLockExclusive,
    };
    match fs::flock(file, operation) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        result => result.map(|()| true),
    }
}

/// Maps the file for sharing, closes it, and runs `f` while only the mapping refers to it.
pub fn while_mapped<R>(file: impl AsFd, f: impl FnOnce() -> R) -> Result<R> {
    // SAFETY: the mapping is never touched.
    let mapping = unsafe { mm::mmap(0 as _, 1, ProtFlags::empty(), MapFlags::SHARED, file, 0) }?;
    let result = f();
    // SAFETY: nothing refers to it.
    unsafe { mm::munmap(mapping, 1) }.map(|()| result)
}

/// Closing is not enough to unlock: another thread may have forked with the descriptor open.
pub fn unlock(file: impl AsFd) {
    let _ = fs::flock(file, FlockOperation::Unlock);
}

#[derive(Clone, Copy)]
pub enum Hold {
    Shared,
    Exclusive,
}

/// The first answer that `choose` gives for a name in a directory that was just opened.
#[inline(never)]
pub fn find_name<R>(
    directory: impl AsFd,
    mut choose: impl FnMut(&CStr) -> Option<R>,
) -> Result<Option<R>> {
    // Just enough for the longest name, since stack is scarce.
    let mut buffer = [MaybeUninit::uninit(); 288];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..")
            && let Some(answer) = choose(entry.file_name())
        {
            return Ok(Some(answer));
        }
    }
    Ok(None)
}

/// Calls `visit` with each name in a directory, from its start.
pub fn each_name(directory: impl AsFd, mut visit: impl FnMut(&CStr) -> Result<()>) -> Result<()> {
    fs::seek(&directory, fs::SeekFrom::Start(0))?;
    find_name(directory, |name| visit(name).err())?.map_or(Ok(()), Err)
}

/// Creates a directory with exactly this mode, whatever the umask. On btrfs its files are written in
/// place, since a write through a mapping would otherwise need new room, and raise `SIGBUS` without.
pub fn create_directory(parent: impl AsFd, name: &CStr, mode: Mode) -> Result<File> {
    fs::mkdirat(&parent, name, Mode::RWXU)?;
    let directory = open_at(&parent, name, OFlags::RDONLY | OFlags::DIRECTORY)?;
    let _ = fs::ioctl_getflags(&directory)
        .and_then(|flags| fs::ioctl_setflags(&directory, flags | fs::IFlags::NOCOW));
    fs::fchmod(&directory, mode).map(|()| directory)
}

/// Removes a directory of plain files.
pub fn remove_directory(parent: impl AsFd, name: &CStr) -> Result<()> {
    let directory = open_at(&parent, name, OFlags::RDONLY | OFlags::DIRECTORY)?;
    each_name(&directory, |name| match fs::unlinkat(&directory, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        result => result,
    })?;
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

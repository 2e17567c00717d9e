//! What happens to an open /proc file: writes that set a value, and rewinding for a fresh one.

use crate::call::{Cancellation, call};
use crate::clib::descriptor_of;
use crate::clib::for_c;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use libc::{FILE, c_int, c_long, off_t, size_t, ssize_t};
use rustix::fd::{BorrowedFd, FromRawFd, OwnedFd};
use rustix::fs::{self, SeekFrom};
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use sysvshim_core::proc::{self, ProcFile, Setting};
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::user::User;
use sysvshim_core::{Done, Errno, Phase, Result, refuse};

/// Until the process opens one of our files, the hooks below cost one load.
static HAS_DRAFTS: AtomicBool = AtomicBool::new(false);
static HAS_SNAPSHOTS: AtomicBool = AtomicBool::new(false);

hooks! {
    fn write[libc::SYS_write](file: c_int, text: usize, length: size_t) -> ssize_t = |next| {
        // SAFETY: the program lends its text to the call.
        let set = |setting| set(setting, file, unsafe { User::new(text) }, length, None);
        setting_behind(file).map_or_else(|| next.call(), set)
    };
    fn pwrite[libc::SYS_pwrite64] | pwrite64(
        file: c_int, text: usize, length: size_t, offset: off_t
    ) -> ssize_t = |next| {
        // SAFETY: the program lends its text to the call.
        let set = |setting| set(setting, file, unsafe { User::new(text) }, length, Some(offset as u64));
        setting_behind(file).map_or_else(|| next.call(), set)
    };
    fn lseek[libc::SYS_lseek] | lseek64(file: c_int, offset: off_t, whence: c_int) -> off_t = |next| {
        refresh_if(offset == 0 && whence == libc::SEEK_SET, || file);
        next.call()
    };
    fn pread[libc::SYS_pread64] | pread64(
        file: c_int, buffer: usize, length: size_t, offset: off_t
    ) -> ssize_t = |next| {
        refresh_if(offset == 0, || file);
        next.call()
    };
    fn fseek | fseeko | fseeko64(
        stream: *mut FILE, offset: c_long, whence: c_int
    ) -> c_int = |next| {
        // SAFETY: the program passes an open stream.
        refresh_if(offset == 0 && whence == libc::SEEK_SET, || unsafe { *descriptor_of(stream) });
        next.call()
    };
    fn rewind(stream: *mut FILE) -> () = |next| {
        // SAFETY: the program passes an open stream.
        refresh_if(true, || unsafe { *descriptor_of(stream) });
        next.call();
    };
}

pub fn borrow<'a>(descriptor: c_int) -> Option<BorrowedFd<'a>> {
    // SAFETY: it is only passed to the kernel, which refuses one that is not open.
    (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })
}

/// Returns a bare descriptor, since a signal handler may jump away as the call ends.
#[inline(never)]
pub fn open_file(file: ProcFile, flags: c_int) -> Result<c_int> {
    let access = flags & libc::O_ACCMODE;
    call(Cancellation::NoPoint, |call| {
        let opened = match (file, access) {
            _ if flags & libc::O_DIRECTORY != 0 => refuse(Errno::NOTDIR),
            (ProcFile::Listing(listing), libc::O_RDONLY) => listing.open(call),
            (ProcFile::Listing(_), _) => refuse(Errno::ACCESS),
            (ProcFile::Setting(setting), libc::O_RDONLY) => setting.open(call),
            (ProcFile::Setting(setting), _) => {
                proc::open_draft(call, setting, access == libc::O_RDWR)
            }
        }?;
        if flags & libc::O_CLOEXEC == 0 {
            fcntl_setfd(&opened, FdFlags::empty())?;
        }
        if access == libc::O_RDONLY { &HAS_SNAPSHOTS } else { &HAS_DRAFTS }.store(true, Relaxed);
        Ok(Done::with(opened.into_raw()))
    })
}

/// The file of ours that `descriptor` was opened as. Only a file without `links` can be a snapshot.
#[inline]
pub fn file_behind(descriptor: c_int, links: u64) -> Option<ProcFile> {
    let snapshot = (links == 0).then(|| snapshot_behind(descriptor));
    snapshot.flatten().or_else(|| setting_behind(descriptor).map(ProcFile::Setting))
}

/// Linux shows current contents to a reader that starts again, so these are brought up to date.
#[inline]
fn refresh_if(starts_again: bool, descriptor: impl FnOnce() -> c_int) {
    if starts_again && (HAS_SNAPSHOTS.load(Relaxed) || HAS_DRAFTS.load(Relaxed)) {
        let descriptor = descriptor();
        refresh_snapshot(descriptor).or_else(|| refresh_draft(descriptor));
    }
}

fn refresh_draft(descriptor: c_int) -> Option<()> {
    let (setting, file) = (setting_behind(descriptor)?, borrow(descriptor)?);
    call(Cancellation::NoPoint, |call| proc::refill_draft(call, setting, file).map(Done::with)).ok()
}

fn refresh_snapshot(descriptor: c_int) -> Option<()> {
    let (file, old) = (snapshot_behind(descriptor)?, borrow(descriptor)?);
    let new = open_file(file, libc::O_CLOEXEC).ok()?;
    // SAFETY: the descriptor is new, and nobody else's.
    let new = File::from(unsafe { OwnedFd::from_raw_fd(new) });
    fs::seek(&new, SeekFrom::Start(fs::tell(old).ok()?)).ok()?;
    new.copy_onto(old, fcntl_getfd(old).ok()?.contains(FdFlags::CLOEXEC)).ok()
}

#[inline(always)]
fn snapshot_behind(descriptor: c_int) -> Option<ProcFile> {
    if HAS_SNAPSHOTS.load(Relaxed) { ProcFile::shown_by(borrow(descriptor)?) } else { None }
}

#[inline(always)]
fn setting_behind(descriptor: c_int) -> Option<Setting> {
    if HAS_DRAFTS.load(Relaxed) { draft_behind(descriptor) } else { None }
}

fn draft_behind(descriptor: c_int) -> Option<Setting> {
    if crate::signals::gate().phase() != Phase::Outside {
        return None;
    }
    let view = crate::call::process::open_namespace()?.view();
    proc::has_drafts(view).then(|| proc::draft_behind(view, borrow(descriptor)?)).flatten()
}

/// One write to a setting. As on Linux, it is ignored unless it is at the start of the file.
#[inline(never)]
fn set(
    setting: Setting,
    descriptor: c_int,
    text: User,
    length: usize,
    offset: Option<u64>,
) -> ssize_t {
    for_c(call(Cancellation::NoPoint, |call| {
        let file = borrow(descriptor).ok_or(Errno::BADF)?;
        let position = offset.map_or_else(|| fs::tell(file), Ok)?;
        let unread = match length.min(Setting::LONGEST_WRITE) {
            length @ 1.. if position == 0 => setting.write(call, &text.copy(length)?)?,
            _ => Done::with(0),
        };
        let done = unread.map(|unread| (length - unread) as ssize_t);
        Ok(done.then(|| match (offset, done.0) {
            (None, Ok(written)) => Ok(fs::seek(file, SeekFrom::Current(written as i64)).map(drop)?),
            _ => Ok(()),
        }))
    }))
}

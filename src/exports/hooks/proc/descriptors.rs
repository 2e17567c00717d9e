//! What happens to an open /proc file: writes that set a value, and rewinding for a fresh one.

use super::paths::ProcFile;
use crate::call::{Cancellation, call};
use crate::clib::glibc::descriptor_of;
use crate::clib::{for_c, set_errno};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use libc::{FILE, c_char, c_int, c_long, c_void, off_t, size_t, ssize_t};
use rustix::fd::BorrowedFd;
use rustix::fs::{self, SeekFrom};
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use sysvshim_core::namespace::{Phase, View};
use sysvshim_core::proc::{self, Setting};
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::user::User;
use sysvshim_core::{Errno, Result};

/// Until the process opens one of our files, the hooks below cost one load.
static HAS_DRAFTS: AtomicBool = AtomicBool::new(false);
static SNAPSHOTS_OPENED: AtomicUsize = AtomicUsize::new(0);

/// A snapshot that was opened lately, and may since have been closed.
struct Snapshot {
    descriptor: AtomicI32,
    inode: AtomicU64,
    file: AtomicUsize,
}

static SNAPSHOTS: [Snapshot; 16] = [const {
    Snapshot { descriptor: AtomicI32::new(0), inode: AtomicU64::new(0), file: AtomicUsize::new(0) }
}; _];

hooks! {
    fn write(file: c_int, text: usize, length: size_t) -> ssize_t = |next| {
        let set = |setting| set(setting, file, User::new(text), length, None);
        setting_behind(file).map_or_else(|| next(file, text, length), set)
    };
    fn pwrite | pwrite64(
        file: c_int, text: usize, length: size_t, offset: off_t
    ) -> ssize_t = |next| {
        let set = |setting| set(setting, file, User::new(text), length, Some(offset as u64));
        setting_behind(file).map_or_else(|| next(file, text, length, offset), set)
    };
    fn lseek | lseek64(file: c_int, offset: off_t, whence: c_int) -> off_t = |next| {
        refresh_if(offset == 0 && whence == libc::SEEK_SET, || file);
        next(file, offset, whence)
    };
    fn pread | pread64(
        file: c_int, buffer: usize, length: size_t, offset: off_t
    ) -> ssize_t = |next| {
        refresh_if(offset == 0, || file);
        next(file, buffer, length, offset)
    };
    fn fseek | fseeko | fseeko64(
        stream: *mut FILE, offset: c_long, whence: c_int
    ) -> c_int = |next| {
        refresh_if(offset == 0 && whence == libc::SEEK_SET, || *descriptor_of(stream));
        next(stream, offset, whence)
    };
    fn rewind(stream: *mut FILE) -> () = |next| {
        refresh_if(true, || *descriptor_of(stream));
        next(stream);
    };
}

fn borrow<'a>(descriptor: c_int) -> Option<BorrowedFd<'a>> {
    // SAFETY: it is only passed to the kernel, which refuses one that is not open.
    (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })
}

pub fn open_file(file: ProcFile, flags: c_int) -> Result<File> {
    let (access, mut opened) = (flags & libc::O_ACCMODE, None);
    call(Cancellation::NoPoint, |caller| {
        opened = Some(match (file, access) {
            _ if flags & libc::O_DIRECTORY != 0 => Err(Errno::NOTDIR),
            (ProcFile::Listing(listing), libc::O_RDONLY) => listing.open(caller),
            (ProcFile::Listing(_), _) => Err(Errno::ACCESS),
            (ProcFile::Setting(setting), libc::O_RDONLY) => setting.open(caller),
            (ProcFile::Setting(setting), _) => {
                proc::open_draft(caller, setting, access == libc::O_RDWR)
            }
        }?);
        Ok(())
    })?;
    let opened = opened.ok_or(Errno::IO)?;
    if flags & libc::O_CLOEXEC == 0 {
        fcntl_setfd(&opened, FdFlags::empty())?;
    }
    if access == libc::O_RDONLY {
        let descriptor = opened.raw();
        let known = SNAPSHOTS
            .iter()
            .find(|it| it.descriptor.load(Relaxed) == descriptor && it.inode.load(Relaxed) != 0);
        let snapshot = known.unwrap_or_else(|| {
            &SNAPSHOTS[SNAPSHOTS_OPENED.fetch_add(1, Relaxed) % SNAPSHOTS.len()]
        });
        snapshot.descriptor.store(descriptor, Relaxed);
        snapshot.inode.store(fs::fstat(&opened)?.st_ino, Relaxed);
        snapshot.file.store(ProcFile::all().position(|it| it == file).unwrap_or(0), Relaxed);
    } else {
        HAS_DRAFTS.store(true, Relaxed);
    }
    Ok(opened)
}

/// Linux shows current contents to a reader that starts again, so these are brought up to date.
#[inline]
fn refresh_if(starts_again: bool, descriptor: impl FnOnce() -> c_int) {
    if starts_again && (SNAPSHOTS_OPENED.load(Relaxed) != 0 || HAS_DRAFTS.load(Relaxed)) {
        let descriptor = descriptor();
        refresh_snapshot(descriptor).or_else(|| refresh_draft(descriptor));
    }
}

fn refresh_draft(descriptor: c_int) -> Option<()> {
    let (setting, file) = (setting_behind(descriptor)?, borrow(descriptor)?);
    call(Cancellation::NoPoint, |caller| proc::refill_draft(caller, setting, file)).ok()
}

fn refresh_snapshot(descriptor: c_int) -> Option<()> {
    let is_it =
        |it: &&Snapshot| it.descriptor.load(Relaxed) == descriptor && it.inode.load(Relaxed) != 0;
    let (snapshot, old) = (SNAPSHOTS.iter().find(is_it)?, borrow(descriptor)?);
    let status = fs::fstat(old).ok()?;
    if status.st_ino != snapshot.inode.load(Relaxed) || status.st_nlink != 0 {
        snapshot.inode.store(0, Relaxed);
        return None;
    }
    let new = open_file(ProcFile::all().nth(snapshot.file.load(Relaxed))?, libc::O_CLOEXEC).ok()?;
    fs::seek(&new, SeekFrom::Start(fs::tell(old).ok()?)).ok()?;
    snapshot.descriptor.store(descriptor, Relaxed);
    snapshot.inode.store(fs::fstat(&new).ok()?.st_ino, Relaxed);
    new.copy_onto(old, fcntl_getfd(old).ok()?.contains(FdFlags::CLOEXEC)).ok()
}

#[inline]
fn setting_behind(descriptor: c_int) -> Option<Setting> {
    if !HAS_DRAFTS.load(Relaxed) || crate::signals::gate().phase() != Phase::Outside {
        return None;
    }
    let view = View::new(crate::call::process::open_namespace()?);
    proc::has_drafts(&view).then(|| proc::draft_behind(&view, borrow(descriptor)?)).flatten()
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
    for_c(call(Cancellation::NoPoint, |caller| {
        let file = borrow(descriptor).ok_or(Errno::BADF)?;
        let position = offset.map_or_else(|| fs::tell(file), Ok)?;
        let mut written = length;
        if position == 0 && length > 0 {
            let mut room = [MaybeUninit::uninit(); Setting::LONGEST_WRITE];
            written -= setting
                .write(caller, text.read_slice(&mut room[..length.min(Setting::LONGEST_WRITE)])?)?;
        }
        if offset.is_none() {
            fs::seek(file, SeekFrom::Current(written as i64))?;
        }
        Ok(written as ssize_t)
    }))
}

/// The functions behind a stream that writes a setting. The cookie is its descriptor.
#[repr(C)]
struct Cookie {
    read: unsafe extern "C" fn(usize, *mut c_void, size_t) -> ssize_t,
    write: unsafe extern "C" fn(usize, *const c_void, size_t) -> ssize_t,
    seek: unsafe extern "C" fn(usize, *mut off_t, c_int) -> c_int,
    close: unsafe extern "C" fn(usize) -> c_int,
}

impl Cookie {
    unsafe extern "C" fn read(file: usize, buffer: *mut c_void, length: size_t) -> ssize_t {
        // SAFETY: stdio passes its own buffer.
        unsafe { libc::read(file as c_int, buffer, length) }
    }

    /// stdio takes a short count for an error, where for a file it would write the rest unheard.
    unsafe extern "C" fn write(file: usize, text: *const c_void, length: size_t) -> ssize_t {
        // SAFETY: stdio passes its own buffer.
        if unsafe { libc::write(file as c_int, text, length) } < 0 { 0 } else { length as ssize_t }
    }

    unsafe extern "C" fn seek(file: usize, offset: *mut off_t, whence: c_int) -> c_int {
        // SAFETY: stdio passes a variable of its own.
        unsafe {
            *offset = libc::lseek(file as c_int, *offset, whence);
            (*offset).min(0) as c_int
        }
    }

    unsafe extern "C" fn close(file: usize) -> c_int {
        // SAFETY: the stream owns the descriptor.
        unsafe { libc::close(file as c_int) }
    }
}

/// stdio writes to a file without passing our hook, so a stream for writing is made of callbacks.
///
/// # Safety
/// `mode` must be the `fopen` mode that `flags` came from.
pub unsafe fn open_stream(file: ProcFile, flags: c_int, mode: *const c_char) -> *mut FILE {
    unsafe extern "C" {
        fn fopencookie(cookie: usize, mode: *const c_char, functions: Cookie) -> *mut FILE;
    }
    let opened = open_file(file, flags).inspect_err(|errno| set_errno(errno.raw_os_error()));
    let Ok(descriptor) = opened.map(File::into_raw) else { return null_mut() };
    let functions = Cookie {
        read: Cookie::read,
        write: Cookie::write,
        seek: Cookie::seek,
        close: Cookie::close,
    };
    // SAFETY: the stream takes over the descriptor. Recording it there only makes `fileno` work.
    unsafe {
        let stream = match flags & libc::O_ACCMODE {
            libc::O_RDONLY => libc::fdopen(descriptor, mode),
            _ => fopencookie(descriptor as usize, mode, functions),
        };
        if stream.is_null() {
            rustix::io::close(descriptor);
        } else {
            *descriptor_of(stream) = descriptor;
        }
        stream
    }
}

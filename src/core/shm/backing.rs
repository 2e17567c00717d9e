//! The file that holds a segment's bytes. It is made at the first `shmat`.
//!
//! Making and deleting a file costs more than all else in a small segment's life, so such files are
//! used again. That is safe only if nothing still maps them, and a raw `clone` or `mremap` makes
//! mappings that we never hear of. So the kernel is asked: the first attachment pins a `flock`, as
//! does every copy of its mapping, and whoever erases the file must get that lock. A file that is
//! attached a second time is not used again, since the kernel keeps its locks in a plain list.

use crate::caller::Call;
use crate::journal::Field;
use crate::memory::{View, shared, word};
use crate::store::{Area, Cause, Files};
use crate::sys::file::{self, File, Hold};
use crate::transaction::{Held, Transaction};
use crate::{Attempt, Errno, Failure, Result};
use rustix::fs::{FallocateFlags, OFlags, fallocate};

pub const FILE: &str = "segment";
const LARGEST_REUSED: u64 = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// There is no file.
    Absent,
    /// There may be a file, which is of no use.
    Unfit,
    /// The file has the right length, and was emptied when its last segment was destroyed.
    Emptied,
    Ready,
}

word!(Contents as AtomicU32, |it| it as u64, |bits| match bits {
    0 => Contents::Absent,
    1 => Contents::Unfit,
    2 => Contents::Emptied,
    _ => Contents::Ready,
});
word!(Area as AtomicU32, |area| area.0.into(), |bits| Area(bits as u32));

/// Where a segment's file goes.
#[derive(Clone, Copy)]
pub struct Site {
    pub area: Area,
    pub length: u64,
    /// Whether room is set aside for all of it, as it is unless `SHM_NORESERVE` is given.
    pub is_reserved: bool,
}

impl Site {
    pub fn suits_reuse(self) -> bool {
        self.area == Area::MAIN && self.length <= LARGEST_REUSED
    }
}

shared! {
    pub struct Backing {
        /// Names the file.
        pub number: Field<u64>,
        length: Field<u64>,
        area: Field<Area>,
        is_reserved: Field<bool>,
        pub contents: Field<Contents>,
        /// Whether every mapping of the file pins the lock.
        is_tracked: Field<bool>,
    }
}

impl Backing {
    pub fn initialise(&self, tx: &Transaction, site: Site, number: u64, contents: Contents) {
        tx.initialise(&self.number, number);
        tx.initialise(&self.length, site.length);
        tx.initialise(&self.area, site.area);
        tx.initialise(&self.is_reserved, site.is_reserved);
        tx.initialise(&self.contents, contents);
        tx.initialise(&self.is_tracked, site.suits_reuse() && contents != Contents::Ready);
    }

    pub fn site(&self) -> Site {
        let (area, length) = (self.area.get(), self.length.get());
        Site { area, length, is_reserved: self.is_reserved.get() }
    }

    pub fn files(&self, view: View) -> Files {
        view.files().within(self.area.get())
    }

    /// Erases the file's bytes if nothing maps it any more. Returns whether it can be used again.
    pub fn erase(&self, view: View) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let erase = |file| fallocate(file, punch, 0, self.length.get()).is_ok();
        match self.contents.get() {
            Contents::Emptied => true,
            Contents::Ready if self.is_tracked.get() => {
                self.open_alone(&self.files(view)).is_some_and(erase)
            }
            _ => false,
        }
    }

    /// Rules out reusing the file, as when it is mapped through a descriptor that has no lock.
    pub fn stop_tracking(&self, call: &mut Call, held: Held) -> Attempt<()> {
        call.begin(held).publish([self.is_tracked.change(|_| false)]).map(drop)
    }

    /// Opens the file for mapping, and first makes it if need be.
    pub fn open(&self, call: &mut Call, held: Held, mode: OFlags) -> Attempt<File> {
        let files = self.files(call.view);
        match self.make_ready(call, held, &files)? {
            Some(file) if mode == OFlags::RDWR => Ok(file),
            _ => {
                self.stop_tracking(call, held)?;
                files.open(FILE, self.number.get(), mode).map_err(|it| unusable(&files, it))
            }
        }
    }

    /// Returns the file if that took opening it. It then has the lock, if it is tracked.
    fn make_ready(&self, call: &mut Call, held: Held, files: &Files) -> Attempt<Option<File>> {
        let emptied = match self.contents.get() {
            Contents::Ready => return Ok(None),
            Contents::Emptied => self.open_alone(files),
            Contents::Absent | Contents::Unfit => None,
        };
        let file = match emptied {
            Some(file) => file,
            None => {
                self.record(call, held, Contents::Unfit)?;
                let file = self.create(files).map_err(|errno| unusable(files, errno))?;
                if self.is_tracked.get() && file::try_lock(&file, Hold::Exclusive) != Ok(true) {
                    self.stop_tracking(call, held)?;
                }
                file
            }
        };
        self.record(call, held, Contents::Ready).map(|()| Some(file))
    }

    fn record(&self, call: &mut Call, held: Held, contents: Contents) -> Attempt<()> {
        call.begin(held).publish([self.contents.change(|_| contents)]).map(drop)
    }

    fn open_alone(&self, files: &Files) -> Option<File> {
        let file = files.open(FILE, self.number.get(), OFlags::RDWR).ok()?;
        (file::try_lock(&file, Hold::Exclusive) == Ok(true)).then_some(file)
    }

    fn create(&self, files: &Files) -> Result<File> {
        let create = || files.create(FILE, self.number.get(), OFlags::RDWR);
        let file = match create() {
            Err(Errno::EXIST) => files.remove(FILE, self.number.get()).and_then(|()| create()),
            file => file,
        }?;
        file::resize(&file, self.length.get()).map(|()| file)
    }

    /// Returns false if the file may still be there.
    pub fn delete(&self, view: View) -> bool {
        self.contents.get() == Contents::Absent || delete(&self.files(view), self.number.get())
    }

    /// How many of its bytes have been touched, in whole pages. Zero if this process cannot tell.
    pub fn resident(&self, view: View) -> u64 {
        let status = || self.files(view).status(FILE, self.number.get()).ok();
        let status = (self.contents.get() == Contents::Ready).then(status).flatten();
        status.map_or(0, |status| status.st_blocks as u64 * 512)
    }
}

/// Returns false if the file may still be there. Not finding it proves nothing after a `chroot`.
pub fn delete(files: &Files, number: u64) -> bool {
    match files.remove(FILE, number) {
        Err(Errno::NOENT) => files.space().is_ok(),
        result => result.is_ok(),
    }
}

#[cold]
fn unusable(files: &Files, errno: Errno) -> Failure {
    if matches!(errno, Errno::NOSPC | Errno::DQUOT | Errno::FBIG) {
        // `shmat` knows no `ENOSPC`.
        files.report(Cause::System("create a segment's file", errno));
        return Failure::NoRoom;
    }
    files.report_file(errno).into()
}

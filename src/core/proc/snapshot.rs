//! What a program gets when it opens one of our /proc files for reading: a file without a name,
//! which holds the text as of that moment.
//!
//! The file's modification time says which /proc file it stands for. So any number of them can be
//! open, under any descriptors, and the process keeps no table of them.

use super::{Listing, Setting};
use crate::memory::View;
use crate::sys::file::{self, File};
use crate::sys::text::Text;
use crate::sys::trap::surviving_traps;
use crate::{Errno, Result};
use rustix::fd::AsFd;
use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags, SeekFrom, Timespec, Timestamps};

/// The modification time that marks the first of [`ProcFile::all`]. It is an arbitrary second in
/// 1983, which every file system can store.
const FIRST_MARK: i64 = 0x1953_5600;
const MODE: u32 = 0o444;

/// One of the files under /proc that the namespace stands in for.
#[derive(Clone, Copy, PartialEq)]
pub enum ProcFile {
    Listing(Listing),
    Setting(Setting),
}

impl ProcFile {
    pub fn all() -> impl Iterator<Item = Self> {
        Listing::ALL.map(Self::Listing).into_iter().chain(Setting::ALL.map(Self::Setting))
    }

    /// Its place in [`Self::all`].
    pub fn number(self) -> usize {
        Self::all().position(|file| file == self).unwrap_or(0)
    }

    /// The last component of its path.
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Listing(listing) => listing.name().as_bytes(),
            Self::Setting(setting) => setting.name().as_bytes(),
        }
    }

    pub fn path(self) -> Text<64> {
        let is_listing = matches!(self, Self::Listing(_));
        Text::of(if is_listing { b"/proc/sysvipc" } else { b"/proc/sys/kernel" }).join(self.name())
    }

    /// The file that `opened` is a snapshot of, if it is one.
    #[inline(never)]
    pub fn shown_by(opened: impl AsFd) -> Option<Self> {
        let status = fs::fstat(opened).ok().filter(|it| it.st_nlink == 0)?;
        let number = usize::try_from(status.st_mtime.checked_sub(FIRST_MARK)?).ok()?;
        Self::all().nth(number).filter(|_| status.st_mode & 0o777 == MODE)
    }
}

pub(super) struct Snapshot {
    file: File,
    size: u64,
}

impl Snapshot {
    pub fn new(view: View) -> Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = match surviving_traps(|| fs::memfd_create(c"sysvshim", flags)) {
            // Linux has had that call since 3.17, and Android's filter traps it.
            Err(Errno::NOSYS) => unlinked_file(view)?,
            created => created?.into(),
        };
        Ok(Self { file, size: 0 })
    }

    pub fn append(&mut self, text: &[u8]) -> Result<()> {
        self.size += text.len() as u64;
        file::may_reach(self.size).or(Err(Errno::NOMEM))?;
        file::write_all(&self.file, text)
    }

    /// Returns the file, read-only and marked as a snapshot of `shown`.
    pub fn finish(self, shown: ProcFile) -> Result<File> {
        let mark = Timespec { tv_sec: FIRST_MARK + shown.number() as i64, tv_nsec: 0 };
        let _ =
            fs::futimens(&self.file, &Timestamps { last_access: mark, last_modification: mark });
        let _ = fs::fchmod(&self.file, Mode::from_raw_mode(MODE));
        let _ =
            fs::fcntl_add_seals(&self.file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK);
        // Opened anew it is read-only, which makes a write fail with the kernel's errno.
        let path = Text::<32>::format(format_args!("/proc/self/fd/{}", self.file.raw()));
        if let Ok(reader) = fs::open(path.as_c_str(), OFlags::CLOEXEC, Mode::empty()) {
            return File::from(reader).copy_onto(&self.file, true).map(|()| self.file);
        }
        fs::seek(&self.file, SeekFrom::Start(0)).map(|_| self.file)
    }
}

/// Creates a file in the namespace's directory, and deletes its name. A thread that is killed in
/// between leaves an empty file, which the next thread with its ID deletes.
#[cold]
fn unlinked_file(view: View) -> Result<File> {
    const FILE: &str = "snapshot";
    let (files, thread) = (view.files(), rustix::thread::gettid().as_raw_pid() as u64);
    loop {
        let created = files.create(FILE, thread, OFlags::RDWR);
        let removed = files.remove(FILE, thread);
        if !matches!((&created, removed), (Err(Errno::EXIST), Ok(()) | Err(Errno::NOENT))) {
            return created;
        }
    }
}

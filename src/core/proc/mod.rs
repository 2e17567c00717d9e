//! The namespace as Linux shows it under /proc: three listings and eleven settings.

mod drafts;
mod listing;
mod numbers;
mod settings;

pub(crate) use drafts::Drafts;
pub use drafts::{apply_drafts, draft_behind, has_drafts, open_draft, refill_draft};
pub use listing::Listing;
pub use settings::Setting;

use crate::memory::{Shared, digest};
use crate::registry::Limits;
use crate::sys::file::{self, File};
use crate::sys::text::Text;
use crate::transaction::Lock;
use crate::{Errno, Result};
use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags, SeekFrom};

pub(crate) const LAYOUT: u64 = digest(&[Lock::<Drafts>::LAYOUT, Limits::LAYOUT]);

/// A file in memory that holds some text as of the moment it was made.
struct Snapshot {
    file: File,
    size: u64,
}

impl Snapshot {
    fn new() -> Result<Self> {
        Ok(Self {
            file: fs::memfd_create(c"sysvshim", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?
                .into(),
            size: 0,
        })
    }

    fn append(&mut self, text: &[u8]) -> Result<()> {
        self.size += text.len() as u64;
        file::may_reach(self.size).or(Err(Errno::NOMEM))?;
        file::write_all(&self.file, text)
    }

    fn finish(self) -> Result<File> {
        let _ = fs::fchmod(&self.file, Mode::from_raw_mode(0o444));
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

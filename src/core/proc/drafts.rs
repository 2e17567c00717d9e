//! Writes to a setting that a preload cannot see, such as bash's `echo`.
//!
//! A setting opened for writing is really a draft: a file in the namespace, which its writers keep
//! locked. While any draft is open, every call in every process first applies what has been
//! appended to it. Once its last writer has closed it, calls stop looking.

use super::Setting;
use crate::namespace::{Caller, Field, View, WaitLimit, digest, shared};
use crate::root::root;
use crate::sys::file::{self, File, Hold};
use crate::sys::text::{Escaped, warn};
use crate::{Errno, Result};
use rustix::fd::AsFd;
use rustix::fs::{self, OFlags, SeekFrom};

/// Set while the limits are being changed. Calls read them without the lock, and this sends them
/// through it first, so that none acts on what a killed writer left half done.
const CHANGING: u32 = 1 << 31;

shared! {
    struct Draft {
        /// Identifies the file.
        file: Field<u64>,
        /// How much of the file has been dealt with.
        applied: Field<u64>,
    }
}

shared! {
    /// None of this is journalled: at worst a kill has a write applied twice.
    pub struct Drafts {
        /// One bit for each setting whose draft may be open or unapplied, and [`CHANGING`].
        open: Field<u32>,
        drafts: [Draft; Setting::ALL.len()],
    }
}

impl Drafts {
    /// Runs a transaction on the limits.
    pub(super) fn changing(&self, change: impl FnOnce()) {
        self.open.put(self.open.get() | CHANGING);
        change();
        self.open.put(self.open.get() & !CHANGING);
    }

    /// Empties a draft, and gives it the present value if `file` can read. Keeps the position.
    fn reset(&self, caller: &Caller, setting: Setting, file: impl AsFd) -> Result<()> {
        let (draft, position, mut text) =
            (&self.drafts[setting as usize], fs::tell(&file)?, setting.text(caller)?);
        if !is_readable(&file)? || file::may_reach(text.len() as u64).is_err() {
            text.truncate(0);
        }
        file::resize(&file, 0)?;
        draft.applied.put(text.len() as u64);
        draft.file.put(identity(&file)?);
        file::write_all(&file, &text)?;
        fs::seek(&file, SeekFrom::Start(position)).map(drop)
    }

    fn open_ones(&self) -> impl Iterator<Item = (Setting, &Draft)> {
        let open = self.open.get();
        Setting::ALL
            .into_iter()
            .zip(&self.drafts)
            .filter(move |&(setting, _)| open >> setting as u32 & 1 == 1)
    }
}

fn identity(file: impl AsFd) -> Result<u64> {
    fs::fstat(file).map(|status| digest(&[status.st_dev, status.st_ino]))
}

#[inline(always)]
pub fn has_drafts(view: &View) -> bool {
    root(view).settings.peek().open.get() != 0
}

/// The setting whose draft `file` is.
pub fn draft_behind(view: &View, file: impl AsFd) -> Option<Setting> {
    let file = identity(file).ok()?;
    root(view)
        .settings
        .peek()
        .open_ones()
        .find(|(_, draft)| draft.file.get() == file)
        .map(|(setting, _)| setting)
}

/// Opens a setting for writing. If `readable`, the file starts with the present value.
pub fn open_draft(caller: &Caller, setting: Setting, readable: bool) -> Result<File> {
    let drafts = root(caller).settings.lock(caller)?;
    let path = caller.namespace.files.file("draft", setting as u64);
    let flags = if readable { OFlags::RDWR } else { OFlags::WRONLY };
    let file =
        file::open(path.as_c_str(), flags).or_else(|_| file::create(path.as_c_str(), flags))?;
    if readable || !drafts.open_ones().any(|(open, _)| open == setting) {
        drafts.reset(caller, setting, &file)?;
    }
    file::try_lock(&file, Hold::Shared)?;
    drafts.open.put(drafts.open.get() | 1 << setting as u32);
    Ok(file)
}

/// Puts the present value into an open draft, if it can be read.
pub fn refill_draft(caller: &Caller, setting: Setting, file: impl AsFd) -> Result<()> {
    if is_readable(&file)? {
        root(caller).settings.lock(caller)?.reset(caller, setting, file)
    } else {
        Ok(())
    }
}

fn is_readable(file: impl AsFd) -> Result<bool> {
    Ok(fs::fcntl_getfl(file)?.contains(OFlags::RDWR))
}

/// Every call may come through here, so a stopped holder of the lock is not waited for.
#[cold]
pub fn apply_drafts(caller: &Caller) -> Result<()> {
    match caller.with_patience(WaitLimit::For(0), || apply_all(caller)) {
        Err(Errno::AGAIN | Errno::INTR) => Ok(()),
        result => result,
    }
}

fn apply_all(caller: &Caller) -> Result<()> {
    let drafts = root(caller).settings.lock(caller)?;
    drafts.open.put(drafts.open.get() & !CHANGING);
    for (setting, draft) in drafts.open_ones() {
        let is_finished = match file::open(
            caller.namespace.files.file("draft", setting as u64).as_c_str(),
            OFlags::RDONLY,
        ) {
            Ok(file) => apply(caller, setting, draft, &file)?,
            Err(errno) => errno == Errno::NOENT,
        };
        if is_finished {
            drafts.open.put(drafts.open.get() & !(1 << setting as u32));
        }
    }
    Ok(())
}

/// Returns whether the draft has no writers left.
fn apply(caller: &Caller, setting: Setting, draft: &Draft, file: &File) -> Result<bool> {
    let is_finished = file::try_lock(file, Hold::Exclusive)?;
    file::unlock(file);
    let mut buffer = [0; 512];
    let length = rustix::io::pread(file, &mut buffer[..], draft.applied.get()).unwrap_or(0);
    let text = &buffer[..length];
    match (length > 0).then(|| setting.apply(caller, text)) {
        Some(Err(Errno::INVAL | Errno::RANGE)) => warn(format_args!(
            "kernel.{} is unchanged: \"{}\" is malformed or out of range",
            setting.name(),
            Escaped(text.trim_ascii())
        )),
        Some(Err(errno)) => return Err(errno),
        Some(Ok(_)) | None => {}
    }
    let is_overlong = length == buffer.len();
    draft.applied.put(if is_overlong {
        fs::fstat(file)?.st_size as u64
    } else {
        draft.applied.get() + length as u64
    });
    Ok(is_finished)
}

//! Writes to a setting that a preload cannot see, such as bash's `echo`.
//!
//! A setting opened for writing is really a draft: a file in the namespace, which its writers keep
//! locked. While any draft is open, every call in every process first applies what has been
//! appended to it. Once its last writer has closed it, calls stop looking.

use super::Setting;
use crate::caller::{Call, Caller, WaitLimit};
use crate::memory::{Area, Atomic, Root, View, file_identity, shared};
use crate::sys::file::{self, File, Hold};
use crate::sys::text::{Escaped, warn};
use crate::transaction::{Guard, Lock};
use crate::{Attempt, Errno, Failure::Refused};
use rustix::fd::AsFd;
use rustix::fs::{self, OFlags, SeekFrom};

/// Set while the limits are being changed. Calls read them without the lock, and this sends them
/// through it first, so that none acts on what a killed writer left half done.
const CHANGING: u32 = 1 << 31;

shared! {
    struct Draft {
        /// Identifies the file.
        file: Atomic<u64>,
        /// How much of the file has been dealt with.
        applied: Atomic<u64>,
    }
}

shared! {
    /// None of this is journalled: at worst a kill has a write applied twice.
    pub struct Drafts {
        /// One bit for each setting whose draft may be open or unapplied, and [`CHANGING`].
        open: Atomic<u32>,
        drafts: [Draft; Setting::ALL.len()],
    }
}

impl Root for Lock<Drafts> {
    const AREA: Area = Area::Settings;
}

impl Drafts {
    /// Their lock also guards changes to the limits.
    #[inline(always)]
    pub(crate) fn of(view: View<'_>) -> &Lock<Self> {
        view.root()
    }

    /// Runs a transaction on the limits.
    pub(super) fn changing<R>(&self, change: impl FnOnce() -> R) -> R {
        self.open.store(self.open.load() | CHANGING);
        let result = change();
        self.open.store(self.open.load() & !CHANGING);
        result
    }

    /// Empties a draft, and gives it the present value if `file` can read. Keeps the position.
    fn reset(&self, call: &mut Call, setting: Setting, file: impl AsFd) -> Attempt<()> {
        let (draft, position, mut text) =
            (&self.drafts[setting as usize], fs::tell(&file)?, setting.text(call)?);
        if !is_readable(&file)? || file::may_reach(text.len() as u64).is_err() {
            text.truncate(0);
        }
        file::resize(&file, 0)?;
        draft.applied.store(text.len() as u64);
        draft.file.store(identity(&file)?);
        file::write_all(&file, &text)?;
        fs::seek(&file, SeekFrom::Start(position))?;
        Ok(())
    }

    /// Takes over a draft that an older format had open.
    pub(crate) fn restore(&self, setting: Setting, file: u64, applied: u64) {
        if let Some(draft) = self.drafts.get(setting as usize) {
            draft.file.store(file);
            draft.applied.store(applied);
            self.open.store(self.open.load() | 1 << setting as u32);
        }
    }

    fn open_ones(&self) -> impl Iterator<Item = (Setting, &Draft)> {
        let open = self.open.load();
        Setting::ALL
            .into_iter()
            .zip(&self.drafts)
            .filter(move |&(setting, _)| open >> setting as u32 & 1 == 1)
    }
}

fn identity(file: impl AsFd) -> crate::Result<u64> {
    fs::fstat(file).map(|status| file_identity(&status))
}

#[inline(always)]
pub fn has_drafts(view: View) -> bool {
    Drafts::of(view).unlocked().open.load() != 0
}

/// The setting whose draft `file` is.
pub fn draft_behind(view: View, file: impl AsFd) -> Option<Setting> {
    let file = identity(file).ok()?;
    Drafts::of(view)
        .unlocked()
        .open_ones()
        .find(|(_, draft)| draft.file.load() == file)
        .map(|(setting, _)| setting)
}

/// Opens a setting for writing. If `readable`, the file starts with the present value.
pub fn open_draft(call: &mut Call, setting: Setting, readable: bool) -> Attempt<File> {
    let drafts = Drafts::of(call.view).lock(call)?;
    let (files, number) = (call.view.files(), setting as u64);
    let flags = OFlags::APPEND | if readable { OFlags::RDWR } else { OFlags::WRONLY };
    let file =
        files.open("draft", number, flags).or_else(|_| files.create("draft", number, flags))?;
    if readable || !drafts.open_ones().any(|(open, _)| open == setting) {
        drafts.reset(call, setting, &file)?;
    }
    file::try_lock(&file, Hold::Shared)?;
    drafts.open.store(drafts.open.load() | 1 << setting as u32);
    Ok(file)
}

/// Puts the present value into an open draft, if it can be read.
pub fn refill_draft(call: &mut Call, setting: Setting, file: impl AsFd) -> Attempt<()> {
    if is_readable(&file)? {
        Drafts::of(call.view).lock(call)?.reset(call, setting, file)
    } else {
        Ok(())
    }
}

fn is_readable(file: impl AsFd) -> Attempt<bool> {
    Ok(fs::fcntl_getfl(file)?.contains(OFlags::RDWR))
}

/// Every call may come through here, so a stopped holder of the lock is not waited for.
#[cold]
pub fn apply_drafts<'n>(caller: &'n Caller<'n>) -> Attempt<()> {
    match caller.attempt(|call| call.with_limit(WaitLimit::For(0), apply_all)) {
        Err(Refused(Errno::AGAIN | Errno::INTR)) => Ok(()),
        result => result,
    }
}

fn apply_all(call: &mut Call) -> Attempt<()> {
    let drafts = Drafts::of(call.view).lock(call)?;
    drafts.open.store(drafts.open.load() & !CHANGING);
    for (setting, _) in drafts.open_ones() {
        let is_finished = match call.view.files().open("draft", setting as u64, OFlags::RDONLY) {
            Ok(file) => apply(call, &drafts, setting, &file)?,
            // After a `chroot` every file seems to be missing, and so does their directory.
            Err(errno) => errno == Errno::NOENT && call.view.files().space().is_ok(),
        };
        if is_finished {
            drafts.open.store(drafts.open.load() & !(1 << setting as u32));
        }
    }
    Ok(())
}

/// Returns whether the draft has no writers left.
#[inline(never)]
fn apply(call: &mut Call, drafts: &Guard<Drafts>, setting: Setting, file: &File) -> Attempt<bool> {
    let draft = &drafts.drafts[setting as usize];
    let is_finished = file::try_lock(file, Hold::Exclusive) == Ok(true);
    file::unlock(file);
    let mut buffer = [0; 512];
    let length = rustix::io::pread(file, &mut buffer[..], draft.applied.load()).unwrap_or(0);
    let text = &buffer[..length];
    match (length > 0).then(|| setting.apply(call, drafts, text)) {
        Some(Err(Refused(Errno::INVAL | Errno::RANGE))) => warn(format_args!(
            "kernel.{} is unchanged: \"{}\" is malformed or out of range",
            setting.name(),
            Escaped(text.trim_ascii())
        )),
        Some(Err(failure)) => return Err(failure),
        Some(Ok(_)) | None => {}
    }
    let is_overlong = length == buffer.len();
    draft.applied.store(if is_overlong {
        fs::fstat(file)?.st_size as u64
    } else {
        draft.applied.load() + length as u64
    });
    Ok(is_finished)
}

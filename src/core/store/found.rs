//! Finding a namespace's state file, and creating it if it is missing.

use super::location::machine;
use super::location::published::Publisher;
use super::trust::Trust;
use super::{Absence, Binding, Cause, Directory, Files, Request, Result, Ticket, failed_to};
use crate::Errno;
use crate::sys::file::{self, File, Hold};
use crate::sys::identity::mapping::{self, UNMAPPED};
use crate::sys::text::with_path;
use rustix::fs::{self, FileType, Mode, Uid};

const NO_STATE: Cause = Cause::Damaged("its state file is missing");

/// A namespace's state file, found and opened but not yet looked into.
pub struct Found {
    pub state: File,
    /// What `fstat` said of it when it was opened.
    pub status: Status,
    pub files: Files,
}

/// The part of `fstat`'s answer that matters here. The whole is too large to pass around on the
/// small stack that a call may have.
#[derive(Clone, Copy)]
pub struct Status {
    pub device_and_inode: [u64; 2],
    pub length: usize,
    /// How much storage the file takes, in bytes.
    pub footprint: u64,
    pub is_regular: bool,
    owner: u32,
    has_one_name: bool,
}

impl Status {
    #[inline(never)]
    pub fn of(file: &File) -> crate::Result<Self> {
        fs::fstat(file).map(|it| Self {
            device_and_inode: [it.st_dev, it.st_ino],
            length: it.st_size as usize,
            footprint: it.st_blocks as u64 * 512,
            is_regular: FileType::from_raw_mode(it.st_mode) == FileType::RegularFile,
            owner: it.st_uid,
            has_one_name: it.st_nlink == 1,
        })
    }
}

impl Found {
    /// Finds the namespace. If it creates one, `fill` writes the new, empty state file.
    pub fn find(
        request: &Request,
        absence: Absence,
        fill: impl Fn(&File) -> crate::Result<()>,
    ) -> Result<Self> {
        let directory = request.directory(absence)?;
        let is_bound = request.binding == Binding::Existing;
        match request.ticket.map(|ticket| Self::at(&directory, ticket)) {
            Some(Ok(found)) if found.is_expected_by(request) => return Ok(found),
            Some(Ok(found)) => return directory.enter(request, Absence::Refuse).map(|()| found),
            Some(Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS)) if is_bound => {
                return Err(Cause::OutOfReach);
            }
            Some(Err(errno)) if is_bound => return Err(not_opened(errno)),
            _ => {}
        }
        let is_joining = absence == Absence::Create;
        if is_joining && request.is_default {
            Publisher::at(&directory).map_or(Ok(()), Publisher::expect_no_guests)?;
        }
        directory.enter(request, absence)?;
        let found = match Self::look(&directory)? {
            Some(found) => found,
            None if is_joining => {
                Self::create(request, &directory, fill)?;
                Self::look(&directory)?.ok_or(Cause::Busy)?
            }
            None if directory.ticket()?.is_some() => return Err(NO_STATE),
            None => return Err(Cause::Missing),
        };
        if is_joining && machine::is_at(&directory) && rustix::process::geteuid().is_root() {
            found.take_over()?;
        }
        Ok(found)
    }

    /// Root makes the machine's namespace its own. That also keeps it from systemd's `RemoveIPC`,
    /// which deletes a user's files from /dev/shm at logout.
    #[cold]
    #[inline(never)]
    fn take_over(&self) -> Result<()> {
        with_path(&[&self.files.path()], |path| {
            let status = fs::lstat(path).map_err(failed_to("look at its directory"))?;
            machine::take_over(path, &status, Mode::from_raw_mode(0o777))
        })?;
        // Only now is the path sure to stay as it is.
        let state = self.files.open_state().and_then(|it| Status::of(&it)).map_err(not_opened)?;
        if state.device_and_inode != self.status.device_and_inode {
            return Err(Cause::Busy);
        }
        if state.has_one_name && state.owner != 0 {
            let _ = fs::fchown(&self.state, Some(Uid::ROOT), None);
        }
        Ok(())
    }

    pub fn try_lock(&self, kind: Hold) -> Result<bool> {
        file::try_lock(&self.state, kind).map_err(failed_to("lock its state file"))
    }

    /// Whether the file's owner shows that no stranger made it. A ticket alone does not show that,
    /// since it may have been printed.
    fn is_expected_by(&self, request: &Request) -> bool {
        let is_as_issued = request.owner == Some(self.status.owner);
        if is_as_issued && self.status.owner != UNMAPPED {
            mapping::assume_untranslated();
        }
        is_as_issued || !Trust::new(None, Absence::Refuse).is_stranger(self.status.owner)
    }

    fn at(directory: &Directory, ticket: Ticket) -> crate::Result<Self> {
        let files = Files::new(directory.clone(), ticket);
        let state = files.open_state()?;
        Ok(Self { status: Status::of(&state)?, state, files })
    }

    fn look(directory: &Directory) -> Result<Option<Self>> {
        match directory.ticket()?.map(|ticket| Self::at(directory, ticket)) {
            None | Some(Err(Errno::NOENT)) => Ok(None),
            Some(found) => found.map(Some).map_err(not_opened),
        }
    }

    /// Creates the namespace, unless another process has just done so.
    #[cold]
    #[inline(never)]
    fn create(
        request: &Request,
        directory: &Directory,
        fill: impl Fn(&File) -> crate::Result<()>,
    ) -> Result<()> {
        let exclusive = directory.lock()?;
        if Self::look(directory)?.is_some() {
            return Ok(());
        }
        if let Some(ticket) = directory.ticket()? {
            // If a cleaner took all the files, nothing is lost by starting again.
            exclusive.discard(ticket).or(Err(NO_STATE))?;
        }
        exclusive.create(request.ticket.filter(|_| request.binding == Binding::Reserved), fill)?;
        Ok(())
    }
}

fn not_opened(errno: Errno) -> Cause {
    match errno {
        Errno::LOOP | Errno::ISDIR => Cause::Foreign,
        _ => Cause::System("open its state file", errno),
    }
}

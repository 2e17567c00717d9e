//! Finding a namespace's state file, and creating it if it is missing.

use super::location::machine;
use super::location::published::Publisher;
use super::trust::Trust;
use super::{Absence, Binding, Cause, Directory, Files, Request, Result, Ticket, failed_to};
use crate::Errno;
use crate::sys::file::{self, File, Hold};
use crate::sys::identity::mapping::{self, UNMAPPED};
use crate::sys::text::with_path;
use rustix::fs::{self, Mode, Stat, Uid, fstat};

const NO_STATE: Cause = Cause::Damaged("its state file is missing");

/// A namespace's state file, found and opened but not yet looked into.
pub struct Found {
    pub state: File,
    /// What `fstat` said of it when it was opened.
    pub status: Stat,
    pub files: Files,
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
            None if is_joining => Self::create(request, &directory, fill)?,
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
    fn take_over(&self) -> Result<()> {
        with_path(&[&self.files.path()], |path| {
            let status = fs::lstat(path).map_err(failed_to("look at its directory"))?;
            machine::take_over(path, &status, Mode::from_raw_mode(0o777))
        })?;
        // Only now is the path sure to stay as it is.
        let state = self.files.open_state().and_then(fstat).map_err(not_opened)?;
        if (state.st_dev, state.st_ino) != (self.status.st_dev, self.status.st_ino) {
            return Err(Cause::Busy);
        }
        if state.st_nlink == 1 && state.st_uid != 0 {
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
        let is_as_issued = request.owner == Some(self.status.st_uid);
        if is_as_issued && self.status.st_uid != UNMAPPED {
            mapping::assume_untranslated();
        }
        is_as_issued || !Trust::new(None, Absence::Refuse).is_stranger(&self.status)
    }

    fn at(directory: &Directory, ticket: Ticket) -> crate::Result<Self> {
        let files = Files::new(directory.clone(), ticket);
        let state = files.open_state()?;
        Ok(Self { status: fstat(&state)?, state, files })
    }

    fn look(directory: &Directory) -> Result<Option<Self>> {
        match directory.ticket()?.map(|ticket| Self::at(directory, ticket)) {
            None | Some(Err(Errno::NOENT)) => Ok(None),
            Some(found) => found.map(Some).map_err(not_opened),
        }
    }

    #[cold]
    fn create(
        request: &Request,
        directory: &Directory,
        fill: impl Fn(&File) -> crate::Result<()>,
    ) -> Result<Self> {
        let exclusive = directory.lock()?;
        if let Some(found) = Self::look(directory)? {
            return Ok(found);
        }
        if let Some(ticket) = directory.ticket()? {
            // If a cleaner took all the files, nothing is lost by starting again.
            exclusive.discard(ticket).or(Err(NO_STATE))?;
        }
        exclusive.create(request.ticket.filter(|_| request.binding == Binding::Reserved), fill)?;
        Self::look(directory)?.ok_or(Cause::Busy)
    }
}

fn not_opened(errno: Errno) -> Cause {
    match errno {
        Errno::LOOP | Errno::ISDIR => Cause::Foreign,
        _ => Cause::System("open its state file", errno),
    }
}

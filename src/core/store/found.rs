//! Finding a namespace's state file, and creating it if it is missing.

use super::location::{Absence, Request, STATE, Store};
use super::{Cause, Files, failed_to};
use crate::Errno;
use crate::sys::file::{self, File, Hold};
use crate::sys::text::Path;
use rustix::fs::{self, OFlags};

type Result<T> = core::result::Result<T, Cause>;

/// A namespace's state file, found and opened but not yet looked into.
pub struct Found {
    pub state: File,
    pub files: Files,
}

impl Found {
    fn at(directory: &Path, ticket: &[u8]) -> crate::Result<Self> {
        let path = Store::path_in(directory).join(ticket);
        let state = file::open(path.join(STATE).as_c_str(), OFlags::RDWR)?;
        Ok(Self { state, files: Files { path, directory_length: directory.len() } })
    }

    /// Finds the namespace. If it creates one, `fill` writes the new, empty state file.
    pub fn find(
        request: &Request,
        absence: Absence,
        fill: impl Fn(&File) -> crate::Result<()>,
    ) -> Result<Self> {
        let directory = request.directory(absence)?;
        if let Some(Ok(found)) = request.ticket.as_ref().map(|ticket| Self::at(&directory, ticket))
        {
            return Ok(found);
        }
        let store = Store::enter(&directory, request, absence)?;
        let look = || match store.ticket()?.map(|ticket| Self::at(&directory, &ticket)) {
            None | Some(Err(Errno::NOENT)) => Ok(None),
            Some(Err(Errno::LOOP | Errno::ISDIR)) => Err(Cause::Foreign),
            Some(found) => found.map(Some).map_err(failed_to("open its state file")),
        };
        let create = || {
            if let Some(found) = look()? {
                return Ok(found);
            }
            if let Some(ticket) = store.ticket()? {
                // If a cleaner took all the files, nothing is lost by starting again.
                let emptied = fs::rmdir(store.path.join(&ticket).as_c_str());
                emptied.or(Err(Cause::Damaged("its state file is missing")))?;
            }
            store
                .create(|files| fill(&file::create(files.join(STATE).as_c_str(), OFlags::RDWR)?))?;
            look()?.ok_or(Cause::Busy)
        };
        match look()? {
            Some(found) => Ok(found),
            None if absence == Absence::Create => store.exclusively(create),
            None if store.ticket()?.is_some() => Err(Cause::Damaged("its state file is missing")),
            None => Err(Cause::Missing),
        }
    }

    pub fn try_lock(&self, kind: Hold) -> Result<bool> {
        file::try_lock(&self.state, kind).map_err(failed_to("lock its state file"))
    }
}

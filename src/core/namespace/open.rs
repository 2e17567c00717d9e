//! Creating and opening a namespace. Nothing is written to one that is refused.
//!
//! Every user holds a shared lock on the state file through its mapping, which costs no descriptor
//! and ends with the process. Whoever gets the exclusive lock therefore knows that it is alone.

use super::Label;
use crate::memory::{Mapping, View, size_new_file};
use crate::store::{Absence, Cause, Files, Found, Request};
use crate::sys::file::{File, Hold};
use crate::sys::futex::nap;
use crate::sys::process;
use crate::sys::time::{self, MILLISECOND};

type Result<T> = core::result::Result<T, Cause>;

pub struct Namespace(Mapping);

/// Finds the namespace. One that it creates is stamped with `layout`.
pub fn find(request: &Request, layout: u64, absence: Absence) -> Result<Found> {
    Found::find(request, absence, |state| {
        size_new_file(state, 0)?;
        Namespace::empty(state, Files::default(), layout, request.extended == Some(true)).map(drop)
    })
}

impl Namespace {
    /// Writes an empty namespace into a new file, which has its length but not yet its name.
    pub(crate) fn empty(
        state: &File,
        files: Files,
        layout: u64,
        is_extended: bool,
    ) -> crate::Result<Self> {
        let mut mapping = Mapping::fresh(state)?;
        mapping.files = files;
        let label = Label::of(mapping.view());
        label.initialise(layout, is_extended);
        label.file.store(mapping.identity());
        label.boot_id.store(process::boot());
        label.boot_time.store(time::boot_time());
        Ok(Self(mapping))
    }

    /// Opens the namespace for use. Fails with [`Cause::Busy`] after a short wait for others.
    pub fn open(request: &Request, layout: u64, absence: Absence) -> Result<Self> {
        let mut pauses = [1, 1, 2, 4, 8, 16, 32].into_iter();
        loop {
            let attempt = find(request, layout, absence).and_then(|found| {
                let namespace = Self::map(&found, request, layout)?;
                namespace.enter(&found).map(|()| namespace)
            });
            match (attempt, pauses.next()) {
                (Err(Cause::Busy), Some(pause)) => nap(pause * MILLISECOND),
                (result, _) => return result,
            }
        }
    }

    /// Maps the file and checks its label, without becoming one of its users.
    pub(crate) fn map(found: &Found, request: &Request, layout: u64) -> Result<Self> {
        let mapping = Mapping::shared(found)?;
        Label::of(mapping.view()).verify(layout, request.extended)?;
        mapping.verify_extent().map(|()| Self(mapping))
    }

    /// A copy in which this process's changes stay. Nobody may be using the original.
    pub(crate) fn copy(&self, found: &Found) -> Result<Self> {
        Mapping::private(found, self.view().extent()).map(Self)
    }

    /// Becomes one of the namespace's users. After a boot or a copy, first ends the recorded ones,
    /// whose robust words no kernel will flag.
    fn enter(&self, found: &Found) -> Result<()> {
        let (label, file, boot_time) =
            (Label::of(self.view()), self.0.identity(), time::boot_time());
        let is_copy = label.file.load() != file;
        // The boot's time is free to read, and its ID is not.
        if (is_copy || label.boot_time.load().abs_diff(boot_time) > 1)
            && found.try_lock(Hold::Exclusive)?
        {
            let (boot_id, recorded) = (process::boot(), label.boot_id.load());
            let is_new_era = is_copy || (boot_id != recorded && boot_id != 0 && recorded != 0);
            self.view().end_all_members(is_new_era).or(Err(Cause::INCONSISTENT))?;
            label.boot_id.store(boot_id);
            label.boot_time.store(boot_time);
            label.file.store(file);
        }
        let is_removed =
            || rustix::fs::fstat(&found.state).is_ok_and(|status| status.st_nlink == 0);
        if label.file.load() != file || !found.try_lock(Hold::Shared)? || is_removed() {
            return Err(Cause::Busy);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        self.0.view()
    }

    pub fn files(&self) -> &Files {
        &self.0.files
    }
}

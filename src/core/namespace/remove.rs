//! Telling whether a namespace is in use, and removing it.

use super::{Label, Namespace, find};
use crate::Errno;
use crate::process::Observer;
use crate::store::{Absence, Cause, Found, Request, unshared};
use crate::sys::counted::with_spare;
use crate::sys::file::Hold;
use crate::sys::process::{self, Pid};

type Result<T> = core::result::Result<T, Cause>;

impl Namespace {
    /// Takes the exclusive lock unless the namespace is in use. A user's shared lock must not be
    /// confused with another tool's exclusive one.
    pub(crate) fn lock_if_unused(found: &Found, layout: u64) -> Result<bool> {
        if !found.try_lock(Hold::Shared)? {
            return Err(Cause::Busy);
        }
        if !found.try_lock(Hold::Exclusive)? {
            return Ok(false);
        }
        // Where the lock needs a descriptor, a living user may have closed that.
        let namespace =
            Self::map_in_any_mode(found, layout).ok().filter(|it| it.view().loses_locks());
        Ok(!namespace.is_some_and(|it| it.has_living_user()))
    }

    fn has_living_user(&self) -> bool {
        let (view, label) = (self.view(), Label::of(self.view()));
        let observer = Observer { view, space: Pid::own().space };
        (label.file.load(), label.boot_id.load()) == (view.identity(), process::boot())
            && observer.is_any_alive() == Ok(true)
    }

    /// Deletes the namespace's files, and its directory if nothing else is in it. `before` runs when
    /// it is certain that the namespace goes.
    pub(crate) fn remove(
        request: &Request,
        layout: u64,
        force: bool,
        before: impl FnOnce(&Found),
    ) -> Result<()> {
        let directory = request.directory(Absence::Refuse)?;
        directory.enter(request, Absence::Refuse)?;
        let exclusive = directory.lock()?;
        // A namespace whose state file cannot be opened cannot gain users either.
        let found = find(request, layout, Absence::Refuse).ok();
        if !force && !found.as_ref().map_or(Ok(true), |it| Self::lock_if_unused(it, layout))? {
            return Err(Cause::InUse);
        }
        if let Some(found) = found.as_ref().filter(|it| it.files.may_be_removed()) {
            before(found);
        }
        // NFS and FUSE keep a deleted file under a hidden name until it has been closed.
        exclusive.remove().map_err(|cause| match cause {
            Cause::System(_, Errno::NOTEMPTY | Errno::BUSY) => Cause::Busy,
            cause => cause,
        })
    }

    /// Removes the namespaces in `home` that `CLONE_NEWIPC` gave to sandboxes which have ended.
    pub fn sweep_unshared(home: &[u8], layout: u64) {
        unshared::each_abandoned(home, |name| {
            with_spare(|request: &mut Request| {
                request.name.push(home).push(b"/").push(name);
                let _ = Self::remove(request, layout, false, |_| ());
            })
        });
    }
}

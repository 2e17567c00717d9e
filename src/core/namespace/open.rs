//! Creating and opening a namespace. Nothing is written to one that is refused.
//!
//! Every user holds a shared lock on the state file through its mapping, which costs no descriptor
//! and ends with the process. Whoever gets the exclusive lock therefore knows that it is alone.
//! On overlayfs a mapping does not hold a lock, so there each user keeps a descriptor.

use super::{Label, limits, trial};
use crate::memory::{Mapping, View, size_new_file};
use crate::store::{Absence, Binding, Cause, Files, Found, Request};
use crate::sys::file::{self, File, Hold};
use crate::sys::futex::nap;
use crate::sys::process;
use crate::sys::time::{self, MILLISECOND};

type Result<T> = core::result::Result<T, Cause>;

/// A kept descriptor lies above those that scripts redirect.
const LEAST_DESCRIPTOR: i32 = 200;

pub struct Namespace {
    mapping: Mapping,
    /// This holds the shared lock where the mapping cannot.
    _descriptor: Option<File>,
}

/// Finds the namespace. One that it creates is stamped with `layout`.
pub fn find(request: &Request, layout: u64, absence: Absence) -> Result<Found> {
    Found::find(request, absence, |state| {
        size_new_file(state, 0)?;
        // Some file systems cannot share a mapping, and this passes their own errno on.
        file::while_mapped(state, || ())?;
        let new =
            Namespace::empty(state, Files::default(), layout, request.extended == Some(true))?;
        // One that stands in for `CLONE_NEWIPC` starts with Linux's defaults, as the kernel's does.
        if request.binding != Binding::Reserved {
            limits::inherit(new.view());
        }
        let is_default = request.is_default || *request.name == *b"default";
        new.view().store_facts().is_transient.store(is_default && request.store.is_empty());
        Ok(())
    })
}

impl Namespace {
    fn new(mapping: Mapping) -> Self {
        Self { mapping, _descriptor: None }
    }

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
        Ok(Self::new(mapping))
    }

    /// Opens the namespace for use. Fails with [`Cause::Busy`] after a short wait for others.
    pub fn open(request: &Request, layout: u64, absence: Absence) -> Result<Self> {
        Self::open_then(request, layout, absence, |namespace| namespace)
    }

    /// Opens the namespace and hands it to `take`. The caller's frame then needs no room for it
    /// while it is being found, which is the deepest that the library's stack gets.
    pub fn open_then<R>(
        request: &Request,
        layout: u64,
        absence: Absence,
        take: impl Fn(Self) -> R,
    ) -> Result<R> {
        let mut pauses = [1, 1, 2, 4, 8, 16, 32].iter();
        loop {
            let attempt = match &find(request, layout, absence) {
                Ok(found) => Self::use_found(found, request, layout, &take),
                Err(cause) => Err(*cause),
            };
            match (attempt, pauses.next()) {
                (Err(Cause::Busy), Some(pause)) => nap(pause * MILLISECOND),
                (result, _) => return result,
            }
        }
    }

    #[inline(never)]
    fn use_found<R>(
        found: &Found,
        request: &Request,
        layout: u64,
        take: &impl Fn(Self) -> R,
    ) -> Result<R> {
        let mut namespace = Self::map(found, request, layout)?;
        namespace.mapping.files.note_temporary(&request.temporary);
        namespace.enter(found).map(|()| take(namespace))
    }

    /// Maps the file and checks its label, without becoming one of its users.
    pub(crate) fn map(found: &Found, request: &Request, layout: u64) -> Result<Self> {
        Self::map_in_mode(found, layout, request.extended)
    }

    pub(super) fn map_in_any_mode(found: &Found, layout: u64) -> Result<Self> {
        Self::map_in_mode(found, layout, None)
    }

    fn map_in_mode(found: &Found, layout: u64, is_extended: Option<bool>) -> Result<Self> {
        let mapping = Mapping::shared(found)?;
        Label::of(mapping.view()).verify(layout, is_extended)?;
        mapping.verify_extent().map(|()| Self::new(mapping))
    }

    /// A copy in which this process's changes stay. Nobody may be using the original.
    pub(crate) fn copy(&self, found: &Found) -> Result<Self> {
        Mapping::private(found, self.view().extent()).map(Self::new)
    }

    /// Becomes one of the namespace's users.
    fn enter(&mut self, found: &Found) -> Result<()> {
        let (label, facts) = (Label::of(self.view()), self.view().store_facts());
        let is_settled = || label.file.load() == self.view().identity() && facts.is_tried.load();
        // The boot's time is free to read, and its ID is not.
        if (!is_settled() || label.boot_time.load().abs_diff(time::boot_time()) > 1)
            && found.try_lock(Hold::Exclusive)?
        {
            self.settle(found)?;
        }
        let is_removed =
            || rustix::fs::fstat(&found.state).is_ok_and(|status| status.st_nlink == 0);
        if !is_settled() || !found.try_lock(Hold::Shared)? || is_removed() {
            return Err(Cause::Busy);
        }
        if facts.loses_locks.load() {
            let keep = |least| rustix::io::fcntl_dupfd_cloexec(&found.state, least);
            self._descriptor = keep(LEAST_DESCRIPTOR).or_else(|_| keep(3)).ok().map(File::from);
        }
        Ok(())
    }

    /// Readies a namespace that is new, is a copy, or may be from an earlier boot. The last two name
    /// processes whose robust words no kernel will flag. The caller holds the exclusive lock.
    #[cold]
    fn settle(&self, found: &Found) -> Result<()> {
        let (view, label, facts) = (self.view(), Label::of(self.view()), self.view().store_facts());
        let (boot_id, recorded) = (process::boot(), label.boot_id.load());
        let is_copy = label.file.load() != view.identity();
        let is_new_boot = boot_id != recorded && boot_id != 0 && recorded != 0;
        if is_copy {
            facts.is_transient.store(false);
        }
        // Linux's objects end with a reboot, and so do those that merely happen to lie on a disk.
        let is_due = is_new_boot
            && facts.is_transient.load()
            && found.files.directory().ends_with(b"/default");
        if is_due && found.files.may_be_removed() {
            return found.files.remove_namespace().and(Err(Cause::Busy));
        }
        if is_copy || !facts.is_tried.load() {
            facts.loses_locks.store(trial::loses_locks(&found.files)?);
            facts.is_tried.store(true);
        }
        if is_copy || is_new_boot || !view.loses_locks() {
            view.end_all_members(is_copy || is_new_boot).or(Err(Cause::INCONSISTENT))?;
        }
        label.boot_id.store(boot_id);
        label.boot_time.store(time::boot_time());
        label.file.store(view.identity());
        Ok(())
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        self.mapping.view()
    }

    pub fn files(&self) -> &Files {
        &self.mapping.files
    }
}

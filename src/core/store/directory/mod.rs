//! A namespace's own directory: learning its ticket, and creating and deleting what it holds.

use super::location::machine::{self, Sharers};
use super::location::published::{KEYS, Publisher};
use super::location::{Absence, Request, STATE};
use super::trust::Trust;
use super::{Cause, Files, Result, Ticket, failed_to};
use crate::Errno;
use crate::sys::counted::{Counted, Reserve};
use crate::sys::file::{self, File, Hold};
use crate::sys::identity::may_change_user;
use crate::sys::text::{Path, Text, with_path};
use core::ffi::CStr;
use rustix::fs::{self, Access, AtFlags, Mode, OFlags};

/// The directory that hides the ticket.
pub(super) const STORE: &[u8] = b"/store";
const UNFINISHED: &[u8] = b"new-";

// The modes of that directory. It is closed unless one of its users may become another user, who
// must then pass through with the ticket. The sticky bit only tells that decision from the 0711
// that format 2 gave to everybody.
const CLOSED: u32 = 0o700;
const PASSABLE: u32 = 0o1711;
const SHARED_WITH_GROUP: u32 = 0o751;

/// An absolute path that is cheap to copy. The default is the empty one, where no file is.
#[derive(Clone, Default)]
pub struct Directory(Option<Counted<Path>>);

/// The right to create or remove the namespace, which one process has at a time.
pub struct Exclusive<'a> {
    directory: &'a Directory,
    store: File,
}

impl core::ops::Deref for Directory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().map_or(b"", |path| path)
    }
}

impl Directory {
    pub(super) fn build(fill: impl FnOnce(&mut Path) -> Result<()>) -> Result<Self> {
        static FIRST: Reserve<Path> = Reserve::unused();
        let (path, filled) = FIRST.build(fill).map_err(failed_to("note its name"))?;
        filled.map(|()| Self(Some(path)))
    }

    /// Checks that the directory is the user's or the group's, before anything in it is believed.
    pub fn enter(&self, request: &Request, absence: Absence) -> Result<()> {
        if request.is_machines || machine::is_at(self) {
            return self.enter_machines(absence);
        }
        let trust = Trust::new(request.group, absence);
        if request.name.starts_with(b"/") {
            trust.vet_ancestors(self)?;
        }
        with_path(&[self], |directory| trust.enter(directory).map(drop))?;
        with_path(&[self, STORE], |store| {
            let status = trust.enter(store)?;
            // A copy, or a creator that was killed, leaves the modes that its umask gave.
            let mode = status.st_mode & 0o1777;
            let is_right = mode == SHARED_WITH_GROUP
                || (trust.group.is_none() && [CLOSED, PASSABLE].contains(&mode));
            if is_right || status.st_uid != trust.uid || absence == Absence::Refuse {
                return Ok(());
            }
            match trust.group {
                Some(_) => trust.set_access(store),
                None if may_change_user() => fs::chmod(store, Mode::from_raw_mode(PASSABLE)),
                None => fs::chmod(store, Mode::from_raw_mode(CLOSED)),
            }
            .map_err(failed_to("protect its directory"))
        })
    }

    #[inline(never)]
    fn enter_machines(&self, absence: Absence) -> Result<()> {
        let sharers = Sharers::read()?;
        let home = self.strip_suffix(b"/default").filter(|_| machine::is_at(self));
        let enter = |parts: &[&[u8]]| with_path(parts, |path| sharers.enter(path, absence));
        home.map_or(Ok(()), |home| enter(&[home]))?;
        enter(&[self]).and_then(|()| enter(&[self, STORE]))
    }

    /// Lets the ticket admit other users, if this process is the owner and may become one of them.
    /// The creator may not have been able to: a user gains that right in a user namespace.
    pub(super) fn allow_passage(directory: &[u8]) {
        with_path(&[directory, STORE], |store| {
            let uid = rustix::process::geteuid().as_raw();
            if fs::lstat(store).is_ok_and(|it| it.st_mode & 0o1777 == CLOSED && it.st_uid == uid)
                && may_change_user()
            {
                let _ = fs::chmod(store, Mode::from_raw_mode(PASSABLE));
            }
        });
    }

    /// Gives a default namespace its list of keys, which whoever may be a member can write.
    pub fn provide_keys(&self, is_new: bool) {
        if Publisher::at(self).is_none() {
            return;
        }
        let store = with_path(&[self, STORE], |store| fs::lstat(store));
        let is_closed = store.is_ok_and(|it| it.st_mode & 0o777 == CLOSED);
        with_path(&[self, KEYS], |keys| {
            if is_new {
                let _ = fs::unlink(keys);
            }
            if let Ok(file) = file::open(keys, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL) {
                let _ =
                    fs::fchmod(&file, Mode::from_raw_mode(if is_closed { 0o644 } else { 0o666 }));
            }
        });
    }

    pub fn ticket(&self) -> Result<Option<Ticket>> {
        file::find_name(self.open_store()?, |name| Ticket::parse(name.to_bytes()))
            .map_err(failed_to("list its directory"))
    }

    pub fn lock(&self) -> Result<Exclusive<'_>> {
        let store = self.open_store()?;
        if file::try_lock(&store, Hold::Exclusive).map_err(failed_to("lock its directory"))? {
            Ok(Exclusive { directory: self, store })
        } else {
            Err(Cause::Busy)
        }
    }

    fn open_store(&self) -> Result<File> {
        with_path(&[self, STORE], |store| file::open(store, OFlags::RDONLY | OFlags::DIRECTORY))
            .map_err(failed_to("list its directory"))
    }
}

impl Exclusive<'_> {
    /// Has `fill` write a state file out of sight, and commits by renaming its directory.
    pub(super) fn create(
        &self,
        reserved: Option<Ticket>,
        fill: impl FnOnce(&File) -> crate::Result<()>,
    ) -> Result<()> {
        // In the machine's namespace, what another user left is not ours to delete.
        let _ = self.clear_unfinished();
        self.directory.provide_keys(true);
        let create = || {
            let (store, ticket) = (&self.store, reserved.map_or_else(Ticket::random, Ok)?);
            let mut unfinished = Text::<48>::of(UNFINISHED);
            let unfinished = unfinished.push(&ticket).as_c_str();
            file::create_directory(store, unfinished, Mode::from_raw_mode(0o777))?;
            let state = [self.directory, STORE, b"/", unfinished.to_bytes(), b"/", STATE];
            fill(&with_path(&state, |state| file::create(state, OFlags::RDWR))?)?;
            fs::renameat(store, unfinished, store, Text::<48>::of(&ticket).as_c_str())
        };
        create().map_err(failed_to("create it")).inspect_err(|_| _ = self.clear_unfinished())
    }

    /// Removes the ticket's directory if it is empty.
    pub(super) fn discard(&self, ticket: Ticket) -> crate::Result<()> {
        fs::unlinkat(&self.store, Text::<48>::of(&ticket).as_c_str(), AtFlags::REMOVEDIR)
    }

    /// Deletes the namespace's files, and its directory if nothing else is in it.
    pub fn remove(self) -> Result<()> {
        let directory = self.directory;
        let may_write = with_path(&[directory, STORE], |store| fs::access(store, Access::WRITE_OK));
        if may_write == Err(Errno::ACCESS) {
            return Err(Cause::NotCreator);
        }
        self.clear_unfinished()?;
        let remove = |name: &CStr| {
            let Some(ticket) = Ticket::parse(name.to_bytes()) else { return Ok(()) };
            Files::new(directory.clone(), ticket).remove_overflow();
            file::remove_directory(&self.store, name)
        };
        file::each_name(&self.store, remove).map_err(failed_to("delete its files"))?;
        if directory.ends_with(b"/default") {
            let _ = with_path(&[directory, KEYS], |keys| fs::unlink(keys));
        }
        for emptied in [STORE, b""] {
            let _ = with_path(&[directory, emptied], |path| fs::rmdir(path));
        }
        Ok(())
    }

    /// Deletes what killed creators left.
    fn clear_unfinished(&self) -> Result<()> {
        let remove = |name: &CStr| {
            let is_unfinished = name.to_bytes().starts_with(UNFINISHED);
            if is_unfinished { file::remove_directory(&self.store, name) } else { Ok(()) }
        };
        file::each_name(&self.store, remove).map_err(failed_to("delete its files"))
    }
}

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        file::unlock(&self.store);
    }
}

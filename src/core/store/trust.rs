//! Making sure that no stranger has planted a directory that we are about to use.

use super::{Cause, Result, failed_to};
use crate::Errno;
use crate::sys::identity::mapping::UNMAPPED;
use crate::sys::process::is_in_user_namespace;
use crate::sys::text::with_path;
use core::ffi::CStr;
use rustix::fs::{self, FileType, Gid, Mode, Stat};

/// What to do about a namespace that does not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    Create,
    Refuse,
}

/// Whose directories may be used, and whether missing ones are made.
#[derive(Clone, Copy)]
pub struct Trust {
    pub uid: u32,
    pub group: Option<u32>,
    pub absence: Absence,
}

/// Refuses a path if it is, or leads through, something that a stranger put in a place like /tmp.
pub fn vet_path(path: &[u8]) -> Result<()> {
    Trust::new(None, Absence::Refuse).vet(path)
}

impl Trust {
    pub fn new(group: Option<u32>, absence: Absence) -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), group, absence }
    }

    /// Checks that only the user, or the chosen group, can have put anything in the directory.
    pub fn enter(self, directory: &CStr) -> Result<Stat> {
        let status = self.provide(directory)?;
        let is_groups = self.group == Some(status.st_gid);
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Symlink => Err(Cause::Untrusted("its directory is a symbolic link")),
            FileType::Directory if status.st_uid != self.uid && !is_groups => {
                Err(Cause::Untrusted("its directory has another owner"))
            }
            FileType::Directory if status.st_mode & 0o002 != 0 => {
                Err(Cause::Untrusted("everyone can write its directory"))
            }
            FileType::Directory => Ok(status),
            _ => Err(Cause::System("enter its directory", Errno::NOTDIR)),
        }
    }

    /// Refuses a path that leads through something that a stranger put in a place like /tmp.
    pub fn vet_ancestors(self, directory: &[u8]) -> Result<()> {
        self.vet(&directory[..directory.iter().rposition(|&byte| byte == b'/').unwrap_or(0)])
    }

    fn vet(self, path: &[u8]) -> Result<()> {
        let mut is_in_public = false;
        for end in (1..=path.len()).filter(|&at| path.get(at).is_none_or(|&byte| byte == b'/')) {
            is_in_public = with_path(&[&path[..end]], |ancestor| {
                let mut status = Self { group: None, ..self }.provide(ancestor)?;
                if is_in_public
                    && self.group != Some(status.st_gid)
                    && self.is_stranger(status.st_uid)
                {
                    let why = "a directory or link on its path has another owner";
                    return Err(Cause::Untrusted(why));
                }
                if FileType::from_raw_mode(status.st_mode) == FileType::Symlink {
                    status = fs::stat(ancestor).map_err(failed_to("follow its path"))?;
                }
                Ok(status.st_mode & 0o002 != 0)
            })?;
        }
        Ok(())
    }

    /// Whether the file's owner is neither the user nor root.
    pub fn is_stranger(self, owner: u32) -> bool {
        // In a user namespace, root's files have an owner with no mapping.
        let is_roots = || owner == 0 || (owner == UNMAPPED && is_in_user_namespace());
        owner != self.uid && !is_roots()
    }

    /// Lets everyone pass through the directory, and the group list it.
    pub fn set_access(self, directory: &CStr) -> crate::Result<()> {
        if let Some(group) = self.group {
            fs::chown(directory, None, Some(Gid::from_raw(group)))?;
        }
        fs::chmod(directory, Mode::from_raw_mode(if self.group.is_some() { 0o751 } else { 0o711 }))
    }

    /// The status of `path`, which is first made a directory if it is missing and may be created.
    fn provide(self, path: &CStr) -> Result<Stat> {
        match fs::lstat(path) {
            Err(Errno::NOENT) if self.absence == Absence::Create => {}
            Err(Errno::NOENT) => return Err(Cause::Missing),
            status => return status.map_err(failed_to("look at its directory")),
        }
        match fs::mkdir(path, Mode::from_raw_mode(0o711)) {
            Ok(()) => self.set_access(path),
            Err(Errno::EXIST) => Ok(()),
            failure => failure,
        }
        .and_then(|()| fs::lstat(path))
        .map_err(failed_to("create its directory"))
    }
}

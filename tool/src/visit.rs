//! Root's way into other users' namespaces.
//!
//! Their paths and contents are their owners' to forge. So root uses its rights only to reach the
//! directory above the namespace, and does the rest as the owner: whatever that user has planted
//! can then touch nothing that the user could not.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{io, thread};

use anyhow::{Context, Result, bail};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, PROC_SUPER_MAGIC, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub struct Visit {
    parent: OwnedFd,
    name: OsString,
    owner: Uid,
    group: Gid,
}

impl Visit {
    /// `None` unless we are root and the directory is somebody else's.
    pub fn of(directory: &Path) -> Result<Option<Self>> {
        if !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        // Where the path leads nowhere, the ordinary way in says why.
        let (Some(parent), Some(name)) = (directory.parent(), directory.file_name()) else {
            return Ok(None);
        };
        let Ok((parent, link_owners)) = walk(parent) else { return Ok(None) };
        let Ok(found) = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(None);
        };
        if let Some(stranger) = link_owners.iter().find(|uid| ![0, found.st_uid].contains(uid)) {
            bail!(
                "{} leads through a symbolic link of user {stranger}, who does not own the \
                 namespace; give its real path",
                directory.display()
            );
        }
        let (owner, group) = (Uid::from_raw(found.st_uid), Gid::from_raw(found.st_gid));
        Ok((!owner.is_root()).then(|| Self { parent, name: name.to_owned(), owner, group }))
    }

    /// Makes this thread the owner for good, and returns its path to the namespace.
    pub fn enter(&self) -> Result<PathBuf> {
        let Self { parent, name, owner, group } = self;
        set_thread_groups(&[])
            .and_then(|()| set_thread_res_gid(*group, *group, *group))
            .and_then(|()| set_thread_res_uid(*owner, *owner, *owner))
            .with_context(|| {
                format!("cannot become user {}, so run this as that user", owner.as_raw())
            })?;
        Ok(Path::new("/proc/self/fd").join(parent.as_raw_fd().to_string()).join(name))
    }

    /// Runs `f` as the owner in a thread of its own, so that we stay root.
    pub fn aside<R: Send>(&self, f: impl FnOnce(&Path) -> R + Send) -> Result<R> {
        let visitor = || self.enter().map(|path| f(&path));
        thread::scope(|scope| scope.spawn(visitor).join().expect("a panic aborts"))
    }

    /// The owner may have no right to change the directory above.
    pub fn remove_if_empty(&self) {
        let _ = fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}

/// Opens a directory step by step, and notes who owns each symbolic link on the way.
fn walk(directory: &Path) -> io::Result<(OwnedFd, Vec<u32>)> {
    const FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
    let (mut here, mut link_owners) = (fs::open("/", FLAGS, Mode::empty())?, Vec::new());
    for name in directory.iter().skip(1) {
        let mut next = fs::openat(&here, name, FLAGS | OFlags::NOFOLLOW, Mode::empty())?;
        let found = fs::fstat(&next)?;
        if FileType::from_raw_mode(found.st_mode).is_symlink() {
            // /proc/PID/root, the way into a container, is the kernel's own.
            if fs::fstatfs(&here)?.f_type != PROC_SUPER_MAGIC {
                link_owners.push(found.st_uid);
            }
            next = fs::openat(&here, name, FLAGS, Mode::empty())?;
        }
        here = next;
    }
    Ok((here, link_owners))
}

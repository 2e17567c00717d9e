//! Private namespaces, and clearing up those that outlived their launcher.
//!
//! A private namespace is a named one called `private-<number>`, whose launcher keeps its directory
//! locked. The kernel drops the lock however the launcher ends, so an unlocked directory marks an
//! orphan, whatever became of the launcher's pid.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock, statfs};
use sysvshim_core::admin::{self, Options};
use sysvshim_core::store::Absence;
use sysvshim_core::sys::file::Space;

const PREFIX: &str = "private-";
const DIGITS: usize = 16;

/// A store with less room than this could not hold a new namespace and its first few objects.
const LEAST_ROOM: u64 = 1 << 20;

/// The claim on a private namespace. Dropping it removes the namespace, unless that is in use.
pub struct Private {
    directory: PathBuf,
    _lock: File,
}

impl Private {
    /// Claims one in the first store that can be written and has room.
    pub fn claim() -> Result<Self> {
        let has_room =
            |store: &&PathBuf| statfs(*store).is_ok_and(|it| Space::from(it).free >= LEAST_ROOM);
        let claim =
            |store: &PathBuf| Self::claim_in(&admin::home_in(store, Absence::Create).ok()?).ok();
        if let Some(private) = admin::stores()?.iter().filter(has_room).find_map(claim) {
            return Ok(private);
        }
        let home = admin::home(Absence::Create)?;
        Self::claim_in(&home).with_context(|| {
            format!("cannot create a namespace in {}, so use --store", home.display())
        })
    }

    pub fn claim_in(home: &Path) -> io::Result<Self> {
        loop {
            match Self::try_claim_in(home) {
                // A sweep came between the creation and the lock.
                Err(error) if error.kind() == ErrorKind::NotFound && home.exists() => {}
                result => return result,
            }
        }
    }

    fn try_claim_in(home: &Path) -> io::Result<Self> {
        let directory = home.join(format!("{PREFIX}{:0DIGITS$x}", random_number()?));
        DirBuilder::new().mode(0o700).create(&directory)?;
        let lock = File::open(&directory)?;
        flock(&lock, FlockOperation::LockExclusive)?;
        // The program may change its user, and must still pass through.
        fs::set_permissions(&directory, Permissions::from_mode(0o711))?;
        Ok(Self { directory, _lock: lock })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Makes it an ordinary namespace at `path`.
    pub fn keep_as(self, path: &Path) -> io::Result<()> {
        fs::rename(&self.directory, path)
    }
}

impl Drop for Private {
    /// Tries again briefly, since a `sysvshim list` or a dying child passes for a user.
    fn drop(&mut self) {
        for pause in [1, 10, 50].map(Duration::from_millis) {
            if remove_if_unused(&self.directory) {
                return;
            }
            thread::sleep(pause);
        }
    }
}

/// Removes the private and unshared namespaces, and the overflow, that nobody has any claim to.
pub fn sweep() {
    for (rank, store) in admin::stores().unwrap_or_default().iter().enumerate() {
        let home = admin::home_in(store, Absence::Refuse).ok();
        home.as_deref().inspect(|home| sweep_in(home));
        if rank == 0 || home.is_some() {
            admin::sweep(store, home.as_deref());
        }
    }
}

fn sweep_in(home: &Path) {
    let Ok(entries) = fs::read_dir(home) else { return };
    let directories: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    for directory in directories.iter().filter(|it| it.file_name().is_some_and(is_private)) {
        let Ok(lock) = File::open(directory) else { continue };
        if flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok() {
            remove_if_unused(directory);
        }
    }
}

/// Whether it is gone. What stays is tried again by the next sweep.
fn remove_if_unused(directory: &Path) -> bool {
    if admin::remove(directory, &Options::default(), false).is_err() {
        // A launcher that was killed early leaves an empty directory.
        let _ = fs::remove_dir(directory);
    }
    !directory.exists()
}

fn is_private(name: &OsStr) -> bool {
    let digits = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
    digits.is_some_and(|it| it.len() == DIGITS && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn random_number() -> io::Result<u64> {
    let mut bytes = [0; 8];
    sysvshim_core::sys::random::fill(&mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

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
use rustix::fs::{FlockOperation, flock};
use sysvshim_core::admin::{self, Options};
use sysvshim_core::store::Absence;

const PREFIX: &str = "private-";
const DIGITS: usize = 16;

/// The claim on a private namespace. Dropping it removes the namespace, unless that is in use.
pub struct Private {
    directory: PathBuf,
    _lock: File,
}

impl Private {
    pub fn claim() -> Result<Self> {
        let home = admin::home(Absence::Create)?;
        loop {
            match Self::claim_in(&home) {
                // A sweep came between the creation and the lock.
                Err(error) if error.kind() == ErrorKind::NotFound && home.exists() => {}
                result => {
                    return result.with_context(|| {
                        format!("cannot create a namespace in {}, so use --store", home.display())
                    });
                }
            }
        }
    }

    fn claim_in(home: &Path) -> io::Result<Self> {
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

/// Removes the private and unshared namespaces that nobody has any claim to.
pub fn sweep() {
    let Ok(Ok(entries)) = admin::home(Absence::Refuse).map(fs::read_dir) else { return };
    let directories: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    for directory in directories.iter().filter(|it| it.file_name().is_some_and(is_private)) {
        let Ok(lock) = File::open(directory) else { continue };
        if flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok() {
            remove_if_unused(directory);
        }
    }
    for directory in crate::unshared::abandoned(&directories) {
        remove_if_unused(directory);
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
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

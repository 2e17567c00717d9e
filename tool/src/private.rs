//! Private namespaces, and clearing up those that outlived their launcher.
//!
//! A private namespace is a named one called `private-<number>`. Before creating it, the launcher
//! locks the byte of that number in the directory of namespaces. The kernel drops the lock however
//! the launcher ends, so an unlocked number marks an orphan, whatever became of the launcher's pid.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use sysvshim_core::admin::{self, Options};

const PREFIX: &str = "private-";
const DIGITS: usize = 12;

/// The claim on a private namespace. Dropping it removes the namespace, unless that is in use.
pub struct Private {
    directory: PathBuf,
    _lock: File,
}

impl Private {
    pub fn claim() -> Result<Self> {
        let home = admin::home()?;
        let number = random_number()? & ((1 << (4 * DIGITS)) - 1);
        let lock = File::open(&home)
            .and_then(|file| {
                lock_byte(&file, libc::F_OFD_SETLK, libc::F_RDLCK, number).and(Ok(file))
            })
            .with_context(|| format!("cannot lock {}; use --namespace instead", home.display()))?;
        Ok(Self { directory: home.join(format!("{PREFIX}{number:0DIGITS$x}")), _lock: lock })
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

/// Removes the private namespaces that have neither a launcher nor a user.
pub fn sweep() {
    let Ok(home) = admin::home() else { return };
    let (Ok(locks), Ok(entries)) = (File::open(&home), fs::read_dir(&home)) else { return };
    for entry in entries.flatten() {
        let Some(number) = number_in(&entry.file_name()) else { continue };
        let holder = lock_byte(&locks, libc::F_OFD_GETLK, libc::F_WRLCK, number);
        if holder.is_ok_and(|kind| kind == libc::F_UNLCK) {
            remove_if_unused(&entry.path());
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

fn number_in(name: &OsStr) -> Option<i64> {
    let digits = name.to_str()?.strip_prefix(PREFIX).filter(|digits| digits.len() == DIGITS)?;
    i64::from_str_radix(digits, 16).ok()
}

/// Sets or tests a lock on one byte. A test returns the kind of lock that stands in the way.
#[allow(unsafe_code)]
fn lock_byte(file: &File, command: i32, kind: i32, offset: i64) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

fn random_number() -> io::Result<i64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(i64::from_ne_bytes(bytes))
}

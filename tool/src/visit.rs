//! Root's way into other users' namespaces.
//!
//! Their paths and contents are their owners' to forge. So root uses its rights only to reach the
//! directory above the namespace, and does the rest as the owner: whatever that user has planted
//! can then touch nothing that the user could not. It does so in a child process, because the owner
//! can stop a thread that has their uid, and can crash it by truncating a file that it has mapped.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Error, Result, bail};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, PROC_SUPER_MAGIC, Uid};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid,
};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How often root checks that the owner has not stopped the child.
const WATCH: Duration = Duration::from_millis(50);

/// What a child process can hand back.
pub trait Finding: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Finding for T {}

/// The error of a visit that took longer than it was allowed.
#[derive(Debug)]
pub struct TooSlow(Duration);

impl fmt::Display for TooSlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it took more than {} seconds", self.0.as_secs())
    }
}

impl std::error::Error for TooSlow {}

pub struct Visit {
    parent: OwnedFd,
    name: OsString,
    owner: Uid,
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
        let owner = Uid::from_raw(found.st_uid);
        Ok((!owner.is_root()).then(|| Self { parent, name: name.to_owned(), owner }))
    }

    /// Makes this thread the owner for good, and returns its path to the namespace.
    pub fn enter(&self) -> Result<PathBuf> {
        let Self { parent, name, owner } = self;
        let (group, groups) = groups_of(*owner);
        set_thread_groups(&groups)
            .and_then(|()| set_thread_res_gid(group, group, group))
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

/// Runs `f` in a child process, and gives up if that is stopped or killed, or exceeds `limit`. The
/// outer error says so, and the inner one is `f`'s. The caller must have only one thread.
#[allow(unsafe_code)]
pub fn in_child<R: Finding>(
    limit: Option<Duration>,
    f: impl FnOnce() -> Result<R>,
) -> Result<Result<R>> {
    let (ours, mut theirs) = UnixStream::pair()?;
    // SAFETY: there is no other thread, so the child may do anything.
    let child = match unsafe { libc::fork() } {
        ..0 => return Err(io::Error::last_os_error().into()),
        child => Pid::from_raw(child),
    };
    let Some(child) = child else {
        drop(ours);
        let finding = serde_json::to_vec(&f().map_err(|error| format!("{error:#}")));
        let _ = theirs.write_all(&finding.unwrap_or_default());
        // SAFETY: it ends the child without running its parent's destructors.
        unsafe { libc::_exit(0) }
    };
    drop(theirs);
    let answer = await_answer(child, ours, limit);
    let _ = kill_process(child, Signal::KILL);
    // A child that is held up inside a file system may never end.
    let _ = waitpid(
        Some(child),
        if answer.is_ok() { WaitOptions::empty() } else { WaitOptions::NOHANG },
    );
    let finding: Result<R, String> =
        serde_json::from_slice(&answer?).ok().context("the process that looked was killed")?;
    Ok(finding.map_err(Error::msg))
}

fn await_answer(child: Pid, mut socket: UnixStream, limit: Option<Duration>) -> Result<Vec<u8>> {
    let (start, mut answer) = (Instant::now(), Vec::new());
    socket.set_read_timeout(Some(WATCH))?;
    loop {
        match socket.read_to_end(&mut answer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            ended => return Ok(ended.map(|_| answer)?),
        }
        let stop = waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        if stop.is_ok_and(|it| it.is_some()) {
            bail!("the process that looked was stopped");
        }
        if let Some(limit) = limit.filter(|&limit| start.elapsed() > limit) {
            return Err(TooSlow(limit).into());
        }
    }
}

/// The user's login group and other groups. The directory's group would not do, since a directory
/// can inherit a group that its owner is not in. A user without an account gets the group that owns
/// nothing.
#[allow(unsafe_code)]
fn groups_of(user: Uid) -> (Gid, Vec<Gid>) {
    const NOGROUP: u32 = 65534;
    const NGROUPS_MAX: usize = 65536;
    // SAFETY: no other thread is running to overwrite the entry.
    let Some(account) = (unsafe { libc::getpwuid(user.as_raw()).as_ref() }) else {
        return (Gid::from_raw(NOGROUP), Vec::new());
    };
    let (login, mut groups, mut count) = (account.pw_gid, vec![0; NGROUPS_MAX], NGROUPS_MAX as i32);
    // SAFETY: the name is terminated, and the list has room for `count` groups.
    let found =
        unsafe { libc::getgrouplist(account.pw_name, login, groups.as_mut_ptr(), &raw mut count) };
    groups.truncate(if found < 0 { 0 } else { count as usize });
    (Gid::from_raw(login), groups.into_iter().map(Gid::from_raw).collect())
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

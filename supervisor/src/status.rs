//! What `/proc` says about a thread.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use libc::{SIGCHLD, SIGCONT, SIGURG, SIGWINCH, c_int};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use procfs_core::FromBufRead;
use procfs_core::process::{self, LimitValue, Limits, MemoryMaps};
use serde::{Deserialize, Serialize};
use sysvshim_core::sys::arch::system_call;

/// The contents of a thread's `status` file.
pub struct Status(process::Status);

#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    Ignored,
    Handled,
    /// The signal stops or ends the process.
    Default,
}

/// Who a thread is. Apart from `process`, these are the numbers that it would be told itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    pub process: i32,
    pub own_pid: i32,
    pub own_tid: i32,
    /// The inode of its PID namespace, or zero if that is unknown.
    pub pid_space: u32,
    pub real_uid: u32,
    pub uid: u32,
    pub gid: u32,
    pub fsgid: u32,
    pub groups: Vec<u32>,
    pub capabilities: u64,
}

/// A thread's effective user and groups, as they are in the tracer's user namespace.
#[derive(Clone)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

const OVERFLOW_ID: u32 = 65534;

static OWN_PID_SPACE: LazyLock<u32> =
    LazyLock::new(|| sysvshim_core::sys::process::Pid::own().space.0);

impl Status {
    pub fn of(thread: Pid) -> Result<Self> {
        parse(&read(thread, "status")?).map(Self)
    }

    pub fn is_traced(&self) -> bool {
        self.0.tracerpid != 0
    }

    /// Whether the kernel has seccomp, and no filter binds the thread.
    pub fn is_unfiltered(&self) -> bool {
        self.0.seccomp == Some(0)
    }

    pub fn is_running(&self) -> bool {
        self.0.state.starts_with(['R', 'D'])
    }

    pub fn disposition(&self, signal: c_int) -> Disposition {
        let is_in = |set: u64| set >> (signal - 1) & 1 != 0;
        if is_in(self.0.sigcgt) {
            Disposition::Handled
        } else if is_in(self.0.sigign) || matches!(signal, SIGCHLD | SIGCONT | SIGURG | SIGWINCH) {
            Disposition::Ignored
        } else {
            Disposition::Default
        }
    }

    pub fn user(self) -> User {
        User { uid: self.0.euid, gid: self.0.egid, groups: self.0.groups }
    }

    pub fn identity(&self) -> Identity {
        let (status, thread) = (&self.0, Pid::from_raw(self.0.pid));
        let (user, group) = (translator(thread, "uid_map"), translator(thread, "gid_map"));
        // A kernel without PID namespaces has no such lists.
        let innermost = |list: &Option<Vec<i32>>| list.as_ref()?.last().copied();
        let pid_space = if status.nspid.as_ref().is_some_and(|list| list.len() > 1) {
            inspect(thread, "ns/pid", fs::metadata).map_or(0, |it| it.ino() as u32)
        } else {
            *OWN_PID_SPACE
        };
        Identity {
            process: status.tgid,
            own_pid: innermost(&status.nstgid).unwrap_or(status.tgid),
            own_tid: innermost(&status.nspid).unwrap_or(status.pid),
            pid_space,
            real_uid: user(status.ruid),
            uid: user(status.euid),
            gid: group(status.egid),
            fsgid: group(status.fgid),
            groups: status.groups.iter().copied().map(group).collect(),
            capabilities: status.capeff,
        }
    }
}

/// Translates IDs into the thread's user namespace, if that is not ours.
fn translator(thread: Pid, map: &str) -> impl Fn(u32) -> u32 + use<> {
    let [own, its] = [Pid::this(), thread].map(|thread| read(thread, map).ok());
    let extents: Option<Vec<u32>> = its
        .filter(|its| Some(its) != own.as_ref())
        .map(|its| its.split_whitespace().flat_map(str::parse).collect());
    move |id| {
        let Some(extents) = &extents else { return id };
        let inside = extents.chunks_exact(3).find_map(|extent| {
            let offset = id.checked_sub(extent[1]).filter(|&offset| offset < extent[2])?;
            Some(extent[0] + offset)
        });
        inside.unwrap_or(OVERFLOW_ID)
    }
}

/// The ranges of addresses that a thread has mapped.
pub fn mappings(thread: Pid) -> Result<Vec<Range<usize>>> {
    let maps: MemoryMaps = parse(&read(thread, "maps")?)?;
    Ok(maps.iter().map(|map| map.address.0 as usize..map.address.1 as usize).collect())
}

/// A thread's `RLIMIT_MEMLOCK`. Unlike `prlimit`, the file answers for any user's thread.
pub fn memory_lock_limit(thread: Pid) -> Result<Option<u64>> {
    Ok(match parse::<Limits>(&read(thread, "limits")?)?.max_locked_memory.soft_limit {
        LimitValue::Value(limit) => Some(limit),
        LimitValue::Unlimited => None,
    })
}

/// Applies `action` to the path of one of a thread's files in `/proc`.
///
/// Without `CAP_SYS_PTRACE`, which Docker withholds, root may look into another user's process only
/// by taking that user's file system IDs for the moment.
pub fn inspect<T>(
    thread: Pid,
    name: &str,
    action: impl Fn(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let attempt = || action(format!("/proc/{thread}/{name}").into());
    match attempt() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && is_root() => {
            let owner = fs::metadata(format!("/proc/{thread}"))?;
            let own = swap_file_system_ids([owner.uid(), owner.gid()]);
            let result = attempt();
            swap_file_system_ids(own);
            result
        }
        result => result,
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[allow(unsafe_code)]
fn swap_file_system_ids([uid, gid]: [u32; 2]) -> [u32; 2] {
    // SAFETY: neither call takes a pointer.
    [(libc::SYS_setfsuid, uid), (libc::SYS_setfsgid, gid)]
        .map(|(call, id)| unsafe { system_call(call, [id as usize, 0, 0, 0, 0, 0]) } as u32)
}

pub fn parse<T: FromBufRead>(text: &str) -> Result<T> {
    T::from_buf_read(text.as_bytes()).or(Err(Errno::EIO))
}

/// The names of threads and of files need not be UTF-8, on which the parsers insist.
fn read(thread: Pid, name: &str) -> Result<String> {
    let bytes = inspect(thread, name, fs::read);
    let bytes = bytes.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

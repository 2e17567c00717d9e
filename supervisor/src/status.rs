//! What `/proc` says about a thread.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use libc::{SIGCHLD, SIGCONT, SIGURG, SIGWINCH, c_int};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// The lines of a thread's `status` file.
pub struct Status {
    thread: Pid,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    Ignored,
    Handled,
    /// It stops or ends the process.
    Default,
}

/// Who a thread is. But for `process`, these are the numbers that it would be told itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    pub process: i32,
    pub own_pid: i32,
    pub own_tid: i32,
    /// The inode of its PID namespace, or zero.
    pub pid_space: u32,
    pub real_uid: u32,
    pub uid: u32,
    pub gid: u32,
    pub fsgid: u32,
    pub groups: Vec<u32>,
    pub capabilities: u64,
}

const OVERFLOW_ID: u32 = 65534;

impl Status {
    pub fn of(thread: Pid) -> Result<Self> {
        Ok(Self { thread, text: read(thread, "status")? })
    }

    pub fn is_traced(&self) -> bool {
        self.field("TracerPid") != "0"
    }

    pub fn is_running(&self) -> bool {
        self.field("State").starts_with(['R', 'D'])
    }

    pub fn disposition(&self, signal: c_int) -> Disposition {
        let is_in = |name| self.bits(name) >> (signal - 1) & 1 != 0;
        if is_in("SigCgt") {
            Disposition::Handled
        } else if is_in("SigIgn") || matches!(signal, SIGCHLD | SIGCONT | SIGURG | SIGWINCH) {
            Disposition::Ignored
        } else {
            Disposition::Default
        }
    }

    pub fn identity(&self) -> Result<Identity> {
        let (uids, gids) = (self.ids("Uid", "uid_map")?, self.ids("Gid", "gid_map")?);
        let (&[real_uid, uid, ..], &[_, gid, _, fsgid]) = (&uids[..], &gids[..]) else {
            return Err(Errno::EIO);
        };
        let innermost = |name| numbers(self.field(name)).last().unwrap_or(0).cast_signed();
        // An undumpable thread hides its namespace, which matters only if that is not ours.
        let is_nested = numbers(self.field("NSpid")).count() > 1;
        let pid_space =
            format!("/proc/{}/ns/pid", if is_nested { self.thread } else { Pid::this() });
        Ok(Identity {
            process: innermost("Tgid"),
            own_pid: innermost("NStgid"),
            own_tid: innermost("NSpid"),
            pid_space: fs::metadata(pid_space).map_or(0, |it| it.ino() as u32),
            real_uid,
            uid,
            gid,
            fsgid,
            groups: self.ids("Groups", "gid_map")?,
            capabilities: self.bits("CapEff"),
        })
    }

    /// A line of IDs, translated into the thread's user namespace if that is not ours.
    fn ids(&self, name: &str, map: &str) -> Result<Vec<u32>> {
        let ids = numbers(self.field(name));
        let [own, its] = [Pid::this(), self.thread].map(|thread| read(thread, map).ok());
        let Some(its) = its.filter(|its| Some(its) != own.as_ref()) else {
            return Ok(ids.collect());
        };
        let extents: Vec<_> = numbers(&its).collect();
        let inside = |id: u32| {
            extents.chunks_exact(3).find_map(|extent| {
                let offset = id.checked_sub(extent[1]).filter(|&offset| offset < extent[2])?;
                Some(extent[0] + offset)
            })
        };
        Ok(ids.map(|id| inside(id).unwrap_or(OVERFLOW_ID)).collect())
    }

    fn field(&self, name: &str) -> &str {
        let value = self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    fn bits(&self, name: &str) -> u64 {
        u64::from_str_radix(self.field(name), 16).unwrap_or(0)
    }
}

/// The ranges of addresses that a thread has mapped.
pub fn mappings(thread: Pid) -> Result<Vec<Range<u64>>> {
    let range = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    Ok(read(thread, "maps")?.lines().filter_map(range).collect())
}

/// A thread's `RLIMIT_MEMLOCK`. Unlike `prlimit`, the file answers for any user's thread.
pub fn memory_lock_limit(thread: Pid) -> Result<Option<u64>> {
    let limits = read(thread, "limits")?;
    let values = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"));
    Ok(values.and_then(|values| values.split_whitespace().next()?.parse().ok()))
}

fn numbers(text: &str) -> impl Iterator<Item = u32> {
    text.split_whitespace().filter_map(|word| word.parse().ok())
}

fn read(thread: Pid, name: &str) -> Result<String> {
    let bytes = fs::read(format!("/proc/{thread}/{name}"));
    let bytes = bytes.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

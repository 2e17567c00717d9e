//! Asking the kernel about processes. Unsure means alive.

use super::arch::system_call;
use super::file::{self, File};
use super::text::{Text, parse};
use super::trap::{is_filtered, surviving_traps};
use crate::Errno;
use core::ffi::CStr;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{FromRawFd, OwnedFd};
use rustix::process::{self as raw, PidfdFlags, getpid, pidfd_open, test_kill_process};

/// A process's number in its own PID namespace, and that namespace.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
pub struct Pid {
    pub number: i32,
    pub space: PidSpace,
}

/// The inode number of a PID namespace, or zero if that cannot be found out.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
pub struct PidSpace(pub u32);

impl Pid {
    pub fn own() -> Self {
        // A pidfd works where there is no /proc, but a filter might kill for it.
        let pid = getpid();
        let through_pidfd = || (!is_filtered()).then(|| PidSpace::through_pidfd(pid))?;
        let space = PidSpace::through_proc().or_else(through_pidfd);
        Self { number: pid.as_raw_pid(), space: space.unwrap_or(PidSpace::UNKNOWN) }
    }

    /// The same in a forked descendant of `self`, which may have lost sight of /proc. A child in
    /// another PID namespace cannot see its parent. That is only a last resort, since the parent of
    /// a later descendant may have the same number there.
    pub fn of_descendant(self) -> Self {
        let own = Self::own();
        let is_child =
            || self.number != 1 && raw::getppid().is_some_and(|it| it.as_raw_pid() == self.number);
        if own.space == PidSpace::UNKNOWN && is_child() {
            Self { space: self.space, ..own }
        } else {
            own
        }
    }
}

impl PidSpace {
    pub const UNKNOWN: Self = Self(0);

    /// The only one on a kernel that was built without PID namespaces, as Android's are.
    pub const INITIAL: Self = Self(0xEFFF_FFFC);

    /// The calling process's.
    fn through_proc() -> Option<Self> {
        match space(c"/proc/self/ns/pid") {
            0 => is_proc_ours().then_some(Self::INITIAL),
            inode => Some(Self::numbered(inode)),
        }
    }

    pub fn behind(link: &CStr) -> Self {
        Self::numbered(space(link))
    }

    /// gVisor makes up a small number at each look-up, which says nothing.
    pub fn numbered(inode: u64) -> Self {
        const LEAST_REAL: u64 = 0xE000_0000;
        if inode >= LEAST_REAL { Self(inode as u32) } else { Self::UNKNOWN }
    }

    /// Needs Linux 6.11.
    #[allow(unsafe_code)]
    fn through_pidfd(pid: raw::Pid) -> Option<Self> {
        const PIDFD_GET_PID_NAMESPACE: usize = 0xff05;
        let pidfd = File::from(pidfd_open(pid, PidfdFlags::empty()).ok()?);
        let arguments = [pidfd.raw() as usize, PIDFD_GET_PID_NAMESPACE, 0, 0, 0, 0];
        // SAFETY: the request touches no memory, and returns a descriptor that is ours alone.
        let namespace = unsafe {
            let descriptor = system_call(libc::SYS_ioctl, arguments) as i32;
            (descriptor >= 0).then(|| File::from(OwnedFd::from_raw_fd(descriptor)))?
        };
        Some(Self(rustix::fs::fstat(&namespace).ok()?.st_ino as u32))
    }

    /// Whether pids surely mean the same in both.
    pub fn is(self, other: Self) -> bool {
        self == other && self != Self::UNKNOWN
    }

    /// Whether they surely do not.
    pub fn differs_from(self, other: Self) -> bool {
        self != other && self != Self::UNKNOWN && other != Self::UNKNOWN
    }
}

/// What tells a process from a later one with the same pid. It survives exec. Zero means unknown.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Birth {
    /// The inode of its pidfd, which is never reused. Linux 6.9 has it.
    pub inode: u64,
    /// The clock tick at which it started, plus one. Above that is the time namespace in which it
    /// was read, unless that is the initial one.
    pub tick: u64,
}

const TICK_BITS: u32 = 32;

impl Birth {
    pub fn own() -> Self {
        let pid = getpid();
        let inode = open_pidfd(pid).map_or(0, |pidfd| unique_inode(&pidfd));
        Self { inode, tick: Status::read(c"/proc/self/stat").map_or(0, |own| own.birth_tick()) }
    }

    /// Of the process that has `pid` in the caller's PID namespace.
    pub fn of(pid: i32) -> Self {
        let pidfd = checked(pid).and_then(|pid| open_pidfd(pid).ok());
        let inode = pidfd.map_or(0, |pidfd| unique_inode(&pidfd));
        Self { inode, tick: Status::of(pid).map_or(0, |status| status.birth_tick()) }
    }

    /// Whether two births with the same pid are one process's, if that can be told.
    pub fn matches(self, other: Self) -> Option<bool> {
        let known = |a, b| (a != 0 && b != 0).then_some(a == b);
        // The number of a namespace has its highest bit set, which a bare tick never has.
        let clock = |tick: u64| if tick >> 63 == 0 { 0 } else { tick >> TICK_BITS };
        let by_tick =
            known(self.tick, other.tick).filter(|_| clock(self.tick) == clock(other.tick));
        known(self.inode, other.inode).or(by_tick)
    }
}

fn open_pidfd(pid: raw::Pid) -> crate::Result<File> {
    surviving_traps(|| pidfd_open(pid, PidfdFlags::empty())).map(File::from)
}

fn unique_inode(pidfd: &File) -> u64 {
    const PIDFS_MAGIC: u32 = 0x5049_4446;
    let is_unique =
        rustix::fs::fstatfs(pidfd).is_ok_and(|system| system.f_type as u32 == PIDFS_MAGIC);
    rustix::fs::fstat(pidfd).map_or(0, |status| if is_unique { status.st_ino } else { 0 })
}

/// Whether the process that had `pid` and `birth` still runs. A zombie does not. The answer is `None`
/// if the pid is in use and nothing more can be found out.
pub fn is_alive(pid: i32, birth: Birth) -> Option<bool> {
    let Some(process) = checked(pid) else { return Some(false) };
    let inode = match open_pidfd(process) {
        Ok(pidfd) if has_exited(&pidfd) => return Some(false),
        Ok(pidfd) => Some(if birth.inode == 0 { 0 } else { unique_inode(&pidfd) }),
        // The last two mean that the number now belongs to a thread.
        Err(Errno::SRCH | Errno::NOENT | Errno::INVAL) => return Some(false),
        Err(_) if is_gone(pid) => return Some(false),
        Err(_) => None,
    };
    let is_same = |tick| birth.matches(Birth { inode: inode.unwrap_or(0), tick }) != Some(false);
    match Status::of(pid) {
        // Linux undoes a dying process's adjustments before it closes its files, so we must too.
        Some(status) if status.is_exiting && status.threads == 1 => Some(false),
        Some(status) => {
            Some(is_same(if inode.unwrap_or(0) == 0 { status.birth_tick() } else { 0 }))
        }
        None if inode.is_some() => Some(is_same(0)),
        None => has_memory(pid),
    }
}

/// Whether any thread of a process has an address space. This needs /proc, but no descriptor.
fn has_memory(pid: i32) -> Option<bool> {
    is_proc_ours().then_some(())?;
    let path = |name| Text::<32>::format(format_args!("/proc/{pid}/{name}"));
    // The directory has two links, and one more for each thread.
    if rustix::fs::stat(path("task").as_c_str()).ok()?.st_nlink > 3 {
        return Some(true);
    }
    match rustix::fs::readlinkat_raw(rustix::fs::CWD, path("exe").as_c_str(), &mut [0; 1][..]) {
        Ok(_) => Some(true),
        Err(errno) => (errno == Errno::NOENT).then_some(false),
    }
}

fn has_exited(pidfd: &File) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

fn checked(id: i32) -> Option<raw::Pid> {
    raw::Pid::from_raw(id.max(0))
}

/// Whether no thread or process has this ID.
pub fn is_gone(id: i32) -> bool {
    checked(id).is_none_or(|id| test_kill_process(id) == Err(Errno::SRCH))
}

/// What the scheduler says of a thread.
#[derive(Clone, Copy, PartialEq)]
pub enum ThreadState {
    Runnable,
    /// It sleeps in the kernel. A thread that is frozen with its cgroup looks like this too.
    Blocked,
    /// Job control or a debugger has stopped it.
    Stopped,
    /// It has been killed, and is exiting or dumping core.
    Dying,
}

/// Whether job control or a debugger has stopped this thread, if /proc says.
pub fn is_stopped(thread: i32) -> Option<bool> {
    thread_state(thread).map(|state| state == ThreadState::Stopped)
}

pub fn thread_state(thread: i32) -> Option<ThreadState> {
    Status::of(thread).map(|status| match status.state {
        _ if status.is_exiting || status.is_killed => ThreadState::Dying,
        b'R' => ThreadState::Runnable,
        b'T' | b't' => ThreadState::Stopped,
        _ => ThreadState::Blocked,
    })
}

/// A /proc that was mounted for another PID namespace numbers processes differently.
pub fn is_proc_ours() -> bool {
    let mut own = [0; 16];
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self", &mut own[..]);
    length.is_ok_and(|length| parse(&own[..length]) == Some(getpid().as_raw_pid()))
}

/// The fields that we need of `/proc/PID/stat`.
struct Status {
    state: u8,
    is_exiting: bool,
    is_killed: bool,
    threads: u32,
    tick: u64,
}

impl Status {
    /// The kernel shifts a start time by the reader's time namespace, so that goes with it.
    fn birth_tick(&self) -> u64 {
        const INITIAL: u64 = 0xEFFF_FFFA;
        match space(c"/proc/self/ns/time") {
            0 | INITIAL => self.tick,
            clock => clock << TICK_BITS | self.tick & ((1 << TICK_BITS) - 1),
        }
    }

    fn of(id: i32) -> Option<Self> {
        is_proc_ours().then_some(())?;
        Self::read(Text::<32>::format(format_args!("/proc/{id}/stat")).as_c_str())
    }

    fn read(path: &CStr) -> Option<Self> {
        const PF_EXITING: u32 = 4;
        const PF_SIGNALED: u32 = 0x400;
        let mut buffer = [0; 512];
        let line = file::read(path, &mut buffer).ok()?;
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        // The manual numbers the fields from 1, and the name is the second.
        let field = |number: usize| line[name_end..].split(|&byte| byte == b' ').nth(number - 2);
        let (state, flags) = (*field(3)?.first()?, parse::<u32>(field(9)?)?);
        Some(Self {
            state,
            is_exiting: state == b'Z' || flags & PF_EXITING != 0,
            is_killed: flags & PF_SIGNALED != 0,
            threads: parse(field(20)?)?,
            tick: parse::<u64>(field(22)?)? + 1,
        })
    }
}

/// A number that differs from one boot to the next, or zero.
pub fn boot() -> u64 {
    let mut buffer = [0; 36];
    let id = file::read(c"/proc/sys/kernel/random/boot_id", &mut buffer).unwrap_or_default();
    id.iter().fold(0, |sum: u64, &byte| sum.wrapping_mul(131).wrapping_add(byte.into()))
}

fn space(link: &CStr) -> u64 {
    let mut name = [0; 32];
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, link, &mut name[..]).unwrap_or(0);
    name[..length].split(|byte| b"[]".contains(byte)).nth(1).and_then(parse).unwrap_or(0)
}

pub fn is_in_user_namespace() -> bool {
    const INITIAL: u64 = 0xEFFF_FFFD;
    !matches!(space(c"/proc/self/ns/user"), 0 | INITIAL)
}

/// What `uid` is outside the caller's user namespace.
pub fn outer_uid(uid: u32) -> u32 {
    if !is_in_user_namespace() {
        return uid;
    }
    let mut buffer = [0; 512];
    let map = file::read(c"/proc/self/uid_map", &mut buffer).unwrap_or_default();
    let translate = |line: &[u8]| {
        let mut numbers = line.split(u8::is_ascii_whitespace).filter_map(parse::<u32>);
        let (inside, outside, count) = (numbers.next()?, numbers.next()?, numbers.next()?);
        uid.checked_sub(inside).filter(|&distance| distance < count).map(|at| outside + at)
    };
    // The map goes up one level. Where that is only the root of another user namespace, as under
    // bubblewrap, the real root's files are not ours, and the user has most likely kept their uid.
    let is_real =
        |&outer: &u32| outer != 0 || rustix::fs::stat(c"/proc").is_ok_and(|it| it.st_uid == uid);
    map.split(|&byte| byte == b'\n').find_map(translate).filter(is_real).unwrap_or(uid)
}

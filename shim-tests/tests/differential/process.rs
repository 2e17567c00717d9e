//! The tester's handle on one agent process.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};
use shim_tests::{HANG_TIMEOUT, SYSTEM_V_CALLS};

use crate::protocol::{self, Outcome, Request};

const SLEEPS: [i64; 3] = [libc::SYS_futex, libc::SYS_futex_waitv, libc::SYS_ppoll];

/// Two pipes whose far ends every agent inherits, and one at a time serves.
pub struct Channel {
    requests: (PipeReader, PipeWriter),
    answers: (PipeReader, PipeWriter),
}

impl Channel {
    pub fn new() -> Self {
        let (requests, answers) = (io::pipe().unwrap(), io::pipe().unwrap());
        fcntl_setfd(&requests.0, FdFlags::empty()).unwrap();
        fcntl_setfd(&answers.1, FdFlags::empty()).unwrap();
        Self { requests, answers }
    }

    pub fn far_ends(&self) -> [RawFd; 2] {
        [self.requests.0.as_raw_fd(), self.answers.1.as_raw_fd()]
    }

    /// An agent sends one answer at a time, so the buffer takes nothing from the next.
    fn receive(&self) -> Vec<Outcome> {
        protocol::receive(BufReader::new(&self.answers.0)).unwrap()
    }
}

/// Why an agent did not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    Died,
    Hung,
}

pub struct Process {
    pub pid: i32,
    /// In its own PID namespace.
    pub inner_pid: i32,
    pub channel: Rc<Channel>,
    handle: OwnedFd,
    proc_syscall: File,
    proc_stat: File,
}

impl Process {
    /// Waits for a new agent's greeting.
    pub fn greet(channel: Rc<Channel>, patience: Duration) -> Result<Self, Silence> {
        if first_readable([&channel.answers.0], patience).is_none() {
            return Err(Silence::Hung);
        }
        let greeting = channel.receive();
        let [pid, inner_pid] = [0, 1].map(|at| greeting[at].value as i32);
        let handle = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
        let open = |name| File::open(format!("/proc/{pid}/{name}")).unwrap();
        Ok(Self {
            pid,
            inner_pid,
            channel,
            handle,
            proc_syscall: open("syscall"),
            proc_stat: open("stat"),
        })
    }

    pub fn request(&self, request: &Request) {
        protocol::send(&self.channel.requests.1, request).unwrap();
    }

    pub fn answer(&self, patience: Duration) -> Result<Vec<Outcome>, Silence> {
        match first_readable([self.channel.answers.0.as_fd(), self.handle.as_fd()], patience) {
            Some(0) => Ok(self.channel.receive()),
            Some(_) => Err(Silence::Died),
            None => Err(Silence::Hung),
        }
    }

    /// Whether it sleeps where a blocked call does: in the kernel's call, in the shim's futex, or
    /// in the `ppoll` where the supervisor parks it.
    pub fn is_blocked(&self) -> bool {
        let call = read_again(&self.proc_syscall).split(' ').next().and_then(|n| n.parse().ok());
        // A thread that has been woken but has yet to run still shows its call, but not as `S`.
        call.is_some_and(|call| SLEEPS.contains(&call) || SYSTEM_V_CALLS.contains(&call))
            && read_again(&self.proc_stat).contains(") S ")
    }

    pub fn is_running(&self) -> bool {
        read_again(&self.proc_stat).contains(") R ")
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, signal: i32) {
        _ = pidfd_send_signal(&self.handle, Signal::from_named_raw(signal).unwrap());
    }

    pub fn ends_within(&self, patience: Duration) -> bool {
        first_readable([&self.handle], patience).is_some()
    }

    /// Reaps it if it is the tester's child, as orphans are.
    pub fn reap(&self) {
        assert!(self.ends_within(HANG_TIMEOUT), "process {} survived SIGKILL", self.pid);
        _ = waitid(WaitId::PidFd(self.handle.as_fd()), WaitIdOptions::EXITED);
    }
}

/// The first process of a container. It ends with the agent that made it, and is then the tester's.
pub struct Init(OwnedFd);

impl Init {
    pub fn new(pid: i32) -> Self {
        Self(pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap())
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        _ = pidfd_send_signal(&self.0, Signal::KILL);
        _ = waitid(WaitId::PidFd(self.0.as_fd()), WaitIdOptions::EXITED);
    }
}

fn first_readable<const N: usize>(files: [impl AsFd; N], patience: Duration) -> Option<usize> {
    let mut polled = files.each_ref().map(|file| PollFd::new(file, PollFlags::IN));
    let timeout = Timespec::try_from(patience).unwrap();
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&timeout))).unwrap();
    polled.iter().position(|file| !file.revents().is_empty())
}

/// The start of a /proc file as it is now, or nothing if its process has gone.
fn read_again(file: &File) -> String {
    let mut start = [0; 64];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    String::from_utf8_lossy(&start[..length]).into_owned()
}

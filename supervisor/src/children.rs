//! Finding the threads that have stopped and the children that have died.
//!
//! Asking `waitid` for any child walks the list of all traced threads, which takes about half a
//! millisecond for 4,000 of them. Asking for one child takes constant time, and `SIGCHLD` names one.
//! But the kernel drops a `SIGCHLD` while another is pending, so every signal leaves a walk owing.
//! The walks are spaced out in proportion to their cost. Between them, a dropped signal is made up
//! for by asking after the threads that stopped lately, since those are the likeliest to stop again.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use libc::{WEXITED, WNOHANG, WNOWAIT, WSTOPPED, c_int};
use nix::Result;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

/// The least time between two walks, for each thread. A walk takes about a twentieth of that.
const PAUSE_PER_THREAD: Duration = Duration::from_micros(2);
/// How often a thread is asked after in vain before it no longer counts as busy. This bounds the
/// number of system calls that one stop causes.
const CHANCES: u8 = 4;

const PEEK: c_int = WEXITED | WNOHANG | WNOWAIT;

pub enum Change {
    /// The thread is in a ptrace stop with this status.
    Stopped(c_int),
    /// The child is dead, and must be passed to [`reap`] before the next one is looked for.
    Dead,
}

pub struct Children {
    signals: SignalFd,
    /// The threads that stopped lately, each with the chances that it has left.
    busy: Vec<(Pid, u8)>,
    last_walk: Instant,
    owes_a_walk: bool,
}

impl Children {
    /// `SIGCHLD` must be blocked.
    pub fn new() -> Result<Self> {
        let signals = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { signals, busy: Vec::new(), last_walk: Instant::now(), owes_a_walk: false })
    }

    /// When [`Self::collect`] must be called although no signal has come.
    pub fn next_walk(&self, threads: usize) -> Option<Instant> {
        self.owes_a_walk.then(|| self.last_walk + PAUSE_PER_THREAD * threads as u32)
    }

    /// Makes sure that a walk follows, which finds out whether any child is left.
    pub fn owe_a_walk(&mut self) {
        self.owes_a_walk = true;
    }

    /// Passes changes to `take`. Fails with `ECHILD` if there is no child and no traced thread.
    pub fn collect(
        &mut self,
        is_signalled: bool,
        threads: usize,
        mut take: impl FnMut(Pid, Change),
    ) -> Result<()> {
        let mut found = Vec::new();
        let mut offer = |child, is_dead| {
            let change = if is_dead { Some(Change::Dead) } else { stop_of(child) };
            change.map(|change| take(child, change)).inspect(|()| found.push((child, CHANCES)))
        };
        if is_signalled && let Some(signal) = self.signals.read_signal()? {
            self.owes_a_walk = true;
            let child = Pid::from_raw(signal.ssi_pid as i32);
            self.busy.retain(|busy| busy.0 != child);
            let has_died = || matches!(wait(Some(child), PEEK), Ok(Some((_, Change::Dead))));
            offer(child, signal.ssi_code != libc::CLD_TRAPPED && has_died());
        }
        if self.next_walk(threads).is_some_and(|time| time <= Instant::now()) {
            while let Some((child, change)) = wait(None, PEEK)? {
                offer(child, matches!(change, Change::Dead));
            }
            (self.last_walk, self.owes_a_walk) = (Instant::now(), false);
            self.busy.clear();
        } else if is_signalled {
            self.busy.retain_mut(|(thread, chances)| {
                *chances -= 1;
                offer(*thread, false).is_none() && *chances > 0
            });
        }
        self.busy.append(&mut found);
        Ok(())
    }
}

impl AsFd for Children {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// Waits for a child that is dead or has been killed. Its real parent then learns of the death.
pub fn reap(child: Pid) {
    let _ = wait(Some(child), WEXITED);
}

/// Whether this is still a child of ours, or a thread that we trace.
pub fn exists(child: Pid) -> bool {
    wait(Some(child), PEEK).is_ok()
}

/// Takes a thread's stop. A thread that has been killed meanwhile is not reaped here.
fn stop_of(thread: Pid) -> Option<Change> {
    let (_, change) = wait(Some(thread), WSTOPPED | WNOHANG).ok()??;
    // A proxy that somebody has stopped looks dead to `wait`.
    matches!(change, Change::Stopped(_)).then_some(change)
}

/// A tracer is told of its threads' stops whatever the flags.
#[allow(unsafe_code)]
fn wait(child: Option<Pid>, flags: c_int) -> Result<Option<(Pid, Change)>> {
    let (kind, id) = child.map_or((libc::P_ALL, 0), |child| (libc::P_PID, child.as_raw() as u32));
    // SAFETY: `siginfo_t` is plain data, which the call fills with a child's pid and status.
    unsafe {
        let mut details: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id, &raw mut details, flags | libc::__WALL))?;
        let is_stopped = details.si_code == libc::CLD_TRAPPED;
        let change = if is_stopped { Change::Stopped(details.si_status()) } else { Change::Dead };
        Ok((details.si_pid() != 0).then(|| (Pid::from_raw(details.si_pid()), change)))
    }
}

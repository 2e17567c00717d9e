//! The test's end of a process that runs `victims/actor.c`.
#![allow(unsafe_code)]

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use shim_tests::wait_until;

/// Only a hang makes one call take this long.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Every sleeper looks at its object more often than this.
pub const LONGER_THAN_A_LOOK: Duration = Duration::from_millis(1000);

const SLEEPING_CALLS: [i64; 7] = [
    libc::SYS_futex,
    libc::SYS_futex_waitv,
    libc::SYS_clock_nanosleep,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_semop,
    libc::SYS_semtimedop,
];

/// Dropping it kills the process.
pub struct Actor {
    pub pid: i32,
    process: OwnedFd,
    channel: BufReader<UnixStream>,
    command: String,
}

impl Actor {
    pub fn at_the_end_of(channel: UnixStream) -> Self {
        channel.set_read_timeout(Some(PATIENCE)).unwrap();
        let pid = peer_of(&channel);
        let process = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
        Self { pid, process, channel: BufReader::new(channel), command: String::new() }
    }

    /// Gives a command without waiting for the answer.
    pub fn begin(&mut self, command: &str) {
        self.command = format!("{command}\n");
        self.channel.get_mut().write_all(self.command.as_bytes()).unwrap();
    }

    /// The next line, or `None` once nobody is left to write one.
    #[track_caller]
    pub fn last_words(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.channel.read_line(&mut line) {
            Ok(0) => None,
            Ok(_) => Some(line.trim_end().replace(';', "\n")),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => None,
            Err(error) => panic!("hung ({error}) in {}", self.command),
        }
    }

    #[track_caller]
    pub fn answer(&mut self) -> String {
        let Some(answer) = self.last_words() else { panic!("died in {}", self.command) };
        answer
    }

    pub fn answers_within(&self, timeout: Duration) -> bool {
        is_readable_within(self.channel.get_ref().as_fd(), timeout)
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        self.begin(command);
        self.answer()
    }

    /// Like [`Self::ask`], for a command that must succeed.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        let answer = self.ask(command);
        assert!(!answer.starts_with('E') && !answer.contains("TORN"), "{command}: {answer}");
        answer
    }

    #[track_caller]
    pub fn run_all(&mut self, commands: &[&str]) {
        for command in commands {
            self.run(command);
        }
    }

    /// Begins a command, and waits until it sleeps or ends. Says whether it sleeps.
    pub fn begin_and_settle(&mut self, command: &str) -> bool {
        self.begin(command);
        let has_answered = || self.answers_within(Duration::ZERO);
        std::thread::yield_now();
        wait_until("an actor sleeps or answers", || self.is_asleep() || has_answered());
        !has_answered()
    }

    #[track_caller]
    pub fn sleep_in(&mut self, command: &str) {
        assert!(self.begin_and_settle(command), "{command} did not block: {}", self.answer());
    }

    fn is_asleep(&self) -> bool {
        let call = self.about("syscall");
        let number = call.split(' ').next().unwrap().parse();
        number.is_ok_and(|number| SLEEPING_CALLS.contains(&number))
    }

    fn about(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()
    }

    /// Its pid in each PID namespace that can see it, from the test's inwards.
    pub fn pids(&self) -> Vec<String> {
        self.status("NSpid:").split_whitespace().map(String::from).collect()
    }

    fn status(&self, label: &str) -> String {
        self.about("status").lines().find_map(|line| line.strip_prefix(label)).unwrap().to_owned()
    }

    /// How many other processes it is waiting on, so that the kernel wakes it when one of them dies.
    pub fn watched(&self) -> usize {
        let mut words = None;
        wait_until("an actor sleeps", || {
            let call = self.about("syscall");
            words = match call.split(' ').collect::<Vec<_>>()[..] {
                [number, _, count, ..] if number.parse() == Ok(libc::SYS_futex_waitv) => {
                    usize::from_str_radix(&count[2..], 16).ok()
                }
                [number, ..] => (number.parse() == Ok(libc::SYS_futex)).then_some(1),
                [] => None,
            };
            words.is_some()
        });
        words.unwrap() - 1
    }

    pub fn mapped_bytes(&self) -> u64 {
        let pages: u64 = self.about("statm").split(' ').next().unwrap().parse().unwrap();
        pages * 4096
    }

    /// The addresses of the kernel's code for reading the clock.
    pub fn vdso(&self) -> Range<u64> {
        let maps = self.about("maps");
        let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap_or("0-0");
        let mut bounds = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        bounds.next().unwrap()..bounds.next().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        pidfd_send_signal(&self.process, signal).unwrap();
    }

    /// Stops it as Ctrl-Z would.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        wait_until("an actor stops", || self.is_in_state('T'));
    }

    pub fn is_in_state(&self, letter: char) -> bool {
        self.about("status").contains(&format!("State:\t{letter}"))
    }

    pub fn hang_up(&self) {
        self.channel.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    }

    /// Returns when a `waitpid` would.
    pub fn kill(&self) {
        _ = pidfd_send_signal(&self.process, Signal::KILL);
        assert!(is_readable_within(self.process.as_fd(), PATIENCE));
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn is_readable_within(file: BorrowedFd<'_>, timeout: Duration) -> bool {
    let timeout = timeout.try_into().unwrap();
    retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&timeout))) == Ok(1)
}

/// The pid as this process sees it, which the peer may not know.
fn peer_of(channel: &UnixStream) -> i32 {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (socket, buffer) = (channel.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `buffer` has room for `size` bytes.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, buffer, &mut size) };
    peer.pid
}

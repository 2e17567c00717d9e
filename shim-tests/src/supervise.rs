//! Runs a child so that a hang fails the test and no descendant outlives it.

use std::fmt;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tempfile::NamedTempFile;

/// Long enough that only a hang reaches it, even on a loaded machine.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(300);

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits for a condition, and fails the test after [`HANG_TIMEOUT`].
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(HANG_TIMEOUT, condition), "gave up waiting until {what}");
}

fn holds_within(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}

pub trait Supervise {
    /// Starts the command in a process group of its own, with its output captured.
    fn start(&mut self) -> Running;

    /// Runs the command to its end.
    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Supervise for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        // Files, unlike pipes, never fill, and need no end-of-file from a straggling descendant.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| fs::File::options().append(true).open(file).unwrap();
        self.stdout(append(&stdout)).stderr(append(&stderr)).process_group(0);
        let command = format!("{self:?}");
        let child = self.spawn().unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        Running { child, command, stdout, stderr, status: None }
    }
}

/// A started command. Dropping it kills its process group.
pub struct Running {
    /// For its `stdin` and its pid. Leave the waiting to [`Self::finish`].
    pub child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    status: Option<ExitStatus>,
}

impl Running {
    /// The standard output so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// The standard error so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Signals the child alone, not its group.
    pub fn signal(&self, signal: i32) {
        let signal = Signal::from_named_raw(signal).unwrap();
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Whether the child has ended. It stays unreaped, so its pid cannot be reused.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap().is_some()
    }

    /// Waits for the child's end, then kills what is left of its group.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(HANG_TIMEOUT)
    }

    #[track_caller]
    pub fn finish_within(mut self, timeout: Duration) -> Outcome {
        drop(self.child.stdin.take());
        let ended = holds_within(timeout, || self.has_ended());
        let status = self.kill_and_reap();
        let command = self.command.clone();
        let outcome = Outcome { command, status, stdout: self.stdout(), stderr: self.stderr() };
        assert!(ended, "still running after {timeout:?}: {outcome}");
        outcome
    }

    fn kill_and_reap(&mut self) -> ExitStatus {
        *self.status.get_or_insert_with(|| {
            // The group may be empty, and the child may have left it.
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.kill();
            self.child.wait().unwrap()
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill_and_reap();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// How a command ended. It displays as a full report, for assertion messages.
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Fails the test unless the command exited with 0, and returns its standard output.
    #[track_caller]
    pub fn success(&self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout.clone()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(out, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

//! What these tests share beyond the harness.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use shim_tests::{Namespace, Outcome, Running, Supervise, compile, sysvshim, tool, wait_until};
use tempfile::TempDir;

pub const ACTOR: &str = "tool/tests/programs/actor.c";

/// Runs the command that follows it as a user who owns nothing.
pub const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// A place for named and private namespaces that no other test looks into.
pub struct Store(TempDir);

impl Store {
    pub fn new() -> Self {
        let directory = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o1777)).unwrap();
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn sysvshim(&self, arguments: &[&str]) -> Command {
        let mut command = sysvshim(arguments);
        command.env("SYSVSHIM_STORE", self.path());
        command
    }

    /// What `list` says of the namespace with this name, or with this directory.
    pub fn listed(&self, name: impl AsRef<Path>) -> Option<Value> {
        let name = name.as_ref().file_name().unwrap().to_str().unwrap();
        let all = json(&mut self.sysvshim(&["list", "--json"]));
        all.as_array().unwrap().iter().find(|entry| entry["name"] == name).cloned()
    }
}

/// Starts the actor, and waits until it holds an undo adjustment and an attachment.
pub fn holder(namespace: &Namespace) -> Running {
    let holder = namespace.run(compile(ACTOR)).arg("hold").start();
    first_line(&holder);
    holder
}

/// Waits for a line of output.
#[track_caller]
pub fn first_line(running: &Running) -> String {
    wait_until("it prints", || running.stdout().contains('\n') || running.has_ended());
    let line = running.stdout().lines().next().map(str::to_owned);
    line.unwrap_or_else(|| panic!("it ended without output: {}", running.stderr()))
}

/// The tool with these arguments, followed by the namespace's path.
pub fn about(namespace: &Namespace, arguments: &[&str]) -> Command {
    let mut command = namespace.sysvshim(arguments);
    command.arg(namespace.path());
    command
}

#[track_caller]
pub fn json(command: &mut Command) -> Value {
    serde_json::from_str(&command.finish().success()).unwrap()
}

/// Expects the status, nothing on standard output, and one line with all the phrases on standard
/// error.
#[track_caller]
pub fn assert_refused(outcome: &Outcome, status: i32, phrases: &[&str]) {
    let said = &outcome.stderr;
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(status), ""), "{outcome}");
    assert!(said.starts_with("sysvshim: ") && said.lines().count() == 1, "{outcome}");
    assert!(phrases.iter().all(|phrase| said.contains(phrase)), "expected {phrases:?}: {outcome}");
}

/// Copies in another process, so that no fork of ours holds the copy open for writing.
pub fn install(original: &Path, copy: PathBuf, mode: &str) -> PathBuf {
    Command::new("install").args(["-D", "-m", mode]).arg(original).arg(&copy).finish().success();
    copy
}

/// A process's state as ps(1) spells it, or `None` once it is reaped.
pub fn state(pid: impl ToString) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.to_string())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

pub fn kill(pid: &str, signal: &str) {
    Command::new("sh").args(["-c", &format!("kill -{signal} {pid}")]).finish().success();
}

/// The text with each run of spaces made one, so that columns' widths do not matter.
pub fn squeezed(text: &str) -> String {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.map(|line| line + "\n").collect()
}

/// Puts a copy of the tool, which it returns, beside any file in the library's role.
pub fn copy_build(directory: &Path, library: &Path) -> PathBuf {
    install(library, directory.join("libsysvshim.so"), "644");
    install(&tool(), directory.join("sysvshim"), "755")
}

/// The namespace's one file of tables.
pub fn state_file(directory: &Path) -> PathBuf {
    fs::read_dir(directory.join("store")).unwrap().next().unwrap().unwrap().path().join("state")
}

//! Runs a job once, on one side, in namespaces of its own.
//!
//! Every run gets a fresh kernel IPC namespace. For the shim, that namespace's limits are zero: no
//! kernel object can exist, so a call that slipped past the preload fails its workload's check. A
//! seccomp filter would do the same, but would tax every system call of whichever side carried it.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, hint, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use serde::Serialize;

use crate::job::{Job, Metrics};

/// Only a hang takes this long.
const TIME_LIMIT: &str = "600s";

/// As on a build server that runs twice as many jobs as it has CPUs.
const SPINNERS_PER_CPU: usize = 2;

const CLOSE_KERNEL: &str = r#"
    echo 0 >/proc/sys/kernel/msgmni
    echo 0 >/proc/sys/kernel/shmmni
    echo 32000 1024000000 500 0 >/proc/sys/kernel/sem
    exec "$@""#;

const PRELOAD_FLOOR: &str = r#"
    file=$(mktemp /dev/shm/floor.XXXXXX)
    trap 'rm "$file"' EXIT
    truncate --size=64M "$file"
    FLOOR_FILE=$file FLOOR_WAY=$0 LD_PRELOAD=target/bench/floor.so "$@""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Kernel,
    Shim,
    /// The shim built with one shared pair of message counters.
    SingleCounter,
    /// `bench/floor.c`.
    Floor,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Kernel, Self::Shim];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Shim => "shim",
            Self::SingleCounter => "shim, single counter",
            Self::Floor => "floor",
        }
    }
}

pub struct Launcher {
    kernel_is_extended: bool,
}

impl Launcher {
    /// Fails unless the kernel really refuses System V calls in the place where the shim will run.
    pub fn new() -> Result<Self> {
        execute(closed_ipc_namespace(), &Job::workload("kernel-closed")).context(
            "cannot make an IPC namespace and set its limits; \
             if this system does not let users do that, run `make bench` as root",
        )?;
        let boot_options = fs::read_to_string("/proc/cmdline").context("/proc/cmdline")?;
        let kernel_is_extended = boot_options.split_whitespace().any(|on| on == "ipcmni_extend");
        Ok(Self { kernel_is_extended })
    }

    pub fn can_run(&self, side: Side, job: &Job) -> bool {
        side != Side::Kernel || !job.extended || self.kernel_is_extended
    }

    pub fn run(&self, side: Side, job: &Job) -> Result<Metrics> {
        let command = match side {
            Side::Kernel => fresh_ipc_namespace(),
            Side::Shim => shim("target/release/sysvshim", job),
            Side::SingleCounter => shim("target/bench/single-counter/release/sysvshim", job),
            Side::Floor => floor(job),
        };
        let spinners =
            if job.busy { SPINNERS_PER_CPU * thread::available_parallelism()?.get() } else { 0 };
        job.parse(&beside_spinners(spinners, || execute(command, job))?)
    }
}

fn beside_spinners<T>(spinners: usize, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    hint::spin_loop()
                }
            });
        }
        let result = work();
        done.store(true, Ordering::Relaxed);
        result
    })
}

fn fresh_ipc_namespace() -> Command {
    let mut command = Command::new("timeout");
    // In the foreground group, so that Ctrl-C reaches the job.
    command.args(["--foreground", "--kill-after=5s", TIME_LIMIT, "unshare", "--ipc"]);
    if !geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command
}

fn closed_ipc_namespace() -> Command {
    let mut command = fresh_ipc_namespace();
    command.args(["sh", "-ec", CLOSE_KERNEL, "sh"]);
    command
}

fn shim(tool: &str, job: &Job) -> Command {
    let mut command = closed_ipc_namespace();
    command.args([tool, "run", "--private"]);
    command.args(job.extended.then_some("--extend"));
    command.args(job.shim_limits.iter().flat_map(|limit| ["--set", limit]));
    command.arg("--");
    command
}

fn floor(job: &Job) -> Command {
    let mut command = closed_ipc_namespace();
    command.args(["sh", "-ec", PRELOAD_FLOOR, job.floor_way]);
    command
}

/// Returns the job's output. It sees only `PATH`: Cargo's library path would slow every exec, and
/// the user's own preloads or `SYSVSHIM_*` settings would change what is measured.
fn execute(mut command: Command, job: &Job) -> Result<String> {
    command
        .args(&job.command)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let output = command.stderr(Stdio::inherit()).output().context("cannot start `timeout`")?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let succeeded = output.status.code().is_some_and(|code| job.good_codes.contains(&code));
    ensure!(succeeded, "`{}`: {}\n{text}", job.command.join(" "), output.status);
    Ok(text)
}

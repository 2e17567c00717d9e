//! Runs random sequences of calls on the kernel and on the shim, and compares all that they do.
//!
//! `generate` draws the steps of a case. `record` takes them on the kernel, where `model` aims them
//! at real objects and keeps them from races. `script` replays the result in a second `world` and
//! finds the first difference, and `shrink` cuts the case down to what that difference needs.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `DIFFERENTIAL_CALLS` | How many System V calls to compare |
//! | `DIFFERENTIAL_SEED` | Picks the cases |
//! | `DIFFERENTIAL_AGENT` | Another build of the agent, such as one for musl |
//! | `DIFFERENTIAL_REPLAY` | The file that a failure saved, to run instead of random cases |
//!
//! For a long run, build the tester with optimisation:
//!
//! ```text
//! DIFFERENTIAL_CALLS=10000000 cargo test --release -p shim-tests --test differential the_shim
//! ```

mod clerk;
mod coverage;
mod generate;
mod model;
mod names;
mod normalise;
mod process;
#[path = "../../src/bin/differential-agent/protocol.rs"]
mod protocol;
mod record;
mod script;
mod shrink;
mod transcript;
mod world;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use shim_tests::{
    HANG_TIMEOUT, Habitat, Namespace, effort, is_root, note_count, note_skip, public_directory,
};

use coverage::Coverage;
use generate::{Generator, Step, Tree};
use script::{Difference, Script};
use world::{Platform, World};

/// The size of a quick run, which is enough to reach all that `Coverage` asks for.
const QUICK_CALLS: u64 = 100_000;
const FEW_CALLS: u64 = 25_000;
/// A slow machine can only make shrinking keep a step that it did not need.
const PATIENCE_WHILE_SHRINKING: Duration = Duration::from_secs(2);

/// What is compared with the kernel, whose processes get the same habitat.
struct Subject {
    platform: Platform,
    habitat: Habitat,
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{:?}", self.platform, self.habitat)
    }
}

fn compare_kernel_with_shim(habitat: Habitat, calls: u64) {
    compare_kernel_with(&Subject { platform: Platform::Shim(Namespace::new()), habitat }, calls);
}

#[test]
fn the_shim_does_what_the_kernel_does() {
    compare_kernel_with_shim(Habitat::Host, effort(QUICK_CALLS, 4 * QUICK_CALLS));
}

#[test]
fn so_it_does_in_a_pod() {
    compare_kernel_with_shim(Habitat::Pod, effort(FEW_CALLS, 2 * QUICK_CALLS));
}

#[test]
fn so_it_does_in_a_sandbox() {
    compare_kernel_with_shim(Habitat::Sandbox, effort(FEW_CALLS, 2 * QUICK_CALLS));
}

#[test]
fn so_it_does_in_a_sandboxed_pod() {
    compare_kernel_with_shim(Habitat::SandboxedPod, effort(FEW_CALLS, 2 * QUICK_CALLS));
}

/// Runs the first test again with /dev/shm on overlayfs, where a mapping keeps no lock. Its layers
/// are in memory, because a disk's read-ahead would count in `shm_rss`.
#[test]
fn so_it_does_on_overlayfs() {
    const MOUNT: &str = r#"
        mount -t tmpfs none "$PWD"; cd "$PWD"; mkdir lower upper work
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none /dev/shm
        chmod 1777 /dev/shm
        exec "$0" --exact the_shim_does_what_the_kernel_does"#;
    if !is_root() {
        return note_skip("mounting overlayfs for several users needs root");
    }
    let (layers, mut command) = (public_directory(), Command::new("unshare"));
    command.args(["--mount", "sh", "-ec", MOUNT]).arg(env::current_exe().unwrap());
    // A run of `QUICK_CALLS` must reach `SHM_LOCK`, which the shim refuses there.
    let calls =
        env::var("DIFFERENTIAL_CALLS").unwrap_or(effort(FEW_CALLS, 3 * FEW_CALLS).to_string());
    let status =
        command.current_dir(layers.path()).env("DIFFERENTIAL_CALLS", calls).status().unwrap();
    assert!(status.success());
}

#[test]
fn so_it_does_under_supervision() {
    if !is_root() {
        return note_skip("the clerk and the agents would need one user namespace");
    }
    let platform = Platform::Supervisor(Namespace::new());
    let subject = Subject { platform, habitat: Habitat::Host };
    compare_kernel_with(&subject, effort(FEW_CALLS, QUICK_CALLS));
}

/// Shows that the cases leave nothing to the scheduler, so that any difference is the shim's.
#[test]
fn the_kernel_repeats_itself() {
    let subject = Subject { platform: Platform::Kernel, habitat: Habitat::SandboxedPod };
    compare_kernel_with(&subject, FEW_CALLS);
}

fn compare_kernel_with(subject: &Subject, default_calls: u64) {
    if let Some(path) = env::var_os("DIFFERENTIAL_REPLAY") {
        return replay(subject, path.as_ref());
    }
    if !is_root() {
        note_skip("several uids and groups need root");
    }
    stay_on_this_cpu();
    let calls = setting("DIFFERENTIAL_CALLS").unwrap_or(default_calls);
    let seed = setting("DIFFERENTIAL_SEED").unwrap_or(1);
    let generator = Generator::new(seed);
    let mut coverage = Coverage::default();
    while coverage.calls() < calls {
        let case = || generator.case(coverage.cases());
        let steps: Vec<_> = case().map(|step| step.current()).collect();
        match compare(subject, &steps, HANG_TIMEOUT) {
            Ok(script) => coverage.add(&script),
            Err(difference) => {
                announce(&format!("case {} differs, and is being shrunk", coverage.cases()));
                let report = shrink_and_save(subject, case().collect(), &difference);
                panic!("seed {seed}, after {} equal calls:\n\n{report}", coverage.calls());
            }
        }
    }
    announce(&format!("kernel and {subject} agree, seed {seed}: {coverage}"));
    note_count(coverage.calls(), &format!("calls compared: kernel and {}", subject.platform));
    if calls >= QUICK_CALLS {
        assert_eq!(coverage.gaps(), [""; 0], "the cases never reached these");
    }
}

fn compare(subject: &Subject, steps: &[Step], patience: Duration) -> Result<Script, Difference> {
    let script =
        record::record(steps, World::start(&Platform::Kernel, subject.habitat, HANG_TIMEOUT));
    script.replay(World::start(&subject.platform, subject.habitat, patience))
}

fn shrink_and_save(subject: &Subject, case: Vec<Tree>, original: &Difference) -> String {
    let fails = |steps: &[Step]| compare(subject, steps, PATIENCE_WHILE_SHRINKING).is_err();
    let mut steps: Vec<_> = case.iter().map(|step| step.current()).collect();
    // A race would defeat shrinking, and only after a long time.
    if fails(&steps) && fails(&steps) {
        steps = shrink::shrink(case, fails);
    }
    let path = save(subject, &steps);
    let shown = match compare(subject, &steps, HANG_TIMEOUT) {
        Err(shrunk) => shrunk.to_string(),
        Ok(_) => format!("{original}\nThis difference does not appear on every run.\n"),
    };
    format!(
        "{shown}\nTo repeat these {} steps: DIFFERENTIAL_REPLAY={}",
        steps.len(),
        path.display()
    )
}

/// Writes one step to a line, as JSON.
fn save(subject: &Subject, steps: &[Step]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("differential-{subject}.jsonl"));
    let lines = steps.iter().map(|step| serde_json::to_string(step).unwrap() + "\n");
    fs::write(&path, lines.collect::<String>()).unwrap();
    path
}

fn replay(subject: &Subject, path: &Path) {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    let steps: Vec<_> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    match compare(subject, &steps, HANG_TIMEOUT) {
        Ok(script) => println!("{script}"),
        Err(difference) => panic!("\n{difference}"),
    }
}

/// Processes here take turns, and waking another CPU for each turn would triple the time.
fn stay_on_this_cpu() {
    let mut cpus = CpuSet::new();
    cpus.set(sched_getcpu());
    sched_setaffinity(None, &cpus).unwrap();
}

/// Unlike `eprintln!`, this is seen while Cargo captures the test's output.
fn announce(line: &str) {
    io::stderr().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

//! Model-checks `hand-off.pml` with Spin.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use shim_tests::{Supervise, needs, project_path};

use crate::rig::{figure, report};

const MODEL: &str = "shim-tests/tests/survival/hand-off.pml";

/// Searches every interleaving, and returns Spin's report.
fn search(macros: &[&str], optimisation: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| command.current_dir(&directory).finish().success();
    let macros = macros.iter().map(|name| format!("-D{name}"));
    run(Command::new("spin").args(macros).arg("-a").arg(project_path(MODEL)));
    // Partial-order reduction is unsound with `provided`, which is how the model kills.
    run(Command::new("cc").args([
        optimisation,
        "-w",
        "-DSAFETY",
        "-DNOREDUCE",
        "pan.c",
        "-o",
        "pan",
    ]));
    // The observer judges end states, and the dead leave code unreached.
    run(Command::new(directory.path().join("pan")).args(["-E", "-n", "-w22"]))
}

#[test]
fn no_wake_up_is_lost_and_no_hand_off_is_lost_or_doubled() {
    needs!("spin");
    for cast in [["WAKERS=2", "SLEEPERS=1"], ["WAKERS=1", "SLEEPERS=2"]] {
        let result = search(&cast, "-O1");
        assert!(result.contains("errors: 0"), "{result}");
        assert!(!result.contains("too small") && !result.contains("not completed"), "{result}");
        report(&format!("{cast:?}: {} states", figure(&result, "states, stored")));
    }
}

#[test]
fn every_planted_fault_is_found() {
    needs!("spin");
    let model = fs::read_to_string(project_path(MODEL)).unwrap();
    let conditions = model.lines().filter_map(|line| line.strip_prefix("#if")?.split(' ').nth(1));
    let faults: BTreeSet<_> = conditions.collect();
    assert_eq!(faults.len(), 9);
    for fault in faults {
        let result = search(&["WAKERS=2", "SLEEPERS=1", fault], "-O0");
        assert!(result.contains("pan:1: assertion violated"), "{fault}: {result}");
    }
}

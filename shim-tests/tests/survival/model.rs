//! Model-checks `hand-off.pml` with Spin.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use shim_tests::{Supervise, effort, needs, note_count, project_path};

use crate::rig::report;

const MODEL: &str = "shim-tests/tests/survival/hand-off.pml";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Cast {
    wakers: u8,
    holders: u8,
    sleepers: u8,
}

const SMALL_CASTS: [Cast; 4] = [
    Cast { wakers: 2, holders: 1, sleepers: 1 },
    Cast { wakers: 1, holders: 1, sleepers: 2 },
    Cast { wakers: 1, holders: 0, sleepers: 2 },
    Cast { wakers: 2, holders: 0, sleepers: 1 },
];
/// Its states are too many to store. They are hashed into a GiB of bits, which misses a few.
const LARGE_CAST: Cast = Cast { wakers: 2, holders: 1, sleepers: 2 };

/// Searches the interleavings, and returns Spin's report.
fn search(cast: Cast, fault: Option<&str>) -> String {
    let directory = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| {
        command.current_dir(&directory).start().finish_within(Duration::from_secs(3600)).success()
    };
    let Cast { wakers, holders, sleepers } = cast;
    let macros = format!("WAKERS={wakers} HOLDER={holders} SLEEPERS={sleepers}");
    let macros = macros.split(' ').chain(fault).map(|name| format!("-D{name}"));
    run(Command::new("spin").args(macros).arg("-a").arg(project_path(MODEL)));
    let (flags, table) = match cast {
        LARGE_CAST => (&["-O2", "-DBITSTATE"][..], "-w33"),
        _ => (&["-O0"][..], "-w23"),
    };
    run(Command::new("cc").args(flags).args(["-w", "-DSAFETY", "-DNOREDUCE", "pan.c", "-opan"]));
    // The observer judges end states, and no cast reaches all of the code.
    run(Command::new(directory.path().join("pan")).args(["-E", "-n", table]))
}

#[test]
fn no_wake_up_is_lost_and_no_hand_off_is_lost_or_doubled() {
    needs!("spin");
    for cast in SMALL_CASTS.into_iter().chain(effort(None, Some(LARGE_CAST))) {
        let result = search(cast, None);
        assert!(result.contains("errors: 0"), "{cast:?}: {result}");
        assert!(!result.contains("too small") && !result.contains("not completed"), "{result}");
        // Spin prints a large count with an exponent.
        let line = result.lines().find_map(|line| line.strip_suffix(" states, stored"));
        let states = line.unwrap().trim().parse::<f64>().unwrap() as u64;
        note_count(states, "states of the model");
        report(&format!("{cast:?}: {states} states"));
    }
}

#[test]
fn every_planted_fault_is_found() {
    needs!("spin");
    let model = fs::read_to_string(project_path(MODEL)).unwrap();
    let conditions = model.lines().filter_map(|line| line.strip_prefix("#if")?.split(' ').nth(1));
    let faults: BTreeSet<_> = conditions.collect();
    assert_eq!(faults.len(), 13);
    let finds = |cast, fault| search(cast, Some(fault)).contains("pan:1: assertion violated");
    for fault in faults.into_iter().step_by(effort(3, 1)) {
        assert!(SMALL_CASTS.into_iter().any(|cast| finds(cast, fault)), "{fault}");
    }
}

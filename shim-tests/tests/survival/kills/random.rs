//! Kills at random moments under load. `victims/storm.c` keeps the accounts.

use shim_tests::{Namespace, Supervise, on_kernel};

use crate::rig::{LONG_RUN, assert_sound, effort, figure, leftovers, report, victim};

#[test]
fn the_kernel_passes_the_same_accounts() {
    let output = on_kernel(victim("storm")).args(["2000", "1"]).finish().success();
    assert!(figure(&output, "messages acknowledged") > 0);
}

#[test]
fn every_acknowledged_message_arrives_once_whole_and_in_order() {
    let (namespace, kills) = (Namespace::new(), effort(10_000, 100_000));
    let mut storm = namespace.preload(victim("storm"));
    let output = storm.args([&kills.to_string(), "1"]).start().finish_within(LONG_RUN).success();
    assert_eq!(figure(&output, "kills"), kills);
    for work in ["messages acknowledged", "transfers", "objects"] {
        assert!(figure(&output, work) > kills / 10, "the workers hardly ran:\n{output}");
    }
    assert_sound(&namespace.path());
    let files = leftovers(&namespace.path());
    assert!(files.len() <= 1, "one segment is left, but there are {files:?}");
    report(&output.trim().replace('\n', ", "));
}

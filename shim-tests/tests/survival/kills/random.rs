//! Kills at random moments under load. `victims/storm.c` keeps the accounts.

use shim_tests::{Confine, Namespace, Supervise, note_count, on_kernel};

use crate::rig::{Habitat, LONG_RUN, assert_sound, effort, figure, leftovers, report, victim};

#[test]
fn the_kernel_passes_the_same_accounts() {
    let mut storm = on_kernel(victim("storm"));
    let output = storm.args(["1000", "1", "SandboxedPod"]).finish().success();
    assert!(figure(&output, "messages acknowledged") > 0);
}

fn every_acknowledged_message_arrives_once_whole_and_in_order(habitat: Habitat) {
    let (namespace, kills) = (Namespace::new(), effort(3000, 25_000));
    let mut storm = namespace.preload(victim("storm"));
    storm.fresh_ipc_namespace().args([&kills.to_string(), "1", &format!("{habitat:?}")]);
    let output = storm.start().finish_within(LONG_RUN).success();
    assert_eq!(figure(&output, "kills"), kills);
    for work in ["messages acknowledged", "transfers", "objects"] {
        assert!(figure(&output, work) > kills / 10, "the workers hardly ran:\n{output}");
    }
    assert_sound(&namespace.path());
    let files = leftovers(&namespace.path());
    assert!(files.len() <= 1, "one segment is left, but there are {files:?}");
    note_count(kills, "kills at a random moment");
    note_count(figure(&output, "messages acknowledged"), "messages acknowledged amid those kills");
    report(&output.trim().replace('\n', ", "));
}

#[test]
fn on_the_host() {
    every_acknowledged_message_arrives_once_whole_and_in_order(Habitat::Host);
}

#[test]
fn in_a_pod() {
    every_acknowledged_message_arrives_once_whole_and_in_order(Habitat::Pod);
}

#[test]
fn in_a_sandbox() {
    every_acknowledged_message_arrives_once_whole_and_in_order(Habitat::Sandbox);
}

#[test]
fn in_a_sandboxed_pod() {
    every_acknowledged_message_arrives_once_whole_and_in_order(Habitat::SandboxedPod);
}

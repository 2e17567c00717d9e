//! Millions of objects, and thousands of processes and threads.

use std::thread;

use shim_tests::{Namespace, Supervise};

use crate::rig::{LONG_RUN, assert_sound, effort, figure, footprint, report, victim, victim_with};

const TABLE_SIZE: u64 = 1 << 24;
const BUDGET: u64 = 6 << 30;

#[test]
fn keyed_sets_fit_their_share_of_6_gib_and_the_next_gets_enospc() {
    let (namespace, count) = (Namespace::new(), effort(TABLE_SIZE / 256, TABLE_SIZE));
    let mut command = namespace.preload(victim("scale"));
    command.env("SYSVSHIM_IPCMNI_EXTEND", "1").args(["sets", &count.to_string()]);
    assert_eq!(figure(&command.start().finish_within(LONG_RUN).success(), "sets"), count);
    let used = footprint(&namespace.path());
    report(&format!("{count} sets in {} MiB", used >> 20));
    assert!(used < BUDGET / (TABLE_SIZE / count));
    assert_sound(&namespace.path());
}

#[test]
fn an_idle_sleeper_of_any_kind_wakes_about_once_a_second() {
    let sleepers: u64 = effort(200, 1000);
    let watch = |kind| {
        let namespace = Namespace::new();
        let mut command = namespace.preload(victim("scale"));
        (kind, command.args(["idle", &sleepers.to_string(), kind, "2"]).finish().success())
    };
    let kinds = ["receivers", "senders", "takers", "zero-waiters", "arrays", "lockers"];
    let outputs = thread::scope(|scope| {
        kinds.map(|kind| scope.spawn(move || watch(kind))).map(|thread| thread.join().unwrap())
    });
    for (kind, output) in outputs {
        report(&format!("{kind}: {}", output.trim().replace('\n', ", ")));
        assert!(figure(&output, "wake-ups") <= 2 * sleepers * figure(&output, "seconds"));
    }
}

/// Waking all each time would give a hundred wake-ups per bystander. Each may wake once a second
/// for a look of its own.
#[test]
fn of_2000_processes_1000_sleep_on_one_object_and_wake_one_by_one() {
    for kind in ["queue", "set"] {
        let namespace = Namespace::new();
        let mut command = namespace.preload(victim("scale"));
        let output = command.args(["crowd", "2000", "1000", kind]).finish().success();
        let each = figure(&output, "bystander wake-ups") / figure(&output, "bystanders");
        assert!(each < figure(&output, "wakings") / 20, "{output}");
        assert_sound(&namespace.path());
        report(&format!("{kind}: {}", output.trim().replace('\n', ", ")));
    }
}

/// A wait that polls is harmless in a few threads. In thousands it keeps the one that they wait for
/// from the CPU.
#[test]
fn a_stampede_of_threads_gets_through() {
    let threads = effort(1000, 8000);
    for kind in ["takers", "arrays", "zero-waiters", "attachers", "receivers", "senders"] {
        let namespace = Namespace::new();
        let mut command = namespace.preload(victim_with("stampede", &["-pthread"]));
        command.args([kind, &threads.to_string()]);
        assert_eq!(figure(&command.start().finish_within(LONG_RUN).success(), "threads"), threads);
        assert_sound(&namespace.path());
    }
}

/// Each wait that is given up leaves an entry of 256 bytes behind the patient, until a sweep gets
/// that far.
#[test]
fn waits_given_up_behind_a_long_line_take_no_room_for_good() {
    let used_after = |waits: u64| {
        let namespace = Namespace::new();
        let mut command = namespace.preload(victim_with("stampede", &["-pthread"]));
        command.args(["quitters", &waits.to_string()]).start().finish_within(LONG_RUN).success();
        assert_sound(&namespace.path());
        footprint(&namespace.path())
    };
    // The heap gets its storage in steps of 64 KiB.
    let (before, after) = (used_after(0), used_after(30_000));
    assert!(after <= before + (128 << 10), "{before} bytes became {after}");
}

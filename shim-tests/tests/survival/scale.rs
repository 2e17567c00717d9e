//! Millions of objects, and thousands of processes.

use shim_tests::{Namespace, Supervise};

use crate::rig::{LONG_RUN, assert_sound, effort, figure, footprint, report, victim};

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

/// Waking all each time would give a hundred wake-ups per bystander. A sleeper may also wake once a
/// second to poll, and on a busy machine there are many seconds.
#[test]
fn of_2000_processes_1000_sleep_on_one_object_and_wake_one_by_one() {
    for kind in ["queue", "set"] {
        let namespace = Namespace::new();
        let mut command = namespace.preload(victim("scale"));
        let output = command.args(["crowd", "2000", "1000", kind]).finish().success();
        let each = figure(&output, "bystander wake-ups") / figure(&output, "bystanders");
        assert!(each < figure(&output, "wakings") / 5 + figure(&output, "seconds"), "{output}");
        assert_sound(&namespace.path());
        report(&format!("{kind}: {}", output.trim().replace('\n', ", ")));
    }
}

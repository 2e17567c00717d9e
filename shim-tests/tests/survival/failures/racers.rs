//! Threads that race to grow the mapping, while their address space comes and goes.

use shim_tests::{Namespace, Supervise};

use crate::rig::{assert_sound, effort, figure, report, victim};

#[test]
fn threads_that_race_to_grow_the_mapping_lose_and_repeat_nothing() {
    let namespace = Namespace::new();
    let mut racers = namespace.preload(victim("racers"));
    let output = racers.arg(effort("12", "300")).finish().success();
    let [done, refused] = ["calls done", "calls refused"].map(|label| figure(&output, label));
    assert!(done > 1000 && refused > 0, "{output}");
    assert_sound(&namespace.path());
    report(&format!("{done} calls done and {refused} refused"));
}

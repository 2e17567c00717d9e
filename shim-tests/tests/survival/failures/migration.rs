//! Kills and shortages in the middle of a migration.
//!
//! Between two system calls a migration writes only to private memory and to a file that the next
//! one deletes unread. So a kill before each system call covers every instruction.

use std::path::Path;

use shim_tests::{CProgram, Fixture, Namespace, Supervise};

use super::injection::{Injection, Reach};
use crate::rig::{
    Fate, Stage, SystemCall, Tracee, assert_sound, effort, files_under, fill_disk, free_disk,
    report, spread, with_tmpfs,
};

/// The call finds a queue by its key, and changes nothing.
const CALL: &str = "msgget 0x5eed";
const ANSWER: &str = "50331647";

struct Migration {
    fixture: Fixture,
    namespace: Namespace,
    stage: Stage,
}

impl Migration {
    fn new(fixture: &str) -> Self {
        let namespace = Namespace::new();
        let stage = Stage::new(&namespace);
        Self { fixture: Fixture::named(fixture).without_leases(), namespace, stage }
    }

    fn run(&mut self, decide: impl FnMut(SystemCall) -> Fate) -> Tracee {
        self.stage.clear();
        self.fixture.copy_to(&self.namespace.path());
        let mut victim = Tracee::before(self.stage.actor(), CALL);
        victim.decide_system_calls(decide);
        victim
    }

    /// Says whether the namespace was still in the old format.
    fn assert_whole(&self) -> bool {
        assert_whole(&self.fixture, &self.namespace, &self.namespace.path())
    }
}

fn assert_whole(fixture: &Fixture, namespace: &Namespace, path: &Path) -> bool {
    let was_old = fixture.has_its_state_in(path);
    let mut describe = namespace.preload(CProgram::new("stored-varied").path());
    let description = describe.arg("describe").env("SYSVSHIM_NAMESPACE", path).finish().success();
    fixture.assert_described_by(&description);
    assert_sound(path);
    assert!(files_under(path).iter().all(|file| !file.ends_with("state.new")));
    was_old
}

#[test]
fn a_kill_at_any_system_call_loses_nothing_of_format_1() {
    assert_kills_lose_nothing("format-1-varied");
}

#[test]
fn a_kill_at_any_system_call_loses_nothing_of_format_2() {
    assert_kills_lose_nothing("format-2-varied");
}

fn assert_kills_lose_nothing(fixture: &str) {
    let (mut migration, mut calls) = (Migration::new(fixture), 0);
    migration.run(|_| {
        calls += 1;
        Fate::Made
    });
    let points = spread(calls, effort(20, calls));
    let undone = points.iter().filter(|&&point| {
        let mut remaining = 0..point;
        migration.run(|_| remaining.next().map_or(Fate::Killed, |_| Fate::Made));
        migration.assert_whole()
    });
    let undone = undone.count();
    assert!((1..points.len()).contains(&undone), "the kills missed one side of the commit");
    report(&format!("{} kills in {calls} system calls, {undone} before the commit", points.len()));
}

#[test]
fn a_shortage_at_any_system_call_loses_nothing() {
    let (mut migration, mut usual, mut refusals) =
        (Migration::new("format-2-varied"), Injection::none(), 0);
    assert_eq!(migration.run(|call| usual.decide(call)).answer(), ANSWER);
    for (turn, nth) in spread(usual.seen, effort(25, usual.seen)).into_iter().enumerate() {
        for &reach in effort(&Reach::ALL[turn % 3..][..1], &Reach::ALL) {
            let mut injection = Injection::new(nth, reach);
            let mut victim = migration.run(|call| injection.decide(call));
            let answer = victim.answer();
            if answer != ANSWER {
                assert!(["ENOMEM", "ENOSPC"].contains(&&*answer), "{answer} under {injection:?}");
                assert_eq!(victim.actor.ask(CALL), ANSWER);
                refusals += 1;
            }
            migration.assert_whole();
        }
    }
    assert!(refusals > 0);
    report(&format!("{} places, {refusals} trials gave an errno", usual.seen));
}

#[test]
fn a_full_store_is_refused_untouched_until_there_is_room() {
    let (fixture, namespace) =
        (Fixture::named("format-2-varied").without_leases(), Namespace::new());
    let mut stage = Stage::launch(Some(&namespace.path()), |actor| with_tmpfs(&namespace, actor));
    let (path, filler) = (stage.inside(namespace.path()), stage.inside("/dev/shm/filler"));
    fixture.copy_to(&path);
    let mut actor = stage.actor();
    let refusals = (0..).map(|step| step << 16).take_while(|&free| {
        fill_disk(&filler, free);
        let answer = actor.ask(CALL);
        assert!(
            answer == ANSWER || answer == "ENOSPC" && fixture.is_untouched_in(&path),
            "{answer}"
        );
        answer != ANSWER
    });
    assert!(refusals.count() > 5);
    stage.assert_explained("cannot migrate it", "free some");
    free_disk(&filler).unwrap();
    assert_whole(&fixture, &namespace, &path);
}

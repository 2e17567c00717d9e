//! Waiters are served in order, and neither the busy nor the stopped keep them waiting.

use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use shim_tests::{Namespace, skip_unless, wait_until};

use crate::rig::{Actor, Stage, Tracee, on_kernel_and_in_each_habitat};

/// Each wait, and the call that ends one such wait.
const WAITS: [(&str, &str); 2] =
    [("semop 0  0 -1 0", "semop 0  0 1 0"), ("msgrcv 0 0 8", "msgsnd 0 1 8")];

fn giver(stage: &mut Stage) -> Actor {
    let mut giver = stage.actor();
    giver.run_all(&["msgget 1 IPC_CREAT", "semget 1 1 IPC_CREAT"]);
    giver
}

fn line_up<const N: usize>(stage: &mut Stage, wait: &str) -> [Actor; N] {
    [(); N].map(|()| {
        let mut sleeper = stage.actor();
        sleeper.sleep_in(wait);
        sleeper
    })
}

/// Holds a waiter where it first gives up the processor, as a busy machine might for long.
fn descheduled_in(stage: &mut Stage, wait: &str) -> Tracee {
    let mut waiter = stage.actor();
    waiter.run("getval 0 0");
    let mut waiter = Tracee::before(waiter, wait);
    waiter.run_until(|call, _| [libc::SYS_sched_yield, libc::SYS_futex].contains(&call));
    waiter
}

#[test]
fn sleepers_are_served_oldest_first() {
    on_kernel_and_in_each_habitat(|stage| {
        let mut giver = giver(stage);
        for (wait, give) in WAITS {
            for mut next in line_up::<8>(stage, wait) {
                giver.run(give);
                assert!(!next.answer().starts_with('E'));
            }
        }
    });
}

/// So it keeps its place, and is counted, however long the processor stays with others.
#[test]
fn a_waiter_has_queued_before_it_gives_up_the_processor() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut giver = giver(&mut stage);
    let _waiter = descheduled_in(&mut stage, "semop 0  0 -1 0");
    wait_until("it is counted", || giver.run("getncnt 0 0") == "1");

    // Only a receiver that was in line is refused a message that has come and gone.
    let mut receiver = descheduled_in(&mut stage, "msgrcv 0 0 1");
    giver.run("msgsnd 0 1 8");
    assert_eq!(giver.run("msgrcv 0 0 8"), "8 bytes of type 1");
    assert_eq!(receiver.finish(), "E2BIG");
}

/// A waiter that is held before it has fallen asleep looks just like one that is about to.
#[test]
fn a_waiter_that_is_stopped_on_its_way_to_sleep_is_given_nothing() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut giver = giver(&mut stage);
    for (wait, give) in WAITS {
        let _stopped = descheduled_in(&mut stage, wait);
        let [mut next] = line_up(&mut stage, wait);
        giver.run(give);
        assert!(!next.answer().starts_with('E'));
    }
}

#[test]
fn a_frozen_sleeper_is_passed_over() {
    let hierarchies = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
    let group = hierarchies
        .into_iter()
        .filter_map(|it| tempfile::tempdir_in(it).ok())
        .find(|it| it.path().join("cgroup.freeze").exists() || fs::remove_dir(it.path()).is_err());
    skip_unless!(group.is_some(), "needs a writable cgroup2 hierarchy");
    let group = group.unwrap().keep();
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut giver = giver(&mut stage);
    let lines = WAITS.map(|(wait, _)| line_up::<2>(&mut stage, wait));
    for [frozen, _] in &lines {
        fs::write(group.join("cgroup.procs"), frozen.pid.to_string()).unwrap();
    }
    fs::write(group.join("cgroup.freeze"), "1").unwrap();
    let events = || fs::read_to_string(group.join("cgroup.events")).unwrap();
    wait_until("the group is frozen", || events().contains("frozen 1"));
    for ([_frozen, mut running], (_, give)) in lines.into_iter().zip(WAITS) {
        giver.run(give);
        assert!(!running.answer().starts_with('E'));
    }
    wait_until("the group can be removed", || fs::remove_dir(&group).is_ok());
}

/// The waiter gets no CPU between the post and its deadline.
#[test]
fn a_wait_looks_before_it_times_out() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut giver = giver(&mut stage);
    let mut waiter = descheduled_in(&mut stage, "semtimedop 0 0 -1 200");
    giver.run("semop 0  0 1 0");
    thread::sleep(Duration::from_millis(250));
    assert_eq!(waiter.finish(), "0");
}

#[test]
fn a_sleeper_sees_a_zero_that_comes_and_goes() {
    on_kernel_and_in_each_habitat(|stage| {
        let mut giver = giver(stage);
        giver.run("setval 0 0 1");
        let sleepers = line_up::<3>(stage, "semop 0  0 0 0");
        giver.run("pulse 0");
        assert_eq!(sleepers.map(|mut it| it.answer()), ["0"; 3]);
    });
}

/// The set counts the loop's rounds, so no clock is needed to see that the calls cut in.
#[test]
fn a_loop_of_setall_starves_nobody() {
    const ROUNDS: u32 = 30_000;
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let (mut hog, mut other) = (stage.actor(), stage.actor());
    hog.run("semget 1 32000 IPC_CREAT");
    hog.begin(&format!("repeat {ROUNDS} setall 0 #"));
    let (mut seen, mut turns) = (0, 0);
    while turns < 100 {
        let round: u32 = other.run("getval 0 0").parse().unwrap();
        assert!(round < ROUNDS, "the loop ended after letting in {turns} calls");
        turns += u32::from(std::mem::replace(&mut seen, round) != round);
    }
}

#[test]
fn stopped_sleepers_delay_nobody() {
    on_kernel_and_in_each_habitat(|stage| {
        let mut giver = giver(stage);
        giver.run_all(&["msgget 2 IPC_CREAT", "msgset 1 0666 8", "msgsnd 1 1 8"]);
        let waits = [WAITS[0], WAITS[1], ("msgsnd 1 1 8", "msgrcv 1 0 8")];
        let lines = waits.map(|(wait, _)| line_up::<11>(stage, wait));
        for ([stopped @ .., mut last], (_, give)) in lines.into_iter().zip(waits) {
            stopped.iter().for_each(Actor::stop);
            giver.run(give);
            assert!(!last.answer().starts_with('E'));
        }
    });
}

/// The sleepers ahead are interrupted before they would have looked for themselves.
#[test]
fn the_last_in_line_finds_what_a_dead_waker_left() {
    const REQUEUE: u64 = libc::FUTEX_CMP_REQUEUE as u64;
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut poster = giver(&mut stage);
    poster.run("getval 0 0");
    let greedy = line_up::<4>(&mut stage, "semop 0  0 -2 0");
    let [mut modest] = line_up(&mut stage, "semop 0  0 -1 0");

    // It asks whether the last one is asleep once it has posted, and before it serves.
    let mut poster = Tracee::before(poster, "semop 0  0 1 0");
    poster.run_until(|call, operation| (call, operation) == (libc::SYS_futex, REQUEUE));
    poster.kill();
    greedy.iter().for_each(|it| it.signal(Signal::USR1));
    assert_eq!(greedy.map(|mut it| it.answer()), ["EINTR"; 4]);
    assert_eq!(modest.answer(), "0");
}

//! A process that is stopped inside a call delays others only on what it holds.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use shim_tests::note_count;

use crate::rig::Step::*;
use crate::rig::{
    Cast, Fate, Look, PATIENCE, Stage, Step, Sweep, Tracee, Verdict, effort, in_each_habitat,
    on_kernel_and_in_each_habitat, on_many_stages, report, spread,
};

/// More than the longest that a waiter goes without looking for the dead.
const LONG_STOP: Duration = Duration::from_millis(1100);

/// The victim uses queue 0 or set 0. The survivor's objects have the ID 1.
const OBJECTS: [Step; 3] = [
    Given("repeat 2 msgget # IPC_CREAT"),
    Given("repeat 2 semget # 3 IPC_CREAT"),
    Victim("msgget 1"),
];
const UNRELATED_WORK: [&str; 4] =
    ["msgsnd 1 1 64", "msgrcv 1 0 100", "semop 1  0 1 SEM_UNDO", "semop 1  0 -1 SEM_UNDO"];

/// `needy` is a call that changes nothing, but needs what the victim may hold.
fn a_stop_harms_nobody(steps: &[Step], needy: &str) {
    let script = [&OBJECTS, &UNRELATED_WORK.map(Given)[..], steps].concat();
    Sweep::in_each_habitat(&script).for_each(|sweep| stop_at_each_point(&sweep, needy));
}

fn stop_at_each_point(sweep: &Sweep, needy: &str) {
    let points = sweep.decisive_points(effort(20, usize::MAX));
    // From another PID namespace, it takes half a second to see that a holder is stuck.
    let delays = on_many_stages(&sweep.namespace, sweep.habitat, 12, &points, |stage, &point| {
        let ending = if point % 2 == 0 { Ending::Continues } else { Ending::Dies };
        (point, stop_at(sweep, stage, point, needy, Duration::ZERO, ending))
    });

    let holding: Vec<_> = delays.iter().filter(|delay| delay.1).map(|delay| delay.0).collect();
    assert!(!holding.is_empty(), "{needy} never had to wait for the victim");
    let long: Vec<_> = spread(holding.len(), effort(4, 16)).iter().map(|&at| holding[at]).collect();
    on_many_stages(&sweep.namespace, sweep.habitat, long.len(), &long, |stage, &point| {
        stop_at(sweep, stage, point, needy, LONG_STOP, Ending::Continues)
    });
    let (stops, holding, long) = (points.len(), holding.len(), long.len());
    note_count((stops + long) as u64, "stops at a chosen instruction");
    let habitat = sweep.habitat;
    report(&format!("{habitat:?}: {stops} stops, {holding} holding a needed lock, {long} long"));
}

enum Ending {
    Continues,
    Dies,
}

/// Says whether the needy call had to wait.
fn stop_at(
    sweep: &Sweep,
    stage: &mut Stage,
    point: usize,
    needy: &str,
    length: Duration,
    ending: Ending,
) -> bool {
    let (mut cast, _) = Cast::at(stage, sweep.script, &sweep.trace, point);
    let mut waiter = stage.actor();
    let had_to_wait = waiter.begin_and_settle(needy);

    for command in UNRELATED_WORK {
        cast.survivor.run(command);
    }
    let timed_out = cast.survivor.ask("semtimedop 0 2 -9999 1");
    assert!(["EAGAIN", "EINVAL", "EIDRM"].contains(&&*timed_out), "{timed_out}");
    for endless in ["msgrcv 0 9999 100", "semop 0  2 -9999 0"] {
        if cast.survivor.begin_and_settle(endless) {
            cast.survivor.signal(Signal::USR1);
        }
        let interrupted = cast.survivor.answer();
        assert!(["EINTR", "EINVAL", "EIDRM"].contains(&&*interrupted), "{endless}: {interrupted}");
    }
    thread::sleep(length);

    match ending {
        Ending::Continues => {
            cast.victim.run_to_end();
            waiter.answer();
            assert_eq!(sweep.judge(&cast.aftermath(stage, Look::AfterSleepers)), Verdict::Done);
        }
        Ending::Dies => {
            cast.victim.kill();
            waiter.answer();
            sweep.judge(&cast.aftermath(stage, sweep.look_at_once()));
        }
    }
    had_to_wait
}

#[test]
fn in_a_send() {
    a_stop_harms_nobody(&[Given("msgsnd 0 1 10"), Call("msgsnd 0 2 64")], "msgstat 0");
}

#[test]
fn in_a_receive_by_type() {
    a_stop_harms_nobody(&[Given("repeat 3 msgsnd 0 # 10"), Call("msgrcv 0 2 64")], "msgstat 0");
}

#[test]
fn in_the_hand_off_of_a_post() {
    a_stop_harms_nobody(&[Woken("semop 0  0 -1 0"), Call("semop 0  0 1 0")], "getval 0 0");
}

#[test]
fn in_the_removal_of_a_queue() {
    a_stop_harms_nobody(&[Woken("msgrcv 0 1 100"), Call("msgrm 0")], "msgstat 0");
}

#[test]
fn in_a_creation() {
    a_stop_harms_nobody(&[Call("semget 3 1 IPC_CREAT")], "semget 1 1 IPC_CREAT");
}

/// Looking for a key waits for that lock, so it would wait for a victim that is held up with it.
fn assert_no_system_call_under_the_segments_lock(before: &[&str], call: &str) {
    in_each_habitat(|stage| {
        let (mut seeker, mut victim, mut stops) = (stage.actor(), stage.victim(), 0);
        seeker.run("msgget 1 IPC_CREAT");
        victim.run_all(before);
        Tracee::before(victim, call).decide_system_calls(|system_call| {
            seeker.begin("shmget 9999 0");
            assert!(seeker.answers_within(PATIENCE), "{call} holds it in {system_call:?}");
            assert_eq!(seeker.answer(), "ENOENT");
            stops += 1;
            Fate::Made
        });
        assert!(stops > 0, "{call} made no system call");
    });
}

#[test]
fn the_table_of_segments_grows_without_its_lock() {
    for full_pages in 0..8 {
        let fill = format!("repeat {} shmget # 4096 IPC_CREAT", 64 * full_pages);
        assert_no_system_call_under_the_segments_lock(&[&fill], "shmget 9000 4096 IPC_CREAT");
    }
}

#[test]
fn files_and_forks_are_dealt_with_outside_the_segments_lock() {
    let used = ["shmget 1 1000000 IPC_CREAT", "shmat 0", "poke 7"];
    for (then, call) in [
        (&[][..], "shmat 0"),
        (&[], "beget"),
        (&["shmrm 0"], "shmdt"),
        (&["shmdt"], "shmrm 0"),
        (&["shmdt", "deny FAIL SYS_unlinkat"], "shmrm 0"),
    ] {
        assert_no_system_call_under_the_segments_lock(&[&used, then].concat(), call);
    }
}

#[test]
fn a_stopped_sleeper_is_passed_over_as_on_linux() {
    on_kernel_and_in_each_habitat(|stage| {
        let mut giver = stage.actor();
        giver.run("msgget 1 IPC_CREAT");
        giver.run("semget 1 1 IPC_CREAT");
        for (wait, give, gift) in [
            ("msgrcv 0 0 100", "msgsnd 0 1 8", "8 bytes of type 1"),
            ("semop 0  0 -1 0", "semop 0  0 1 0", "0"),
        ] {
            let [mut older, mut younger] = [stage.actor(), stage.actor()];
            older.sleep_in(wait);
            younger.sleep_in(wait);
            older.stop();
            giver.run(give);
            assert_eq!(younger.answer(), gift);

            giver.run(give);
            older.signal(Signal::CONT);
            // Linux interrupts a semop that was stopped.
            let answer = match older.answer() {
                error if error == "EINTR" && wait.starts_with("semop") => older.ask(wait),
                answer => answer,
            };
            assert_eq!(answer, gift);
        }
    });
}

//! When space runs out calls fail cleanly, nothing stored is lost, and work resumes.

use shim_tests::{Namespace, Supervise, note_count};

use crate::rig::{
    Actor, Stage, assert_sound, effort, figure, fill_disk, footprint, free_disk, report, victim,
    with_tmpfs,
};

const MEGABYTE: u64 = 1 << 20;
const UNLIMITED: i64 = -1;
const PREPARATIONS: [&str; 3] =
    ["sysctl msgmnb 1000000000", "msgget 1 IPC_CREAT", "semget 1 100 IPC_CREAT"];

fn on_a_small_disk(namespace: &Namespace) -> Stage {
    Stage::launch(Some(&namespace.path()), |actor| with_tmpfs(namespace, actor))
}

/// Repeats a command until space runs out, and returns how often it succeeded.
#[track_caller]
fn exhaust(actor: &mut Actor, command: &str) -> u32 {
    let answer = actor.ask(&format!("repeat 30000 {command}"));
    let count =
        ["ENOMEM after ", "ENOSPC after "].iter().find_map(|error| answer.strip_prefix(error));
    count.unwrap_or_else(|| panic!("{command}: {answer}")).parse().unwrap()
}

#[track_caller]
fn works_or_runs_out(actor: &mut Actor, command: &str) {
    let answer = actor.ask(command);
    assert!(
        !answer.starts_with('E') || answer == "ENOMEM" || answer == "ENOSPC",
        "{command}: {answer}"
    );
}

/// Stores messages, and then anything else, until nothing fits. Returns the number of messages.
fn fill(actor: &mut Actor) -> u32 {
    let stored = exhaust(actor, "msgsnd 0 # 4000 IPC_NOWAIT");
    assert!(stored > 100, "only {stored} messages fitted");
    for creation in ["semget 0 1000 IPC_CREAT", "semget 0 1 IPC_CREAT", "msgget 0 IPC_CREAT"] {
        exhaust(actor, creation);
    }
    for command in
        ["shmget 0 4096", "semspan 0 100 1 SEM_UNDO", "setall 0 1", "msgget 77 IPC_CREAT"]
    {
        works_or_runs_out(actor, command);
    }
    stored
}

fn prepare(stage: &mut Stage) -> Actor {
    let mut actor = stage.actor();
    actor.run_all(&PREPARATIONS);
    actor
}

/// The last one is taken by type, which would like memory for an index.
fn assert_readable(reader: &mut Actor, stored: u32) {
    assert_eq!(
        reader.ask(&format!("msgrcv 0 {stored} 4000")),
        format!("4000 bytes of type {stored}")
    );
    for kind in 1..stored {
        assert_eq!(reader.ask("msgrcv 0 0 4000 IPC_NOWAIT"), format!("4000 bytes of type {kind}"));
    }
    assert_eq!(reader.ask("msgrcv 0 0 4000 IPC_NOWAIT"), "ENOMSG");
}

fn assert_work_resumes(actor: &mut Actor) {
    actor.run_all(&["repeat 50 msgsnd 0 1 4000 IPC_NOWAIT", "semget 0 1000", "shmget 0 4096"]);
}

#[test]
fn a_full_disk_loses_nothing_even_for_a_new_process() {
    let namespace = Namespace::new();
    let mut stage = on_a_small_disk(&namespace);
    let mut writer = prepare(&mut stage);
    let stored = fill(&mut writer);
    assert_sound(&stage.inside(namespace.path()));
    assert_readable(&mut stage.actor(), stored);
    assert_work_resumes(&mut writer);
    assert_sound(&stage.inside(namespace.path()));
    report(&format!("{stored} messages of 4000 bytes in 8 MB"));
}

#[test]
fn a_disk_that_another_program_fills_is_survived() {
    let namespace = Namespace::new();
    let mut stage = on_a_small_disk(&namespace);
    let filler = stage.inside("/dev/shm/filler");

    fill_disk(&filler, 0);
    let mut early = stage.actor();
    assert_eq!(early.ask("msgget 1 IPC_CREAT"), "ENOSPC");
    stage.assert_explained("no space left", "free some");
    free_disk(&filler).unwrap();
    let mut writer = prepare(&mut stage);
    assert_eq!(early.ask("msgget 1"), "0");

    writer.run("repeat 200 msgsnd 0 # 4000");
    fill_disk(&filler, 0);
    exhaust(&mut writer, "semget 0 100");
    exhaust(&mut writer, "semget 0 1");
    let mut crowd: Vec<_> = (0..100).map(|_| stage.actor()).collect();
    crowd.iter_mut().for_each(|newcomer| works_or_runs_out(newcomer, "msgstat 0"));
    drop(crowd);
    assert_readable(&mut stage.actor(), 200);
    free_disk(&filler).unwrap();
    assert_work_resumes(&mut writer);
    assert_sound(&stage.inside(namespace.path()));
}

#[test]
fn space_that_sets_gave_up_serves_messages() {
    let namespace = Namespace::new();
    let mut stage = on_a_small_disk(&namespace);
    let mut actor = prepare(&mut stage);
    exhaust(&mut actor, "semget 0 1000");
    actor.run("windup");
    let queue = actor.run("msgget 0");
    assert!(exhaust(&mut actor, &format!("msgsnd {queue} 1 4000")) > 500);
}

#[test]
fn a_file_size_limit_gives_errors_and_no_signal() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut early = stage.actor();
    early.run("rlimit RLIMIT_FSIZE 4096");
    assert_eq!(early.ask("msgget 1 IPC_CREAT"), "ENOSPC");
    stage.assert_explained("file size limit", "ulimit -f");

    // Only its creator's limit bounds the state file.
    let mut writer = stage.actor();
    writer.run(&format!("rlimit RLIMIT_FSIZE {}", 4 * MEGABYTE));
    writer.run_all(&PREPARATIONS);
    assert_eq!(exhaust(&mut writer, &format!("shmget 0 {}", 5 * MEGABYTE)), 0);
    let stored = fill(&mut writer);
    assert_readable(&mut early, stored);
    writer.run(&format!("rlimit RLIMIT_FSIZE {UNLIMITED}"));
    assert_work_resumes(&mut writer);
    assert_sound(&namespace.path());
}

#[test]
fn an_address_space_limit_gives_errors_and_no_signal() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let allow = |actor: &mut Actor, more: u64| {
        actor.run(&format!("rlimit RLIMIT_AS {}", actor.mapped_bytes() + more));
    };
    let mut writer = prepare(&mut stage);
    let mut cramped = stage.actor();
    allow(&mut cramped, 0);
    assert_eq!(cramped.ask("msgget 1"), "ENOMEM");
    stage.assert_explained("out of memory", "ulimit -v");

    let segment = writer.run(&format!("shmget 0 {}", 64 * MEGABYTE));
    allow(&mut writer, 4 * MEGABYTE);
    assert_eq!(writer.ask(&format!("shmat {segment}")), "ENOMEM");
    let stored = fill(&mut writer);
    allow(&mut cramped, 6 * MEGABYTE);
    assert_readable(&mut cramped, stored);
    writer.run(&format!("rlimit RLIMIT_AS {UNLIMITED}"));
    assert_work_resumes(&mut writer);
    assert_sound(&namespace.path());
}

#[test]
fn a_process_that_cannot_map_what_others_stored_fails_cleanly() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut cramped = prepare(&mut stage);
    cramped.run(&format!("rlimit RLIMIT_AS {}", cramped.mapped_bytes()));
    stage.actor().run("repeat 2000 msgsnd 0 # 4000");
    // The first messages lie in the part that it has mapped already.
    assert_eq!(cramped.ask("msgrcv 0 2000 4000"), "ENOMEM");
    cramped.run(&format!("rlimit RLIMIT_AS {UNLIMITED}"));
    assert_readable(&mut cramped, 2000);
}

/// A round is 17 calls, so the soak makes an hour's worth at over 4,000 calls a second.
#[test]
fn churn_leaves_the_footprint_flat() {
    let namespace = Namespace::new();
    let footprint_after = |rounds: u64| {
        let mut churn = namespace.preload(victim("scale"));
        let output = churn.args(["churn", &rounds.to_string()]).finish().success();
        assert_eq!(figure(&output, "rounds"), rounds);
        footprint(&namespace.path())
    };
    let rounds = effort(50_000, 1_000_000);
    let (warm, worn) = (footprint_after(5000), footprint_after(rounds));
    note_count(17 * rounds, "calls that left the footprint flat");
    report(&format!("{warm} bytes after 5000 rounds, {worn} after {rounds} more"));
    assert!(worn <= warm + warm / 2);
    assert_sound(&namespace.path());
}

//! Namespaces that are deleted, copied, or left behind by a container.

use std::fs;
use std::process::Command;

use shim_tests::{Namespace, Supervise};

use crate::rig::{Actor, Stage, Tracee, assert_sound, contents, unshared};

/// Returns a process that holds an undo lock and an attachment, and one that sleeps on the lock.
fn occupy(stage: &mut Stage) -> [Actor; 2] {
    let [mut holder, mut sleeper] = [stage.actor(), stage.actor()];
    holder.run_all(&["msgget 1 IPC_CREAT", "msgsnd 0 1 100"]);
    holder.run_all(&["semget 1 1 IPC_CREAT", "setval 0 0 1", "semop 0  0 -1 SEM_UNDO"]);
    holder.run_all(&["shmget 1 4096 IPC_CREAT", "shmat 0", "poke 7"]);
    sleeper.sleep_in("semop 0  0 -2 0");
    [holder, sleeper]
}

#[track_caller]
fn assert_data_is_kept_and_users_are_gone(stage: &mut Stage) {
    let mut actor = stage.actor();
    let survey = actor.ask("survey");
    for fact in ["\n100 bytes of type 1\n", "\n1 by ", ", awaited by 0 and 0\n", " 0 attached"] {
        assert!(survey.contains(fact), "{fact:?} is missing from\n{survey}");
    }
    actor.run("shmat 0");
    assert_eq!(actor.ask("peek"), "7");
    actor.run("msgsnd 0 1 100");
    assert_eq!(stage.complaints(), "");
}

fn in_a_container(namespace: &Namespace) -> Stage {
    Stage::launch(Some(&namespace.path()), |actor| {
        let mut command = unshared(namespace, &["--pid", "--kill-child", "--mount-proc"]);
        command.arg(actor);
        command
    })
}

#[test]
fn users_of_deleted_files_keep_their_data_and_never_meet_a_successors() {
    let namespace = Namespace::new();
    let mut old_stage = Stage::new(&namespace);
    let [mut old, mut sleeper] = occupy(&mut old_stage);
    fs::remove_dir_all(namespace.path()).unwrap();

    let mut new_stage = Stage::new(&namespace);
    let mut new = new_stage.actor();
    assert_eq!(new.ask("msgget 1"), "ENOENT");
    new.run_all(&[
        "msgget 1 IPC_CREAT",
        "msgsnd 0 2 50",
        "shmget 1 4096 IPC_CREAT",
        "shmat 0",
        "poke 9",
    ]);
    let successor = contents(&namespace.path());

    assert_eq!(old.ask("msgrcv 0 0 100"), "100 bytes of type 1");
    assert_eq!(old.ask("peek"), "7");
    old.run("semop 0  0 2 0");
    assert_eq!(sleeper.answer(), "0");
    assert_eq!(old.ask("shmget 2 4096 IPC_CREAT"), "1");
    old.run("semget 2 32000 IPC_CREAT");
    for needs_a_file in ["shmat 0", "shmat 1"] {
        assert_eq!(old.ask(needs_a_file), "EACCES", "{needs_a_file}");
    }
    old_stage.assert_explained("deleted", "RemoveIPC");
    old.run_all(&["shmrm 0", "msgrm 0"]);
    drop(old);
    assert!(contents(&namespace.path()) == successor, "the successor was changed");
}

#[test]
fn a_copy_made_in_use_opens_without_the_originals_users() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let [mut holder, _sleeper] = occupy(&mut stage);
    let mut sender = stage.actor();
    sender.run("msgstat 0");
    let mut sender = Tracee::before(sender, "msgsnd 0 2 8");

    let copy = namespace.path().with_file_name("copy");
    for _moment in 0..20 {
        sender.step(25);
        Command::new("cp").arg("-a").args([&namespace.path(), &copy]).finish().success();
        assert_data_is_kept_and_users_are_gone(&mut Stage::at(&namespace, &copy));
        assert_sound(&copy);
        fs::remove_dir_all(&copy).unwrap();
    }
    sender.run_to_end();
    assert_eq!([holder.ask("getval 0 0"), holder.ask("msgstat 0")], ["0", "2"]);
}

#[test]
fn a_namespace_left_by_a_dead_container_opens_on_the_host_or_in_the_next() {
    for successor in [Stage::new, in_a_container] {
        let namespace = Namespace::new();
        let mut container = in_a_container(&namespace);
        let users = occupy(&mut container);
        drop((container, users));

        // In a container, these get the pids of the dead.
        let mut stage = successor(&namespace);
        let _namesakes = [stage.actor(), stage.actor()];
        assert_data_is_kept_and_users_are_gone(&mut stage);
    }
}

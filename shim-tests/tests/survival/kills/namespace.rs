//! Making, joining and growing a namespace, and changing its settings.

use shim_tests::Namespace;

use super::whole_or_not_at_all;
use crate::rig::Step::*;
use crate::rig::{Stage, extent};

#[test]
fn creating_the_namespace() {
    whole_or_not_at_all(&[Call("msgget 1 IPC_CREAT")]);
}

#[test]
fn a_first_call_that_takes_over_from_a_dead_process() {
    whole_or_not_at_all(&[
        Given("semget 1 2 IPC_CREAT"),
        Holder("semop 0  0 1 SEM_UNDO"),
        HolderDies,
        Call("semop 0  1 1 0"),
    ]);
}

#[test]
fn a_creation_that_uses_next_id() {
    let next_id = Victim("sysctl msg_next_id 98309");
    let join = Victim("semget 1 1 IPC_CREAT");
    whole_or_not_at_all(&[join, next_id, Call("msgget 1 IPC_CREAT")]);
}

#[test]
fn writing_a_limit() {
    whole_or_not_at_all(&[Victim("msgget 1 IPC_CREAT"), Call("sysctl msgmnb 40000")]);
}

#[test]
fn writing_four_limits_at_once() {
    whole_or_not_at_all(&[Victim("msgget 1 IPC_CREAT"), Call("sysctl sem 100 2000 30 40")]);
}

#[test]
fn forcing_the_removal_of_unattached_segments() {
    whole_or_not_at_all(&[
        Victim("msgget 1 IPC_CREAT"),
        Holder("repeat 2 shmget # 4096 IPC_CREAT"),
        HolderDies,
        Call("sysctl shm_rmid_forced 1"),
    ]);
}

#[test]
fn a_first_call_that_adds_thread_slots() {
    let crowd = [Sleeper("msgrcv 0 9 8"); 6];
    let script = [&[Given("msgget 1 IPC_CREAT")], &crowd[..], &[Call("msgsnd 0 1 8")]].concat();
    whole_or_not_at_all(&script);
}

#[test]
fn growing_the_file() {
    const CREATION: &str = "semget 0 20";
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut actor = stage.actor();
    let mut size_after = |command| {
        actor.run(command);
        extent(&namespace.path())
    };
    let size = size_after("semget 0 4000");
    let fitting = std::iter::repeat_with(|| size_after(CREATION)).take_while(|&now| now == size);

    let fill = format!("repeat {} {CREATION}", fitting.count());
    let script = [Victim("semget 0 4000"), Victim(&fill), Call(CREATION)];
    let sweep = whole_or_not_at_all(&script);
    assert!(sweep.done.state_size > sweep.undone.state_size);
}

/// The table first splits with 513 keys in it, and key 4276 then moves to the new bucket.
#[test]
fn splitting_the_key_table() {
    let keys = [Victim("msgget 4276 IPC_CREAT"), Victim("repeat 512 msgget # IPC_CREAT")];
    whole_or_not_at_all(&[keys[0], keys[1], Call("msgget 600 IPC_CREAT")]);
}

//! A second kill, in the call that repairs the first one's damage.

use crate::rig::Step::*;
use crate::rig::{Step, Sweep};

/// Kills one victim just before its call commits, or just after, and another at each point of
/// `repair`, a call that changes nothing but needs what the first one held.
fn recovery_can_be_killed_too(script: &[Step], repair: &str) {
    Sweep::in_each_habitat(script).for_each(|first| kill_the_repair(&first, repair));
}

fn kill_the_repair(first: &Sweep, repair: &str) {
    let commit = first.commit_point();
    for (point, standard) in [(commit - 1, &first.undone), (commit, &first.done)] {
        let settle = |&step| match step {
            Woken(command) if point < commit => Sleeper(command),
            Woken(command) => Freed(command),
            other => other,
        };
        let mut script: Vec<_> = first.script.iter().map(settle).collect();
        script.extend([Victim(repair), KilledAt(&first.trace, point), Call(repair)]);
        let second = Sweep::learn_in(first.habitat, &script);
        assert_eq!(second.undone.sequel, standard.sequel);
        assert_eq!(second.done.sequel, standard.sequel);
        second.kill_at_every_point();
    }
}

#[test]
fn after_a_creation() {
    let script = [Victim("msgget 1 IPC_CREAT"), Call("msgget 2 IPC_CREAT")];
    recovery_can_be_killed_too(&script, "msgget 1 IPC_CREAT");
}

#[test]
fn after_a_hand_off() {
    let script = [Victim("msgget 1 IPC_CREAT"), Woken("msgrcv 0 1 100"), Call("msgsnd 0 1 64")];
    recovery_can_be_killed_too(&script, "msgstat 0");
}

#[test]
fn after_an_array_with_undo() {
    let array = Call("semop 0  0 1 0  1 2 SEM_UNDO  2 3 0");
    recovery_can_be_killed_too(&[Victim("semget 1 3 IPC_CREAT"), array], "getval 0 0");
}

#[test]
fn after_the_removal_of_a_segment() {
    let script = [Victim("shmget 1 4096 IPC_CREAT"), Call("shmrm 0")];
    recovery_can_be_killed_too(&script, "shmget 1 0");
}

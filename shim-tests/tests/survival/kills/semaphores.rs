//! Semaphores.

use super::{leaves_no_trace, whole_or_not_at_all};
use crate::rig::Step;
use crate::rig::Step::*;

const SET: Step = Victim("semget 1 3 IPC_CREAT");
/// Wide enough that an operation on all of it overflows the inline journal.
const WIDE_SET: Step = Victim("semget 1 22 IPC_CREAT");

#[test]
fn creating_a_set() {
    whole_or_not_at_all(&[SET, Call("semget 2 20 IPC_CREAT")]);
}

#[test]
fn a_post() {
    whole_or_not_at_all(&[SET, Call("semop 0  1 1 0")]);
}

#[test]
fn a_long_array() {
    whole_or_not_at_all(&[WIDE_SET, Call("semspan 0 22 2")]);
}

#[test]
fn an_array_that_fails_at_its_end() {
    leaves_no_trace(&[
        SET,
        Given("semop 0  0 1 0"),
        Call("semop 0  0 1 0  1 1 SEM_UNDO  2 -1 IPC_NOWAIT"),
    ]);
}

#[test]
fn the_first_operation_with_undo() {
    whole_or_not_at_all(&[SET, Given("setall 0 5"), Call("semop 0  0 -2 SEM_UNDO  1 -1 0")]);
}

#[test]
fn giving_back_what_undo_would() {
    let take = Victim("semop 0  0 -2 SEM_UNDO");
    leaves_no_trace(&[SET, Given("setall 0 5"), take, Call("semop 0  0 2 SEM_UNDO")]);
}

#[test]
fn releasing_an_undo_lock_to_a_sleeper() {
    leaves_no_trace(&[
        SET,
        Given("setval 0 0 1"),
        Victim("semop 0  0 -1 SEM_UNDO"),
        Freed("semop 0  0 -1 SEM_UNDO"),
        Call("semop 0  0 1 SEM_UNDO"),
    ]);
}

#[test]
fn handing_a_post_to_a_sleeper() {
    let wait = "semop 0  0 -1 0";
    whole_or_not_at_all(&[SET, Woken(wait), Sleeper(wait), Call("semop 0  0 1 0")]);
}

#[test]
fn a_post_that_wakes_a_chain_of_sleepers() {
    whole_or_not_at_all(&[
        SET,
        Given("setval 0 2 1"),
        Woken("semop 0  2 0 0"),
        Woken("semop 0  1 -1 0  2 -1 SEM_UNDO"),
        Woken("semop 0  0 -1 0  1 1 0"),
        Call("semop 0  0 1 0"),
    ]);
}

#[test]
fn setval_with_an_undo_holder_and_a_sleeper() {
    let holder = Holder("semop 0  0 1 SEM_UNDO");
    whole_or_not_at_all(&[SET, holder, Woken("semop 0  0 -3 0"), Call("setval 0 0 9")]);
}

#[test]
fn setall_with_an_undo_holder_and_a_sleeper() {
    let holder = Holder("semspan 0 22 1 SEM_UNDO");
    whole_or_not_at_all(&[WIDE_SET, holder, Woken("semop 0  21 -3 0"), Call("setall 0 9")]);
}

#[test]
fn applying_the_undo_of_a_dead_process() {
    let take = Holder("semspan 0 3 -2 SEM_UNDO");
    leaves_no_trace(&[SET, Given("setall 0 5"), take, HolderDies, Call("getval 0 0")]);
}

#[test]
fn passing_over_a_dead_sleeper() {
    let wait = "semop 0  0 -1 0";
    whole_or_not_at_all(&[SET, DeadSleeper(wait), Woken(wait), Call("semop 0  0 1 0")]);
}

#[test]
fn changing_a_sets_mode() {
    whole_or_not_at_all(&[SET, Call("semset 0 0640")]);
}

#[test]
fn removing_a_set_with_undo_and_sleepers() {
    whole_or_not_at_all(&[
        SET,
        Holder("semop 0  0 1 SEM_UNDO"),
        Woken("semop 0  0 0 0"),
        Woken("semop 0  1 -1 SEM_UNDO"),
        Call("semrm 0"),
    ]);
}

#[test]
fn falling_asleep_on_a_set() {
    let neighbour = Sleeper("semop 0  0 -1 0");
    leaves_no_trace(&[SET, neighbour, FallsAsleep("semop 0  1 1 0  0 -1 SEM_UNDO")]);
}

#[test]
fn waking_with_a_post() {
    leaves_no_trace(&[SET, Asleep("semop 0  0 -1 SEM_UNDO"), Given("semop 0  0 1 0")]);
}

#[test]
fn withdrawing_from_a_set_after_a_signal() {
    let wait = "semop 0  0 -1 0";
    leaves_no_trace(&[SET, Sleeper(wait), Asleep(wait), Sleeper(wait), Interrupt]);
}

//! Message queues.

use super::{in_each_habitat, leaves_no_trace, whole_or_not_at_all};
use crate::rig::Step;
use crate::rig::Step::*;

const QUEUE: Step = Victim("msgget 1 IPC_CREAT");
const FILL: Step = Given("repeat 2 msgsnd 0 # 8192");

#[test]
fn creating_a_queue() {
    whole_or_not_at_all(&[QUEUE, Call("msgget 2 IPC_CREAT")]);
}

#[test]
fn the_first_send() {
    whole_or_not_at_all(&[QUEUE, Call("msgsnd 0 1 64")]);
}

#[test]
fn a_send() {
    whole_or_not_at_all(&[QUEUE, Given("msgsnd 0 1 10"), Call("msgsnd 0 2 64")]);
}

#[test]
fn a_send_that_adds_a_ring() {
    whole_or_not_at_all(&[QUEUE, Given("repeat 3 msgsnd 0 # 20"), Call("msgsnd 0 4 2000")]);
}

/// The ring in the queue's slot holds four of these messages.
const FOUR: Step = Given("repeat 4 msgsnd 0 # 64");
const TWO_GONE: Step = Given("repeat 2 msgrcv 0 0 100");

#[test]
fn a_send_that_wraps() {
    whole_or_not_at_all(&[QUEUE, FOUR, TWO_GONE, Call("msgsnd 0 5 64")]);
}

#[test]
fn a_receive_that_wraps() {
    let wrapped = Given("msgsnd 0 5 64");
    whole_or_not_at_all(&[QUEUE, FOUR, TWO_GONE, wrapped, TWO_GONE, Call("msgrcv 0 0 100")]);
}

#[test]
fn a_receive_that_frees_the_ring_behind_it() {
    let (three, two) = (Given("repeat 3 msgsnd 0 # 1000"), Given("repeat 2 msgrcv 0 0 1000"));
    whole_or_not_at_all(&[QUEUE, three, two, Call("msgrcv 0 0 8 MSG_NOERROR")]);
}

/// The fifth gap makes the gaps outweigh the short message and twice the last ring, of 2 KiB.
#[test]
fn a_receive_that_compacts_the_rings() {
    let pass = [Given("msgsnd 0 2 1000"), Given("msgrcv 0 2 1000")];
    let last = [pass[0], Call("msgrcv 0 2 8 MSG_NOERROR")];
    whole_or_not_at_all(&[&[QUEUE, Given("msgsnd 0 1 8")], &pass.repeat(4)[..], &last].concat());
}

/// 128 empty queues may keep their rings, so the next one takes the place of the first.
#[test]
fn a_receive_that_frees_the_ring_of_another_empty_queue() {
    whole_or_not_at_all(&[
        Given("repeat 130 msgget # IPC_CREAT"),
        Given("repeat 129 msgsnd # 1 400"),
        Given("repeat 128 msgrcv # 0 400"),
        Call("msgrcv 129 0 8 MSG_NOERROR"),
    ]);
}

#[test]
fn a_receive_that_frees_a_large_ring() {
    whole_or_not_at_all(&[
        Given("sysctl msgmax 200000"),
        Given("sysctl msgmnb 200000"),
        QUEUE,
        Given("msgsnd 0 1 200000"),
        Call("msgrcv 0 0 8 MSG_NOERROR"),
    ]);
}

#[test]
fn a_receive_that_builds_the_type_index() {
    whole_or_not_at_all(&[QUEUE, Given("repeat 18 msgsnd 0 # 8"), Call("msgrcv 0 18 100")]);
}

#[test]
fn a_receive_through_the_type_index() {
    let index = [Given("repeat 18 msgsnd 0 # 8"), Given("msgrcv 0 18 100"), Given("msgsnd 0 9 4")];
    whole_or_not_at_all(&[QUEUE, index[0], index[1], index[2], Call("msgrcv 0 9 100")]);
}

#[test]
fn a_receive() {
    whole_or_not_at_all(&[QUEUE, Given("repeat 2 msgsnd 0 # 64"), Call("msgrcv 0 0 100")]);
}

#[test]
fn a_receive_by_type() {
    whole_or_not_at_all(&[QUEUE, Given("repeat 5 msgsnd 0 # 30"), Call("msgrcv 0 3 100")]);
}

#[test]
fn a_receive_of_the_lowest_type() {
    let queued = [Given("msgsnd 0 9 30"), Given("repeat 3 msgsnd 0 # 30")];
    whole_or_not_at_all(&[QUEUE, queued[0], queued[1], Call("msgrcv 0 -5 100")]);
}

#[test]
fn a_receive_that_passes_holes() {
    whole_or_not_at_all(&[
        QUEUE,
        Given("repeat 4 msgsnd 0 # 30"),
        Given("msgrcv 0 2 100"),
        Given("msgrcv 0 1 100 MSG_EXCEPT"),
        Call("msgrcv 0 0 100"),
    ]);
}

#[test]
fn handing_a_message_to_a_sleeper() {
    whole_or_not_at_all(&[
        QUEUE,
        Sleeper("msgrcv 0 7 100"),
        Woken("msgrcv 0 1 100"),
        Sleeper("msgrcv 0 1 100"),
        Call("msgsnd 0 1 64"),
    ]);
}

/// The one exception to "wholly or not at all": the sender may die between telling one sleeper that
/// its buffer is too short and giving the message to the next. Nothing else is then changed.
#[test]
fn handing_a_message_past_a_sleeper_with_a_short_buffer() {
    let script = [QUEUE, Woken("msgrcv 0 1 10"), Woken("msgrcv 0 1 100"), Call("msgsnd 0 1 64")];
    in_each_habitat(&script, |sweep| {
        sweep.halfway = Some(sweep.undone.sequel.replacen("EIDRM", "E2BIG", 1));
        assert!(sweep.kill_at_every_point().iter().all(|&kills| kills > 0));
    });
}

#[test]
fn handing_a_message_past_a_dead_sleeper() {
    let wait = "msgrcv 0 1 100";
    whole_or_not_at_all(&[QUEUE, DeadSleeper(wait), Woken(wait), Call("msgsnd 0 1 64")]);
}

#[test]
fn making_room_for_a_sleeping_sender() {
    whole_or_not_at_all(&[
        QUEUE,
        Given("msgset 0 0666 100"),
        Given("msgsnd 0 1 80"),
        Woken("msgsnd 0 2 50"),
        Call("msgrcv 0 0 100"),
    ]);
}

#[test]
fn enlarging_a_queue_for_a_sleeping_sender() {
    let shrink = Given("msgset 0 0666 10");
    whole_or_not_at_all(&[QUEUE, shrink, Woken("msgsnd 0 2 50"), Call("msgset 0 0660 1000")]);
}

#[test]
fn removing_a_queue_with_messages_and_sleepers() {
    let sleepers = [Woken("msgrcv 0 7 100"), Woken("msgsnd 0 3 50")];
    whole_or_not_at_all(&[QUEUE, FILL, sleepers[0], sleepers[1], Call("msgrm 0")]);
}

#[test]
fn falling_asleep_in_a_receive() {
    leaves_no_trace(&[QUEUE, Sleeper("msgrcv 0 7 100"), FallsAsleep("msgrcv 0 0 100")]);
}

#[test]
fn falling_asleep_in_a_send() {
    leaves_no_trace(&[QUEUE, FILL, FallsAsleep("msgsnd 0 3 50")]);
}

#[test]
fn waking_with_a_message() {
    leaves_no_trace(&[QUEUE, Asleep("msgrcv 0 0 100"), Given("msgsnd 0 1 64")]);
}

#[test]
fn waking_in_a_removed_queue() {
    leaves_no_trace(&[QUEUE, Asleep("msgrcv 0 0 100"), Given("msgrm 0")]);
}

#[test]
fn withdrawing_from_a_queue_after_a_signal() {
    let neighbour = Sleeper("msgrcv 0 7 100");
    leaves_no_trace(&[QUEUE, neighbour, Asleep("msgrcv 0 0 100"), neighbour, Interrupt]);
}

//! Shared memory.

use super::{leaves_no_trace, whole_or_not_at_all};
use crate::rig::Step;
use crate::rig::Step::*;

const SEGMENT: Step = Victim("shmget 1 4096 IPC_CREAT");
const LARGE: Step = Victim("shmget 1 1000000 IPC_CREAT");
const ATTACH: Step = Victim("shmat 0");
/// A file that has been attached twice is not kept for another segment.
const USED_TWICE: [Step; 6] =
    [LARGE, ATTACH, Victim("poke 7"), Victim("shmdt"), ATTACH, Victim("shmdt")];

#[test]
fn creating_a_segment() {
    whole_or_not_at_all(&[SEGMENT, Call("shmget 2 10000 IPC_CREAT")]);
}

#[test]
fn the_first_attachment() {
    whole_or_not_at_all(&[SEGMENT, Call("shmat 0")]);
}

#[test]
fn one_attachment_among_others() {
    leaves_no_trace(&[SEGMENT, Holder("shmat 0"), Holder("poke 7"), ATTACH, Call("shmat 0")]);
}

#[test]
fn detaching() {
    leaves_no_trace(&[SEGMENT, Holder("shmat 0"), ATTACH, Victim("poke 7"), Call("shmdt")]);
}

#[test]
fn unmapping() {
    leaves_no_trace(&[SEGMENT, ATTACH, Victim("poke 7"), Call("munmap")]);
}

#[test]
fn the_last_detachment_from_a_removed_segment() {
    leaves_no_trace(&[SEGMENT, ATTACH, Given("shmrm 0"), Call("shmdt")]);
}

#[test]
fn destroying_a_removed_segment_whose_last_user_died() {
    let (attach, remove) = (Holder("shmat 0"), Given("shmrm 0"));
    leaves_no_trace(&[SEGMENT, attach, remove, HolderDies, Call("shmget 1 0")]);
}

#[test]
fn forking_with_attachments() {
    let second = [Victim("shmget 2 4096 IPC_CREAT"), Victim("shmat 1")];
    whole_or_not_at_all(&[SEGMENT, ATTACH, second[0], second[1], Call("beget")]);
}

#[test]
fn taking_a_spare_file() {
    let used = [SEGMENT, ATTACH, Victim("poke 7"), Victim("shmdt"), Victim("shmrm 0")];
    whole_or_not_at_all(&[&used[..], &[Call("shmget 2 4096 IPC_CREAT")]].concat());
}

#[test]
fn attaching_a_spare_file() {
    let used = [SEGMENT, ATTACH, Victim("poke 7"), Victim("shmdt"), Victim("shmrm 0")];
    whole_or_not_at_all(
        &[&used[..], &[Victim("shmget 2 4096 IPC_CREAT"), Call("shmat 1")]].concat(),
    );
}

#[test]
fn deleting_a_file_with_its_segment() {
    whole_or_not_at_all(&[&USED_TWICE[..], &[Call("shmrm 0")]].concat());
}

#[test]
fn erasing_a_file_for_the_next_segment() {
    whole_or_not_at_all(&[LARGE, ATTACH, Victim("poke 7"), Victim("shmdt"), Call("shmrm 0")]);
}

#[test]
fn leaving_a_file_for_another_to_delete() {
    whole_or_not_at_all(
        &[&USED_TWICE[..], &[Victim("deny FAIL SYS_unlinkat"), Call("shmrm 0")]].concat(),
    );
}

#[test]
fn clearing_up_after_a_dead_holder() {
    leaves_no_trace(&[LARGE, ATTACH, Holder("shmat 0"), HolderDies, Call("shmat 0")]);
}

#[test]
fn changing_a_segments_mode() {
    whole_or_not_at_all(&[SEGMENT, Call("shmset 0 0640")]);
}

#[test]
fn locking_a_segment() {
    whole_or_not_at_all(&[SEGMENT, Call("shmlock 0")]);
}

#[test]
fn removing_a_segment() {
    whole_or_not_at_all(&[SEGMENT, Call("shmrm 0")]);
}

#[test]
fn removing_an_attached_segment() {
    whole_or_not_at_all(&[SEGMENT, Holder("shmat 0"), Call("shmrm 0")]);
}

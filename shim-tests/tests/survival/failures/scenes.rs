//! Every call, with the sleepers that it serves, and as a sleeper that is being served.

use super::trial::{Arrival, Scene};
use crate::rig::Step;
use crate::rig::Step::*;

const QUEUE: Step = Given("msgget 1 IPC_CREAT");
const FULL: Step = Given("repeat 2 msgsnd 0 # 8192");
/// Behind an older message, each pair of these leaves a gap.
const PUT: Step = Given("msgsnd 0 2 1000");
const TAKE: Step = Given("msgrcv 0 2 1000");
/// Wide enough that an operation on all of it overflows the inline journal.
const SET: Step = Given("semget 1 40 IPC_CREAT");
const SEGMENT: Step = Given("shmget 1 8192 IPC_CREAT");

macro_rules! scenes {
    ($($name:ident: $script:expr $(, then $waking:expr)?;)*) => {$(
        #[test]
        fn $name() {
            Scene { script: &$script, waking: &[$($waking)?] }.happens_once_or_not_at_all(Arrival::USUAL);
        }
    )*};
}

scenes! {
    creating_a_queue: [Call("msgget 1 IPC_CREAT")];
    finding_a_key: [QUEUE, Call("msgget 1")];
    a_send_that_grows_the_ring: [QUEUE, Given("msgsnd 0 1 20"), Call("msgsnd 0 2 8000")];
    a_receive_that_compacts_the_rings: [
        QUEUE, Given("msgsnd 0 1 8"), PUT, TAKE, PUT, TAKE, PUT, TAKE, PUT, TAKE, PUT,
        Call("msgrcv 0 2 1000"),
    ];
    a_receive_that_frees_a_large_ring: [
        Given("sysctl msgmax 200000"), Given("sysctl msgmnb 200000"), QUEUE,
        Given("msgsnd 0 1 200000"), Call("msgrcv 0 0 8 MSG_NOERROR"),
    ];
    a_send_to_a_sleeper: [
        QUEUE, Sleeper("msgrcv 0 7 100"), Woken("msgrcv 0 1 8192"), Call("msgsnd 0 1 8000"),
    ];
    a_send_past_a_dead_sleeper: [
        QUEUE, DeadSleeper("msgrcv 0 1 100"), Woken("msgrcv 0 1 100"), Call("msgsnd 0 1 64"),
    ];
    a_send_that_sleeps: [QUEUE, FULL, Call("msgsnd 0 3 8000")], then "msgrcv 0 0 8192";
    a_receive_that_builds_the_type_index: [
        QUEUE, Given("repeat 40 msgsnd 0 # 8"), Call("msgrcv 0 40 100"),
    ];
    a_receive_that_wakes_a_sender: [QUEUE, FULL, Woken("msgsnd 0 3 50"), Call("msgrcv 0 0 8192")];
    a_receive_that_sleeps: [QUEUE, Call("msgrcv 0 0 8192")], then "msgsnd 0 1 8000";
    enlarging_a_queue_for_a_sender: [
        QUEUE, Given("msgset 0 0666 10"), Woken("msgsnd 0 2 50"), Call("msgset 0 0660 1000"),
    ];
    reading_a_queues_status: [QUEUE, FULL, Call("msgstat 0")];
    removing_a_queue_with_sleepers: [
        QUEUE, FULL, Woken("msgrcv 0 7 100"), Woken("msgsnd 0 3 50"), Call("msgrm 0"),
    ];

    creating_a_large_set: [Call("semget 1 9000 IPC_CREAT")];
    a_long_array_with_undo: [SET, Call("semspan 0 40 2 SEM_UNDO")];
    a_post_that_serves_a_chain_of_sleepers: [
        SET,
        Woken("semop 0  1 -1 0  2 1 SEM_UNDO"),
        Woken("semop 0  0 -1 0  1 1 0"),
        Call("semop 0  0 1 0"),
    ];
    a_wait_that_is_served: [
        SET, Call("semop 0  0 -1 SEM_UNDO  1 1 0")
    ], then "semop 0  0 2 0";
    a_timed_wait_beside_an_undo_holder: [
        SET, Holder("semop 0  0 1 SEM_UNDO"), Call("semtimedop 0 0 -3 200000")
    ], then "semop 0  0 6 0";
    reading_a_value_after_a_holder_died: [
        SET, Holder("semspan 0 3 2 SEM_UNDO"), HolderDies, Call("getval 0 0"),
    ];
    setval_with_a_holder_and_a_sleeper: [
        SET, Holder("semop 0  0 1 SEM_UNDO"), Woken("semop 0  0 -3 0"), Call("setval 0 0 9"),
    ];
    setall_with_a_holder_and_a_sleeper: [
        SET, Holder("semspan 0 40 1 SEM_UNDO"), Woken("semop 0  21 -3 0"), Call("setall 0 9"),
    ];
    changing_a_sets_mode: [SET, Call("semset 0 0640")];
    removing_a_set_with_undo_and_sleepers: [
        SET, Holder("semop 0  0 1 SEM_UNDO"), Woken("semop 0  0 0 0"), Call("semrm 0"),
    ];

    creating_a_segment: [Call("shmget 1 10000 IPC_CREAT")];
    the_first_attachment: [SEGMENT, Call("shmat 0")];
    an_attachment_beside_a_living_one: [SEGMENT, Holder("shmat 0"), Call("shmat 0")];
    the_last_detachment: [SEGMENT, Victim("shmat 0"), Given("shmrm 0"), Call("shmdt")];
    unmapping_part_of_an_attachment: [SEGMENT, Victim("shmat 0"), Call("munmap")];
    forking_with_an_attachment: [SEGMENT, Victim("shmat 0"), Call("beget")];
    reusing_the_file_of_a_removed_segment: [
        SEGMENT, Given("shmat 0"), Given("poke 7"), Given("shmdt"), Given("shmrm 0"),
        Given("shmget 2 8192 IPC_CREAT"), Call("shmat 1"),
    ];
    locking_a_segment: [SEGMENT, Call("shmlock 0")];
    removing_a_segment_whose_user_died: [SEGMENT, Holder("shmat 0"), HolderDies, Call("shmrm 0")];
    removing_an_attached_segment: [SEGMENT, Holder("shmat 0"), Call("shmrm 0")];

    writing_a_limit: [Call("sysctl msgmnb 40000")];
}

#[test]
fn creating_the_namespace() {
    let scene = Scene { script: &[Call("msgget 1 IPC_CREAT")], waking: &[] };
    scene.happens_once_or_not_at_all(&[Arrival::Founder]);
}

#[test]
fn a_first_call_that_adds_thread_slots() {
    let script = [&[QUEUE], &[Sleeper("msgrcv 0 9 8"); 5][..], &[Call("msgsnd 0 1 8")]].concat();
    Scene { script: &script, waking: &[] }.happens_once_or_not_at_all(&[Arrival::FirstCall]);
}

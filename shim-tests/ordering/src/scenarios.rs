//! Pairs of calls that race. Each returns how many executions it took.

use crate::actor::Actor;
use crate::model::explore;
use crate::model::time::{Nanoseconds, pass};
use crate::policy::GRACE;
use crate::{Errno, Id};
use libc::IPC_NOWAIT;

pub type Scenario = fn([Actor; 2], usize) -> u64;

/// Each with as many preemptions as can be explored in full within seconds.
pub const ALL: [(&str, Scenario, usize); 7] = [
    ("lock", two_posts_both_count, 2),
    ("ring", messages_arrive_whole_and_in_order, 2),
    ("receiver", a_sleeping_receiver_is_woken::<0>, 2),
    // By then a receiver that is not asleep is handed the message too.
    ("late sender", a_sleeping_receiver_is_woken::<{ 2 * GRACE }>, 2),
    ("sender", a_sleeping_sender_is_woken, 2),
    ("semaphore", a_sleeping_semop_is_woken, 1),
    ("time-out", a_post_is_taken_or_stays, 1),
];

type Work<R> = Box<dyn FnOnce() -> R>;

/// A queue whose ring exists. Outside an execution a long wait is interrupted, and leaves an entry.
fn used_queue(receiver: Actor, room: u64) -> Id {
    let queue = receiver.new_queue(room);
    receiver.send(queue, 9).unwrap();
    assert_eq!(receiver.receive(queue, 0), Ok(9));
    assert_eq!(receiver.receive(queue, 0), Err(Errno::INTR));
    queue
}

fn used_semaphore(sleeper: Actor) -> Id {
    let set = sleeper.new_semaphore();
    assert_eq!(sleeper.change(set, -1, None), Err(Errno::INTR));
    set
}

fn two_posts_both_count(actors @ [first, _]: [Actor; 2], preemptions: usize) -> u64 {
    let set = first.new_semaphore();
    let post = move |actor: Actor| Box::new(move || actor.change(set, 1, None).unwrap()) as Work<_>;
    explore(preemptions, move || actors.map(post), move |_| assert_eq!(first.value(set), 2))
}

fn messages_arrive_whole_and_in_order([sender, receiver]: [Actor; 2], preemptions: usize) -> u64 {
    let queue = used_queue(receiver, 2);
    let drain = move || Vec::from_iter((0..2).flat_map(|_| receiver.receive(queue, IPC_NOWAIT)));
    let send = move || {
        (1..=2).for_each(|number| sender.send(queue, number).unwrap());
        Vec::new()
    };
    explore(
        preemptions,
        move || [Box::new(drain) as Work<_>, Box::new(send)],
        move |[early, _]| assert_eq!([early, drain()].concat(), [1, 2]),
    )
}

fn a_sleeping_receiver_is_woken<const DELAY: Nanoseconds>(
    [sender, receiver]: [Actor; 2],
    preemptions: usize,
) -> u64 {
    let queue = used_queue(receiver, 1);
    let receive = move || assert_eq!(receiver.receive(queue, 0), Ok(1));
    let send = move || {
        pass(DELAY);
        sender.send(queue, 1).unwrap();
    };
    explore(
        preemptions,
        move || [Box::new(receive) as Work<_>, Box::new(send)],
        move |_| assert_eq!(receiver.receive(queue, IPC_NOWAIT), Err(Errno::NOMSG)),
    )
}

fn a_sleeping_sender_is_woken([sender, receiver]: [Actor; 2], preemptions: usize) -> u64 {
    let queue = used_queue(receiver, 1);
    sender.send(queue, 1).unwrap();
    assert_eq!(sender.send(queue, 2), Err(Errno::INTR));
    let receive = move || assert_eq!(receiver.receive(queue, IPC_NOWAIT), Ok(1));
    explore(
        preemptions,
        move || [Box::new(move || sender.send(queue, 2).unwrap()) as Work<_>, Box::new(receive)],
        move |_| assert_eq!(receiver.receive(queue, IPC_NOWAIT), Ok(2)),
    )
}

fn a_sleeping_semop_is_woken([poster, taker]: [Actor; 2], preemptions: usize) -> u64 {
    let set = used_semaphore(taker);
    let change = move |(actor, op): (Actor, _)| {
        Box::new(move || actor.change(set, op, None).unwrap()) as Work<_>
    };
    explore(
        preemptions,
        move || [(taker, -1), (poster, 1)].map(change),
        move |_| assert_eq!(taker.value(set), 0),
    )
}

fn a_post_is_taken_or_stays([poster, taker]: [Actor; 2], preemptions: usize) -> u64 {
    let set = used_semaphore(taker);
    let change = move |(actor, op): (Actor, _)| {
        Box::new(move || actor.change(set, op, Some(1500))) as Work<_>
    };
    explore(
        preemptions,
        move || [(taker, -1), (poster, 1)].map(change),
        move |[taken, posted]| {
            assert!(matches!((taken, posted), (Ok(()) | Err(Errno::AGAIN), Ok(()))));
            assert_eq!(taker.value(set), i32::from(taken.is_err()));
        },
    )
}

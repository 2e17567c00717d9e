//! Calls on semaphore sets.

use libc::{
    GETALL, GETNCNT, GETPID, GETVAL, GETZCNT, IPC_NOWAIT, SEM_INFO, SEM_UNDO, SETALL, SETVAL,
};
use proptest::collection::vec;
use proptest::prelude::*;

use super::common::{control, flag, get, inspect, pick, pointer, remove, set};
use crate::model::FOLDED_MEMBERS;
use crate::protocol::{Call, Data, Kind, Operation, Pointer, Via};

const UNKNOWN_FLAG: i32 = 1 << 3;

pub fn calls() -> impl Strategy<Value = Call> {
    let info = size_of::<libc::seminfo>();
    let usual = [(30, 1), (30, 2), (20, 3), (8, 5), (6, 0), (3, 9), (3, 300)];
    let size = pick(&[&usual[..], &[(1, 32_000), (1, 32_001), (1, -1)]].concat());
    prop_oneof![
        3 => get(Kind::Sem, size, Just(0)),
        58 => operate(),
        22 => control(Kind::Sem, member(), query()),
        7 => control(Kind::Sem, member(), assignment()),
        8 => inspect(Kind::Sem, info, (SEM_INFO, info)),
        1 => set(Kind::Sem, Just(0)),
        1 => Just(remove(Kind::Sem)),
    ]
}

/// Takers have undo and most posters have none, so a taker's death has something to give back.
pub fn lock_operations() -> impl Strategy<Value = Call> {
    let choices =
        [(3, (1, 0)), (1, (1, SEM_UNDO)), (4, (-1, SEM_UNDO)), (4, (-1, SEM_UNDO | IPC_NOWAIT))];
    pick(&choices).prop_map(|(change, flags)| {
        let operations = vec![Operation { member: 0, change, flags: flags as i16 }];
        Call::Operate { id: 0, operations, count: 1, pointer: Pointer::Good, via: Via::Semop }
    })
}

fn member() -> impl Strategy<Value = i32> {
    let unfolded = [FOLDED_MEMBERS as i32, 299, 300, -1].map(|member| (1, member));
    pick(&[&[(120, 0), (80, 1), (40, 2), (10, 4)], &unfolded[..]].concat())
}

fn query() -> impl Strategy<Value = (i32, Data)> {
    let of_one = [GETVAL, GETPID, GETNCNT, GETZCNT].map(|command| (1, (command, Data::Value(0))));
    pick(&[&of_one[..], &[(2, (GETALL, Data::Room(0)))]].concat())
}

fn assignment() -> impl Strategy<Value = (i32, Data)> {
    let value = || pick(&[(25, 0), (15, 1), (8, 2), (4, 5), (2, 32_767), (1, 32_768), (1, -1)]);
    prop_oneof![
        value().prop_map(|value| (SETVAL, Data::Value(value))),
        vec(value().prop_map(|value| value as u16), 1..4)
            .prop_map(|values| (SETALL, Data::Values { values, count: 0 })),
    ]
}

fn operation() -> impl Strategy<Value = Operation> {
    let usual = [(60, 1), (70, -1), (25, 0), (10, 2), (15, -2), (2, 5), (5, -5)];
    let extreme = [i16::MAX, -i16::MAX, i16::MIN, 20_000, -20_000].map(|change| (1, change));
    let flags = (flag(70, IPC_NOWAIT), flag(35, SEM_UNDO), flag(2, UNKNOWN_FLAG));
    (member(), pick(&[&usual[..], &extreme].concat()), flags).prop_map(|(member, change, flags)| {
        Operation { member: member as u16, change, flags: (flags.0 | flags.1 | flags.2) as i16 }
    })
}

fn operate() -> impl Strategy<Value = Call> {
    let operations = prop_oneof![3 => vec(operation(), 1), 2 => vec(operation(), 2..5)];
    let repeats = [0, 64, 65, 500, 501, 100_000].map(|count| (1, Some(count)));
    let count = pick(&[&[(250, None)], &repeats[..]].concat());
    let invalid = [(-1, 0), (0, -1), (0, 1_000_000_000)].map(|(s, ns)| (1, Via::Timeout(s, ns)));
    let valid = [
        (150, Via::Semop),
        (30, Via::Timeout(3600, 0)),
        (10, Via::Timeout(i64::MAX, 999_999_999)),
        (10, Via::NullTimeout),
        (6, Via::Timeout(0, 0)),
        (1, Via::Timeout(0, 100_000)),
        (2, Via::Thread),
        (1, Via::InaccessibleTimeout),
    ];
    let via = pick(&[&valid[..], &invalid].concat());
    (operations, count, pointer(), via).prop_map(|(mut operations, count, pointer, via)| {
        if via == Via::Thread {
            // The tester watches only an agent's main thread.
            operations.iter_mut().for_each(|operation| operation.flags |= IPC_NOWAIT as i16);
        }
        Call::Operate { id: 0, count: count.unwrap_or(operations.len()), operations, pointer, via }
    })
}

//! Calls on message queues.

use libc::{IPC_NOWAIT, MSG_COPY, MSG_EXCEPT, MSG_INFO, MSG_NOERROR};
use proptest::prelude::*;

use super::common::{flag, get, inspect, pick, pointer, remove, set};
use crate::protocol::{Call, Kind};

const UNKNOWN_FLAG: i32 = 1 << 20;

pub fn calls() -> impl Strategy<Value = Call> {
    let info = size_of::<libc::msginfo>();
    prop_oneof![
        3 => get(Kind::Msg, Just(0), flag(3, UNKNOWN_FLAG)),
        42 => send(),
        38 => receive(),
        13 => inspect(Kind::Msg, info, (MSG_INFO, info)),
        3 => set(Kind::Msg, qbytes()),
        1 => Just(remove(Kind::Msg)),
    ]
}

fn qbytes() -> impl Strategy<Value = u64> {
    let beyond_an_int = [1 << 31, (1 << 32) + 100, u64::MAX].map(|qbytes| (1, qbytes));
    let small = [(9, 16_384), (6, 200), (6, 40), (6, 3), (2, 1), (1, 0), (2, 16_385), (1, 100_000)];
    pick(&[&small[..], &beyond_an_int].concat())
}

fn send() -> impl Strategy<Value = Call> {
    let invalid = [(1, 0), (1, -1), (1, i64::MIN)];
    let valid = [(40, 1), (30, 2), (20, 3), (10, 4), (4, 65), (3, (1 << 32) + 1), (3, i64::MAX)];
    let mtype = pick(&[&valid[..], &invalid].concat());
    let size = prop_oneof![
        16 => 0..40usize,
        2 => 40..600usize,
        1 => 600..9000usize,
        1 => pick(&[(8, 8192), (2, 8193), (2, 16_384), (1, 20_000), (1, 1 << 40), (1, usize::MAX)]),
    ];
    let flags = (flag(88, IPC_NOWAIT), flag(3, UNKNOWN_FLAG | MSG_NOERROR));
    (mtype, size, any::<u8>(), flags, pointer()).prop_map(|(mtype, size, fill, flags, pointer)| {
        Call::Send { id: 0, mtype, size, fill, flags: flags.0 | flags.1, pointer }
    })
}

fn receive() -> impl Strategy<Value = Call> {
    let usual = [(30, 0), (12, 1), (12, 2), (8, 3), (4, 4), (4, -1), (8, -2), (8, -4)];
    let far = [9, 65, -65, (1 << 32) + 1, i64::MAX, -i64::MAX, i64::MIN].map(|mtype| (2, mtype));
    let mtype = pick(&[&usual[..], &far].concat());
    let extreme = [1 << 40, isize::MAX as usize, usize::MAX].map(|size| (1, size));
    let usual = [(60, 64), (40, 600), (20, 8192), (5, 20_000), (15, 16), (5, 1), (5, 0)];
    let size = pick(&[&usual[..], &extreme].concat());
    let flags = (
        flag(85, IPC_NOWAIT),
        flag(30, MSG_NOERROR),
        flag(15, MSG_EXCEPT),
        flag(8, MSG_COPY),
        flag(3, UNKNOWN_FLAG),
    );
    let flags = flags.prop_map(|(a, b, c, d, e)| a | b | c | d | e);
    (mtype, size, flags, pointer()).prop_map(|(mtype, size, flags, pointer)| Call::Receive {
        id: 0,
        mtype,
        size,
        flags,
        pointer,
    })
}

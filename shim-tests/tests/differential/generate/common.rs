//! The arguments and calls that the three mechanisms share.

use std::fmt::Debug;

use libc::{IPC_CREAT, IPC_EXCL, IPC_INFO, IPC_PRIVATE, IPC_RMID, IPC_SET, IPC_STAT};
use proptest::prelude::*;
use shim_tests::is_root;

use super::{Step, Target};
use crate::names::{CAP_IPC_LOCK, CAP_IPC_OWNER, CAP_SYS_ADMIN, CAP_SYS_RESOURCE, index_commands};
use crate::protocol::{Call, Data, Identity, Kind, Pointer};

/// One of some weighted values. It is much cheaper than `prop_oneof!`, and shrinks to the first.
pub fn pick<T: Clone + Debug>(choices: &[(usize, T)]) -> impl Strategy<Value = T> + use<T> {
    let repeated = choices.iter().flat_map(|(weight, value)| vec![value.clone(); *weight]);
    let values: Vec<_> = repeated.collect();
    (0..values.len()).prop_map(move |position| values[position].clone())
}

/// A flag that is set so many times in a hundred.
pub fn flag(percent: usize, bit: i32) -> impl Strategy<Value = i32> {
    pick(&[(100 - percent, 0), (percent, bit)])
}

pub fn aimed(calls: impl Strategy<Value = Call> + 'static) -> BoxedStrategy<Step> {
    use Target::{Live, Number, Removed, SleptOn, WrongSequence};
    let targets = pick(&[
        (60, Live(0)),
        (25, Live(1)),
        (10, Live(2)),
        (3, Live(7)),
        (3, Live(30)),
        (45, SleptOn(0)),
        (20, SleptOn(1)),
        (10, SleptOn(2)),
        (4, Removed(0)),
        (2, Removed(3)),
        (2, WrongSequence(0)),
        (1, Number(1)),
        (1, Number(-1)),
        (1, Number(i32::MAX)),
        (1, Number(i32::MIN)),
    ]);
    (calls, targets).prop_map(|(call, target)| Step::Call(call, target)).boxed()
}

pub fn pointer() -> impl Strategy<Value = Pointer> {
    use Pointer::{AtEdge, Good, Inaccessible, Null, PastEdge, ReadOnly, Unaligned};
    let bad = [Null, Inaccessible, PastEdge, ReadOnly].map(|pointer| (1, pointer));
    pick(&[&[(70, Good), (10, Unaligned), (20, AtEdge)], &bad[..]].concat())
}

fn mode() -> impl Strategy<Value = i32> {
    let partial = [0o600, 0o660, 0o644, 0o622, 0o060, 0o006, 0o400, 0o200, 0o240, 0o111, 0];
    pick(&[&[(12, 0o666), (6, 0o777)], &partial.map(|mode| (1, mode))[..]].concat())
}

/// A user namespace has only root.
fn id_among(others: [u32; 3]) -> impl Strategy<Value = u32> {
    let weight = usize::from(is_root());
    pick(&[(1, 0), (2 * weight, others[0]), (weight, others[1]), (weight, others[2])])
}

fn uid() -> impl Strategy<Value = u32> {
    id_among([1000, 1001, 70_000])
}

fn gid() -> impl Strategy<Value = u32> {
    id_among([100, 101, 70_001])
}

pub fn identity() -> impl Strategy<Value = Identity> {
    let capabilities = (
        flag(30, CAP_IPC_OWNER),
        flag(30, CAP_SYS_ADMIN),
        flag(30, CAP_SYS_RESOURCE),
        flag(30, CAP_IPC_LOCK),
    );
    (uid(), gid(), prop::collection::vec(gid(), 0..3), capabilities).prop_map(
        |(uid, gid, groups, (owner, admin, resource, lock))| Identity {
            uid,
            gid,
            groups: is_root().then_some(groups),
            capabilities: (owner | admin | resource | lock) as u64,
        },
    )
}

pub fn get(
    kind: Kind,
    size: impl Strategy<Value = i64>,
    more_flags: impl Strategy<Value = i32>,
) -> impl Strategy<Value = Call> {
    let key = pick(&[(3, IPC_PRIVATE), (4, 1), (3, 2), (2, 3), (1, -1), (1, i32::MIN)]);
    let flags = (flag(70, IPC_CREAT), flag(20, IPC_EXCL), mode(), more_flags);
    (key, size, flags).prop_map(move |(key, size, (create, exclusive, mode, more))| Call::Get {
        kind,
        key,
        size,
        flags: create | exclusive | mode | more,
    })
}

pub fn control(
    kind: Kind,
    member: impl Strategy<Value = i32>,
    command_and_data: impl Strategy<Value = (i32, Data)>,
) -> impl Strategy<Value = Call> {
    (member, command_and_data, pointer()).prop_map(move |(member, (command, data), pointer)| {
        let pointer = if matches!(data, Data::Value(_)) { Pointer::Good } else { pointer };
        Call::Control { kind, id: 0, member, command, data, pointer }
    })
}

pub fn remove(kind: Kind) -> Call {
    let (data, pointer) = (Data::Value(0), Pointer::Good);
    Call::Control { kind, id: 0, member: 0, command: IPC_RMID, data, pointer }
}

/// The commands that only look, and some that do not exist. Each size is that of what it fills.
pub fn inspect(kind: Kind, limits: usize, usage: (i32, usize)) -> impl Strategy<Value = Call> {
    const IPC_64: i32 = 0x100;
    let status = || Data::Room(kind.status_bytes());
    let [by_index, by_index_unchecked] = index_commands(kind);
    let commands = pick(&[
        (40, (IPC_STAT, status())),
        (8, (by_index, status())),
        (8, (by_index_unchecked, status())),
        (4, (IPC_INFO, Data::Room(limits))),
        (8, (usage.0, Data::Room(usage.1))),
        (1, (99, status())),
        (1, (-1, status())),
        (1, (IPC_STAT | IPC_64, status())),
    ]);
    control(kind, Just(0), commands)
}

pub fn set(kind: Kind, qbytes: impl Strategy<Value = u64>) -> impl Strategy<Value = Call> {
    let invalid = || pick(&[(30, 0), (1, u32::MAX)]);
    let settings = (uid(), invalid(), gid(), invalid(), mode(), flag(10, !0o777), qbytes);
    let command = settings.prop_map(|(uid, bad_uid, gid, bad_gid, mode, high_bits, qbytes)| {
        let (uid, gid, mode) = (uid | bad_uid, gid | bad_gid, (mode | high_bits) as u32);
        (IPC_SET, Data::Settings { uid, gid, mode, qbytes })
    });
    control(kind, Just(0), command)
}

pub fn churn() -> impl Strategy<Value = Call> {
    let kind = pick(&[(3, Kind::Msg), (2, Kind::Sem), (1, Kind::Shm)]);
    (kind, pick(&[(5, true), (4, false)]), 0..400).prop_map(|(kind, creates, key)| {
        if creates {
            Call::Get { kind, key, size: 1, flags: IPC_CREAT | 0o666 }
        } else {
            remove(kind)
        }
    })
}

//! Calls on shared memory, and uses of what they map.

use std::fs;

use libc::{
    SHM_EXEC, SHM_HUGETLB, SHM_LOCK, SHM_NORESERVE, SHM_RDONLY, SHM_REMAP, SHM_RND, SHM_UNLOCK,
};
use proptest::prelude::*;
use rustix::fs::statfs;
use rustix::fs::{StatVfsMountFlags, statvfs};
use shim_tests::is_root;

use super::common::{control, flag, get, inspect, pick, remove, set};
use crate::names::SHM_INFO;
use crate::protocol::{Base, Call, Data, Kind, Place};

/// The sizes of `struct shminfo` and `struct shm_info`, which the libc crate lacks.
const LIMITS_BYTES: usize = 72;
const USAGE_BYTES: usize = 48;
const UNKNOWN_FLAG: i32 = 1 << 20;

pub fn calls() -> impl Strategy<Value = Call> {
    // The shim refuses to lock a segment on a disk, where the kernel has none.
    let is_memory = statfs("/dev/shm").is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC);
    let pinning = if is_memory { SHM_LOCK } else { SHM_UNLOCK };
    let lock = pick(&[(1, (pinning, Data::Value(0))), (1, (SHM_UNLOCK, Data::Value(0)))]);
    let inside = || slot(&[(6, 0), (2, 1), (2, 4095), (2, 4096), (1, 8192), (1, 16_384)]);
    let cover = pick(&[(3, false), (1, true)]);
    prop_oneof![
        8 => get(Kind::Shm, size(), get_flags()),
        17 => attach(),
        13 => slot(&[(20, 0), (1, 1), (1, 4096)]).prop_map(|place| Call::Detach { place }),
        4 => (slot(&[(1, 0)]), cover)
            .prop_map(|(place, cover)| Call::Unmap { place, size: 0, cover }),
        6 => inside().prop_map(|place| Call::Peek { place }),
        6 => (inside(), 1..=u8::MAX).prop_map(|(place, byte)| Call::Poke { place, byte }),
        35 => inspect(Kind::Shm, LIMITS_BYTES, (SHM_INFO, USAGE_BYTES)),
        3 => set(Kind::Shm, Just(0)),
        4 => control(Kind::Shm, Just(0), lock),
        4 => Just(remove(Kind::Shm)),
    ]
}

fn size() -> impl Strategy<Value = i64> {
    let usual = [(20, 4096), (10, 1), (10, 100), (10, 4097), (10, 16_384), (6, 0), (2, 1 << 28)];
    // More than any memory, more than any file, the default shmmax, and more than that.
    let extreme = [1 << 62, i64::MIN, -1 - (1 << 24), -1].map(|size| (1, size));
    pick(&[&usual[..], &extreme].concat())
}

/// Huge pages come from a pool that the machine shares, so they are asked for only if it is empty.
/// The right to them depends on the group outside any user namespace, which the shim cannot see.
fn get_flags() -> impl Strategy<Value = i32> {
    let is_zero = |name| fs::read(format!("/proc/sys/vm/{name}")).is_ok_and(|text| text == b"0\n");
    let huge =
        usize::from(is_root() && is_zero("nr_hugepages") && is_zero("nr_overcommit_hugepages"));
    pick(&[(30, 0), (6, SHM_NORESERVE), (huge, SHM_HUGETLB), (1, UNKNOWN_FLAG)])
}

fn slot(offsets: &[(usize, usize)]) -> impl Strategy<Value = Place> + use<> {
    (0..4usize, pick(offsets)).prop_map(|(slot, offset)| Place { base: Base::Slot(slot), offset })
}

fn attach() -> impl Strategy<Value = Call> {
    let anywhere = Place { base: Base::Null, offset: 0 };
    let place = prop_oneof![Just(anywhere), slot(&[(4, 0), (1, 123)])];
    // The shim's segments are files, which cannot be executed if their file system forbids it.
    let noexec = statvfs("/dev/shm").is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC));
    let flags = (
        flag(25, SHM_RDONLY),
        flag(25, SHM_RND),
        flag(20, SHM_REMAP),
        flag(if noexec { 0 } else { 10 }, SHM_EXEC),
        flag(3, UNKNOWN_FLAG),
    );
    (place, flags).prop_map(|(place, (a, b, c, d, e))| Call::Attach {
        id: 0,
        place,
        flags: a | b | c | d | e,
    })
}

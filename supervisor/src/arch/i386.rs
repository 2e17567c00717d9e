//! 32-bit x86, as an x86-64 kernel serves it.

use std::mem::offset_of;

use nix::Result;
use nix::errno::Errno;
use syscalls::x86::Sysno;
use sysvshim_core::sys::abi::{IpcPerm, MsqidDs, SemidDs, ShmidDs};

use super::Abi;
use crate::call::Limit::*;
use crate::call::Syscall::*;
use crate::call::{Call, Kind, Kind::*};
use crate::layout::Field::{self, *};
use crate::layout::{Dialect, Layout, Structure};
use crate::memory::Memory;

/// Set in a command that comes through `ipc()`, to ask for today's structures.
const IPC_64: u64 = 0x100;

pub static ABI: Abi = Abi {
    audit: 0x4000_0003,
    numbers: &[&[
        (Sysno::ipc as i64, Multiplexer),
        (Sysno::msgget as i64, Ipc(Msgget)),
        (Sysno::msgsnd as i64, Ipc(Msgsnd)),
        (Sysno::msgrcv as i64, Ipc(Msgrcv)),
        (Sysno::msgctl as i64, Ipc(Msgctl)),
        (Sysno::semget as i64, Ipc(Semget)),
        (Sysno::semtimedop_time64 as i64, Ipc(Semtimedop)),
        (Sysno::semctl as i64, Ipc(Semctl)),
        (Sysno::shmget as i64, Ipc(Shmget)),
        (Sysno::shmat as i64, Ipc(Shmat)),
        (Sysno::shmdt as i64, Ipc(Shmdt)),
        (Sysno::shmctl as i64, Ipc(Shmctl)),
        (Sysno::mmap2 as i64, Mmap),
        (Sysno::mmap as i64, IndirectMmap),
        (Sysno::munmap as i64, Munmap),
        (Sysno::mremap as i64, Mremap),
        (Sysno::clone as i64, Clone),
        (Sysno::clone3 as i64, Clone3),
        (Sysno::fork as i64, Fork),
        (Sysno::vfork as i64, Vfork),
        (Sysno::setuid as i64, SetCredentials),
        (Sysno::setuid32 as i64, SetCredentials),
        (Sysno::setgid as i64, SetCredentials),
        (Sysno::setgid32 as i64, SetCredentials),
        (Sysno::setreuid as i64, SetCredentials),
        (Sysno::setreuid32 as i64, SetCredentials),
        (Sysno::setregid as i64, SetCredentials),
        (Sysno::setregid32 as i64, SetCredentials),
        (Sysno::setresuid as i64, SetCredentials),
        (Sysno::setresuid32 as i64, SetCredentials),
        (Sysno::setresgid as i64, SetCredentials),
        (Sysno::setresgid32 as i64, SetCredentials),
        (Sysno::setfsgid as i64, SetCredentials),
        (Sysno::setfsgid32 as i64, SetCredentials),
        (Sysno::setgroups as i64, SetCredentials),
        (Sysno::setgroups32 as i64, SetCredentials),
        (Sysno::capset as i64, SetCredentials),
        (Sysno::setfsuid as i64, SetCredentials),
        (Sysno::setfsuid32 as i64, SetCredentials),
        (Sysno::unshare as i64, Unshare),
        (Sysno::setns as i64, Setns),
        (Sysno::prctl as i64, Prctl),
        (Sysno::open as i64, Open),
        (Sysno::creat as i64, Creat),
        (Sysno::openat as i64, Openat),
        (Sysno::openat2 as i64, Openat2),
        (Sysno::epoll_wait as i64, Wait(Milliseconds(3))),
        (Sysno::epoll_pwait as i64, Wait(Milliseconds(3))),
        (Sysno::epoll_pwait2 as i64, Wait(Timespec { at: 3, has_64_bits: true, fails: false })),
        (Sysno::io_getevents as i64, Wait(Timespec { at: 4, has_64_bits: false, fails: false })),
        (Sysno::rt_sigtimedwait as i64, Wait(Timespec { at: 2, has_64_bits: false, fails: true })),
        (
            Sysno::rt_sigtimedwait_time64 as i64,
            Wait(Timespec { at: 2, has_64_bits: true, fails: true }),
        ),
        (Sysno::accept4 as i64, Wait(Receiving)),
        (Sysno::readv as i64, Wait(Receiving)),
        (Sysno::recvmmsg as i64, Wait(Receiving)),
        (Sysno::recvmmsg_time64 as i64, Wait(Receiving)),
        (Sysno::sendmmsg as i64, Wait(Sending)),
        (Sysno::connect as i64, Wait(Connecting)),
        (Sysno::read as i64, Read),
        (Sysno::write as i64, Write),
        (Sysno::writev as i64, Writev),
        (Sysno::sendto as i64, Sendto),
        (Sysno::sendmsg as i64, Sendmsg),
        (Sysno::recvfrom as i64, Recvfrom),
        (Sysno::recvmsg as i64, Recvmsg),
        (Sysno::sendfile as i64, Sendfile),
        (Sysno::sendfile64 as i64, Sendfile),
        (Sysno::getrandom as i64, Getrandom),
        (Sysno::socketcall as i64, SocketMultiplexer),
        (Sysno::set_robust_list as i64, Dispensable),
        (Sysno::get_robust_list as i64, Dispensable),
        (Sysno::rseq as i64, Dispensable),
        (Sysno::close as i64, Close),
        (Sysno::dup3 as i64, Dup3),
        (Sysno::pread64 as i64, Pread),
        (Sysno::pwrite64 as i64, Pwrite),
        (Sysno::_llseek as i64, Llseek),
        (Sysno::flock as i64, Flock),
        (Sysno::getsockopt as i64, Getsockopt),
        (Sysno::lseek as i64, Lseek),
        (Sysno::memfd_create as i64, MemfdCreate),
        (Sysno::readlinkat as i64, Readlinkat),
        (Sysno::ppoll as i64, Ppoll),
        (Sysno::getppid as i64, Getppid),
    ]],
    multiplexed: &[
        (1, Semop),
        (2, Semget),
        (3, Semctl),
        (4, Semtimedop),
        (11, Msgsnd),
        (12, Msgrcv),
        (13, Msgget),
        (14, Msgctl),
        (21, Shmat),
        (22, Shmdt),
        (23, Shmget),
        (24, Shmctl),
    ],
    socket_calls: &[
        (3, Sysno::connect as i64, 3),
        (5, Sysno::accept4 as i64, 3),
        (9, Sysno::sendto as i64, 4),
        (10, Sysno::recvfrom as i64, 4),
        (11, Sysno::sendto as i64, 6),
        (12, Sysno::recvfrom as i64, 6),
        (16, Sysno::sendmsg as i64, 3),
        (17, Sysno::recvmsg as i64, 3),
        (18, Sysno::accept4 as i64, 4),
        (19, Sysno::recvmmsg as i64, 5),
        (20, Sysno::sendmmsg as i64, 4),
    ],
    word: u32::MAX as u64,
    decode,
};

fn decode(kind: Kind, is_multiplexed: bool, registers: [u64; 6], memory: &Memory) -> Result<Call> {
    let [arguments @ .., _] = registers;
    let mut call = if is_multiplexed {
        demultiplex(kind, registers, memory)?
    } else {
        Call { kind, arguments, dialect: DIRECT, result_at: None }
    };
    let signed = match kind {
        Msgsnd => 2..3,
        Msgrcv => 2..4,
        _ => 0..0,
    };
    call.arguments[signed].iter_mut().for_each(|it| *it = *it as i32 as u64);
    Ok(call)
}

fn demultiplex(kind: Kind, registers: [u64; 6], memory: &Memory) -> Result<Call> {
    let [choice, first, second, third, pointer, fifth] = registers;
    let version = choice >> 16;
    let word = |at| match pointer {
        0 => Err(Errno::EINVAL),
        _ => memory.read_array(pointer + at).map(|it| u32::from_le_bytes(it).into()),
    };
    let arguments = match kind {
        Msgget | Semget | Shmget => [first, second, third, 0, 0],
        Msgsnd | Shmat => [first, pointer, second, third, 0],
        Msgrcv if (first as i32) < 0 || (second as i32) < 0 => return Err(Errno::EINVAL),
        Msgrcv if version == 0 => [first, word(0)?, second, word(4)?, third],
        Msgrcv => [first, pointer, second, fifth, third],
        Semop | Semtimedop => [first, pointer, second, fifth, 0],
        Semctl => [first, second, third & !IPC_64, word(0)?, 0],
        Msgctl | Shmctl => [first, second & !IPC_64, pointer, 0, 0],
        Shmdt => [pointer, 0, 0, 0, 0],
    };
    if kind == Shmat && version == 1 {
        return Err(Errno::EINVAL);
    }
    let command = if kind == Semctl { third } else { second };
    let is_current = matches!(kind, Msgctl | Semctl | Shmctl) && command & IPC_64 != 0;
    let dialect = if is_current { DIRECT } else { OLD };
    Ok(Call { kind, arguments, dialect, result_at: (kind == Shmat).then_some(third) })
}

/// The structures of the direct calls, and of commands with `IPC_64`.
const DIRECT: Dialect = |structure| match structure {
    // The upper half of the nanoseconds is padding.
    Structure::Timeout => Some(&[&[Low(0, 8), Low(8, 4), Gap(4)]]),
    Structure::MessageType => Some(&[&[Signed(0)]]),
    Structure::Queue => Some(QUEUE),
    Structure::Set => Some(SET),
    Structure::Segment => Some(SEGMENT),
    Structure::SegmentLimits => Some(&[SEGMENT_LIMITS, &[Gap(16)]]),
    Structure::SegmentUsage => {
        Some(&[&[Low(0, 4), Low(8, 4), Low(16, 4), Low(24, 4), Low(32, 4), Low(40, 4)]])
    }
    Structure::QueueInfo | Structure::SetInfo => None,
};

/// The structures from before 32-bit uids and 64-bit times.
const OLD: Dialect = |structure| match structure {
    Structure::Timeout => Some(&[&[Signed(0), Signed(8)]]),
    Structure::Queue => Some(OLD_QUEUE),
    Structure::Set => Some(OLD_SET),
    Structure::Segment => Some(OLD_SEGMENT),
    Structure::SegmentLimits => Some(&[SEGMENT_LIMITS]),
    _ => DIRECT(structure),
};

const SEGMENT_LIMITS: &[Field] = &[Clamped(0), Low(8, 4), Low(16, 4), Low(24, 4), Low(32, 4)];

const PERMISSIONS: &[Field] = &[
    Low(offset_of!(IpcPerm, key), 4),
    Low(offset_of!(IpcPerm, uid), 4),
    Low(offset_of!(IpcPerm, gid), 4),
    Low(offset_of!(IpcPerm, cuid), 4),
    Low(offset_of!(IpcPerm, cgid), 4),
    Low(offset_of!(IpcPerm, mode), 2),
    Gap(2),
    Low(offset_of!(IpcPerm, seq), 2),
    Gap(10),
];

const QUEUE: Layout = &[
    PERMISSIONS,
    &[
        Low(offset_of!(MsqidDs, stime), 8),
        Low(offset_of!(MsqidDs, rtime), 8),
        Low(offset_of!(MsqidDs, ctime), 8),
        Low(offset_of!(MsqidDs, cbytes), 4),
        Low(offset_of!(MsqidDs, qnum), 4),
        Low(offset_of!(MsqidDs, qbytes), 4),
        Low(offset_of!(MsqidDs, lspid), 4),
        Low(offset_of!(MsqidDs, lrpid), 4),
        Gap(8),
    ],
];

const SET: Layout = &[
    PERMISSIONS,
    &[
        Low(offset_of!(SemidDs, otime), 8),
        Low(offset_of!(SemidDs, ctime), 8),
        Low(offset_of!(SemidDs, nsems), 4),
        Gap(8),
    ],
];

const SEGMENT: Layout = &[
    PERMISSIONS,
    &[
        Low(offset_of!(ShmidDs, segsz), 4),
        Low(offset_of!(ShmidDs, atime), 8),
        Low(offset_of!(ShmidDs, dtime), 8),
        Low(offset_of!(ShmidDs, ctime), 8),
        Low(offset_of!(ShmidDs, cpid), 4),
        Low(offset_of!(ShmidDs, lpid), 4),
        Low(offset_of!(ShmidDs, nattch), 4),
        Gap(8),
    ],
];

const OLD_PERMISSIONS: &[Field] = &[
    Low(offset_of!(IpcPerm, key), 4),
    ShortId(offset_of!(IpcPerm, uid)),
    ShortId(offset_of!(IpcPerm, gid)),
    ShortId(offset_of!(IpcPerm, cuid)),
    ShortId(offset_of!(IpcPerm, cgid)),
    Low(offset_of!(IpcPerm, mode), 2),
    Low(offset_of!(IpcPerm, seq), 2),
];

const OLD_QUEUE: Layout = &[
    OLD_PERMISSIONS,
    &[
        Gap(8),
        Low(offset_of!(MsqidDs, stime), 4),
        Low(offset_of!(MsqidDs, rtime), 4),
        Low(offset_of!(MsqidDs, ctime), 4),
        Gap(8),
        Low(offset_of!(MsqidDs, cbytes), 2),
        Low(offset_of!(MsqidDs, qnum), 2),
        Low(offset_of!(MsqidDs, qbytes), 2),
        Low(offset_of!(MsqidDs, lspid), 2),
        Low(offset_of!(MsqidDs, lrpid), 2),
        Gap(2),
    ],
];

const OLD_SET: Layout = &[
    OLD_PERMISSIONS,
    &[
        Low(offset_of!(SemidDs, otime), 4),
        Low(offset_of!(SemidDs, ctime), 4),
        Gap(16),
        Low(offset_of!(SemidDs, nsems), 2),
        Gap(2),
    ],
];

const OLD_SEGMENT: Layout = &[
    OLD_PERMISSIONS,
    &[
        Low(offset_of!(ShmidDs, segsz), 4),
        Low(offset_of!(ShmidDs, atime), 4),
        Low(offset_of!(ShmidDs, dtime), 4),
        Low(offset_of!(ShmidDs, ctime), 4),
        Low(offset_of!(ShmidDs, cpid), 2),
        Low(offset_of!(ShmidDs, lpid), 2),
        Low(offset_of!(ShmidDs, nattch), 2),
        Gap(10),
    ],
];

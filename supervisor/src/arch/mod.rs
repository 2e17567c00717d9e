//! What depends on the processor: system call numbers, registers and 32-bit layouts.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod i386;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{ABIS, Registers};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{ABIS, Registers};

use syscalls::Sysno;

use super::call::Limit::*;
use super::call::Syscall::{self, *};
use super::call::{Call, Kind, Kind::*};
use super::layout;
use super::memory::Memory;

/// One way of making system calls. A thread may use several.
pub struct Abi {
    /// Its `AUDIT_ARCH` value, by which seccomp and ptrace name it.
    pub audit: u32,
    numbers: &'static [&'static [(i64, Syscall)]],
    /// What the first argument of `ipc()` means.
    pub multiplexed: &'static [(u32, Kind)],
    /// For some values of the first argument of `socketcall()`, the direct call and the number of
    /// arguments that are in memory.
    pub socket_calls: &'static [(u64, i64, usize)],
    /// The bits of a register that hold an argument.
    pub word: u64,
    /// Reads a call's arguments. The flag says that it came through `ipc()`.
    pub decode: fn(Kind, bool, [u64; 6], &Memory) -> nix::Result<Call>,
}

/// The bits of `ipc()`'s first argument that choose the call.
pub const MULTIPLEXER_MASK: u32 = 0xffff;

impl Abi {
    const fn native(audit: u32, numbers: &'static [&'static [(i64, Syscall)]]) -> Self {
        Self {
            audit,
            numbers,
            multiplexed: &[],
            socket_calls: &[],
            word: u64::MAX,
            decode: |kind, _, [arguments @ .., _], _| {
                Ok(Call { kind, arguments, dialect: layout::NATIVE, result_at: None })
            },
        }
    }

    pub fn named(audit: u32) -> Option<&'static Self> {
        ABIS.iter().copied().find(|abi| abi.audit == audit)
    }

    /// The number of bytes in a pointer.
    pub fn word_size(&self) -> usize {
        self.word.count_ones() as usize / 8
    }

    pub fn syscalls(&self) -> impl Iterator<Item = (i64, Syscall)> {
        self.numbers.iter().copied().flatten().copied()
    }

    pub fn number_of(&self, syscall: Syscall) -> i64 {
        self.syscalls().find(|known| known.1 == syscall).expect("every ABI has the call").0
    }
}

/// The calls that every 64-bit processor has.
const NATIVE_NUMBERS: &[(i64, Syscall)] = &[
    (libc::SYS_msgget, Ipc(Msgget)),
    (libc::SYS_msgsnd, Ipc(Msgsnd)),
    (libc::SYS_msgrcv, Ipc(Msgrcv)),
    (libc::SYS_msgctl, Ipc(Msgctl)),
    (libc::SYS_semget, Ipc(Semget)),
    (libc::SYS_semop, Ipc(Semop)),
    (libc::SYS_semtimedop, Ipc(Semtimedop)),
    (libc::SYS_semctl, Ipc(Semctl)),
    (libc::SYS_shmget, Ipc(Shmget)),
    (libc::SYS_shmat, Ipc(Shmat)),
    (libc::SYS_shmdt, Ipc(Shmdt)),
    (libc::SYS_shmctl, Ipc(Shmctl)),
    (libc::SYS_mmap, Mmap),
    (libc::SYS_munmap, Munmap),
    (libc::SYS_mremap, Mremap),
    (libc::SYS_clone, Clone),
    (libc::SYS_clone3, Clone3),
    (libc::SYS_setuid, SetCredentials),
    (libc::SYS_setgid, SetCredentials),
    (libc::SYS_setreuid, SetCredentials),
    (libc::SYS_setregid, SetCredentials),
    (libc::SYS_setresuid, SetCredentials),
    (libc::SYS_setresgid, SetCredentials),
    (libc::SYS_setfsgid, SetCredentials),
    (libc::SYS_setgroups, SetCredentials),
    (libc::SYS_capset, SetCredentials),
    (libc::SYS_setfsuid, SetCredentials),
    (libc::SYS_unshare, Unshare),
    (libc::SYS_setns, Setns),
    (libc::SYS_prctl, Prctl),
    (libc::SYS_openat, Openat),
    (libc::SYS_openat2, Openat2),
    (libc::SYS_epoll_pwait, Wait(Milliseconds(3))),
    (libc::SYS_epoll_pwait2, Wait(Timespec { at: 3, has_64_bits: true, fails: false })),
    (libc::SYS_io_getevents, Wait(Timespec { at: 4, has_64_bits: true, fails: false })),
    (libc::SYS_rt_sigtimedwait, Wait(Timespec { at: 2, has_64_bits: true, fails: true })),
    (libc::SYS_accept, Wait(Receiving)),
    (libc::SYS_accept4, Wait(Receiving)),
    (libc::SYS_readv, Wait(Receiving)),
    (libc::SYS_recvmmsg, Wait(Receiving)),
    (libc::SYS_sendmmsg, Wait(Sending)),
    (libc::SYS_connect, Wait(Connecting)),
    (libc::SYS_read, Read),
    (libc::SYS_write, Write),
    (libc::SYS_writev, Writev),
    (libc::SYS_sendto, Sendto),
    (libc::SYS_sendmsg, Sendmsg),
    (libc::SYS_recvfrom, Recvfrom),
    (libc::SYS_recvmsg, Recvmsg),
    (Sysno::sendfile as i64, Sendfile),
    (libc::SYS_getrandom, Getrandom),
    (libc::SYS_set_robust_list, Dispensable),
    (libc::SYS_get_robust_list, Dispensable),
    (libc::SYS_rseq, Dispensable),
    (libc::SYS_close, Close),
    (libc::SYS_dup3, Dup3),
    (libc::SYS_pread64, Pread),
    (libc::SYS_pwrite64, Pwrite),
    (libc::SYS_flock, Flock),
    (libc::SYS_getsockopt, Getsockopt),
    (libc::SYS_lseek, Lseek),
    (libc::SYS_memfd_create, MemfdCreate),
    (libc::SYS_readlinkat, Readlinkat),
    (libc::SYS_ppoll, Ppoll),
    (libc::SYS_getppid, Getppid),
];

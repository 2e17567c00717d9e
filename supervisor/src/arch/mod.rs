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
    /// The bits of a register that hold an argument.
    pub word: u64,
    /// Reads a call's arguments. The flag says that it came through `ipc()`.
    pub decode: fn(Kind, bool, [u64; 6], Memory) -> nix::Result<Call>,
}

/// The bits of `ipc()`'s first argument that choose the call.
pub const MULTIPLEXER_MASK: u32 = 0xffff;

impl Abi {
    const fn native(audit: u32, numbers: &'static [&'static [(i64, Syscall)]]) -> Self {
        Self {
            audit,
            numbers,
            multiplexed: &[],
            word: u64::MAX,
            decode: |kind, _, [arguments @ .., _], _| {
                Ok(Call { kind, arguments, dialect: layout::NATIVE, result_at: None })
            },
        }
    }

    pub fn named(audit: u32) -> Option<&'static Self> {
        ABIS.iter().copied().find(|abi| abi.audit == audit)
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
    (libc::SYS_unshare, SetCredentials),
    (libc::SYS_setns, SetCredentials),
    (libc::SYS_set_robust_list, Dispensable),
    (libc::SYS_get_robust_list, Dispensable),
    (libc::SYS_rseq, Dispensable),
    (libc::SYS_openat, Openat),
    (libc::SYS_close, Close),
    (libc::SYS_ppoll, Ppoll),
    (libc::SYS_getppid, Getppid),
];

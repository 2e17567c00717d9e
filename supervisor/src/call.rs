//! The twelve calls, and the other system calls that the tracer knows by name.

use serde::{Deserialize, Serialize};

use super::layout::Dialect;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Msgget,
    Msgsnd,
    Msgrcv,
    Msgctl,
    Semget,
    Semop,
    Semtimedop,
    Semctl,
    Shmget,
    Shmat,
    Shmdt,
    Shmctl,
}

impl Kind {
    /// The name that `SYSVSHIM_ONLY` knows it by.
    pub fn mechanism(self) -> &'static str {
        match self {
            Self::Msgget | Self::Msgsnd | Self::Msgrcv | Self::Msgctl => "msg",
            Self::Semget | Self::Semop | Self::Semtimedop | Self::Semctl => "sem",
            Self::Shmget | Self::Shmat | Self::Shmdt | Self::Shmctl => "shm",
        }
    }

    pub fn may_fail_with_eintr(self) -> bool {
        matches!(self, Self::Msgsnd | Self::Msgrcv | Self::Semop | Self::Semtimedop)
    }

    /// Whether Linux carries on with it after a stop. `semop` fails with `EINTR` instead.
    pub fn survives_a_stop(self) -> bool {
        !matches!(self, Self::Semop | Self::Semtimedop)
    }
}

/// A System V call, with its numbers as a 64-bit program would pass them.
#[derive(Clone, Copy)]
pub struct Call {
    pub kind: Kind,
    pub arguments: [u64; 5],
    /// How the structures that its pointers lead to are laid out.
    pub dialect: Dialect,
    /// Where to store the result, for a call that returns zero instead.
    pub result_at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "only x86 has them all")]
pub enum Syscall {
    Ipc(Kind),
    /// `ipc()`, whose first argument chooses the call.
    Multiplexer,

    Mmap,
    /// The old `mmap`, which takes its arguments in memory.
    IndirectMmap,
    Munmap,
    Mremap,
    Clone,
    Clone3,
    Fork,
    Vfork,
    SetCredentials,

    /// Android traps it. A C library makes it unasked, and can do without it.
    Dispensable,

    // These are only made on a thread's behalf.
    Openat,
    Close,
    Ppoll,
    Getppid,
}

impl Syscall {
    /// Whether it can change who makes a thread's calls, or what the thread has attached.
    pub fn is_watched(self) -> bool {
        use Syscall::*;
        matches!(
            self,
            Mmap | IndirectMmap | Munmap | Mremap | Clone | Clone3 | Fork | Vfork | SetCredentials
        )
    }
}

//! The twelve calls, and the other system calls that the tracer knows by name.

use serde::{Deserialize, Serialize};

use crate::layout::Dialect;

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

    // These can change what a thread has attached, who it is, or which namespace it is in.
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
    Unshare,
    Setns,
    Prctl,

    // These may open one of the files in `/proc` that the namespace stands in for.
    Open,
    Creat,
    Openat,
    Openat2,

    /// A call that a signal ends with `EINTR` although no handler runs. It moves no data in parts.
    Wait(Limit),
    // A signal can end these in the same way, and can also cut them short.
    Read,
    Write,
    Writev,
    Sendto,
    Sendmsg,
    Recvfrom,
    Recvmsg,
    Sendfile,
    Getrandom,
    /// `socketcall()`, whose first argument chooses the call.
    SocketMultiplexer,

    // These matter, like `Write`, while one of those files in `/proc` is open.
    Pwrite,
    Pread,
    Lseek,
    /// `_llseek`, which takes its offset in two halves.
    Llseek,

    /// Android traps it. A C library makes it unasked, and can do without it.
    Dispensable,

    // These are only made on a thread's behalf.
    Close,
    Dup3,
    Flock,
    Getppid,
    Getsockopt,
    MemfdCreate,
    Ppoll,
    Readlinkat,
}

/// Where a call finds out how long it may wait. A number is the index of an argument.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "only x86 has them all")]
pub enum Limit {
    Unlimited,
    /// The limit is in milliseconds, or negative for none. The call returns zero at the limit.
    Milliseconds(usize),
    /// The limit is a `timespec`, unless the pointer is null. The call returns zero at the limit,
    /// or fails with `EAGAIN` if it `fails`.
    Timespec {
        at: usize,
        has_64_bits: bool,
        fails: bool,
    },
    /// The limit is the socket's `SO_RCVTIMEO`.
    Receiving,
    /// The limit is the socket's `SO_SNDTIMEO`.
    Sending,
    /// The same, but the call then fails with `EINPROGRESS` on a TCP socket.
    Connecting,
}

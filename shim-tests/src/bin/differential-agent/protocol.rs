//! What the differential tester asks of an agent, and what the agent answers.
//!
//! Nothing here holds an address or a pid, so one request means the same on the kernel and on the
//! shim. The tester includes this file too.

use std::io::{self, Read, Write};
use std::os::fd::RawFd;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The distance between two `Base::Slot` addresses.
pub const SLOT_BYTES: usize = 1 << 16;
/// Interrupts a sleeper, with a handler that has `SA_RESTART`.
pub const RESTARTING_SIGNAL: i32 = libc::SIGUSR1;
/// Interrupts a sleeper, with a handler that lacks `SA_RESTART`.
pub const PLAIN_SIGNAL: i32 = libc::SIGUSR2;

/// An agent greets when it starts, is forked or has exec'd, with two outcomes: its pid for the
/// tester, and its own.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with one `Outcome` for each call.
    Calls(Vec<Call>),
    /// Answered with the child's pid, or its container's. It greets on `channel` and serves it.
    Fork {
        channel: [RawFd; 2],
        is_contained: bool,
        filter: Option<Filter>,
    },
    /// Becomes root again and execs itself, without the library if `bare`.
    Exec {
        bare: bool,
    },
    Exit,
}

/// What becomes of the system calls for robust futexes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Filter {
    Fails,
    /// `futex_waitv` is trapped too.
    Traps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Msg,
    Sem,
    Shm,
}

impl Kind {
    /// The size of the structure that `IPC_STAT` fills and `IPC_SET` reads.
    pub fn status_bytes(self) -> usize {
        match self {
            Self::Msg => size_of::<libc::msqid_ds>(),
            // The libc crate lacks this one for musl.
            Self::Sem => size_of::<sysvshim_core::sys::abi::SemidDs>(),
            Self::Shm => size_of::<libc::shmid_ds>(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// msgget, semget or shmget. `size` counts semaphores or bytes.
    Get { kind: Kind, key: i32, size: i64, flags: i32 },
    /// msgctl, semctl or shmctl. Only semctl takes `member`.
    Control { kind: Kind, id: i32, member: i32, command: i32, data: Data, pointer: Pointer },
    /// msgsnd, of bytes that count up from `fill`.
    Send { id: i32, mtype: i64, size: usize, fill: u8, flags: i32, pointer: Pointer },
    /// msgrcv.
    Receive { id: i32, mtype: i64, size: usize, flags: i32, pointer: Pointer },
    /// semop or semtimedop, of `operations` repeated to make `count`.
    Operate { id: i32, operations: Vec<Operation>, count: usize, pointer: Pointer, via: Via },
    /// shmat. Gives an offset from the first slot, or the number of a new `Base::Chosen`.
    Attach { id: i32, place: Place, flags: i32 },
    /// shmdt.
    Detach { place: Place },
    /// munmap, or if `cover` an anonymous mmap with `MAP_FIXED`.
    Unmap { place: Place, size: usize, cover: bool },
    /// Gives the byte at `place`, or `EFAULT`.
    Peek { place: Place },
    /// Stores a byte at `place`, or gives `EFAULT`.
    Poke { place: Place, byte: u8 },
    /// Reads a whole file under /proc.
    Read { path: String },
    /// Writes to a file under /proc with one write(2).
    Write { path: String, text: String },
    /// Changes the effective identity.
    Become(Identity),
}

/// The last argument of a control call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Data {
    Value(i32),
    /// A buffer of this many bytes for the call to fill.
    Room(usize),
    /// The structure that `IPC_SET` reads. Its other fields hold rubbish.
    Settings {
        uid: u32,
        gid: u32,
        mode: u32,
        qbytes: u64,
    },
    /// The array that `SETALL` reads: `values` repeated to make `count`.
    Values {
        values: Vec<u16>,
        count: usize,
    },
}

/// Where a call's buffer lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pointer {
    Good,
    Unaligned,
    /// Its last byte is the last accessible one.
    AtEdge,
    /// Its last byte is the first inaccessible one.
    PastEdge,
    ReadOnly,
    Inaccessible,
    Null,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub member: u16,
    pub change: i16,
    pub flags: i16,
}

/// How semaphore operations are submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Via {
    Semop,
    /// semop on a thread that exits afterwards.
    Thread,
    /// semtimedop with this many seconds and nanoseconds.
    Timeout(i64, i64),
    NullTimeout,
    InaccessibleTimeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub base: Base,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base {
    Null,
    /// One of a row of addresses where nothing else is ever mapped.
    Slot(usize),
    /// The nth address that shmat chose by itself in this process or its ancestors since exec.
    Chosen(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// `None` leaves them alone, as a user namespace demands.
    pub groups: Option<Vec<u32>>,
    /// The effective set, as a bit mask.
    pub capabilities: u64,
}

/// All that a call did to its caller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub value: i64,
    /// Zero if the call left errno alone.
    pub errno: i32,
    /// From the start of the buffer to the last byte that changed, even one beyond its end.
    pub written: Vec<u8>,
    pub wrote_before_buffer: bool,
}

pub fn send(mut channel: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_ne_bytes());
    channel.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut channel: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    channel.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_ne_bytes(length) as usize];
    channel.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}

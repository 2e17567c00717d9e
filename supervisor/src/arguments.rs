//! Carrying what a call's pointers lead to between the program and a proxy.

use libc::{IPC_INFO, IPC_SET, IPC_STAT};
use nix::Result;
use nix::errno::Errno;
use sysvshim_core::sys::abi::{MSG_STAT_ANY, SHM_INFO, SHM_STAT, SHM_STAT_ANY};

use crate::call::{Call, Kind};
use crate::layout::Structure::{self, *};
use crate::memory::Memory;
use crate::proxy::protocol::{Buffer, NativeCall, Output};

/// How much of a long buffer is fetched at first. Only the core knows how much it wants, or
/// whether it refuses the size, so a call that runs past the end is made again with more.
const FIRST_REACH: u64 = 1 << 14;
const GROWTH: u64 = 16;
/// No message is longer, and no set has more semaphores.
const LARGEST: u64 = i32::MAX as u64;

/// What a call's pointer leads to: perhaps a structure, and then at most so many bytes.
struct Pointee {
    address: u64,
    structure: Option<Structure>,
    rest: u64,
    is_read: bool,
    output: Output,
}

pub struct Arguments {
    call: Call,
    memory: Memory,
    pointee: Option<Pointee>,
    reach: u64,
}

impl Arguments {
    pub fn new(call: Call, memory: Memory) -> Self {
        Self { call, memory, pointee: pointee(&call), reach: FIRST_REACH }
    }

    pub fn fetch(&self) -> Result<NativeCall> {
        let Call { kind, arguments, .. } = self.call;
        Ok(NativeCall { kind, arguments, timeout: self.timeout()?, buffer: self.buffer() })
    }

    /// Makes the next fetch bring more.
    pub fn reach_further(&mut self) {
        self.reach = self.reach.saturating_mul(GROWTH);
    }

    /// Hands a call's output to the program.
    pub fn deliver(&self, mut output: Vec<u8>) -> Result<()> {
        let Some(pointee) = self.pointee.as_ref().filter(|_| !output.is_empty()) else {
            return Ok(());
        };
        if let Some(structure) = pointee.structure {
            output = structure.encode(self.call.dialect, output);
        }
        self.memory.write(pointee.address, &output)
    }

    fn timeout(&self) -> Result<Option<[u8; size_of::<libc::timespec>()]>> {
        let Call {
            kind: Kind::Semtimedop, arguments: [_, _, _, address @ (1..), _], dialect, ..
        } = self.call
        else {
            return Ok(None);
        };
        let bytes = self.memory.read(address, Timeout.size_in(dialect));
        Timeout.decode(dialect, &bytes).try_into().map(Some).or(Err(Errno::EFAULT))
    }

    fn buffer(&self) -> Buffer {
        let Some(Pointee { address, structure, rest, is_read, output }) = self.pointee else {
            return Buffer::default();
        };
        let (dialect, reached) = (self.call.dialect, rest.min(self.reach) as usize);
        let native_size = structure.map_or(0, Structure::native_size);
        let mut start = Vec::new();
        if is_read {
            let size = structure.map_or(0, |structure| structure.size_in(dialect));
            start = self.memory.read(address, size + reached);
            if let Some(structure) = structure {
                start = structure.decode(dialect, &start);
            }
        }
        let (room, is_cut_short) = if is_read && start.len() < native_size + reached {
            (start.len(), false)
        } else if output == Output::Message {
            // A message is gone once it is received, so there is no second try.
            (native_size + rest as usize, false)
        } else {
            (native_size + reached, rest > self.reach)
        };
        Buffer { start, room, output, is_cut_short }
    }
}

fn pointee(call: &Call) -> Option<Pointee> {
    let [_, second, third, fourth, fifth] = call.arguments;
    let (address, command) = match call.kind {
        Kind::Semctl => (fourth, third as i32),
        Kind::Msgctl | Kind::Shmctl => (third, second as i32),
        _ => (second, 0),
    };
    let reads = |structure, rest| Pointee {
        address,
        structure,
        rest,
        is_read: true,
        output: Output::Nothing,
    };
    let writes =
        |structure| Pointee { is_read: false, output: Output::All, ..reads(Some(structure), 0) };
    let values = reads(None, LARGEST * size_of::<u16>() as u64);
    Some(match (call.kind, command) {
        (Kind::Msgsnd, _) => reads(Some(MessageType), third),
        (Kind::Msgrcv, _) => Pointee {
            is_read: fifth as i32 & libc::MSG_COPY != 0,
            output: Output::Message,
            ..reads(Some(MessageType), third.min(LARGEST))
        },
        (Kind::Msgctl, IPC_SET) => reads(Some(Queue), 0),
        (Kind::Msgctl, IPC_STAT | libc::MSG_STAT | MSG_STAT_ANY) => writes(Queue),
        (Kind::Msgctl, IPC_INFO | libc::MSG_INFO) => writes(QueueInfo),

        (Kind::Semop | Kind::Semtimedop, _) => {
            reads(None, u64::from(third as u32) * size_of::<libc::sembuf>() as u64)
        }
        (Kind::Semctl, IPC_SET) => reads(Some(Set), 0),
        (Kind::Semctl, IPC_STAT | libc::SEM_STAT | libc::SEM_STAT_ANY) => writes(Set),
        (Kind::Semctl, IPC_INFO | libc::SEM_INFO) => writes(SetInfo),
        (Kind::Semctl, libc::SETALL) => values,
        (Kind::Semctl, libc::GETALL) => {
            Pointee { is_read: false, output: Output::Values, ..values }
        }

        (Kind::Shmctl, IPC_SET) => reads(Some(Segment), 0),
        (Kind::Shmctl, IPC_STAT | SHM_STAT | SHM_STAT_ANY) => writes(Segment),
        (Kind::Shmctl, IPC_INFO) => writes(SegmentLimits),
        (Kind::Shmctl, SHM_INFO) => writes(SegmentUsage),
        _ => return None,
    })
}

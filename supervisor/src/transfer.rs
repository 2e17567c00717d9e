//! The calls that move all their data unless a signal comes, and how to go on with one.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::{MSG_NOSIGNAL, MSG_OOB, MSG_PEEK, MSG_WAITALL, SO_TYPE, SOCK_STREAM};
use nix::Result;

use crate::call::Syscall::{self, *};
use crate::held::{Held, Known};
use crate::interruptions::socket_option;
use crate::memory::word;
use crate::status;

/// The major number of `/dev/zero`, `/dev/urandom` and their like, which fill the whole buffer.
const MEMORY_DEVICES: u32 = 1;
/// Linux moves no more than this in one call.
const MOST_BYTES: u64 = 0x7fff_f000;

pub struct Transfer {
    /// The call that moves one buffer, without the buffer's address and length.
    step: Known,
    /// The address and the length of each buffer.
    buffers: Vec<[u64; 2]>,
}

impl Transfer {
    /// Whether a call that has moved so many bytes could be one, as far as its registers tell.
    pub fn may_be_short(call: &Known, moved: u64) -> bool {
        let [_, second, third, fourth, ..] = call.arguments;
        let waits_for_all =
            |flags: u64| flags as i32 & (MSG_WAITALL | MSG_PEEK | MSG_OOB) == MSG_WAITALL;
        match call.syscall {
            Read | Write | Sendto => moved < third,
            Writev | Sendmsg => true,
            Recvfrom => waits_for_all(fourth) && moved < third,
            Recvmsg => waits_for_all(third),
            Sendfile => moved < fourth,
            Getrandom => moved < second,
            _ => false,
        }
    }

    /// The transfer that a call asks for, unless a short count is that call's own answer.
    pub async fn of(held: &mut Held<'_>, call: &Known) -> Result<Option<Self>> {
        if !Self::may_be_short(call, 0) {
            return Ok(None);
        }
        let [file, second, third, fourth, ..] = call.arguments;
        let (memory, size) = (held.tracee.memory(), call.abi.word_size());
        let vector = |address, count: u64| {
            let words =
                memory.read_words(address, 2 * count.min(libc::UIO_MAXIOV as u64) as usize, size);
            Vec::from_iter(words.chunks_exact(2).map(|buffer| [buffer[0], buffer[1]]))
        };
        let (buffers, flags, wants_control) = match call.syscall {
            Writev => (vector(second, third), 0, false),
            Sendmsg | Recvmsg => match memory.read_words(second, 5, size)[..] {
                [_, _, address, count, control] => (vector(address, count), third, control != 0),
                _ => return Ok(None),
            },
            Sendto | Recvfrom => (vec![[second, third]], fourth, false),
            Sendfile => (vec![[0, fourth]], 0, false),
            Getrandom => (vec![[file, second]], 0, false),
            _ => (vec![[second, third]], 0, false),
        };
        let kind = socket_option(held, file, SO_TYPE, size_of::<i32>()).await?;
        let is_stream = kind.as_ref().is_some_and(|kind| word(kind) == SOCK_STREAM as u64);
        let on_socket = |syscall: Syscall, flags| call.another(syscall, &[file, 0, 0, flags]);
        let step = match call.syscall {
            Getrandom => *call,
            Read if is_memory_device(held, file) => *call,
            Write | Writev if kind.is_none() => call.another(Write, &[file]),
            _ if !is_stream => return Ok(None),
            // Linux raises no `SIGPIPE` for a socket once it has taken some data.
            Write | Writev | Sendto | Sendmsg => on_socket(Sendto, flags | MSG_NOSIGNAL as u64),
            // Descriptors that come with the rest would be lost.
            Recvfrom | Recvmsg if !wants_control => on_socket(Recvfrom, flags),
            Sendfile => *call,
            _ => return Ok(None),
        };
        Ok(Some(Self { step, buffers }))
    }

    /// The call that goes on after so many bytes, or `None` if nothing is left.
    pub fn after(&self, moved: u64) -> Option<Known> {
        let mut skipped = moved;
        let [address, length] = self.buffers.iter().find_map(|&[address, length]| {
            let rest = (skipped < length).then(|| [address + skipped, length - skipped]);
            skipped = skipped.saturating_sub(length);
            rest
        })?;
        let (length, mut step) = (length.min(MOST_BYTES.saturating_sub(moved)), self.step);
        match step.syscall {
            // The kernel has advanced the offset in the file.
            Sendfile => step.arguments[3] = length,
            Getrandom => step.arguments[..2].copy_from_slice(&[address, length]),
            _ => step.arguments[1..3].copy_from_slice(&[address, length]),
        }
        (length > 0).then_some(step)
    }
}

/// The link is read first, because asking any other file for its type could block.
fn is_memory_device(held: &Held<'_>, descriptor: u64) -> bool {
    let (thread, name) = (held.tracee.id(), format!("fd/{descriptor}"));
    status::inspect(thread, &name, fs::read_link).is_ok_and(|path| path.starts_with("/dev"))
        && status::inspect(thread, &name, fs::metadata).is_ok_and(|file| {
            file.file_type().is_char_device() && rustix::fs::major(file.rdev()) == MEMORY_DEVICES
        })
}

//! What happens to an open stand-in: writes that set a value, and rewinding for fresh contents.
//!
//! Stopping every `write` and `lseek` of every program would cost too much. So a thread stops at
//! each system call only for as long as it has a stand-in open. A write that is not seen here,
//! because another thread or program makes it, lands in the draft and is applied at the next call.

use std::fs;

use libc::{O_RDONLY, O_WRONLY, SEEK_CUR, SEEK_SET};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use sysvshim_core::proc::{ProcFile, Setting};

use super::ask;
use super::paths::link;
use crate::attachments::Client;
use crate::call::Syscall;
use crate::held::{Ending, Held, Known};
use crate::proxy::protocol::{Action, Reply};
use crate::status;
use crate::tracee::{Stop, Tracee};

/// The stand-ins that a thread may have open, under any descriptors.
#[derive(Clone, Default)]
pub struct StandIns {
    all: Vec<StandIn>,
    /// The descriptor under which one of them was last seen.
    witness: u64,
}

#[derive(Clone, PartialEq)]
pub struct StandIn {
    /// What `/proc/PID/fd` shows for it.
    target: Vec<u8>,
    file: ProcFile,
    access: i32,
}

impl StandIns {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn add(&mut self, thread: Pid, descriptor: u64, file: ProcFile, access: i32) {
        if let Some(target) = link(thread, &format!("fd/{descriptor}")) {
            self.all.retain(|stand_in| stand_in.target != target);
            self.all.push(StandIn { target, file, access });
            self.witness = descriptor;
        }
    }

    /// Forgets them all once none is open.
    pub fn check(&mut self, thread: Pid) {
        if !self.is_empty() && self.behind(thread, self.witness).is_none() {
            let entries =
                status::inspect(thread, "fd", fs::read_dir).into_iter().flatten().flatten();
            let mut descriptors =
                entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            match descriptors.find(|&descriptor| self.behind(thread, descriptor).is_some()) {
                Some(descriptor) => self.witness = descriptor,
                None => self.all.clear(),
            }
        }
    }

    /// The stand-in that a call writes to, or reads from its start.
    pub fn concerned_by(&self, thread: Pid, call: &Known) -> Option<StandIn> {
        let [descriptor, second, third, _, fifth, _] = call.arguments;
        let unwanted = match call.syscall {
            _ if self.is_empty() => return None,
            Syscall::Write | Syscall::Pwrite => O_RDONLY,
            Syscall::Lseek if second == 0 && third as i32 == SEEK_SET => O_WRONLY,
            Syscall::Llseek if second | third == 0 && fifth as i32 == SEEK_SET => O_WRONLY,
            Syscall::Pread if is_at_start(call) => O_WRONLY,
            _ => return None,
        };
        self.behind(thread, descriptor).filter(|stand_in| stand_in.access != unwanted).cloned()
    }

    fn behind(&self, thread: Pid, descriptor: u64) -> Option<&StandIn> {
        let target = link(thread, &format!("fd/{}", descriptor as i32))?;
        self.all.iter().find(|stand_in| stand_in.target == target)
    }
}

impl StandIn {
    /// Does what a call that concerns it calls for, and returns the stop that the thread is then in.
    pub async fn attend(
        &self,
        tracee: &Tracee,
        client: Client<'_>,
        stop: Stop,
        call: Known,
    ) -> Result<Stop> {
        let mut held = Held::new(tracee, stop, call)?;
        if matches!(call.syscall, Syscall::Write | Syscall::Pwrite) {
            let ending = self.write(&mut held, client).await?;
            return held.end(ending).await;
        }
        // Linux shows the present to a reader that starts again. Opening a draft refills it.
        let open = Action::Open(self.file.number(), self.access);
        let reply = ask(&mut held, client, open, async |_, _| Ok(Reply::Recorded)).await?;
        if let Reply::Contents(contents) = reply {
            let name = format!("fd/{}", call.arguments[0] as i32);
            let _ = status::inspect(tracee.id(), &name, |path| fs::write(path, &contents));
        }
        Ok(stop)
    }

    /// As on Linux, a write is ignored unless it is at the start of the file.
    async fn write(&self, held: &mut Held<'_>, client: Client<'_>) -> Result<Ending> {
        let (call, [descriptor, address, length, ..]) = (held.known, held.known.arguments);
        let length = (length as usize).min(Setting::LONGEST_WRITE);
        let advance = async |held: &mut Held<'_>, count: usize| {
            held.inject(Syscall::Lseek, &[descriptor, count as u64, SEEK_CUR as u64]).await
        };
        let has_position = call.syscall == Syscall::Write;
        let is_first =
            if has_position { advance(held, 0).await? == Ok(0) } else { is_at_start(&call) };
        let mut written = length;
        if is_first && length > 0 {
            let text = held.tracee.memory().read(address, length);
            if text.len() < length {
                return Ok(Err(Errno::EFAULT).into());
            }
            let set = Action::Set(self.file.number(), text);
            match ask(held, client, set, async |_, _| Ok(Reply::Recorded)).await? {
                Reply::Done(unread, _) => written -= unread as usize,
                reply => return Ok(reply.into()),
            }
        }
        if has_position {
            let _ = advance(held, written).await?;
        }
        Ok(Ending::Result(written as i64))
    }
}

/// Whether the offset of a `pread` or a `pwrite` is zero. A 32-bit ABI passes it in two halves.
fn is_at_start(call: &Known) -> bool {
    call.arguments[3..].iter().take(size_of::<u64>() / call.abi.word_size()).all(|&half| half == 0)
}

//! Calls that the tracer makes itself: those that need not wait, and leave nothing that must end
//! with their process.

use std::mem::offset_of;

use libc::{EAGAIN, EINTR, ENOMSG, IPC_NOWAIT, SEM_UNDO, sembuf};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use sysvshim_core::Gate;

use super::calls::StandIn;
use super::namespace::OpenNamespace;
use super::protocol::{NativeCall, Reply};
use super::{log, signals};
use crate::supervisor::call::Kind;
use crate::supervisor::status::{Identity, Status};

pub struct Shortcut {
    stand_in: StandIn,
    own: Identity,
}

impl Shortcut {
    pub fn new(namespace: OpenNamespace) -> Result<Self> {
        signals::catch_faults()?;
        // With a signal for ever pending, a call gives up on a lock whose holder is stopped. That
        // may be a thread that waits for the tracer.
        let gate: &Gate = Box::leak(Box::default());
        gate.signal();
        Ok(Self {
            stand_in: StandIn::new(namespace, gate).or(Err(Errno::ENOMEM))?,
            own: Status::of(Pid::this())?.identity()?,
        })
    }

    /// The call's reply, unless a proxy has to make it. Then it has done nothing.
    pub fn try_call(&mut self, identity: &Identity, call: &NativeCall) -> Option<Reply> {
        // Writing the log may block.
        let impatient = without_waiting(call).filter(|_| !log::is_enabled())?;
        // The tracer must not pass for a sign of the caller's life.
        if !self.stand_in.member.is_joined() {
            self.stand_in.member.join_as(&self.own).ok()?;
        }
        match self.stand_in.make(identity, &impatient) {
            Reply::Failed(EAGAIN | ENOMSG) if impatient != *call => None,
            Reply::Failed(EINTR) | Reply::Repeat => None,
            reply => Some(reply),
        }
    }
}

fn without_waiting(call: &NativeCall) -> Option<NativeCall> {
    let mut call = call.clone();
    match call.kind {
        Kind::Msgsnd => call.arguments[3] |= IPC_NOWAIT as u64,
        // Without the flag, `MSG_COPY` is refused.
        Kind::Msgrcv if call.arguments[4] as i32 & libc::MSG_COPY != 0 => {}
        Kind::Msgrcv => call.arguments[4] |= IPC_NOWAIT as u64,
        Kind::Semop | Kind::Semtimedop => {
            for operation in call.buffer.start.chunks_exact_mut(size_of::<sembuf>()) {
                let bytes = &mut operation[offset_of!(sembuf, sem_flg)..];
                let flags = i16::from_ne_bytes([bytes[0], bytes[1]]);
                if i32::from(flags) & SEM_UNDO != 0 {
                    return None;
                }
                bytes.copy_from_slice(&(flags | IPC_NOWAIT as i16).to_ne_bytes());
            }
        }
        // A segment remembers its creator's life, for `shm_rmid_forced`.
        Kind::Shmget => return None,
        _ => {}
    }
    Some(call)
}

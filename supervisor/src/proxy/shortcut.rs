//! Calls that the tracer makes itself, which saves two changes of process: those that need not
//! wait.
//!
//! The tracer outlives its callers, so its own membership must own nothing of theirs. It makes a
//! call with `SEM_UNDO` as a visitor in the caller's name. The caller's first such call goes to a
//! proxy, whose death is what tells the namespace's sleepers at once.

use std::mem::offset_of;

use libc::{EAGAIN, EINTR, ENOMSG, IPC_CREAT, IPC_NOWAIT, IPC_PRIVATE, SEM_UNDO, sembuf};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use sysvshim_core::Gate;

use super::namespace::{Member, OpenNamespace};
use super::protocol::{NativeCall, Reply};
use super::window::Window;
use super::{Messages, calls, signals};
use crate::call::Kind;
use crate::layout::array;
use crate::status::{Identity, Status};

const FLAGS: usize = offset_of!(sembuf, sem_flg);

pub struct Shortcut {
    namespace: OpenNamespace,
    messages: Messages,
    member: Member,
    window: Window,
    own: Identity,
}

impl Shortcut {
    pub fn new(namespace: OpenNamespace, messages: Messages) -> Result<Self> {
        signals::catch_faults()?;
        // With a signal for ever pending, a call gives up on a lock whose holder is stopped. That
        // may be a thread that waits for the tracer.
        let gate: &Gate = Box::leak(Box::default());
        gate.signal();
        Ok(Self {
            namespace,
            messages,
            member: Member::new(namespace, gate),
            window: Window::usual().or(Err(Errno::ENOMEM))?,
            own: Status::of(Pid::this())?.identity(),
        })
    }

    /// The call's reply, unless a proxy has to make it. Then it has done nothing.
    pub fn try_call(
        &mut self,
        identity: &Identity,
        visitor: Option<&mut Member>,
        call: &NativeCall,
        messages: &mut Vec<u8>,
    ) -> Option<Reply> {
        // Applying a draft may give rise to a message although the call succeeds.
        let impatient = without_waiting(call).filter(|_| !self.namespace.has_drafts())?;
        let member =
            if call.asks_for_undo() { visitor? } else { self.member.join_as(&self.own).ok()? };
        match calls::make(member, &mut self.window, identity, &impatient) {
            Reply::Failed(EAGAIN | ENOMSG) if impatient != *call => None,
            Reply::Failed(EINTR) | Reply::Repeat => None,
            reply @ Reply::Failed(_) => {
                messages.extend(self.messages.take());
                Some(reply)
            }
            reply => Some(reply),
        }
    }

    /// A visitor judges others' pids as its caller would, so both must see the same ones.
    pub fn visitor_for(&self, identity: &Identity) -> Option<Member> {
        (identity.pid_space == self.own.pid_space).then(|| self.member.visit_as(identity))?
    }
}

impl NativeCall {
    pub fn asks_for_undo(&self) -> bool {
        let mut operations = self.buffer.start.chunks_exact(size_of::<sembuf>());
        matches!(self.kind, Kind::Semop | Kind::Semtimedop)
            && operations.any(|operation| flags_of(operation) & SEM_UNDO as i16 != 0)
    }
}

fn without_waiting(call: &NativeCall) -> Option<NativeCall> {
    let mut call = call.clone();
    let [first, _, third, _, fifth] = call.arguments.map(|it| it as i32);
    match call.kind {
        Kind::Msgsnd => call.arguments[3] |= IPC_NOWAIT as u64,
        // Without the flag, `MSG_COPY` is refused.
        Kind::Msgrcv if fifth & libc::MSG_COPY != 0 => {}
        Kind::Msgrcv => call.arguments[4] |= IPC_NOWAIT as u64,
        Kind::Semop | Kind::Semtimedop => {
            for operation in call.buffer.start.chunks_exact_mut(size_of::<sembuf>()) {
                let flags = flags_of(operation) | IPC_NOWAIT as i16;
                operation[FLAGS..].copy_from_slice(&flags.to_ne_bytes());
            }
        }
        // A segment remembers its creator's life, for `shm_rmid_forced`.
        Kind::Shmget if first == IPC_PRIVATE || third & IPC_CREAT != 0 => return None,
        _ => {}
    }
    Some(call)
}

fn flags_of(operation: &[u8]) -> i16 {
    i16::from_ne_bytes(array(&operation[FLAGS..]))
}

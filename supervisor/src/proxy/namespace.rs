//! Opening and joining the namespace, and telling the core whose calls these are.

use std::sync::Mutex;

use nix::unistd::Pid as OuterPid;
use sysvshim_core::store::{Absence, Cause};
use sysvshim_core::sys::identity::{self as core_identity, Capability, Credentials, Details};
use sysvshim_core::sys::process::{Birth, Pid, PidSpace};
use sysvshim_core::{Attempt, Call, Caller, Done, Errno, Failure, Gate, Result};
use sysvshim_core::{LAYOUT, Membership, Namespace, Thread};

use super::protocol::Reply;
use crate::environment::Variables;
use crate::status::{self, Identity};

#[derive(Clone, Copy)]
pub struct OpenNamespace(&'static Namespace);

/// This process's place in the namespace.
pub struct Member {
    namespace: &'static Namespace,
    gate: &'static Gate,
    caller: Option<Caller<'static>>,
    details: &'static Latest,
}

/// Whose call is being made.
#[derive(Default)]
struct Latest(Mutex<Identity>);

/// What `give_way` ends a call with. No System V call has this errno.
const GAVE_WAY: Errno = Errno::RESTART;

impl OpenNamespace {
    /// Opens the namespace for the rest of this process's life. A failure is reported.
    pub fn open(variables: &Variables, absence: Absence) -> Result<Self> {
        let (request, is_valid) = variables.request();
        let opened = is_valid.and_then(|()| Namespace::open(&request, LAYOUT, absence));
        Ok(Self(Box::leak(Box::new(opened.map_err(|cause| cause.report(&request.name))?))))
    }

    /// Whether the next call has writes to a setting to apply first.
    pub fn has_drafts(self) -> bool {
        sysvshim_core::proc::has_drafts(self.0.view())
    }
}

impl Member {
    pub fn new(OpenNamespace(namespace): OpenNamespace, gate: &'static Gate) -> Self {
        Self { namespace, gate, caller: None, details: Box::leak(Box::default()) }
    }

    /// Joins, if it has not yet. From then on this process's life is a sign of `identity`'s.
    pub fn join_as(&mut self, identity: &Identity) -> Result<&mut Self> {
        while self.caller.is_none() {
            let identity = self.convert(identity);
            match self.namespace.join(&Membership::new(), self.gate, Pid::own().space, &identity) {
                Ok(caller) => self.caller = Some(caller),
                Err(Failure::Restart | Failure::Busy) if !self.gate.is_signalled() => {}
                Err(Failure::Restart | Failure::Busy) => return Err(GAVE_WAY),
                Err(Failure::Refused(errno)) => return Err(errno),
                Err(Failure::NoRoom) => return Err(Errno::NOMEM),
                Err(Failure::Damaged) => return Err(self.report_damage()),
            }
        }
        Ok(self)
    }

    pub fn is_interrupted(&self) -> bool {
        self.gate.is_signalled()
    }

    /// A second place for this process, in `identity`'s name, until it is dropped.
    pub fn visit_as(&self, identity: &Identity) -> Option<Self> {
        let caller = self.namespace.visit(self.gate, &self.convert(identity)).ok()?;
        Some(Self { caller: Some(caller), ..*self })
    }

    /// Makes a call on behalf of `identity`.
    pub fn run<R>(
        &mut self,
        identity: &Identity,
        body: impl FnMut(&mut Call) -> Attempt<Done<R>>,
    ) -> Result<R> {
        let identity = self.join_as(identity)?.convert(identity);
        self.caller.iter_mut().for_each(|caller| caller.identity = identity);
        sysvshim_core::run(&*self, body)
    }

    fn convert(&self, it: &Identity) -> core_identity::Identity {
        self.details.with(|latest| latest.clone_from(it));
        let capabilities = Capability::from_bits_retain(it.capabilities);
        core_identity::Identity {
            pid: Pid { number: it.own_pid, space: PidSpace(it.pid_space) },
            credentials: Credentials::new(it.uid, it.gid, it.fsgid, capabilities, &it.groups),
            details: self.details,
        }
    }
}

impl<'n> Thread<'n> for &'n Member {
    fn caller(self) -> Attempt<&'n Caller<'n>> {
        self.caller.as_ref().ok_or(Failure::Damaged)
    }

    fn give_way(self) -> Result<()> {
        if self.gate.is_signalled() { Err(GAVE_WAY) } else { Ok(()) }
    }

    fn report_damage(self) -> Errno {
        self.namespace.files().report(Cause::INCONSISTENT)
    }
}

impl Latest {
    fn with<R>(&self, action: impl FnOnce(&mut Identity) -> R) -> R {
        action(&mut self.0.lock().expect("a panic aborts"))
    }
}

impl Details for Latest {
    fn birth(&self) -> Birth {
        self.with(|it| Birth::of(it.process))
    }

    fn real_uid(&self) -> u32 {
        self.with(|it| it.real_uid)
    }

    fn memlock_limit(&self) -> Option<u64> {
        self.with(|it| status::memory_lock_limit(OuterPid::from_raw(it.process)).unwrap_or(Some(0)))
    }

    fn has_group(&self, gid: u32) -> bool {
        self.with(|it| it.groups.contains(&gid))
    }
}

/// What to tell the tracer of a call that failed.
pub fn refusal(errno: Errno) -> Reply {
    if errno == GAVE_WAY { Reply::Repeat } else { Reply::Failed(errno.raw_os_error()) }
}

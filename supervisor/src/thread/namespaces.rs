//! Following a thread from one namespace to another, by `unshare`, `setns` or an exec.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::{Thread, let_call_run};
use crate::call::Syscall;
use crate::environment::{Environment, NAMESPACE};
use crate::held::Known;
use crate::memory::AddressSpace;
use crate::new_program;
use crate::proc_files::StandIns;
use crate::status::{self, Status};
use crate::tracee::{Stop, Tracee};

impl Thread {
    /// Follows an `unshare` or a `setns` that may move the thread to another IPC namespace. That
    /// applies its undo adjustments, and so does `CLONE_SYSVSEM`.
    pub(super) async fn change_namespace(&mut self, tracee: &Tracee, known: Known) -> Result<Stop> {
        let (before, namespaces) = (ipc_namespace(tracee.id()), &self.process.tracer.namespaces);
        let stop = let_call_run(tracee).await?;
        let after = ipc_namespace(tracee.id());
        let (is_unshare, [first, second, ..]) =
            (known.syscall == Syscall::Unshare, known.arguments);
        // A `setns` that names no kind of namespace may have been about another kind.
        let flags = if is_unshare { first } else { second } as i32;
        let is_asked_for = flags & libc::CLONE_NEWIPC != 0;
        let has_moved = if before == 0 || after == 0 { is_asked_for } else { after != before };
        if !matches!(stop, Stop::Return(0)) || !(is_unshare || is_asked_for || has_moved) {
            return Ok(stop);
        }
        let client = self.client(tracee)?;
        client.process.undo(client.identity).await?;
        if has_moved {
            namespaces.note(before, &self.process.environment);
            let environment = if is_unshare {
                self.unshared(after)?
            } else {
                namespaces
                    .find(after)
                    .unwrap_or_else(|| Rc::new(self.process.environment.unknown()))
            };
            self.process = Rc::new(self.process.moved_to(environment));
        }
        Ok(stop)
    }

    /// A fresh namespace, which stands in for the kernel's with this inode.
    pub(super) fn unshared(&self, inode: u64) -> Result<Rc<Environment>> {
        let tracer = self.process.tracer;
        let environment = self.process.environment.unshared(&tracer.environment, inode);
        let environment = Rc::new(environment.or(Err(Errno::ENOMEM))?);
        tracer.namespaces.note(inode, &environment);
        Ok(environment)
    }

    pub(super) async fn exec(&mut self, tracee: &Tracee) -> Result<()> {
        (self.identity, self.begun, self.stand_ins) = (None, None, StandIns::default());
        self.leave_address_space(tracee).await;
        tracee.space.replace(AddressSpace::new(tracee.id()));
        self.read_variables(tracee)?;
        let variables = &self.process.environment.variables;
        let is_stale =
            self.given.get(NAMESPACE).is_some_and(|it| Some(it) != variables.get(NAMESPACE));
        if is_stale && !self.has_unread_variables && !tracee.memory().is_locked() {
            new_program::rename_namespace(tracee, variables)?;
            self.given = Rc::new(variables.clone());
        }
        Ok(())
    }

    pub(super) fn read_variables(&mut self, tracee: &Tracee) -> Result<()> {
        let given = new_program::variables(tracee);
        self.has_unread_variables = given.is_none();
        let Some(given) = given else { return Ok(()) };
        if let Some(variables) = self.process.environment.changed_by_exec(&self.given, &given) {
            let environment = Environment::new(variables, Some(Status::of(tracee.id())?.user()));
            self.process = Rc::new(self.process.after_exec(Rc::new(environment)));
        }
        self.given = Rc::new(given);
        Ok(())
    }
}

/// The inode of the kernel's IPC namespace that a thread is in, or zero if that is hidden.
pub(super) fn ipc_namespace(thread: Pid) -> u64 {
    status::inspect(thread, "ns/ipc", fs::metadata).map_or(0, |it| it.ino())
}

//! Following a thread as it makes another thread or a process.

use std::rc::Rc;

use libc::{CLONE_NEWIPC, CLONE_THREAD, CLONE_VM, c_int};
use nix::Result;

use super::namespaces::ipc_namespace;
use super::{Thread, let_call_run};
use crate::attachments::Turn;
use crate::memory::AddressSpace;
use crate::process::Process;
use crate::tracee::{Stop, Tracee};

impl Thread {
    /// Lets the thread make another thread or a process.
    pub(super) async fn create(&self, tracee: &Tracee, flags: c_int) -> Result<Stop> {
        let is_fork = flags & CLONE_VM == 0;
        let turn = if is_fork { Some(self.attachments.take_turn().await) } else { None };
        let attempt = async {
            let stop = let_call_run(tracee).await?;
            if let Stop::Birth(_) = stop {
                self.give_birth(tracee, flags, turn)?;
            }
            Ok(stop)
        };
        let stop = self.process.tracer.events.expecting_birth(attempt).await?;
        // The child has the turn until its attachments are counted, as they must be on return.
        if is_fork {
            self.attachments.take_turn().await;
        }
        Ok(stop)
    }

    pub(super) fn give_birth(
        &self,
        tracee: &Tracee,
        flags: c_int,
        turn: Option<Turn>,
    ) -> Result<()> {
        let (id, tracer, has) = (tracee.child()?, self.process.tracer, |flag| flags & flag != 0);
        let mut environment = self.process.environment.clone();
        if has(CLONE_NEWIPC) {
            tracer.namespaces.note(ipc_namespace(tracee.id()), &environment);
            environment = self.unshared(ipc_namespace(id))?;
        }
        let process = match (has(CLONE_THREAD), has(CLONE_NEWIPC)) {
            (true, false) => self.process.clone(),
            (true, true) => Rc::new(self.process.moved_to(environment)),
            (false, _) => Rc::new(Process::new(tracer, id, environment)),
        };
        let (attachments, space) = if has(CLONE_VM) {
            (self.attachments.clone(), tracee.memory().space)
        } else {
            (Rc::default(), AddressSpace::new(id))
        };
        let (given, stand_ins) = (self.given.clone(), self.stand_ins.clone());
        Self { process, attachments, given, stand_ins, identity: None, begun: None, ..*self }
            .start(id, space, turn);
        Ok(())
    }
}

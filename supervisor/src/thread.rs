//! The life of one traced thread, from its first stop to its last.

use std::convert::Infallible;
use std::mem;
use std::rc::Rc;

use libc::{CLONE_THREAD, CLONE_VM, c_int};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::arch::Registers;
use super::attachments::{Attachments, Client, Turn};
use super::call::{Call, Kind, Syscall};
use super::held::{Ending, Held, Known};
use super::mapping::{self, Change};
use super::process::{Process, Tracer};
use super::status::{Identity, Status};
use super::tracee::{Stop, Tracee};

pub struct Thread {
    process: Rc<Process>,
    attachments: Rc<Attachments>,
    /// Read when a call needs it, and forgotten when it may have changed.
    identity: Option<Identity>,
}

impl Thread {
    /// Follows a process that has one thread and no attachment.
    pub fn adopt(tracer: &'static Tracer, id: Pid) {
        let process = Rc::new(Process::new(tracer, id));
        Self { process, attachments: Rc::default(), identity: None }.start(id, None);
    }

    /// A forked child brings its parent's turn, to copy the attachments under.
    fn start(mut self, id: Pid, parents: Option<Turn>) {
        self.process.tracer.events.follow(
            id,
            self.process.tracer.interception.way,
            |tracee| async move {
                tracee.follow(self.live(&tracee, parents)).await;
                // Linux ends attachments and undoes semaphores before it closes a process's pipes.
                self.leave_address_space(&tracee).await;
                drop(self);
                let _ = tracee.resume(Stop::Other);
            },
        );
    }

    async fn live(&mut self, tracee: &Tracee, parents: Option<Turn>) -> Result<Infallible> {
        if let Some(turn) = parents.filter(Turn::has_attachments) {
            self.attachments = turn.fork(self.client(tracee)?).await?;
        }
        loop {
            let stop = tracee.next_stop().await?;
            let stop = self.attend(tracee, stop).await?;
            tracee.resume(stop)?;
        }
    }

    /// Does what a stop calls for, and returns the stop that the thread is in afterwards.
    async fn attend(&mut self, tracee: &Tracee, stop: Stop) -> Result<Stop> {
        if let Some(known) = Known::at(tracee, stop)? {
            return match known.kind().filter(|&kind| self.process.tracer.interception.serves(kind))
            {
                Some(kind) => self.serve(tracee, stop, known, kind).await,
                // The program can bear an error, but not the signal.
                None if known.syscall == Syscall::Dispensable && stop.signal() != 0 => {
                    Held::new(tracee, stop, known)?.end(Err(Errno::ENOSYS).into()).await
                }
                None => self.watch(tracee, stop, known).await,
            };
        }
        match stop {
            Stop::Exec => {
                self.identity = None;
                self.leave_address_space(tracee).await;
            }
            // We could not read the call's flags, or another filter's listener let it pass ours.
            Stop::Birth(flags) => self.give_birth(tracee, flags, None)?,
            // Our filter has met a call of x32 or 32-bit ARM, which are not served. Or the
            // program's own filter wants a tracer that the program does not have.
            Stop::Filter(..) | Stop::Trap { is_ours: true, .. } => {
                Registers::read(tracee.id())?.give_result(tracee.id(), -i64::from(libc::ENOSYS))?;
                return Ok(Stop::Other);
            }
            _ => {}
        }
        Ok(stop)
    }

    async fn serve(
        &mut self,
        tracee: &Tracee,
        stop: Stop,
        known: Known,
        kind: Kind,
    ) -> Result<Stop> {
        let mut held = Held::new(tracee, stop, known)?;
        let ending = match known.decode(kind, tracee) {
            Ok(call) => self.make(&mut held, call).await?,
            Err(errno) => Err(errno).into(),
        };
        held.end(ending).await
    }

    async fn make(&mut self, held: &mut Held<'_>, call: Call) -> Result<Ending> {
        let attachments = self.attachments.clone();
        let client = self.client(held.tracee)?;
        let ending = match call.kind {
            Kind::Shmat => attachments.take_turn().await.attach(held, client, call.arguments).await,
            Kind::Shmdt => {
                attachments.take_turn().await.detach(held, client, call.arguments[0]).await
            }
            _ => client.process.make(held, call, client.identity).await,
        };
        Ok(match (ending?, call.result_at) {
            (Ending::Result(result @ 0..), Some(place)) => {
                held.tracee.memory().write(place, &(result as u32).to_le_bytes()).map(|()| 0).into()
            }
            (ending, _) => ending,
        })
    }

    /// Lets the kernel make a call, and keeps up with its effect.
    async fn watch(&mut self, tracee: &Tracee, stop: Stop, known: Known) -> Result<Stop> {
        let [first, ..] = known.arguments;
        let birth = match known.syscall {
            Syscall::Fork => Some(0),
            Syscall::Vfork => Some(CLONE_VM),
            Syscall::Clone => Some(first as c_int),
            Syscall::Clone3 => tracee.memory().read_array(first).map(c_int::from_le_bytes).ok(),
            _ => None,
        };
        if let Some(flags) = birth {
            return self.create(tracee, flags).await;
        }
        if known.syscall == Syscall::SetCredentials {
            self.identity = None;
        }
        let change = Change::made_by(&known, tracee.memory());
        let Some(change) = change.filter(|it| self.attachments.are_concerned_by(it)) else {
            return Ok(stop);
        };
        let turn = self.attachments.take_turn().await;
        let stop = let_call_run(tracee).await?;
        if let Stop::Return(result) = stop
            && let Ok(result) = mapping::outcome(result)
        {
            turn.record(self.client(tracee)?, change.effect(result)).await?;
        }
        Ok(stop)
    }

    /// Lets the thread make another thread or a process.
    async fn create(&self, tracee: &Tracee, flags: c_int) -> Result<Stop> {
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

    fn give_birth(&self, tracee: &Tracee, flags: c_int, turn: Option<Turn>) -> Result<()> {
        let id = tracee.child()?;
        let process = match flags & CLONE_THREAD {
            0 => Rc::new(Process::new(self.process.tracer, id)),
            _ => self.process.clone(),
        };
        let attachments =
            if flags & CLONE_VM == 0 { Rc::default() } else { self.attachments.clone() };
        Self { process, attachments, identity: None }.start(id, turn);
        Ok(())
    }

    async fn leave_address_space(&mut self, tracee: &Tracee) {
        if let Some(attachments) = Rc::into_inner(mem::take(&mut self.attachments))
            && !attachments.is_empty()
            && let Ok(client) = self.client(tracee)
        {
            attachments.release(client).await;
        }
    }

    fn client(&mut self, tracee: &Tracee) -> Result<Client<'_>> {
        let identity = match &mut self.identity {
            Some(identity) => identity,
            unknown => unknown.insert(Status::of(tracee.id())?.identity()?),
        };
        Ok(Client { process: &self.process, identity })
    }
}

/// Runs the call that the thread is entering, until it returns or has made a child.
async fn let_call_run(tracee: &Tracee) -> Result<Stop> {
    tracee.step(0)?;
    tracee.next_stop().await
}

//! The life of one traced thread, from its first stop to its last.

mod births;
mod namespaces;

use std::convert::Infallible;
use std::mem;
use std::rc::Rc;

use libc::{CLONE_NEWIPC, CLONE_VM, PR_GET_DUMPABLE, PR_SET_DUMPABLE, c_int};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;
use sysvshim_core::address_space::Change;

use crate::QUESTION;
use crate::arch::Registers;
use crate::attachments::{Attachments, Client, Turn};
use crate::call::{Call, Kind, Syscall};
use crate::environment::Variables;
use crate::filter::Way;
use crate::held::{Ending, Held, Known, outcome};
use crate::interruptions::{self, Begun, Interrupted};
use crate::mapping::change_made_by;
use crate::memory::AddressSpace;
use crate::proc_files::{Opening, StandIns};
use crate::process::{Process, Tracer};
use crate::status::{Identity, Status};
use crate::tracee::{Stop, Tracee};

pub struct Thread {
    process: Rc<Process>,
    attachments: Rc<Attachments>,
    /// The variables that its program was started with, as far as they have been read.
    given: Rc<Variables>,
    /// Whether its program has been undumpable since the exec, so that they are still unread.
    has_unread_variables: bool,
    /// Read when a call needs it, and forgotten when it may have changed.
    identity: Option<Identity>,
    begun: Option<Begun>,
    stand_ins: StandIns,
}

impl Thread {
    /// Follows a process that has one thread and no attachment, in the launcher's environment.
    pub fn adopt(tracer: &'static Tracer, id: Pid) {
        let thread = Self {
            process: Rc::new(Process::new(tracer, id, tracer.environment.clone())),
            attachments: Rc::default(),
            given: Rc::new(tracer.environment.variables.clone()),
            has_unread_variables: false,
            identity: None,
            begun: None,
            stand_ins: StandIns::default(),
        };
        thread.start(id, AddressSpace::new(id), None);
    }

    /// A forked child brings its parent's turn, to copy the attachments under.
    fn start(mut self, id: Pid, space: Rc<AddressSpace>, parents: Option<Turn>) {
        let tracer = self.process.tracer;
        tracer.events.follow(id, tracer.interception.way, space, async move |tracee| {
            tracee.follow(self.live(tracee, parents)).await;
            // Linux ends attachments and undoes semaphores before it closes a process's pipes.
            self.leave_address_space(tracee).await;
            drop(self);
        });
    }

    async fn live(&mut self, tracee: &Tracee, parents: Option<Turn>) -> Result<Infallible> {
        if let Some(turn) = parents.filter(Turn::has_attachments) {
            self.attachments = turn.fork(self.client(tracee)?).await?;
        }
        loop {
            let stop = tracee.next_stop().await?;
            let stop = self.attend(tracee, stop).await?;
            tracee.resume(stop, !self.stand_ins.is_empty())?;
        }
    }

    /// Does what a stop calls for, and returns the stop that the thread is in afterwards.
    async fn attend(&mut self, tracee: &Tracee, stop: Stop) -> Result<Stop> {
        let known = Known::at(tracee, stop)?;
        if let Stop::Entry(_) = stop {
            self.stand_ins.check(tracee.id());
            if let Some(known) = known
                && let Some(stand_in) = self.stand_ins.concerned_by(tracee.id(), &known)
            {
                return stand_in.attend(tracee, self.client(tracee)?, stop, known).await;
            }
            // The filter will stop any other call that matters.
            if tracee.way != Way::EveryCall {
                return Ok(stop);
            }
        }
        if let Some(known) = known {
            return self.attend_call(tracee, stop, known).await;
        }
        match stop {
            Stop::Exec => self.exec(tracee).await?,
            // We could not read the call's flags, or another filter's listener let it pass ours.
            Stop::Birth(flags) => self.give_birth(tracee, flags, None)?,
            // Our filter has met a call of x32 or 32-bit ARM, which are not served. Or the
            // program's own filter wants a tracer that the program does not have.
            Stop::Filter(..) | Stop::Trap { is_ours: true, .. } => {
                Registers::read(tracee.id())?.give_result(tracee.id(), -i64::from(libc::ENOSYS))?;
                return Ok(Stop::Other);
            }
            Stop::Signal(_) | Stop::Other => {
                if let Some(interrupted) = Interrupted::at(tracee, stop, self.begun.take())? {
                    let mut held = Held::new(tracee, Stop::Other, interrupted.call)?;
                    self.unlock_memory(&mut held).await?;
                    let alarms = &self.process.tracer.events.alarms;
                    let ending = interrupted.carry_on(&mut held, alarms).await?;
                    return held.end(ending).await;
                }
            }
            Stop::Group => {
                self.begun = None;
                interruptions::let_stand(tracee)?;
            }
            _ => {}
        }
        Ok(stop)
    }

    async fn attend_call(&mut self, tracee: &Tracee, stop: Stop, known: Known) -> Result<Stop> {
        let hold = || Held::new(tracee, stop, known);
        if known.reads_memory() && tracee.memory().is_locked() {
            let mut held = hold()?;
            self.unlock_memory(&mut held).await?;
            return held.end(Ending::Repeat).await;
        }
        if let Some(kind) = known.kind().filter(|kind| self.process.serves(kind.mechanism())) {
            let mut held = hold()?;
            let ending = match known.decode(kind, tracee) {
                Ok(call) => self.make(&mut held, call).await?,
                Err(errno) => Err(errno).into(),
            };
            return held.end(ending).await;
        }
        match known.syscall {
            // The program can bear an error, but not the signal.
            _ if matches!(stop, Stop::Trap { .. }) => hold()?.end(Err(Errno::ENOSYS).into()).await,
            Syscall::Munmap if known.arguments[..2] == [QUESTION as u64, 0] => {
                let answer = self.process.tracer.interception.mechanisms.0;
                hold()?.end(Ending::Result(answer.into())).await
            }
            _ => self.watch(tracee, stop, known).await,
        }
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
        let ([first, second, ..], memory) = (known.arguments, tracee.memory());
        self.begun = Begun::note(tracee, known)?;
        match known.syscall {
            Syscall::Fork => self.create(tracee, 0).await,
            Syscall::Vfork => self.create(tracee, CLONE_VM).await,
            Syscall::Clone => self.create(tracee, first as c_int).await,
            Syscall::Clone3 => match memory.read_array(first) {
                Ok(flags) => self.create(tracee, c_int::from_le_bytes(flags)).await,
                Err(_) => Ok(stop),
            },
            Syscall::Prctl if first as c_int != PR_SET_DUMPABLE => Ok(stop),
            Syscall::SetCredentials | Syscall::Prctl | Syscall::Unshare | Syscall::Setns => {
                self.identity = None;
                memory.keep_open();
                let moves = match known.syscall {
                    Syscall::Unshare => first as c_int & (CLONE_NEWIPC | libc::CLONE_SYSVSEM) != 0,
                    Syscall::Setns => second as c_int == 0 || second as c_int & CLONE_NEWIPC != 0,
                    _ => false,
                };
                if moves { self.change_namespace(tracee, known).await } else { Ok(stop) }
            }
            _ => match (Opening::suspect(&known, &memory), change_made_by(&known, &memory)) {
                (Some(opening), _) => self.open(tracee, known, &opening).await,
                (_, Some(change)) if self.attachments.are_concerned_by(&change) => {
                    self.rearrange(tracee, &change).await
                }
                _ => Ok(stop),
            },
        }
    }

    async fn open(&mut self, tracee: &Tracee, known: Known, opening: &Opening) -> Result<Stop> {
        let stop = let_call_run(tracee).await?;
        let Stop::Return(result) = stop else { return Ok(stop) };
        if !opening.may_be_ours(tracee.id(), outcome(result)) {
            return Ok(stop);
        }
        let mut held = Held::new(tracee, stop, known)?;
        let mut stand_ins = mem::take(&mut self.stand_ins);
        let client = self.client(tracee)?;
        let ending = opening.finish(&mut held, client, &mut stand_ins, outcome(result)).await?;
        self.stand_ins = stand_ins;
        held.end(ending).await
    }

    async fn rearrange(&mut self, tracee: &Tracee, change: &Change) -> Result<Stop> {
        let turn = self.attachments.take_turn().await;
        let stop = let_call_run(tracee).await?;
        if let Stop::Return(result) = stop
            && let Ok(result) = outcome(result)
        {
            turn.record(self.client(tracee)?, change, result).await?;
        }
        Ok(stop)
    }

    /// Gets into an address space that has been undumpable since it was made. No way in can be
    /// opened then, so the thread makes itself dumpable for as long as it takes to open one.
    async fn unlock_memory(&mut self, held: &mut Held<'_>) -> Result<()> {
        let memory = held.tracee.memory();
        if !memory.is_locked() {
            return Ok(());
        }
        // No other thread may fork meanwhile, since its child would stay dumpable.
        let _turn = self.attachments.take_turn().await;
        if memory.is_locked()
            && held.inject(Syscall::Prctl, &[PR_GET_DUMPABLE as u64]).await? != Ok(1)
        {
            let _ = held.inject(Syscall::Prctl, &[PR_SET_DUMPABLE as u64, 1]).await?;
            memory.keep_open();
            if self.has_unread_variables {
                self.read_variables(held.tracee)?;
            }
            let _ = held.inject(Syscall::Prctl, &[PR_SET_DUMPABLE as u64, 0]).await?;
        }
        memory.settle();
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
            unknown => unknown.insert(Status::of(tracee.id())?.identity()),
        };
        Ok(Client { process: &self.process, identity })
    }
}

/// Runs the call that the thread is entering, until it returns or has made a child.
async fn let_call_run(tracee: &Tracee) -> Result<Stop> {
    tracee.step(0)?;
    tracee.next_stop().await
}

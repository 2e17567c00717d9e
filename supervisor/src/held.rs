//! A thread that is held at a system call: answering it, or making the thread call something else.

use nix::Result;

use super::arch::{Abi, MULTIPLEXER_MASK, Registers};
use super::call::{Call, Kind, Syscall};
use super::tracee::{Entered, Stop, Tracee};

/// A system call that the tracer knows.
#[derive(Clone, Copy)]
pub struct Known {
    abi: &'static Abi,
    number: i64,
    pub syscall: Syscall,
    pub arguments: [u64; 6],
}

impl Known {
    /// The call that a thread is about to make at this stop, or has been refused, if it is our
    /// business.
    pub fn at(tracee: &Tracee, stop: Stop) -> Result<Option<Self>> {
        let (audit, number, arguments) = match stop {
            Stop::Entry(Entered { audit, number, arguments })
            | Stop::Filter(Entered { audit, number, arguments }, true) => {
                (audit, number, Some(arguments))
            }
            Stop::Trap { audit, number, .. } => (audit, number, None),
            _ => return Ok(None),
        };
        let Some(abi) = Abi::named(audit) else { return Ok(None) };
        let Some((_, syscall)) = abi.syscalls().find(|it| it.0 == number) else { return Ok(None) };
        if matches!(stop, Stop::Trap { is_ours: false, .. }) && syscall != Syscall::Dispensable {
            return Ok(None);
        }
        let arguments = match arguments {
            Some(arguments) => arguments,
            None => Registers::read(tracee.id())?.arguments(abi),
        };
        Ok(Some(Self { abi, number, syscall, arguments: arguments.map(|it| it & abi.word) }))
    }

    /// Which of the twelve it is, if any.
    pub fn kind(&self) -> Option<Kind> {
        let choice = self.arguments[0] as u32 & MULTIPLEXER_MASK;
        match self.syscall {
            Syscall::Ipc(kind) => Some(kind),
            Syscall::Multiplexer => Some(self.abi.multiplexed.iter().find(|it| it.0 == choice)?.1),
            _ => None,
        }
    }

    pub fn decode(&self, kind: Kind, tracee: &Tracee) -> Result<Call> {
        let is_multiplexed = self.syscall == Syscall::Multiplexer;
        (self.abi.decode)(kind, is_multiplexed, self.arguments, tracee.memory())
    }
}

/// How a held call ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// With a value, or a negated errno.
    Result(i64),
    /// It did nothing, and is made again after any handlers have run.
    Repeat,
    /// The same, but it fails with `EINTR` if a handler does run.
    RepeatUnlessHandled,
}

impl From<Result<i64>> for Ending {
    fn from(result: Result<i64>) -> Self {
        Self::Result(result.unwrap_or_else(|errno| -(errno as i64)))
    }
}

pub struct Held<'t> {
    pub tracee: &'t Tracee,
    /// The stop that the thread is in now.
    pub stop: Stop,
    known: Known,
    registers: Registers,
    /// The signals that it blocked itself, while we block all.
    own_mask: Option<u64>,
}

impl<'t> Held<'t> {
    pub fn new(tracee: &'t Tracee, stop: Stop, known: Known) -> Result<Self> {
        // A trap that we answer is not the program's to see.
        let stop = if let Stop::Trap { .. } = stop { Stop::Other } else { stop };
        Ok(Self { tracee, stop, known, registers: Registers::read(tracee.id())?, own_mask: None })
    }

    /// Whether a system call's argument can hold this.
    pub fn can_pass(&self, value: u64) -> bool {
        value <= self.known.abi.word
    }

    /// Sets the thread up to make `syscall` in place of its own, as soon as it runs.
    pub fn aim(&self, syscall: Syscall, arguments: [u64; 6]) -> Result<()> {
        let is_entering = matches!(self.stop, Stop::Entry(_) | Stop::Filter(..));
        let call = (self.known.abi.number_of(syscall), arguments);
        self.registers.make_call(self.tracee.id(), self.known.abi, call, is_entering)
    }

    /// Has the thread make a system call that does not block, and returns what that returned.
    /// Signals wait from now until [`Self::end`].
    pub async fn inject(&mut self, syscall: Syscall, arguments: [u64; 6]) -> Result<i64> {
        if self.own_mask.is_none() {
            self.own_mask = Some(self.tracee.block_signals(u64::MAX)?);
        }
        self.aim(syscall, arguments)?;
        self.run_to_return().await
    }

    async fn run_to_return(&mut self) -> Result<i64> {
        loop {
            // SIGSTOP cannot be blocked. The thread takes it, and runs on for now.
            self.tracee.step(self.stop.signal())?;
            self.stop = self.tracee.next_stop().await?;
            if let Stop::Return(result) = self.stop {
                return Ok(result);
            }
        }
    }

    /// Ends the call, and returns the stop from which the thread is to be resumed.
    pub async fn end(mut self, ending: Ending) -> Result<Stop> {
        // Filters see a call after this stop, and may kill for one that is merely cancelled.
        if let Stop::Entry(_) = self.stop {
            self.aim(Syscall::Getppid, [0; 6])?;
            self.run_to_return().await?;
        }
        if let Some(mask) = self.own_mask {
            self.tracee.block_signals(mask)?;
            // If its process was stopped meanwhile, this is where the thread joins it.
            self.tracee.interrupt()?;
        }
        let (registers, id) = (self.registers, self.tracee.id());
        match ending {
            Ending::Result(result) => registers.give_result(id, result),
            Ending::Repeat => registers.repeat(id, self.known.number),
            Ending::RepeatUnlessHandled => registers.repeat_unless_handled(id, self.known.number),
        }?;
        Ok(self.stop)
    }
}

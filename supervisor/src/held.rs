//! A thread that is held at a system call: answering it, or making the thread call something else.

use std::mem;
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE, SIGPIPE, SIGXFSZ};
use nix::Result;
use nix::errno::Errno;
use sysvshim_core::segment_files::KERNEL_MARK;

use crate::arch::{Abi, MULTIPLEXER_MASK, Registers};
use crate::call::{Call, Kind, Syscall};
use crate::memory::Memory;
use crate::tracee::{Entered, Stop, Tracee};

/// The results below zero that are errors. The others are addresses.
const ERRORS: Range<i64> = -4095..0;
/// A 32-bit thread needs this for a file past 2 GiB. libc says zero for a 64-bit one.
const O_LARGEFILE: i32 = rustix::fs::OFlags::LARGEFILE.bits() as i32;

/// A system call that the tracer knows.
#[derive(Clone, Copy)]
pub struct Known {
    pub abi: &'static Abi,
    pub number: i64,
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
        let Some(known) = Self::numbered(audit, number) else { return Ok(None) };
        let is_foreign_trap = matches!(stop, Stop::Trap { is_ours: false, .. });
        if is_foreign_trap && known.syscall != Syscall::Dispensable {
            return Ok(None);
        }
        Ok(Some(known.with(match arguments {
            Some(arguments) => arguments,
            None => Registers::read(tracee.id())?.arguments(known.abi),
        })))
    }

    /// The call of this number, with no arguments yet.
    pub fn numbered(audit: u32, number: i64) -> Option<Self> {
        let abi = Abi::named(audit)?;
        let (_, syscall) = abi.syscalls().find(|it| it.0 == number)?;
        Some(Self { abi, number, syscall, arguments: [0; 6] })
    }

    pub fn with(self, arguments: [u64; 6]) -> Self {
        Self { arguments: arguments.map(|it| it & self.abi.word), ..self }
    }

    /// Another call in the same ABI. The arguments that are left out are zero.
    pub fn another(&self, syscall: Syscall, arguments: &[u64]) -> Self {
        let all = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        Self { number: self.abi.number_of(syscall), syscall, ..*self }.with(all)
    }

    /// Which of the twelve it is, if any. The library's own calls to the kernel do not count.
    pub fn kind(&self) -> Option<Kind> {
        let choice = self.arguments[0] as u32 & MULTIPLEXER_MASK;
        match self.syscall {
            Syscall::Ipc(kind) if kind.mechanism() == "shm" && self.arguments[5] == KERNEL_MARK => {
                None
            }
            Syscall::Ipc(kind) => Some(kind),
            Syscall::Multiplexer => Some(self.abi.multiplexed.iter().find(|it| it.0 == choice)?.1),
            _ => None,
        }
    }

    /// Whether the tracer has to look into the thread's memory for this call.
    pub fn reads_memory(&self) -> bool {
        use Syscall::*;
        matches!(
            self.syscall,
            Ipc(_) | Multiplexer | IndirectMmap | Clone3 | Open | Creat | Openat | Openat2
        )
    }

    /// The direct call that a `socketcall()` stands for, or else this call.
    pub fn demultiplexed(self, memory: &Memory) -> Self {
        let [choice, address, ..] = self.arguments;
        let calls =
            self.abi.socket_calls.iter().filter(|_| self.syscall == Syscall::SocketMultiplexer);
        let direct = calls.copied().find(|it| it.0 == choice).and_then(|(_, number, count)| {
            let mut arguments = memory.read_words(address, count, self.abi.word_size());
            arguments.resize(self.arguments.len(), 0);
            Some(Self::numbered(self.abi.audit, number)?.with(arguments.try_into().ok()?))
        });
        direct.unwrap_or(self)
    }

    pub fn decode(&self, kind: Kind, tracee: &Tracee) -> Result<Call> {
        let is_multiplexed = self.syscall == Syscall::Multiplexer;
        (self.abi.decode)(kind, is_multiplexed, self.arguments, &tracee.memory())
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

/// In what its methods return, an outer error is the tracer's and an inner one is the thread's.
pub struct Held<'t> {
    pub tracee: &'t Tracee,
    /// The stop that the thread is in now.
    pub stop: Stop,
    pub known: Known,
    /// What the thread is to write to its standard error before the call ends.
    pub messages: Vec<u8>,
    registers: Registers,
    /// The signals that it blocked itself, while we block all.
    own_mask: Option<u64>,
}

impl<'t> Held<'t> {
    pub fn new(tracee: &'t Tracee, stop: Stop, known: Known) -> Result<Self> {
        // A trap that we answer is not the program's to see.
        let stop = if let Stop::Trap { .. } = stop { Stop::Other } else { stop };
        let registers = Registers::read(tracee.id())?;
        Ok(Self { tracee, stop, known, messages: Vec::new(), registers, own_mask: None })
    }

    /// Sets the thread up to make `call` in place of its own, as soon as it runs.
    pub fn aim(&self, call: Known) -> Result<()> {
        let (id, is_entering) = (self.tracee.id(), self.is_entering());
        self.registers.make_call(id, call.abi, (call.number, call.arguments), is_entering)
    }

    /// Has the thread make a system call. Signals wait from now until [`Self::admit_signals`].
    pub async fn inject(&mut self, syscall: Syscall, arguments: &[u64]) -> Result<Result<u64>> {
        if self.own_mask.is_none() {
            self.own_mask = Some(self.tracee.block_signals(u64::MAX)?);
        }
        self.aim(self.known.another(syscall, arguments))?;
        self.run_to_return(0).await.map(outcome)
    }

    /// Injects a call that takes a buffer. `arguments` is given the address of a copy of `buffer`,
    /// which is copied back afterwards. The copy has pages of its own, because a goroutine's stack
    /// has no room to borrow.
    pub async fn inject_with<const N: usize>(
        &mut self,
        syscall: Syscall,
        buffer: &mut [u8],
        arguments: impl FnOnce(u64) -> [u64; N],
    ) -> Result<Result<u64>> {
        let (length, memory) = (buffer.len(), self.tracee.memory());
        let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        let mapping = [0, length as u64, protection as u64, flags as u64];
        let address = match self.inject(Syscall::Mmap, &mapping).await? {
            Ok(address) => address,
            failure => return Ok(failure),
        };
        let result = match memory.write(address, buffer) {
            Ok(()) => self.inject(syscall, &arguments(address)).await?,
            Err(errno) => Err(errno),
        };
        let copy = memory.read(address, length);
        buffer[..copy.len()].copy_from_slice(&copy);
        let _ = self.inject(Syscall::Munmap, &[address, length as u64]).await?;
        Ok(result)
    }

    /// Has the thread open a file, and returns its descriptor.
    pub async fn open(&mut self, path: &[u8], flags: i32) -> Result<Result<u64>> {
        let arguments = |path| [libc::AT_FDCWD as u64, path, (flags | O_LARGEFILE) as u64];
        self.inject_with(Syscall::Openat, &mut [path, b"\0"].concat(), arguments).await
    }

    pub async fn close(&mut self, descriptor: u64) -> Result<()> {
        self.inject(Syscall::Close, &[descriptor]).await.map(drop)
    }

    /// Has the thread write to a descriptor. A signal that a failure raises is discarded.
    pub async fn write(&mut self, descriptor: u64, mut bytes: Vec<u8>) -> Result<Result<u64>> {
        let length = bytes.len() as u64;
        let result =
            self.inject_with(Syscall::Write, &mut bytes, |at| [descriptor, at, length]).await?;
        let signal = match result {
            Err(Errno::EPIPE) => SIGPIPE,
            Err(Errno::EFBIG) => SIGXFSZ,
            _ => return Ok(result),
        };
        self.tracee.block_signals(!(1 << (signal - 1)))?;
        self.aim(self.known.another(Syscall::Getppid, &[]))?;
        self.run_to_return(signal).await?;
        self.tracee.block_signals(u64::MAX).map(|_| result)
    }

    /// Has the thread write out [`Self::messages`]. The supervisor keeps no copy of the program's
    /// standard error, so that a pipe ends when the program closes it.
    pub async fn write_messages(&mut self) -> Result<()> {
        let messages = mem::take(&mut self.messages);
        if !messages.is_empty() {
            let _ = self.write(libc::STDERR_FILENO as u64, messages).await?;
        }
        Ok(())
    }

    /// Gives the thread its own signal mask back.
    pub fn admit_signals(&mut self) -> Result<()> {
        let Some(mask) = self.own_mask.take() else { return Ok(()) };
        self.tracee.block_signals(mask)?;
        // If its process was stopped meanwhile, this is where the thread joins it.
        self.tracee.interrupt()
    }

    /// Ends the call, and returns the stop from which the thread is to be resumed.
    pub async fn end(mut self, ending: Ending) -> Result<Stop> {
        self.write_messages().await?;
        // Filters see a call after this stop, and may kill for one that is merely cancelled.
        if let Stop::Entry(_) = self.stop {
            self.aim(self.known.another(Syscall::Getppid, &[]))?;
            self.run_to_return(0).await?;
        }
        self.admit_signals()?;
        let (registers, id, number) = (self.registers, self.tracee.id(), self.known.number);
        match ending {
            Ending::Result(result) => registers.give_result(id, result),
            // That puts the call's number back, and a thread that is entering a call would then
            // make it in the kernel.
            Ending::RepeatUnlessHandled if !self.is_entering() => {
                registers.repeat_unless_handled(id, number)
            }
            Ending::Repeat | Ending::RepeatUnlessHandled => registers.repeat(id, number),
        }?;
        Ok(self.stop)
    }

    fn is_entering(&self) -> bool {
        matches!(self.stop, Stop::Entry(_) | Stop::Filter(..))
    }

    async fn run_to_return(&mut self, discarded: i32) -> Result<i64> {
        loop {
            // The kernel queues a signal again if it is blocked. SIGSTOP cannot be, so the thread
            // takes it, and runs on for now.
            self.tracee
                .step(Some(self.stop.signal()).filter(|&it| it != discarded).unwrap_or(0))?;
            self.stop = self.tracee.next_stop().await?;
            if let Stop::Return(result) = self.stop {
                return Ok(result);
            }
        }
    }
}

/// Tells a system call's errors from its other results.
pub fn outcome(result: i64) -> Result<u64> {
    if ERRORS.contains(&result) { Err(Errno::from_raw(-result as i32)) } else { Ok(result as u64) }
}

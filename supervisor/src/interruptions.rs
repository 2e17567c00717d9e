//! Hiding the signals that a program ignores.
//!
//! The kernel discards such a signal when it is sent, unless the thread is traced. A traced thread
//! is woken, so that its tracer can see the signal. Most calls then start again by themselves. But
//! some waits fail with `EINTR`, and a transfer that has moved some data returns the count so far.
//! The tracer has the thread carry on with those, and gives the program the result of the whole.

use std::time::{Duration, Instant};

use futures_lite::future;
use libc::{EAGAIN, EINTR, SO_RCVTIMEO, SO_SNDTIMEO, SOL_SOCKET};
use nix::Result;

use crate::alarms::Alarms;
use crate::arch::Registers;
use crate::call::{Kind, Limit, Syscall};
use crate::held::{Ending, Held, Known};
use crate::memory::word;
use crate::status::{self, Disposition, Status};
use crate::tracee::{Stop, Tracee};
use crate::transfer::Transfer;

const INTERRUPTED: i64 = -EINTR as i64;
/// The kernel's own results for a call that it means to make again.
const RESTARTING: std::ops::RangeInclusive<i64> = -516..=-512;

/// The latest call that a thread was seen to begin, among those that a signal can end.
#[derive(Clone, Copy)]
pub struct Begun {
    call: Known,
    time: Instant,
    /// The program counter and the stack pointer, where they are needed to recognise the call.
    place: Option<[u64; 2]>,
}

/// A call that a thread is returning from, and that a signal may have ended early.
pub struct Interrupted {
    pub call: Known,
    began: Instant,
    /// How many bytes it has moved.
    moved: u64,
}

/// How one attempt to go on with a call has ended.
enum Attempt {
    Returned(i64),
    TimedOut,
    /// A signal has come that the program does not ignore.
    Signalled,
}

impl Begun {
    pub fn note(tracee: &Tracee, call: Known) -> Result<Option<Self>> {
        if limit(&call).is_none() {
            return Ok(None);
        }
        let registers = (!Registers::OUTLAST_A_CALL).then(|| Registers::read(tracee.id()));
        let place = registers.transpose()?.map(Registers::place);
        Ok(Some(Self { call, time: Instant::now(), place }))
    }
}

impl Interrupted {
    /// The call that has been ended by a stop that an untraced thread would not have made.
    pub fn at(tracee: &Tracee, stop: Stop, begun: Option<Begun>) -> Result<Option<Self>> {
        let registers = Registers::read(tracee.id())?;
        let Some((number, result @ (INTERRUPTED | 1..))) = registers.returning() else {
            return Ok(None);
        };
        let begun = begun.filter(|begun| begun.call.number == number);
        let call = if Registers::OUTLAST_A_CALL {
            Known::numbered(tracee.audit()?, number).map(|it| it.with(registers.arguments(it.abi)))
        } else {
            begun.filter(|begun| begun.place == Some(registers.place())).map(|begun| begun.call)
        };
        let Some(call) = call.map(|call| call.demultiplexed(&tracee.memory())) else {
            return Ok(None);
        };
        let moved = result.max(0) as u64;
        let may_go_on =
            limit(&call).is_some() && (moved == 0 || Transfer::may_be_short(&call, moved));
        let began = begun.map_or_else(Instant::now, |begun| begun.time);
        Ok((may_go_on && is_unnoticed(tracee, stop)?).then_some(Self { call, began, moved }))
    }

    /// Has the thread make the rest of the call, and returns the result of the whole.
    pub async fn carry_on(mut self, held: &mut Held<'_>, alarms: &Alarms) -> Result<Ending> {
        let (duration, timed_out) = self.time_limit(held).await?;
        let deadline = duration.and_then(|duration| self.began.checked_add(duration));
        let transfer = Transfer::of(held, &self.call).await?;
        held.admit_signals()?;
        loop {
            let rest = transfer.as_ref().and_then(|transfer| transfer.after(self.moved));
            let Some(call) = (if self.moved == 0 { Some(self.call) } else { rest }) else { break };
            let result = match attempt(held, call, deadline, alarms).await? {
                Attempt::Returned(result) => result,
                Attempt::TimedOut => timed_out,
                Attempt::Signalled => INTERRUPTED,
            };
            match result {
                1.. if transfer.is_some() => self.moved += result as u64,
                _ if self.moved == 0 => return Ok(Ending::Result(result)),
                _ => break,
            }
        }
        Ok(Ending::Result(self.moved as i64))
    }

    /// How long the call may take, and what it returns after that.
    async fn time_limit(&self, held: &mut Held<'_>) -> Result<(Option<Duration>, i64)> {
        let (arguments, word_size) = (self.call.arguments, self.call.abi.word_size());
        let error = |errno| -i64::from(errno);
        let (option, errno) = match limit(&self.call) {
            Some(Limit::Milliseconds(at)) => {
                let milliseconds = u64::try_from(arguments[at] as i32).ok();
                return Ok((milliseconds.map(Duration::from_millis), 0));
            }
            Some(Limit::Timespec { at, has_64_bits, fails }) => {
                let size = if has_64_bits { size_of::<u64>() } else { word_size };
                let duration = match held.tracee.memory().read_words(arguments[at], 2, size)[..] {
                    [seconds, nanoseconds] => Some(duration(seconds, nanoseconds as u32 as u64)),
                    _ => None,
                };
                return Ok((duration, if fails { error(EAGAIN) } else { 0 }));
            }
            Some(Limit::Unlimited) | None => return Ok((None, 0)),
            Some(Limit::Receiving) => (SO_RCVTIMEO, EAGAIN),
            Some(Limit::Sending) => (SO_SNDTIMEO, EAGAIN),
            Some(Limit::Connecting) => {
                let family = held.tracee.memory().read_words(arguments[1], 1, 2);
                (
                    SO_SNDTIMEO,
                    if family == [libc::AF_UNIX as u64] { EAGAIN } else { libc::EINPROGRESS },
                )
            }
        };
        let time =
            socket_option(held, arguments[0], option, 2 * word_size).await?.unwrap_or_default();
        let (seconds, microseconds) = time.split_at(time.len() / 2);
        let duration = duration(word(seconds), 1000 * word(microseconds));
        Ok((Some(duration).filter(|it| !it.is_zero()), error(errno)))
    }
}

/// A stop that the program notices ends these calls with `EINTR` on Linux too. This keeps the
/// `SIGCONT` that follows from being taken for the cause.
pub fn let_stand(tracee: &Tracee) -> Result<()> {
    let registers = Registers::read(tracee.id())?;
    match registers.returning().filter(|_| Registers::OUTLAST_A_CALL) {
        Some((_, result @ (INTERRUPTED | 1..))) => registers.give_result(tracee.id(), result),
        _ => Ok(()),
    }
}

/// An option's `size` bytes, unless the descriptor is not a socket.
pub async fn socket_option(
    held: &mut Held<'_>,
    socket: u64,
    option: i32,
    size: usize,
) -> Result<Option<Vec<u8>>> {
    // Where the tracer can tell, the thread is spared calls that its own filter might not allow.
    let target = status::inspect(held.tracee.id(), &format!("fd/{socket}"), std::fs::read_link);
    if target.is_ok_and(|target| !target.as_os_str().as_encoded_bytes().starts_with(b"socket:")) {
        return Ok(None);
    }
    let mut buffer = [&vec![0; size][..], &(size as u32).to_le_bytes()].concat();
    let arguments = |at| [socket, SOL_SOCKET as u64, option as u64, at, at + size as u64];
    let result = held.inject_with(Syscall::Getsockopt, &mut buffer, arguments).await?;
    Ok(result.ok().map(|_| buffer[..size].to_vec()))
}

/// Where the call finds its time limit, if it is one that a signal can end early.
fn limit(call: &Known) -> Option<Limit> {
    use Syscall::*;
    match call.syscall {
        Wait(limit) => Some(limit),
        Getrandom => Some(Limit::Unlimited),
        Read | Recvfrom | Recvmsg => Some(Limit::Receiving),
        Write | Writev | Sendto | Sendmsg | Sendfile => Some(Limit::Sending),
        // `--only` may leave these to the kernel.
        Ipc(Kind::Semop) => Some(Limit::Unlimited),
        Ipc(Kind::Semtimedop) => Some(Limit::Timespec { at: 3, has_64_bits: true, fails: true }),
        _ => None,
    }
}

/// Makes a call, and makes it again whenever an ignored signal ends it before it has done anything.
async fn attempt(
    held: &mut Held<'_>,
    call: Known,
    deadline: Option<Instant>,
    alarms: &Alarms,
) -> Result<Attempt> {
    let tracee = held.tracee;
    held.aim(call)?;
    loop {
        tracee.step(0)?;
        let wake_at_deadline = async {
            if let Some(deadline) = deadline {
                alarms.sleep_until(deadline).await;
                tracee.interrupt()?;
            }
            future::pending().await
        };
        held.stop = future::or(tracee.next_stop(), wake_at_deadline).await?;
        match held.stop {
            Stop::Return(result) if result == INTERRUPTED || RESTARTING.contains(&result) => {
                // The thread stops for the signal before it can enter the call again.
                held.aim(call)?;
            }
            Stop::Return(result) => return Ok(Attempt::Returned(result)),
            Stop::Entry(_) | Stop::Filter(..) => {}
            stop if is_unnoticed(tracee, stop)? => {}
            _ => return Ok(Attempt::Signalled),
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Attempt::TimedOut);
        }
    }
}

/// Whether the stop has no cause that would have woken an untraced thread.
fn is_unnoticed(tracee: &Tracee, stop: Stop) -> Result<bool> {
    Ok(match stop {
        Stop::Signal(signal) => {
            Status::of(tracee.id())?.disposition(signal) == Disposition::Ignored
        }
        // `SIGCONT` makes every traced thread of its process stop like this.
        Stop::Other => true,
        _ => false,
    })
}

fn duration(seconds: u64, nanoseconds: u64) -> Duration {
    Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds))
}

//! One traced thread, as ptrace shows it.
//!
//! Every request fails with `ESRCH` once the thread has been killed. nix's `Signal` lacks the
//! real-time signals, so whatever carries one goes through libc.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;

use async_channel::Receiver;
use futures_lite::future;
use libc::{c_int, c_uint};
use linux_raw_sys::ptrace as kernel;
use nix::Result;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::filter::{MARK, Way};
use crate::memory::{AddressSpace, Memory};

/// The kernel's own result for a call that it makes again unless a handler runs.
pub const ERESTARTNOHAND: i64 = 514;

const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;
const SYS_SECCOMP: c_int = 1;

#[derive(Clone, Copy)]
pub enum Stop {
    /// It is about to make a system call, which no filter has seen yet.
    Entry(Entered),
    /// A filter, ours or not, has asked for the tracer.
    Filter(Entered, bool),
    /// A filter has refused a system call with `SIGSYS`.
    Trap {
        audit: u32,
        number: i64,
        is_ours: bool,
    },
    /// A system call has returned this.
    Return(i64),
    /// It is about to take a signal.
    Signal(c_int),
    /// Its process has been stopped by a signal.
    Group,
    /// It has made a thread or process. These are the likeliest flags of the call.
    Birth(c_int),
    Exec,
    /// It is new, or was interrupted or continued.
    Other,
}

impl Stop {
    /// The signal that the thread takes when it goes on, or zero.
    pub fn signal(self) -> c_int {
        match self {
            Self::Signal(signal) => signal,
            Self::Trap { .. } => libc::SIGSYS,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Entered {
    pub audit: u32,
    pub number: i64,
    pub arguments: [u64; 6],
}

/// The kernel's `ptrace_syscall_info`, with its union laid flat.
#[derive(Default)]
#[repr(C)]
struct SyscallInfo {
    kind: u8,
    audit: u32,
    counter_and_stack: [u64; 2],
    number_or_result: i64,
    arguments: [u64; 6],
    filter_data: u32,
}

pub struct Tracee {
    /// A thread that execs takes over its process's ID.
    pub id: Rc<Cell<Pid>>,
    /// Its stops, as `waitid` gives them.
    pub statuses: Receiver<c_int>,
    /// Closed at its last stop, which `statuses` leaves out.
    pub ending: Receiver<()>,
    pub way: Way,
    pub space: RefCell<Rc<AddressSpace>>,
}

/// Starts tracing a process and all that it makes. They are killed if the tracer ends, so that
/// none goes on unserved.
pub fn seize(process: Pid, way: Way) -> Result<()> {
    let mut options = Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT;
    options.set(Options::PTRACE_O_TRACESECCOMP, way != Way::EveryCall);
    ptrace::seize(process, options)?;
    // Without a filter, only a stop lets us ask for its system calls.
    ptrace::interrupt(process)
}

impl Tracee {
    pub fn id(&self) -> Pid {
        self.id.get()
    }

    pub fn memory(&self) -> Memory {
        Memory { thread: self.id(), space: self.space.borrow().clone() }
    }

    /// Runs `life` until the thread is about to end. If that fails, the thread's process is killed,
    /// since nobody would serve it. The thread then waits in its last stop.
    pub async fn follow(&self, life: impl Future<Output = Result<Infallible>>) {
        let live = async {
            if life.await != Err(Errno::ESRCH) {
                let _ = kill(self.id(), Signal::SIGKILL);
            }
            future::pending().await
        };
        let _ = future::or(self.ending.recv(), live).await;
    }

    pub async fn next_stop(&self) -> Result<Stop> {
        let status = self.statuses.recv().await.or(Err(Errno::ESRCH))?;
        Ok(match (status >> 8, status & 0xff) {
            (0, SYSCALL_STOP) | (libc::PTRACE_EVENT_SECCOMP, _) => self.syscall_stop()?,
            (0, libc::SIGSYS) => self.trap()?,
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Stop::Group,
            (libc::PTRACE_EVENT_CLONE, _) => Stop::Birth(libc::CLONE_VM | libc::CLONE_THREAD),
            (libc::PTRACE_EVENT_VFORK, _) => Stop::Birth(libc::CLONE_VM),
            (libc::PTRACE_EVENT_FORK, _) => Stop::Birth(0),
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
            _ => Stop::Other,
        })
    }

    /// Lets the thread go on from a stop as it would untraced, perhaps only up to its next call.
    pub fn resume(&self, stop: Stop, stops_at_every_call: bool) -> Result<()> {
        let how = match stop {
            Stop::Group => kernel::PTRACE_LISTEN,
            _ if stops_at_every_call || self.way == Way::EveryCall => kernel::PTRACE_SYSCALL,
            _ => kernel::PTRACE_CONT,
        };
        self.restart(how, stop.signal())
    }

    /// Lets the thread take a signal, or none if it is zero, and run up to the next entry to or
    /// return from a system call.
    pub fn step(&self, signal: c_int) -> Result<()> {
        self.restart(kernel::PTRACE_SYSCALL, signal)
    }

    /// Brings about a stop before the thread next runs its own code.
    pub fn interrupt(&self) -> Result<()> {
        ptrace::interrupt(self.id())
    }

    /// The thread or process that it has just made.
    pub fn child(&self) -> Result<Pid> {
        ptrace::getevent(self.id()).map(|id| Pid::from_raw(id as i32))
    }

    /// Sets which signals it blocks, and returns which it did.
    pub fn block_signals(&self, mut mask: u64) -> Result<u64> {
        let mut before = 0u64;
        // SAFETY: each request reads or writes as many bytes as it is told, which is one mask.
        unsafe {
            request(kernel::PTRACE_GETSIGMASK, self.id(), size_of::<u64>(), &raw mut before)?;
            request(kernel::PTRACE_SETSIGMASK, self.id(), size_of::<u64>(), &raw mut mask)?;
        }
        Ok(before)
    }

    fn restart(&self, how: c_uint, signal: c_int) -> Result<()> {
        // SAFETY: these requests take a number, not a pointer.
        unsafe { request(how, self.id(), 0, signal as *mut u8) }
    }

    /// The `AUDIT_ARCH` value of the ABI that the thread used last, or that its new program uses.
    pub fn audit(&self) -> Result<u32> {
        self.syscall_info().map(|details| details.audit)
    }

    fn syscall_info(&self) -> Result<SyscallInfo> {
        let (mut details, size) = (SyscallInfo::default(), size_of::<SyscallInfo>());
        // SAFETY: the kernel writes no more than the size that it is given.
        unsafe { request(kernel::PTRACE_GET_SYSCALL_INFO, self.id(), size, &raw mut details) }?;
        Ok(details)
    }

    fn syscall_stop(&self) -> Result<Stop> {
        let details = self.syscall_info()?;
        let SyscallInfo { audit, number_or_result: number, arguments, .. } = details;
        let entered = Entered { audit, number, arguments };
        match details.kind.into() {
            kernel::PTRACE_SYSCALL_INFO_ENTRY => Ok(Stop::Entry(entered)),
            kernel::PTRACE_SYSCALL_INFO_SECCOMP => {
                Ok(Stop::Filter(entered, details.filter_data == MARK))
            }
            kernel::PTRACE_SYSCALL_INFO_EXIT => Ok(Stop::Return(details.number_or_result)),
            // It was killed in that stop, and has gone on to its last.
            _ => Err(Errno::ESRCH),
        }
    }

    fn trap(&self) -> Result<Stop> {
        /// `siginfo_t`, as seccomp fills it.
        #[derive(Default)]
        #[repr(C)]
        struct Details {
            signal: c_int,
            filter_data: u32,
            code: c_int,
            address: u64,
            number: c_int,
            audit: u32,
            rest: [u64; 12],
        }
        const _: () = assert!(size_of::<Details>() == size_of::<libc::siginfo_t>());
        let mut details = Details::default();
        // SAFETY: the kernel writes one `siginfo_t`.
        unsafe { request(kernel::PTRACE_GETSIGINFO, self.id(), 0, &raw mut details) }?;
        let Details { code, audit, number, filter_data, .. } = details;
        Ok(match code {
            SYS_SECCOMP => {
                Stop::Trap { audit, number: number.into(), is_ours: filter_data == MARK }
            }
            _ => Stop::Signal(libc::SIGSYS),
        })
    }
}

/// # Safety
/// `data` must be what the request expects.
pub unsafe fn request<T>(request: c_uint, thread: Pid, address: usize, data: *mut T) -> Result<()> {
    // SAFETY: passed on to the caller.
    Errno::result(unsafe { libc::ptrace(request as _, thread.as_raw(), address, data) }).map(drop)
}

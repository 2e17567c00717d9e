//! Serving programs that no preload reaches, by intercepting their system calls.
//!
//! ```text
//!  program ── stops ──▶ tracer ── requests ──▶ proxies ──▶ the namespace
//! ```
//!
//! One tracer follows the whole tree. It fetches a call's arguments, hands them to a proxy, and
//! writes the answer back. Proxies use the same core as the library does. So does the tracer, for
//! a call that needs no proxy.
//!
//! | Files | Job |
//! |---|---|
//! | `tracer`, `detached`, `trial`, `filter`, `seccomp` | starting up, and choosing how calls are intercepted |
//! | `events`, `children`, `alarms` | the tracer's loop |
//! | `thread`, `process`, `attachments` | following the tree, and serving its calls |
//! | `environment`, `new_program`, `proc_files` | which namespace a thread has, and its files in `/proc` |
//! | `waiting`, `mapping`, `arguments` | blocking and signals, segments' mappings, buffers |
//! | `interruptions`, `transfer` | hiding the signals that a program ignores |
//! | `proxy` | the proxies, and all calls into the namespace |
//! | `held`, `tracee`, `memory`, `status` | ptrace and `/proc` |
//! | `arch`, `call`, `layout` | numbers, registers and structures |

mod alarms;
mod arch;
mod arguments;
mod attachments;
mod call;
mod children;
mod detached;
mod environment;
mod events;
mod filter;
mod held;
mod interruptions;
mod layout;
mod mapping;
mod memory;
mod new_program;
mod proc_files;
mod process;
mod proxy;
pub mod seccomp;
mod status;
mod thread;
mod tracee;
mod tracer;
mod transfer;
mod trial;
mod waiting;

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Error, Result, ensure};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};
use rustix::process::{PTracer, set_ptracer};
use serde::de::DeserializeOwned;
use sysvshim_core::sys::arch::system_call;

use environment::Variables;
use filter::{Interception, Mechanisms};
use proxy::protocol;
use status::Status;

/// A process asks whether it is supervised by unmapping nothing at this address. The kernel refuses
/// that, and a tracer answers with the mechanisms that it intercepts.
const QUESTION: usize = 0x5756_5756;

/// A tracer that has shown that it works here, and waits for its program. Unused, it ends. It holds
/// nothing if this process is supervised already, since that tracer will serve the program too.
pub struct Supervisor(Option<Offer>);

struct Offer {
    socket: UnixStream,
    tracer: i32,
    interception: Interception,
}

/// How System V calls would be intercepted here, or why they cannot be.
pub fn probe() -> Result<impl Display> {
    let Supervisor(tracer) = Supervisor::start(&Command::new(""))?;
    Ok(tracer
        .map_or("this process is supervised already".into(), |it| it.interception.way.to_string()))
}

impl Supervisor {
    /// Starts a tracer on the namespace that the command's environment names. The tracer is forked,
    /// so this process must have only one thread.
    #[allow(unsafe_code)]
    pub fn start(command: &Command) -> Result<Self> {
        let variables = variables_of(command);
        if let Some(Mechanisms(served)) = served_already() {
            let is_covered = variables.mechanisms().0 & !served == 0;
            ensure!(is_covered, "the supervisor that it runs under was started with --only");
            return Ok(Self(None));
        }
        let status = Status::of(Pid::this()).context("cannot read /proc")?;
        ensure!(!status.is_traced(), "a debugger is tracing it already");
        let (socket, far_end) = UnixStream::pair()?;
        // SAFETY: this process has one thread, so its child may do anything.
        let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the tracer")?
        else {
            drop(socket);
            detached::exit(tracer::run(far_end, variables, status.is_unfiltered()).is_ok())
        };
        drop(far_end);
        waitpid(child, None)?;
        let tracer = receive_report(&socket)?;
        admit(&socket, tracer)?;
        Ok(Self(Some(Offer { interception: receive_report(&socket)?, socket, tracer })))
    }

    /// Has the command's process traced from just before its exec.
    #[allow(unsafe_code)]
    pub fn attach(self, command: &mut Command) {
        let Self(Some(Offer { socket, tracer, interception })) = self else { return };
        let submit = move || {
            admit(&socket, tracer)?;
            let seized: Result<(), i32> = protocol::receive(&socket)?;
            seized.map_err(io::Error::from_raw_os_error)?;
            interception.install_filter()
        };
        // SAFETY: the launcher has one thread, so its child may allocate.
        unsafe { command.pre_exec(submit) };
    }
}

/// Lets the tracer trace this process, and tells it which process that is.
fn admit(socket: &UnixStream, tracer: i32) -> io::Result<()> {
    // Yama admits only an ancestor, or a tracer that is named. Without Yama this fails.
    let tracer = rustix::process::Pid::from_raw(tracer);
    let _ = set_ptracer(tracer.map_or(PTracer::None, PTracer::ProcessID));
    protocol::send(socket, &Pid::this().as_raw())
}

fn receive_report<T: DeserializeOwned>(socket: &UnixStream) -> Result<T> {
    let report: Result<T, String> = protocol::receive(socket).context("the tracer has ended")?;
    report.map_err(Error::msg)
}

/// The variables that the command's program will be given.
fn variables_of(command: &Command) -> Variables {
    let entry = |name: &OsStr, value: &OsStr| [name.as_bytes(), value.as_bytes()].join(&b'=');
    let changed = command.get_envs().map(|(name, value)| entry(name, value.unwrap_or_default()));
    let inherited = env::vars_os().map(|(name, value)| entry(&name, &value));
    Variables::of(Vec::from_iter(changed.chain(inherited)).iter().map(Vec::as_slice))
}

#[allow(unsafe_code)]
fn served_already() -> Option<Mechanisms> {
    // SAFETY: a length of zero unmaps nothing.
    let answer = unsafe { system_call(libc::SYS_munmap, [QUESTION, 0, 0, 0, 0, 0]) };
    u8::try_from(answer).ok().filter(|&bits| bits != 0).map(Mechanisms)
}

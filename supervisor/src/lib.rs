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
//! | `tracer`, `trial`, `filter` | starting up, and choosing how calls are intercepted |
//! | `thread`, `process`, `attachments` | following the tree, and serving its calls |
//! | `waiting`, `mapping`, `arguments` | blocking and signals, segments' mappings, buffers |
//! | `proxy` | the proxies, and all contact with the core |
//! | `events`, `held`, `tracee`, `memory`, `status` | ptrace and `/proc` |
//! | `arch`, `call`, `layout` | numbers, registers and structures |

mod arch;
mod arguments;
mod attachments;
mod call;
mod descriptors;
mod events;
mod filter;
mod held;
mod layout;
mod mapping;
mod memory;
mod process;
mod proxy;
pub mod seccomp;
mod status;
mod thread;
mod tracee;
mod tracer;
mod trial;
mod waiting;

use std::fmt::Display;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Error, Result, ensure};
use nix::unistd::Pid;
use rustix::process::{PTracer, set_ptracer};

pub use tracer::run as run_tracer;

use proxy::protocol;
use status::Status;
use tracer::{Greeting, Offer};

/// A tracer that has shown that it works here, and waits for its program. Unused, it ends.
pub struct Supervisor {
    socket: UnixStream,
    offer: Offer,
}

/// How System V calls would be intercepted here, or why they cannot be.
pub fn probe() -> Result<impl Display> {
    Supervisor::start(&Command::new("")).map(|supervisor| supervisor.offer.interception.way)
}

impl Supervisor {
    /// Starts a tracer on the namespace that the command's environment names.
    pub fn start(command: &Command) -> Result<Self> {
        let status = Status::of(Pid::this()).context("cannot read /proc")?;
        ensure!(!status.is_traced(), "a debugger or another supervisor is tracing it already");
        let (socket, far_end) = UnixStream::pair()?;
        let mut tracer = Command::new(std::env::current_exe()?);
        tracer.env("LD_PRELOAD", "").env("SYSVSHIM_TICKET", "").env("SYSVSHIM_TRACE", "");
        let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        tracer.envs(variables.filter(|(name, _)| *name != "LD_PRELOAD"));
        tracer.arg("tracer").stdin(OwnedFd::from(far_end)).stdout(Stdio::null());
        tracer.status().context("cannot start the tracer")?;
        drop(tracer);
        let greeting: Greeting = protocol::receive(&socket).context("the tracer was killed")?;
        Ok(Self { socket, offer: greeting.map_err(Error::msg)? })
    }

    /// Has the command's process traced from just before its exec.
    #[allow(unsafe_code)]
    pub fn attach(self, command: &mut Command) {
        let submit = move || {
            // Yama admits only an ancestor, or a tracer that is named. Without Yama this fails.
            let tracer = rustix::process::Pid::from_raw(self.offer.tracer);
            let _ = set_ptracer(tracer.map_or(PTracer::None, PTracer::ProcessID));
            protocol::send(&self.socket, &Pid::this().as_raw())?;
            let seized: Result<(), i32> = protocol::receive(&self.socket)?;
            seized.map_err(io::Error::from_raw_os_error)?;
            self.offer.interception.install_filter()
        };
        // SAFETY: the launcher has one thread, so its child may allocate.
        unsafe { command.pre_exec(submit) };
    }
}

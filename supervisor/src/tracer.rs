//! The tracer's process: how it starts, takes over the program, and ends.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::{panic, process};

use anyhow::{Context, Result, ensure};
use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, daemon};
use serde::Serialize;
use sysvshim_core::store::Absence;

use crate::environment::{Environment, TRACE, Variables};
use crate::events::Events;
use crate::filter::Interception;
use crate::process::Tracer;
use crate::proxy::{Messages, OpenNamespace, Shortcut, protocol};
use crate::thread::Thread;
use crate::{detached, tracee, trial};

/// Runs the tracer in a child that the launcher has just forked.
///
/// The two then take turns on the socket. The tracer sends its pid, or why it cannot start. The
/// launcher names it as its tracer, and sends its own pid. The tracer sends its [`Interception`], or
/// why it cannot work here. The program's process sends its pid, and the tracer says whether it
/// has seized that.
pub fn run(launcher: UnixStream, variables: Variables, is_unfiltered: bool) -> Result<()> {
    // A packaged tool is built to unwind, which would lead back into the launcher's code.
    panic::set_hook(Box::new(|_| process::abort()));
    report(&launcher, prepare(&launcher).map(|()| Pid::this().as_raw()))?;
    let events = Events::new()?;
    let receive_pid = || protocol::receive(&launcher).map(Pid::from_raw);
    let chosen = trial::choose(events, variables.mechanisms(), receive_pid()?, is_unfiltered);
    let interception = report(&launcher, chosen)?;
    let program = receive_pid()?;
    let tracer = take_over(program, events, interception, variables);
    protocol::send(&launcher, &tracer.map(drop).map_err(|errno| errno as i32))?;
    drop(launcher);
    let tracer = tracer?;
    Thread::adopt(tracer, program);
    if let Some(last) = events.run(|orphan| Thread::adopt(tracer, orphan))? {
        // The thread goes on to its end when we end. Being killed then could change its status.
        ptrace::setoptions(last, Options::empty())?;
    }
    Ok(())
}

fn report<T: Serialize>(launcher: &UnixStream, outcome: Result<T>) -> Result<T> {
    protocol::send(launcher, &outcome.as_ref().map_err(|error| format!("{error:#}")))?;
    outcome
}

/// The namespace is opened now, because the launcher removes a private one that nobody has open
/// when the program ends, and a daemon may make its first call after that. If it cannot be opened,
/// each call tries again and reports why.
fn take_over(
    program: Pid,
    events: &'static Events,
    interception: Interception,
    variables: Variables,
) -> nix::Result<&'static Tracer> {
    let namespace = OpenNamespace::open(&variables, Absence::Refuse).ok();
    let is_traced = variables.get(TRACE).is_some_and(|path| !path.is_empty());
    let messages = Messages::capture().or(Err(nix::Error::ENOMEM))?;
    let shortcut = namespace.filter(|_| !is_traced).map(|it| Shortcut::new(it, messages));
    let shortcut = shortcut.transpose()?.map(Into::into);
    let environment = Rc::new(Environment { namespace, ..Environment::new(variables, None) });
    tracee::seize(program, interception.way)?;
    let namespaces = Default::default();
    Ok(Box::leak(Box::new(Tracer { events, interception, environment, namespaces, shortcut })))
}

/// Leaves the program's family and job, so that neither its `wait` nor its terminal meets us.
fn prepare(launcher: &UnixStream) -> Result<()> {
    // Whoever asks everything to terminate must find the program still served as it does so.
    SigSet::all().thread_block()?;
    daemon(false, true).context("cannot fork")?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(nothing)?;
    let own_pid = fs::read_link("/proc/self").unwrap_or_default();
    ensure!(own_pid == Path::new(&Pid::this().to_string()), "/proc is not this PID namespace's");
    // A sandbox may forbid this, and the program is served all the same.
    let _ = detached::rename(c"sysvshim-tracer");
    detached::close_all_but(launcher)?;
    // Each proxy takes a descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

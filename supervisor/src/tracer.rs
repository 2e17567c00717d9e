//! The tracer's process: how it starts, takes over the program, and ends.

use std::env;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, daemon};
use serde::{Deserialize, Serialize};

use super::events::{Events, News};
use super::filter::Interception;
use super::process::Tracer;
use super::proxy::{OpenNamespace, Shortcut, protocol};
use super::thread::Thread;
use super::{descriptors, tracee, trial};

/// The first thing that the tracer tells the launcher, or else why it cannot work here.
pub type Greeting = Result<Offer, String>;

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub tracer: i32,
    pub interception: Interception,
}

/// Runs the tracer, whose standard input is a socket to the launcher.
pub fn run() -> Result<()> {
    let launcher = UnixStream::from(rustix::stdio::stdin().try_clone_to_owned()?);
    let prepared = prepare(&launcher);
    let greeting: Greeting = match &prepared {
        Ok((_, it)) => Ok(Offer { tracer: Pid::this().as_raw(), interception: it.clone() }),
        Err(error) => Err(format!("{error:#}")),
    };
    protocol::send(&launcher, &greeting)?;
    let (Ok((events, interception)), Ok(program)) = (prepared, protocol::receive(&launcher)) else {
        return Ok(());
    };
    let program = Pid::from_raw(program);
    let tracer = take_over(program, events, interception);
    protocol::send(&launcher, &tracer.map(drop).map_err(|errno| errno as i32))?;
    drop(launcher);
    let Ok(tracer) = tracer else { return Ok(()) };
    Thread::adopt(tracer, program);
    Ok(events.run(|news| match news {
        News::Orphan(orphan) => Thread::adopt(tracer, orphan),
        News::Death(thread) if thread == program => descriptors::release_standard_error(),
        News::Death(_) => {}
    })?)
}

/// The namespace is opened now, because the launcher removes a private one that nobody has open
/// when the program ends, and a daemon may make its first call after that.
fn take_over(
    program: Pid,
    events: &'static Events,
    interception: Interception,
) -> nix::Result<&'static Tracer> {
    let namespace = OpenNamespace::from_environment()?;
    let shortcut = Shortcut::new(namespace)?.into();
    tracee::seize(program, interception.way)?;
    Ok(Box::leak(Box::new(Tracer { events, interception, namespace, shortcut })))
}

/// Leaves the program's family and job, so that neither its `wait` nor its terminal meets us.
fn prepare(launcher: &UnixStream) -> Result<(&'static Events, Interception)> {
    // Whoever asks everything to terminate must find the program still served as it does so.
    SigSet::all().thread_block()?;
    daemon(false, true).context("cannot fork")?;
    prctl::set_name(c"sysvshim-tracer")?;
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    let own_pid = std::fs::read_link("/proc/self").unwrap_or_default();
    ensure!(own_pid == Path::new(&Pid::this().to_string()), "/proc is not this PID namespace's");
    descriptors::close_all_but(launcher)?;
    descriptors::share_standard_error()?;
    // Each proxy takes a descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let events = Events::new()?;
    Ok((events, trial::choose(events, &env::var("SYSVSHIM_ONLY").unwrap_or_default())?))
}

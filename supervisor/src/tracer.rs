//! The tracer's process: how it starts, takes over the program, and ends.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, daemon};
use serde::{Deserialize, Serialize};
use sysvshim_core::store::Absence;

use crate::environment::{Environment, TRACE, Variables};
use crate::events::Events;
use crate::filter::Interception;
use crate::process::Tracer;
use crate::proxy::{Messages, OpenNamespace, Shortcut, protocol};
use crate::thread::Thread;
use crate::{detached, tracee, trial};

/// The first thing that the tracer tells the launcher, or else why it cannot work here.
pub type Greeting = Result<Offer, String>;

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub tracer: i32,
    pub interception: Interception,
}

/// Runs the tracer in a child that the launcher has just forked.
pub fn run(launcher: UnixStream, variables: Variables) -> Result<()> {
    let prepared = prepare(&launcher, &variables);
    let greeting: Greeting = match &prepared {
        Ok((_, interception)) => {
            Ok(Offer { tracer: Pid::this().as_raw(), interception: *interception })
        }
        Err(error) => Err(format!("{error:#}")),
    };
    protocol::send(&launcher, &greeting)?;
    let ((events, interception), program) =
        (prepared?, Pid::from_raw(protocol::receive(&launcher)?));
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
fn prepare(
    launcher: &UnixStream,
    variables: &Variables,
) -> Result<(&'static Events, Interception)> {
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
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let events = Events::new()?;
    Ok((events, trial::choose(events, variables.mechanisms())?))
}

//! A fresh namespace, the kernel's or the shim's, and the processes that act in it.
//!
//! One process acts at a time, and a turn ends only when every other is at rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use shim_tests::{Confine, Habitat, Namespace, is_root, on_kernel};

use crate::clerk::Clerk;
use crate::normalise::{Sighting, normalise};
use crate::process::{Channel, Init, Process, Silence};
use crate::protocol::{Call, Filter, Outcome, Request};
use crate::script::{Action, Actor, Event, Turn};

/// The first process stays awake and root. It forks workers, writes settings and takes stock. In a
/// pod, each child of its own starts a container.
pub const KEEPER: Actor = 0;
/// How many processes can be alive at once.
pub const MAX_PROCESSES: usize = 7;
/// How long to wait for an answer between two looks at whether a process is blocked.
const GLANCE: Duration = Duration::from_micros(30);
/// A wait for one of the shim's locks looks like a sleep, so a surprising one gets more looks.
const SECOND_LOOKS: usize = 10;

type Woken = BTreeMap<Actor, Outcome>;

pub enum Platform {
    Kernel,
    Shim(Namespace),
    /// The shim with no preload, so that every call is a system call, as in a static program.
    Supervisor(Namespace),
}

impl Platform {
    fn fresh_agent(&self) -> Command {
        if let Self::Shim(namespace) | Self::Supervisor(namespace) = self
            && namespace.path().exists()
        {
            fs::remove_dir_all(namespace.path()).unwrap();
        }
        let mut command = match self {
            Self::Kernel => on_kernel(agent()),
            Self::Shim(namespace) => namespace.preload(agent()),
            Self::Supervisor(namespace) => {
                let mut command = namespace.sysvshim(&["run", "--supervise", "--namespace"]);
                command.arg(namespace.path()).args(["env", "LD_PRELOAD=", "SYSVSHIM_TICKET="]);
                command.arg(agent());
                command
            }
        };
        if !is_root() {
            if !matches!(self, Self::Kernel) {
                command.fresh_ipc_namespace();
            }
            drop_host_capabilities(&mut command);
        }
        command
    }

    fn clerk(&self, patience: Duration) -> Option<Clerk> {
        let Self::Supervisor(namespace) = self else { return None };
        Some(Clerk::start(namespace.preload(own_agent()), patience))
    }
}

/// The agent is an example, which `cargo test --test` does not build. So it is built here, once.
fn own_agent() -> &'static Path {
    static AGENT: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--locked", "--workspace", "--target-dir", "target"]);
        cargo.args(["--example", "differential-agent"]).current_dir(shim_tests::project_path(""));
        assert!(cargo.status().unwrap().success(), "the agent cannot be built");
        shim_tests::project_path("target/debug/examples/differential-agent")
    });
    &AGENT
}

fn agent() -> OsString {
    env::var_os("DIFFERENTIAL_AGENT").unwrap_or(own_agent().into())
}

/// Linux ignores these two inside a user namespace, where the shim takes them at face value.
#[allow(unsafe_code)]
fn drop_host_capabilities(command: &mut Command) {
    let drop_both = || {
        remove_capability_from_bounding_set(CapabilitySet::SYS_RESOURCE)?;
        Ok(remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK)?)
    };
    // SAFETY: `drop_both` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(drop_both) };
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Kernel => "kernel",
            Self::Shim(_) => "shim",
            Self::Supervisor(_) => "supervisor",
        })
    }
}

pub struct World {
    pub habitat: Habitat,
    first: Child,
    /// Only a supervised world has one.
    clerk: Option<Clerk>,
    /// Indexed by `Actor`. The dead stay, since objects remember their pids.
    processes: Vec<Process>,
    /// For each actor, the first one of its PID namespace.
    homes: Vec<Actor>,
    containers: Vec<Init>,
    living: BTreeSet<Actor>,
    spare_channels: Vec<Rc<Channel>>,
    /// How long a process may be silent before it counts as hung.
    patience: Duration,
}

impl World {
    pub fn start(platform: &Platform, habitat: Habitat, patience: Duration) -> Self {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let spare_channels = (1..MAX_PROCESSES).map(|_| Rc::new(Channel::new())).collect();
        let channel = Rc::new(Channel::new());
        let first =
            platform.fresh_agent().args(channel.far_ends().map(|end| end.to_string())).spawn();
        let first = first.expect("cannot start an agent in a fresh IPC namespace");
        let mut world = Self {
            habitat,
            first,
            homes: vec![KEEPER],
            containers: Vec::new(),
            clerk: None,
            processes: Vec::new(),
            living: BTreeSet::from([KEEPER]),
            spare_channels,
            patience,
        };
        world.processes.push(Process::greet(channel, patience).expect("the agent did not start"));
        world.clerk = platform.clerk(patience);
        world
    }

    /// `expected` is what this turn gave on the kernel, if that is known yet.
    pub fn take(&mut self, turn: &Turn, expected: &[Event]) -> Vec<Event> {
        let due = Vec::from_iter(expected.iter().filter_map(|event| match event {
            Event::Woke(actor, _) => Some(*actor),
            _ => None,
        }));
        let mut events = Vec::new();
        let looks = if let [Event::Returned(_), ..] = expected { SECOND_LOOKS } else { 1 };
        let finished = self.act(turn.actor, &turn.action, looks, &mut events).and_then(|()| {
            let woken = self.settle(turn, &due)?;
            events.extend(woken.into_iter().map(|(actor, outcome)| Event::Woke(actor, outcome)));
            Ok(())
        });
        events.extend(finished.err().map(Event::Silence));
        events
    }

    fn act(
        &mut self,
        actor: Actor,
        action: &Action,
        looks: usize,
        events: &mut Vec<Event>,
    ) -> Result<(), Silence> {
        let process = &self.processes[actor];
        match *action {
            Action::Calls(ref calls) => {
                events.extend(self.call(actor, calls)?.into_iter().map(Event::Returned));
            }
            Action::MayBlock(ref call) => {
                process.request(&Request::Calls(vec![call.clone()]));
                thread::yield_now();
                let mut outcome = self.come_to_rest(actor)?;
                for look in 0..looks {
                    if outcome.is_none() {
                        // It may only be waiting for a lock, or to see whether a sleeper is
                        // stopped.
                        self.wait_for_quiet()?;
                        thread::sleep(Duration::from_millis(look as u64));
                        outcome = self.come_to_rest(actor)?;
                    }
                }
                events.push(outcome.map_or(Event::Sleeps, Event::Returned));
            }
            Action::Fork => self.fork(actor)?,
            Action::Exec { bare } => {
                process.request(&Request::Exec { bare });
                process.answer(self.patience)?;
            }
            Action::Exit => {
                process.request(&Request::Exit);
                self.bury(actor, events)?;
            }
            Action::Kill => {
                process.signal(libc::SIGKILL);
                self.bury(actor, events)?;
            }
            Action::Signal(signal) => process.signal(signal),
            Action::Rest => {}
        }
        Ok(())
    }

    /// In a sandbox every third child is filtered, and so are its descendants.
    fn fork(&mut self, parent: Actor) -> Result<(), Silence> {
        let channel = self.spare_channels.pop().expect("too many processes");
        let child = self.processes.len();
        let is_contained = parent == KEEPER && self.habitat.has_containers();
        let filter = match self.habitat {
            Habitat::Sandbox if child % 3 == 2 => Some(Filter::Fails),
            Habitat::SandboxedPod if child % 3 == 2 => Some(Filter::Traps),
            _ => None,
        };
        let request = Request::Fork { channel: channel.far_ends(), is_contained, filter };
        self.processes[parent].request(&request);
        let pid = self.processes[parent].answer(self.patience)?[0].value as i32;
        self.containers.extend(is_contained.then(|| Init::new(pid)));
        self.homes.push(if is_contained { child } else { self.homes[parent] });
        self.processes.push(Process::greet(channel, self.patience)?);
        self.living.insert(child);
        Ok(())
    }

    /// Whom `observer` means by `pid`.
    fn identify(&self, observer: Actor, pid: i32) -> Sighting {
        let home = self.homes[observer];
        let is_meant = |&actor: &Actor| match home {
            KEEPER => self.processes[actor].pid == pid,
            _ => self.homes[actor] == home && self.processes[actor].inner_pid == pid,
        };
        match (0..self.processes.len()).rfind(is_meant) {
            Some(actor) if self.homes[actor] == home || self.living.contains(&actor) => {
                Sighting::Of(actor)
            }
            Some(_) => Sighting::DeadInContainer,
            None => Sighting::Unknown,
        }
    }

    /// Makes calls that cannot block for long.
    pub fn call(&self, actor: Actor, calls: &[Call]) -> Result<Vec<Outcome>, Silence> {
        let clerk_for = |call| self.clerk.as_ref().filter(|_| Clerk::takes(call));
        let mut outcomes = Vec::new();
        for batch in
            calls.chunk_by(|a, b| self.clerk.is_none() || Clerk::takes(a) == Clerk::takes(b))
        {
            let maker = clerk_for(&batch[0]).map_or(&self.processes[actor], |it| &it.process);
            maker.request(&Request::Calls(batch.to_vec()));
            outcomes.extend(maker.answer(self.patience)?);
        }
        for (call, outcome) in calls.iter().zip(&mut outcomes) {
            normalise(call, outcome, &|pid| self.identify(actor, pid));
        }
        Ok(outcomes)
    }

    fn bury(&mut self, actor: Actor, events: &mut Vec<Event>) -> Result<(), Silence> {
        let process = &self.processes[actor];
        if !process.ends_within(self.patience) {
            return Err(Silence::Hung);
        }
        let last_words = process.answer(Duration::ZERO).unwrap_or_default();
        events.extend(last_words.into_iter().map(|outcome| Event::Woke(actor, outcome)));
        self.spare_channels.push(Rc::clone(&process.channel));
        self.living.remove(&actor);
        Ok(())
    }

    /// Waits until the actor's call has returned, or with `None` until it is blocked.
    fn come_to_rest(&self, actor: Actor) -> Result<Option<Outcome>, Silence> {
        let process = &self.processes[actor];
        let deadline = Instant::now() + self.patience;
        loop {
            // In this order, since it may answer and go idle while it is being looked at.
            let is_blocked = process.is_blocked();
            match process.answer(if is_blocked { Duration::ZERO } else { GLANCE }) {
                Ok(mut outcomes) => return Ok(outcomes.pop()),
                Err(Silence::Hung) if is_blocked => return Ok(None),
                Err(Silence::Hung) if Instant::now() < deadline => {}
                Err(silence) => return Err(silence),
            }
        }
    }

    fn wait_for_quiet(&self) -> Result<(), Silence> {
        let deadline = Instant::now() + self.patience;
        while self.living.iter().any(|&actor| self.processes[actor].is_running()) {
            if Instant::now() > deadline {
                return Err(Silence::Hung);
            }
            thread::sleep(GLANCE);
        }
        Ok(())
    }

    /// Collects the outcomes of the sleepers that have been woken, in the order of their actors.
    fn settle(&self, turn: &Turn, due: &[Actor]) -> Result<Woken, Silence> {
        let mut woken = Woken::new();
        // The shim's sleepers may have to poll for a death, and a supervised one looks asleep
        // until its proxy has replied.
        if matches!(turn.action, Action::Exit | Action::Kill) || self.clerk.is_some() {
            for &actor in due {
                woken.insert(actor, self.processes[actor].answer(self.patience)?.remove(0));
            }
        }
        self.collect_woken(&turn.watched, &mut woken)?;
        for _ in 0..SECOND_LOOKS {
            if due.iter().any(|actor| !woken.contains_key(actor)) {
                // The lock's holder may be waiting for a CPU, for however long.
                self.wait_for_quiet()?;
                thread::sleep(Duration::from_millis(1));
                self.collect_woken(&turn.watched, &mut woken)?;
            }
        }
        Ok(woken)
    }

    /// One sleeper may wake another on its way out, so this looks until nothing changes.
    fn collect_woken(&self, watched: &[Actor], woken: &mut Woken) -> Result<(), Silence> {
        loop {
            let before = woken.len();
            for &actor in watched {
                if !woken.contains_key(&actor) {
                    woken.extend(self.come_to_rest(actor)?.map(|it| (actor, it)));
                }
            }
            if woken.len() == before {
                return Ok(());
            }
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        _ = self.first.kill();
        self.processes.iter().for_each(|process| process.signal(libc::SIGKILL));
        _ = self.first.wait();
        // Parents come first, so each process has become the tester's child by its turn.
        self.processes.iter().for_each(Process::reap);
    }
}

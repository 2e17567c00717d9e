//! Counts what was compared, and checks that the cases reached all that they should.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use libc::{
    E2BIG, EACCES, EAGAIN, EEXIST, EFAULT, EFBIG, EIDRM, EINTR, EINVAL, ENOENT, ENOMSG, ENOSPC,
    EPERM, ERANGE,
};

use crate::names::{self, control_function, function, name};
use crate::protocol::{Call, Kind, Outcome};
use crate::script::{Action, Event, Script};

const GET_ERRNOS: &[i32] = &[EACCES, EEXIST, ENOENT, ENOSPC];
const CONTROL_ERRNOS: &[i32] = &[EACCES, EFAULT, EINVAL, EPERM];
const SEMOP_ERRNOS: &[i32] = &[E2BIG, EACCES, EAGAIN, EFAULT, EFBIG, EIDRM, EINTR, EINVAL, ERANGE];

/// Each must succeed, and give each of these errnos. Those with `EINTR` must sleep and be served.
const EXPECTED: &[(&str, &[i32])] = &[
    ("msgget", GET_ERRNOS),
    ("semget", GET_ERRNOS),
    ("semget", &[EINVAL]),
    ("shmget", GET_ERRNOS),
    ("shmget", &[EINVAL]),
    ("msgctl", CONTROL_ERRNOS),
    ("semctl", CONTROL_ERRNOS),
    ("semctl", &[ERANGE]),
    ("shmctl", CONTROL_ERRNOS),
    ("msgsnd", &[EACCES, EAGAIN, EFAULT, EIDRM, EINTR, EINVAL]),
    ("msgrcv", &[E2BIG, EACCES, EFAULT, EIDRM, EINTR, EINVAL, ENOMSG]),
    ("semop", SEMOP_ERRNOS),
    ("semtimedop", SEMOP_ERRNOS),
    ("shmat", &[EACCES, EINVAL]),
    ("shmdt", &[EINVAL]),
    ("peek", &[EFAULT]),
    ("poke", &[EFAULT]),
    ("munmap", &[]),
    ("read", &[]),
    ("write", &[EINVAL]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    /// Zero is success.
    Errno(i32),
    SuccessOf(&'static str),
    SuccessAfterSleep,
}

#[derive(Default)]
pub struct Coverage {
    reached: BTreeSet<(&'static str, Reached)>,
    cases: usize,
    calls: u64,
    failed_calls: u64,
    /// Everything else that happened, by name.
    counts: BTreeMap<&'static str, u64>,
}

impl Coverage {
    /// Counts only calls of the twelve functions.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    pub fn cases(&self) -> usize {
        self.cases
    }

    pub fn add(&mut self, script: &Script) {
        self.cases += 1;
        let mut asleep_in = BTreeMap::new();
        for (turn, events) in &script.turns {
            match turn.action {
                Action::Fork => self.count("forks"),
                Action::Exec { .. } => self.count("execs"),
                Action::Exit | Action::Kill => self.count("deaths"),
                Action::Signal(_) => self.count("signals"),
                _ => {}
            }
            for (number, event) in events.iter().enumerate() {
                match (event, turn.action.calls().get(number)) {
                    (Event::Returned(outcome), Some(call)) => self.add_call(call, outcome),
                    (Event::Sleeps, Some(call)) => {
                        self.count("sleeps");
                        asleep_in.insert(turn.actor, call);
                    }
                    (Event::Woke(actor, outcome), _) => {
                        self.add_call(asleep_in[actor], outcome);
                        self.add_wake(asleep_in[actor], outcome, &turn.action);
                    }
                    _ => {}
                }
            }
        }
    }

    fn add_call(&mut self, call: &Call, outcome: &Outcome) {
        let label = label(call);
        self.reached.insert((label, Reached::Errno(outcome.errno)));
        if function(call).is_none() {
            return self.count("other steps");
        }
        self.calls += 1;
        self.failed_calls += u64::from(outcome.errno != 0);
        if let Call::Control { kind, command, .. } = *call
            && outcome.errno == 0
            && let Some((_, name)) = names::commands(kind).iter().find(|known| known.0 == command)
        {
            self.reached.insert((label, Reached::SuccessOf(name)));
        }
    }

    fn add_wake(&mut self, call: &Call, outcome: &Outcome, cause: &Action) {
        if outcome.errno == 0 {
            self.reached.insert((label(call), Reached::SuccessAfterSleep));
            self.count("sleepers served");
        }
        if matches!(cause, Action::Exit | Action::Kill) {
            self.count("sleepers woken by a death alone");
        }
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// What should have happened and never did.
    pub fn gaps(&self) -> Vec<String> {
        let mut wanted = Vec::new();
        for &(label, errnos) in EXPECTED {
            wanted.extend(errnos.iter().chain(&[0]).map(|&errno| (label, Reached::Errno(errno))));
            wanted.extend(errnos.contains(&EINTR).then_some((label, Reached::SuccessAfterSleep)));
        }
        for kind in [Kind::Msg, Kind::Sem, Kind::Shm] {
            let successes = names::commands(kind).iter().map(|(_, name)| Reached::SuccessOf(name));
            wanted.extend(successes.map(|success| (control_function(kind), success)));
        }
        // With one uid, everybody owns everything.
        wanted.retain(|&(_, what)| what != Reached::Errno(EPERM) || shim_tests::is_root());
        wanted.retain(|fact| !self.reached.contains(fact));

        let calls = wanted.into_iter().map(|(label, what)| match what {
            Reached::Errno(errno) => format!("{label}: errno {}", name(names::ERRNOS, errno)),
            _ => format!("{label}: {what:?}"),
        });
        let events = ["forks", "execs", "deaths", "signals", "sleepers woken by a death alone"];
        let events = events.into_iter().filter(|event| !self.counts.contains_key(event));
        calls.chain(events.map(str::to_owned)).collect()
    }
}

fn label(call: &Call) -> &'static str {
    function(call).unwrap_or(match call {
        Call::Peek { .. } => "peek",
        Call::Poke { .. } => "poke",
        Call::Unmap { .. } => "munmap",
        Call::Read { .. } => "read",
        Call::Write { .. } => "write",
        _ => "become",
    })
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, cases, failed_calls, .. } = self;
        write!(out, "{calls} calls in {cases} cases, {failed_calls} of them errors")?;
        self.counts.iter().try_for_each(|(what, count)| write!(out, "; {count} {what}"))
    }
}

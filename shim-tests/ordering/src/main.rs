//! Checks the lock, the ring and the wake-up under weak memory ordering, which x86 never shows and
//! an emulator on x86 hides. The code under test is the core itself: see `build.rs`.
//!
//!     ordering [MORE_PREEMPTIONS [SCENARIO [FAULT]]]
//!
//! With no scenario it runs each, and then each of the faults, to show that the check can fail.

// The scenarios use only a part of the core.
#![allow(dead_code, unused_imports)]

include!(concat!(env!("OUT_DIR"), "/core/lib.rs"));

mod actor;
mod faults;
mod model;
mod scenarios;

use std::env;
use std::process::{Command, Output};

fn main() {
    let more = env::args().nth(1).unwrap_or_else(|| "0".into());
    if let Some(scenario) = env::args().nth(2) {
        let fault = env::args().nth(3).map(|it| it.parse().expect("a fault's number"));
        return check(&scenario, more.parse().expect("a number of preemptions"), fault);
    }
    for (scenario, ..) in scenarios::ALL {
        let outcome = apart(&[&more, scenario]);
        let said = String::from_utf8_lossy(&outcome.stderr);
        assert!(outcome.status.success(), "{scenario}: {said}");
        print!("{}", String::from_utf8_lossy(&outcome.stdout));
    }
    for (number, faults::Fault { effect, function, scenario, .. }) in
        faults::FAULTS.iter().enumerate()
    {
        let outcome = apart(&[&more, scenario, &number.to_string()]);
        let said = String::from_utf8_lossy(&outcome.stderr);
        let why = said.lines().skip_while(|line| !line.contains("panicked")).nth(1);
        let why = why.unwrap_or_else(|| panic!("{scenario} misses {effect:?} in `{function}`"));
        println!("{scenario} catches {effect:?} in `{function}`: {why:.60}");
    }
}

/// A failure aborts, so each check gets a process, and a directory that outlives it.
fn apart(arguments: &[&str]) -> Output {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(arguments).env("TMPDIR", scratch.path()).output().unwrap()
}

fn check(name: &str, more: usize, fault: Option<usize>) {
    let (_, scenario, usual) =
        scenarios::ALL.iter().find(|it| it.0 == name).expect("a scenario's name");
    let preemptions = usual + more;
    model::fault::PLANTED.set(fault);
    let scratch = tempfile::tempdir().unwrap();
    let executions = scenario(actor::join(&scratch.path().join("namespace")), preemptions);
    println!("{name}: {executions} executions with up to {preemptions} preemptions");
}

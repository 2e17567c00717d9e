//! `sysvshim doctor`: what works here, and what to do about the rest.
//!
//! Each topic is examined in a process of its own, since a seccomp filter may kill whoever asks.

mod topics;
mod trials;

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::library::unshimmed_self;
use crate::output::{self, escape};
pub use topics::Topic;

#[derive(Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Scripts rely on these fields, so they may only be added to.
#[derive(Serialize, Deserialize)]
struct Finding {
    works: bool,
    summary: String,
    advice: Vec<String>,
    #[serde(flatten)]
    facts: Map<String, Value>,
}

impl Finding {
    fn works(summary: impl Into<String>) -> Self {
        Self { works: true, summary: summary.into(), advice: Vec::new(), facts: Map::new() }
    }

    fn fails(topic: Topic, error: &anyhow::Error) -> Self {
        Self { works: false, ..Self::works(format!("{error:#}")) }.advise(true, topic.remedy())
    }

    fn advise(mut self, is_due: bool, advice: &str) -> Self {
        self.advice.extend(is_due.then(|| advice.to_owned()));
        self
    }

    fn with(mut self, fact: &str, value: impl Into<Value>) -> Self {
        self.facts.insert(fact.to_owned(), value.into());
        self
    }

    fn text(&self, topic: Topic) -> String {
        let verdict = if self.works { "yes" } else { "no" };
        let mut lines = format!("{}\t{verdict}\t{}", topic.name(), escape(&self.summary));
        lines.extend(self.advice.iter().map(|advice| format!("\n\t\t- {advice}")));
        lines
    }
}

/// Fails only if programs cannot run on the shim here.
pub fn doctor(arguments: &Arguments) -> Result<ExitCode> {
    let ask = |&topic| (topic, ask(topic).unwrap_or_else(|error| Finding::fails(topic, &error)));
    let findings: Vec<_> = Topic::value_variants().iter().map(ask).collect();
    if arguments.json {
        let named = findings.iter().map(|(topic, finding)| (topic.name(), finding));
        output::print_json(&named.collect::<BTreeMap<_, _>>())?;
    } else {
        let rows = findings.iter().map(|(topic, finding)| finding.text(*topic));
        output::print(output::table("TOPIC\tWORKS\tFINDING", rows))?;
    }
    let is_usable = findings.iter().all(|(topic, finding)| finding.works || !topic.is_vital());
    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn ask(topic: Topic) -> Result<Finding> {
    let mut examiner = unshimmed_self()?;
    let answer = examiner.args(["examine", &topic.name()]).stdin(Stdio::null()).output();
    let answer = answer.context("cannot start a process to find out")?;
    if answer.status.signal() == Some(libc::SIGSYS) {
        bail!("a seccomp filter kills the process that tries");
    }
    let ended = |_| anyhow!("the process that tried ended early, with {}", answer.status);
    serde_json::from_slice(&answer.stdout).map_err(ended)
}

/// The examining process's part.
pub fn examine(topic: Topic) -> Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    output::print_json(&topic.examine().unwrap_or_else(|error| Finding::fails(topic, &error)))
}

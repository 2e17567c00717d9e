//! Playing one history on both sides at once, and judging every call.

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::Serialize;

use super::history::{History, Step};
use super::id::{Kind, Mode, Outcome};
use super::reuse::{Distance, Observer};
use super::side::Side;

/// How many IDs are kept for the chart.
const OPENING: usize = 50_000;
const PROGRESS_STEP: u64 = 4096;

#[derive(Serialize)]
pub struct Trial {
    pub name: String,
    pub population: Option<u32>,
    pub calls: u64,
    pub shim: Record,
    pub kernel: Option<Record>,
    pub divergence: Option<Divergence>,
    /// The kind of the first object created, which the openings follow.
    #[serde(skip)]
    pub kind: Kind,
}

#[derive(Serialize)]
pub struct Record {
    pub reuse: Option<Distance>,
    /// The first IDs handed out.
    #[serde(skip)]
    pub opening: Vec<u32>,
}

#[derive(Serialize)]
pub struct Divergence {
    /// Counted from 1.
    pub call: u64,
    pub function: String,
    pub shim: Outcome,
    pub kernel: Outcome,
}

struct Follower {
    side: Side,
    observer: Observer,
    opening: Vec<u32>,
}

impl Trial {
    pub fn hold(
        history: &History,
        mode: Mode,
        shim: Side,
        kernel: Option<Side>,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let (mut shim, mut kernel) = (Follower::of(shim), kernel.map(Follower::of));
        let kind = match history.steps().next() {
            Some(Step::Create { kind, .. }) => kind,
            _ => Kind::Msg,
        };
        let (start, mut divergence) = (progress.position(), None);
        for (step, call) in history.steps().zip(1..) {
            let ours = shim.follow(mode, step, kind).context("the shim's side failed")?;
            if let Some(kernel) = &mut kernel {
                let theirs = kernel.follow(mode, step, kind).context("the kernel's side failed")?;
                if ours != theirs && divergence.is_none() {
                    let function = kernel.function(step);
                    divergence = Some(Divergence { call, function, shim: ours, kernel: theirs });
                }
            }
            if call % PROGRESS_STEP == 0 {
                progress.set_position(start + call);
            }
        }
        progress.set_position(start + history.length());
        Ok(Self {
            name: history.name.clone(),
            population: history.population,
            calls: history.length(),
            shim: shim.record(mode),
            kernel: kernel.map(|kernel| kernel.record(mode)),
            divergence,
            kind,
        })
    }
}

impl Follower {
    fn of(side: Side) -> Self {
        Self { side, observer: Observer::default(), opening: Vec::new() }
    }

    fn follow(&mut self, mode: Mode, step: Step, charted: Kind) -> Result<Outcome> {
        let outcome = self.side.next()?;
        self.observer.see(mode, step, outcome);
        if self.opening.len() < OPENING
            && matches!(step, Step::Create { kind, .. } if kind == charted)
        {
            self.opening.extend(outcome.id());
        }
        Ok(outcome)
    }

    fn function(&self, step: Step) -> String {
        match step {
            Step::Create { kind, .. } => format!("{}get", kind.prefix()),
            Step::Remove { slot } => format!("{}ctl", self.observer.kind_of(slot).prefix()),
        }
    }

    fn record(self, mode: Mode) -> Record {
        Record { reuse: self.observer.distance(mode), opening: self.opening }
    }
}

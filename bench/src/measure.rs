//! Repeats a job on each side in turn, and keeps every sample.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::job::Job;
use crate::launch::{Launcher, Side};
use crate::series::Series;

/// How long an open-ended job runs. With equal counts the faster side would get a glimpse only.
const RUN_NS: f64 = 200e6;
const FIRST_PILOT_OPERATIONS: u64 = 200;
const PILOT_GROWTH: u64 = 10;
const BARE_SYSTEM_CALLS: u64 = 10_000;

#[derive(Clone, Serialize)]
pub struct Measurement {
    pub label: String,
    command: String,
    /// Taken just before each run.
    pub system_call_ns: Series,
    sides: BTreeMap<Side, BTreeMap<String, Series>>,
}

impl Measurement {
    pub fn ran_on(&self, side: Side) -> bool {
        self.sides.contains_key(&side)
    }

    /// The job must have run on `side`, and its workload must print `metric`.
    pub fn of(&self, side: Side, metric: &str) -> &Series {
        &self.sides[&side][metric]
    }

    /// How many times faster than the kernel the shim is.
    pub fn speed_up(&self, metric: &str) -> Series {
        self.of(Side::Kernel, metric).over(self.of(Side::Shim, metric))
    }
}

pub struct Bench<'a> {
    launcher: &'a Launcher,
    pub runs: usize,
    pub scale_down: u64,
    pub measurements: Vec<Measurement>,
}

impl<'a> Bench<'a> {
    pub fn new(launcher: &'a Launcher, runs: usize, scale_down: u64) -> Self {
        Self { launcher, runs, scale_down, measurements: Vec::new() }
    }

    pub fn scaled(&self, size: u64) -> u64 {
        size.div_ceil(self.scale_down)
    }

    pub fn compare(&mut self, label: &str, job: &Job) -> Result<Measurement> {
        self.measure(label, job, &Side::BOTH)
    }

    /// Leaves out the kernel if the job needs an index mode that it was not booted in.
    pub fn measure(&mut self, label: &str, job: &Job, sides: &[Side]) -> Result<Measurement> {
        let failed_on = |side: Side| format!("\"{label}\" on the {}", side.name());
        let mut turns = Vec::new();
        for &side in sides.iter().filter(|&&side| self.launcher.can_run(side, job)) {
            turns.push((side, self.sized(side, job).with_context(|| failed_on(side))?));
        }
        let mut measurement = Measurement {
            label: label.to_owned(),
            command: job.command.join(" "),
            system_call_ns: Series::default(),
            sides: BTreeMap::new(),
        };
        let bare = Job::workload(&format!("bare-system-call {BARE_SYSTEM_CALLS}"));
        for _ in 0..self.runs {
            measurement.system_call_ns.push(self.launcher.run(Side::Kernel, &bare)?["ns"]);
            for (side, job) in &turns {
                let samples = measurement.sides.entry(*side).or_default();
                let metrics = self.launcher.run(*side, job).with_context(|| failed_on(*side))?;
                for (metric, value) in metrics {
                    samples.entry(metric).or_default().push(value);
                }
            }
            // No side always runs in the wake of the same other.
            turns.rotate_left(1);
        }
        self.measurements.push(measurement.clone());
        Ok(measurement)
    }

    /// Gives an open-ended job its count, from pilot runs that grow to nearly the full time.
    fn sized(&self, side: Side, job: &Job) -> Result<Job> {
        if !job.open_ended {
            return Ok(job.clone());
        }
        let wanted_ns = RUN_NS / self.scale_down as f64;
        let mut operations = FIRST_PILOT_OPERATIONS;
        loop {
            let pilot = self.launcher.run(side, &job.with_operations(operations))?;
            operations = (wanted_ns / pilot["ns"]).ceil() as u64;
            if pilot["operations"] * pilot["ns"] >= wanted_ns / 2.0 {
                return Ok(job.with_operations(operations));
            }
            // A short pilot may end before any contention starts, and promise far too much.
            operations = operations.min(PILOT_GROWTH * pilot["operations"] as u64);
        }
    }
}

//! What one run executes, and how its output becomes numbers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

pub const WORKLOADS: &str = "target/bench/workloads";

/// stress-ng kills its own workers when time is up, and exits with this if one was just counting
/// an operation. The faster the calls, the likelier that is. The count is then one short at most.
const KILLED_WHILE_COUNTING: i32 = 7;

pub type Metrics = BTreeMap<String, f64>;

#[derive(Clone)]
pub struct Job {
    pub command: Vec<String>,
    /// The command takes a count of operations last, which is chosen to fill the time of a run.
    pub open_ended: bool,
    /// It needs 24-bit indexes.
    pub extended: bool,
    /// It runs beside threads that keep every CPU busy.
    pub busy: bool,
    /// `kernel.NAME=VALUE` limits for the shim.
    pub shim_limits: Vec<String>,
    /// How `bench/floor.c` waits, where it runs the job.
    pub floor_way: &'static str,
    /// The exit codes that mean success.
    pub good_codes: &'static [i32],
    parser: fn(&str) -> Result<Metrics>,
}

impl Job {
    /// `line` is split at spaces.
    fn new(line: &str, parser: fn(&str) -> Result<Metrics>) -> Self {
        let command = line.split(' ').map(String::from).collect();
        Self {
            command,
            open_ended: false,
            extended: false,
            busy: false,
            shim_limits: Vec::new(),
            floor_way: "sleep",
            good_codes: &[0],
            parser,
        }
    }

    /// One of the workloads in `bench/workloads/main.c`.
    pub fn workload(arguments: &str) -> Self {
        Self::new(&format!("{WORKLOADS} {arguments}"), parse_workload)
    }

    pub fn open_ended(arguments: &str) -> Self {
        Self { open_ended: true, ..Self::workload(arguments) }
    }

    pub fn stress_ng(arguments: &str, seconds: u64) -> Self {
        let common = "--verify --metrics-brief --stdout --temp-path target/bench";
        let line = format!("stress-ng {arguments} -t {seconds} {common}");
        Self { good_codes: &[0, KILLED_WHILE_COUNTING], ..Self::new(&line, parse_stress_ng) }
    }

    pub fn under(mut self, wrapper: &str) -> Self {
        self.command.insert(0, wrapper.into());
        self
    }

    pub fn floor_waits_by(self, floor_way: &'static str) -> Self {
        Self { floor_way, ..self }
    }

    pub fn busy(self) -> Self {
        Self { busy: true, ..self }
    }

    pub fn extended(self) -> Self {
        Self { extended: true, ..self }
    }

    /// Extended, with the shim allowing as many semaphore sets as there are indexes.
    pub fn with_most_sets(mut self) -> Self {
        self.shim_limits.push(format!("kernel.sem=32000 1024000000 500 {}", 1 << 24));
        self.extended()
    }

    pub fn with_operations(&self, operations: u64) -> Self {
        let mut job = Self { open_ended: false, ..self.clone() };
        job.command.push(operations.to_string());
        job
    }

    pub fn parse(&self, output: &str) -> Result<Metrics> {
        (self.parser)(output).with_context(|| format!("unexpected output:\n{output}"))
    }
}

fn parse_workload(output: &str) -> Result<Metrics> {
    ensure!(!output.is_empty(), "no metrics");
    let parse_line = |line: &str| {
        let (metric, value) = line.split_once(' ').context("a line without a value")?;
        Ok((metric.to_owned(), value.parse()?))
    };
    output.lines().map(parse_line).collect()
}

/// stress-ng exits with 0 after skipping a stressor, so this also requires that work was done.
fn parse_stress_ng(output: &str) -> Result<Metrics> {
    let alarms = ["fail:", "error:", "skipp", "unsuccessful"];
    ensure!(!alarms.iter().any(|alarm| output.contains(alarm)), "a stressor failed or was skipped");
    let [operations, _, _, _, per_second, per_cpu_second] =
        output.lines().find_map(stressor_row).context("no row of metrics")?;
    ensure!(operations > 0.0 && per_second > 0.0 && per_cpu_second > 0.0, "no work was done");
    let metrics =
        [("operations", operations), ("ns", 1e9 / per_second), ("cpu_ns", 1e9 / per_cpu_second)];
    Ok(metrics.map(|(metric, value)| (metric.to_owned(), value)).into())
}

/// The six numbers after `stress-ng: metrc: [PID] STRESSOR`.
fn stressor_row(line: &str) -> Option<[f64; 6]> {
    let numbers = line.split_whitespace().skip(4).map(|word| word.parse().ok());
    numbers.collect::<Option<Vec<f64>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADING: &str = "stress-ng: metrc: [7] stressor bogo ops real time usr time sys time\n";

    #[test]
    fn stress_ng_rates_become_times_per_operation() {
        let output = format!("{HEADING}stress-ng: metrc: [7] msg 500 1.0 0.5 1.5 500.0 250.0\n");
        let metrics = parse_stress_ng(&output).unwrap();
        assert_eq!((metrics["ns"], metrics["cpu_ns"]), (2e6, 4e6));
    }

    #[test]
    fn a_stressor_that_failed_or_did_nothing_is_an_error() {
        for rest in [
            "",
            "stress-ng: metrc: [7] msg 0 1.0 0.0 0.0 0.0 0.0\n",
            "stress-ng: fail: [8] msg\nstress-ng: metrc: [7] msg 500 1.0 0.5 1.5 500.0 250.0\n",
        ] {
            assert!(parse_stress_ng(&format!("{HEADING}{rest}")).is_err(), "{rest}");
        }
    }
}

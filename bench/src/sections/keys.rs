//! Creating and looking up keys: the cost per call should not grow with their number.

use anyhow::Result;

use super::MOST_KEYS;
use crate::chart::{self, Panel};
use crate::job::Job;
use crate::launch::Side;
use crate::measure::{Bench, Measurement};
use crate::report::Figures;
use crate::table::{cell, count, on_both, ratio, table, time, times_on_both};

/// The most calls of one pass that get a process each.
const NEW_PROCESSES: u64 = 100;

struct Population {
    keys: u64,
    create: Measurement,
    look_up: Measurement,
    worst: Measurement,
    new_process: Measurement,
}

impl Population {
    fn measure(bench: &mut Bench<'_>, keys: u64) -> Result<Self> {
        let processes = bench.scaled(NEW_PROCESSES);
        let mut compare = |workload: String| bench.compare(&count(keys), &Job::workload(&workload));
        Ok(Self {
            keys,
            create: compare(format!("key-create {keys}"))?,
            look_up: compare(format!("key-look-up {keys} {keys}"))?,
            worst: compare(format!("key-worst {keys}"))?,
            new_process: compare(format!("key-new-process {keys} {processes}"))?,
        })
    }
}

impl AsRef<Measurement> for Population {
    fn as_ref(&self) -> &Measurement {
        &self.create
    }
}

struct Phase {
    title: &'static str,
    /// How its metrics' names begin.
    metric: &'static str,
    total: fn(&Population) -> &Measurement,
}

const PHASES: [Phase; 2] = [
    Phase { title: "Keys created", metric: "create", total: |row| &row.create },
    Phase { title: "Keys looked up", metric: "look_up", total: |row| &row.look_up },
];

impl Phase {
    fn in_one_process(&self, rows: &[Population]) -> String {
        table(self.title, rows, |row| {
            let total = (self.total)(row);
            [
                on_both(total, "total", |side| time(&total.of(side, "ns").times(row.keys as f64))),
                vec![cell("Times faster", ratio(&total.speed_up("ns")))],
                times_on_both(&row.worst, "worst", &format!("{}_ns", self.metric)),
            ]
            .concat()
        })
    }

    fn in_new_processes(&self, rows: &[Population]) -> String {
        let (mean, worst) = (format!("{}_ns", self.metric), format!("{}_worst_ns", self.metric));
        let heading = format!("{}, a process each", self.title);
        table(&heading, rows.iter().map(|row| &row.new_process), |row| {
            let speed_up = vec![cell("Times faster", ratio(&row.speed_up(&mean)))];
            [times_on_both(row, "mean", &mean), speed_up, times_on_both(row, "worst", &worst)]
                .concat()
        })
    }

    fn panel<'a>(&self, rows: &'a [Population]) -> Panel<'a> {
        let points =
            rows.iter().map(|row| (row.keys, (self.total)(row), row.keys as f64)).collect();
        Panel { title: self.title, sizes_are: "Keys", points }
    }
}

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut sizes = [1, 10, 100, 1000, 10_000, MOST_KEYS].map(|keys| bench.scaled(keys)).to_vec();
    sizes.dedup();
    let rows: Vec<_> =
        sizes.into_iter().map(|keys| Population::measure(bench, keys)).collect::<Result<_>>()?;

    let tables = [Phase::in_one_process, Phase::in_new_processes]
        .map(|lay_out| PHASES.map(|phase| lay_out(&phase, &rows)))
        .concat();
    let panels = PHASES.map(|phase| phase.panel(&rows));
    let chart = chart::panels("Total time for semget on every key", &Side::BOTH, &panels)?;
    Ok(Figures { tables, chart: Some(chart) })
}

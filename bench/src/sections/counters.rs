//! Processes with a queue each, which share nothing but the namespace's message counters.

use anyhow::{Result, ensure};

use crate::chart::{self, Panel};
use crate::job::Job;
use crate::launch::Side;
use crate::measure::Bench;
use crate::report::Figures;
use crate::table::{cell, count, ratio, table, time, times_on_both};

const SIDES: [Side; 3] = [Side::Kernel, Side::Shim, Side::SingleCounter];
const WORKERS: [u64; 6] = [1, 2, 4, 16, 64, 160];

pub fn throughput(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut rows = Vec::new();
    for workers in WORKERS {
        let job = Job::open_ended(&format!("message-alone {workers}"));
        rows.push(bench.measure(&count(workers), &job, &SIDES)?);
    }
    let table = table("Workers", &rows, |row| {
        let single = row.of(Side::SingleCounter, "ns");
        let sharding = vec![
            cell("Single counter", time(single)),
            cell("Gain from sharding", ratio(&single.over(row.of(Side::Shim, "ns")))),
        ];
        [times_on_both(row, "", "ns"), sharding].concat()
    });
    let panel = Panel {
        title: "Wall time divided by all workers' messages",
        sizes_are: "Workers, each with its own queue",
        points: WORKERS.into_iter().zip(&rows).map(|(workers, row)| (workers, row, 1.0)).collect(),
    };
    let chart = chart::panels("Sharded message counters against a single one", &SIDES, &[panel])?;
    Ok(Figures { tables: vec![table], chart: Some(chart) })
}

pub fn cache_lines(bench: &mut Bench<'_>) -> Result<Figures> {
    if !cfg!(target_arch = "x86_64") {
        return Ok(Figures::table("Not run: stores are traced on x86-64 only.".into()));
    }
    // These are counts, not times.
    bench.runs = 1;
    let mut rows = Vec::new();
    // A queue holds 256 of these messages. Tracing is slow, so more workers send fewer.
    for (workers, messages) in [(2, 256), (16, 16), (160, 2)] {
        let job = Job::workload(&format!("stored-lines {workers} {}", bench.scaled(messages)));
        let row = bench.measure(&count(workers), &job, &[Side::Shim, Side::SingleCounter])?;
        let control = row.of(Side::SingleCounter, "common_lines").median();
        ensure!(control > 0.0, "the trace missed the single counter, or ran the wrong library");
        rows.push(row);
    }
    Ok(Figures::table(table("Workers", &rows, |row| {
        let counted = |side, metric| count(row.of(side, metric).median() as u64);
        vec![
            cell("Stores traced", counted(Side::Shim, "stores")),
            cell("Lines stored to", counted(Side::Shim, "lines")),
            cell("By several workers", counted(Side::Shim, "common_lines")),
            cell("The same, single counter", counted(Side::SingleCounter, "common_lines")),
        ]
    })))
}

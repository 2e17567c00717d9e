//! A full 24-bit table of keyed semaphore sets against a full default one, on the shim.

use anyhow::Result;

use crate::job::Job;
use crate::launch::Side;
use crate::measure::{Bench, Measurement};
use crate::report::Figures;
use crate::table::{cell, count, ratio, size, table, time};

const FEW: u64 = 32_000;
const ALL: u64 = 1 << 24;

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut tables = Vec::new();
    for pattern in ["sequential", "scattered"] {
        let rows = [measure(bench, pattern, FEW)?, measure(bench, pattern, ALL)?];
        tables.push(table(&format!("Sets, {pattern} keys"), &rows, |row| {
            let of = |metric| row.of(Side::Shim, metric);
            let growth = |metric| ratio(&of(metric).over(rows[0].of(Side::Shim, metric)));
            vec![
                cell("Create", time(of("create_ns"))),
                cell("Times the first row", growth("create_ns")),
                cell("Look up", time(of("look_up_ns"))),
                cell("Times the first row", growth("look_up_ns")),
                cell("First call", time(of("first_call_p50_ns"))),
                cell("Footprint", size(of("bytes").median())),
            ]
        }));
    }
    Ok(Figures { tables, chart: None })
}

fn measure(bench: &mut Bench<'_>, pattern: &str, sets: u64) -> Result<Measurement> {
    let (sets, look_ups) = (bench.scaled(sets), bench.scaled(ALL));
    let job = Job::workload(&format!("key-scale {pattern} {sets} {look_ups}")).with_most_sets();
    bench.measure(&count(sets), &job, &[Side::Shim])
}

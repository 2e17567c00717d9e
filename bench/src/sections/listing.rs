//! Reading /proc/sysvipc/shm: linear in the segments, whatever the size of reads or gaps.

use anyhow::Result;

use crate::chart::{self, Panel};
use crate::job::Job;
use crate::launch::Side;
use crate::measure::{Bench, Measurement};
use crate::report::Figures;
use crate::table::{
    cell, count, duration, on_both, ratio, table, time, times_on_both, with_spread,
};

const SEGMENTS: [u64; 6] = [1024, 2048, 4096, 8192, 16_384, 32_768];
const READS: [(&str, u64); 2] = [("4 KiB reads", 4 << 10), ("1 MiB reads", 1 << 20)];
const GAP: u64 = 16_000_000;

struct Listing {
    segments: u64,
    per_row: Measurement,
}

impl AsRef<Measurement> for Listing {
    fn as_ref(&self) -> &Measurement {
        &self.per_row
    }
}

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut by_read = Vec::new();
    for (title, bytes) in READS {
        let mut listings = Vec::new();
        for segments in SEGMENTS.map(|segments| bench.scaled(segments)) {
            let job = Job::workload(&format!("listing-full shm {segments} {bytes}"));
            listings.push(Listing { segments, per_row: bench.compare(&count(segments), &job)? });
        }
        by_read.push((title, listings));
    }
    let job = Job::workload(&format!("listing-gap {GAP}")).extended();
    let gap = bench.compare(&format!("0 and {}", count(GAP)), &job)?;

    let mut tables: Vec<_> = by_read.iter().map(|(title, rows)| lay_out(title, rows)).collect();
    tables.push(table("Two segments, at indexes", [&gap], |row| {
        on_both(row, "", |side| with_spread(row.of(side, "ns"), duration))
    }));
    let panels: Vec<_> = by_read.iter().map(|(title, rows)| panel(title, rows)).collect();
    let chart = chart::panels("Time to read /proc/sysvipc/shm", &Side::BOTH, &panels)?;
    Ok(Figures { tables, chart: Some(chart) })
}

fn lay_out(title: &str, listings: &[Listing]) -> String {
    table(&format!("Segments, {title}"), listings, |Listing { segments, per_row }| {
        [
            on_both(per_row, "", |side| time(&per_row.of(side, "ns").times(*segments as f64))),
            vec![cell("Times faster", ratio(&per_row.speed_up("ns")))],
            times_on_both(per_row, "per row", "ns"),
        ]
        .concat()
    })
}

fn panel<'a>(title: &'a str, listings: &'a [Listing]) -> Panel<'a> {
    let points = listings.iter().map(|each| (each.segments, &each.per_row, each.segments as f64));
    Panel { title, sizes_are: "Segments", points: points.collect() }
}

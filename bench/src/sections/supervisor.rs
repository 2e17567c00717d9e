//! What supervision costs the programs that need it, and the preloaded ones beside them.

use std::process::Command;

use anyhow::Result;

use crate::job::Job;
use crate::launch::Side;
use crate::measure::{Bench, Measurement};
use crate::report::Figures;
use crate::series::Series;
use crate::table::{Cell, cell, ratio, table, time};

/// Each with how many calls one of its operations makes.
const UNCONTENDED: [(&str, &str, f64); 3] = [
    ("semop", "semop-alone plain", 1.0),
    ("semop with SEM_UNDO", "semop-alone undo", 1.0),
    ("msgsnd or msgrcv", "message-alone 1", 2.0),
];

const INVOLVED: [(&str, &str); 2] = [
    ("Message round trip", "message-round-trip any"),
    ("Life of a 4 KiB segment", "segment-cycle 4096"),
];

const SUPERVISED: &str = "target/release/sysvshim run --supervise --";
/// The workload's calls are then system calls, as a static program's are.
const WITHOUT_PRELOAD: &str = "env SYSVSHIM_TICKET= LD_PRELOAD=";
/// Only Termux's proot has this option, and serves System V calls. It needs `IPC_CREAT` even
/// with `IPC_PRIVATE`.
const PROOT: &str = "proot --sysvipc";

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    Ok(Figures {
        tables: vec![uncontended(bench)?, involved(bench)?, preloaded(bench)?],
        chart: None,
    })
}

fn uncontended(bench: &mut Bench<'_>) -> Result<String> {
    let mut rows = Vec::new();
    for (label, workload, calls) in UNCONTENDED {
        let empty = Job::open_ended("empty-traced-call");
        let empty =
            bench.measure(&format!("Empty traced call, for {label}"), &empty, &[Side::Kernel])?;
        let row = measure(bench, label, &[SUPERVISED, WITHOUT_PRELOAD], workload)?;
        let (own, floor) = (nanoseconds(&row).times(1.0 / calls), empty.of(Side::Kernel, "ns"));
        let cells = vec![
            cell("Supervised", time(&own)),
            cell("Empty traced call", time(floor)),
            cell("Times that", ratio(&own.over(floor))),
            cell("proot", on_proot(bench, label, workload, calls)?),
        ];
        rows.push(Row(row, cells));
    }
    Ok(tabulate("One uncontended call", &rows))
}

fn involved(bench: &mut Bench<'_>) -> Result<String> {
    let mut rows = Vec::new();
    for (label, workload) in INVOLVED {
        rows.push(measure(bench, label, &[SUPERVISED, WITHOUT_PRELOAD], workload)?);
    }
    Ok(table("Work", &rows, |row| vec![cell("Supervised", time(nanoseconds(row)))]))
}

fn preloaded(bench: &mut Bench<'_>) -> Result<String> {
    let mut rows = Vec::new();
    for (label, workload, calls) in UNCONTENDED {
        let plain = measure(bench, &format!("{label}, preloaded"), &[], workload)?;
        let traced =
            measure(bench, &format!("{label}, preloaded and traced"), &[SUPERVISED], workload)?;
        let [without, with] = [&plain, &traced].map(|it| nanoseconds(it).times(1.0 / calls));
        let cells = vec![
            cell("Plain", time(&without)),
            cell("With --supervise", time(&with)),
            cell("Times that", ratio(&with.over(&without))),
        ];
        rows.push(Row(plain, cells));
    }
    Ok(tabulate("One preloaded call", &rows))
}

fn on_proot(bench: &mut Bench<'_>, label: &str, workload: &str, calls: f64) -> Result<String> {
    let trial = Command::new("proot").args(["--sysvipc", "true"]).output();
    if !trial.is_ok_and(|it| it.status.success()) {
        return Ok("not installed".to_owned());
    }
    let row = measure(bench, &format!("{label}, on proot"), &[WITHOUT_PRELOAD, PROOT], workload)?;
    Ok(time(&nanoseconds(&row).times(1.0 / calls)))
}

/// All run on the shim's side, where a call that reached the kernel would fail.
fn measure(
    bench: &mut Bench<'_>,
    label: &str,
    wrappers: &[&str],
    workload: &str,
) -> Result<Measurement> {
    let words = wrappers.iter().flat_map(|wrapper| wrapper.split(' '));
    bench.measure(label, &words.rev().fold(Job::open_ended(workload), Job::under), &[Side::Shim])
}

fn nanoseconds(row: &Measurement) -> &Series {
    row.of(Side::Shim, "ns")
}

struct Row(Measurement, Vec<Cell>);

impl AsRef<Measurement> for Row {
    fn as_ref(&self) -> &Measurement {
        &self.0
    }
}

fn tabulate(heading: &str, rows: &[Row]) -> String {
    table(heading, rows, |Row(_, cells)| cells.clone())
}

//! What semop loses on a set at a high index.

use anyhow::Result;

use crate::job::Job;
use crate::measure::Bench;
use crate::report::Figures;
use crate::table::{count, on_both, table, times_on_both, with_spread};

/// Against itself, so whatever it loses is noise.
const BASELINE: u64 = 2;
const DEFAULT_INDEXES: u64 = 1 << 15;

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut rows = Vec::new();
    for id in [BASELINE, 40, 3348, 27_348, 15_777_204] {
        let job = Job::open_ended(&format!("semop-depth {id}"));
        let job = if id < DEFAULT_INDEXES { job } else { job.extended() };
        let remark = if id == BASELINE { " (noise)" } else { "" };
        rows.push(bench.compare(&format!("1 and {}{remark}", count(id)), &job)?);
    }
    Ok(Figures::table(table("IDs", &rows, |row| {
        let loss = |side| with_spread(row.of(side, "loss_percent"), |loss| format!("{loss:+.2}"));
        [times_on_both(row, "", "ns"), on_both(row, "loss, %", loss)].concat()
    })))
}

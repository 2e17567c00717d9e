//! What a hand-off costs where many processes share a lock or a barrier.

use anyhow::Result;

use crate::job::Job;
use crate::launch::Side;
use crate::measure::Bench;
use crate::report::Figures;
use crate::table::{cell, count, ratio, table, times_on_both};

/// Each has the size of its crowd, which stands for `#`, and the turns that each member takes.
const CASES: [(&str, &str, u64, u64); 8] = [
    ("Accept lock of # workers, 1,000 requests a second", "accept-lock # 1000", 200, 5),
    ("# processes hold a lock for 20 µs", "held-lock # 20000", 200, 100),
    ("# processes on one array lock", "array-lock #", 64, 2000),
    ("Reader/writer lock of # processes", "reader-writer-lock # 100000", 100, 200),
    ("Reader/writer lock of # processes", "reader-writer-lock # 100000", 500, 50),
    ("Barrier of # processes, for each", "barrier #", 100, 300),
    ("Barrier of # processes, for each", "barrier #", 1000, 30),
    ("One message passed among # receivers", "message-relay #", 1000, 30),
];

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut rows = Vec::new();
    for (label, workload, full_size, turns) in CASES {
        let size = bench.scaled(full_size);
        let workload = workload.replace('#', &size.to_string());
        let job = Job::workload(&format!("{workload} {}", size * turns));
        rows.push(bench.compare(&label.replace('#', &count(size)), &job)?);
    }
    let sleepers = bench.scaled(1000);
    let job = Job::workload(&format!("idle-sleepers {sleepers} {}", bench.scaled(3)));
    rows.push(bench.compare(&format!("{} idle sleepers, for each second", count(sleepers)), &job)?);
    Ok(Figures::table(table("For each turn", &rows, |row| {
        let switches = |side| format!("{:.1}", row.of(side, "switches").median());
        let share = row.of(Side::Shim, "cpu_ns").over(row.of(Side::Kernel, "cpu_ns"));
        let rest = vec![
            cell("Shim over kernel", ratio(&share)),
            cell("Kernel switches", switches(Side::Kernel)),
            cell("Shim switches", switches(Side::Shim)),
        ];
        [times_on_both(row, "CPU", "cpu_ns"), rest].concat()
    })))
}

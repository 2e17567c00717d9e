//! Whether a call's cost grows with what it does not concern.

use anyhow::Result;

use crate::job::Job;
use crate::measure::Bench;
use crate::report::Figures;
use crate::table::{count, table, times_on_both};

/// Each with its usual size, which stands for `#` in its label.
const CASES: [(&str, &str, u64); 7] = [
    ("semop beside # sleepers on other semaphores", "crowd-of-sleepers", 10),
    ("semop beside # waits for zero", "crowd-at-a-barrier", 10),
    ("IPC_STAT beside # attachers of another segment", "crowd-of-attachers", 3),
    ("mmap beside # attachments", "crowd-of-attachments", 200),
    ("A call on a set with # adjustments at zero", "after-undo", 300),
    ("Receive the lowest type, after a depth of #", "after-depth lowest", 1000),
    ("Receive with MSG_EXCEPT, after a depth of #", "after-depth except", 1000),
];

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let mut rows = Vec::new();
    for (label, workload, usual) in CASES {
        for size in [1, 10, 100].map(|times| bench.scaled(times * usual)) {
            let job = Job::open_ended(&format!("{workload} {size}"));
            rows.push(bench.compare(&label.replace('#', &count(size)), &job)?);
        }
    }
    Ok(Figures::table(table("Work", &rows, |row| times_on_both(row, "", "ns"))))
}

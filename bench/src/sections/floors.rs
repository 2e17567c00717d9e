//! The shim against `bench/floor.c`, which does the same work with none of the guarantees.

use anyhow::Result;

use super::MOST_KEYS;
use super::costs::FileTree;
use crate::job::Job;
use crate::launch::Side;
use crate::measure::Bench;
use crate::report::Figures;
use crate::table::{cell, ratio, table, time, times_on_both};

const SIDES: [Side; 3] = [Side::Kernel, Side::Shim, Side::Floor];

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let keys = bench.scaled(MOST_KEYS);
    let tree = FileTree::new(bench.scaled(3000))?;
    let job = Job::open_ended;
    // Each with the floor's fastest way to wait.
    let jobs = [
        ("semop, uncontended", job("semop-alone plain"), "spin"),
        ("Send plus receive, uncontended", job("message-alone 1"), "spin"),
        ("Stream of 64 bytes, one pair", job("message-stream 1 1 64"), "batch"),
        ("Stream of 64 bytes, four senders", job("message-stream 1 4 64"), "yield"),
        ("Stream of 64 bytes, 80 pairs", job("message-stream 80 1 64"), "yield"),
        ("Stream of 4 KiB, one pair", job("message-stream 1 1 4096"), "spin"),
        ("Semaphore round trip unpinned", job("semop-round-trip any"), "spin"),
        ("Message round trip unpinned", job("message-round-trip any"), "spin"),
        ("Semaphore round trip on one core", job("semop-round-trip one-cpu"), "yield"),
        ("Message round trip on one core", job("message-round-trip one-cpu"), "yield"),
        ("Token round a ring of 100, per hop", job("semop-ring 100"), "relay"),
        ("The ring, with the floor careful", job("semop-ring 100"), "careful-relay"),
        ("Create keys, per key", Job::workload(&format!("key-create {keys}")), "spin"),
        ("Look up keys", job(&format!("key-look-up {keys}")), "spin"),
        ("Spawn, one semget, exit", job("key-spawn"), "spin"),
        ("The spawn, with the floor careful", job("key-spawn"), "careful-spin"),
        ("fakeroot chmod", tree.chmod()?, "yield"),
        ("fakeroot chmod, busy", tree.chmod()?.busy(), "sleep"),
        ("Semaphore round trip, busy", job("semop-round-trip any").busy(), "sleep"),
        ("Message round trip, busy", job("message-round-trip any").busy(), "sleep"),
    ];
    let mut rows = Vec::new();
    for (label, job, way) in jobs {
        rows.push(bench.measure(label, &job.floor_waits_by(way), &SIDES)?);
    }
    Ok(Figures::table(table("Work", &rows, |row| {
        let floor = row.of(Side::Floor, "ns");
        let ratios = vec![
            cell("Floor", time(floor)),
            cell("Shim, times faster", ratio(&row.speed_up("ns"))),
            cell("Floor, times faster", ratio(&row.of(Side::Kernel, "ns").over(floor))),
        ];
        [times_on_both(row, "", "ns"), ratios].concat()
    })))
}

//! Each workload as a ratio to the kernel: on an idle machine, in a crowd, and on a busy machine.

use anyhow::Result;

use super::MOST_KEYS;
use super::costs::FileTree;
use crate::chart;
use crate::job::Job;
use crate::measure::{Bench, Measurement};
use crate::report::Figures;
use crate::table::{comparison, count, table, times_on_both};

const THROUGHPUT: [(&str, &str); 10] = [
    ("semop, uncontended", "semop-alone plain"),
    ("semop with SEM_UNDO", "semop-alone undo"),
    ("Lock with an array, and unlock", "array-lock 1"),
    ("Four processes on one SEM_UNDO lock", "semop-lock 4"),
    ("Send plus receive, uncontended", "message-alone 1"),
    ("Stream of 64 bytes, one pair", "message-stream 1 1 64"),
    ("Stream of 64 bytes, four senders", "message-stream 1 4 64"),
    ("Stream of 64 bytes, 80 pairs", "message-stream 80 1 64"),
    ("Stream of 4 KiB, one pair", "message-stream 1 1 4096"),
    ("Receive by type behind 1,000 messages", "message-by-type 1000"),
];

/// Each with its seconds. 320 processes need longer to get going.
const STRESS_NG: [(&str, u64); 4] =
    [("--msg 1", 1), ("--msg 1 --msg-types 10", 1), ("--sem-sysv 1", 1), ("--msg 160", 2)];

/// Each with the size of its crowd, which stands for `#` in its label.
const CROWDS: [(&str, &str, u64); 5] = [
    ("semop beside # sleepers", "crowd-of-sleepers", 1000),
    ("semop refused by # undo holders", "crowd-of-holders", 300),
    ("Token round a ring of #, per hop", "semop-ring", 100),
    ("IPC_STAT beside # attached processes", "crowd-of-attachers", 300),
    ("mmap beside # attachments", "crowd-of-attachments", 20_000),
];

const BUSY: [(&str, &str); 4] = [
    ("Four processes on one lock, busy", "semop-lock 4"),
    ("Semaphore round trip, busy", "semop-round-trip any"),
    ("Message round trip, busy", "message-round-trip any"),
    ("Stream of 64 bytes, busy", "message-stream 1 1 64"),
];

pub fn run(bench: &mut Bench<'_>) -> Result<Figures> {
    let tree = FileTree::new(bench.scaled(3000))?;
    let chmod = format!("fakeroot chmod of {} files", count(tree.files));

    let mut idle = Vec::new();
    for (label, workload) in THROUGHPUT {
        idle.push(bench.compare(label, &Job::open_ended(workload))?);
    }
    let round_trips = round_trips(bench)?;
    idle.extend_from_slice(&round_trips);
    idle.extend(objects(bench)?);
    idle.extend(processes(bench)?);
    idle.push(bench.compare(&chmod, &tree.chmod()?)?);
    for (arguments, seconds) in STRESS_NG {
        let job = Job::stress_ng(arguments, bench.scaled(seconds));
        idle.push(bench.compare(&format!("stress-ng {arguments}"), &job)?);
    }

    // A pilot run would end before so many had got going.
    let (rivals, turns) = (bench.scaled(100), bench.scaled(30_000));
    let mut crowded = Vec::new();
    for (label, workload) in
        [("Barrier of #, for each", "barrier"), ("# processes on one lock", "semop-lock")]
    {
        let job = Job::workload(&format!("{workload} {rivals} {turns}"));
        crowded.push(bench.compare(&label.replace('#', &count(rivals)), &job)?);
    }
    for (label, workload, full_size) in CROWDS {
        let size = bench.scaled(full_size);
        let job = Job::open_ended(&format!("{workload} {size}"));
        crowded.push(bench.compare(&label.replace('#', &count(size)), &job)?);
    }

    let mut busy = Vec::new();
    for (label, workload) in BUSY {
        busy.push(bench.compare(label, &Job::open_ended(workload).busy())?);
    }
    busy.push(bench.compare(&format!("{chmod}, busy"), &tree.chmod()?.busy())?);

    let tables = vec![
        table("On an idle machine", &idle, comparison),
        table("In a crowd", &crowded, comparison),
        table("On a busy machine", &busy, comparison),
        table("Round trip", &round_trips, |row| {
            [times_on_both(row, "p50", "p50_ns"), times_on_both(row, "p99", "p99_ns")].concat()
        }),
    ];
    let title = "Times faster than the kernel: the best and the worst";
    Ok(Figures { tables, chart: Some(chart::best_and_worst(title, &bench.measurements)?) })
}

fn round_trips(bench: &mut Bench<'_>) -> Result<Vec<Measurement>> {
    let mut placements = vec![("unpinned", "any"), ("on one core", "one-cpu")];
    if std::thread::available_parallelism()?.get() > 1 {
        placements.insert(0, ("across cores", "two-cpus"));
    }
    let mut rows = Vec::new();
    for (mechanism, workload) in [("Semaphore", "semop"), ("Message", "message")] {
        for (where_, placement) in &placements {
            let job = Job::open_ended(&format!("{workload}-round-trip {placement}"));
            rows.push(bench.compare(&format!("{mechanism} round trip {where_}"), &job)?);
        }
    }
    Ok(rows)
}

fn objects(bench: &mut Bench<'_>) -> Result<Vec<Measurement>> {
    let keys = bench.scaled(MOST_KEYS);
    let many = count(keys);
    let listing = |bytes: u64| Job::workload(&format!("listing-full sem {keys} {bytes}"));
    [
        (format!("Create {many} keys, per key"), Job::workload(&format!("key-create {keys}"))),
        (format!("Look up among {many} keys"), Job::open_ended(&format!("key-look-up {keys}"))),
        (format!("List {many} sets in 4 KiB reads, per row"), listing(4 << 10)),
        ("Segment create, attach, touch, remove".into(), Job::open_ended("segment-cycle 65536")),
    ]
    .iter()
    .map(|(label, job)| bench.compare(label, job))
    .collect()
}

fn processes(bench: &mut Bench<'_>) -> Result<[Measurement; 2]> {
    let death = Job::workload(&format!("semop-death {}", bench.scaled(15)));
    Ok([
        bench.compare("Spawn, one semget, exit", &Job::open_ended("key-spawn"))?,
        bench.compare("From a holder's death to the next holder", &death)?,
    ])
}

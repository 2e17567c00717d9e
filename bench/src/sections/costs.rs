//! What the shim costs where calls are rare, absent, or a small part of a real program.

use std::fs::{self, File};

use anyhow::Result;
use tempfile::TempDir;

use super::MOST_KEYS;
use crate::job::Job;
use crate::launch::Side;
use crate::measure::Bench;
use crate::report::Figures;
use crate::table::{
    cell, comparison, count, duration, on_both, ratio, table, time, times_on_both, with_spread,
};

pub fn paced(bench: &mut Bench<'_>) -> Result<Figures> {
    let job = Job::workload(&format!("message-paced 1000 {}", bench.scaled(500)));
    let row = bench.compare("1,000 messages a second", &job)?;
    Ok(Figures::table(table("Per message", [&row], |row| {
        let share = row.of(Side::Shim, "cpu_ns").over(row.of(Side::Kernel, "cpu_ns"));
        [times_on_both(row, "CPU", "cpu_ns"), vec![cell("Shim over kernel", ratio(&share))]]
            .concat()
    })))
}

pub fn preload(bench: &mut Bench<'_>) -> Result<Figures> {
    let job = Job::workload(&format!("preload-cost target/bench/empty.so {}", bench.scaled(300)));
    let row = bench.measure("Spawn, exit and wait", &job, &[Side::Shim])?;
    Ok(Figures::table(table("Work", [&row], |row| {
        let plain = row.of(Side::Shim, "none_ns");
        let added = |metric| with_spread(&row.of(Side::Shim, metric).minus(plain), duration);
        vec![
            cell("No preload", time(plain)),
            cell("An empty library adds", added("empty_ns")),
            cell("The shim adds", added("shim_ns")),
        ]
    })))
}

/// Empty files for fakeroot to work on. They go when this is dropped.
pub struct FileTree {
    directory: TempDir,
    pub files: u64,
}

impl FileTree {
    pub fn new(files: u64) -> Result<Self> {
        const FILES_PER_DIRECTORY: u64 = 200;
        let directory = tempfile::tempdir_in("target/bench")?;
        for file in 0..files {
            let parent = directory.path().join((file / FILES_PER_DIRECTORY).to_string());
            fs::create_dir_all(&parent)?;
            File::create(parent.join(file.to_string()))?;
        }
        Ok(Self { directory, files })
    }

    pub fn chmod(&self) -> Result<Job> {
        // Relative, because the checkout's own path may hold spaces.
        let name = self.directory.path().strip_prefix(std::env::current_dir()?)?.display();
        Ok(Job::workload(&format!("fakeroot-chmod {name} {}", self.files)).under("fakeroot-sysv"))
    }
}

pub fn fakeroot(bench: &mut Bench<'_>) -> Result<Figures> {
    let tree = FileTree::new(bench.scaled(20_000))?;
    let row =
        bench.compare(&format!("chmod -R over {} files", count(tree.files)), &tree.chmod()?)?;
    Ok(Figures::table(table("Under fakeroot-sysv", [&row], comparison)))
}

pub fn first_call(bench: &mut Bench<'_>) -> Result<Figures> {
    let processes = bench.scaled(200);
    let mut rows = Vec::new();
    for full_size in [1, MOST_KEYS, 1_000_000] {
        let sets = bench.scaled(full_size);
        let job = Job::workload(&format!("key-first-call {sets} {processes}"));
        rows.push(if full_size <= MOST_KEYS {
            bench.compare(&count(sets), &job)?
        } else {
            bench.measure(&count(sets), &job.with_most_sets(), &[Side::Shim])?
        });
    }
    Ok(Figures::table(table("Sets in the namespace", &rows, |row| {
        let median = |side| with_spread(row.of(side, "first_call_p50_ns"), duration);
        [on_both(row, "p50", median), times_on_both(row, "p99", "first_call_p99_ns")].concat()
    })))
}

pub fn death(bench: &mut Bench<'_>) -> Result<Figures> {
    let job = Job::workload(&format!("semop-death {}", bench.scaled(50)));
    let row = bench.compare("From the kill to the sleeper's return", &job)?;
    Ok(Figures::table(table("Delay", [&row], |row| {
        [times_on_both(row, "p50", "ns"), times_on_both(row, "p99", "p99_ns")].concat()
    })))
}

//! The sections of the benchmark. Each describes its jobs and lays out its figures.

mod costs;
mod counters;
mod crowds;
mod depth;
mod floors;
mod growth;
mod headline;
mod keys;
mod listing;
mod scale;
mod supervisor;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use crate::measure::Bench;
use crate::report::Figures;

/// Nearly Linux's default limit on semaphore sets.
const MOST_KEYS: u64 = 31_900;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Section {
    /// Every kind of call, on an idle machine, in a crowd and on a busy machine
    Headline,
    /// CPU time and context switches where many processes share a lock or a barrier
    Crowds,
    /// CPU time at 1,000 messages a second
    Paced,
    /// What preloading adds to a process that uses no IPC
    Preload,
    /// chmod -R over 20,000 files under fakeroot-sysv
    Fakeroot,
    /// A process's first call, in small and large namespaces
    FirstCall,
    /// How soon a sleeper gets the SEM_UNDO lock of a killed process
    Death,
    /// Supervised calls against an empty traced call, and against proot
    Supervisor,
    /// Calls beside 1, 10 and 100 times a usual amount of what they do not concern
    Growth,
    /// The shim against a preload that gives no guarantees
    Floors,
    /// Creating and looking up 1 to 31,900 keys
    Keys,
    /// Reading /proc/sysvipc/shm
    Listing,
    /// semop on sets at high indexes
    Depth,
    /// Sharded message counters against a single shared pair
    Counters,
    /// The cache lines that independent queues store to
    CacheLines,
    /// 16,777,216 keyed sets; needs a few GiB in /dev/shm
    Scale,
}

impl Section {
    /// The page of the documentation that shows its figures.
    pub fn page(self) -> &'static str {
        use Section::*;
        match self {
            Headline | Crowds | Paced | Preload | Fakeroot | FirstCall | Death => "performance.md",
            Supervisor => "supervision.md",
            Growth | Floors | Keys | Listing | Depth | Counters | CacheLines | Scale => {
                "experiments.md"
            }
        }
    }

    pub fn run(self, bench: &mut Bench<'_>) -> Result<Figures> {
        match self {
            Self::Headline => headline::run(bench),
            Self::Crowds => crowds::run(bench),
            Self::Paced => costs::paced(bench),
            Self::Preload => costs::preload(bench),
            Self::Fakeroot => costs::fakeroot(bench),
            Self::FirstCall => costs::first_call(bench),
            Self::Death => costs::death(bench),
            Self::Supervisor => supervisor::run(bench),
            Self::Growth => growth::run(bench),
            Self::Floors => floors::run(bench),
            Self::Keys => keys::run(bench),
            Self::Listing => listing::run(bench),
            Self::Depth => depth::run(bench),
            Self::Counters => counters::throughput(bench),
            Self::CacheLines => counters::cache_lines(bench),
            Self::Scale => scale::run(bench),
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

//! The kernel and the shim, timed side by side. `docs/performance.md` describes the method.
//!
//! A section describes jobs. `measure` repeats each on every side, `launch` gives each run a fresh
//! namespace, and the section turns the samples into a report.

mod chart;
mod job;
mod launch;
mod measure;
mod publish;
mod report;
mod sections;
mod series;
mod table;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, Parser, ValueEnum};

use crate::launch::Launcher;
use crate::measure::Bench;
use crate::report::Report;
use crate::sections::Section;

const RESULTS: &str = "target/bench/results";
/// Kept apart, so that they neither replace real results nor get published.
const SCALED_DOWN_RESULTS: &str = "target/bench/scaled-down";

/// Times the kernel and the shim side by side. Start it with `make bench`, which builds its parts.
#[derive(Parser)]
enum Command {
    /// Measure, print the tables, and write JSON and charts under target/bench/
    Run(Options),
    /// Copy the last full-size results to docs/
    Publish {
        /// What to publish [default: all that has results]
        sections: Vec<Section>,
    },
}

#[derive(Args)]
struct Options {
    /// What to measure [default: all but scale]
    sections: Vec<Section>,
    /// Run every section, scale too
    #[arg(long, conflicts_with = "sections")]
    all: bool,
    /// How often to run each job on each side
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// Divide durations and sizes by this, to see that everything works
    #[arg(long, value_name = "FACTOR", default_value = "1")]
    scale_down: NonZeroU64,
}

impl Options {
    fn includes(&self, section: Section) -> bool {
        match self.sections.as_slice() {
            [] => self.all || section != Section::Scale,
            chosen => chosen.contains(&section),
        }
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run(options) => run(&options),
        Command::Publish { sections } => {
            let sections = if sections.is_empty() { Section::value_variants() } else { &sections };
            publish::publish(sections, Path::new(RESULTS), Path::new("docs"))
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let started = Instant::now();
    let launcher = Launcher::new()?;
    let directory = if options.scale_down.get() == 1 { RESULTS } else { SCALED_DOWN_RESULTS };
    for &section in Section::value_variants().iter().filter(|&&each| options.includes(each)) {
        println!("## {section}\n");
        let mut bench = Bench::new(&launcher, options.runs.get(), options.scale_down.get());
        let figures = section.run(&mut bench).with_context(|| format!("section {section}"))?;
        let report = Report::new(&bench, figures)?;
        println!("{}", report.markdown());
        report.save(Path::new(directory), &section.to_string())?;
    }
    println!("Took {} s. JSON and charts are in {directory}/.", started.elapsed().as_secs());
    Ok(())
}

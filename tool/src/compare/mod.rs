//! `sysvshim compare`.
//!
//! Each history is played by two child processes, one on the preloaded library and one on the
//! kernel. This process makes no System V call itself, and only judges what they report.

mod chart;
mod direct;
mod history;
mod id;
mod player;
mod policy;
mod report;
mod reuse;
mod script;
mod side;
mod trial;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::library::Library;
use crate::output::{self, escape};
use history::{DEFAULT_LIMIT, History};
use id::Mode;
pub use player::{Role, play};
use report::{Kernel, Report};
use side::Side;
use trial::Trial;

#[derive(Args)]
pub struct Arguments {
    /// Use 24-bit indexes, like a kernel booted with ipcmni_extend
    #[arg(long)]
    extend: bool,
    /// The histories to play [default: all, or none beside --script]
    #[arg(long = "history", value_name = "NAME", value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// The size of a steady population; may be repeated [default: a range of sizes]
    #[arg(long = "population", value_name = "COUNT", value_parser = population)]
    populations: Vec<u32>,
    /// How many creations and removals each built-in history churns through
    #[arg(long, value_name = "COUNT", value_parser = script::count)]
    rounds: Option<u64>,
    /// The seed of the random history
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Play a history of your own; - is standard input
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also draw a chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    /// One object, created and removed until its ID returns
    Churn,
    /// The same beside a population of objects that stay
    Steady,
    /// The same in a table with one free place
    Full,
    /// Objects of all kinds, created and removed at random
    Random,
}

pub fn compare(arguments: &Arguments) -> Result<ExitCode> {
    let mode = if arguments.extend { Mode::Extended } else { Mode::Standard };
    let script = arguments.script.as_deref().map(script::read).transpose()?;
    let library = Library::find()?;
    let kernel = Kernel {
        release: rustix::system::uname().release().to_string_lossy().into_owned(),
        unavailable: why_not_kernel(mode),
    };
    let with_kernel = kernel.unavailable.is_none();
    let histories: Vec<_> =
        script.into_iter().chain(arguments.built_in(mode, with_kernel)).collect();

    let trials = hold_trials(&library, mode, &histories, with_kernel)?;
    let identical = with_kernel.then(|| trials.iter().all(|trial| trial.divergence.is_none()));
    let report = Report { index_bits: mode.index_bits(), kernel, identical, histories: trials };

    let printed =
        if arguments.json { output::print_json(&report) } else { output::print(report.text()) };
    if let Some(file) = &arguments.svg {
        fs::write(file, chart::draw(&report, mode, &histories[0])?).with_context(|| {
            format!("cannot write {}, so choose another file for --svg", file.display())
        })?;
    }
    if identical == Some(false) {
        Ok(ExitCode::FAILURE)
    } else {
        printed.and(Ok(ExitCode::SUCCESS))
    }
}

impl Arguments {
    fn built_in(&self, mode: Mode, with_kernel: bool) -> Vec<History> {
        let shapes = match (&*self.shapes, &self.script) {
            ([], None) => Shape::value_variants(),
            ([], Some(_)) if !self.populations.is_empty() => &[Shape::Steady],
            (chosen, _) => chosen,
        };
        let histories = shapes.iter().flat_map(|shape| match shape {
            Shape::Churn => vec![History::churn(mode, self.rounds)],
            Shape::Steady => {
                self.sizes(mode).iter().map(|&size| History::steady(size, self.rounds)).collect()
            }
            Shape::Full => vec![History::full(fullest(mode, with_kernel), self.rounds)],
            Shape::Random => vec![History::random(self.seed, self.rounds)],
        });
        histories.collect()
    }

    /// By default, sizes that take in the curve's corners: where the cycle starts to widen, and
    /// where it reaches the end of the table.
    fn sizes(&self, mode: Mode) -> &[u32] {
        match (&*self.populations, mode) {
            ([], Mode::Standard) => &[10, 43, 100, 1000, 10_000, 21_845, 31_000],
            ([], Mode::Extended) => &[10, 100, 1000, 2731, 10_000],
            (chosen, _) => chosen,
        }
    }
}

/// The whole table where both sides can fill it, else the default limit. Filling a 24-bit table
/// would take gigabytes.
fn fullest(mode: Mode, with_kernel: bool) -> u32 {
    let whole = mode.table_size();
    let can_fill = mode == Mode::Standard && (!with_kernel || side::kernel_allows(whole));
    if can_fill { whole } else { DEFAULT_LIMIT }
}

fn why_not_kernel(mode: Mode) -> Option<String> {
    match side::kernel_mode() {
        Ok(found) if found == mode => None,
        Ok(Mode::Standard) => Some("the kernel was booted without ipcmni_extend".into()),
        Ok(Mode::Extended) => Some("the kernel was booted with ipcmni_extend; add --extend".into()),
        Err(error) => Some(format!("the kernel's System V IPC is unavailable ({error:#})")),
    }
}

fn hold_trials(
    library: &Library,
    mode: Mode,
    histories: &[History],
    with_kernel: bool,
) -> Result<Vec<Trial>> {
    let calls = histories.iter().map(History::length).fold(0, u64::saturating_add);
    let progress = ProgressBar::new(calls)
        .with_style(ProgressStyle::with_template("{msg:16!} {wide_bar} {percent:>3}%")?)
        .with_finish(ProgressFinish::AndClear);
    let trials = histories.iter().map(|history| {
        progress.set_message(escape(&history.name));
        let shim = Side::shim(library, mode, history)?;
        let kernel = with_kernel.then(|| Side::kernel(history)).transpose()?;
        Trial::hold(history, mode, shim, kernel, &progress)
    });
    trials.collect()
}

fn population(text: &str) -> Result<u32> {
    let size = script::count(text)?.try_into().ok().filter(|&size| size < DEFAULT_LIMIT);
    size.with_context(|| format!("choose fewer than {DEFAULT_LIMIT}, the default limit on queues"))
}

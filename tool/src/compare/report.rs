//! The result of a comparison. Its fields are the JSON that `compare` promises.

use serde::Serialize;

use super::reuse::Distance;
use super::trial::{Divergence, Record, Trial};
use crate::output::{escape, number, table};

#[derive(Serialize)]
pub struct Report {
    pub index_bits: u32,
    pub kernel: Kernel,
    /// `None` if the kernel took no part.
    pub identical: Option<bool>,
    pub histories: Vec<Trial>,
}

#[derive(Serialize)]
pub struct Kernel {
    pub release: String,
    /// Why it took no part, if it did not.
    pub unavailable: Option<String>,
}

impl Report {
    pub fn text(&self) -> String {
        let compared = self.kernel.unavailable.is_none();
        let mut heading = "HISTORY\tPOPULATION\tCALLS\tREUSE ON SHIM".to_owned();
        if compared {
            heading += "\tON KERNEL\tIDS";
        }
        let rows = table(&heading, self.histories.iter().map(row));
        let mut legend = "Reuse: creations from an ID's removal to its return.\n".to_owned();
        if self.histories.iter().any(|trial| trial.shim.reuse.is_some_and(|it| !it.measured)) {
            legend +=
                "~ marks a projection from the pace of the sequence; --rounds runs for longer.\n";
        }
        format!("{rows}\n{legend}\n{}\n", self.verdict())
    }

    pub fn verdict(&self) -> String {
        let (bits, release) = (self.index_bits, escape(&self.kernel.release));
        if let Some(reason) = &self.kernel.unavailable {
            return format!("The shim alone, with {bits}-bit indexes: {}.", escape(reason));
        }
        let first = self.histories.iter().find_map(|it| Some((it, it.divergence.as_ref()?)));
        let Some((trial, Divergence { call, function, shim, kernel })) = first else {
            let calls = number(self.histories.iter().map(|trial| trial.calls).sum());
            return format!(
                "All {calls} calls gave the same result on the shim and on Linux {release}, \
                 with {bits}-bit indexes."
            );
        };
        format!(
            "First divergence: call {} of {}, {function}, gave {shim} on the shim and {kernel} on \
             Linux {release}.",
            number(*call),
            escape(&trial.name)
        )
    }
}

fn row(trial: &Trial) -> String {
    let population = trial.population.map_or("varies".to_owned(), |it| number(it.into()));
    let mut cells = vec![escape(&trial.name), population, number(trial.calls), reuse(&trial.shim)];
    if let Some(kernel) = &trial.kernel {
        cells.push(reuse(kernel));
        cells.push(match &trial.divergence {
            Some(divergence) => format!("DIFFER at call {}", number(divergence.call)),
            None => "same".to_owned(),
        });
    }
    cells.join("\t")
}

fn reuse(record: &Record) -> String {
    match record.reuse {
        Some(Distance { creations, measured: true }) => number(creations),
        Some(Distance { creations, measured: false }) => format!("~{}", number(creations)),
        None => "not seen".to_owned(),
    }
}

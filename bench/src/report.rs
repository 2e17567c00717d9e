//! A section's results, as the files `SECTION.json`, `SECTION.md` and, with a chart, `SECTION.svg`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::measure::{Bench, Measurement};

/// What a section shows.
pub struct Figures {
    pub tables: Vec<String>,
    pub chart: Option<String>,
}

impl Figures {
    pub fn table(table: String) -> Self {
        Self { tables: vec![table], chart: None }
    }
}

#[derive(Serialize)]
struct Machine {
    processor: String,
    cpus: usize,
    kernel: String,
}

impl Machine {
    fn this() -> Result<Self> {
        let system = rustix::system::uname();
        let details = fs::read_to_string("/proc/cpuinfo").context("/proc/cpuinfo")?;
        let model = details.lines().find_map(|line| line.strip_prefix("model name\t: "));
        Ok(Self {
            processor: model.map_or_else(|| system.machine().to_string_lossy(), Into::into).into(),
            cpus: std::thread::available_parallelism()?.get(),
            kernel: system.release().to_string_lossy().into(),
        })
    }
}

#[derive(Serialize)]
pub struct Report<'a> {
    machine: Machine,
    runs: usize,
    scale_down: u64,
    measurements: &'a [Measurement],
    #[serde(skip)]
    figures: Figures,
}

impl<'a> Report<'a> {
    pub fn new(bench: &'a Bench<'_>, figures: Figures) -> Result<Self> {
        let Bench { runs, scale_down, ref measurements, .. } = *bench;
        Ok(Self { machine: Machine::this()?, runs, scale_down, measurements, figures })
    }

    pub fn markdown(&self) -> String {
        let Machine { processor, cpus, kernel } = &self.machine;
        let mut setting = format!("{processor}; CPUs: {cpus}; Linux {kernel}; runs: {}", self.runs);
        if self.scale_down > 1 {
            setting += &format!("; scaled down {} times, so not a measurement", self.scale_down);
        }
        format!("{}\n\n{setting}.\n", self.figures.tables.join("\n\n"))
    }

    pub fn save(&self, directory: &Path, section: &str) -> Result<()> {
        fs::create_dir_all(directory).with_context(|| directory.display().to_string())?;
        let write = |extension: &str, contents: &str| {
            let path = directory.join(format!("{section}.{extension}"));
            fs::write(&path, contents).with_context(|| path.display().to_string())
        };
        write("json", &(serde_json::to_string(self)? + "\n"))?;
        write("md", &self.markdown())?;
        self.figures.chart.as_ref().map_or(Ok(()), |chart| write("svg", chart))
    }
}

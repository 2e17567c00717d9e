//! `sysvshim list`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use sysvshim_core::admin::{self, Options};

use crate::output::{self, escape, size};

#[derive(Serialize)]
struct Entry {
    name: String,
    directory: String,
    in_use: bool,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Contents {
    Readable { extended: bool, bytes: u64, queues: usize, sets: usize, segments: usize },
    Unreadable { error: String },
}

pub fn list(json: bool) -> Result<()> {
    let home = admin::home()?;
    let listing = fs::read_dir(&home).with_context(|| format!("cannot read {}", home.display()))?;
    let mut entries: Vec<_> = listing.flatten().filter_map(|it| Entry::read(&it.path())).collect();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    if json {
        return output::print_json(&entries);
    }
    let heading = "NAME\tIN USE\tMODE\tQUEUES\tSETS\tSEGMENTS\tMEMORY";
    output::print(output::table(heading, entries.iter().map(Entry::row)))?;
    for entry in &entries {
        if let Contents::Unreadable { error } = &entry.contents {
            output::complain(error);
        }
    }
    Ok(())
}

impl Entry {
    /// `None` for what is no namespace, or is just coming or going.
    fn read(directory: &Path) -> Option<Self> {
        let options = Options::default();
        let contents = match admin::snapshot(directory, &options) {
            Ok(snapshot) => Contents::Readable {
                extended: snapshot.extended,
                bytes: snapshot.footprint(),
                queues: snapshot.queues.len(),
                sets: snapshot.sets.len(),
                segments: snapshot.segments.len(),
            },
            Err(_) if !fs::read_dir(directory).is_ok_and(|mut it| it.next().is_some()) => {
                return None;
            }
            Err(error) => Contents::Unreadable { error: error.to_string() },
        };
        Some(Self {
            name: directory.file_name()?.to_string_lossy().into_owned(),
            directory: directory.to_string_lossy().into_owned(),
            in_use: admin::in_use(directory, &options).unwrap_or(false),
            contents,
        })
    }

    fn row(&self) -> String {
        let contents = match self.contents {
            Contents::Readable { extended, bytes, queues, sets, segments } => {
                let bits = if extended { 24 } else { 15 };
                format!("{bits}-bit\t{queues}\t{sets}\t{segments}\t{}", size(bytes))
            }
            Contents::Unreadable { .. } => "unreadable\t-\t-\t-\t-".to_owned(),
        };
        format!("{}\t{}\t{contents}", escape(&self.name), if self.in_use { "yes" } else { "no" })
    }
}

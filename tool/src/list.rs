//! `sysvshim list`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use serde::{Deserialize, Serialize};
use sysvshim_core::admin::{self, Options};
use sysvshim_core::store::location::machine;
use sysvshim_core::store::{Absence, Cause, HOME_PREFIX};

use crate::namespace::Namespace;
use crate::output::{self, escape, size};
use crate::visit::TooSlow;

#[derive(Args)]
pub struct Arguments {
    /// List every user's, which takes root
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    directory: String,
    uid: u32,
    in_use: bool,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Contents {
    Readable { extended: bool, bytes: u64, queues: usize, sets: usize, segments: usize },
    Unreadable { error: String },
}

pub fn list(&Arguments { all, json }: &Arguments) -> Result<()> {
    let homes =
        if all { every_home()? } else { own_home()?.into_iter().chain(machines_home()).collect() };
    let mut entries = Vec::new();
    for home in homes {
        match fs::read_dir(&home) {
            Ok(listing) => {
                let mut has_stalled = false;
                let read = |it: fs::DirEntry| Entry::read(it.path(), &mut has_stalled);
                entries.extend(listing.flatten().filter_map(read));
            }
            Err(error) if all => output::complain(format_args!(
                "cannot read {}: {error}; only root sees other users' namespaces",
                home.display()
            )),
            Err(error) => bail!("cannot read {}: {error}", home.display()),
        }
    }
    entries.sort_by(|a, b| a.directory.cmp(&b.directory));
    if json {
        return output::print_json(&entries);
    }
    if entries.is_empty() {
        let is_root = rustix::process::geteuid().is_root();
        output::complain(match (all, is_root) {
            (true, _) => "there are no namespaces",
            (false, true) => "root has no namespaces; `sysvshim list --all` shows every user's",
            (false, false) => "you have no namespaces; `sysvshim run` makes one",
        });
    }
    // Another user's namespace can be named only by its path.
    let first = if all { "DIRECTORY\tOWNER" } else { "NAME" };
    let heading = format!("{first}\tIN USE\tMODE\tQUEUES\tSETS\tSEGMENTS\tMEMORY");
    output::print(output::table(&heading, entries.iter().map(|entry| entry.row(all))))?;
    for entry in &entries {
        if let Contents::Unreadable { error } = &entry.contents {
            output::complain(error);
        }
    }
    Ok(())
}

fn own_home() -> Result<Option<PathBuf>> {
    match admin::home(Absence::Refuse) {
        Err(error) if error.cause == Some(Cause::Missing) => Ok(None),
        home => Ok(Some(home?)),
    }
}

/// The directory above the machine's default namespace, if that is ours to use.
fn machines_home() -> Option<PathBuf> {
    let directory = admin::default_directory(Absence::Refuse).ok()?;
    let is_machines = machine::is_at(directory.as_os_str().as_encoded_bytes());
    directory.parent().filter(|home| is_machines && home.exists()).map(Into::into)
}

fn every_home() -> Result<BTreeSet<PathBuf>> {
    let is_home = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let uid = name.to_str().and_then(|name| name.strip_prefix(HOME_PREFIX));
        uid.is_some_and(|uid| uid == "machine" || uid.parse::<u32>().is_ok())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    let entries = admin::stores()?.into_iter().flat_map(fs::read_dir).flatten().flatten();
    Ok(entries.filter(is_home).map(|entry| entry.path()).collect())
}

impl Contents {
    /// Also says whether the namespace is in use.
    fn read(namespace: &Namespace) -> Option<(bool, Self)> {
        let contents = match namespace.visit(admin::snapshot) {
            Ok(snapshot) => Self::Readable {
                extended: snapshot.extended,
                bytes: snapshot.footprint(),
                queues: snapshot.queues.len(),
                sets: snapshot.sets.len(),
                segments: snapshot.segments.len(),
            },
            Err(_)
                if !fs::read_dir(&namespace.directory).is_ok_and(|mut it| it.next().is_some()) =>
            {
                return None;
            }
            Err(error) => Self::Unreadable { error: format!("{error:#}") },
        };
        Some((namespace.visit(admin::in_use).unwrap_or(false), contents))
    }
}

impl Entry {
    /// Returns `None` for what is no namespace, or is just coming or going. Once one of a user's
    /// namespaces has stalled, the others are not tried, so that the user can delay us only once.
    fn read(directory: PathBuf, has_stalled: &mut bool) -> Option<Self> {
        let namespace = Namespace { directory, options: Options::default() };
        let directory = &namespace.directory;
        let uid = directory.symlink_metadata().ok()?.uid();
        let found = match has_stalled {
            true => Err(anyhow!("skipped {}, as one beside it stalled", directory.display())),
            false => namespace.look(|| Ok(Contents::read(&namespace))),
        };
        let (in_use, contents) = found.unwrap_or_else(|error| {
            *has_stalled |= error.is::<TooSlow>();
            Some((false, Contents::Unreadable { error: format!("{error:#}") }))
        })?;
        // The name `default` would stand for the user's own.
        let name =
            if namespace.is_machines() { directory.as_os_str() } else { directory.file_name()? };
        let name = name.to_string_lossy().into_owned();
        let directory = directory.to_string_lossy().into_owned();
        Some(Self { name, directory, uid, in_use, contents })
    }

    fn row(&self, with_owner: bool) -> String {
        let contents = match self.contents {
            Contents::Readable { extended, bytes, queues, sets, segments } => {
                let bits = if extended { 24 } else { 15 };
                format!("{bits}-bit\t{queues}\t{sets}\t{segments}\t{}", size(bytes))
            }
            Contents::Unreadable { .. } => "unreadable\t-\t-\t-\t-".to_owned(),
        };
        let first = if with_owner {
            format!("{}\t{}", escape(&self.directory), self.uid)
        } else {
            escape(&self.name)
        };
        format!("{first}\t{}\t{contents}", if self.in_use { "yes" } else { "no" })
    }
}

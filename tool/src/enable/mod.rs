//! `sysvshim enable` and `disable`, which put the library in /etc/ld.so.preload and take it out.
//!
//! Every program of the machine then depends on that file, init included. So the entry names a copy
//! that no upgrade or removal touches, each file is replaced in one step, and the entry is written
//! only after a program has been seen to run with it.

mod installation;
mod preload_file;
mod stub;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sysvshim_core::admin::{self, Options};
use sysvshim_core::store::location::{group_named, machine};

use crate::library::{self, Library, shelf};
use crate::namespace::group_id;
use crate::private::Private;
use crate::{output, run};

#[derive(Args)]
pub struct Arguments {
    /// Share the default namespace only among this group's members and root
    /// [default: as before, else among all users]
    #[arg(long)]
    group: Option<String>,
    /// Set a limit for every new namespace, such as kernel.shmmni=8192; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = run::setting)]
    settings: Vec<(String, String)>,
    #[command(flatten)]
    root: Root,
}

#[derive(Args)]
pub struct Root {
    /// Change the image or chroot at DIR, instead of this machine
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

impl Root {
    /// Changes root, so that no link in the image can lead us to this machine's files.
    fn enter(&self) -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "only root can do this; use sudo");
        let Some(root) = &self.root else { return Ok(()) };
        let entered = std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"));
        entered.with_context(|| format!("cannot change root to {}", root.display()))
    }
}

pub fn enable(Arguments { group, settings, root }: &Arguments) -> Result<()> {
    let settings: Vec<_> = settings.iter().map(|(name, value)| (&**name, &**value)).collect();
    expect_valid(&settings)?;
    let (library, tool) = (fs::read(Library::find()?.path())?, fs::read(library::own_path()?)?);
    root.enter()?;
    let number = |name: &String| {
        // An image's groups are read from its file, since its libraries may not suit us.
        let found = match root.root {
            Some(_) => name.parse().ok().or_else(|| group_named(name.as_bytes())),
            None => group_id(name).ok(),
        };
        found.with_context(|| format!("there is no group {name}"))
    };
    let group = group.as_ref().map(number).transpose()?.or_else(earlier_group);
    let namespace =
        PathBuf::from(format!("{}/sysvshim-machine/default", str::from_utf8(machine::store())?));
    expect_shared_alike(&namespace, group)?;

    let entry = installation::install(&library, &tool).inspect_err(|_| {
        if !admin::is_enabled() {
            let _ = installation::remove();
        }
    })?;
    write_settings(group, &settings).context("cannot write to /etc/sysvshim")?;
    preload_file::put(Some(&entry))?;
    if namespace.exists() && !settings.is_empty() {
        admin::prepare(&namespace, &Options::default(), &settings)?;
    }
    let trusted = match group {
        Some(gid) => format!("All members of group {gid} are"),
        None => "All users are".to_owned(),
    };
    output::print(format!(
        "Programs that start from now on use sysvshim, and share one default namespace.\n\
         {trusted} now trusted with all objects in it, whatever their modes say.\n\
         Restart the services that use System V IPC. `sysvshim disable` undoes this.\n"
    ))
}

pub fn disable(root: &Root) -> Result<()> {
    root.enter()?;
    let was_enabled = admin::is_enabled();
    preload_file::put(None)?;
    installation::remove()?;
    remove_tree(settings_directory())?;
    output::print(match was_enabled {
        true => {
            "Programs that start from now on use the kernel again, unless `sysvshim run` starts \
                 them.\nThe shared objects stay until they are removed; `sysvshim list --all` shows where.\n"
        }
        false => "sysvshim was not enabled.\n",
    })
}

/// Tries the settings on a namespace of their own, which judges them as Linux would.
fn expect_valid(settings: &[(&str, &str)]) -> Result<()> {
    if let Some((name, _)) = settings.iter().find(|(name, _)| name.ends_with("_next_id")) {
        bail!("kernel.{name} is not a limit; set it with `sysvshim run --set`");
    }
    if !settings.is_empty() {
        admin::prepare(Private::claim()?.directory(), &Options::default(), settings)?;
    }
    Ok(())
}

/// A namespace that others have been trusted with cannot be taken from them, or the reverse.
fn expect_shared_alike(namespace: &Path, group: Option<u32>) -> Result<()> {
    let home = namespace.parent().expect("it is in a home");
    let Ok(found) = home.symlink_metadata() else { return Ok(()) };
    ensure!(
        Some(found.gid()).filter(|_| found.mode() & 0o002 == 0) == group,
        "{} was made for other users than these; end its programs, and delete it",
        home.display()
    );
    Ok(())
}

fn path_of(name: &'static std::ffi::CStr) -> &'static Path {
    name.to_str().expect("it is ASCII").as_ref()
}

fn settings_directory() -> &'static Path {
    path_of(machine::GROUP_FILE).parent().expect("it is in a directory")
}

/// Running `enable` again, as an upgrade does, must not open the namespace to everybody.
fn earlier_group() -> Option<u32> {
    fs::read_to_string(path_of(machine::GROUP_FILE)).ok()?.trim().parse().ok()
}

fn write_settings(group: Option<u32>, limits: &[(&str, &str)]) -> Result<()> {
    let limits = limits
        .iter()
        .map(|(name, value)| (path_of(machine::LIMITS_DIRECTORY).join(name), format!("{value}\n")));
    let group = group.map(|gid| (path_of(machine::GROUP_FILE).to_owned(), format!("{gid}\n")));
    for (file, text) in limits.chain(group) {
        installation::public_directory(file.parent().expect("it is in a directory"))?;
        shelf::provide(&file, text.as_bytes(), 0o644)?;
    }
    Ok(())
}

fn remove_tree(directory: &Path) -> Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete {}", directory.display())),
    }
}

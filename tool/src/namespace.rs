//! Which namespace a command means, from its options and the environment.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use sysvshim_core::admin::{self, Options};

/// The options of a command that looks at one namespace.
#[derive(Args)]
pub struct Choice {
    /// A name, or the absolute path of a directory [default: $SYSVSHIM_NAMESPACE, else "default"]
    name: Option<OsString>,
    /// The same as NAME
    #[arg(short, long, value_name = "NAME", conflicts_with = "name")]
    namespace: Option<OsString>,
    #[command(flatten)]
    sharing: Sharing,
}

#[derive(Args)]
pub struct Sharing {
    /// The group, by name or number, that shares a namespace given by its path
    #[arg(long, value_parser = group_id)]
    group: Option<u32>,
}

pub struct Namespace {
    pub directory: PathBuf,
    pub options: Options,
}

impl Choice {
    pub fn existing(&self) -> Result<Namespace> {
        let name = self.name.as_deref().or(self.namespace.as_deref());
        let namespace = Namespace::choose(name, &self.sharing)?;
        namespace.expect_present()?;
        Ok(namespace)
    }
}

impl Namespace {
    pub fn choose(name: Option<&OsStr>, sharing: &Sharing) -> Result<Self> {
        let inherited = inherited_name();
        let name = name.or(inherited.as_deref()).unwrap_or("default".as_ref());
        let mut namespace = Self::at(admin::directory(name)?)?;
        namespace.options.group = sharing.group.or(namespace.options.group);
        Ok(namespace)
    }

    pub fn at(directory: PathBuf) -> Result<Self> {
        let mut options = Options::from_environment()?;
        // What an enclosing `sysvshim run` left in the environment describes its namespace only.
        let enclosing = options.ticket.as_ref().and(inherited_name());
        if enclosing.is_some_and(|enclosing| enclosing != directory) {
            options = Options::default();
        }
        Ok(Self { directory, options })
    }

    pub fn remove(&self, force: bool) -> Result<()> {
        self.expect_present()?;
        Ok(admin::remove(&self.directory, &self.options, force)?)
    }

    fn expect_present(&self) -> Result<()> {
        ensure!(
            self.directory.try_exists().unwrap_or(true),
            "there is no namespace at {}; `sysvshim list` shows yours",
            self.directory.display()
        );
        Ok(())
    }
}

fn inherited_name() -> Option<OsString> {
    env::var_os("SYSVSHIM_NAMESPACE").filter(|name| !name.is_empty())
}

#[allow(unsafe_code)]
fn group_id(group: &str) -> Result<u32, &'static str> {
    const UNKNOWN: &str = "there is no such group; `id` shows yours";
    group.parse().or_else(|_| {
        let name = CString::new(group).or(Err(UNKNOWN))?;
        // SAFETY: the name is terminated, and no other thread exists to overwrite the entry.
        unsafe { libc::getgrnam(name.as_ptr()).as_ref() }.map(|entry| entry.gr_gid).ok_or(UNKNOWN)
    })
}

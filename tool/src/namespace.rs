//! Which namespace a command means, from its options and the environment.

use std::ffi::{CString, OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use sysvshim_core::admin::{self, Options};
use sysvshim_core::store::location::machine;
use sysvshim_core::store::{Absence, Binding};

use crate::visit::{self, Finding, Visit};

/// The longest that root waits for a look at another user's namespace.
const LONGEST_LOOK: Duration = Duration::from_secs(5);

/// The options of a command that looks at one namespace.
#[derive(Args)]
pub struct Choice {
    /// A name, or the path of a directory [default: $SYSVSHIM_NAMESPACE, else "default"]
    name: Option<OsString>,
    /// The same as NAME
    #[arg(short, long, value_name = "NAME", conflicts_with = "name")]
    namespace: Option<OsString>,
    #[command(flatten)]
    sharing: Sharing,
}

#[derive(Args, Default)]
pub struct Sharing {
    /// The group, by name or number, that shares a namespace given by its path
    #[arg(long, value_parser = group_id)]
    group: Option<u32>,
}

#[derive(Args)]
pub struct Store {
    /// Keep named and private namespaces under DIR [default: $SYSVSHIM_STORE, else /dev/shm]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    #[arg(value_parser = PathBufValueParser::new().try_map(without_dots))]
    store: Option<PathBuf>,
}

pub struct Namespace {
    pub directory: PathBuf,
    pub options: Options,
}

impl Choice {
    pub fn existing(&self) -> Result<Namespace> {
        Namespace::existing(self.name.as_deref().or(self.namespace.as_deref()), &self.sharing)
    }
}

impl Store {
    /// Puts the choice into the environment, where the core and all our children find it.
    #[allow(unsafe_code)]
    pub fn apply(&self) {
        if let Some(store) = &self.store {
            // SAFETY: no other thread exists yet.
            unsafe { env::set_var("SYSVSHIM_STORE", store) };
        }
    }
}

impl Namespace {
    pub fn existing(name: Option<&OsStr>, sharing: &Sharing) -> Result<Self> {
        let mut namespace = Self::choose(name, sharing, Absence::Refuse)?;
        namespace.accept_successor();
        ensure!(
            namespace.directory.try_exists().unwrap_or(true),
            "there is no namespace at {}; `sysvshim list` shows yours",
            namespace.directory.display()
        );
        Ok(namespace)
    }

    /// One that is named may be created. One that is inherited must be the enclosing `run`'s.
    pub fn to_run(name: Option<&OsStr>, sharing: &Sharing) -> Result<Self> {
        let mut namespace = Self::choose(name, sharing, Absence::Create)?;
        if name.is_some() {
            namespace.accept_successor();
        }
        Ok(namespace)
    }

    fn choose(name: Option<&OsStr>, sharing: &Sharing, absence: Absence) -> Result<Self> {
        let inherited = inherited_name();
        let directory = match name.or(inherited.as_deref()) {
            // The library takes no relative path, so neither do we from its variable.
            Some(path) if name.is_some() && is_relative_path(path) => {
                admin::directory(without_dots(path.into())?.as_os_str(), absence)?
            }
            Some(name) => admin::directory(name, absence)?,
            None => admin::default_directory(absence)?,
        };
        let mut namespace = Self::at(directory)?;
        namespace.options.is_default = name.is_none() && Options::from_environment()?.is_default;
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
        options.is_default = false;
        Ok(Self { directory, options })
    }

    pub fn is_machines(&self) -> bool {
        machine::is_at(self.directory.as_os_str().as_encoded_bytes())
    }

    /// Creates the namespace if need be, applies the settings, and points the command at it.
    pub fn hand_to(&self, command: &mut Command, settings: &[(&str, &str)]) -> Result<()> {
        let Self { directory, options } = self;
        let ticket = admin::prepare(directory, options, settings)?;
        command.env("SYSVSHIM_NAMESPACE", directory).env("SYSVSHIM_TICKET", ticket);
        set_or_blank(command, "SYSVSHIM_IPCMNI_EXTEND", options.extended.map(u32::from));
        set_or_blank(command, "SYSVSHIM_GROUP", options.group);
        Ok(())
    }

    /// Runs `f`, which may [visit](Self::visit) the namespace, where its owner can neither hold us
    /// up nor crash us.
    pub fn look<R: Finding>(&self, f: impl FnOnce() -> Result<R>) -> Result<R> {
        self.apart(Some(LONGEST_LOOK), f)
    }

    fn apart<R: Finding>(
        &self,
        limit: Option<Duration>,
        f: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if Visit::of(&self.directory)?.is_none() && !self.is_machines() {
            return f();
        }
        visit::in_child(limit, f).with_context(|| {
            format!("gave up on namespace {}, so try as its owner", self.directory.display())
        })?
    }

    /// Runs `f` on the namespace, and as its owner if we are root.
    pub fn visit<R: Send>(&self, f: impl Operation<R> + Send) -> Result<R> {
        match Visit::of(&self.directory)? {
            Some(visit) => visit.aside(|path| self.reached_by(path, f))?,
            None => self.reached_by(&self.directory, f),
        }
    }

    /// The same for an `f` that becomes a member. Members can disturb each other's memory, so it
    /// runs in a process that has wholly given up being root.
    pub fn join<R: Finding>(&self, f: impl Operation<R>) -> Result<R> {
        self.apart(None, || match Visit::of(&self.directory)? {
            Some(visit) => self.reached_by(&visit.enter()?, f),
            None => self.reached_by(&self.directory, f),
        })
    }

    pub fn remove(&self, force: bool) -> Result<()> {
        let visit = Visit::of(&self.directory)?;
        self.join(|path: &Path, options: &Options| admin::remove(path, options, force))?;
        visit.inspect(Visit::remove_if_empty);
        Ok(())
    }

    /// Any namespace of this name will do, even if an enclosing `run` had another.
    fn accept_successor(&mut self) {
        if self.options.binding == Binding::Existing {
            self.options.binding = Binding::Loose;
        }
    }

    fn reached_by<R>(&self, path: &Path, f: impl Operation<R>) -> Result<R> {
        let options = Options { is_machines: self.is_machines(), ..self.options.clone() };
        Ok(f(path, &options).map_err(|error| error.about(&self.directory))?)
    }
}

/// One of the core's functions on a namespace.
pub trait Operation<R>: FnOnce(&Path, &Options) -> Result<R, admin::Error> {}

impl<R, F: FnOnce(&Path, &Options) -> Result<R, admin::Error>> Operation<R> for F {}

/// The absolute path, with no `..`. What follows the last of those need not exist yet.
fn without_dots(path: PathBuf) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let Some(start) = path.ancestors().find(|it| it.ends_with("..")) else { return Ok(path) };
    Ok(start.canonicalize()?.join(path.strip_prefix(start).expect("it is an ancestor")))
}

/// Such as `./ipc` or `run/ipc`. A word without a slash is a name.
fn is_relative_path(name: &OsStr) -> bool {
    Path::new(name).is_relative() && name.as_encoded_bytes().contains(&b'/')
}

/// An enclosing shim puts back a variable that is missing, but respects an empty one.
fn set_or_blank(command: &mut Command, variable: &str, value: Option<u32>) {
    if value.is_some() || env::var_os(variable).is_some() {
        command.env(variable, value.map(|value| value.to_string()).unwrap_or_default());
    }
}

fn inherited_name() -> Option<OsString> {
    env::var_os("SYSVSHIM_NAMESPACE").filter(|name| !name.is_empty())
}

#[allow(unsafe_code)]
pub fn group_id(group: &str) -> Result<u32, &'static str> {
    const UNKNOWN: &str = "there is no such group; `id` shows yours";
    group.parse().or_else(|_| {
        let name = CString::new(group).or(Err(UNKNOWN))?;
        // SAFETY: the name is terminated, and no other thread exists to overwrite the entry.
        unsafe { libc::getgrnam(name.as_ptr()).as_ref() }.map(|entry| entry.gr_gid).ok_or(UNKNOWN)
    })
}

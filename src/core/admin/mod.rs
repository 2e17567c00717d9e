//! What the command-line tool does to a namespace: prepare, inspect, check and remove it.

mod check;
mod peek;
mod snapshot;
mod storage;

pub use check::check;
pub use peek::{Peeked, QueueName, peek};
pub use snapshot::{
    Adjustment, HeldLock, Object, Queue, Segment, Set, Sleeper, Snapshot, Wish, snapshot,
};
pub use storage::{copy, home_in, mappings_keep_locks, remove, segments_elsewhere, sweep};

use crate::namespace::{Namespace, find};
use crate::proc::{self, Setting};
use crate::store::location::machine;
use crate::store::{Absence, Binding, Cause, Found, Request, Ticket};
use crate::sys::futex::nap;
use crate::sys::identity::Identity;
use crate::sys::process::Pid;
use crate::sys::text::{self, Escaped};
use crate::sys::time::{self, MILLISECOND};
use crate::{Attempt, Call, Errno, Failure, Gate, LAYOUT, migration, msg, registry, sem, shm};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A failure, with the namespace, the cause and the remedy in its text.
#[derive(Debug)]
pub struct Error {
    message: String,
    /// Absent when a setting was at fault, not the namespace.
    pub cause: Option<Cause>,
}

impl Error {
    fn new(namespace: &[u8], cause: Cause) -> Self {
        Self { message: format!("namespace {}: {cause}", Escaped(namespace)), cause: Some(cause) }
    }

    /// The same failure, of a namespace that the user knows by another path.
    #[must_use]
    pub fn about(self, directory: &Path) -> Self {
        self.cause.map_or(self, |cause| Self::new(directory.as_os_str().as_bytes(), cause))
    }

    fn bad_value(setting: Setting, value: &[u8], errno: Errno) -> Self {
        let (name, value) = (setting.name(), Escaped(value));
        let remedy = "give a number in the range that Linux allows";
        let message = format!("cannot set kernel.{name} to \"{value}\": {errno}; {remedy}");
        Self { message, cause: None }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub extended: Option<bool>,
    pub group: Option<u32>,
    pub ticket: Option<Ticket>,
    pub binding: Binding,
    /// The owner that the ticket names.
    pub owner: Option<u32>,
    /// Whether nobody named the namespace.
    pub is_default: bool,
    /// Whether it is the machine's default namespace, although its path does not show that.
    pub is_machines: bool,
}

fn read_environment() -> Result<Request> {
    let variables: Vec<_> = std::env::vars_os().collect();
    let variable = |name: &str| {
        variables.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_bytes())
    };
    let mut request = Request::new();
    request.read(variable).map_err(|cause| Error::new(&request.name, cause))?;
    request.is_enabled = is_enabled();
    Ok(request)
}

/// Whether the loader gives every program the library that `sysvshim enable` installed.
pub fn is_enabled() -> bool {
    let preloads = std::fs::read("/etc/ld.so.preload").unwrap_or_default();
    let lines = preloads.split(|&byte| byte == b'\n');
    let words = lines.flat_map(|line| line.split(|&byte| byte == b'#').take(1));
    let mut words = words.flat_map(|line| line.split(|byte| b" \t:".contains(byte)));
    words.any(|path| path.starts_with(machine::INSTALLATION.as_bytes()))
}

impl Options {
    pub fn from_environment() -> Result<Self> {
        let Request { extended, group, ticket, binding, owner, is_default, .. } =
            read_environment()?;
        Ok(Self { extended, group, ticket, binding, owner, is_default, is_machines: false })
    }

    fn request(&self, name: &OsStr) -> Result<Request> {
        let Self { extended, group, ticket, binding, owner, is_default, is_machines } = *self;
        let (name, rest) = (text::Path::of(name.as_bytes()), read_environment()?);
        Ok(Request {
            name,
            extended,
            group,
            ticket,
            binding,
            owner,
            is_default,
            is_machines,
            ..rest
        })
    }

    /// Runs `f` on a request for the namespace `name`. It migrates a namespace of an older format,
    /// and tries again while others keep it busy.
    fn with<R>(
        &self,
        name: impl AsRef<OsStr>,
        f: impl Fn(&Request) -> std::result::Result<R, Cause>,
    ) -> Result<R> {
        let request = self.request(name.as_ref())?;
        let deadline = time::now() + 10 * time::SECOND;
        loop {
            match f(&request).map_err(|cause| migration::remedy(cause, &request)) {
                Err(Cause::Busy) if time::now() < deadline => nap(MILLISECOND),
                result => return result.map_err(|cause| Error::new(&request.name, cause)),
            }
        }
    }

    /// The same for an `f` that only looks. It migrates nothing and waits for nobody.
    fn look<R>(
        &self,
        name: impl AsRef<OsStr>,
        f: impl Fn(&Request) -> std::result::Result<R, Cause>,
    ) -> Result<R> {
        let request = self.request(name.as_ref())?;
        f(&request).map_err(|cause| Error::new(&request.name, cause))
    }
}

fn path_buf(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path).into()
}

/// What a failure inside an open namespace means for the tool.
fn cause(failure: Failure) -> Cause {
    match failure {
        Failure::Damaged => Cause::INCONSISTENT,
        Failure::Restart | Failure::Busy => Cause::Busy,
        Failure::NoRoom => Cause::System("use it", Errno::NOMEM),
        Failure::Refused(errno) => Cause::System("use it", errno),
    }
}

/// Runs `chore` as a passing member of the namespace, which waits long for no lock.
fn visit<R>(namespace: &Namespace, chore: impl FnOnce(&mut Call) -> Attempt<R>) -> Attempt<R> {
    let gate = Gate::default();
    let caller = namespace.visit(&gate, &Identity::own(Pid::own()))?;
    proc::apply_drafts(&caller)?;
    caller.attempt(|call| call.briefly(chore))
}

/// The places where named namespaces may be, the best first.
pub fn stores() -> Result<Vec<PathBuf>> {
    Ok(read_environment()?.stores().map(path_buf).collect())
}

/// The directory of this user's named namespaces.
pub fn home(absence: Absence) -> Result<PathBuf> {
    let request = read_environment()?;
    let home = request.home(absence).map_err(|cause| {
        let store = Escaped(request.stores().next().unwrap_or_default());
        Error { message: format!("a namespace in {store}: {cause}"), cause: Some(cause) }
    })?;
    Ok(path_buf(&home))
}

/// The directory that a name or an absolute path stands for.
pub fn directory(name_or_path: &OsStr, absence: Absence) -> Result<PathBuf> {
    Options::default().with(name_or_path, |request| Ok(path_buf(&request.directory(absence)?)))
}

/// The directory of the namespace that is used when none is named.
pub fn default_directory(absence: Absence) -> Result<PathBuf> {
    let options = Options { is_default: true, ..Options::default() };
    options.with("default", |request| Ok(path_buf(&request.directory(absence)?)))
}

/// Creates the namespace if it is missing, applies `settings`, and returns its ticket.
pub fn prepare(directory: &Path, options: &Options, settings: &[(&str, &str)]) -> Result<String> {
    let known = |&(name, value)| Ok((setting_named(name)?, str::as_bytes(value)));
    let settings = settings.iter().map(known).collect::<Result<Vec<_>>>()?;
    options.with(directory, |request| {
        let namespace = Namespace::open(request, LAYOUT, Absence::Create)?;
        for &(setting, value) in &settings {
            match visit(&namespace, |call| setting.write(call, value).map(drop)) {
                Err(Failure::Refused(errno @ (Errno::INVAL | Errno::RANGE))) => {
                    return Ok(Err(Error::bad_value(setting, value, errno)));
                }
                result => result.map_err(cause)?,
            }
        }
        republish(&namespace, request);
        let issued = request.pinned_to(namespace.files())?.issued();
        Ok(Ok(String::from_utf8_lossy(&issued).into_owned()))
    })?
}

/// Puts a default namespace's list of keys right. A migration, a kill or a `chroot` can leave it wrong.
fn republish(namespace: &Namespace, request: &Request) {
    fn registry<T: registry::Object>(namespace: &Namespace) {
        let registry = T::registry(namespace.view());
        if !registry.is_published(namespace.view()) {
            let _ = visit(namespace, |call| registry.lock(call)?.republish(call.view));
        }
    }
    if let Ok(directory) = request.directory(Absence::Refuse) {
        directory.provide_keys(false);
    }
    registry::<msg::Queue>(namespace);
    registry::<sem::Set>(namespace);
    registry::<shm::Segment>(namespace);
}

fn setting_named(name: &str) -> Result<Setting> {
    Setting::named(name.as_bytes()).ok_or_else(|| {
        let (name, names) = (Escaped(name.as_bytes()), Setting::ALL.map(Setting::name).join(", "));
        let message = format!("kernel.{name} is not a setting; choose from {names}");
        Error { message, cause: None }
    })
}

/// Whether a live process has the namespace open, or keeps it locked.
pub fn in_use(directory: &Path, options: &Options) -> Result<bool> {
    options.look(directory, |request| match is_alone(&find(request, LAYOUT, Absence::Refuse)?) {
        Err(Cause::Busy) => Ok(true),
        is_alone => Ok(!is_alone?),
    })
}

/// Takes the exclusive lock unless the namespace is in use.
fn is_alone(found: &Found) -> std::result::Result<bool, Cause> {
    Namespace::lock_if_unused(found, LAYOUT)
}

//! `sysvshim run`.
//!
//! The launcher becomes the program, pid and all, unless it has work left when that ends: to remove
//! a private namespace, or to explain a death by `--strict`. Then it stays as the parent. It also
//! stays if it has adopted the tracer, since the program might wait for all its children to end.

mod launch;
mod parent;
mod reach;
mod signals;
mod strict;

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use sysvshim_core::admin;
use sysvshim_core::sys::program::Loader;
use sysvshim_core::trace::destination;

use crate::library::Library;
use crate::namespace::{Namespace, Sharing};
use crate::output;
use crate::private::{self, Private};
pub use launch::launch;
use reach::Reach;

// The statuses of env(1) and timeout(1).
pub const LAUNCH_FAILED: u8 = 125;
pub const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

const MECHANISMS: [&str; 3] = ["msg", "sem", "shm"];

#[derive(Args)]
pub struct Arguments {
    /// A name, or the path of a directory; created if missing
    /// [default: $SYSVSHIM_NAMESPACE, else "default"]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<OsString>,
    /// Use a fresh namespace, and remove it afterwards
    #[arg(short, long, conflicts_with_all = ["namespace", "group"])]
    private: bool,
    /// Use 24-bit indexes, like a kernel booted with ipcmni_extend
    #[arg(long)]
    extend: bool,
    /// Set one of the namespace's limits, such as kernel.msgmax=64K; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    #[command(flatten)]
    sharing: Sharing,
    /// Write a line for each System V call to standard error, or append it to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "-")]
    trace: Option<PathBuf>,
    /// Show in the trace when each call began, and how long it took
    #[arg(long, requires = "trace")]
    trace_times: bool,
    /// Serve only these mechanisms, and leave the others to the kernel
    /// [default: $SYSVSHIM_ONLY, else all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = MECHANISMS)]
    only: Vec<String>,
    /// End with SIGSYS any process whose System V call would still reach the kernel
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    reach: Reach,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let library = Library::locate()?;
    let program = &arguments.program[0];
    let mut command = Command::new(program);
    command.args(&arguments.program[1..]);
    if let Some(file) = &arguments.trace {
        command.env("SYSVSHIM_TRACE", trace_destination(file)?);
    }
    if arguments.trace_times {
        command.env("SYSVSHIM_TRACE_TIMES", "1");
    }
    if !arguments.only.is_empty() {
        command.env("SYSVSHIM_ONLY", arguments.only.join(","));
    }
    let served = served(&arguments.only)?;
    let inspected = reach::inspect(program);
    let loader = inspected.as_ref().map_or(Loader::Glibc, |it| it.loader);
    // A static program never loads the library, and is supervised with all that it starts.
    if loader != Loader::None {
        library.try_out()?;
    }

    let private = arguments.private.then(Private::claim).transpose()?;
    let settings: Vec<_> = arguments.settings.iter().map(|(n, v)| (&**n, &**v)).collect();
    let namespace = arguments.namespace(private.as_ref())?;
    namespace.hand_to(&mut command, &settings)?;
    library.preload(&mut command, loader);

    let is_machines = namespace.is_machines() && admin::is_enabled();
    let hindered = inspected.as_ref().and_then(|it| Some((it, reach::obstacle(it, is_machines)?)));
    let is_supervised = arguments.reach.extend_to(&mut command, hindered, &served)?;
    drop(inspected);
    signals::pass_on_ignored(&mut command);
    // Under supervision no call reaches the kernel, and a kill would outrank the tracer.
    let is_strict = arguments.strict && !is_supervised;
    if is_strict {
        strict::apply(&served)?;
    }
    let stays = arguments.private || is_strict || (is_supervised && parent::adopts_orphans());
    let outcome = if stays { parent::run(command, is_strict) } else { Err(command.exec()) };
    drop(private);
    // The program may have unshared.
    private::sweep();
    if is_strict && outcome.as_ref().is_ok_and(|it| it.signal() == Some(libc::SIGSYS)) {
        output::complain(format_args!("{} {}", program.display(), strict::EXPLANATION));
    }
    Ok(outcome.map_or_else(|error| not_started(program, &error), parent::end_likewise))
}

/// The mechanisms that the shim serves: those that were `chosen`, or else those that it inherited.
fn served(chosen: &[String]) -> Result<Vec<&'static str>> {
    let inherited = env::var_os("SYSVSHIM_ONLY").unwrap_or_default();
    let list = match chosen {
        [] if inherited.is_empty() => return Ok(MECHANISMS.to_vec()),
        [] => inherited.to_string_lossy().into_owned(),
        chosen => chosen.join(","),
    };
    let known = list.split(',').map(|name| MECHANISMS.into_iter().find(|&it| it == name));
    known.collect::<Option<_>>().context(
        "SYSVSHIM_ONLY has a bad value; set it to some of msg, sem and shm, with commas between",
    )
}

impl Arguments {
    fn namespace(&self, private: Option<&Private>) -> Result<Namespace> {
        let mut namespace = match private {
            Some(private) => Namespace::at(private.directory().to_owned())?,
            None => Namespace::to_run(self.namespace.as_deref(), &self.sharing)?,
        };
        if self.private {
            namespace.options.group = None;
        }
        if self.extend {
            namespace.options.extended = Some(true);
        }
        Ok(namespace)
    }
}

/// Takes a name as sysctl(8) spells it, or bare. A number may end in K, M, G or T, for a power of 1024.
pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like kernel.msgmax=65536")?;
    let name = name.trim();
    let bare = name.strip_prefix("kernel.").or(name.strip_prefix("kernel/")).unwrap_or(name);
    let expanded = |word: &str| {
        let (digits, unit) = word.split_at(word.find(|it: char| !it.is_ascii_digit())?);
        let unit = unit.to_ascii_uppercase();
        let letter = ["IB", "B"].iter().find_map(|end| unit.strip_suffix(end)).unwrap_or(&unit);
        let power = ["K", "M", "G", "T"].iter().position(|&it| it == letter)? + 1;
        Some(digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))?.to_string())
    };
    let words = value.split_whitespace().map(|word| expanded(word).unwrap_or(word.to_owned()));
    Ok((bare.to_owned(), Vec::from_iter(words).join(" ")))
}

/// Creates the file now, while a mistake can still be reported.
fn trace_destination(file: &Path) -> Result<PathBuf> {
    if file == Path::new("-") {
        return Ok(file.to_owned());
    }
    let create = |path: PathBuf| {
        let name = CString::new(path.as_os_str().as_bytes())?;
        destination::open(&name).map_err(io::Error::from).map(|_| path)
    };
    path::absolute(file).and_then(create).with_context(|| {
        format!("cannot trace to {}, so choose another file for --trace", file.display())
    })
}

fn not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    let (status, remedy) = match error.kind() {
        ErrorKind::NotFound => (NOT_FOUND, "check its name, its interpreter and PATH"),
        _ => (CANNOT_START, "check that it is an executable file"),
    };
    output::complain(format_args!("cannot run {}: {error}; {remedy}", program.display()));
    ExitCode::from(status)
}

//! The options that `run` and `env` share, and the environment that they lead to.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use clap::Args;
use sysvshim_core::trace::destination;

use crate::namespace::{Namespace, Sharing};
use crate::private::Private;

const MECHANISMS: [&str; 3] = ["msg", "sem", "shm"];

#[derive(Args)]
pub struct Setup {
    /// A name, or the path of a directory; created if missing
    /// [default: $SYSVSHIM_NAMESPACE, else "default"]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<OsString>,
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
}

impl Setup {
    pub fn served(&self) -> Result<Vec<&'static str>> {
        served(&self.only)
    }

    /// Prepares the namespace, and gives `command` all the variables for it but `LD_PRELOAD`.
    pub fn apply(&self, command: &mut Command, private: Option<&Private>) -> Result<Namespace> {
        if let Some(file) = &self.trace {
            command.env("SYSVSHIM_TRACE", trace_destination(file)?);
        }
        if self.trace_times {
            command.env("SYSVSHIM_TRACE_TIMES", "1");
        }
        if !self.only.is_empty() {
            command.env("SYSVSHIM_ONLY", self.only.join(","));
        }
        let settings: Vec<_> = self.settings.iter().map(|(n, v)| (&**n, &**v)).collect();
        let namespace = self.namespace(private)?;
        namespace.hand_to(command, &settings)?;
        Ok(namespace)
    }

    fn namespace(&self, private: Option<&Private>) -> Result<Namespace> {
        let mut namespace = match private {
            Some(private) => Namespace::at(private.directory().to_owned())?,
            None => Namespace::to_run(self.namespace.as_deref(), &self.sharing)?,
        };
        if private.is_some() {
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

/// The mechanisms that the shim serves: those that were `chosen`, or else those that it inherited.
pub fn served(chosen: &[String]) -> Result<Vec<&'static str>> {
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

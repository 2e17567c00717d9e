//! `sysvshim launch`, through which the library starts a program that must be supervised.
//!
//! It stands in for an exec, so it does as little as it can, and changes nothing that the program
//! inherits.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;

use super::{not_started, parent, reach, served, signals};
use crate::namespace::{Namespace, Sharing};

/// `words` are the program's path and then all its arguments, the first included.
pub fn launch(words: &[OsString]) -> Result<ExitCode> {
    let (path, arguments) = words.split_first().expect("the parser requires a path");
    // The path must not be looked for in PATH, and is kept as it is for a script's sake.
    let has_slash = path.as_encoded_bytes().contains(&b'/');
    let mut command = Command::new(if has_slash {
        path.clone()
    } else {
        [".".as_ref(), &**path].join("/".as_ref())
    });
    if let Some((name, rest)) = arguments.split_first() {
        command.arg0(name).args(rest);
    }
    // Under plain LD_PRELOAD, nobody has settled the namespace yet.
    if env::var_os("SYSVSHIM_TICKET").is_none() {
        Namespace::to_run(None, &Sharing::default())?.hand_to(&mut command, &[])?;
    }
    let supervised = reach::supervise(&mut command);
    if let Err(reason) = &supervised {
        reach::fence_in(&mut command, reason, &served(&[])?)?;
    }
    signals::pass_on_ignored(&mut command);
    let stays = supervised.is_ok() && parent::adopts_orphans();
    let outcome = if stays { parent::run(command, false) } else { Err(command.exec()) };
    Ok(outcome.map_or_else(|error| not_started(path, &error), parent::end_likewise))
}

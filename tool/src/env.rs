//! `sysvshim env`: what `run` would put into its program's environment, as lines for a shell.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::Result;
use sysvshim_core::sys::program::Loader;

use crate::library::Library;
use crate::output::{self, escape};
use crate::run::Setup;

pub fn env(setup: &Setup) -> Result<()> {
    // The command is never run. It only collects the variables.
    let mut children = Command::new("");
    // `--store` has put its value into our own environment, which the shell does not see.
    children.envs(env::vars_os().filter(|(name, _)| name == "SYSVSHIM_STORE"));
    let library = Library::find()?;
    setup.served()?;
    setup.apply(&mut children, None)?;
    library.preload(&mut children, Loader::Glibc);
    let line = |(name, value): (&OsStr, Option<&OsStr>)| match value {
        Some(value) => format!("export {}={};\n", name.display(), quote(value)),
        None => format!("unset {};\n", name.display()),
    };
    output::print(children.get_envs().map(line).collect::<String>())
}

/// One word that every POSIX shell reads as `value`. What a terminal would act on, or is not UTF-8,
/// is left to `printf`. A line break cannot be, since the shell would drop it from the result.
fn quote(value: &OsStr) -> String {
    let printed = |bytes: &[u8]| {
        bytes.iter().map(|byte| format!(r#"'"$(printf '\{byte:03o}')"'"#)).collect::<String>()
    };
    let mut word = String::from("'");
    for chunk in value.as_bytes().utf8_chunks() {
        for character in chunk.valid().chars().map(String::from) {
            word += &match &*character {
                "'" => r"'\''".into(),
                plain if plain == "\n" || escape(plain) == plain => character,
                other => printed(other.as_bytes()),
            };
        }
        word += &printed(chunk.invalid());
    }
    word + "'"
}

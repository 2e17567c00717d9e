//! What a test needs from the machine, and what it says when that is missing.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Finds a program, or fails the test with the name of the Debian package that has it.
#[track_caller]
pub fn require(program: &str, package: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    let found = directories.map(|directory| directory.join(program)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{program} is missing: apt-get install {package}"))
}

/// Says that part of the current test did not run, even while Cargo captures its output.
pub fn note_skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Returns from the test, visibly, unless the condition holds.
#[macro_export]
macro_rules! skip_unless {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return $crate::note_skip(&format!($($reason)+));
        }
    };
}

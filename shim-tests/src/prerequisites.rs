//! What a test needs from the machine, and what it says when that is missing.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Command;
use std::thread;

use crate::{Supervise, project_path};

const PACKAGES: &str = "shim-tests/packages.txt";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The Debian package to install, if the machine lacks `program`. In CI that fails the test.
///
/// `program` is the first word of a line of `packages.txt`, so `make test` has tried to install it.
#[track_caller]
pub fn missing_package(program: &str) -> Option<String> {
    let list = fs::read_to_string(project_path(PACKAGES)).unwrap();
    let package = list.lines().find_map(|line| line.strip_prefix(program)?.strip_prefix(' '));
    let package = package.unwrap_or_else(|| panic!("{PACKAGES} does not list {program}")).trim();

    let mut script = Command::new(project_path("shim-tests/packages.sh"));
    if script.arg("missing").arg(format!("{program}:{package}")).finish().success().is_empty() {
        return None;
    }
    assert!(env::var_os("CI").unwrap_or_default().is_empty(), "CI lacks the package {package}");
    Some(package.to_owned())
}

/// Says that part of the current test did not run, even while Cargo captures its output.
///
/// The line also goes to the file that `SKIPPED_TESTS` names, which `make test` prints at its end.
pub fn note_skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(path) = env::var_os("SKIPPED_TESTS") {
        File::options().append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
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

/// Returns from the test, visibly, unless these programs of `packages.txt` are installed.
#[macro_export]
macro_rules! needs {
    ($($program:expr),+) => {$(
        if let Some(package) = $crate::missing_package($program) {
            return $crate::note_skip(&format!("needs the Debian package {package}"));
        }
    )+};
}

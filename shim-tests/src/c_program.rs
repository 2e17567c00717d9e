//! The programs in `c-tests/`, and the comparison of a case on the kernel and on the shim.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Confine, Namespace, Outcome, Supervise, compile, compile_with, note_skip, on_kernel};

/// One compiled file of cases.
pub struct CProgram {
    path: PathBuf,
}

impl CProgram {
    /// Compiles `c-tests/NAME.c`.
    pub fn new(name: &str) -> Self {
        Self { path: compile(format!("c-tests/{name}.c")) }
    }

    /// A file of cases that has been compiled in some other way.
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of its cases.
    pub fn cases(&self) -> Vec<String> {
        Command::new(&self.path).finish().success().lines().map(String::from).collect()
    }

    /// Fails the test unless every case passes on both sides and prints the same.
    ///
    /// `launch` gives the command for the shim's side, as [`Namespace::preload`] does.
    #[track_caller]
    pub fn assert_all_match_linux(&self, launch: impl Fn(&Namespace, &Path) -> Command) {
        let cases = self.cases();
        assert!(!cases.is_empty(), "{} has no cases", self.path.display());
        self.assert_match_linux(&cases, launch);
    }

    /// The same for the named cases.
    #[track_caller]
    pub fn assert_match_linux(
        &self,
        cases: &[impl AsRef<str>],
        launch: impl Fn(&Namespace, &Path) -> Command,
    ) {
        let plugin = compile_with("c-tests/plugin.c", &["-shared", "-fPIC"]);
        let mut failures = Vec::new();
        for case in cases.iter().map(AsRef::as_ref) {
            let run = |command: &mut Command| command.arg(case).env("PLUGIN", &plugin).finish();
            let kernel = run(&mut on_kernel(&self.path));
            // Where the kernel's side is the root of a user namespace, the shim's must be too.
            let shim = run(launch(&Namespace::new(), &self.path).fresh_ipc_namespace());
            for reason in kernel.stdout.lines().filter_map(|line| line.strip_prefix("skipped: ")) {
                note_skip(&format!("{case} {reason}"));
            }
            failures.extend(difference(&kernel, &shim).map(|how| format!("{case}: {how}")));
        }
        assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    }
}

fn difference(kernel: &Outcome, shim: &Outcome) -> Option<String> {
    for (side, outcome) in [("kernel", kernel), ("shim", shim)] {
        if !outcome.status.success() {
            return Some(format!("on the {side}, {}\n{}", outcome.status, outcome.stderr));
        }
    }
    if kernel.stdout == "0 checks\n" || !kernel.stdout.ends_with(" checks\n") {
        return Some(format!("it checked nothing, or ended early\n{kernel}"));
    }
    if kernel.stderr != shim.stderr {
        return Some(format!("standard error differs\n{}", shim.stderr));
    }
    let [expected, actual] = [kernel, shim].map(|outcome| outcome.stdout.split('\n'));
    let (expected, actual) = expected.zip(actual).find(|(expected, actual)| expected != actual)?;
    Some(format!("the output differs\n  kernel: {expected}\n  shim:   {actual}"))
}

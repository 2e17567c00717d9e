//! Shell scripts that root runs on what looks like a freshly started machine.

use std::fs;
use std::path::Path;

use shim_tests::{Namespace, Outcome, Supervise, compile, on_kernel};

use crate::support::install;

pub const KEYED: &str = "tool/tests/programs/keyed.c";

/// A script starts in an empty public directory, with the tool and `keyed` on its `PATH`. It may use:
///
/// - `$LIBRARY`, the library's path;
/// - `as UID COMMAND...`, which runs the command as a user who has no account;
/// - `await FILE`, which waits for that file to exist;
/// - `kernel_is_unused`, which fails if the kernel has an object.
const PRELUDE: &str = r#"
    for place in /dev/shm /var/tmp /var/cache "$PWD"; do mount -t tmpfs -o mode=1777 empty "$place"; done
    chmod 755 /var/cache
    cd "$PWD"
    as() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }
    await() { until [[ -e $1 ]]; do sleep 0.02; done; }
    kernel_is_unused() { [[ $(LD_PRELOAD= SYSVSHIM_TICKET= cat /proc/sysvipc/* | wc -l) == 3 ]]; }
"#;

/// A [`Machine`]. An ordinary user returns from the test instead.
macro_rules! machine {
    () => {{
        shim_tests::skip_unless!(shim_tests::is_root(), "mounts and several users need root");
        $crate::machine::Machine::new()
    }};
}
pub(crate) use machine;

/// Has its own mounts, processes and kernel objects, and no seccomp filter, so that setuid works.
pub struct Machine(Namespace);

impl Machine {
    pub fn new() -> Self {
        let machine = Self(Namespace::new());
        fs::create_dir(machine.0.tool().with_file_name("work")).unwrap();
        machine.with("keyed", &compile(KEYED))
    }

    /// Puts a file in the tool's directory, and so on the script's `PATH`.
    pub fn with(self, name: &str, file: &Path) -> Self {
        install(file, self.0.tool().with_file_name(name), "755");
        self
    }

    /// Runs the script until a command fails. Whatever it leaves running is killed.
    pub fn run(&self, script: &str) -> Outcome {
        let tool = self.0.tool();
        let directory = tool.parent().unwrap();
        let mut command = on_kernel("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-ec"]);
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", directory.display()));
        command.env("LIBRARY", self.0.library()).env("HOME", "/nonexistent").env_remove("TMPDIR");
        command.current_dir(directory.join("work")).arg(format!("{PRELUDE}{script}")).finish()
    }
}

/// Expects success, exactly these words on standard output, and for each phrase one line of ours on
/// standard error that holds it.
#[track_caller]
pub fn assert_printed(outcome: &Outcome, words: &str, phrases: &[&str]) {
    let printed = outcome.success();
    assert_eq!(printed.split_whitespace().collect::<Vec<_>>().join(" "), words, "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), phrases.len(), "{outcome}");
    for (line, phrase) in outcome.stderr.lines().zip(phrases) {
        assert!(line.starts_with("sysvshim: ") && line.contains(phrase), "{phrase}: {outcome}");
    }
}

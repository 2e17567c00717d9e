//! Running a program supervised, in each kind of sandbox.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use shim_tests::{Namespace, Running, Supervise, compile, compile_with, on_kernel};

/// The cases and roles that are about tracing itself.
pub const TRACED: &str = "supervised/traced";

/// The cases and roles that are about ordinary calls.
pub const UNNOTICED: &str = "supervised/unnoticed";

/// Runs its arguments where the kernel refuses to make any System V object.
const WITHOUT_ROOM: &str = r#"(cd /proc/sys/kernel; echo 0 >msgmni; echo 0 >shmmni; echo 1 1 1 0 >sem)
    exec "$@""#;

/// What keeps a program from using the kernel. Each makes the supervisor take another way in.
#[derive(Clone, Copy, Debug)]
pub enum Sandbox {
    NoRoom,
    Errno,
    Trap,
    Kill,
}

impl Sandbox {
    pub const ALL: [Self; 4] = [Self::NoRoom, Self::Errno, Self::Trap, Self::Kill];

    /// A command that runs its further arguments in this sandbox.
    pub fn enter(self) -> Command {
        let filter = || on_kernel(compile("shim-tests/tests/supervisor/outer-filter.c"));
        let (mut command, arguments): (_, &[_]) = match self {
            Self::NoRoom => (on_kernel("sh"), &["-ec", WITHOUT_ROOM, "sh"]),
            Self::Errno => (filter(), &["errno"]),
            Self::Trap => (filter(), &["trap"]),
            Self::Kill => (filter(), &["kill"]),
        };
        command.args(arguments);
        command
    }

    /// `sysvshim run OPTION... -- PROGRAM` on the namespace.
    pub fn run(
        self,
        namespace: &Namespace,
        options: &[&str],
        program: impl AsRef<OsStr>,
    ) -> Command {
        let mut command = self.enter();
        command.arg(namespace.tool()).args(["run", "--namespace"]).arg(namespace.path());
        command.args(options).arg("--").arg(program);
        command
    }
}

/// A static build of `c-tests/NAME.c`.
pub fn static_build(name: &str) -> PathBuf {
    compile_with(format!("c-tests/{name}.c"), &["-static"])
}

/// The pids of a running program's tracer and of that tracer's proxies.
pub fn helpers_of(program: &Running) -> (i32, Vec<i32>) {
    let status = fs::read_to_string(format!("/proc/{}/status", program.child.id())).unwrap();
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:\t")).unwrap();
    let proxies = Command::new("pgrep").args(["-P", tracer]).finish().stdout;
    (tracer.parse().unwrap(), proxies.lines().map(|pid| pid.parse().unwrap()).collect())
}

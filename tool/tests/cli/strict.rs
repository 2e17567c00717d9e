//! `run --strict`. The kernel's calls are allowed here, in a fresh IPC namespace.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use shim_tests::{Namespace, Supervise, compile, compile_with, is_root, on_kernel, skip_unless};

use crate::support::{ACTOR, AS_NOBODY, Store, install};

/// Makes the system call that its arguments give, with no help from libc.
fn raw_caller() -> PathBuf {
    compile("tool/tests/programs/raw-call.c")
}

fn strictly(namespace: &Namespace) -> Command {
    let mut command = on_kernel(namespace.tool());
    command.args(["run", "--strict", "--namespace"]).arg(namespace.path());
    command
}

#[test]
fn a_program_on_the_shim_runs_and_one_that_escapes_is_ended_and_named() {
    let namespace = Namespace::new();
    let served = strictly(&namespace).arg(compile(ACTOR)).arg("create").finish();
    assert_eq!((&*served.success(), &*served.stderr), ("0\n", ""));
    for call in shim_tests::SYSTEM_V_CALLS {
        let ended = strictly(&namespace).arg(raw_caller()).arg(call.to_string()).finish();
        assert_eq!(ended.status.signal(), Some(libc::SIGSYS), "{ended}");
        assert!(ended.stderr.contains("raw-call") && ended.stderr.contains("--strict"), "{ended}");
    }
}

#[test]
fn a_descendant_that_escapes_is_ended_alone() {
    let (namespace, program) = (Namespace::new(), compile_with(ACTOR, &["-static"]));
    let mut command = strictly(&namespace);
    command.args(["--no-supervise", "sh", "-c", r#""$0" create; echo $?"#]).arg(program);
    assert_eq!(command.finish().success(), "159\n");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_calls_are_covered_and_other_32_bit_calls_work() {
    let namespace = Namespace::new();
    let [getpid, ipc, msgget] = ["20", "117", "399"];
    let has_32_bits = on_kernel(raw_caller()).args([getpid, "0", "32"]).finish().status.success();
    skip_unless!(has_32_bits, "the kernel takes no 32-bit calls");
    let signal = |call, operation| {
        strictly(&namespace)
            .arg(raw_caller())
            .args([call, operation, "32"])
            .finish()
            .status
            .signal()
    };
    assert_eq!(signal(getpid, "0"), None);
    for (call, operation) in [(msgget, "0"), (ipc, "2"), (ipc, "13"), (ipc, "65557")] {
        assert_eq!(signal(call, operation), Some(libc::SIGSYS), "{call} {operation}");
    }
}

#[test]
fn it_needs_no_privilege() {
    skip_unless!(is_root(), "the other tests already ran without it");
    let (namespace, store) = (Namespace::new(), Store::new());
    let program = install(&raw_caller(), store.path().join("raw-call"), "755");
    let mut command = on_kernel(AS_NOBODY[0]);
    command.args(&AS_NOBODY[1..]).arg(namespace.tool()).args(["run", "-p", "--strict", "--store"]);
    let ended = command.arg(store.path()).arg(program).arg(libc::SYS_msgget.to_string()).finish();
    assert_eq!(ended.status.signal(), Some(libc::SIGSYS), "{ended}");
}

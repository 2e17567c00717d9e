//! A supervised program has the namespace that a preloaded one would have.

use shim_tests::{CProgram, Namespace, Supervise, on_kernel, public_directory};

use crate::support::{Sandbox, TRACED, static_build};

/// Runs a shell script under supervision. `$0` is the tool, and `$1` a static program that can play
/// the roles of `c-tests/unshare.c`.
fn supervised_script(namespace: &Namespace, script: &str) -> String {
    let mut command = Sandbox::NoRoom.run(namespace, &["--supervise"], "sh");
    command.args(["-ec", script]).arg(namespace.tool()).arg(static_build("unshare"));
    let outcome = command.finish();
    assert_eq!(outcome.stderr, "");
    outcome.success()
}

#[test]
fn a_nested_run_has_its_own_objects_and_removes_them() {
    let script = r#""$1" expect_fresh >/dev/null
        inner=$("$0" run --private -- sh -ec '"$0" expect_fresh >&- && "$0" expect_set >&-
            echo "$SYSVSHIM_NAMESPACE"' "$1")
        [ -n "$inner" ] && [ ! -e "$inner" ]
        "$0" run --private -- "$1" expect_fresh >/dev/null
        ipcs -q | grep -c 0x00005eed"#;
    assert_eq!(supervised_script(&Namespace::new(), script), "1\n");
}

#[test]
fn a_preloaded_child_joins_the_namespace_that_its_supervised_parent_has_unshared() {
    let (parent, child) = (static_build(TRACED), CProgram::new("unshare"));
    let namespace = Namespace::new();
    let mut command = Sandbox::NoRoom.run(&namespace, &[], parent);
    command.arg("unshare_and_start_a_child").env("CHILD", child.path()).finish().success();
    assert!(!namespace.run("ipcs").finish().success().contains("0x00005eed"));
}

#[test]
fn a_limit_that_a_supervised_program_sets_is_not_the_hosts() {
    let (namespace, program) = (Namespace::new(), static_build("sysctls"));
    let mut command = Sandbox::NoRoom.enter();
    command.args(["sh", "-ec", r#""$@" >/dev/null; cat /proc/sys/kernel/msgmax"#, "sh"]);
    command.arg(namespace.tool()).args(["run", "--namespace"]).arg(namespace.path()).arg(program);
    command.arg("a_write_through_a_link_of_another_name_sets_the_same_limit");
    assert_eq!(command.finish().success(), "8192\n");
}

#[test]
fn setns_leads_to_the_objects_of_a_known_namespace_and_to_a_refusal_in_any_other() {
    // The shell stays in a namespace that the supervised tree has never been in.
    let (namespace, mut command) = (Namespace::new(), Sandbox::NoRoom.enter());
    command.args(["sh", "-ec", r#"unshare --ipc "$@" $$; :"#, "sh"]).arg(namespace.tool());
    command.args(["run", "--namespace"]).arg(namespace.path()).arg(static_build(TRACED));
    let outcome = command.arg("move_by_setns").finish();
    assert!(
        outcome.success().ends_with(" checks\n") && outcome.stderr.contains("setns"),
        "{outcome}"
    );
}

#[test]
fn a_segment_that_lies_in_the_kernel_is_shared_with_supervised_programs() {
    const SCRIPT: &str = r#"mount -t tmpfs -o size=16m tmpfs "$3"
        export SYSVSHIM_STORE="$3/store"
        "$0" run --supervise -- "$1" count_in_a_large_segment
        "$0" run -- "$2" count_in_a_large_segment
        "$0" run -- "$1" count_in_a_large_segment
        echo "in the kernel: $(grep -c 67108864 /proc/sysvipc/shm)""#;
    let (namespace, directory, mut command) =
        (Namespace::new(), public_directory(), on_kernel("unshare"));
    command.args(["--mount", "sh", "-ec", SCRIPT]).arg(namespace.tool());
    command.arg(CProgram::new(TRACED).path()).arg(static_build(TRACED)).arg(directory.path());
    let said = command.finish().success();
    let lines = Vec::from_iter(said.lines().filter(|line| !line.ends_with(" checks")));
    assert_eq!(lines, ["count 1", "count 2", "count 3", "in the kernel: 1"]);
}

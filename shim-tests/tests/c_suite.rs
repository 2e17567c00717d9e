//! Every case in `c-tests/` passes on the shim as it does on the kernel, with as many checks.

use std::path::Path;
use std::process::Command;

use shim_tests::{CProgram, Namespace, Supervise, skip_unless};

fn preloaded(namespace: &Namespace, program: &Path) -> Command {
    namespace.preload(program)
}

fn launched(namespace: &Namespace, program: &Path) -> Command {
    namespace.run(program)
}

macro_rules! programs {
    ($($test:ident: $file:literal, $launch:expr;)+) => {$(
        #[test]
        fn $test() {
            CProgram::new($file).assert_all_match_linux($launch);
        }
    )+};
}

programs! {
    ids_and_keys_are_linuxs: "registry", preloaded;
    permissions_are_linuxs: "permissions", preloaded;
    message_queues_are_linuxs: "msg", preloaded;
    senders_and_receivers_wait_as_on_linux: "msg-blocking", preloaded;
    large_backlogs_are_linuxs: "msg-backlog", preloaded;
    semaphores_are_linuxs: "sem", preloaded;
    undo_follows_the_process: "sem-undo", preloaded;
    sleepers_keep_their_order_at_a_death: "sem-order", preloaded;
    shared_memory_is_linuxs: "shm", preloaded;
    attachments_follow_the_mappings: "shm-lifetime", preloaded;
    attachments_follow_every_fork: "shm-fork", preloaded;
    signals_interrupt_calls_as_on_linux: "signals", preloaded;
    handlers_are_installed_as_before: "signal-functions", preloaded;
    threads_are_cancelled_as_on_linux: "cancellation", preloaded;
    bad_pointers_give_efault: "faults", preloaded;
    listings_are_linuxs_byte_for_byte: "listings", preloaded;
    sysctls_take_what_linux_takes: "sysctls", preloaded;
    no_call_gets_past_the_preload: "bypass", preloaded;
    daemons_and_servers_work: "habits", preloaded;
    daemons_and_servers_work_under_the_launcher: "habits", launched;
    new_ipc_namespaces_isolate: "unshare", launched;
    new_ipc_namespaces_isolate_without_the_launcher: "unshare", preloaded;
    the_launchers_descendants_stay_in_its_namespace: "environment", launched;
}

/// Hides the kernel's own files, as if it had been built without System V IPC.
fn without_kernel_files(namespace: &Namespace, program: &Path) -> Command {
    const HIDE: &str = r#"
        boot=$(cat /proc/sys/kernel/random/boot_id)
        mount -t tmpfs none /proc/sysvipc
        mount -t tmpfs none /proc/sys/kernel
        mkdir /proc/sys/kernel/random
        echo "$boot" >/proc/sys/kernel/random/boot_id
        mount -o remount,bind,ro /proc/sysvipc
        mount -o remount,bind,ro /proc/sys/kernel
        exec "$@""#;
    let mut command = namespace.preload("unshare");
    command.args(["--mount", "sh", "-ec", HIDE, "sh"]).arg(program);
    command
}

#[test]
fn listings_work_where_the_kernel_has_no_such_files() {
    CProgram::new("listings").assert_all_match_linux(without_kernel_files);
}

/// A link to a file that the kernel lacks leads nowhere.
#[test]
fn sysctls_work_where_the_kernel_has_no_such_files() {
    let program = CProgram::new("sysctls");
    let mut cases = program.cases();
    cases.retain(|case| !case.contains("through_a_link"));
    program.assert_match_linux(&cases, without_kernel_files);
}

/// Files are opened with other flags there.
#[test]
fn sysctls_work_in_a_store_outside_dev_shm() {
    let program = CProgram::new("sysctls");
    program.assert_all_match_linux(|namespace, it| {
        let mut command = namespace.preload(it);
        command.env("SYSVSHIM_NAMESPACE", namespace.library().with_file_name("namespace"));
        command
    });
}

#[test]
fn msg_info_clamps_its_byte_total_past_2_gib() {
    let store = rustix::fs::statvfs(Namespace::new().path().parent().unwrap()).unwrap();
    skip_unless!(store.f_bavail * store.f_frsize > 6 << 30, "needs 6 GiB free in /dev/shm");
    // On the shim alone: Linux 7.3 lets the total wrap to a negative number.
    let namespace = Namespace::new();
    let mut command = namespace.preload(CProgram::new("msg").path());
    assert_eq!(command.arg("msg_info_clamps_its_byte_total").finish().success(), "195 checks\n");
}

/// The kernel's mode is fixed at boot, so these cases hold Linux's figures themselves.
fn in_extended_mode(case: &str) -> String {
    let namespace = Namespace::new();
    let mut command = namespace.preload(CProgram::new("registry").path());
    command.env("SYSVSHIM_IPCMNI_EXTEND", "1").arg(case).finish().success()
}

#[test]
fn a_24_bit_id_returns_after_520_192_rounds() {
    assert!(in_extended_mode("an_extended_id_returns_sooner").ends_with("\n2 checks\n"));
}

#[test]
fn extended_mode_holds_more_than_32_768_objects() {
    let output = in_extended_mode("an_extended_table_holds_more_than_32768_objects");
    assert_eq!(output, "99018 checks\n");
}

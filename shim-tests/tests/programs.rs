//! Real programs, unmodified, under `sysvshim run --private`.

use shim_tests::{Namespace, Supervise, needs, project_path};

/// Runs a script from `shim-tests/programs/`. Each ends by printing `ok`.
#[track_caller]
fn check(script: &str, arguments: &[&str]) {
    // The copy of the tool, because some of the scripts drop root.
    let installation = Namespace::new();
    let mut command = installation.sysvshim(&["run", "--private", "--"]);
    command.arg(project_path("shim-tests/programs").join(script)).args(arguments);
    let outcome = command.finish();
    assert!(outcome.success().ends_with("ok\n"), "{outcome}");
}

#[test]
fn stress_ng_passes_messages() {
    needs!("stress-ng");
    check("stress-ng.sh", &["msg", "200000"]);
}

#[test]
fn stress_ng_works_semaphores() {
    needs!("stress-ng");
    check("stress-ng.sh", &["sem-sysv", "100000"]);
}

#[test]
fn stress_ng_works_shared_memory() {
    needs!("stress-ng");
    check("stress-ng.sh", &["shm-sysv", "400", "--shm-sysv-bytes", "1M"]);
}

#[test]
fn postgresql_serves_and_keeps_its_crash_interlock() {
    needs!("/usr/lib/postgresql/*/bin/initdb", "pgrep");
    check("postgres.sh", &[]);
}

#[test]
fn fakeroot_fakes_ownership_and_cleans_up() {
    needs!("fakeroot-sysv");
    check("fakeroot.sh", &[]);
}

#[test]
fn fio_verifies_data_in_segments() {
    needs!("fio");
    check("fio.sh", &[]);
}

#[test]
fn phps_four_extensions_share_objects_with_other_programs() {
    needs!("php");
    check("php.sh", &[]);
}

#[test]
fn perls_modules_work() {
    needs!("perl");
    check("perl.sh", &[]);
}

#[test]
fn ipcs_lsipc_and_ipcrm_see_the_namespace() {
    check("util-linux.sh", &[]);
}

//! The other tests mean nothing unless these hold.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use shim_tests::{
    CProgram, Confine, Namespace, SYSTEM_V_CALLS, Supervise, on_kernel, project_path,
    public_directory,
};

#[test]
fn the_filter_kills_on_each_system_v_call_and_on_no_other() {
    let call = |number: i64| {
        let mut perl = on_kernel("perl");
        perl.args(["-e", &format!("syscall {number}, -1, -1, -1, -1, -1")]);
        perl.forbid_kernel_ipc().finish()
    };
    for number in SYSTEM_V_CALLS {
        assert_eq!(call(number).status.signal(), Some(libc::SIGSYS), "system call {number}");
    }
    call(libc::SYS_getpid).success();
}

#[test]
fn a_shim_command_that_loses_its_preload_is_killed() {
    let outcome = Namespace::new().preload("ipcmk").arg("-Q").env_remove("LD_PRELOAD").finish();
    assert_eq!(outcome.status.signal(), Some(libc::SIGSYS), "{outcome}");
}

#[test]
fn each_kernel_command_gets_an_empty_ipc_namespace() {
    for _ in 0..2 {
        let created = on_kernel("ipcmk").arg("-Q").env("LC_ALL", "C").finish().success();
        assert_eq!(created, "Message queue id: 0\n");
    }
}

#[test]
fn a_c_check_is_counted_even_if_its_process_does_not_outlive_the_call() {
    let mut case = on_kernel(CProgram::new("workloads").path());
    assert_eq!(case.arg("die_inside_a_check").finish().success(), "2 checks\n");
}

#[test]
#[should_panic = "still running"]
fn a_hang_fails_the_test() {
    Command::new("sleep").arg("1000").start().finish_within(Duration::from_millis(10));
}

#[test]
fn only_missing_packages_are_installed_and_one_that_fails_holds_back_no_other() {
    const STAND_INS: &str = r#"
        stand_in() { printf '#!/bin/sh\n%s' "$2" >"$1"; chmod +x "$1"; }
        stand_in sudo 'exec "$@"'
        stand_in apt-get 'shift $(($# - 1)); echo $1 >>asked; [ $1 != absent ] && touch $1-1.0'
        PATH=$PWD:$PATH "$0" install sh:present nonesuch:absent "$PWD/available-*:available""#;
    let directory = public_directory();
    let mut shell = Command::new("sh");
    shell.args(["-ec", STAND_INS]).arg(project_path("shim-tests/packages.sh"));
    let outcome = shell.current_dir(&directory).finish();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    assert_eq!(outcome.stderr, "Could not install these Debian packages: absent\n");
    let asked = fs::read_to_string(directory.path().join("asked")).unwrap();
    assert_eq!(asked, "update\nabsent\navailable\n");
}

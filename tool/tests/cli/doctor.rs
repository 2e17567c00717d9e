//! `doctor`, on machines with more or less to offer.

use std::fs;
use std::process::Command;

use seccompiler::SeccompAction::{Errno, KillProcess};
use serde_json::Value;
use shim_tests::{Confine, SYSTEM_V_CALLS, Supervise, is_root, on_kernel, skip_unless, tool};

use crate::support::{Store, json, squeezed};

fn doctor(store: &Store) -> Command {
    let mut command = on_kernel(tool());
    command.args(["doctor", "--json", "--store"]).arg(store.path());
    command
}

fn verdicts(report: &Value) -> [bool; 5] {
    let topics = ["kernel", "store", "deaths", "supervision", "libraries"];
    topics.map(|topic| report[topic]["works"].as_bool().unwrap())
}

#[test]
fn on_an_ordinary_machine_everything_works_and_nothing_is_left() {
    let store = Store::new();
    let report = json(&mut doctor(&store));
    assert_eq!(verdicts(&report), [true; 5], "{report}");
    assert_eq!(report["deaths"]["robust_futex"], true);
    assert!(fs::exists(report["libraries"]["paths"][0].as_str().unwrap()).unwrap());
    assert_eq!(fs::read_dir(report["store"]["directory"].as_str().unwrap()).unwrap().count(), 0);
}

#[test]
fn it_survives_filters_that_kill_and_says_what_they_take_away() {
    let store = Store::new();
    let mut command = store.sysvshim(&["doctor"]);
    let text = squeezed(&command.filter_calls(&[libc::SYS_ptrace], KillProcess).finish().success());
    assert!(text.contains("\nkernel no a seccomp filter kills"), "{text}");
    assert!(text.contains("\nsupervision no ") && text.contains("allow ptrace"), "{text}");
    assert!(text.contains("\nstore yes ") && text.contains("\nlibraries yes "), "{text}");
}

#[test]
fn missing_calls_are_found_by_trying_them() {
    let store = Store::new();
    let mut command = doctor(&store);
    for calls in [&SYSTEM_V_CALLS[8..], &[libc::SYS_set_robust_list]] {
        command.filter_calls(calls, Errno(libc::ENOSYS as u32));
    }
    let report = json(&mut command);
    assert_eq!(verdicts(&report), [false, true, true, true, true], "{report}");
    assert!(report["kernel"]["summary"].as_str().unwrap().contains("shm"), "{report}");
    assert_eq!(report["deaths"]["robust_futex"], false);
}

#[test]
fn a_small_noexec_store_gets_advice_and_an_unusable_one_fails() {
    skip_unless!(is_root(), "mounting needs root");
    let store = Store::new();
    let with_mount = |options: &str| {
        let script = r#"mount -t tmpfs -o "$1" shm "$2" && "$0" doctor --json --store "$2""#;
        let mut command = on_kernel("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(tool()).arg(options).arg(store.path());
        let outcome = command.finish();
        (outcome.status.code(), serde_json::from_str::<Value>(&outcome.stdout).unwrap())
    };
    let (status, report) = with_mount("size=64m,noexec");
    let found = &report["store"];
    assert_eq!(
        (status, &found["size"], &found["noexec"]),
        (Some(0), &(64 << 20).into(), &true.into())
    );
    assert_eq!(found["advice"].as_array().unwrap().len(), 2, "{report}");
    for options in ["ro", "size=4k"] {
        let (status, report) = with_mount(options);
        assert_eq!((status, &report["store"]["works"]), (Some(1), &false.into()), "{report}");
    }
}

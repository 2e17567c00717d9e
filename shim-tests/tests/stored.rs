//! A namespace stored by any release must open, whole, in every later one.
//!
//! `stored/` keeps one for each format version, and they are never rewritten. To add one, run the
//! `fill` case of `c-tests/stored.c` in a new namespace, and pack its directory with `tar -czS`.

use std::fs;
use std::process::Command;

use shim_tests::{CProgram, Namespace, Supervise, project_path};

fn run(namespace: &Namespace, case: &str) -> String {
    namespace.preload(CProgram::new("stored").path()).arg(case).finish().success()
}

fn assert_whole(namespace: &Namespace) {
    let check = || namespace.check().finish();
    check().success();
    let checks: u32 = run(namespace, "verify").trim_end_matches(" checks\n").parse().unwrap();
    assert!(checks > 1500, "only {checks} checks ran");
    check().success();
}

fn unpack(format: u64) -> Namespace {
    let namespace = Namespace::new();
    let archive = project_path(format!("shim-tests/stored/format-{format}.tar.gz"));
    fs::create_dir(namespace.path()).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf"]).arg(archive).arg("-C").arg(namespace.path());
    tar.finish().success();
    namespace
}

#[test]
fn a_stored_namespace_of_every_format_up_to_the_present_one_opens_whole() {
    let fresh = Namespace::new();
    run(&fresh, "fill");
    let status = fresh.sysvshim(&["status", "--json", "--namespace"]).arg(fresh.path()).finish();
    let status: serde_json::Value = serde_json::from_str(&status.success()).unwrap();
    let present = status["format"].as_u64().filter(|&format| format >= 1).unwrap();
    assert_whole(&fresh);
    (1..=present).for_each(|format| assert_whole(&unpack(format)));
}

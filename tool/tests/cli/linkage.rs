//! What the binaries offer to the loader, and what they ask of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use shim_tests::{Supervise, library, needs, project_path, tool};

/// The newest glibc that the binaries may need. The README promises it.
const GLIBC: [u32; 2] = [2, 35];

fn exports(binary: &Path) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--portability"]).arg(binary);
    let table = nm.finish().success();
    table.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

fn listed() -> BTreeSet<String> {
    let list = fs::read_to_string(project_path("packaging/exports.txt")).unwrap();
    let lines = list.lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).map(str::to_owned).collect()
}

#[test]
fn the_library_exports_exactly_the_listed_symbols() {
    needs!("nm");
    let (exported, listed) = (exports(&library()), listed());
    let mismatched: Vec<_> = exported.symmetric_difference(&listed).collect();
    assert!(
        mismatched.is_empty(),
        "the library and packaging/exports.txt differ in {mismatched:?}"
    );
}

#[test]
fn the_tool_interposes_nothing() {
    needs!("nm");
    let interposed = &exports(&tool()) & &listed();
    assert!(interposed.is_empty(), "{interposed:?}");
}

#[test]
fn neither_binary_needs_a_newer_glibc_than_promised() {
    needs!("readelf");
    for binary in [library(), tool()] {
        let mut readelf = Command::new("readelf");
        let table = readelf.args(["--version-info", "--wide"]).arg(&binary).finish().success();
        // A weak need does not stop the loader.
        let needs = table.lines().filter(|line| line.contains("Flags: none"));
        let versions =
            needs.filter_map(|line| line.split_once("Name: GLIBC_")?.1.split(' ').next());
        let parsed =
            versions.map(|it| it.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>());
        let highest = parsed.map(Result::unwrap).max().unwrap();
        assert!(highest[..] <= GLIBC[..], "{} needs glibc {highest:?}", binary.display());
    }
}

/// musl's loader would stop every program whose preload needed more.
#[test]
fn the_library_needs_nothing_but_the_c_library() {
    needs!("readelf");
    let table = Command::new("readelf").arg("--dynamic").arg(library()).finish().success();
    let needed = table.lines().filter_map(|line| line.split_once("Shared library: "));
    let others = needed.map(|(_, name)| name).filter(|name| *name != "[libpthread.so.0]");
    assert_eq!(others.collect::<Vec<_>>(), ["[libc.so.6]"]);
}

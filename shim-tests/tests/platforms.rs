//! Programs of another C library or word size, and emulated ones.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use shim_tests::{Supervise, compile, compile_by, needs, on_kernel, public_directory, tool};

const STARTER: &str = "c-tests/starter.c";
/// How many ways of starting a program it knows.
const WAYS: usize = 10;

fn for_musl(source: &str) -> PathBuf {
    // Its own headers lack the kernel's.
    let kernel = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    compile_by("musl-gcc", source, &["-idirafter", "/usr/include", "-idirafter", &kernel])
}

/// Without the usual filter, which would kill a 32-bit program at its first system call.
fn run(program: &Path) -> Command {
    let mut command = on_kernel(tool());
    command.args(["run", "--private"]).arg(program);
    command
}

/// What `program` prints when `starter`, under `run`, starts it in each way.
fn started_by(starter: &Path, program: &Path) -> Vec<String> {
    let path = format!("/nowhere:{}:/usr/bin:/bin", program.parent().unwrap().display());
    let outcome = run(starter).arg("start").arg(program).env("PATH", path).finish();
    assert_eq!(outcome.stderr, "");
    let lines: Vec<_> = outcome.success().lines().map(String::from).collect();
    assert_eq!(lines.len(), WAYS, "{lines:?}");
    lines
}

fn script_for(interpreter: &Path, directory: &Path) -> PathBuf {
    let (draft, script) = (directory.join("draft"), directory.join("script"));
    fs::write(&draft, format!("#! {}\n", interpreter.display())).unwrap();
    Command::new("install").arg(draft).arg(&script).finish().success();
    script
}

#[test]
fn programs_of_glibc_and_musl_start_each_other_quietly_and_preloaded() {
    needs!("musl-gcc");
    let (glibc, musl) = (compile(STARTER), for_musl(STARTER));
    for (parent, child) in [(&glibc, &musl), (&musl, &glibc), (&musl, &musl)] {
        for preloads in started_by(parent, child) {
            assert!(preloads.ends_with("/libsysvshim.so]"), "{preloads}");
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_program_starts_without_a_word_from_its_loader() {
    needs!("i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a", "/lib/ld-linux.so.2");
    let (narrow, directory) = (compile_by("i686-linux-gnu-gcc", STARTER, &[]), public_directory());
    for program in [&script_for(&narrow, directory.path()), &narrow] {
        assert_eq!(started_by(&compile(STARTER), program), ["[]"; WAYS]);
        let outcome = run(program).finish();
        assert!(!outcome.stderr.contains("ld.so"), "{outcome}");
        assert_eq!(outcome.success(), "[]\n");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_static_32_bit_program_keeps_the_preload_for_its_children() {
    needs!("i686-linux-gnu-gcc", "/usr/i686-linux-gnu/lib/libc.a");
    let narrow = compile_by("i686-linux-gnu-gcc", STARTER, &["-static"]);
    for preloads in started_by(&compile(STARTER), &narrow) {
        assert!(preloads.ends_with("/libsysvshim.so]"), "{preloads}");
    }
}

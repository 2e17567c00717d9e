//! Programs that a preload cannot reach are named, and others are not.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;

use shim_tests::{
    Supervise, compile, compile_with, is_root, on_kernel, public_directory, skip_unless, tool,
};

use crate::support::{ACTOR, install};

/// With no seccomp filter, which would kill these programs, and disarm setuid.
fn launch(program: &Path) -> Command {
    let mut command = on_kernel(tool());
    command.args(["run", "--private", "--no-supervise"]).arg(program).arg("create");
    command
}

#[track_caller]
fn assert_warns(command: &mut Command, fact: &str) {
    let outcome = command.finish();
    let warning = outcome.stderr.lines().next().unwrap_or_default();
    assert!(warning.starts_with("sysvshim: warning: "), "{outcome}");
    assert!(warning.contains(fact) && warning.contains("go to the kernel"), "{outcome}");
}

#[test]
fn a_static_program_is_run_after_a_warning() {
    for linkage in ["-static", "-static-pie"] {
        let program = compile_with(ACTOR, &[linkage]);
        assert_warns(&mut launch(&program), "actor is statically linked");
        assert_eq!(launch(&program).finish().success(), "0\n");
    }
}

#[test]
fn a_script_is_judged_by_its_interpreter() {
    let directory = public_directory();
    let draft = directory.path().join("draft");
    fs::write(&draft, format!("#! {} create\n", compile_with(ACTOR, &["-static"]).display()))
        .unwrap();
    let script = install(&draft, directory.path().join("script"), "755");
    let fact = format!("the interpreter of {} is statically", script.display());
    assert_warns(&mut launch(&script), &fact);
}

#[test]
fn a_program_with_gos_sections_is_called_go() {
    let directory = public_directory();
    let program = directory.path().join("gopher");
    let mut objcopy = Command::new("objcopy");
    objcopy.arg("--add-section=.go.buildinfo=/etc/passwd").arg(compile(ACTOR)).arg(&program);
    objcopy.finish().success();
    assert_warns(&mut launch(&program), "is a Go program");
}

#[test]
fn a_program_for_another_architecture_is_named() {
    const CLASS: usize = 4;
    const MACHINE: usize = 18;
    let directory = public_directory();
    let draft = directory.path().join("draft");
    for (offset, value) in [(CLASS, libc::ELFCLASS32), (MACHINE, libc::EM_S390 as u8)] {
        let mut image = fs::read(compile(ACTOR)).unwrap();
        image[offset] = value;
        fs::write(&draft, image).unwrap();
        let program = install(&draft, directory.path().join("foreign"), "755");
        assert_warns(launch(&program).current_dir(&directory), "is for another architecture");
    }
}

#[test]
fn a_setuid_program_is_named_exactly_when_it_escapes_the_preload() {
    skip_unless!(is_root(), "giving a file away needs root");
    let directory = public_directory();
    let program = install(&compile(ACTOR), directory.path().join("actor"), "755");
    for (owner, mode) in [(0, "6755"), (65534, "4755"), (65534, "2755")] {
        chown(&program, Some(owner), Some(owner)).unwrap();
        Command::new("chmod").arg(format!("0{mode}")).arg(&program).finish().success();
        let outcome = launch(&program).env("SYSVSHIM_TRACE", "-").finish();
        let was_preloaded = outcome.stderr.contains("msgget(");
        assert_eq!(outcome.stderr.contains("actor is set"), !was_preloaded, "{outcome}");
    }
}

#[test]
fn ordinary_programs_and_scripts_draw_no_warning() {
    for program in [&compile(ACTOR), Path::new("true"), Path::new("which")] {
        assert_eq!(launch(program).finish().stderr, "");
    }
}

//! What any command-line tool owes its users.

use std::fs::{self, File};
use std::io;
use std::process::Command;

use shim_tests::{Namespace, Supervise, needs, public_directory, sysvshim};

use crate::support::{about, assert_refused};

const COMMANDS: [&str; 15] = [
    "run",
    "enable",
    "disable",
    "env",
    "status",
    "peek",
    "list",
    "copy",
    "remove",
    "check",
    "doctor",
    "compare",
    "library",
    "completions",
    "man",
];

#[test]
fn the_version_is_the_packages() {
    let expected = format!("sysvshim {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(sysvshim(&["--version"]).finish().success(), expected);
}

#[test]
fn every_command_has_help_with_an_example() {
    for command in COMMANDS {
        let help = sysvshim(&[command, "--help"]).finish().success();
        let (_, examples) = help.split_once("Examples:\n").unwrap();
        assert!(examples.contains(&format!("sysvshim {command}")), "{help}");
    }
}

#[test]
fn a_mistaken_command_line_exits_with_2() {
    let mistakes: [&[&str]; 7] = [
        &[],
        &["run"],
        &["run", "--private", "--namespace", "both", "true"],
        &["run", "--set", "kernel.msgmax", "true"],
        &["run", "--group", "no such group", "true"],
        &["run", "--only", "msg,pipe", "true"],
        &["compare", "--population", "32000"],
    ];
    for arguments in mistakes {
        let outcome = sysvshim(arguments).finish();
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(2), ""), "{outcome}");
        assert!(outcome.stderr.contains("--help"), "{outcome}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not() {
    let namespace = Namespace::new();
    namespace.run("true").finish().success();
    let commands = [
        about(&namespace, &["status", "--watch"]),
        sysvshim(&["list", "--json"]),
        sysvshim(&["completions", "bash"]),
        sysvshim(&["man"]),
    ];
    for mut command in commands {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let closed = command.stdout(writer).output().unwrap();
        assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
        let full = command.stdout(File::create("/dev/full").unwrap()).output().unwrap();
        assert!(full.status.code() == Some(1) && !full.stderr.is_empty(), "{full:?}");
    }
}

#[test]
fn a_path_in_an_error_is_escaped() {
    assert_refused(&sysvshim(&["status", "/no\n\x1b[2J"]).finish(), 1, &[r"/no\n\u{1b}[2J"]);
}

#[test]
fn bash_completes_options_and_only_public_commands() {
    let completed = |line: &str| {
        let script = format!(
            r#"{}
            COMP_WORDS=({line}) COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _sysvshim sysvshim "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[@]}}""#,
            sysvshim(&["completions", "bash"]).finish().success()
        );
        Command::new("bash").args(["-c", &script]).finish().success()
    };
    assert_eq!(completed("sysvshim run --pr"), "--private\n");
    assert_eq!(
        completed("sysvshim ''"),
        format!("-h -V --store --help --version {} help\n", COMMANDS.join(" "))
    );
}

#[test]
fn the_manual_page_covers_every_command_and_formats_cleanly() {
    needs!("man");
    let directory = public_directory();
    let page = directory.path().join("sysvshim.1");
    fs::write(&page, sysvshim(&["man"]).finish().success()).unwrap();
    let outcome = Command::new("man").args(["--warnings", "-l"]).arg(page).finish();
    assert_eq!(outcome.stderr, "");
    for topic in COMMANDS.map(|command| format!("\n   {command}\n")) {
        assert!(outcome.stdout.contains(&topic), "{outcome}");
    }
}

//! The program that the library is loaded into does not notice it.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use shim_tests::{CProgram, Confine, Namespace, Supervise, compile_with, effort, on_kernel};

#[test]
fn a_handler_that_waited_for_a_call_runs_as_any_other() {
    CProgram::new("handlers").assert_all_match_linux(|namespace, it| namespace.preload(it));
}

#[test]
fn asynchronous_cancellation_is_as_on_linux() {
    CProgram::new("cancellation-async")
        .assert_all_match_linux(|namespace, it| namespace.preload(it));
}

/// With that option, clean-up handlers run only if the unwinder gets through our frames.
#[test]
fn a_cancelled_thread_runs_its_destructors() {
    CProgram::at(compile_with("c-tests/cancellation.c", &["-fexceptions"]))
        .assert_all_match_linux(|namespace, it| namespace.preload(it));
}

#[test]
fn every_route_to_a_function_passes_its_hook() {
    CProgram::new("routes").assert_all_match_linux(|namespace, it| namespace.run(it));
}

/// The neighbour asks for `RTLD_NEXT` at each call, and so finds us again in libc's place.
#[test]
fn a_later_preload_is_passed_once_after_libc_has_been_redirected() {
    let neighbour = compile_with("shim-tests/programs/neighbour.c", &["-shared", "-fPIC"]);
    let namespace = Namespace::new();
    let preloads = format!("{} {}", namespace.library().display(), neighbour.display());
    let mut routes = namespace.preload(CProgram::new("routes").path());
    routes.arg("open_after_dlopen").env("LD_PRELOAD", preloads).fresh_ipc_namespace();
    let outcome = routes.finish();
    assert_eq!(outcome.success(), "8192\n0 checks\n");
    assert_eq!(outcome.stderr, "/proc/sys/kernel/msgmax\n");
    assert!(namespace.path().exists());
}

/// Fails unless each measurement of a role in `stack.c` is within 4 KiB of libc's own.
fn assert_little_stack(role: &str, shimmed: impl Fn(&Namespace, &Path) -> Command) {
    let (program, namespace) = (CProgram::new("stack"), Namespace::new());
    let measure = |command: &mut Command| -> Vec<(i64, String)> {
        let output = command.arg(role).env("LD_BIND_NOW", "1").finish().success();
        let lines = output.lines().filter_map(|line| line.split_once(' '));
        lines.map(|(bytes, what)| (bytes.parse().unwrap(), what.to_owned())).collect()
    };
    let kernel = measure(&mut on_kernel(program.path()));
    let mut command = shimmed(&namespace, program.path());
    command.env("SYSVSHIM_STORE", namespace.path().with_file_name("store"));
    let shim = measure(command.fresh_ipc_namespace());
    assert!(shim.len() > 1 && shim.len() == kernel.len(), "{shim:?} against {kernel:?}");
    let extra = shim.iter().zip(kernel).map(|((bytes, what), (own, _))| (bytes - own, what));
    let excessive: Vec<_> = extra.filter(|(bytes, _)| *bytes > 4096).collect();
    assert!(excessive.is_empty(), "{role}: {excessive:#?}");
}

fn with(mut command: Command, variable: &str, value: impl AsRef<OsStr>) -> Command {
    command.env(variable, value);
    command
}

#[test]
fn no_call_or_hook_takes_more_than_4_kib_of_stack() {
    for role in ["messages", "semaphores", "segments", "proc_files", "other_hooks", "isolated"] {
        assert_little_stack(role, |namespace, it| namespace.run(it));
    }
}

#[test]
fn neither_does_a_call_that_creates_the_namespace_however_long_its_path() {
    for role in ["creating", "early"] {
        assert_little_stack(role, |namespace, it| namespace.preload(it));
        assert_little_stack(role, |namespace, it| {
            let path = namespace.path().join("directory/".repeat(80));
            with(namespace.preload(it), "SYSVSHIM_NAMESPACE", path)
        });
    }
}

#[test]
fn neither_does_an_error_message_or_a_trace() {
    assert_little_stack("failing", |namespace, it| {
        with(namespace.preload(it), "SYSVSHIM_NAMESPACE", "/dev/null/inside")
    });
    for role in ["creating", "messages", "semaphores", "segments"] {
        assert_little_stack(role, |namespace, it| {
            with(namespace.preload(it), "SYSVSHIM_TRACE", "/dev/null")
        });
    }
}

/// `SOAK` has it go through seeds for a minute, from `MIXTURE_SEED` if that is set.
#[test]
fn threads_forks_execs_cancellations_signals_and_attachments_mix() {
    let program = CProgram::new("mixture");
    let mix = |command: &mut Command, seed: u32| {
        command.args(["mix", &seed.to_string(), "3"]).finish().success()
    };
    let first = env::var("MIXTURE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let expected = mix(&mut on_kernel(program.path()), first);
    assert!(expected.contains("\n1800 steps\n"), "{expected}");
    let end = Instant::now() + Duration::from_secs(effort(0, 60));
    for seed in (first..).take_while(|&seed| seed < first + 2 || Instant::now() < end) {
        let namespace = Namespace::new();
        assert_eq!(mix(&mut namespace.run(program.path()), seed), expected, "seed {seed}");
        namespace.check().finish().success();
    }
}

//! The program that the library is loaded into does not notice it.

use shim_tests::{CProgram, Confine, Namespace, Supervise, compile_with};

#[test]
fn a_handler_that_waited_for_a_call_runs_as_any_other() {
    CProgram::new("handlers").assert_all_match_linux(|namespace, it| namespace.preload(it));
}

#[test]
fn asynchronous_cancellation_is_as_on_linux() {
    CProgram::new("cancellation-async")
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

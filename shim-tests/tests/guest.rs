//! The program that the library is loaded into does not notice it.

use shim_tests::CProgram;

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

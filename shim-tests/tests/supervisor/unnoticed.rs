//! What a program, or whoever started it, must not be able to tell of the supervisor.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use shim_tests::{CProgram, Confine, Namespace, Supervise, compile_with, wait_until};

use crate::support::{Sandbox, TRACED, UNNOTICED, helpers_of, static_build};

#[test]
fn a_pipe_ends_when_the_program_closes_it() {
    let namespace = Namespace::new();
    let mut command = Sandbox::NoRoom.run(&namespace, &["--trace"], static_build(UNNOTICED));
    command.arg("close_output_and_go_on").stdin(Stdio::piped());
    let mut program = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    program.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(said.contains("msgget("), "{said}");
    assert!(program.try_wait().unwrap().is_none());
    assert!(program.wait().unwrap().success());
}

#[test]
fn a_trace_that_nobody_reads_raises_no_signal() {
    let (namespace, (reader, writer)) = (Namespace::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = Sandbox::NoRoom.run(&namespace, &["--trace"], static_build(TRACED));
    assert!(command.arg("use_everything").stderr(writer).output().unwrap().status.success());
}

#[test]
fn a_daemon_goes_on_waiting_when_its_starter_ends() {
    let namespace = Namespace::new();
    let mut command = Sandbox::NoRoom.run(&namespace, &[], static_build(UNNOTICED));
    let mut starter = command.arg("leave_a_waiting_daemon").stdout(Stdio::piped()).spawn().unwrap();
    assert!(starter.wait().unwrap().success());
    namespace.run("ipcrm").fresh_ipc_namespace().args(["-s", "0"]).finish().success();
    let mut said = String::new();
    starter.stdout.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(said.ends_with(" checks\nEIDRM\n"), "{said}");
}

#[test]
fn a_signal_to_the_supervisor_neither_ends_a_call_nor_sends_it_to_the_kernel() {
    for sandbox in [Sandbox::NoRoom, Sandbox::Kill] {
        let namespace = Namespace::new();
        let mut command = sandbox.run(&namespace, &[], static_build(UNNOTICED));
        let program = command.arg("wait_for_a_message_and_a_post").start();
        wait_until("it has started", || !program.stdout().is_empty() || program.has_ended());
        wait_until("it has a proxy", || !helpers_of(&program).1.is_empty());
        let (tracer, proxies) = helpers_of(&program);
        let helpers = Vec::from_iter(proxies.into_iter().chain([tracer]).filter_map(Pid::from_raw));
        let pester = || {
            let signals = [Signal::USR1, Signal::USR2, Signal::STKFLT, Signal::STOP, Signal::CONT];
            for signal in signals {
                helpers.iter().for_each(|&helper| _ = kill_process(helper, signal));
            }
        };
        for _ in 0..50 {
            pester();
            Command::new("true").finish();
        }
        namespace.run("ipcrm").fresh_ipc_namespace().args(["-q", "0"]).finish().success();
        // If each signal began the time limit anew, this would never end.
        wait_until("its time is up", || {
            pester();
            program.has_ended()
        });
        assert!(program.finish().success().ends_with(" checks\n"), "{sandbox:?}");
    }
}

#[test]
fn the_supervisor_does_not_have_the_programs_command_line() {
    let namespace = Namespace::new();
    let program =
        Sandbox::NoRoom.run(&namespace, &[], static_build(TRACED)).arg("hold_and_wait").start();
    wait_until("it has started", || !program.stdout().is_empty() || program.has_ended());
    let line = fs::read_to_string(format!("/proc/{}/cmdline", helpers_of(&program).0)).unwrap();
    assert_eq!(line.trim_end_matches('\0'), "sysvshim-tracer");
    kill_process(Pid::from_child(&program.child), Signal::KILL).unwrap();
    program.finish();
}

#[test]
fn a_tracer_without_cap_sys_ptrace_serves_processes_that_are_closed_to_it() {
    let program = CProgram::at(static_build("supervised/undumpable"));
    for sandbox in [Sandbox::NoRoom, Sandbox::Errno, Sandbox::Kill] {
        program.assert_all_match_linux(|namespace, program| {
            let mut command = sandbox.enter();
            command.args(["setpriv", "--bounding-set=-sys_ptrace,-sys_admin", "--inh-caps=-all"]);
            command.arg(namespace.tool()).args(["run", "--namespace"]).arg(namespace.path());
            command.arg(program);
            command
        });
    }
}

/// The library that the tool is given hides what a kernel without `CONFIG_PID_NS` lacks.
#[test]
fn each_process_has_its_own_pid_and_adjustments_on_a_kernel_without_pid_namespaces() {
    let source = "shim-tests/tests/supervisor/no-pid-namespaces.c";
    let hider = compile_with(source, &["-shared", "-fPIC"]);
    let cases = ["a_sleeper_gets_a_lock_that_its_dead_holder_took_many_times"];
    CProgram::at(static_build(TRACED)).assert_match_linux(&cases, |namespace, program| {
        let mut command = Sandbox::NoRoom.run(namespace, &[], program);
        command.env("LD_PRELOAD", &hider);
        command
    });
}

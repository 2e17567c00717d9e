//! Killing supervised programs, and the supervisor's own processes.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use shim_tests::{Confine, Namespace, Running, Supervise, compile_with, effort, wait_until};

use crate::support::{Sandbox, TRACED, helpers_of, static_build};

struct Scene {
    namespace: Namespace,
    program: Running,
    tracer: i32,
    proxies: Vec<i32>,
}

impl Scene {
    /// A program that waits for a message, and holds an adjustment and an attachment.
    fn new(sandbox: Sandbox) -> Self {
        let namespace = Namespace::new();
        let program =
            sandbox.run(&namespace, &[], static_build(TRACED)).arg("hold_and_wait").start();
        wait_until("it has started", || !program.stdout().is_empty() || program.has_ended());
        wait_until("it waits", || holdings(&namespace) == [1; 3] || program.has_ended());
        let (tracer, proxies) = helpers_of(&program);
        Self { namespace, program, tracer, proxies }
    }

    fn assert_all_ends_after_killing(self, victim: i32) {
        send(victim, Signal::KILL);
        assert_eq!(self.program.finish().status.signal(), Some(libc::SIGKILL));
        let is_gone = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |it| it.contains(") Z "))
        };
        wait_until("all end", || self.proxies.iter().chain([&self.tracer]).all(is_gone));
        assert_eq!(holdings(&self.namespace), [0; 3]);
        self.namespace.check().finish().success();
    }
}

/// How many sleepers, attachments and raised semaphores there are.
fn holdings(namespace: &Namespace) -> [usize; 3] {
    // Looking at a set through a call applies the adjustments of the dead.
    namespace.run("ipcs").finish().success();
    let status = namespace.sysvshim(&["status", "--json"]).arg(namespace.path()).finish().success();
    let status: Value = serde_json::from_str(&status).unwrap();
    let length = |list: &Value| list.as_array().map_or(0, Vec::len);
    [
        length(&status["queues"][0]["sleepers"]),
        length(&status["segments"][0]["attached"]),
        status["sets"][0]["values"][0].as_u64().unwrap() as usize,
    ]
}

fn send(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

#[test]
fn a_killed_tracer_takes_the_program_along() {
    for sandbox in [Sandbox::NoRoom, Sandbox::Kill] {
        let scene = Scene::new(sandbox);
        let tracer = scene.tracer;
        scene.assert_all_ends_after_killing(tracer);
    }
}

#[test]
fn a_killed_proxy_takes_its_process_along() {
    for which in 0..2 {
        let scene = Scene::new(Sandbox::NoRoom);
        let proxy = scene.proxies[which];
        scene.assert_all_ends_after_killing(proxy);
    }
}

#[test]
fn when_everything_is_asked_to_terminate_the_program_decides() {
    let scene = Scene::new(Sandbox::NoRoom);
    scene.proxies.iter().chain([&scene.tracer]).for_each(|&pid| send(pid, Signal::TERM));
    scene.namespace.run("ipcrm").fresh_ipc_namespace().args(["-q", "0"]).finish().success();
    assert!(scene.program.finish().success().ends_with(" checks\n"));
}

#[test]
fn a_storm_of_kills_loses_nothing() {
    // A supervised worker needs longer to get anything done.
    let options = ["-static", "-DLONGEST_LIFE_NS=30000000"];
    let storm = compile_with("shim-tests/tests/survival/victims/storm.c", &options);
    let kills = effort("300", "10000");
    for sandbox in [Sandbox::NoRoom, Sandbox::Errno, Sandbox::Kill] {
        let namespace = Namespace::new();
        let report = sandbox.run(&namespace, &[], &storm).args([kills, "1"]).finish().success();
        assert!(report.lines().any(|line| line == format!("{kills} kills")), "{report}");
        namespace.check().finish().success();
    }
}

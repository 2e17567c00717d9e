//! Sandboxes around `run`, and those that a program sets up for its own children.

use std::fs;
use std::process::{Command, Stdio};

use shim_tests::{
    Namespace, Supervise, is_root, needs, public_directory, skip_unless, tool, wait_until,
};

use crate::support::{Store, first_line, json};

/// Runs a script on a private namespace that already has queue 0. `$0` is the tool.
fn script(store: &Store, script: &str) -> Command {
    let script = format!("ipcmk -Q >/dev/null; {script}");
    let mut command = store.sysvshim(&["run", "--private", "sh", "-ec", &script]);
    command.arg(tool());
    command
}

/// The names of all namespaces, seen without a command that would sweep.
fn left_in(store: &Store) -> Vec<String> {
    let homes = fs::read_dir(store.path()).unwrap();
    let namespaces = homes.flat_map(|home| fs::read_dir(home.unwrap().path()).unwrap());
    namespaces.map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_sandbox_with_its_own_ipc_gets_a_fresh_namespace_that_goes_with_it() {
    needs!("bwrap");
    skip_unless!(is_root(), "the sandboxes need root");
    for sandbox in [
        "unshare --ipc",
        "unshare --ipc --map-root-user --pid --fork env -i",
        "unshare --ipc --pid --fork --mount-proc unshare --ipc",
        "bwrap --unshare-ipc --bind / /",
        "bwrap --unshare-all --bind / / --dev /dev --proc /proc",
    ] {
        let store = Store::new();
        let text = format!("{sandbox} sh -c 'ipcmk -Q; ipcmk -Q'; ipcmk -Q");
        let ids = script(&store, &text).finish().success().replace("Message queue id: ", "");
        assert_eq!((&*ids, left_in(&store)), ("0\n1\n1\n", vec![]), "{sandbox}");
    }
}

#[test]
fn an_idle_unshared_namespace_stays_while_it_has_a_process() {
    skip_unless!(is_root(), "unsharing needs root");
    let store = Store::new();
    let mut command = store.sysvshim(&["run", "unshare", "--ipc", "sh", "-c", "ipcmk -Q; cat"]);
    let sandbox = command.stdin(Stdio::piped()).start();
    first_line(&sandbox);
    let all = json(&mut store.sysvshim(&["list", "--json"]));
    assert_eq!([&all[0]["queues"], &all[1]["queues"]], [0, 1]);
    sandbox.finish().success();
    wait_until("a later command clears it up", || {
        store.sysvshim(&["list"]).finish().success();
        left_in(&store) == ["default"]
    });
}

#[test]
fn a_namespace_that_the_sandbox_names_wins() {
    skip_unless!(is_root(), "unsharing needs root");
    let store = Store::new();
    let text = r#"for way in "env SYSVSHIM_NAMESPACE=own" "$0 run -n own"; do
        unshare --ipc $way ipcmk -Q; done"#;
    script(&store, text).finish().success();
    assert_eq!(store.listed("own").unwrap()["queues"], 2);
}

#[test]
fn a_private_namespace_works_under_gvisor() {
    needs!("runsc");
    skip_unless!(is_root(), "runsc needs root");
    let (namespace, state) = (Namespace::new(), public_directory());
    let script =
        r#""$0" run --private sh -c '"$0" list >/dev/null; ipcmk -Q' "$0"; "$0" list --json"#;
    let mut command = Command::new("sh");
    // runsc's programs cannot write to a file that is open for appending.
    command.args(["-c", r#""$@" 2>&1 | cat"#, "sh", "runsc", "--root"]).arg(state.path());
    command.args(["--network", "none", "--ignore-cgroups", "do", "sh", "-c", script]);
    assert_eq!(command.arg(namespace.tool()).finish().success(), "Message queue id: 0\n[]\n");
}

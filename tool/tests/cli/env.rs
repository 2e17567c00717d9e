//! `sysvshim env`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use shim_tests::{Namespace, Supervise, compile};

use crate::support::{ACTOR, Store};

#[test]
fn a_shells_children_use_the_namespace_whatever_its_name_holds() {
    const SCRIPT: &str = r#"
        unset LD_PRELOAD SYSVSHIM_NAMESPACE
        tool=$1 actor=$2 store=$3 name=$4
        "$tool" env --store "$store" --namespace "$name" | LC_ALL=C tr -d '\n -~' | wc -c
        eval "$("$tool" env --store "$store" --namespace "$name" --set msgmax=77)"
        "$actor" create
        "$actor" create
        cat /proc/sys/kernel/msgmax
        "$tool" peek 1 "$name""#;
    let names: [&[u8]; 3] =
        [b"it's a $(touch x) `name` \"here\" \\ *;", b"line\nbreaks\n", b"\x1b[2J\t\xff\xc2\x9b"];
    for (shell, name) in ["sh", "bash"].into_iter().flat_map(|it| names.map(|name| (it, name))) {
        let (installation, store) = (Namespace::new(), Store::new());
        let mut command = installation.preload(shell);
        command.args(["-ec", SCRIPT, shell]).arg(installation.tool()).arg(compile(ACTOR));
        let output = command.arg(store.path()).arg(OsStr::from_bytes(name)).finish().success();
        assert_eq!(output, "0\n0\n1\n77\nqueue 1: 0 messages, 0 bytes\n");
    }
}

#[test]
fn a_failure_prints_nothing_for_the_shell_to_run() {
    let outcome = Store::new().sysvshim(&["env", "--set", "msgmax=many"]).finish();
    assert!(outcome.stdout.is_empty() && outcome.status.code() == Some(1), "{outcome}");
}

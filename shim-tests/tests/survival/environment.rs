//! Nothing in the environment leads outside a namespace's directory. Each case has an empty
//! /dev/shm of its own, so that a failure would do no harm.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use shim_tests::Namespace;

use crate::rig::{Stage, files_under, with_tmpfs};

fn stage_with(namespace: &Namespace, variable: &str, value: &[u8]) -> Stage {
    Stage::launch(None, |actor| {
        let mut command = with_tmpfs(namespace, actor);
        command.env_remove("SYSVSHIM_NAMESPACE").env(variable, OsStr::from_bytes(value));
        command
    })
}

fn files_made(stage: &Stage) -> Vec<PathBuf> {
    files_under(&stage.inside("/dev/shm"))
}

#[test]
fn names_that_could_escape_are_refused() {
    let namespace = Namespace::new();
    let (long_name, long_path) = ("n".repeat(256), format!("/dev/shm{}", "/deep".repeat(2000)));
    let names = [".", "..", "../x", "a/b", "a/../../x", "./x", "/dev/shm/a/../x", "../\x1b[2J\n"];
    for name in names.into_iter().chain([&*long_name, &*long_path]) {
        let mut stage = stage_with(&namespace, "SYSVSHIM_NAMESPACE", name.as_bytes());
        assert_eq!(stage.actor().ask("msgget 1 IPC_CREAT"), "EINVAL", "{name:?}");
        stage.assert_explained("not a usable name", "give a name without slashes");
        assert_eq!(files_made(&stage), [] as [PathBuf; 0], "{name:?}");
    }
}

#[test]
fn odd_names_are_taken_literally() {
    let namespace = Namespace::new();
    for name in
        [&b"%n%s%s"[..], b"-rf", b"a b\n", b"$HOME", b"~", b"a..", b"\xff\xfe", &[b'n'; 255]]
    {
        let mut stage = stage_with(&namespace, "SYSVSHIM_NAMESPACE", name);
        stage.actor().run_all(&["msgget 1 IPC_CREAT", "shmget 1 1 IPC_CREAT", "shmat 0"]);
        let files = files_made(&stage);
        let directory = files[0].join(OsStr::from_bytes(name));
        assert!(
            files.len() > 2 && files[1..].iter().all(|file| file.starts_with(&directory)),
            "{files:?}"
        );
    }
}

#[test]
fn bad_values_are_refused_by_name() {
    let namespace = Namespace::new();
    let long = "1".repeat(100_000);
    for (variable, values) in [
        ("SYSVSHIM_TICKET", ["../..", "../../../../../../../../../../ab", "abc", &long]),
        ("SYSVSHIM_GROUP", ["-1", "4294967295", "no such group", &long]),
        ("SYSVSHIM_IPCMNI_EXTEND", ["2", "yes", "1\n", &long]),
    ] {
        for value in values {
            let mut stage = stage_with(&namespace, variable, value.as_bytes());
            assert_eq!(stage.actor().ask("msgget 1 IPC_CREAT"), "EINVAL", "{variable}={value:.40}");
            stage.assert_explained(variable, "set it to");
            assert_eq!(files_made(&stage), [] as [PathBuf; 0]);
        }
    }
}

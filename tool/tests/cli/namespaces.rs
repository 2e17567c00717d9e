//! `list`, `remove` and `check`, and the life of a private namespace.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use shim_tests::{Namespace, Supervise, compile, wait_until};

use crate::support::{
    ACTOR, Store, about, assert_refused, first_line, holder, kill, squeezed, state, state_file,
};

#[test]
fn a_named_namespace_is_listed_until_it_is_removed() {
    let store = Store::new();
    let name = "listed";
    let holder = store.sysvshim(&["run", "-n", name]).arg(compile(ACTOR)).arg("hold").start();
    first_line(&holder);
    let text = squeezed(&store.sysvshim(&["list"]).finish().success());
    assert!(text.contains(&format!("\n{name} yes 15-bit 0 1 1 ")), "{text}");
    drop(holder);
    let entry = store.listed(name).unwrap();
    assert_eq!((&entry["in_use"], &entry["sets"]), (&false.into(), &1.into()));

    fs::write(state_file(entry["directory"].as_str().unwrap().as_ref()), "spoilt").unwrap();
    assert!(store.listed(name).unwrap()["error"].as_str().unwrap().contains(name));
    assert_eq!(store.sysvshim(&["remove", name]).finish().success(), "");
    assert_eq!(store.listed(name), None);
}

#[test]
fn a_namespace_in_use_is_removed_only_by_force() {
    let namespace = Namespace::new();
    let _holder = holder(&namespace);
    assert_refused(&about(&namespace, &["remove"]).finish(), 1, &["in use", "--force"]);
    assert!(&namespace.path().exists());
    about(&namespace, &["remove", "--force"]).finish().success();
    assert!(!namespace.path().exists());
}

#[test]
fn a_directory_of_other_things_is_not_removed() {
    let namespace = Namespace::new();
    let precious = namespace.path().join("precious");
    fs::create_dir(namespace.path()).unwrap();
    fs::write(&precious, "").unwrap();
    assert_refused(&about(&namespace, &["remove", "--force"]).finish(), 1, &[]);
    assert!(precious.exists());
}

#[test]
fn asking_about_a_missing_namespace_does_not_create_it() {
    let namespace = Namespace::new();
    for command in ["status", "check", "remove"] {
        assert_refused(
            &about(&namespace, &[command]).finish(),
            1,
            &["no namespace", "sysvshim list"],
        );
        assert!(!namespace.path().exists());
    }
}

#[test]
fn check_passes_a_live_namespace_and_fails_a_damaged_one() {
    let namespace = Namespace::new();
    let holder = holder(&namespace);
    assert!(about(&namespace, &["check"]).finish().success().ends_with(" is sound\n"));
    drop(holder);
    // The file is sparse, and far too long to read whole.
    let state = fs::File::options().write(true).open(state_file(&namespace.path())).unwrap();
    state.write_all_at(&vec![0x55; 1 << 20], 4096).unwrap();
    let outcome = about(&namespace, &["check"]).finish();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("remove"), "{outcome}");
}

#[test]
fn a_private_namespace_is_fresh_and_goes_with_its_launcher() {
    let store = Store::new();
    for _ in 0..2 {
        let script = r#""$0" create; echo "$SYSVSHIM_NAMESPACE"; exit 3"#;
        let outcome =
            store.sysvshim(&["run", "--private", "sh", "-c", script]).arg(compile(ACTOR)).finish();
        let directory = outcome.stdout.strip_prefix("0\n/").unwrap().trim();
        assert_eq!(outcome.status.code(), Some(3));
        assert!(!Path::new("/").join(directory).exists());
    }
}

#[test]
fn an_idle_private_namespace_is_cleared_up_only_once_its_launcher_is_killed() {
    let store = Store::new();
    let mut command =
        store.sysvshim(&["run", "--private", "sh", "-c", "echo $SYSVSHIM_NAMESPACE; cat"]);
    let launcher = command.stdin(Stdio::piped()).start();
    let directory = PathBuf::from(first_line(&launcher));
    assert!(store.listed(&directory).is_some());
    drop(launcher);
    wait_until("a later command clears it up", || store.listed(&directory).is_none());
    assert!(!directory.exists());
}

#[test]
fn a_private_namespace_that_is_still_in_use_is_cleared_up_after_its_last_user() {
    let store = Store::new();
    let script = r#"("$0" hold & echo $! $SYSVSHIM_NAMESPACE >&2) | head -n 1"#;
    let launcher =
        store.sysvshim(&["run", "--private", "sh", "-c", script]).arg(compile(ACTOR)).start();
    wait_until("the launcher ends", || launcher.has_ended());
    let said = launcher.stderr();
    let (pid, directory) = said.trim().split_once(' ').unwrap();
    assert!(store.listed(directory).is_some());
    kill(pid, "KILL");
    wait_until("the user is gone", || matches!(state(pid), None | Some('Z')));
    wait_until("a later command clears it up", || store.listed(directory).is_none());
}

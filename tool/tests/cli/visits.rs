//! Root's commands on other users' namespaces. The uids here belong to nobody.

use std::fs;
use std::os::unix::fs::{lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use shim_tests::{Namespace, Running, Supervise, compile, is_root, on_kernel, skip_unless};

use crate::support::{
    ACTOR, Store, about, assert_refused, first_line, install, json, squeezed, state_file,
};

const OWNER: u32 = 61_001;

/// Starts a holder that belongs to `OWNER`, and returns it with its namespace's directory.
fn service(store: &Store, installed: &Namespace, name: &str) -> (Running, PathBuf) {
    let actor = install(&compile(ACTOR), installed.tool().with_file_name("actor"), "755");
    let mut command = on_kernel("setpriv");
    command.args(["--reuid", &OWNER.to_string(), "--regid=61000", "--clear-groups"]);
    command.arg(installed.tool()).args(["run", "--strict", "-n", name, "--store"]);
    let holder = command.arg(store.path()).arg(actor).arg("hold").start();
    first_line(&holder);
    (holder, store.path().join(format!("sysvshim-{OWNER}")).join(name))
}

#[test]
fn root_lists_shows_checks_and_removes_another_users_namespace() {
    skip_unless!(is_root(), "several users need root");
    let (store, installed) = (Store::new(), Namespace::new());
    let (_holder, directory) = service(&store, &installed, "evil\x1b[2J");
    let tool = |arguments: &[&str]| store.sysvshim(arguments).arg(&directory).finish();

    assert_eq!(store.sysvshim(&["list"]).finish().success(), "");
    let all = json(&mut store.sysvshim(&["list", "--all", "--json"]));
    assert_eq!([&all[0]["uid"], &all[0]["sets"]], [OWNER, 1]);
    let text = squeezed(&store.sysvshim(&["list", "--all"]).finish().success());
    assert!(text.contains(r"/evil\u{1b}[2J 61001 yes 15-bit 0 1 1 "), "{text}");
    let status = squeezed(&tool(&["status"]).success());
    assert!(status.contains(" actor is attached to segment 0"), "{status}");
    assert!(tool(&["check"]).success().ends_with(" is sound\n"));
    assert_refused(&tool(&["remove"]), 1, &["sysvshim-61001/evil", "in use"]);
    tool(&["remove", "--force"]).success();
    assert!(!directory.exists());
}

#[test]
fn what_the_owner_plants_leads_root_to_no_other_namespace() {
    skip_unless!(is_root(), "several users need root");
    let (store, roots) = (Store::new(), Namespace::new());
    roots.run(compile(ACTOR)).arg("create").finish().success();
    let (_, directory) = service(&store, &roots, "bait");
    let plant = |link: &Path, target: &Path| {
        Command::new("rm").arg("-rf").arg(link).uid(OWNER).finish().success();
        symlink(target, link).unwrap();
        lchown(link, Some(OWNER), None).unwrap();
    };
    let assert_safe = |path: &Path| {
        for arguments in [&["status"][..], &["check"], &["remove", "--force"]] {
            assert_refused(&store.sysvshim(arguments).arg(path).finish(), 1, &[]);
        }
        assert_eq!(json(&mut about(&roots, &["status", "--json"]))["queues"][0]["id"], 0);
    };

    plant(state_file(&directory).parent().unwrap(), &roots.path().join("store"));
    assert_safe(&directory);
    plant(&directory.join("store"), &roots.path().join("store"));
    assert_safe(&directory);
    plant(&directory, &roots.path());
    assert_safe(&directory);
    plant(&directory, roots.path().parent().unwrap());
    assert_safe(&directory.join(roots.path().file_name().unwrap()));
    assert!(fs::exists(state_file(&roots.path())).unwrap());
}

/// Both containers' first processes are number 1, and the owner may look into neither.
#[test]
fn a_containers_process_is_named_as_the_viewer_sees_it() {
    skip_unless!(is_root(), "containers need root");
    let (store, installed) = (Store::new(), Namespace::new());
    let actor = install(&compile(ACTOR), installed.tool().with_file_name("actor"), "755");
    let contain = |name: &str| {
        let mut command = on_kernel("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "setpriv", "--clear-groups"]);
        command.args(["--reuid", &OWNER.to_string(), "--regid=61000"]).arg(installed.tool());
        let holder = command.args(["run", "-n", name, "--store"]).arg(store.path());
        let holder = holder.arg(&actor).arg("hold").start();
        first_line(&holder);
        let directory = store.path().join(format!("sysvshim-{OWNER}")).join(name);
        lchown(&directory, None, Some(61_002)).unwrap();
        (holder, directory)
    };
    let containers = [contain("first"), contain("second")];
    for (holder, directory) in &containers {
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", holder.child.id()));
        let pid = children.unwrap().trim().to_owned();
        let through_its_root = format!("/proc/{pid}/root{}", directory.display());
        for path in [directory, Path::new(&through_its_root)] {
            let status = squeezed(&store.sysvshim(&["status"]).arg(path).finish().success());
            assert!(status.contains(&format!("\n{pid} actor is attached to ")), "{status}");
            assert!(status.contains(&format!("\n{pid} actor holds an undo ")), "{status}");
            store.sysvshim(&["check"]).arg(path).finish().success();
        }
        let mut sibling = on_kernel("unshare");
        sibling.args(["--pid", "--fork", "--mount-proc"]).arg(installed.tool()).arg("status");
        let status = squeezed(&sibling.arg(directory).finish().success());
        assert!(status.contains("\n? ? is attached to "), "{status}");
    }
}

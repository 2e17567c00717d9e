//! Other local users are kept out unless a group is chosen. The uids here belong to nobody.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use shim_tests::{Namespace, Supervise, is_root, skip_unless};

use crate::rig::{Stage, contents, files_under, with_tmpfs};

const OWNER: u32 = 61001;
const STRANGER: u32 = 61002;
const MEMBER: u32 = 61003;
const GROUP: u32 = 61000;

fn make_directory(path: &Path, uid: u32, mode: u32) {
    fs::create_dir(path).unwrap();
    lchown(path, Some(uid), Some(uid)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn make_link(path: &Path, target: &Path, uid: u32) {
    symlink(target, path).unwrap();
    lchown(path, Some(uid), Some(uid)).unwrap();
}

/// A directory like /tmp.
fn commons(namespace: &Namespace) -> PathBuf {
    let path = namespace.path();
    make_directory(&path, 0, 0o1777);
    path
}

/// What `uid` can find and then read or write, at or below `path`.
fn within_reach(uid: u32, path: &Path) -> String {
    let mut find = Command::new("find");
    find.args([path, &path.join("store")]).args([
        "-readable",
        "-print",
        "-o",
        "-writable",
        "-print",
    ]);
    find.current_dir("/").uid(uid).gid(uid).finish().stdout
}

#[test]
fn a_stranger_can_neither_read_nor_change_a_namespace() {
    skip_unless!(is_root(), "several uids need root");
    let namespace = Namespace::new();
    let path = commons(&namespace).join("mine");
    let mut stage = Stage::at(&namespace, &path);
    let mut owner = stage.user(OWNER, OWNER);
    owner.run_all(&["msgget 1 IPC_CREAT", "msgsnd 0 1 8", "shmget 1 4096 IPC_CREAT", "shmat 0"]);
    let before = contents(&path);

    assert_eq!(stage.user(STRANGER, STRANGER).ask("msgrcv 0 0 8"), "EACCES");
    stage.assert_explained("another owner", "SYSVSHIM_GROUP");
    assert_eq!(within_reach(STRANGER, &path), "");
    assert!(within_reach(OWNER, &path).contains("state"));
    assert!(contents(&path) == before, "the namespace was changed");
}

#[test]
fn what_a_stranger_plants_at_a_path_is_never_used() {
    skip_unless!(is_root(), "several uids need root");
    let namespace = Namespace::new();
    let commons = commons(&namespace);
    let bait = commons.join("bait");
    make_directory(&bait, OWNER, 0o700);
    make_directory(&commons.join("directory"), STRANGER, 0o777);
    make_directory(&commons.join("careless"), OWNER, 0o777);
    make_link(&commons.join("link"), &bait, STRANGER);
    let before = contents(&commons);

    for name in ["directory", "directory/below", "link", "link/below", "careless"] {
        let mut stage = Stage::at(&namespace, &commons.join(name));
        assert_eq!(stage.user(OWNER, OWNER).ask("msgget 1 IPC_CREAT"), "EACCES", "{name}");
        stage.assert_explained("another user could control it", "a directory of your own");
        assert!(contents(&commons) == before, "{name} was changed");
    }
}

#[test]
fn what_a_stranger_plants_in_dev_shm_is_never_used() {
    skip_unless!(is_root(), "several uids need root");
    let plants: [fn(&Path); 2] = [
        |home| make_directory(home, STRANGER, 0o777),
        |home| make_link(home, Path::new("/dev/shm/bait"), STRANGER),
    ];
    for plant in plants {
        let namespace = Namespace::new();
        let mut stage = by_name(&namespace);
        let shm = stage.inside("/dev/shm");
        make_directory(&shm.join("bait"), OWNER, 0o700);
        plant(&shm.join(format!("sysvshim-{OWNER}")));
        assert_eq!(stage.user(OWNER, OWNER).ask("msgget 1 IPC_CREAT"), "EACCES");
        stage.assert_explained("another user could control it", "a directory of your own");
        assert_eq!(files_under(&shm).len(), 2);
    }
}

#[test]
fn each_user_has_a_default_namespace_of_their_own() {
    skip_unless!(is_root(), "several uids need root");
    let namespace = Namespace::new();
    let mut stage = by_name(&namespace);
    stage.user(OWNER, OWNER).run("msgget 1 IPC_CREAT");
    assert_eq!(stage.user(STRANGER, STRANGER).ask("msgget 2"), "ENOENT");
    assert_eq!(stage.user(STRANGER, STRANGER).ask("msgget 1"), "EACCES");
    assert_eq!(stage.user(OWNER, OWNER).ask("msgget 1"), "0");
}

fn by_name(namespace: &Namespace) -> Stage {
    Stage::launch(None, |actor| {
        let mut command = with_tmpfs(namespace, actor);
        command.env_remove("SYSVSHIM_NAMESPACE");
        command
    })
}

#[test]
fn a_group_shares_a_namespace_only_by_choice() {
    skip_unless!(is_root(), "several uids need root");
    let namespace = Namespace::new();
    let path = commons(&namespace).join("ours");
    let mut shared = Stage::launch(Some(&path), |actor| {
        let mut command = namespace.preload(actor);
        command.env("SYSVSHIM_NAMESPACE", &path).env("SYSVSHIM_GROUP", GROUP.to_string());
        command
    });
    let [mut owner, mut member] = [OWNER, MEMBER].map(|uid| shared.user(uid, GROUP));
    owner.run_all(&["msgget 1 IPC_CREAT", "msgsnd 0 1 8"]);
    assert_eq!(member.ask("msgrcv 0 0 8"), "8 bytes of type 1");
    member.run_all(&["semget 1 32000 IPC_CREAT", "shmget 1 4096 IPC_CREAT", "shmat 0", "poke 7"]);
    owner.run("shmat 0");
    assert_eq!(owner.ask("peek"), "7");
    assert_eq!(member.ask("msgrm 0"), "EPERM");

    assert_eq!(shared.user(STRANGER, STRANGER).ask("msgget 1"), "EACCES");
    assert_eq!(within_reach(STRANGER, &path), "");
    let mut unshared = Stage::at(&namespace, &path);
    assert_eq!(unshared.user(MEMBER, GROUP).ask("msgget 1"), "EACCES");
}

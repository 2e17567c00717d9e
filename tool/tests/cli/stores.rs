//! Where namespaces are kept: `--store`, a store that a sandbox hides, and overflow areas.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use rustix::fs::{OFlags, Uid};
use shim_tests::{
    Namespace, Supervise, compile, is_root, public_directory, skip_unless, sysvshim, wait_until,
};
use sysvshim_core::store::{Absence, Area, Demand, Files, Found, Request};
use sysvshim_core::sys::text::Text;

use crate::support::{ACTOR, AS_NOBODY, Store, about, assert_refused, first_line, json};

#[test]
fn every_command_follows_the_store_option_and_its_variable() {
    let store = Store::new();
    let with_option = |arguments: &[&str]| {
        let mut command = sysvshim(&[arguments[0], "--store", "missing/../kept"]);
        command.args(&arguments[1..]).current_dir(store.path());
        command
    };
    assert_eq!(with_option(&["list"]).finish().status.code(), Some(2));
    fs::create_dir(store.path().join("missing")).unwrap();
    with_option(&["run", "-n", "moved"]).arg(compile(ACTOR)).arg("create").finish().success();

    let kept = store.path().join("kept");
    let status = json(sysvshim(&["status", "--json", "moved"]).env("SYSVSHIM_STORE", &kept));
    assert!(Path::new(status["directory"].as_str().unwrap()).starts_with(&kept), "{status}");
    assert_eq!(json(&mut with_option(&["list", "--json"]))[0]["queues"], 1);
    with_option(&["check", "moved"]).finish().success();
    let private = with_option(&["run", "-p", "printenv", "SYSVSHIM_NAMESPACE"]).finish().success();
    assert!(Path::new(&private).starts_with(&kept), "{private}");
    with_option(&["remove", "moved"]).finish().success();
    assert_eq!(with_option(&["list", "--json"]).finish().success(), "[]\n");
}

#[test]
fn a_child_that_names_its_own_namespace_finds_it_in_the_same_store() {
    let store = Store::new();
    let mut command = sysvshim(&["run", "--private", "--store"]);
    command.arg(store.path()).args(["env", "SYSVSHIM_NAMESPACE=own"]);
    assert_eq!(command.arg(compile(ACTOR)).arg("create").finish().success(), "0\n");
    assert_eq!(store.listed("own").unwrap()["queues"], 1);
}

#[test]
fn a_store_that_is_unusable_or_planted_is_refused() {
    let run = |store: &Path| sysvshim(&["run", "true"]).env("SYSVSHIM_STORE", store).finish();
    for store in ["relative", "/tmp/../tmp", &"/long".repeat(200)] {
        assert_refused(&run(store.as_ref()), 125, &["SYSVSHIM_STORE", "absolute"]);
    }
    assert_refused(&run("/etc/passwd".as_ref()), 125, &["SYSVSHIM_STORE"]);

    skip_unless!(is_root(), "several users need root");
    let (bait, commons) = (public_directory(), public_directory());
    Command::new("chmod").arg("1777").arg(commons.path()).finish().success();
    let link = commons.path().join("link");
    symlink(&bait, &link).unwrap();
    lchown(&link, Some(61_002), None).unwrap();
    assert_refused(&run(&link), 125, &["another owner"]);
    assert_eq!(fs::read_dir(&bait).unwrap().count(), 0);
}

#[test]
fn looking_creates_nothing() {
    let store = Store::new();
    for command in [&["list"][..], &["status"], &["check"], &["remove", "default"], &["library"]] {
        store.sysvshim(command).finish();
        assert_eq!(fs::read_dir(store.path()).unwrap().count(), 0, "{command:?}");
    }
}

#[test]
fn a_child_that_cannot_reach_its_namespace_is_told_so_and_creates_nothing() {
    let namespace = Namespace::new();
    for child in ["ipcmk -Q", r#""$0" run ipcmk -Q"#] {
        let script = format!(r#"rm -r "$SYSVSHIM_NAMESPACE"; {child}"#);
        let outcome = namespace.run("sh").args(["-c", &script]).arg(namespace.tool()).finish();
        assert!(!outcome.status.success() && outcome.stderr.contains("cannot reach"), "{outcome}");
        assert!(!namespace.path().exists());
    }
}

#[test]
fn a_child_does_not_take_a_namesake_for_its_namespace() {
    let namespace = Namespace::new();
    let script =
        r#"rm -r "$SYSVSHIM_NAMESPACE"; "$0" run -n "$SYSVSHIM_NAMESPACE" true && ipcmk -Q"#;
    let outcome = namespace.run("sh").args(["-c", script]).arg(namespace.tool()).finish();
    assert!(!outcome.status.success() && outcome.stderr.contains("cannot reach"), "{outcome}");
    assert_eq!(
        json(&mut about(&namespace, &["status", "--json"]))["queues"],
        serde_json::json!([])
    );
}

fn files_of(directory: &Path) -> Files {
    let request = Request { name: Text::of(directory.as_os_str().as_bytes()), ..Request::new() };
    Found::find(&request, Absence::Refuse, |_| unreachable!()).unwrap().files
}

/// The directory that the area has in a place like /var/tmp.
fn outside(files: &Files, area: Area) -> PathBuf {
    let path = files.within(area).path();
    let link = Path::new(std::ffi::OsStr::from_bytes(&path)).parent().unwrap();
    fs::read_link(link).unwrap().parent().unwrap().to_owned()
}

fn demand(bytes: u64) -> Demand {
    Demand { bytes, is_executable: false }
}

fn has_second_file_system() -> bool {
    let device = |path| fs::metadata(path).map(|it| it.dev()).ok();
    device("/dev/shm").is_some() && device("/dev/shm") != device("/var/tmp")
}

#[test]
fn an_overflow_area_is_shared_replaced_when_lost_and_removed_with_its_namespace() {
    skip_unless!(has_second_file_system(), "/dev/shm and /var/tmp are one file system");
    let namespace = Namespace::new();
    namespace.run("true").finish().success();
    let [one, other] = [(); 2].map(|()| files_of(&namespace.path()));
    assert_eq!(one.overflow(demand(u64::MAX)), Ok(None));
    assert_eq!([one.overflow(demand(1)), other.overflow(demand(1))], [Ok(Some(Area(1))); 2]);
    fs::remove_dir_all(outside(&one, Area(1))).unwrap();
    assert_eq!([one.overflow(demand(1)), other.overflow(demand(1))], [Ok(Some(Area(2))); 2]);

    one.within(Area(2)).create("test", 7, OFlags::RDWR).unwrap();
    let device = other.within(Area(2)).status("test", 7).unwrap().st_dev;
    assert_ne!(device, namespace.path().metadata().unwrap().dev());
    let outside = outside(&one, Area(2));
    about(&namespace, &["remove"]).finish().success();
    assert!(!outside.exists() && !namespace.path().exists());
}

#[test]
fn a_member_that_dropped_its_uid_makes_an_area_that_is_private_and_goes_with_a_killed_launcher() {
    skip_unless!(is_root(), "several users need root");
    skip_unless!(has_second_file_system(), "/dev/shm and /var/tmp are one file system");
    let store = Store::new();
    let mut command = store.sysvshim(&["run", "-p", "sh", "-c", "echo $SYSVSHIM_NAMESPACE; cat"]);
    let launcher = command.stdin(Stdio::piped()).start();
    let files = files_of(first_line(&launcher).as_ref());
    let member = || {
        rustix::thread::set_thread_uid(Uid::from_raw(61_001)).unwrap();
        let area = files.overflow(demand(1)).unwrap().unwrap();
        files.within(area).create("test", 7, OFlags::RDWR).unwrap();
    };
    thread::scope(|scope| scope.spawn(member).join()).unwrap();

    let outside = outside(&files, Area(1));
    let mut stranger = Command::new(AS_NOBODY[0]);
    let seen = stranger.args(&AS_NOBODY[1..]).arg("ls").arg(&outside).finish();
    assert!(!seen.status.success() && outside.exists(), "{seen}");
    drop(launcher);
    wait_until("a later command clears it up", || {
        store.sysvshim(&["list"]).finish().success();
        !outside.exists()
    });
}

#[test]
fn a_changed_overflow_link_leads_to_no_other_directory() {
    let (namespace, precious, trap) = (Namespace::new(), public_directory(), public_directory());
    namespace.run("true").finish().success();
    fs::write(precious.path().join("test.7"), "").unwrap();
    let files = files_of(&namespace.path()).within(Area(1));
    let area = PathBuf::from(std::ffi::OsStr::from_bytes(&files.path()));
    symlink(&trap, area.parent().unwrap()).unwrap();
    symlink(&precious, &area).unwrap();

    assert!(files.create("test", 8, OFlags::RDWR).is_err() && files.remove("test", 7).is_err());
    about(&namespace, &["remove"]).finish().success();
    assert_eq!(fs::read_dir(&precious).unwrap().count(), 1);
}

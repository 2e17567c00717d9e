//! A namespace that cannot be trusted is refused, explained and left as it is.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use shim_tests::{Namespace, Supervise};

use crate::rig::{
    Image, Stage, assert_sound, broken_invariants, contents, extent, files_under, state_file,
};

const START_OVER: &str = "sysvshim remove";
const FORMAT_OFFSET: usize = 8;
const HEAP_OFFSET: usize = 128 << 10;

// Values that are easy to find in the state file.
const KEY: u32 = 0x5eed_cafe;
const MESSAGE_SIZE: u32 = 7777;
const SEMAPHORE_VALUE: u32 = 31111;

fn populated() -> Namespace {
    let namespace = Namespace::new();
    Stage::new(&namespace).actor().run_all(&[
        &format!("msgget {KEY} IPC_CREAT"),
        &format!("msgsnd 0 1 {MESSAGE_SIZE}"),
        "semget 1 3 IPC_CREAT",
        &format!("setval 0 1 {SEMAPHORE_VALUE}"),
        "shmget 1 4096 IPC_CREAT",
        "shmat 0",
    ]);
    assert_sound(&namespace.path());
    namespace
}

fn edit(namespace: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let state = state_file(namespace);
    let mut image = Image::of(&state);
    change(&mut image.bytes);
    image.write_to(&state);
}

#[track_caller]
fn assert_refused(namespace: &Namespace, cause: &str, remedy: &str) {
    let before = contents(&namespace.path());
    let mut stage = Stage::new(namespace);
    let mut actor = stage.actor();
    for command in ["msgget 1 IPC_CREAT", "getval 0 0", "shmat 0"] {
        assert_eq!(actor.ask(command), "EIO", "{command}");
    }
    stage.assert_explained(cause, remedy);

    let check = namespace.check().finish();
    assert!(!check.status.success() && check.stderr.contains(cause), "{check}");
    assert!(contents(&namespace.path()) == before, "the namespace was changed");
}

#[test]
fn a_truncated_file_is_refused() {
    let namespace = populated();
    let size = extent(&namespace.path());
    let state = File::options().write(true).open(state_file(&namespace.path())).unwrap();
    for length in [size - 1, size - 4096, size / 2, 4096, 100, 12, 1, 0] {
        state.set_len(length).unwrap();
        assert_refused(&namespace, "truncated", START_OVER);
    }
}

#[test]
fn an_overwritten_file_is_refused() {
    let namespace = populated();
    edit(&namespace.path(), |bytes| bytes[FORMAT_OFFSET + 4..4096].fill(0x55));
    assert_refused(&namespace, "overwritten", START_OVER);
    edit(&namespace.path(), |bytes| bytes.fill(0));
    assert_refused(&namespace, "overwritten", START_OVER);
}

#[test]
fn a_foreign_file_is_refused() {
    let namespace = populated();
    edit(&namespace.path(), |bytes| *bytes = b"SQLite format 3\0".repeat(50_000));
    assert_refused(&namespace, "foreign", START_OVER);
}

#[test]
fn a_missing_state_file_is_refused_while_segments_remain() {
    let namespace = populated();
    fs::remove_file(state_file(&namespace.path())).unwrap();
    assert_refused(&namespace, "missing", START_OVER);
}

#[test]
fn a_newer_format_is_refused() {
    let namespace = populated();
    let format = 1000u32.to_le_bytes();
    edit(&namespace.path(), |bytes| bytes[FORMAT_OFFSET..][..4].copy_from_slice(&format));
    assert_refused(&namespace, "newer format 1000", "upgrade");
}

#[test]
fn a_contradicting_index_mode_is_refused() {
    for (made, wanted, cause) in [("0", "1", "15-bit"), ("1", "0", "24-bit")] {
        let namespace = Namespace::new();
        let in_mode = |mode| {
            Stage::launch(Some(&namespace.path()), |actor| {
                let mut command = namespace.preload(actor);
                command.env("SYSVSHIM_IPCMNI_EXTEND", mode);
                command
            })
        };
        in_mode(made).actor().run("msgget 1 IPC_CREAT");
        let before = contents(&namespace.path());
        let mut stage = in_mode(wanted);
        assert_eq!(stage.actor().ask("msgget 1"), "EINVAL");
        stage.assert_explained(cause, "SYSVSHIM_IPCMNI_EXTEND");
        assert!(contents(&namespace.path()) == before, "the namespace was changed");
        assert_eq!(Stage::new(&namespace).actor().ask("msgget 1"), "0");
    }
}

#[test]
fn a_size_and_links_that_point_past_the_file_give_a_live_process_an_error() {
    const GRANULE: u64 = 128;
    const TABLES_END: usize = 32 << 10;
    const LEAST_LINK: u32 = 256;
    let namespace = populated();
    let mut stage = Stage::new(&namespace);
    let mut actor = stage.actor();
    actor.run("getval 0 1");
    let state = File::options().write(true).open(state_file(&namespace.path())).unwrap();
    let bytes = Image::of(&state_file(&namespace.path())).bytes;
    let end = (extent(&namespace.path()) / GRANULE) as u32;
    for at in (0..TABLES_END).step_by(4) {
        let word = u32::from_le_bytes(bytes[at..][..4].try_into().unwrap());
        if (LEAST_LINK..=end).contains(&word) {
            state.write_all_at(&(word + end).to_le_bytes(), at as u64).unwrap();
        }
    }
    assert_eq!(actor.ask("msgrcv 0 0 8000"), "EIO");
}

/// Replaces each word that holds `value`, one at a time, and counts the changes that are noticed.
fn noticed_when_changed(value: u32, replacement: u32) -> usize {
    let namespace = populated();
    let path = namespace.path();
    let pristine = Image::of(&state_file(&path)).bytes;
    let places = (0..pristine.len()).step_by(4);
    let is_noticed = |&at: &usize| {
        edit(&path, |bytes| {
            bytes.clone_from(&pristine);
            bytes[at..][..4].copy_from_slice(&replacement.to_le_bytes());
        });
        let before = contents(&path);
        let problems = broken_invariants(&path);
        assert!(contents(&path) == before, "checking changed the namespace");
        !problems.is_empty()
    };
    places.filter(|&at| pristine[at..][..4] == value.to_le_bytes()).filter(is_noticed).count()
}

#[test]
fn the_checker_notices_a_key_in_the_wrong_bucket() {
    assert_eq!(noticed_when_changed(KEY, KEY + 1), 1);
}

#[test]
fn the_checker_notices_a_wrong_size_in_a_message_its_queue_or_a_counter() {
    assert_eq!(noticed_when_changed(MESSAGE_SIZE, MESSAGE_SIZE - 1), 3);
}

#[test]
fn the_checker_notices_a_semaphore_out_of_range() {
    assert_eq!(noticed_when_changed(SEMAPHORE_VALUE, 40_000), 1);
}

#[test]
fn the_checker_notices_a_missing_segment() {
    let namespace = populated();
    let is_segment = |path: &&PathBuf| path.file_stem().unwrap() == "segment";
    fs::remove_file(files_under(&namespace.path()).iter().find(is_segment).unwrap()).unwrap();
    assert!(!broken_invariants(&namespace.path()).is_empty());
}

#[test]
fn the_checker_notices_a_wiped_heap_and_the_tool_fails() {
    let namespace = populated();
    let check = || namespace.check().finish();
    check().success();
    edit(&namespace.path(), |bytes| bytes[HEAP_OFFSET..].fill(0));
    assert!(!broken_invariants(&namespace.path()).is_empty());
    assert_eq!(check().status.code(), Some(1));
}

//! A namespace stored by any release must open, whole, in every later one.
//!
//! `stored/` keeps three for each format, which `stored/store.sh` makes. Run that again when the
//! layout of an unreleased format changes. Kills and shortages in the middle of a migration are in
//! `survival/failures/migration.rs`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::fs::{FlockOperation, flock};
use shim_tests::{CProgram, Fixture, Namespace, Supervise, effort, project_path};
use sysvshim_core::admin::{self, Options};

const NEWEST_FIXTURES: u64 = 3;
/// The formats that are migrated.
const OLDER: [u8; 2] = [1, 2];

fn command(namespace: &Namespace, program: &str, case: &str) -> Command {
    let mut command = namespace.preload(CProgram::new(program).path());
    command.arg(case);
    command
}

fn unpack(name: &str) -> (Fixture, Namespace, PathBuf) {
    let (fixture, namespace) = (Fixture::named(name), Namespace::new());
    let state = fixture.copy_to(&namespace.path());
    (fixture, namespace, state)
}

fn tool(namespace: &Namespace, arguments: &[&str]) -> Command {
    let mut command = namespace.sysvshim(arguments);
    command.arg("--namespace").arg(namespace.path());
    command
}

fn present_format(namespace: &Namespace) -> u64 {
    let status = tool(namespace, &["status", "--json"]).finish().success();
    serde_json::from_str::<serde_json::Value>(&status).unwrap()["format"].as_u64().unwrap()
}

/// For the fixtures that `c-tests/stored.c` fills.
#[track_caller]
fn assert_whole(namespace: &Namespace) {
    let output = command(namespace, "stored", "verify").finish().success();
    let checks: u32 = output.trim_end_matches(" checks\n").parse().unwrap();
    assert!(checks > 1500, "only {checks} checks ran");
    namespace.check().finish().success();
}

#[test]
fn a_stored_namespace_of_every_format_up_to_the_present_one_opens_whole() {
    let fresh = Namespace::new();
    command(&fresh, "stored", "fill").finish().success();
    let present = present_format(&fresh);
    assert_eq!(present, NEWEST_FIXTURES, "run shim-tests/stored/store.sh");
    assert_whole(&fresh);
    (1..=NEWEST_FIXTURES).for_each(|format| assert_whole(&unpack(&format!("format-{format}")).1));
}

#[test]
fn every_detail_reads_as_under_the_release_that_stored_it_even_after_kills() {
    for (format, mode) in (1..=NEWEST_FIXTURES).flat_map(|it| [(it, "varied"), (it, "extended")]) {
        let (fixture, namespace, _) = unpack(&format!("format-{format}-{mode}"));
        fixture.assert_described_by(
            &command(&namespace, "stored-varied", "describe").finish().success(),
        );
        namespace.check().finish().success();
    }
}

/// The fixture has segments in reused files, in an overflow directory, and attached by a killed
/// parent and child. It also has two files of destroyed segments and a spare one, which must go.
#[test]
fn segments_keep_their_files_wherever_those_are_and_unused_files_go() {
    // Touching the overflow directory and clearing the identity in the label make this count as the
    // original namespace, and not as a copy.
    const SCRIPT: &str = r#"
        unset LD_PRELOAD SYSVSHIM_NAMESPACE
        mount -t tmpfs none /dev/shm
        mount -t tmpfs none /var/tmp
        mkdir -m 700 /dev/shm/stored
        tar --no-same-owner -C /dev/shm/stored -xpzf "$3"
        mv /dev/shm/stored/var-tmp/* /var/tmp
        touch /var/tmp/*
        state=$(echo /dev/shm/stored/store/*/state)
        dd if=/dev/zero of="$state" bs=8 seek=4 count=1 conv=notrunc status=none
        "$1" check /dev/shm/stored >&2
        find /dev/shm /var/tmp -name 'segment.*' | sed 's/.*segment.//' | sort | xargs
        "$1" run --namespace /dev/shm/stored -- "$2" verify_files >&2
        "$1" check /dev/shm/stored >&2
        "$1" remove /dev/shm/stored >&2
        ls /var/tmp"#;
    let namespace = Namespace::new();
    let mut command = namespace.preload("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", SCRIPT, "sh"]).arg(namespace.tool());
    command.arg(CProgram::new("stored").path());
    command.arg(project_path("shim-tests/stored/format-2-files.tar.gz"));
    assert_eq!(command.finish().success(), "1 4 5\n");
}

#[test]
fn check_and_run_migrate_a_namespace() {
    let commands: [fn(&Namespace) -> Command; 2] = [Namespace::check, |it| it.run("true")];
    for (format, command) in OLDER.into_iter().flat_map(|it| commands.map(|run| (it, run))) {
        let (_, namespace, state) = unpack(&format!("format-{format}"));
        command(&namespace).finish().success();
        // Every release refuses a file with its magic number and a higher format in these places.
        let mut label = [0; 12];
        File::open(state).unwrap().read_exact_at(&mut label, 0).unwrap();
        assert!(label.starts_with(b"sysvshim") && label[8] > 2);
        assert_whole(&namespace);
    }
}

#[test]
fn a_crowd_of_newcomers_migrates_it_once() {
    let (_, namespace, _) = unpack("format-2-varied");
    let creators: Vec<_> = (0..12).map(|_| namespace.preload("ipcmk").arg("-Q").start()).collect();
    let mut ids: Vec<_> = creators.into_iter().map(|it| it.finish().success()).collect();
    ids.sort();
    ids.dedup();
    let listing = namespace.preload("cat").arg("/proc/sysvipc/msg").finish().success();
    let id = |answer: &String| format!(" {} ", answer.split_whitespace().last().unwrap());
    assert_eq!(ids.iter().filter(|answer| listing.contains(&id(answer))).count(), 12);
    namespace.check().finish().success();
}

#[track_caller]
fn assert_refused_as_in_use(namespace: &Namespace) {
    let mut preloaded = namespace.preload("ipcmk");
    preloaded.arg("-Q").env("LC_ALL", "C");
    assert!(preloaded.finish().stderr.ends_with("Permission denied\n"));
    for mut newcomer in [preloaded, namespace.run("true"), namespace.check()] {
        let outcome = newcomer.finish();
        assert!(!outcome.status.success(), "{outcome}");
        for words in ["earlier release of sysvshim have it open", "end them all and try again"] {
            assert!(outcome.stderr.contains(words), "{outcome}");
        }
    }
}

/// A process of any release holds the shared lock for as long as it has the namespace mapped.
#[test]
fn a_namespace_that_an_earlier_release_has_open_is_refused_untouched() {
    for format in OLDER {
        let (fixture, namespace, state) = unpack(&format!("format-{format}"));
        let user = File::open(state).unwrap();
        flock(&user, FlockOperation::LockShared).unwrap();
        assert_refused_as_in_use(&namespace);
        assert!(fixture.is_untouched_in(&namespace.path()));
        flock(&user, FlockOperation::Unlock).unwrap();
        assert_whole(&namespace);
    }
}

/// Writes 32-bit words into a stored file, each list at its own position.
fn patch(state: &Path, changes: &[(usize, &[u32])]) {
    let state = File::options().write(true).open(state).unwrap();
    for (at, words) in changes {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        state.write_all_at(&bytes, *at as u64).unwrap();
    }
}

/// The part of a stored file that is in use. The rest of a file of format 2 is one long hole.
fn used_part(state: &Path, format: u8) -> Vec<u8> {
    let (state, mut granules) = (File::open(state).unwrap(), [0; 4]);
    state.read_exact_at(&mut granules, if format == 1 { 144 } else { 128 }).unwrap();
    let mut bytes = vec![0; 128 * u32::from_le_bytes(granules) as usize];
    state.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn own_pid_namespace() -> u32 {
    fs::metadata("/proc/self/ns/pid").unwrap().ino() as u32
}

/// On overlayfs the users of format 2 lost their locks, so only their slots tell of them. This
/// gives the first slot to a living process, and clears the marks of the fixture's file and boot.
#[test]
fn a_running_user_of_format_2_is_noticed_without_its_lock() {
    const SLOT: usize = 36_864;
    let (_, namespace, state) = unpack("format-2");
    let user = Command::new("sleep").arg("1000").start();
    let pid = user.child.id();
    let (thread, process) = ([2, 0, 0, pid, 0, 0, pid], [pid, own_pid_namespace()]);
    patch(&state, &[(32, &[0; 4]), (SLOT, &thread), (SLOT + 256, &process)]);
    assert_refused_as_in_use(&namespace);
    drop(user);
    assert_whole(&namespace);
}

#[test]
fn a_request_for_the_other_index_mode_is_refused_untouched() {
    let (fixture, namespace, _) = unpack("format-1-extended");
    let outcome = namespace.preload("ipcmk").arg("-Q").env("SYSVSHIM_IPCMNI_EXTEND", "0").finish();
    assert!(outcome.stderr.contains("it has 24-bit indexes"), "{outcome}");
    assert!(fixture.is_untouched_in(&namespace.path()));
}

/// A holder that has exec'd has no lock and no mapping, so only the state file tells of it. This
/// writes a living process over the fixture's dead one, and clears the marks of its boot and file.
#[test]
fn the_adjustments_of_a_holder_that_has_execed_last_until_its_death() {
    const HELD_AMOUNT: [u8; 4] = 12345u32.to_le_bytes();
    for format in OLDER {
        let (_, namespace, state) = unpack(&format!("format-{format}-varied"));
        let holder = Command::new("sleep").arg("1000").start();
        let (pid, space) = (holder.child.id(), own_pid_namespace());
        let status = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let started: u64 = status.split(' ').nth(21).unwrap().parse().unwrap();
        let birth = [0, 0, (started + 1) as u32, ((started + 1) >> 32) as u32];

        let bytes = used_part(&state, format);
        let at = 128 * bytes.chunks(128).position(|it| it[12..16] == HELD_AMOUNT).unwrap();
        match format {
            1 => patch(
                &state,
                &[(32, &[0, 0, space, 0, 0, 0]), (at + 24, &[pid]), (at + 32, &birth)],
            ),
            _ => patch(&state, &[(32, &[0; 4]), (at + 32, &[pid, space]), (at + 40, &birth)]),
        }

        let show = || command(&namespace, "stored-varied", "show_held").finish().success();
        assert!(show().starts_with("0 9\n"), "format {format}");
        drop(holder);
        assert!(show().starts_with("12345 9\n"), "format {format}");
        namespace.check().finish().success();
    }
}

/// This gives the fixture's queue a ring at the end of the file, with one message of zeroes.
#[test]
fn a_namespace_larger_than_a_new_state_file_is_migrated() {
    const TEXT: u32 = 280 << 20;
    let (_, namespace, state) = unpack("format-1");
    let bytes = fs::read(&state).unwrap();
    let is_queue =
        |block: &[u8]| block[4..8] == [0xed, 0x5e, 0, 0] && block[40..44] == [0, 64, 0, 0];
    let (queue, ring) = (128 * bytes.chunks(128).position(is_queue).unwrap(), bytes.len());
    let granules = (ring as u32 + TEXT + 4096) / 128;
    File::options().write(true).open(&state).unwrap().set_len(128 * u64::from(granules)).unwrap();
    patch(
        &state,
        &[
            (144, &[granules, !granules]),
            (ring, &[7, 0, TEXT]),
            (queue + 48, &[ring as u32 / 128, TEXT + 4096]),
            (queue + 144, &[TEXT, 1]),
            (queue + 256, &[TEXT + 16]),
            (queue + 400, &[0]),
            (queue + 512, &[0, 0]),
        ],
    );
    namespace.check().finish().success();
    let queues = admin::snapshot(&namespace.path(), &Options::default()).unwrap().queues;
    assert_eq!((queues[0].messages, queues[0].bytes), (1, TEXT.into()));
}

/// Damage that no count or range shows, such as to a message's text, is carried over.
fn assert_damage_is_refused_untouched_or_becomes_a_sound_file(format: u8) {
    let fixture = Fixture::named(&format!("format-{format}-varied")).without_leases();
    let namespace = Namespace::new();
    let state = fixture.copy_to(&namespace.path());
    let (sound, length) = (used_part(&state, format), state.metadata().unwrap().len());
    let used: Vec<_> =
        (0..sound.len()).step_by(4).filter(|&at| sound[at..at + 4] != [0; 4]).collect();
    let rounds = effort(100, 5000);
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, b"a damaged format");
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    let mut refusals = 0;
    for round in 0..rounds {
        let mut bytes = sound.clone();
        for _ in 0..1 << below(9) {
            // The header and the root are a small part, through which everything is reached.
            let at = if below(8) == 0 { below(33_000 / 4) * 4 } else { used[below(used.len())] };
            let other = &sound[used[below(used.len())]..][..4];
            match below(4) {
                0 => bytes[at + below(4)] ^= 1 << below(8),
                1 => bytes[at..at + 4].fill([0, 0x7f, 0xff][below(3)]),
                2 => bytes[at] = bytes[at].wrapping_add(1),
                _ => bytes[at..at + 4].copy_from_slice(other),
            }
        }
        bytes.truncate(if below(25) == 0 { below(bytes.len()) } else { usize::MAX });
        fs::remove_dir_all(namespace.path()).unwrap();
        fs::write(fixture.copy_to(&namespace.path()), &bytes).unwrap();
        match admin::check(&namespace.path(), &Options::default()) {
            // A segment may have been given another's file.
            Ok(problems) => assert!(problems.iter().all(|it| it.contains("file")), "{problems:?}"),
            Err(error) => {
                assert!(error.to_string().contains("another namespace"), "round {round}: {error}");
                assert!(fs::read(&state).unwrap() == bytes, "round {round} changed the file");
                fs::write(&state, &sound).unwrap();
                File::options().write(true).open(&state).unwrap().set_len(length).unwrap();
                assert!(fixture.is_untouched_in(&namespace.path()), "round {round}");
                refusals += 1;
            }
        }
    }
    assert!((rounds / 10..rounds * 9 / 10).contains(&refusals), "{refusals} were refused");
}

#[test]
fn damage_to_format_1_is_refused_or_harmless() {
    assert_damage_is_refused_untouched_or_becomes_a_sound_file(1);
}

#[test]
fn damage_to_format_2_is_refused_or_harmless() {
    assert_damage_is_refused_untouched_or_becomes_a_sound_file(2);
}

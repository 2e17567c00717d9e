//! No bytes in a state file make opening, using or checking it crash or hang.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

use shim_tests::{Namespace, Supervise, note_count};

use crate::rig::Step::*;
use crate::rig::{
    Cast, Image, PATIENCE, Stage, Step, Sweep, contents, effort, files_under, report, state_file,
};

/// Leaves something of everything, and a send whose sender dies just before it commits.
const HISTORY: [Step; 14] = [
    Victim("repeat 3 msgget # IPC_CREAT"),
    Given("repeat 20 msgsnd 0 # 12"),
    Given("msgrcv 0 19 100"),
    Given("repeat 3 semget # 4 IPC_CREAT"),
    Given("repeat 2 shmget # 5000 IPC_CREAT"),
    Given("msgrm 2"),
    Given("semrm 2"),
    Holder("semspan 0 4 2 SEM_UNDO"),
    Holder("shmat 0"),
    Holder("shmat 1"),
    Given("shmrm 1"),
    Sleeper("semop 1  0 -1 0  1 1 SEM_UNDO"),
    Sleeper("msgrcv 1 5 100"),
    Call("msgsnd 1 1 300"),
];

const USES: [&str; 11] = [
    "survey",
    "msgrcv 0 18 100 IPC_NOWAIT",
    "msgrcv 0 -3 100 IPC_NOWAIT",
    "msgsnd 0 1 3000 IPC_NOWAIT",
    "msgsnd 1 5 30 IPC_NOWAIT",
    "semop 1  0 1 IPC_NOWAIT",
    "semtimedop 0 0 -100 1",
    "setall 0 1",
    "shmat 0",
    "shmdt",
    "windup",
];

struct Dice(DefaultHasher);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        bound.hash(&mut self.0);
        self.0.finish() as usize % bound
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Most of the file is zeroes that nothing reads, so changes go in or beside the words in use.
fn mutate(bytes: &mut [u8], used: &[usize], seed: u64) -> Vec<(usize, u32, u32)> {
    let mut dice = Dice(DefaultHasher::new());
    seed.hash(&mut dice.0);
    let word = |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..][..4].try_into().unwrap());
    let mut changes = Vec::new();
    for _ in 0..dice.choose(&[1, 1, 2, 4, 16]) {
        let at = dice.choose(used) + dice.choose(&[0, 0, 0, 4, 8]);
        let (old, another) = (word(bytes, at), word(bytes, dice.choose(used)));
        let (flipped, any) = (old ^ 1 << dice.below(32), dice.below(1 << 32) as u32);
        let near = [old.wrapping_add(1), old.wrapping_sub(1)];
        let new = dice.choose(&[0, u32::MAX, near[0], near[1], flipped, another, another, any]);
        bytes[at..][..4].copy_from_slice(&new.to_le_bytes());
        changes.push((at, old, new));
    }
    changes
}

#[test]
fn mutated_state_files_cause_no_crash_and_no_hang() {
    let namespace = Namespace::new();
    let path = namespace.path();
    let commit = Sweep::learn(&HISTORY).commit_point();
    Cast::assemble(&mut Stage::new(&namespace), &HISTORY).victim.step(commit - 1);

    let (files, state) = (contents(&path), state_file(&path));
    let pristine = Image::of(&state);
    let check = || namespace.check().start().finish_within(PATIENCE);
    check().success();
    let words = (0..pristine.bytes.len() - 12).step_by(4);
    let used: Vec<_> = words.filter(|&at| pristine.bytes[at..][..4] != [0; 4]).collect();

    let (seeds, mut noticed, mut refused) = (effort(300, 5000), 0, 0);
    for seed in 0..seeds {
        let mut stage = Stage::new(&namespace);
        for made_by_last_case in files_under(&path).iter().filter(|it| !files.contains_key(*it)) {
            fs::remove_file(made_by_last_case).unwrap();
        }
        for (file, (_, image)) in &files {
            image.iter().for_each(|image| image.write_to(file));
        }
        let mut image = pristine.clone();
        let case =
            format!("seed {seed}, (offset, old, new) {:x?}", mutate(&mut image.bytes, &used, seed));
        image.write_to(&state);

        let check = check();
        assert!(matches!(check.status.code(), Some(0 | 1)), "{case}: {check}");
        noticed += u64::from(!check.status.success());

        let mut actor = stage.actor();
        let answers = USES.map(|command| {
            actor.begin(command);
            assert!(actor.answers_within(PATIENCE), "{case}: {command} hung");
            actor.last_words().unwrap_or_else(|| panic!("{case}: {command} crashed"))
        });
        refused += u64::from(answers.iter().any(|answer| answer.contains("EIO")));
    }
    note_count(seeds, "mutated state files");
    report(&format!("{seeds} files: the checker faulted {noticed}, calls failed on {refused}"));
    assert!(0 < refused && 0 < noticed && noticed < seeds);
}

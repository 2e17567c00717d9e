//! Every death is noticed, and nobody who lives is taken for dead.
//!
//! A holder takes a lock with `SEM_UNDO`. Whoever gets that lock has taken the holder for dead.

use std::thread;

use shim_tests::{Namespace, wait_until};

use crate::rig::{
    Actor, Habitat, LONGER_THAN_A_LOOK, Stage, Tracee, in_each_habitat,
    on_kernel_and_in_each_habitat,
};

const LOCK: &str = "semop 0  0 -1 SEM_UNDO";
const UNLOCK: &str = "semop 0  0 1 SEM_UNDO";

fn observer(stage: &mut Stage) -> Actor {
    let mut observer = stage.actor();
    observer.run_all(&["semget 1 1 IPC_CREAT", "setval 0 0 1"]);
    observer
}

/// The holder does `before`, takes the lock, and does `after`.
struct Life<'a> {
    before: &'a [&'a str],
    after: &'a [&'a str],
}

/// Each life has a semaphore of its own, and they all run at once, since they mostly wait.
fn the_lock_is_held_until_death(lives: &[Life]) {
    in_each_habitat(|stage| {
        let mut observer = stage.actor();
        observer.run_all(&[&format!("semget 1 {} IPC_CREAT", lives.len()), "setall 0 1"]);
        let begin = |(number, life): (usize, &Life)| {
            let (mut holder, mut sleeper) = (stage.victim(), stage.actor());
            let lock = format!("semop 0  {number} -1 SEM_UNDO");
            holder.run_all(life.before);
            holder.run(&lock);
            sleeper.sleep_in(&lock);
            holder.run_all(life.after);
            (holder, sleeper)
        };
        let pairs: Vec<_> = lives.iter().enumerate().map(begin).collect();
        pairs.iter().for_each(|(holder, _)| holder.signal(rustix::process::Signal::STOP));
        thread::sleep(LONGER_THAN_A_LOOK);
        for (number, (holder, _)) in pairs.iter().enumerate() {
            assert_eq!(observer.run(&format!("getncnt 0 {number}")), "1", "life {number}");
            holder.kill();
        }
        for (_, mut sleeper) in pairs {
            assert_eq!(sleeper.answer(), "0");
        }
    });
}

#[test]
fn a_holder_outlives_a_stop_and_its_threads() {
    the_lock_is_held_until_death(&[
        Life { before: &[], after: &[] },
        Life { before: &[], after: &["retire"] },
        Life { before: &["getval 0 0", "retire"], after: &["retire"] },
    ]);
}

#[test]
fn a_holder_outlives_an_exec_whether_or_not_the_program_is_preloaded() {
    the_lock_is_held_until_death(&[
        Life { before: &[], after: &["exec"] },
        Life { before: &[], after: &["exec BARE"] },
        Life { before: &[], after: &["exec", "exec", "exec BARE", "exec BARE"] },
        Life { before: &[], after: &["retire", "exec"] },
        Life { before: &["getval 0 0", "retire"], after: &["exec BARE"] },
    ]);
}

/// The kernel stops walking a robust list at a bad pointer, or after 2,048 entries.
#[test]
fn a_broken_or_overlong_robust_list_hides_no_death() {
    the_lock_is_held_until_death(&[
        Life { before: &[], after: &["hoard 1", "munmap"] },
        Life { before: &[], after: &["hoard 3000"] },
        Life { before: &[], after: &["hoard 3000", "exec"] },
    ]);
}

#[test]
fn a_filter_that_traps_pidfd_open_kills_nobody() {
    the_lock_is_held_until_death(&[
        Life { before: &["deny TRAP SYS_pidfd_open"], after: &[] },
        Life { before: &["deny TRAP SYS_pidfd_open"], after: &["exec"] },
        Life { before: &["deny TRAP SYS_pidfd_open"], after: &["exec BARE"] },
    ]);
}

#[test]
fn an_exec_d_holder_can_release_what_it_holds() {
    on_kernel_and_in_each_habitat(|stage| {
        let (mut observer, mut holder) = (observer(stage), stage.victim());
        holder.run_all(&[LOCK, "exec", UNLOCK]);
        holder.kill();
        assert_eq!(observer.run("getval 0 0"), "1");
    });
}

#[test]
fn a_call_that_dies_with_a_broken_robust_list_loses_its_lock() {
    in_each_habitat(|stage| {
        let (mut observer, mut caller) = (observer(stage), stage.victim());
        caller.run_all(&["getval 0 0", "hoard 1", "munmap"]);
        let mut caller = Tracee::before(caller, "setall 0 1");
        while !observer.begin_and_settle("getval 0 0") {
            observer.answer();
            caller.step(50);
        }
        caller.kill();
        assert_eq!(observer.answer(), "1");
    });
}

#[test]
fn a_sleeper_without_futex_waitv_hears_of_a_death() {
    for action in ["FAIL", "TRAP"] {
        in_each_habitat(|stage| {
            let (_observer, mut holder, mut sleeper) =
                (observer(stage), stage.actor(), stage.actor());
            holder.run(LOCK);
            sleeper.run(&format!("deny {action} SYS_futex_waitv"));
            sleeper.sleep_in(LOCK);
            holder.kill();
            assert_eq!(sleeper.answer(), "0");
        });
    }
}

#[test]
fn a_sleeper_hears_of_the_death_of_any_of_a_hundred_holders() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    observer(&mut stage).run("setval 0 0 100");
    let mut holders: Vec<_> = (0..100).map(|_| stage.actor()).collect();
    holders.iter_mut().for_each(|holder| _ = holder.run(LOCK));
    for doomed in [0, 50, 99] {
        let mut sleeper = stage.actor();
        sleeper.sleep_in(LOCK);
        holders[doomed].kill();
        assert_eq!(sleeper.answer(), "0");
        holders.push(sleeper);
    }
}

/// The kernel wakes only one of those who watch a thread. Here the others would not look by
/// themselves, since each has stopped sleepers keeping watch ahead of it.
#[test]
fn every_set_hears_of_the_death_of_a_holder_that_they_share() {
    let namespace = Namespace::new();
    let mut stage = Stage::on_shim(&namespace, Habitat::Pod);
    let mut holder = stage.actor();
    let mut queue_up = |set| {
        let lock = format!("semop {set}  0 -1 SEM_UNDO");
        holder.run_all(&["semget 0 1", &format!("setval {set} 0 1"), &lock]);
        [(); 6].map(|()| {
            let mut sleeper = stage.actor();
            sleeper.sleep_in(&lock);
            sleeper
        })
    };
    let lines = [0, 1, 2].map(&mut queue_up);
    wait_until("the last in line doze", || lines.iter().all(|line| line[5].is_sound_asleep()));
    lines.iter().flat_map(|line| &line[..5]).for_each(Actor::stop);
    holder.kill();
    for [.., mut last] in lines {
        assert_eq!(last.answer(), "0");
    }
}

#[test]
fn a_holder_whose_own_threads_are_first_in_line_is_watched_by_others() {
    in_each_habitat(|stage| {
        let (mut first, mut pool, mut outsider) = (observer(stage), stage.victim(), stage.actor());
        first.run("setval 0 0 0");
        pool.run("repeat 8 aside 0 -1 SEM_UNDO");
        wait_until("the threads sleep", || first.run("getncnt 0 0") == "8");
        outsider.sleep_in(LOCK);
        wait_until("the outsider dozes", || outsider.is_sound_asleep());
        first.run("semop 0  0 1 0");
        pool.kill();
        assert_eq!(outsider.answer(), "0");
    });
}

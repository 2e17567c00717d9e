//! Every death is noticed, and nobody who lives is taken for dead.
//!
//! A holder takes a lock with `SEM_UNDO`. Whoever gets that lock has taken the holder for dead.

use std::thread;

use shim_tests::{Namespace, skip_unless, wait_until};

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
    lines.iter().flat_map(|line| &line[..5]).for_each(Actor::stop);
    holder.kill();
    for [.., mut last] in lines {
        assert_eq!(last.answer(), "0");
    }
}

/// The sleeper ahead is the next holder, so a hand-off need wake nobody else.
#[test]
fn a_sleeper_watches_the_sleeper_ahead_and_then_the_holder_too() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let mut holder = observer(&mut stage);
    holder.run(LOCK);
    let line = [(); 3].map(|()| {
        let mut sleeper = stage.actor();
        sleeper.sleep_in(LOCK);
        sleeper
    });
    assert!(line.iter().all(|sleeper| sleeper.watched() > 0));
    wait_until("each has looked", || line.each_ref().map(Actor::watched) == [1, 2, 2]);
}

#[test]
fn a_holder_is_watched_although_the_thread_that_took_the_lock_has_ended() {
    let namespace = Namespace::new();
    let mut stage = Stage::new(&namespace);
    let (_observer, mut holder, mut sleeper) = (observer(&mut stage), stage.actor(), stage.actor());
    holder.run("errand 0 -1 SEM_UNDO");
    sleeper.sleep_in(LOCK);
    assert_eq!(sleeper.watched(), 1);
    holder.kill();
    assert_eq!(sleeper.answer(), "0");
}

#[test]
fn a_line_goes_on_when_the_holder_and_all_ahead_are_killed_together() {
    in_each_habitat(|stage| {
        let mut first = observer(stage);
        first.run(LOCK);
        let [doomed @ .., mut last] = [(); 9].map(|()| {
            let mut sleeper = stage.actor();
            sleeper.sleep_in(LOCK);
            sleeper
        });
        first.run(UNLOCK);
        doomed.iter().for_each(Actor::stop);
        drop(doomed);
        assert_eq!(last.answer(), "0");
    });
}

/// Such an observer can open neither a lease nor a file of /proc.
#[test]
fn an_observer_without_files_tells_the_living_from_the_dead() {
    let lives: [&[&str]; 4] =
        [&[LOCK], &["errand 0 -1 SEM_UNDO"], &[LOCK, "retire", "getval 0 0"], &[LOCK, "exec"]];
    for (habitat, blinding) in [(Habitat::Pod, "jail"), (Habitat::Host, "rlimit RLIMIT_NOFILE 3")] {
        // A process whose main thread has ended is never taken for dead without the kernel's word.
        let is_judged = |life: &[&str]| habitat == Habitat::Host || !life.contains(&"retire");
        for life in lives {
            let namespace = Namespace::new();
            let mut stage = Stage::on_shim(&namespace, habitat);
            let (mut observer, mut holder) = (observer(&mut stage), stage.actor());
            observer.run_all(&[LOCK, UNLOCK, blinding]);
            holder.run_all(life);
            assert_eq!(observer.run("getval 0 0"), "0", "{blinding}: {life:?}");
            holder.kill();
            if is_judged(life) {
                assert_eq!(observer.run("getval 0 0"), "1", "{blinding}: {life:?}");
            }
        }
    }
}

#[test]
fn a_container_s_daemon_keeps_its_lock_after_closing_its_descriptors() {
    let namespace = Namespace::new();
    let mut stage = Stage::on_shim(&namespace, Habitat::Pod);
    let (mut on_host, mut holder) = (stage.spawn("fork"), stage.actor());
    on_host.run_all(&["semget 1 1 IPC_CREAT", "setval 0 0 1"]);
    holder.run_all(&[LOCK, "exec BARE", "closeall"]);
    assert_eq!(on_host.run("getval 0 0"), "0");
    holder.kill();
    assert_eq!(on_host.run("getval 0 0"), "1");
}

/// Without pidfds a process is known by its start time, which a time namespace shifts.
#[test]
fn a_holder_in_another_time_namespace_keeps_its_lock_through_an_exec() {
    let namespace = Namespace::new();
    let mut stage = Stage::on_shim(&namespace, Habitat::Pod);
    let [mut observer, mut holder] = [(); 2].map(|()| stage.spawn("fork"));
    observer.run_all(&["semget 1 1 IPC_CREAT", "setval 0 0 1", "deny FAIL SYS_pidfd_open"]);
    holder.run("deny FAIL SYS_pidfd_open");
    skip_unless!(!holder.ask("timeshift").starts_with('E'), "needs time namespaces");
    holder.run_all(&[LOCK, "exec BARE"]);
    assert_eq!(observer.run("getval 0 0"), "0");
    holder.hang_up();
    assert_eq!(observer.run(LOCK), "0");
}

#[test]
fn a_holder_whose_own_threads_are_first_in_line_is_watched_by_others() {
    in_each_habitat(|stage| {
        let (mut first, mut pool, mut outsider) = (observer(stage), stage.victim(), stage.actor());
        first.run("setval 0 0 0");
        pool.run("repeat 8 aside 0 -1 SEM_UNDO");
        wait_until("the threads sleep", || first.run("getncnt 0 0") == "8");
        outsider.sleep_in(LOCK);
        first.run("semop 0  0 1 0");
        pool.kill();
        assert_eq!(outsider.answer(), "0");
    });
}

//! Processes in several PID namespaces share one namespace, as they share one on Linux.

use std::os::unix::{fs::chown, process::CommandExt};
use std::process::Command;
use std::{env, fs, thread};

use shim_tests::{Confine, Namespace, Supervise, is_root, needs, project_path, public_directory};

use crate::rig::{Actor, Habitat, LONGER_THAN_A_LOOK, Stage};

fn on_kernel_and_shim(scene: impl Fn(&mut Stage)) {
    scene(&mut Stage::on_kernel(Habitat::Pod));
    scene(&mut Stage::on_shim(&Namespace::new(), Habitat::Pod));
}

/// Becomes the last user of a queue, a set and a segment, and the segment's creator.
fn leave_fingerprints(actor: &mut Actor) {
    actor.run_all(&["msgget 1 IPC_CREAT", "msgsnd 0 1 8", "msgrcv 0 0 8"]);
    actor.run_all(&["semget 1 1 IPC_CREAT", "semop 0  0 1 SEM_UNDO"]);
    actor.run_all(&["shmget 1 4096 IPC_CREAT", "shmat 0"]);
}

#[test]
fn a_pid_is_itself_at_home_translated_for_ancestors_and_zero_to_the_rest() {
    on_kernel_and_shim(|stage| {
        let [mut pod, mut other_pod] = [(); 2].map(|()| stage.spawn("contain"));
        let [mut home, mut next_door] = [(); 2].map(|()| stage.spawn_from(&mut pod, "contain"));
        let mut below = stage.spawn_from(&mut home, "contain");
        let mut namesakes =
            [&mut other_pod, &mut next_door, &mut below].map(|it| stage.spawn_from(it, "fork"));
        let mut user = stage.spawn_from(&mut home, "fork");
        leave_fingerprints(&mut user);

        let pids = user.pids();
        let mut on_host = stage.spawn("fork");
        let seen = [&mut on_host, &mut pod, &mut home].map(|it| it.run("whodunit"));
        assert_eq!(seen[..], pids);
        assert_eq!(user.run("whodunit"), pids[2]);
        assert_eq!(namesakes.each_mut().map(|it| it.run("whodunit")), ["0"; 3]);
    });
}

#[test]
fn an_ancestor_tells_namesakes_apart() {
    on_kernel_and_shim(|stage| {
        let mut on_host = stage.spawn("fork");
        let mut namesakes = [(); 3].map(|()| stage.actor());
        assert!(namesakes.iter().all(|it| it.pids()[1] == "2"));
        leave_fingerprints(&mut namesakes[1]);
        assert_eq!(on_host.run("whodunit"), namesakes[1].pids()[0]);
        assert_eq!(namesakes.each_mut().map(|it| it.run("whodunit")), ["0", "2", "0"]);
    });
}

/// From a user namespace, the PID namespace of a process outside it cannot be read.
#[test]
fn a_namesake_in_another_user_namespace_is_passed_over() {
    on_kernel_and_shim(|stage| {
        let (stranger, mut ancestor) = (stage.actor(), stage.spawn("fork"));
        ancestor.run("descend CLONE_NEWUSER");
        let mut container = stage.spawn_from(&mut ancestor, "contain");
        let mut user = stage.spawn_from(&mut container, "namesake");
        assert_eq!(user.pids()[1], stranger.pids()[1]);
        leave_fingerprints(&mut user);
        assert_eq!(ancestor.run("whodunit"), user.pids()[0]);
    });
}

/// A forked process learns its PID namespace anew, even if its parent has the pid of the ancestor
/// that last did.
#[test]
fn a_descendant_in_a_nested_container_is_not_taken_for_a_neighbour() {
    on_kernel_and_shim(|stage| {
        let mut container = stage.spawn("contain");
        let mut line = stage.spawn_from(&mut container, "namesake");
        line.run("semget 1 1 IPC_CREAT");
        // Here pid 3 goes to a process that ends.
        drop(stage.spawn_from(&mut container, "fork"));
        let pids = ["descend CLONE_NEWPID", "descend", "descend"].map(|step| line.run(step));
        assert_eq!(pids, ["1", "2", "3"]);
        line.run("semop 0  0 1 SEM_UNDO");
        thread::sleep(LONGER_THAN_A_LOOK);
        assert_eq!(container.run("getval 0 0"), "1");
    });
}

/// The first shell example of the manual. For an ordinary user, bubblewrap nests two user
/// namespaces.
#[test]
fn the_pod_recipe_works() {
    const ORDINARY_USER: u32 = 4321;
    needs!("bwrap", "perl");
    let manual = fs::read_to_string(project_path("docs/containers.md")).unwrap();
    let recipe = manual.split("```sh\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    for user in [None].into_iter().chain(is_root().then_some(Some(ORDINARY_USER))) {
        let (namespace, temporary) = (Namespace::new(), public_directory());
        let tools = namespace.tool().parent().unwrap().display().to_string();
        let mut shell = Command::new("sh");
        if let Some(user) = user {
            chown(&temporary, Some(user), None).unwrap();
            shell.uid(user).gid(user).current_dir("/");
        }
        shell.forbid_kernel_ipc().env("TMPDIR", temporary.path());
        shell.env("PATH", format!("{tools}:{}", env::var("PATH").unwrap()));
        assert_eq!(shell.args(["-ec", recipe]).finish().success(), "hello\n");
    }
}

//! A source of actors in one namespace.
#![allow(unsafe_code)]

use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use shim_tests::{Confine, Namespace, Running, Supervise, is_root, on_kernel, public_directory};
use tempfile::TempDir;

use super::Habitat;
use super::actor::{Actor, PATIENCE, is_readable_within};

static ACTOR: LazyLock<PathBuf> = LazyLock::new(|| super::victim("actor"));

/// Actors are forks of one process that makes no System V call itself. Each is therefore new to the
/// namespace, and costs far less than an exec.
pub struct Stage {
    /// The namespace's directory, unless the actors use the kernel.
    pub path: Option<PathBuf>,
    habitat: Habitat,
    /// How many actors there have been since the stage was cleared.
    entrances: usize,
    /// The first process of each container, which is kept for later scenes.
    containers: Vec<Actor>,
    parent: Actor,
    door: UnixListener,
    running: Running,
    _lobby: TempDir,
}

impl Stage {
    pub fn new(namespace: &Namespace) -> Self {
        Self::at(namespace, &namespace.path())
    }

    /// With the library of `namespace`, but another directory.
    pub fn at(namespace: &Namespace, path: &Path) -> Self {
        Self::in_habitat(namespace, path, Habitat::Host)
    }

    fn in_habitat(namespace: &Namespace, path: &Path, habitat: Habitat) -> Self {
        let mut stage = Self::launch(Some(path), |actor| {
            let mut command = namespace.preload(actor);
            command.env("SYSVSHIM_NAMESPACE", path);
            if habitat.has_containers() {
                // That also makes it root, who may create PID namespaces.
                command.fresh_ipc_namespace();
            }
            command
        });
        stage.habitat = habitat;
        stage
    }

    pub fn on_shim(namespace: &Namespace, habitat: Habitat) -> Self {
        Self::in_habitat(namespace, &namespace.path(), habitat)
    }

    pub fn on_kernel(habitat: Habitat) -> Self {
        let mut stage = Self::launch(None, |actor| on_kernel(actor));
        stage.habitat = habitat;
        stage
    }

    /// `command` makes the command line that runs the program that it is given.
    pub fn launch(path: Option<&Path>, command: impl FnOnce(&Path) -> Command) -> Self {
        let lobby = public_directory();
        let socket = lobby.path().join("door");
        let door = UnixListener::bind(&socket).unwrap();
        fs::set_permissions(&socket, Permissions::from_mode(0o777)).unwrap();
        let running = command(&ACTOR).arg(socket).start();
        let parent = admit(&door, &running);
        Self {
            path: path.map(Path::to_owned),
            habitat: Habitat::Host,
            entrances: 0,
            containers: Vec::new(),
            parent,
            door,
            running,
            _lobby: lobby,
        }
    }

    /// In a pod, each has a container of its own. In a sandbox, every second one is filtered.
    pub fn actor(&mut self) -> Actor {
        if self.entrances % 2 == 1 { self.victim() } else { self.unfiltered() }
    }

    /// An actor that is as hard to see as the habitat makes any.
    pub fn victim(&mut self) -> Actor {
        let mut actor = self.unfiltered();
        let filter = match self.habitat {
            Habitat::Host | Habitat::Pod => return actor,
            Habitat::Sandbox => "deny FAIL SYS_set_robust_list SYS_get_robust_list",
            Habitat::SandboxedPod => {
                "deny TRAP SYS_set_robust_list SYS_get_robust_list SYS_futex_waitv"
            }
        };
        actor.run(filter);
        actor
    }

    fn unfiltered(&mut self) -> Actor {
        let number = self.entrances;
        self.entrances += 1;
        if !self.habitat.has_containers() {
            return self.spawn("fork");
        }
        if number == self.containers.len() {
            let container = self.spawn("contain");
            self.containers.push(container);
        }
        self.containers[number].begin("namesake");
        admit(&self.door, &self.running)
    }

    /// The actor that `command` makes, outside every container and filter.
    pub fn spawn(&mut self, command: &str) -> Actor {
        self.parent.begin(command);
        admit(&self.door, &self.running)
    }

    /// The actor that `parent` makes with `command`.
    pub fn spawn_from(&self, parent: &mut Actor, command: &str) -> Actor {
        parent.begin(command);
        admit(&self.door, &self.running)
    }

    /// An actor that starts life as `uid`, and is also a member of `group`.
    pub fn user(&mut self, uid: u32, group: u32) -> Actor {
        self.spawn(&format!("login {uid} {group}"))
    }

    /// All that the actors have written to standard error.
    pub fn complaints(&self) -> String {
        self.running.stderr()
    }

    /// Asserts that the actors have said one thing: the namespace, the cause and the remedy.
    #[track_caller]
    pub fn assert_explained(&self, cause: &str, remedy: &str) {
        let said = self.complaints();
        let name = self.path.as_ref().map_or("", |path| path.to_str().unwrap());
        assert!(said.starts_with(&format!("sysvshim: namespace {name}")), "{said}");
        assert!(said.contains(cause) && said.contains(remedy), "{said}");
        assert_eq!(said.matches(char::is_control).collect::<String>(), "\n", "{said}");
    }

    /// The way to what the actors, who may have mounts of their own, see at `path`.
    pub fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        format!("/proc/{}/root{}", self.parent.pid, path.as_ref().display()).into()
    }

    /// Deletes the namespace, so that the next actor makes a new one.
    pub fn clear(&mut self) {
        self.entrances = 0;
        if let Some(path) = self.path.as_ref().filter(|path| path.exists()) {
            fs::remove_dir_all(path).unwrap();
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if thread::panicking() {
            let place = if self.path.is_some() { "shim" } else { "kernel" };
            eprint!("on the {place}, in the habitat {:?}\n{}", self.habitat, self.complaints());
        }
    }
}

/// Runs `scene` on a fresh stage in each habitat.
pub fn in_each_habitat(scene: impl Fn(&mut Stage)) {
    for habitat in Habitat::ALL {
        let namespace = Namespace::new();
        scene(&mut Stage::on_shim(&namespace, habitat));
        super::assert_sound(&namespace.path());
    }
}

/// The kernel goes first, and so checks what the scene expects.
pub fn on_kernel_and_in_each_habitat(scene: impl Fn(&mut Stage)) {
    scene(&mut Stage::on_kernel(Habitat::Pod));
    in_each_habitat(scene);
}

/// `unshare` with these options, as root or as the root of a user namespace.
pub fn unshared(namespace: &Namespace, options: &[&str]) -> Command {
    let mut command = namespace.preload("unshare");
    command.args((!is_root()).then_some("--map-root-user")).args(options);
    command
}

/// `program` with an empty 8 MB file system of its own on /dev/shm.
pub fn with_tmpfs(namespace: &Namespace, program: &Path) -> Command {
    let script = r#"mount -t tmpfs -o size=8m tmpfs /dev/shm && exec "$0" "$@""#;
    let mut command = unshared(namespace, &["--mount", "sh", "-c", script]);
    command.arg(program);
    command
}

fn admit(door: &UnixListener, running: &Running) -> Actor {
    assert!(is_readable_within(door.as_fd(), PATIENCE), "no actor came: {}", running.stderr());
    Actor::at_the_end_of(door.accept().unwrap().0)
}

/// Does the jobs on `stages` threads, each with a stage of its own, and returns the results in no
/// particular order. Code has the same addresses on every stage.
pub fn on_many_stages<Job: Sync, Output: Send>(
    namespace: &Namespace,
    habitat: Habitat,
    stages: usize,
    jobs: &[Job],
    work: impl Fn(&mut Stage, &Job) -> Output + Sync,
) -> Vec<Output> {
    let next = AtomicUsize::new(0);
    let worker = |number: usize| {
        keep_to_one_processor();
        // SAFETY: it takes no pointer, and affects only programs that this thread starts.
        assert_ne!(unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) }, -1);
        let path = namespace.path().with_file_name(format!("{number:03}"));
        let mut stage = Stage::in_habitat(namespace, &path, habitat);
        let _abandon = AbandonOnPanic(&next, jobs.len());
        let mine = std::iter::from_fn(|| jobs.get(next.fetch_add(1, Relaxed)));
        mine.map(|job| work(&mut stage, job)).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let start = |number| scope.spawn(move || worker(number));
        let threads: Vec<_> = (0..stages.min(jobs.len())).map(start).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a stage failed")).collect()
    })
}

struct AbandonOnPanic<'a>(&'a AtomicUsize, usize);

impl Drop for AbandonOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.store(self.1, Relaxed);
        }
    }
}

/// A single step is three times cheaper when tracer and tracee share a processor.
fn keep_to_one_processor() {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let allowed = sched_getaffinity(None).unwrap();
    let mut processors = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor));
    let mut one = CpuSet::new();
    one.set(processors.nth(TURN.fetch_add(1, Relaxed) % allowed.count() as usize).unwrap());
    sched_setaffinity(None, &one).unwrap();
}

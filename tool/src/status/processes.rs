//! A namespace's processes as the viewer knows them, whatever container they are in.
//!
//! An operator may kill what is named here, so a process is named only if it surely is the one.
//! Root looks with its own rights, since a namespace's owner may not see all that it shares with.

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;
use std::fs;

use sysvshim_core::admin::HeldLock;
use sysvshim_core::store::unshared::space_behind;
use sysvshim_core::sys::process::{self, Birth, Pid, PidSpace};
use sysvshim_core::sys::time;

/// For each number that processes have in their own PID namespaces, those processes.
type Namesakes = HashMap<i32, Vec<Seen>>;

struct Seen {
    /// Its number in the viewer's PID namespace.
    number: i32,
    /// Its own PID namespace, which is unknown for another user's process.
    space: PidSpace,
}

pub struct Processes {
    own: PidSpace,
    is_proc_ours: bool,
    all: LazyCell<Namesakes>,
    /// A large set names the same few processes thousands of times.
    commands: RefCell<HashMap<i32, Option<String>>>,
    starts: RefCell<HashMap<i32, Option<i64>>>,
}

impl Processes {
    pub fn new() -> Self {
        let is_proc_ours = process::is_proc_ours();
        let all = LazyCell::new(if is_proc_ours { read_all } else { HashMap::new } as fn() -> _);
        Self {
            own: Pid::own().space,
            is_proc_ours,
            all,
            commands: RefCell::default(),
            starts: RefCell::default(),
        }
    }

    /// `None` if the process is out of sight, or cannot be told from another.
    pub fn number(&self, pid: Pid) -> Option<i32> {
        // A viewer that cannot tell PID namespaces apart takes them for one.
        if pid.space == self.own {
            return Some(pid.number);
        }
        let namesakes = self.all.get(&pid.number)?;
        let exact = namesakes.iter().find(|it| it.space.is(pid.space));
        let mut possible = namesakes.iter().filter(|it| !it.space.differs_from(pid.space));
        exact.or(possible.next().filter(|_| possible.next().is_none())).map(|it| it.number)
    }

    pub fn command(&self, pid: Pid) -> Option<String> {
        let number = self.number(pid).filter(|_| self.is_proc_ours)?;
        let read = || {
            let line = fs::read(format!("/proc/{number}/comm")).ok()?;
            Some(String::from_utf8_lossy(line.strip_suffix(b"\n")?).into_owned())
        };
        self.commands.borrow_mut().entry(number).or_insert_with(read).clone()
    }

    /// Whether a process that had `pid` at the time `then` is known to have ended. Its number may
    /// have gone to another, which has then started later.
    pub fn has_ended(&self, pid: Pid, then: i64) -> bool {
        /// Linux's `USER_HZ`.
        const TICKS_A_SECOND: u64 = 100;
        let Some(number) = self.number(pid) else { return false };
        let start = || {
            let start = time::boot_time() + Birth::of(number).tick / TICKS_A_SECOND;
            (!process::is_gone(number)).then_some(start as i64)
        };
        // The object's time comes from a coarse clock, and can be just short of a new second.
        self.starts.borrow_mut().entry(number).or_insert_with(start).is_none_or(|it| it > then + 1)
    }

    pub fn is_stopped(&self, lock: &HeldLock) -> bool {
        lock.stopped.or_else(|| process::is_stopped(self.number(lock.pid)?)) == Some(true)
    }
}

fn read_all() -> Namesakes {
    let (own, mut all) = (Pid::own().space, Namesakes::new());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for number in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let (innermost, space) = match numbers_of(number)[..] {
            [] => continue,
            [only] => (only, own),
            [.., last] => (last, PidSpace(space_behind(format!("/proc/{number}/ns/pid")) as u32)),
        };
        all.entry(innermost).or_default().push(Seen { number, space });
    }
    all
}

/// From the viewer's PID namespace down to the process's own.
fn numbers_of(number: i32) -> Vec<i32> {
    let status = fs::read(format!("/proc/{number}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix("NStgid:")).unwrap_or_default();
    line.split_whitespace().flat_map(str::parse).collect()
}

//! A snapshot with its processes named. These fields are the JSON that `status` promises.

use std::fs;
use std::path::Path;

use serde::Serialize;
use sysvshim_core::admin::{self, Snapshot};

#[derive(Serialize)]
pub struct View {
    pub directory: String,
    pub format: u32,
    pub extended: bool,
    pub bytes: u64,
    pub queues: Vec<Queue>,
    pub sets: Vec<Set>,
    pub segments: Vec<Segment>,
    pub locks: Vec<Lock>,
}

#[derive(Serialize)]
pub struct Object {
    pub id: i32,
    pub key: i32,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

#[derive(Serialize)]
pub struct Queue {
    #[serde(flatten)]
    pub object: Object,
    pub messages: u64,
    pub bytes: u64,
    pub limit: u64,
    pub sleepers: Vec<Sleeper>,
}

#[derive(Serialize)]
pub struct Set {
    #[serde(flatten)]
    pub object: Object,
    pub values: Vec<u16>,
    pub sleepers: Vec<Sleeper>,
    pub adjustments: Vec<Adjustment>,
}

#[derive(Serialize)]
pub struct Segment {
    #[serde(flatten)]
    pub object: Object,
    pub size: u64,
    pub resident: u64,
    pub removed: bool,
    pub attached: Vec<Process>,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: i32,
    /// `None` if /proc does not show the process.
    pub command: Option<String>,
}

#[derive(Serialize)]
pub struct Sleeper {
    #[serde(flatten)]
    pub process: Process,
    #[serde(flatten)]
    pub wish: Wish,
}

#[derive(Serialize)]
#[serde(tag = "waits_for", rename_all = "lowercase")]
pub enum Wish {
    Message { r#type: i64, except: bool },
    Room { size: u64 },
    Increase { semaphore: u16 },
    Zero { semaphore: u16 },
}

#[derive(Serialize)]
pub struct Adjustment {
    #[serde(flatten)]
    pub process: Process,
    pub semaphore: u16,
    pub amount: i16,
}

#[derive(Serialize)]
pub struct Lock {
    #[serde(flatten)]
    pub process: Process,
    pub stopped: bool,
    pub guards: String,
}

impl View {
    pub fn of(directory: &Path, snapshot: Snapshot) -> Self {
        Self {
            directory: directory.to_string_lossy().into_owned(),
            format: snapshot.format,
            extended: snapshot.extended,
            bytes: footprint(&snapshot),
            queues: each(snapshot.queues),
            sets: each(snapshot.sets),
            segments: each(snapshot.segments),
            locks: each(snapshot.locks),
        }
    }
}

/// The memory that the tables, the messages and the segments take together.
pub fn footprint(snapshot: &Snapshot) -> u64 {
    snapshot.bytes + snapshot.segments.iter().map(|segment| segment.resident).sum::<u64>()
}

fn each<T: From<U>, U>(items: Vec<U>) -> Vec<T> {
    items.into_iter().map(T::from).collect()
}

impl From<admin::Object> for Object {
    fn from(admin::Object { id, key, uid, gid, mode }: admin::Object) -> Self {
        Self { id, key, uid, gid, mode }
    }
}

impl From<admin::Queue> for Queue {
    fn from(admin::Queue { object, messages, bytes, limit, sleepers }: admin::Queue) -> Self {
        Self { object: object.into(), messages, bytes, limit, sleepers: each(sleepers) }
    }
}

impl From<admin::Set> for Set {
    fn from(admin::Set { object, values, sleepers, adjustments }: admin::Set) -> Self {
        let (sleepers, adjustments) = (each(sleepers), each(adjustments));
        Self { object: object.into(), values, sleepers, adjustments }
    }
}

impl From<admin::Segment> for Segment {
    fn from(admin::Segment { object, size, resident, removed, attached }: admin::Segment) -> Self {
        Self { object: object.into(), size, resident, removed, attached: each(attached) }
    }
}

impl From<i32> for Process {
    fn from(pid: i32) -> Self {
        let line = fs::read(format!("/proc/{pid}/comm")).ok();
        let name = line.as_deref().and_then(|line| line.strip_suffix(b"\n"));
        Self { pid, command: name.map(|name| String::from_utf8_lossy(name).into_owned()) }
    }
}

impl From<admin::Sleeper> for Sleeper {
    fn from(admin::Sleeper { pid, wish }: admin::Sleeper) -> Self {
        let wish = match wish {
            admin::Wish::Receive { kind, except } => Wish::Message { r#type: kind, except },
            admin::Wish::Send { size } => Wish::Room { size },
            admin::Wish::Decrease { semaphore } => Wish::Increase { semaphore },
            admin::Wish::Zero { semaphore } => Wish::Zero { semaphore },
        };
        Self { process: pid.into(), wish }
    }
}

impl From<admin::Adjustment> for Adjustment {
    fn from(admin::Adjustment { pid, semaphore, amount }: admin::Adjustment) -> Self {
        Self { process: pid.into(), semaphore, amount }
    }
}

impl From<admin::HeldLock> for Lock {
    fn from(admin::HeldLock { pid, stopped, guards }: admin::HeldLock) -> Self {
        Self { process: pid.into(), stopped, guards }
    }
}

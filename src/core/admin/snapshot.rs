//! Looking inside a namespace without a lock, a thread slot or a single write.
//!
//! Programs go on meanwhile, so the figures of a busy object may be from different moments, and a
//! list that changes under the reader is cut short.

use super::{Options, Result, cause};
use crate::namespace::location::Absence;
use crate::namespace::{FORMAT, GRANULE, Namespace, RawLock, Sleepers, View, Waiting, find};
use crate::registry::{self, Id, Identity, Registry};
use crate::root::root;
use crate::sys::abi::SHM_DEST;
use crate::sys::process;
use crate::{LAYOUT, msg, sem, shm};
use rustix::mm::MapFlags;
use std::path::Path;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub format: u32,
    pub extended: bool,
    /// The storage that the state file takes. Segments come on top.
    pub bytes: u64,
    pub queues: Vec<Queue>,
    pub sets: Vec<Set>,
    pub segments: Vec<Segment>,
    pub locks: Vec<HeldLock>,
}

impl Snapshot {
    /// The memory that the tables, the messages and the segments take together.
    pub fn footprint(&self) -> u64 {
        self.bytes + self.segments.iter().map(|segment| segment.resident).sum::<u64>()
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub id: i32,
    pub key: i32,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub object: Object,
    pub messages: u64,
    pub bytes: u64,
    pub limit: u64,
    pub sleepers: Vec<Sleeper>,
}

#[derive(Clone, Debug)]
pub struct Set {
    pub object: Object,
    pub values: Vec<u16>,
    pub sleepers: Vec<Sleeper>,
    pub adjustments: Vec<Adjustment>,
}

#[derive(Clone, Debug)]
pub struct Adjustment {
    pub pid: i32,
    pub semaphore: u16,
    pub amount: i16,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub object: Object,
    pub size: u64,
    pub resident: u64,
    pub removed: bool,
    /// One pid for each attachment.
    pub attached: Vec<i32>,
}

#[derive(Clone, Debug)]
pub struct Sleeper {
    pub pid: i32,
    pub wish: Wish,
}

#[derive(Clone, Debug)]
pub enum Wish {
    Receive { kind: i64, except: bool },
    Send { size: u64 },
    Decrease { semaphore: u16 },
    Zero { semaphore: u16 },
}

#[derive(Clone, Debug)]
pub struct HeldLock {
    pub pid: i32,
    pub stopped: bool,
    pub guards: String,
}

pub fn snapshot(directory: &Path, options: &Options) -> Result<Snapshot> {
    options.with(directory, |request| {
        let found = find(request, LAYOUT, Absence::Refuse)?;
        let namespace = Namespace::map(&found, request, LAYOUT, MapFlags::SHARED)?;
        let view = &View::new(&namespace);
        let (root, attachments) = (root(view), attachments(view));
        let length = view.header().heap.peek().end() as u64 * GRANULE as u64;
        let take = || {
            Ok(Snapshot {
                format: FORMAT,
                extended: view.header().label.is_extended.get(),
                bytes: rustix::fs::fstat(&found.state)
                    .map_or(length, |status| status.st_blocks as u64 * 512),
                queues: all(view, &root.queues, |it, object| queue(view, it, object))?,
                sets: all(view, &root.sets, |it, object| set(view, it, object))?,
                segments: all(view, &root.segments, |it, object| {
                    segment(view, it, object, &attachments)
                })?,
                locks: locks(view)?,
            })
        };
        take().map_err(cause)
    })
}

fn all<T: registry::Object, R>(
    view: &View,
    registry: &Registry<T>,
    describe: impl Fn(&T, Object) -> R,
) -> crate::Result<Vec<R>> {
    registry
        .iter(view)
        .map(|found| found.map(|(it, id)| describe(it, object(view, it.identity(), id))))
        .collect()
}

fn object(view: &View, identity: &Identity, id: Id) -> Object {
    let it = identity.describe(view);
    Object { id: id.0, key: it.key, uid: it.uid, gid: it.gid, mode: it.mode & 0o777 }
}

fn sleepers(view: &View, list: &Sleepers, wish: impl Fn(&Waiting) -> Option<Wish>) -> Vec<Sleeper> {
    let waiting = list.peek(view).map_while(crate::Result::ok);
    waiting
        .filter_map(|sleeper| Some(Sleeper { pid: sleeper.pid(), wish: wish(&sleeper)? }))
        .collect()
}

fn queue(view: &View, queue: &msg::Queue, object: Object) -> Queue {
    let mut waiting = sleepers(view, &queue.tail.peek().receivers, |receiver| {
        msg::ReceiveRequest::from_words(receiver.words)
            .ok()
            .map(|wish| Wish::Receive { kind: wish.kind, except: wish.except })
    });
    waiting.extend(sleepers(view, &queue.head.peek().senders, |sender| {
        Some(Wish::Send { size: sender.words.first()?.get() })
    }));
    let contents = queue.contents();
    Queue {
        object,
        messages: contents.messages.into(),
        bytes: contents.bytes.into(),
        limit: queue.common.limit.get(),
        sleepers: waiting,
    }
}

/// The adjustments of the dead are shown applied, as the next call would find them.
fn set(view: &View, set: &sem::Set, object: Object) -> Set {
    let body = set.body.peek();
    let mut values: Vec<_> =
        body.semaphores(view).unwrap_or_default().iter().map(|it| it.value.get() as u16).collect();
    let mut adjustments = Vec::new();
    for it in
        view.walk(&body.adjustments, sem::Adjustment::next_in_set).map_while(crate::Result::ok)
    {
        let (semaphore, amount) = (it.number.get() as u16, it.amount.get() as i16);
        if amount != 0 && it.owner.seems_alive(view) {
            adjustments.push(Adjustment { pid: it.owner.pid(), semaphore, amount });
        } else if let Some(value) = values.get_mut(usize::from(semaphore)) {
            *value = (*value as i16).saturating_add(amount).max(0) as u16;
        }
    }
    adjustments.sort_by_key(|it| (it.semaphore, it.pid));
    let sleepers = sleepers(view, &body.sleepers, |sleeper| {
        let obstacle = sem::operations(sleeper).nth(sleeper.entry.obstacle.get() as usize)?;
        let semaphore = obstacle.num;
        Some(if obstacle.op == 0 { Wish::Zero { semaphore } } else { Wish::Decrease { semaphore } })
    });
    Set { object, values, sleepers, adjustments }
}

/// The segment's position and the pid of every attachment of a living address space, sorted.
fn attachments(view: &View) -> Vec<(usize, i32)> {
    let spaces = view.walk(&root(view).shm.spaces, shm::Space::next).map_while(crate::Result::ok);
    let mut all = Vec::new();
    for space in spaces.filter(|space| space.seems_alive(view)) {
        let attachments =
            view.walk(&space.attachments, shm::Attachment::next).map_while(crate::Result::ok);
        all.extend(attachments.filter_map(|it| Some((it.segment.get()?.bytes(), space.pid.get()))));
    }
    all.sort_unstable();
    all
}

fn segment(
    view: &View,
    segment: &shm::Segment,
    object: Object,
    attachments: &[(usize, i32)],
) -> Segment {
    let position = view.position(segment);
    let own = attachments[attachments.partition_point(|&(at, _)| at < position)..]
        .iter()
        .take_while(|&&(at, _)| at == position);
    Segment {
        object,
        size: segment.size.get(),
        resident: segment.resident(view),
        removed: segment.identity.mode.get() & SHM_DEST != 0,
        attached: own.map(|&(_, pid)| pid).collect(),
    }
}

fn locks(view: &View) -> crate::Result<Vec<HeldLock>> {
    let (root, mut held) = (root(view), Vec::new());
    let mut look = |lock: &RawLock, guards: std::fmt::Arguments| {
        if let Ok(Some(thread)) = lock.holder().living(view) {
            let stopped = process::is_stopped(thread.tid.get());
            held.push(HeldLock {
                pid: thread.process.pid.get(),
                stopped,
                guards: guards.to_string(),
            });
        }
    };
    look(&view.header().heap.raw, format_args!("the allocator"));
    look(&root.settings.raw, format_args!("the settings"));
    look(root.queues.raw_lock(), format_args!("the table of queues"));
    look(root.sets.raw_lock(), format_args!("the table of sets"));
    look(root.segments.raw_lock(), format_args!("all segments"));
    for found in root.queues.iter(view) {
        let (queue, Id(id)) = found?;
        look(&queue.tail.raw, format_args!("sending on queue {id}"));
        look(&queue.head.raw, format_args!("receiving on queue {id}"));
    }
    for found in root.sets.iter(view) {
        let (set, Id(id)) = found?;
        look(&set.body.raw, format_args!("set {id}"));
    }
    Ok(held)
}

//! Looking inside a namespace without a lock or a thread slot.
//!
//! Programs go on meanwhile, so the figures of a busy object may be from different moments, and a
//! list that changes under the reader is cut short.

use super::{Options, Result, cause};
use crate::memory::View;
use crate::namespace::{FORMAT, Label, Namespace, find};
use crate::proc::Drafts;
use crate::process::{Liveness, Observer, Scope, Tick};
use crate::registry::{self, Id, Limit, Object as _};
use crate::store::{Absence, Cause};
use crate::sys::process::{Pid, ThreadState};
use crate::sys::time;
use crate::transaction::{Heap, RawLock};
use crate::wait::{WaitQueue, Waiter};
use crate::{Attempt, LAYOUT, migration, msg, sem, shm};
use std::path::Path;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub format: u32,
    pub extended: bool,
    /// The storage that the state file takes. Segments come on top.
    pub bytes: u64,
    /// Each limit under Linux's name for it.
    pub limits: Vec<(&'static str, i128)>,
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
    /// How many messages have been sent and received so far. Both counts wrap.
    pub traffic: [u32; 2],
    pub sleepers: Vec<Sleeper>,
}

#[derive(Clone, Debug)]
pub struct Set {
    pub object: Object,
    pub values: Vec<u16>,
    /// The process that last changed each semaphore, as `GETPID` gives it.
    pub changers: Vec<Pid>,
    /// The time of the set's last operation or change, in seconds since 1970.
    pub last_used: i64,
    pub sleepers: Vec<Sleeper>,
    pub adjustments: Vec<Adjustment>,
}

#[derive(Clone, Debug)]
pub struct Adjustment {
    pub pid: Pid,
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
    pub attached: Vec<Pid>,
}

#[derive(Clone, Debug)]
pub struct Sleeper {
    pub pid: Pid,
    pub wish: Wish,
    pub waited: Duration,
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
    pub pid: Pid,
    /// Known only for a process in the viewer's PID namespace.
    pub stopped: Option<bool>,
    pub guards: String,
}

pub fn snapshot(directory: &Path, options: &Options) -> Result<Snapshot> {
    options.look(directory, |request| {
        let found = find(request, LAYOUT, Absence::Refuse)?;
        let (namespace, format) = match Namespace::map(&found, request, LAYOUT) {
            Err(Cause::OlderFormat) => migration::preview(&found)?,
            // Asking who is alive can note an answer, which must stay in this process.
            mapped => (mapped?.copy(&found)?, FORMAT),
        };
        let view = namespace.view();
        let observer = Observer { view, space: Pid::own().space };
        let reader = Reader { view, observer };
        let take = || {
            Ok(Snapshot {
                format,
                extended: Label::of(view).is_extended.load(),
                bytes: found.status.footprint,
                limits: limits(view),
                queues: reader.all(|it, object| reader.queue(it, object))?,
                sets: reader.all(|it, object| reader.set(it, object))?,
                segments: reader.all(|it, object| reader.segment(it, object))?,
                locks: reader.locks()?,
            })
        };
        take().map_err(cause)
    })
}

fn limits(view: View) -> Vec<(&'static str, i128)> {
    let signed = |name, limit: Limit| (name, limit.get(view).into());
    let unsigned = |name, limit: Limit| (name, (limit.get(view) as u64).into());
    vec![
        signed("msgmax", Limit::MsgMax),
        signed("msgmnb", Limit::MsgMnb),
        signed("msgmni", Limit::MsgMni),
        signed("semmsl", Limit::SemMsl),
        signed("semmns", Limit::SemMns),
        signed("semopm", Limit::SemOpm),
        signed("semmni", Limit::SemMni),
        unsigned("shmmax", Limit::ShmMax),
        unsigned("shmall", Limit::ShmAll),
        signed("shmmni", Limit::ShmMni),
        signed("shm_rmid_forced", Limit::ShmRmidForced),
    ]
}

struct Reader<'n> {
    view: View<'n>,
    observer: Observer<'n>,
}

impl<'n> Reader<'n> {
    fn all<T: registry::Object, R>(&self, describe: impl Fn(&T, Object) -> R) -> Attempt<Vec<R>> {
        let describe = |(it, Id(id)): (&T, Id)| {
            let header = it.header().describe(self.view);
            let (key, uid, gid, mode) = (header.key, header.uid, header.gid, header.mode & 0o777);
            describe(it, Object { id, key, uid, gid, mode })
        };
        T::registry(self.view).iter(self.view).map(|found| found.map(describe)).collect()
    }

    fn sleepers(&self, list: &WaitQueue, wish: impl Fn(&Waiter) -> Option<Wish>) -> Vec<Sleeper> {
        self.describe(list.waiters(self.view).map_while(Attempt::ok), wish)
    }

    fn describe(
        &self,
        waiters: impl IntoIterator<Item = Waiter<'n>>,
        wish: impl Fn(&Waiter) -> Option<Wish>,
    ) -> Vec<Sleeper> {
        let living =
            waiters.into_iter().filter(|sleeper| sleeper.is_alive(self.observer) == Ok(true));
        living
            .filter_map(|it| {
                let waited =
                    Duration::from_nanos(time::coarse().saturating_sub(it.entry.since.get()));
                Some(Sleeper { pid: it.process(self.view).ok()?.pid(), wish: wish(&it)?, waited })
            })
            .collect()
    }

    fn queue(&self, queue: &msg::Queue, object: Object) -> Queue {
        let mut sleepers = self.sleepers(&queue.tail.unlocked().receivers, |receiver| {
            let request = msg::ReceiveRequest::from_words(receiver.words).ok()?;
            Some(Wish::Receive { kind: request.kind, except: request.except != 0 })
        });
        sleepers.extend(self.sleepers(&queue.head.unlocked().senders, |sender| {
            Some(Wish::Send { size: sender.words.first()?.get() })
        }));
        let (contents, limit) = (queue.contents(), queue.common.limit.get());
        Queue {
            object,
            messages: contents.messages.into(),
            bytes: contents.bytes.into(),
            limit,
            traffic: queue.traffic(),
            sleepers,
        }
    }

    /// The adjustments of the dead are shown applied, as the next call would find them.
    fn set(&self, set: &sem::Set, object: Object) -> Set {
        let (view, body) = (self.view, set.body.unlocked());
        let semaphores = body.semaphores(view).unwrap_or_default();
        let mut values: Vec<_> = semaphores.iter().map(|it| it.value.get() as u16).collect();
        let mut changers: Vec<_> = semaphores.iter().map(|it| it.pid.get()).collect();
        let mut adjustments = Vec::new();
        for activity in body.activities(view).map_while(Attempt::ok) {
            let semaphore = activity.number.get() as u16;
            for adjustment in activity.adjustments.all(view).unwrap_or_default().iter().rev() {
                let (share, pid) = (adjustment.share.get(), adjustment.pid.get());
                if self.observer.liveness(share.owner, Scope::Process, Tick::now())
                    != Ok(Liveness::Dead)
                {
                    adjustments.push(Adjustment { pid, semaphore, amount: share.amount });
                } else if let Some(value) = values.get_mut(usize::from(semaphore)) {
                    *value = (*value as i16).saturating_add(share.amount).max(0) as u16;
                    changers[usize::from(semaphore)] = pid;
                }
            }
        }
        adjustments.sort_by_key(|it| (it.semaphore, it.pid.number));
        let wish = |sleeper: &Waiter| {
            let (semaphore, change) = sem::blocking_operation(sleeper)?;
            Some(if change == 0 { Wish::Zero { semaphore } } else { Wish::Decrease { semaphore } })
        };
        let mut waiters: Vec<_> = (body.queues(view).map_while(Attempt::ok))
            .flat_map(|list| list.waiters(view).map_while(Attempt::ok))
            .collect();
        waiters.sort_by_key(|sleeper| sleeper.entry.since.get());
        let last_used = body.operated.get().max(set.header.changed.get());
        Set {
            object,
            values,
            changers,
            last_used,
            sleepers: self.describe(waiters, wish),
            adjustments,
        }
    }

    fn segment(&self, segment: &shm::Segment, object: Object) -> Segment {
        let mut attached: Vec<_> = segment.attachers(self.observer).collect();
        attached.sort_unstable_by_key(|it| it.number);
        let (size, resident) = (segment.size.get(), segment.resident(self.view));
        Segment { object, size, resident, removed: segment.is_removed(), attached }
    }

    fn locks(&self) -> Attempt<Vec<HeldLock>> {
        let (view, mut held) = (self.view, Vec::new());
        let mut look = |lock: &RawLock, guards: std::fmt::Arguments| {
            if let Ok(Some(slot)) = self.observer.running(lock.holder(), Tick::now())
                && let Ok(process) = view.process(slot.process())
            {
                held.push(HeldLock {
                    pid: process.pid(),
                    stopped: self.observer.thread_state(slot).map(|it| it == ThreadState::Stopped),
                    guards: guards.to_string(),
                });
            }
        };
        let (queues, sets) = (msg::Queue::registry(view), sem::Set::registry(view));
        look(&Heap::of(view).raw, format_args!("the allocator"));
        look(&Drafts::of(view).raw, format_args!("the settings"));
        look(queues.raw_lock(), format_args!("the table of queues"));
        look(sets.raw_lock(), format_args!("the table of sets"));
        look(shm::Segment::registry(view).raw_lock(), format_args!("the table of segments"));
        for found in queues.iter(view) {
            let (queue, Id(id)) = found?;
            look(&queue.tail.raw, format_args!("sending on queue {id}"));
            look(&queue.head.raw, format_args!("receiving on queue {id}"));
        }
        for found in sets.iter(view) {
            let (set, Id(id)) = found?;
            look(&set.body.raw, format_args!("set {id}"));
        }
        for found in shm::Segment::registry(view).iter(view) {
            let (segment, Id(id)) = found?;
            look(segment.raw_lock(), format_args!("segment {id}"));
        }
        Ok(held)
    }
}

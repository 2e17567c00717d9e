//! A namespace as tables: one for each kind of object, and one of what each process is doing.

use std::path::Path;

use sysvshim_core::admin::{Object, Queue, Segment, Set, Snapshot, Wish};

use super::processes::Processes;
use crate::output::{count, escape, size, table};

const VALUES_SHOWN: usize = 12;

pub fn render(directory: &Path, snapshot: &Snapshot, processes: &Processes) -> String {
    let summary = format!(
        "{}: {}, {}, {}; {} of memory; {}-bit indexes\n",
        escape(directory),
        count(snapshot.queues.len() as u64, "queue"),
        count(snapshot.sets.len() as u64, "semaphore set"),
        count(snapshot.segments.len() as u64, "segment"),
        size(snapshot.footprint()),
        if snapshot.extended { 24 } else { 15 },
    );
    let mut parts = vec![
        summary,
        table("QUEUE\tKEY\tOWNER\tMODE\tMESSAGES\tBYTES\tLIMIT", snapshot.queues.iter().map(queue)),
        table("SET\tKEY\tOWNER\tMODE\tVALUES", snapshot.sets.iter().map(set)),
        table(
            "SEGMENT\tKEY\tOWNER\tMODE\tSIZE\tRESIDENT\tATTACHED",
            snapshot.segments.iter().map(segment),
        ),
        table("PID\tCOMMAND\tACTIVITY", activities(snapshot, processes)),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn object(Object { id, key, uid, gid, mode }: &Object) -> String {
    format!("{id}\t{key:#010x}\t{uid}:{gid}\t{:03o}", mode & 0o777)
}

fn queue(queue: &Queue) -> String {
    format!("{}\t{}\t{}\t{}", object(&queue.object), queue.messages, queue.bytes, queue.limit)
}

fn set(set: &Set) -> String {
    let mut values: Vec<_> = set.values.iter().take(VALUES_SHOWN).map(u16::to_string).collect();
    if set.values.len() > VALUES_SHOWN {
        values.push(format!("... ({} in all)", set.values.len()));
    }
    format!("{}\t{}", object(&set.object), values.join(" "))
}

fn segment(segment: &Segment) -> String {
    format!(
        "{}\t{}\t{}\t{}{}",
        object(&segment.object),
        size(segment.size),
        size(segment.resident),
        segment.attached.len(),
        if segment.removed { " (removed)" } else { "" }
    )
}

fn activities(snapshot: &Snapshot, processes: &Processes) -> Vec<String> {
    let mut all = Vec::new();
    // A running process holds a lock for nanoseconds, which is no news.
    for lock in snapshot.locks.iter().filter(|lock| processes.is_stopped(lock)) {
        let doing = format!("is STOPPED holding the lock on {}", escape(&lock.guards));
        all.push((lock.pid, doing + "; continue or kill it"));
    }
    for Queue { object, sleepers, .. } in &snapshot.queues {
        all.extend(sleepers.iter().map(|it| (it.pid, waiting(&it.wish, object.id))));
    }
    for Set { object: Object { id, .. }, sleepers, adjustments, .. } in &snapshot.sets {
        all.extend(sleepers.iter().map(|it| (it.pid, waiting(&it.wish, *id))));
        all.extend(adjustments.iter().map(|it| {
            let (amount, semaphore) = (it.amount, it.semaphore);
            (it.pid, format!("holds an undo of {amount:+} on semaphore {semaphore} of set {id}"))
        }));
    }
    for Segment { object, attached, .. } in &snapshot.segments {
        all.extend(
            attached.iter().map(|&pid| (pid, format!("is attached to segment {}", object.id))),
        );
    }
    all.sort_by_cached_key(|&(pid, _)| processes.number(pid));
    let row = |(pid, doing)| {
        let number = processes.number(pid).map_or("?".to_owned(), |it| it.to_string());
        format!("{number}\t{}\t{doing}", escape(processes.command(pid).as_deref().unwrap_or("?")))
    };
    all.into_iter().map(row).collect()
}

fn waiting(wish: &Wish, id: i32) -> String {
    match *wish {
        Wish::Receive { kind, except } => {
            let message = match kind {
                0 => "any message".to_owned(),
                ..0 => format!("a message of type {} or lower", kind.unsigned_abs()),
                _ if except => format!("a message of any type but {kind}"),
                _ => format!("a message of type {kind}"),
            };
            format!("waits for {message} on queue {id}")
        }
        Wish::Send { size } => format!("waits to send {} to queue {id}", count(size, "byte")),
        Wish::Decrease { semaphore } => {
            format!("waits for semaphore {semaphore} of set {id} to rise")
        }
        Wish::Zero { semaphore } => {
            format!("waits for semaphore {semaphore} of set {id} to be zero")
        }
    }
}

//! A namespace as tables: one for each kind of object, and one of what each process is doing.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use sysvshim_core::admin::{Object, Queue, Segment, Set, Sleeper, Snapshot, Wish};
use sysvshim_core::sys::process::Pid;

use super::processes::Processes;
use super::traffic::Traffic;
use crate::output::{count, escape, number, size, table};

const VALUES_SHOWN: usize = 12;

pub fn render(
    directory: &Path,
    snapshot: &Snapshot,
    processes: &Processes,
    traffic: Option<Traffic>,
) -> String {
    let summary = format!(
        "{}: {}, {}, {}; {} of memory; {}-bit indexes\n",
        escape(directory),
        count(snapshot.queues.len() as u64, "queue"),
        count(snapshot.sets.len() as u64, "semaphore set"),
        count(snapshot.segments.len() as u64, "segment"),
        size(snapshot.footprint()),
        if snapshot.extended { 24 } else { 15 },
    );
    let rates = if traffic.is_some() { "\tSENT/S\tRECEIVED/S" } else { "" };
    let mut parts = vec![
        summary + &limits(snapshot),
        table(
            &format!("QUEUE\tKEY\tOWNER\tMODE\tMESSAGES\tBYTES\tLIMIT{rates}"),
            snapshot.queues.iter().map(|it| queue(it, traffic.as_ref())),
        ),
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

/// One line for each mechanism, whose name the names of its limits start with.
fn limits(snapshot: &Snapshot) -> String {
    let line = |group: &[(&str, i128)]| {
        let all: Vec<_> = group.iter().map(|(name, value)| format!("{name}={value}")).collect();
        all.join(" ")
    };
    let lines: Vec<_> = snapshot.limits.chunk_by(|a, b| a.0[..3] == b.0[..3]).map(line).collect();
    format!("limits: {}\n", lines.join("\n        "))
}

fn object(Object { id, key, uid, gid, mode }: &Object) -> String {
    format!("{id}\t{key:#010x}\t{uid}:{gid}\t{:03o}", mode & 0o777)
}

fn queue(queue: &Queue, traffic: Option<&Traffic>) -> String {
    let rates = traffic.into_iter().flat_map(|it| it.rates(queue));
    let rates: String = rates.map(|rate| format!("\t{}", number(rate.round() as u64))).collect();
    let Queue { messages, bytes, limit, .. } = queue;
    format!("{}\t{messages}\t{bytes}\t{limit}{rates}", object(&queue.object))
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
        all.extend(sleepers.iter().map(|it| (it.pid, waiting(it, object.id))));
    }
    for Set { object: Object { id, .. }, sleepers, adjustments, .. } in &snapshot.sets {
        all.extend(sleepers.iter().map(|it| (it.pid, waiting(it, *id))));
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
    let with_command = |(pid, doing)| (pid, processes.command(pid), doing);
    let changes = snapshot.sets.iter().flat_map(|set| last_changes(set, processes));
    let mut all: Vec<_> = changes.chain(all.into_iter().map(with_command)).collect();
    all.sort_by_cached_key(|&(pid, ..)| processes.number(pid));
    let row = |(pid, command, doing): Activity| {
        let number = processes.number(pid).map_or("?".to_owned(), |it| it.to_string());
        format!("{number}\t{}\t{doing}", escape(command.as_deref().unwrap_or("?")))
    };
    all.into_iter().map(row).collect()
}

/// A process, its command, and what it does.
type Activity = (Pid, Option<String>, String);

/// Whoever last changed a semaphore holds it, if it is a lock that was taken without `SEM_UNDO`.
fn last_changes(set: &Set, processes: &Processes) -> Vec<Activity> {
    let mut changed: HashMap<Pid, Vec<usize>> = HashMap::new();
    for (semaphore, &pid) in set.changers.iter().enumerate().filter(|(_, pid)| pid.number != 0) {
        changed.entry(pid).or_default().push(semaphore);
    }
    let mut changed = Vec::from_iter(changed);
    changed.sort_by_key(|(_, semaphores)| semaphores[0]);
    let describe = |(pid, semaphores): (Pid, Vec<usize>)| {
        let range = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let ranges: Vec<_> = semaphores.chunk_by(|a, b| a + 1 == *b).map(range).collect();
        let noun = if semaphores.len() == 1 { "semaphore" } else { "semaphores" };
        let has_ended = processes.has_ended(pid, set.last_used);
        let command = if has_ended { Some("(ended)".into()) } else { processes.command(pid) };
        (
            pid,
            command,
            format!("last changed {noun} {} of set {}", ranges.join(", "), set.object.id),
        )
    };
    changed.into_iter().map(describe).collect()
}

fn duration(time: Duration) -> String {
    match time.as_secs() {
        ..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

fn waiting(sleeper: &Sleeper, id: i32) -> String {
    let wait = match sleeper.wish {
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
    };
    format!("{wait}, and has waited {}", duration(sleeper.waited))
}

//! A namespace as JSON. Scripts rely on these fields, so they may only be added to.

use std::path::Path;

use serde_json::{Value, json};
use sysvshim_core::admin::{
    Adjustment, HeldLock, Object, Queue, Segment, Set, Sleeper, Snapshot, Wish,
};
use sysvshim_core::sys::process::Pid;

use super::processes::Processes;
use super::traffic::Traffic;

pub fn render(
    directory: &Path,
    snapshot: &Snapshot,
    processes: &Processes,
    traffic: Option<Traffic>,
) -> Value {
    let limits = snapshot.limits.iter().map(|&(name, value)| (name.to_owned(), limit(value)));
    json!({
        "directory": directory.to_string_lossy(),
        "format": snapshot.format,
        "extended": snapshot.extended,
        "bytes": snapshot.footprint(),
        "limits": limits.collect::<serde_json::Map<_, _>>(),
        "queues": each(&snapshot.queues, |it| queue(it, processes, traffic.as_ref())),
        "sets": each(&snapshot.sets, |it| set(it, processes)),
        "segments": each(&snapshot.segments, |it| segment(it, processes)),
        "locks": each(&snapshot.locks, |it| lock(it, processes)),
    })
}

fn each<T>(items: &[T], render: impl Fn(&T) -> Value) -> Value {
    items.iter().map(render).collect()
}

fn object(it: &Object, mut fields: Value) -> Value {
    fields["id"] = it.id.into();
    fields["key"] = it.key.into();
    fields["uid"] = it.uid.into();
    fields["gid"] = it.gid.into();
    fields["mode"] = it.mode.into();
    fields
}

fn process(pid: Pid, processes: &Processes, mut fields: Value) -> Value {
    fields["pid"] = processes.number(pid).unwrap_or(0).into();
    fields["command"] = processes.command(pid).into();
    fields
}

/// Two of the limits are unsigned, and the four of `kernel.sem` can be negative.
fn limit(value: i128) -> Value {
    u64::try_from(value).map_or_else(|_| (value as i64).into(), Value::from)
}

fn queue(it: &Queue, processes: &Processes, traffic: Option<&Traffic>) -> Value {
    let rates = traffic.map(|traffic| traffic.rates(it));
    let fields = json!({
        "messages": it.messages,
        "bytes": it.bytes,
        "limit": it.limit,
        "sent_per_second": rates.map(|[sent, _]| sent),
        "received_per_second": rates.map(|[_, received]| received),
        "sleepers": each(&it.sleepers, |it| sleeper(it, processes)),
    });
    object(&it.object, fields)
}

fn set(it: &Set, processes: &Processes) -> Value {
    let fields = json!({
        "values": it.values,
        "last_changed_by": each(&it.changers, |&pid| changer(pid, it, processes)),
        "sleepers": each(&it.sleepers, |it| sleeper(it, processes)),
        "adjustments": each(&it.adjustments, |it| adjustment(it, processes)),
    });
    object(&it.object, fields)
}

fn segment(it: &Segment, processes: &Processes) -> Value {
    let fields = json!({
        "size": it.size,
        "resident": it.resident,
        "removed": it.removed,
        "attached": each(&it.attached, |&pid| process(pid, processes, json!({}))),
    });
    object(&it.object, fields)
}

fn sleeper(it: &Sleeper, processes: &Processes) -> Value {
    let mut wish = match it.wish {
        Wish::Receive { kind, except } => {
            json!({ "waits_for": "message", "type": kind, "except": except })
        }
        Wish::Send { size } => json!({ "waits_for": "room", "size": size }),
        Wish::Decrease { semaphore } => json!({ "waits_for": "increase", "semaphore": semaphore }),
        Wish::Zero { semaphore } => json!({ "waits_for": "zero", "semaphore": semaphore }),
    };
    wish["waited_seconds"] = it.waited.as_secs_f64().into();
    process(it.pid, processes, wish)
}

/// It is null for a semaphore that nobody has changed.
fn changer(pid: Pid, set: &Set, processes: &Processes) -> Value {
    if pid.number == 0 {
        return Value::Null;
    }
    let has_ended = processes.has_ended(pid, set.last_used);
    let command = processes.command(pid).filter(|_| !has_ended);
    json!({ "pid": processes.number(pid).unwrap_or(0), "command": command, "ended": has_ended })
}

fn adjustment(it: &Adjustment, processes: &Processes) -> Value {
    process(it.pid, processes, json!({ "semaphore": it.semaphore, "amount": it.amount }))
}

fn lock(it: &HeldLock, processes: &Processes) -> Value {
    process(it.pid, processes, json!({ "stopped": processes.is_stopped(it), "guards": it.guards }))
}

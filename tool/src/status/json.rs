//! A namespace as JSON. Scripts rely on these fields, so they may only be added to.

use std::path::Path;

use serde_json::{Value, json};
use sysvshim_core::admin::{
    Adjustment, HeldLock, Object, Queue, Segment, Set, Sleeper, Snapshot, Wish,
};

use super::command;

pub fn render(directory: &Path, snapshot: &Snapshot) -> Value {
    json!({
        "directory": directory.to_string_lossy(),
        "format": snapshot.format,
        "extended": snapshot.extended,
        "bytes": snapshot.footprint(),
        "queues": each(&snapshot.queues, queue),
        "sets": each(&snapshot.sets, set),
        "segments": each(&snapshot.segments, segment),
        "locks": each(&snapshot.locks, lock),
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

fn process(pid: i32, mut fields: Value) -> Value {
    fields["pid"] = pid.into();
    fields["command"] = command(pid).into();
    fields
}

fn queue(it: &Queue) -> Value {
    let fields = json!({
        "messages": it.messages,
        "bytes": it.bytes,
        "limit": it.limit,
        "sleepers": each(&it.sleepers, sleeper),
    });
    object(&it.object, fields)
}

fn set(it: &Set) -> Value {
    let fields = json!({
        "values": it.values,
        "sleepers": each(&it.sleepers, sleeper),
        "adjustments": each(&it.adjustments, adjustment),
    });
    object(&it.object, fields)
}

fn segment(it: &Segment) -> Value {
    let fields = json!({
        "size": it.size,
        "resident": it.resident,
        "removed": it.removed,
        "attached": each(&it.attached, |&pid| process(pid, json!({}))),
    });
    object(&it.object, fields)
}

fn sleeper(it: &Sleeper) -> Value {
    let wish = match it.wish {
        Wish::Receive { kind, except } => {
            json!({ "waits_for": "message", "type": kind, "except": except })
        }
        Wish::Send { size } => json!({ "waits_for": "room", "size": size }),
        Wish::Decrease { semaphore } => json!({ "waits_for": "increase", "semaphore": semaphore }),
        Wish::Zero { semaphore } => json!({ "waits_for": "zero", "semaphore": semaphore }),
    };
    process(it.pid, wish)
}

fn adjustment(it: &Adjustment) -> Value {
    process(it.pid, json!({ "semaphore": it.semaphore, "amount": it.amount }))
}

fn lock(it: &HeldLock) -> Value {
    process(it.pid, json!({ "stopped": it.stopped, "guards": it.guards }))
}

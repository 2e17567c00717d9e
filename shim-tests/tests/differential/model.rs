//! What the tester remembers of the kernel's answers, so as to aim calls at real objects.
//!
//! It predicts no result. It does change or drop the few calls whose result the kernel leaves to
//! its scheduler or to the rest of the machine, or that docs/compatibility.md lists as different.

use std::collections::{BTreeMap, BTreeSet};

use libc::{
    GETALL, IPC_NOWAIT, IPC_RMID, IPC_SET, IPC_STAT, SEM_UNDO, SETALL, SETVAL, SHM_LOCK, SHM_REMAP,
};

use crate::generate::Target;
use crate::names::index_commands;
use crate::protocol::{Base, Call, Data, Kind, Outcome, Place, SLOT_BYTES, Via};
use crate::script::Actor;

/// IDs that differ by this have the same index.
const SEQUENCE_STEP: i32 = 1 << 15;
/// Lower semaphore numbers are folded into the set's range. Higher ones are used as they are.
pub const FOLDED_MEMBERS: usize = 8;

#[derive(Default)]
pub struct Model {
    tables: [Table; 3],
    /// The sets that have seen `SEM_UNDO`.
    pub undone_sets: BTreeSet<i32>,
    /// The sets that have seen a successful operation.
    operated_sets: BTreeSet<i32>,
    /// The live processes.
    pub actors: BTreeMap<Actor, Person>,
}

#[derive(Default)]
struct Table {
    live: Vec<i32>,
    removed: Vec<i32>,
    /// In semaphores or bytes.
    sizes: BTreeMap<i32, usize>,
}

#[derive(Clone, Default)]
pub struct Person {
    pub asleep_in: Option<Call>,
    /// It has exec'd a program without the library, and can only be killed.
    pub bare: bool,
    /// It or an ancestor has opened the namespace since the last exec.
    pub has_opened: bool,
    attachments: Vec<(Base, usize)>,
}

impl Model {
    /// Fills in the call's ID or address, and whatever depends on the object's size.
    pub fn aim(&mut self, actor: Actor, mut call: Call, target: Target) -> Option<Call> {
        let Some((kind, _)) = object(&call) else {
            self.aim_at_attachment(actor, &mut call, target);
            return Some(call);
        };
        let chosen = self.choose(kind, target);
        let size = self.tables[kind as usize].sizes.get(&chosen).copied().unwrap_or(1);
        let fold = |member: usize| if member < FOLDED_MEMBERS { member % size } else { member };
        let sleepers: Vec<_> = self.sleeping_on((kind, chosen)).collect();
        match &mut call {
            // Linux wakes every sender that might fit, and they race.
            Call::Send { flags, .. } if sleepers.iter().any(|c| matches!(c, Call::Send { .. })) => {
                *flags |= IPC_NOWAIT;
            }
            // It wakes them all, and they race to queue up again.
            Call::Control { kind: Kind::Msg, command: IPC_SET, .. } if sleepers.len() > 1 => {
                return None;
            }
            // Locked pages count against a limit that the whole machine shares.
            Call::Control { kind: Kind::Shm, command: SHM_LOCK, .. } if size > SLOT_BYTES => {
                return None;
            }
            Call::Control { kind: Kind::Sem, command, member, data, .. } => {
                *member = fold(*member as usize) as i32;
                match data {
                    Data::Room(bytes) if *command == GETALL => *bytes = size * size_of::<u16>(),
                    Data::Values { count, .. } => *count = size,
                    _ => {}
                }
            }
            Call::Operate { operations, .. } => {
                for operation in operations {
                    operation.member = fold(operation.member.into()) as u16;
                    // Linux stamps `sem_otime` at a death even if every call with undo failed.
                    if !self.operated_sets.contains(&chosen) {
                        operation.flags &= !SEM_UNDO as i16;
                    }
                    if i32::from(operation.flags) & SEM_UNDO != 0 {
                        self.undone_sets.insert(chosen);
                    }
                }
            }
            Call::Attach { place, .. } if size > SLOT_BYTES => {
                *place = Place { base: Base::Null, offset: 0 }
            }
            // Replacing part of an attachment splits it, which Linux counts as attaching.
            Call::Attach { place, flags, .. } if self.attached(actor, place.base) > size => {
                *flags &= !SHM_REMAP;
            }
            _ => {}
        }
        set_id(&mut call, chosen, target);
        Some(call)
    }

    fn choose(&self, kind: Kind, target: Target) -> i32 {
        let table = &self.tables[kind as usize];
        let live = |n| newest(&table.live, n).unwrap_or(0);
        match target {
            Target::Live(n) => live(n),
            Target::SleptOn(n) => {
                let objects = self.actors.values().filter_map(|p| object(p.asleep_in.as_ref()?));
                let ids: Vec<_> = objects.filter(|o| o.0 == kind).map(|(_, id)| id).collect();
                newest(&ids, n).unwrap_or(live(n))
            }
            Target::Removed(n) => newest(&table.removed, n).unwrap_or(0),
            Target::WrongSequence(n) => live(n) ^ SEQUENCE_STEP,
            Target::Number(id) => id,
        }
    }

    fn aim_at_attachment(&mut self, actor: Actor, call: &mut Call, target: Target) {
        let (Call::Detach { place }
        | Call::Unmap { place, .. }
        | Call::Peek { place }
        | Call::Poke { place, .. }) = call
        else {
            return;
        };
        let attachments = &mut self.actors.get_mut(&actor).unwrap().attachments;
        let mut extent = SLOT_BYTES;
        if let Target::Live(n) | Target::SleptOn(n) = target
            && let Some((base, size)) = newest(attachments, n)
        {
            place.base = base;
            if let Base::Chosen(_) = base {
                // Beyond its end lies whatever the kernel happened to map there.
                extent = size;
                place.offset %= size;
            }
        }
        let Place { base, offset } = *place;
        if let Call::Unmap { size, .. } = call {
            *size = extent;
        }
        if offset == 0 && matches!(call, Call::Detach { .. } | Call::Unmap { .. }) {
            attachments.retain(|&(attached, _)| attached != base);
        }
    }

    /// The size of what the actor has attached at `base`, or zero.
    fn attached(&self, actor: Actor, base: Base) -> usize {
        let attachments = &self.actors[&actor].attachments;
        attachments.iter().find(|&&(attached, _)| attached == base).map_or(0, |&(_, size)| size)
    }

    pub fn sleeping_on(&self, wanted: (Kind, i32)) -> impl Iterator<Item = &Call> {
        let calls = self.actors.values().filter_map(|person| person.asleep_in.as_ref());
        calls.filter(move |call| object(call) == Some(wanted))
    }

    /// Most sleepers are handed their result, but these run their call again, and need time to.
    pub fn may_restart_sleeper(&self, call: &Call) -> bool {
        let sleepers = |id| self.sleeping_on((Kind::Msg, id));
        match *call {
            Call::Receive { id, .. } => sleepers(id).any(|call| matches!(call, Call::Send { .. })),
            Call::Control { kind: Kind::Msg, id, command: IPC_SET, .. } => sleepers(id).count() > 0,
            _ => false,
        }
    }

    pub fn has_made_segments(&self) -> bool {
        !self.tables[Kind::Shm as usize].sizes.is_empty()
    }

    /// Notes an object that a get call created or found.
    pub fn found(&mut self, kind: Kind, id: i32, size: usize) {
        let table = &mut self.tables[kind as usize];
        if !table.live.contains(&id) {
            table.live.push(id);
        }
        table.sizes.insert(id, size);
    }

    pub fn learn(&mut self, actor: Actor, call: &Call, outcome: &Outcome) {
        match (call, outcome.errno) {
            // A segment can go without `IPC_RMID`, under `shm_rmid_forced`.
            (&Call::Control { kind, id, command: IPC_RMID, .. }, 0)
            | (&Call::Control { kind, id, command: IPC_RMID | IPC_STAT, .. }, libc::EINVAL) => {
                let table = &mut self.tables[kind as usize];
                table.removed.extend(table.live.extract_if(.., |live| *live == id));
                if kind == Kind::Sem {
                    self.undone_sets.remove(&id);
                    self.operated_sets.remove(&id);
                }
            }
            (&Call::Operate { id, .. }, 0) => _ = self.operated_sets.insert(id),
            (&Call::Attach { id, place, .. }, 0) => {
                let base = match place.base {
                    Base::Null => Base::Chosen(outcome.value as usize),
                    slot => slot,
                };
                let size = self.tables[Kind::Shm as usize].sizes[&id];
                let attachments = &mut self.actors.get_mut(&actor).unwrap().attachments;
                attachments.retain(|&(attached, _)| attached != base);
                attachments.push((base, size));
            }
            _ => {}
        }
    }
}

/// Whether later calls cannot be aimed until this one's outcome is known.
pub fn is_informative(call: &Call) -> bool {
    matches!(call, Call::Get { .. } | Call::Attach { .. } | Call::Control { command: IPC_RMID, .. })
}

/// Whether the call could wait for another process. One with a brief timeout cannot.
pub fn may_block(call: &Call) -> bool {
    match *call {
        Call::Send { flags, .. } | Call::Receive { flags, .. } => flags & IPC_NOWAIT == 0,
        Call::Operate { via: Via::Timeout(0, _) | Via::Thread, .. } => false,
        Call::Operate { ref operations, .. } => {
            operations.iter().any(|op| op.change <= 0 && i32::from(op.flags) & IPC_NOWAIT == 0)
        }
        _ => false,
    }
}

pub fn may_wake(call: &Call) -> bool {
    match *call {
        Call::Control { command, .. } => [IPC_RMID, IPC_SET, SETVAL, SETALL].contains(&command),
        _ => matches!(call, Call::Send { .. } | Call::Receive { .. } | Call::Operate { .. }),
    }
}

pub fn object(call: &Call) -> Option<(Kind, i32)> {
    match *call {
        Call::Control { kind, id, .. } => Some((kind, id)),
        Call::Send { id, .. } | Call::Receive { id, .. } => Some((Kind::Msg, id)),
        Call::Operate { id, .. } => Some((Kind::Sem, id)),
        Call::Attach { id, .. } => Some((Kind::Shm, id)),
        _ => None,
    }
}

fn set_id(call: &mut Call, chosen: i32, target: Target) {
    match call {
        Call::Control { kind, id, command, .. }
            if index_commands(*kind).contains(command) && matches!(target, Target::Live(_)) =>
        {
            *id = chosen % SEQUENCE_STEP;
        }
        Call::Control { id, .. }
        | Call::Send { id, .. }
        | Call::Receive { id, .. }
        | Call::Operate { id, .. }
        | Call::Attach { id, .. } => *id = chosen,
        _ => {}
    }
}

/// Counts from the end, and around again if need be.
pub fn newest<T: Copy>(items: &[T], n: usize) -> Option<T> {
    Some(items[items.len().checked_sub(1)? - n % items.len()])
}

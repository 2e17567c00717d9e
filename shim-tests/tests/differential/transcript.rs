//! Prints scripts and differences much as strace would, with an actor's number on each line.

use std::fmt::{self, Display, Formatter};

use crate::names::{self, flags, function, name};
use crate::protocol::{Base, Call, Data, Kind, Operation, Outcome, Place, Pointer, Via};
use crate::script::{Action, Difference, Event, Script, Turn};

/// Of a long buffer, this many bytes are shown from near the first that differs.
const SHOWN_BYTES: usize = 128;

impl Display for Script {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.turns.iter().try_for_each(|(turn, events)| write_turn(out, turn, events))
    }
}

impl Display for Difference {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let ((turn, expected), earlier) = self.script.turns.split_last().unwrap();
        earlier.iter().try_for_each(|(turn, events)| write_turn(out, turn, events))?;
        let equal = expected.iter().zip(&self.events).take_while(|(a, b)| a == b).count();
        let silent = matches!(self.events.last(), Some(Event::Silence(_)));
        let shown = if silent { expected.len() } else { expected.len().min(equal + 1) };
        write_turn(out, turn, &expected[..shown])?;

        let (expected, got) = (expected.get(equal), self.events.get(equal));
        let same_bytes = written(expected).iter().zip(written(got)).take_while(|(a, b)| a == b);
        let from = same_bytes.count() / SHOWN_BYTES * SHOWN_BYTES;
        let is_text = matches!(turn.action.calls().get(equal), Some(Call::Read { .. }));
        for (label, event) in [("expected", expected), ("but got", got)] {
            match event {
                Some(event) => writeln!(out, "{label}: {event}")?,
                None => writeln!(out, "{label}: nothing more")?,
            }
            if is_text {
                write!(out, "{}", String::from_utf8_lossy(written(event)))?;
            } else {
                write_bytes(out, written(event), from)?;
            }
        }
        Ok(())
    }
}

fn written(event: Option<&Event>) -> &[u8] {
    match event {
        Some(Event::Returned(outcome) | Event::Woke(_, outcome)) => &outcome.written,
        _ => &[],
    }
}

fn write_bytes(out: &mut Formatter<'_>, bytes: &[u8], from: usize) -> fmt::Result {
    let shown = &bytes[from..bytes.len().min(from + SHOWN_BYTES)];
    for (number, line) in shown.chunks(32).enumerate() {
        let hex = |word: &[u8]| word.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let words: Vec<_> = line.chunks(4).map(hex).collect();
        writeln!(out, "{:8}: {}", from + number * 32, words.join(" "))?;
    }
    Ok(())
}

fn write_turn(out: &mut Formatter<'_>, turn: &Turn, events: &[Event]) -> fmt::Result {
    let actor = turn.actor;
    match turn.action {
        Action::Fork => writeln!(out, "[{actor}] forks")?,
        Action::Exec { bare: false } => writeln!(out, "[{actor}] execs")?,
        Action::Exec { bare: true } => writeln!(out, "[{actor}] execs without the library")?,
        Action::Exit => writeln!(out, "[{actor}] exits")?,
        Action::Kill => writeln!(out, "[{actor}] is killed")?,
        Action::Signal(signal) => writeln!(out, "[{actor}] gets signal {signal}")?,
        Action::Calls(_) | Action::MayBlock(_) | Action::Rest => {}
    }
    for (number, event) in events.iter().enumerate() {
        match turn.action.calls().get(number) {
            Some(call) => writeln!(out, "[{actor}] {call} {event}")?,
            None => writeln!(out, "{event}")?,
        }
    }
    Ok(())
}

impl Display for Event {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned(outcome) => write!(out, "= {outcome}"),
            Self::Sleeps => write!(out, "sleeps"),
            Self::Woke(actor, outcome) => write!(out, "[{actor}] wakes = {outcome}"),
            Self::Silence(silence) => write!(out, "no answer: {silence:?}"),
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.value)?;
        if self.errno != 0 {
            write!(out, " {}", name(names::ERRNOS, self.errno))?;
        }
        if !self.written.is_empty() {
            write!(out, ", {} bytes written", self.written.len())?;
        }
        if self.wrote_before_buffer {
            write!(out, ", some before the buffer")?;
        }
        Ok(())
    }
}

impl Display for Call {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if let Some(function) = function(self) {
            return write!(out, "{function}({})", arguments(self));
        }
        match self {
            Self::Unmap { place, size, cover: false } => write!(out, "munmap({place}, {size})"),
            Self::Unmap { place, size, .. } => write!(out, "mmap({place}, {size}, MAP_FIXED)"),
            Self::Peek { place } => write!(out, "peek({place})"),
            Self::Poke { place, byte } => write!(out, "poke({place}, {byte})"),
            Self::Read { path } => write!(out, "read({path})"),
            Self::Write { path, text } => write!(out, "write({path}, {text:?})"),
            Self::Become(who) => {
                let groups = who.groups.as_deref().unwrap_or_default();
                let capabilities = flags(names::CAPABILITIES, who.capabilities as i32);
                write!(out, "become(uid {}, gid {}, {groups:?}, {capabilities})", who.uid, who.gid)
            }
            _ => unreachable!("the rest are System V calls"),
        }
    }
}

fn arguments(call: &Call) -> String {
    match *call {
        Call::Get { kind, key, size, flags: bits } => {
            let size = if kind == Kind::Msg { String::new() } else { format!("{size}, ") };
            format!("key {key}, {size}{}", flags(names::GET_FLAGS, bits))
        }
        Call::Control { kind, id, member, command, ref data, pointer } => {
            let member = if kind == Kind::Sem { format!("{member}, ") } else { String::new() };
            format!("{id}, {member}{}, {data}{pointer}", name(names::commands(kind), command))
        }
        Call::Send { id, mtype, size, flags: bits, pointer, .. }
        | Call::Receive { id, mtype, size, flags: bits, pointer } => {
            let bits = flags(names::MESSAGE_FLAGS, bits);
            format!("{id}, type {mtype}, {size} bytes{pointer}, {bits}")
        }
        Call::Operate { id, ref operations, count, pointer, via } => {
            let operations: Vec<_> = operations.iter().map(Operation::to_string).collect();
            let via = if via == Via::Semop { String::new() } else { format!(", {via:?}") };
            format!("{id}, [{}]{pointer}, {count}{via}", operations.join(", "))
        }
        Call::Attach { id, place, flags: bits } => {
            format!("{id}, {place}, {}", flags(names::ATTACH_FLAGS, bits))
        }
        Call::Detach { place } => place.to_string(),
        _ => String::new(),
    }
}

impl Display for Operation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let flags = flags(names::OPERATION_FLAGS, self.flags.into());
        write!(out, "{{{}, {:+}, {flags}}}", self.member, self.change)
    }
}

impl Display for Data {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => write!(out, "{value}"),
            Self::Room(_) => write!(out, "buffer"),
            Self::Settings { uid, gid, mode, qbytes } => {
                write!(out, "{{uid {uid}, gid {gid}, mode 0{mode:o}, qbytes {qbytes}}}")
            }
            Self::Values { values, count } => write!(out, "{count} of {values:?}"),
        }
    }
}

/// A suffix to the buffer's description.
impl Display for Pointer {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if *self == Self::Good { Ok(()) } else { write!(out, " <{self:?}>") }
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.base {
            Base::Null => write!(out, "NULL")?,
            Base::Slot(slot) => write!(out, "slot {slot}")?,
            Base::Chosen(number) => write!(out, "chosen address {number}")?,
        }
        if self.offset == 0 { Ok(()) } else { write!(out, " + {}", self.offset) }
    }
}

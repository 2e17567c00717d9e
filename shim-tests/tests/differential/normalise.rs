//! Makes pids and times comparable between two runs.
//!
//! A pid becomes `FIRST_ACTOR` plus its actor's number, and any time in this century becomes 1.
//! Zero stays zero. Anything else is left as it is, to be seen as a difference.

use std::mem::offset_of;

use libc::{msqid_ds, semid_ds, shmid_ds};

use crate::names::is_status_command;
use crate::protocol::{Call, Kind, Outcome};
use crate::script::Actor;

const FIRST_ACTOR: i64 = 9000;
const THIS_CENTURY: std::ops::Range<i64> = 1_000_000_000..4_100_000_000;
/// The listings pad a pid to this width, and a longer one pushes the rest of its row along.
const PID_WIDTH: usize = 5;

/// What a pid stands for.
pub enum Sighting {
    Of(Actor),
    /// The shim translates a pid for an ancestor only while its process lives, and then gives zero.
    DeadInContainer,
    Unknown,
}

/// Where pids and times lie: at byte offsets in a structure, or in columns of a listing.
struct Positions {
    pids: &'static [usize],
    times: &'static [usize],
}

pub fn normalise(call: &Call, outcome: &mut Outcome, identify: &impl Fn(i32) -> Sighting) {
    let pid = |pid: i64| match identify(pid as i32) {
        Sighting::Of(actor) => FIRST_ACTOR + actor as i64,
        Sighting::DeadInContainer => 0,
        Sighting::Unknown => pid,
    };
    match *call {
        Call::Control { kind: Kind::Sem, command: libc::GETPID, .. } => {
            outcome.value = pid(outcome.value);
        }
        Call::Control { kind, command, .. } if is_status_command(kind, command) => {
            normalise_structure(&mut outcome.written, &fields(kind), pid);
        }
        Call::Read { ref path } => {
            if let Some(columns) = columns(path) {
                let listing = String::from_utf8_lossy(&outcome.written);
                let rows = listing.split_inclusive('\n');
                let rows = rows.map(|row| normalise_row(row, &columns, pid));
                outcome.written = rows.collect::<String>().into_bytes();
            }
        }
        _ => {}
    }
}

fn time(seconds: i64) -> i64 {
    if THIS_CENTURY.contains(&seconds) { 1 } else { seconds }
}

fn normalise_structure(bytes: &mut [u8], fields: &Positions, pid: impl Fn(i64) -> i64) {
    for &at in fields.pids {
        if let Some(field) = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
            *field = (pid(i32::from_ne_bytes(*field).into()) as i32).to_ne_bytes();
        }
    }
    for &at in fields.times {
        if let Some(field) = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
            *field = time(i64::from_ne_bytes(*field)).to_ne_bytes();
        }
    }
}

/// Keeps the padding, so that it is compared too.
fn normalise_row(row: &str, columns: &Positions, pid: impl Fn(i64) -> i64) -> String {
    let mut normalised = String::new();
    let mut rest = row;
    for (column, word) in row.split_whitespace().enumerate() {
        let (cell, after) = rest.split_at(rest.len() - rest.trim_start().len() + word.len());
        rest = after;
        match word.parse() {
            Ok(number) if columns.pids.contains(&column) => {
                let width = cell.len() - word.len().saturating_sub(PID_WIDTH);
                normalised += &format!("{:width$}", pid(number));
            }
            Ok(number) if columns.times.contains(&column) => {
                normalised += &format!("{:1$}", time(number), cell.len());
            }
            _ => normalised += cell,
        }
    }
    normalised + rest
}

fn fields(kind: Kind) -> Positions {
    match kind {
        Kind::Msg => Positions {
            pids: &[offset_of!(msqid_ds, msg_lspid), offset_of!(msqid_ds, msg_lrpid)],
            times: &[
                offset_of!(msqid_ds, msg_stime),
                offset_of!(msqid_ds, msg_rtime),
                offset_of!(msqid_ds, msg_ctime),
            ],
        },
        Kind::Sem => Positions {
            pids: &[],
            times: &[offset_of!(semid_ds, sem_otime), offset_of!(semid_ds, sem_ctime)],
        },
        Kind::Shm => Positions {
            pids: &[offset_of!(shmid_ds, shm_cpid), offset_of!(shmid_ds, shm_lpid)],
            times: &[
                offset_of!(shmid_ds, shm_atime),
                offset_of!(shmid_ds, shm_dtime),
                offset_of!(shmid_ds, shm_ctime),
            ],
        },
    }
}

fn columns(path: &str) -> Option<Positions> {
    match path.strip_prefix("/proc/sysvipc/")? {
        "msg" => Some(Positions { pids: &[5, 6], times: &[11, 12, 13] }),
        "sem" => Some(Positions { pids: &[], times: &[8, 9] }),
        "shm" => Some(Positions { pids: &[4, 5], times: &[11, 12, 13] }),
        _ => None,
    }
}

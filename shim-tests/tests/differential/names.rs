//! The constants of the System V interface, by name.

use libc::{
    E2BIG, EACCES, EAGAIN, EEXIST, EFAULT, EFBIG, EIDRM, EINTR, EINVAL, ENOENT, ENOMEM, ENOMSG,
    ENOSPC, EPERM, ERANGE, GETALL, GETNCNT, GETPID, GETVAL, GETZCNT, IPC_CREAT, IPC_EXCL, IPC_INFO,
    IPC_NOWAIT, IPC_RMID, IPC_SET, IPC_STAT, MSG_COPY, MSG_EXCEPT, MSG_INFO, MSG_NOERROR, MSG_STAT,
    SEM_INFO, SEM_STAT, SEM_STAT_ANY, SEM_UNDO, SETALL, SETVAL, SHM_EXEC, SHM_HUGETLB, SHM_LOCK,
    SHM_NORESERVE, SHM_RDONLY, SHM_REMAP, SHM_RND, SHM_UNLOCK,
};

use crate::protocol::{Call, Kind, Via};

pub const MSG_STAT_ANY: i32 = 13;
pub const SHM_STAT: i32 = 13;
pub const SHM_INFO: i32 = 14;
pub const SHM_STAT_ANY: i32 = 15;
pub const CAP_IPC_LOCK: i32 = 1 << 14;
pub const CAP_IPC_OWNER: i32 = 1 << 15;
pub const CAP_SYS_ADMIN: i32 = 1 << 21;
pub const CAP_SYS_RESOURCE: i32 = 1 << 24;

pub type Names = &'static [(i32, &'static str)];

macro_rules! names {
    ($($constant:ident)+) => { &[$(($constant, stringify!($constant))),+] };
}

pub const ERRNOS: Names = names!(E2BIG EACCES EAGAIN EEXIST EFAULT EFBIG EIDRM EINTR EINVAL ENOENT
    ENOMEM ENOMSG ENOSPC EPERM ERANGE);
pub const GET_FLAGS: Names = names!(IPC_CREAT IPC_EXCL SHM_HUGETLB SHM_NORESERVE);
pub const MESSAGE_FLAGS: Names = names!(IPC_NOWAIT MSG_NOERROR MSG_EXCEPT MSG_COPY);
pub const OPERATION_FLAGS: Names = names!(IPC_NOWAIT SEM_UNDO);
pub const ATTACH_FLAGS: Names = names!(SHM_RDONLY SHM_RND SHM_REMAP SHM_EXEC);
pub const CAPABILITIES: Names = names!(CAP_IPC_LOCK CAP_IPC_OWNER CAP_SYS_ADMIN CAP_SYS_RESOURCE);

pub fn commands(kind: Kind) -> Names {
    match kind {
        Kind::Msg => names!(IPC_RMID IPC_SET IPC_STAT IPC_INFO MSG_STAT MSG_INFO MSG_STAT_ANY),
        Kind::Sem => names!(IPC_RMID IPC_SET IPC_STAT IPC_INFO SEM_STAT SEM_INFO SEM_STAT_ANY
            GETPID GETVAL GETALL GETNCNT GETZCNT SETVAL SETALL),
        Kind::Shm => names!(IPC_RMID IPC_SET IPC_STAT IPC_INFO SHM_STAT SHM_INFO SHM_STAT_ANY
            SHM_LOCK SHM_UNLOCK),
    }
}

/// The commands that take an index instead of an ID.
pub fn index_commands(kind: Kind) -> [i32; 2] {
    match kind {
        Kind::Msg => [MSG_STAT, MSG_STAT_ANY],
        Kind::Sem => [SEM_STAT, SEM_STAT_ANY],
        Kind::Shm => [SHM_STAT, SHM_STAT_ANY],
    }
}

pub fn is_status_command(kind: Kind, command: i32) -> bool {
    command == IPC_STAT || index_commands(kind).contains(&command)
}

/// The System V function that a call uses, if any.
pub fn function(call: &Call) -> Option<&'static str> {
    Some(match *call {
        Call::Get { kind, .. } => ["msgget", "semget", "shmget"][kind as usize],
        Call::Control { kind, .. } => control_function(kind),
        Call::Send { .. } => "msgsnd",
        Call::Receive { .. } => "msgrcv",
        Call::Operate { via: Via::Semop | Via::Thread, .. } => "semop",
        Call::Operate { .. } => "semtimedop",
        Call::Attach { .. } => "shmat",
        Call::Detach { .. } => "shmdt",
        _ => return None,
    })
}

pub fn control_function(kind: Kind) -> &'static str {
    ["msgctl", "semctl", "shmctl"][kind as usize]
}

pub fn name(names: Names, value: i32) -> String {
    let known = names.iter().find(|&&(constant, _)| constant == value);
    known.map_or_else(|| value.to_string(), |&(_, name)| name.to_owned())
}

/// Names the known bits, and gives the rest in octal.
pub fn flags(names: Names, value: i32) -> String {
    let known = names.iter().filter(|&&(bit, _)| value & bit != 0);
    let rest = known.clone().fold(value, |rest, &(bit, _)| rest & !bit);
    let mut parts: Vec<_> = known.map(|&(_, name)| name.to_owned()).collect();
    if rest != 0 {
        parts.push(format!("0{rest:o}"));
    }
    if parts.is_empty() { "0".to_owned() } else { parts.join("|") }
}

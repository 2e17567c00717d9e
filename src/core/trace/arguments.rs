//! Showing a call and its arguments.

use crate::Errno;
use crate::sys::abi::{Sembuf, Timespec};
use crate::sys::user::User;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use libc::c_long;

type Names = &'static [(i32, &'static str)];

mod constants {
    pub use crate::sys::abi::{MSG_STAT_ANY, SHM_INFO, SHM_STAT, SHM_STAT_ANY};
    pub use libc::*;
}

macro_rules! names {
    ($($name:ident),*) => { &[$((constants::$name, stringify!($name))),*] };
}

const GET: Names = names![IPC_CREAT, IPC_EXCL];
const SHMGET: Names = names![IPC_CREAT, IPC_EXCL, SHM_HUGETLB, SHM_NORESERVE];
const MESSAGE: Names = names![IPC_NOWAIT, MSG_NOERROR, MSG_EXCEPT, MSG_COPY];
const OPERATION: Names = names![IPC_NOWAIT, SEM_UNDO];
const SHMAT: Names = names![SHM_RDONLY, SHM_RND, SHM_REMAP, SHM_EXEC];
const MSGCTL: Names =
    names![IPC_RMID, IPC_SET, IPC_STAT, IPC_INFO, MSG_STAT, MSG_INFO, MSG_STAT_ANY];
const SEMCTL: Names = names![
    IPC_RMID,
    IPC_SET,
    IPC_STAT,
    IPC_INFO,
    GETPID,
    GETVAL,
    GETALL,
    GETNCNT,
    GETZCNT,
    SETVAL,
    SETALL,
    SEM_STAT,
    SEM_INFO,
    SEM_STAT_ANY
];
const SHMCTL: Names = names![
    IPC_RMID,
    IPC_SET,
    IPC_STAT,
    IPC_INFO,
    SHM_LOCK,
    SHM_UNLOCK,
    SHM_STAT,
    SHM_INFO,
    SHM_STAT_ANY
];
const ERRNOS: Names = names![
    EPERM, ENOENT, EINTR, EIO, E2BIG, EAGAIN, ENOMEM, EACCES, EFAULT, EEXIST, EINVAL, EFBIG,
    ENOSPC, ERANGE, ENOSYS, ENOMSG, EIDRM
];

/// One argument, and how to show it.
#[derive(Clone, Copy)]
enum Shown {
    Int(usize),
    Long(usize),
    Size(usize),
    Pointer(usize),
    Key(usize),
    Choice(usize, Names),
    Flags(usize, Names),
    /// Flags, and permission bits below them.
    Creation(usize, Names),
    /// An address, and how many bytes of text are valid there.
    Message(User, usize),
    Operations(User, usize),
    Timeout(User),
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{}", value as i32),
            Self::Long(value) => write!(f, "{}", value as i64),
            Self::Size(value) => write!(f, "{value}"),
            Self::Pointer(0) => f.write_str("NULL"),
            Self::Pointer(address) => write!(f, "{address:#x}"),
            Self::Key(key) if key as i32 == libc::IPC_PRIVATE => f.write_str("IPC_PRIVATE"),
            Self::Key(key) => write!(f, "{:#x}", key as u32),
            Self::Choice(value, names) => match names.iter().find(|name| name.0 == value as i32) {
                Some((_, name)) => f.write_str(name),
                None => Self::Int(value).fmt(f),
            },
            Self::Flags(bits, names) => flags(f, bits as i32, names),
            Self::Creation(bits, _) if bits as i32 & !0o777 == 0 => {
                write!(f, "0{:03o}", bits as i32)
            }
            Self::Creation(bits, names) => {
                write!(f, "{}|0{:03o}", Self::Flags(bits & !0o777, names), bits & 0o777)
            }
            Self::Message(address, size) => message(f, address, size),
            Self::Operations(address, count) => operations(f, address, count as u32 as usize),
            Self::Timeout(address) => match address.read::<Timespec>() {
                Ok(time) => write!(f, "{{tv_sec={}, tv_nsec={}}}", time.seconds, time.nanoseconds),
                Err(_) => Self::Pointer(address.address()).fmt(f),
            },
        }
    }
}

fn flags(f: &mut fmt::Formatter<'_>, bits: i32, names: Names) -> fmt::Result {
    let (mut rest, mut separator) = (bits, "");
    for (bit, name) in names.iter().filter(|name| bits & name.0 != 0) {
        write!(f, "{separator}{name}")?;
        (rest, separator) = (rest & !bit, "|");
    }
    match (bits, rest) {
        (0, _) => f.write_str("0"),
        (_, 0) => Ok(()),
        _ => write!(f, "{separator}{rest:#x}"),
    }
}

fn message(f: &mut fmt::Formatter<'_>, address: User, size: usize) -> fmt::Result {
    const SHOWN: usize = 32;
    let mut room = [MaybeUninit::<u8>::uninit(); SHOWN];
    let text = address.skip(size_of::<i64>()).read_slice(&mut room[..size.min(SHOWN)]);
    let (Ok(kind), Ok(text)) = (address.read::<i64>(), text) else {
        return write!(f, "{}", Shown::Pointer(address.address()));
    };
    write!(
        f,
        "{{mtype={kind}, mtext=\"{}\"{}}}",
        text.escape_ascii(),
        if size > SHOWN { "..." } else { "" }
    )
}

fn operations(f: &mut fmt::Formatter<'_>, address: User, count: usize) -> fmt::Result {
    const SHOWN: usize = 8;
    let mut room = [MaybeUninit::<Sembuf>::uninit(); SHOWN];
    let Ok(operations) = address.read_slice(&mut room[..count.min(SHOWN)]) else {
        return write!(f, "{}", Shown::Pointer(address.address()));
    };
    f.write_str("[")?;
    for (at, it) in operations.iter().enumerate() {
        let (separator, flags) =
            (if at > 0 { ", " } else { "" }, Shown::Flags(it.flags as u16 as usize, OPERATION));
        write!(f, "{separator}{{sem_num={}, sem_op={}, sem_flg={flags}}}", it.num, it.op)?;
    }
    f.write_str(if count > SHOWN { ", ...]" } else { "]" })
}

pub fn errno_name(errno: Errno) -> impl fmt::Display {
    Shown::Choice(errno.raw_os_error() as usize, ERRNOS)
}

/// Writes `name(arguments)`. What the call `returned` says how much of a message is there to show.
///
/// # Safety
/// The arguments must be those of a call that the calling thread is making or has just made.
pub unsafe fn write_call(
    line: &mut dyn Write,
    number: c_long,
    [a, b, c, d, e]: [usize; 5],
    returned: Option<isize>,
) -> fmt::Result {
    use Shown::*;
    // SAFETY: the program has lent its pointers to the call, and they are only read.
    let (buffer, timeout) = unsafe { (User::new(b), User::new(d)) };
    let received = returned.map_or(Pointer(b), |size| Message(buffer, size as usize));
    let control = [
        Int(a),
        Int(b),
        Choice(c, SEMCTL),
        if c as i32 == libc::SETVAL { Int(d) } else { Pointer(d) },
    ];
    let has_union = !matches!(
        c as i32,
        libc::IPC_RMID | libc::GETPID | libc::GETVAL | libc::GETNCNT | libc::GETZCNT
    );
    let (name, shown): (_, &[Shown]) = match number {
        libc::SYS_msgget => ("msgget", &[Key(a), Creation(b, GET)]),
        libc::SYS_msgsnd => ("msgsnd", &[Int(a), Message(buffer, c), Size(c), Flags(d, MESSAGE)]),
        libc::SYS_msgrcv => ("msgrcv", &[Int(a), received, Size(c), Long(d), Flags(e, MESSAGE)]),
        libc::SYS_msgctl => ("msgctl", &[Int(a), Choice(b, MSGCTL), Pointer(c)]),
        libc::SYS_semget => ("semget", &[Key(a), Int(b), Creation(c, GET)]),
        libc::SYS_semop => ("semop", &[Int(a), Operations(buffer, c), Size(c)]),
        libc::SYS_semtimedop => {
            ("semtimedop", &[Int(a), Operations(buffer, c), Size(c), Timeout(timeout)])
        }
        libc::SYS_semctl => ("semctl", &control[..3 + usize::from(has_union)]),
        libc::SYS_shmget => ("shmget", &[Key(a), Size(b), Creation(c, SHMGET)]),
        libc::SYS_shmat => ("shmat", &[Int(a), Pointer(b), Flags(c, SHMAT)]),
        libc::SYS_shmdt => ("shmdt", &[Pointer(a)]),
        _ => ("shmctl", &[Int(a), Choice(b, SHMCTL), Pointer(c)]),
    };
    line.write_str(name)?;
    for (at, argument) in shown.iter().enumerate() {
        write!(line, "{}{argument}", if at == 0 { "(" } else { ", " })?;
    }
    line.write_str(")")
}

//! Which system calls can run short of something, and the ways in which a run of them fails.

use crate::rig::{Fate, SystemCall};

/// What the system call gives when the kernel has nothing left, if it ever does.
pub fn shortage(call: SystemCall) -> Option<i32> {
    let [first, second, third] = call.arguments.map(|argument| argument as i32);
    let open = |flags: i32| if flags & libc::O_CREAT == 0 { libc::EMFILE } else { libc::ENOSPC };
    Some(match call.number {
        // That is how a full file system refuses to populate.
        libc::SYS_madvise if third == libc::MADV_POPULATE_WRITE => libc::EFAULT,
        libc::SYS_madvise => libc::EAGAIN,
        libc::SYS_mmap | libc::SYS_mremap | libc::SYS_mprotect => libc::ENOMEM,
        libc::SYS_open => open(second),
        libc::SYS_openat => open(third),
        libc::SYS_pidfd_open | libc::SYS_memfd_create | libc::SYS_dup => libc::EMFILE,
        libc::SYS_fcntl if second == libc::F_DUPFD_CLOEXEC => libc::EMFILE,
        libc::SYS_flock if second & libc::LOCK_UN == 0 => libc::ENOLCK,
        libc::SYS_write | libc::SYS_pwrite64 if first > libc::STDERR_FILENO => libc::ENOSPC,
        libc::SYS_fallocate
        | libc::SYS_ftruncate
        | libc::SYS_fsync
        | libc::SYS_mkdir
        | libc::SYS_mkdirat
        | libc::SYS_link
        | libc::SYS_linkat
        | libc::SYS_symlink
        | libc::SYS_symlinkat
        | libc::SYS_rename
        | libc::SYS_renameat
        | libc::SYS_renameat2 => libc::ENOSPC,
        _ => return None,
    })
}

/// A call mostly gets round one failure, by a second way or a second attempt. The longer reaches
/// fail those too.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    Once,
    /// Every later system call of the same number fails too.
    ItsKind,
    Everything,
}

impl Reach {
    pub const ALL: [Self; 3] = [Self::Once, Self::ItsKind, Self::Everything];
}

/// Fails the `nth` system call that can run short, counting from zero.
#[derive(Debug)]
pub struct Injection {
    nth: usize,
    reach: Reach,
    /// How many that can run short have come so far.
    pub seen: usize,
    pub first: Option<SystemCall>,
}

impl Injection {
    pub fn new(nth: usize, reach: Reach) -> Self {
        Self { nth, reach, seen: 0, first: None }
    }

    pub fn none() -> Self {
        Self::new(usize::MAX, Reach::Once)
    }

    pub fn decide(&mut self, call: SystemCall) -> Fate {
        let Some(errno) = shortage(call) else { return Fate::Made };
        self.seen += 1;
        let fails = match (self.first, self.reach) {
            (None, _) => self.seen > self.nth,
            (_, Reach::Once) => false,
            (Some(first), Reach::ItsKind) => first.number == call.number,
            (_, Reach::Everything) => true,
        };
        if !fails {
            return Fate::Made;
        }
        self.first.get_or_insert(call);
        assert!(self.seen < 10_000, "the call keeps trying: {self:?}");
        Fate::Fails(errno)
    }
}

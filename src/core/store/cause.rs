//! Why a namespace cannot be used, in words that include the remedy.

use crate::Errno;
use crate::sys::text::{Escaped, warn};
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    BadName,
    /// An environment variable, and what it should hold.
    BadVariable(&'static str, &'static str),
    Missing,
    /// The namespace that `run` gave this process is not at its path.
    OutOfReach,
    /// A segment's bytes lie where this process cannot get at them.
    FileOutOfReach,
    OverflowOutOfReach,
    KernelOutOfReach,
    /// A segment is in the overflow of the namespace that this one is a copy of.
    AnothersOverflow,
    NotExecutable,
    NotLockable,
    /// The store's file system lacks what this says.
    UnfitStore(&'static str),
    Untrusted(&'static str),
    /// The text holds its own remedy.
    Refused(&'static str),
    Foreign,
    Damaged(&'static str),
    NewerFormat {
        found: u32,
        known: u32,
    },
    /// It must be migrated, which cannot be done under the users that it has.
    OlderFormat,
    OtherLayout,
    OtherMode {
        is_extended: bool,
    },
    Deleted,
    InUse,
    NotCreator,
    /// Another process is creating or inspecting it. The library simply tries again.
    Busy,
    /// What was attempted, and the kernel's answer.
    System(&'static str, Errno),
}

/// Turns a failed system call into a cause.
pub fn failed_to(action: &'static str) -> impl Fn(Errno) -> Cause {
    move |errno| Cause::System(action, errno)
}

impl Cause {
    pub const INCONSISTENT: Self = Self::Damaged("its contents are inconsistent");

    /// Never `ENOENT`, `EEXIST` or `EAGAIN`, which programs take for ordinary answers.
    pub fn errno(self) -> Errno {
        match self {
            Self::BadName | Self::BadVariable(..) | Self::OtherMode { .. } => Errno::INVAL,
            Self::Foreign | Self::Damaged(_) | Self::NewerFormat { .. } | Self::OtherLayout => {
                Errno::IO
            }
            Self::System(_, Errno::NOSPC | Errno::DQUOT | Errno::FBIG) => Errno::NOSPC,
            Self::System(
                _,
                Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOLCK,
            )
            | Self::Deleted
            | Self::NotLockable => Errno::NOMEM,
            _ => Errno::ACCESS,
        }
    }

    /// Explains the cause on standard error, and returns its errno. Only the first is explained,
    /// since a program may go on calling in a loop.
    #[cold]
    pub fn report(self, namespace: &[u8]) -> Errno {
        static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
        if self != Self::Busy && !HAS_SPOKEN.swap(true, Relaxed) {
            warn(format_args!("namespace {}: {self}", Escaped(namespace)));
        }
        self.errno()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const START_OVER: &str = "remove it with `sysvshim remove`, or choose another namespace";
        match *self {
            Self::BadName => f.write_str(
                "not a usable name; give a name without slashes (up to 255 bytes, not starting \
                 with a dot) or an absolute path without `..` (up to 900 bytes)",
            ),
            Self::BadVariable(name, wanted) => {
                write!(f, "{name} has a bad value; set it to {wanted}")
            }
            Self::Missing => f.write_str("it does not exist; `sysvshim list` shows those that do"),
            Self::OutOfReach => f.write_str(
                "this process was started on it but cannot reach it, as it was removed or a \
                 sandbox hides it; make its directory visible there, start again with \
                 `sysvshim run --store` on a directory that is, or name another namespace with \
                 `sysvshim run -n`",
            ),
            Self::FileOutOfReach => f.write_str(
                "a segment's file was deleted, or this process has changed its root and cannot see \
                 it; attach segments before chroot, and keep the namespace where nothing cleans up \
                 (systemd's RemoveIPC empties /dev/shm at logout)",
            ),
            Self::OverflowOutOfReach => f.write_str(
                "a segment that did not fit there was put under /var/tmp, /tmp or $TMPDIR, and this \
                 process cannot see it; share that directory, remove the segment with `ipcrm` if it \
                 is lost, or use `sysvshim run --store` with a larger file system",
            ),
            Self::KernelOutOfReach => f.write_str(
                "a segment that did not fit there was put in the kernel's shared memory, and this \
                 process cannot use it; share the IPC namespace and allow its calls, remove the \
                 segment with `ipcrm` if it is lost, or use `sysvshim run --store` with a larger \
                 file system",
            ),
            Self::AnothersOverflow => f.write_str(
                "it is a copy, and a segment that did not fit in the store stayed with the \
                 original; make the copy with `sysvshim copy`",
            ),
            Self::NotExecutable => f.write_str(
                "its file system is mounted noexec, and a segment could not be moved off it, which \
                 takes another place and a sole user with one thread; use `sysvshim run --store` \
                 with a directory on another file system",
            ),
            Self::NotLockable => f.write_str(
                "a segment cannot be locked in memory, because it lies on a disk; use \
                 `sysvshim run --store` with a tmpfs that is large enough",
            ),
            Self::UnfitStore(why) => write!(f, "{why}; use `sysvshim run --store` with another file system"),
            Self::Untrusted(why) => write!(
                f,
                "{why}, so another user could control it; run this as its owner, choose a directory \
                 of your own, or share it on purpose with --group or SYSVSHIM_GROUP"
            ),
            Self::Refused(why) => f.write_str(why),
            Self::Foreign => write!(f, "its state file is foreign or overwritten; {START_OVER}"),
            Self::Damaged(how) => write!(f, "it is damaged: {how}; {START_OVER}"),
            Self::NewerFormat { found, known } => write!(
                f,
                "it has the newer format {found}, and this release reads up to {known}; upgrade \
                 sysvshim, or choose another namespace"
            ),
            Self::OlderFormat => f.write_str(
                "programs on an earlier release of sysvshim have it open, so it cannot be migrated \
                 yet; end them all and try again, which keeps its contents, or choose another \
                 namespace",
            ),
            Self::OtherLayout => write!(
                f,
                "it was made by a build with another layout; use that build, or {START_OVER}"
            ),
            Self::OtherMode { is_extended } => write!(
                f,
                "it has {}-bit indexes, and the other mode was requested; drop --extend and \
                 SYSVSHIM_IPCMNI_EXTEND, or choose another namespace",
                if is_extended { 24 } else { 15 }
            ),
            Self::Deleted => f.write_str(
                "its files were deleted or are out of reach, so it cannot grow; \
                 restart its programs, and keep it where nothing cleans up (systemd's RemoveIPC \
                 empties /dev/shm at logout)",
            ),
            Self::InUse => {
                f.write_str("it is in use; end the processes that have it open, or use --force")
            }
            Self::NotCreator => f.write_str("another user created it; ask that user to remove it"),
            Self::Busy => {
                f.write_str("another process keeps it locked; continue or end that process")
            }
            Self::System(action, errno) => {
                let (problem, remedy) = explain(errno);
                write!(f, "cannot {action}: {problem} (errno {}); {remedy}", errno.raw_os_error())
            }
        }
    }
}

/// `strerror` may allocate, and knows no remedies.
fn explain(errno: Errno) -> (&'static str, &'static str) {
    const ELSEWHERE: &str =
        "set SYSVSHIM_STORE or SYSVSHIM_NAMESPACE to a directory that you can write";
    match errno {
        Errno::NOSPC | Errno::DQUOT => {
            ("no space left", "free some, or choose another file system")
        }
        Errno::FBIG => ("the file size limit is too low", "raise `ulimit -f`"),
        Errno::NOMEM | Errno::AGAIN => ("out of memory", "raise `ulimit -v` or `ulimit -l`"),
        Errno::MFILE | Errno::NFILE => ("too many open files", "close one, or raise `ulimit -n`"),
        Errno::ACCESS | Errno::PERM => (
            "permission denied",
            "choose a directory that this user can reach, and use `sysvshim run` across uid changes",
        ),
        Errno::NOLCK => ("no lock is to be had", "free some memory, or choose a local file system"),
        Errno::NODEV => ("its file system cannot share a mapping", "choose another with --store"),
        Errno::ROFS => ("read-only file system", ELSEWHERE),
        Errno::NOENT | Errno::NOTDIR => ("no such directory", ELSEWHERE),
        _ => ("the system refused", ELSEWHERE),
    }
}

//! The commands and their help. Each command's options are declared beside its code.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::namespace::{Choice, Sharing, Store};
use crate::{compare, copy, doctor, enable, list, peek, run, status};

/// Run programs on System V IPC in user space
///
/// sysvshim preloads a library that provides message queues, semaphores and shared memory with no
/// help from the kernel's System V calls, no daemon and no root. The objects live in a namespace:
/// a directory of shared files that outlives the programs.
#[derive(Parser)]
#[command(
    name = "sysvshim",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  sysvshim doctor
  sysvshim run -- stress-ng --msg 2 --verify -t 5
  sysvshim run --private -- make check
  sysvshim status --watch
  sysvshim compare --svg ids.svg"
)]
pub struct Cli {
    #[command(flatten)]
    pub store: Store,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program, and all that it starts, on the shim
    ///
    /// Other preloads are kept, and signals and the exit status are the program's own. The status
    /// is 125 if sysvshim itself fails, 126 if the program cannot be started, and 127 if it is not
    /// found. A static, Go or 32-bit program, which cannot be preloaded, is supervised instead.
    /// Where neither way serves a program's System V calls, they or its start fail with a message.
    #[command(after_help = "\
Examples:
  sysvshim run -- ipcs
  sysvshim run --private -- make check
  sysvshim run --namespace big --set kernel.msgmax=65536 -- ./server
  sysvshim run --trace=calls.log -- ipcmk --queue")]
    Run(run::Arguments),

    /// Serve every program of this machine or image, in one default namespace for all users
    ///
    /// Adds a copy of the library to /etc/ld.so.preload, so that it also reaches services, cron jobs,
    /// sudo and setuid programs. All users, or all members of the group, are then trusted with all
    /// objects in that namespace. It takes root and glibc. Run it again after an upgrade.
    #[command(after_help = "\
Examples:
  sudo sysvshim enable
  sudo sysvshim enable --group dba --set kernel.shmmni=8192
  sudo sysvshim enable --root /srv/chroot")]
    Enable(enable::Arguments),

    /// Undo `enable`
    ///
    /// Programs that are running go on as they are, and the shared objects stay.
    #[command(after_help = "\
Examples:
  sudo sysvshim disable")]
    Disable(enable::Root),

    /// Print shell commands that put the shell's children on a namespace
    ///
    /// The commands suit any POSIX shell. The shell itself stays as it is. There is no --private,
    /// since nothing would remove the namespace afterwards.
    #[command(after_help = "\
Examples:
  eval \"$(sysvshim env)\"
  eval \"$(sysvshim env --namespace big --set kernel.msgmax=65536)\"")]
    Env(run::Setup),

    /// Show a namespace's objects and limits, and who waits for or holds them
    ///
    /// Looking takes no lock, so it neither blocks nor delays the programs.
    #[command(after_help = "\
Examples:
  sysvshim status
  sysvshim status --watch big
  sysvshim status --json | jq '.queues[].messages'")]
    Status(status::Arguments),

    /// Show a queue's messages without taking them
    ///
    /// The oldest comes first. Control characters and bytes that are not UTF-8 are spelt out.
    /// Receivers wait while the messages are copied, and senders go on.
    #[command(after_help = "\
Examples:
  sysvshim peek 0
  sysvshim peek 0x5eed big
  sysvshim peek --json 0 | jq -r '.messages[].text'")]
    Peek(peek::Arguments),

    /// List your named and private namespaces
    #[command(after_help = "\
Examples:
  sysvshim list
  sudo sysvshim list --all
  sysvshim list --json | jq -r '.[] | select(.in_use) | .name'")]
    List(list::Arguments),

    /// Make an independent copy of a namespace
    ///
    /// The copy has all of the original's objects, with their IDs and contents, and shares nothing
    /// with it. Programs that use the original wait in their calls until the copy is done.
    #[command(after_help = "\
Examples:
  sysvshim copy default before-upgrade
  sysvshim copy big /var/backups/big")]
    Copy(copy::Arguments),

    /// Remove a namespace with all its objects
    ///
    /// A namespace that a live process has open is refused, unless forced.
    #[command(after_help = "\
Examples:
  sysvshim remove big
  sysvshim remove --force /srv/app/ipc")]
    Remove {
        /// The namespace: a name, or the path of a directory
        name: OsString,
        /// Remove it even if it is in use
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        sharing: Sharing,
    },

    /// Verify a namespace's internal structures
    ///
    /// Prints each broken invariant, and exits with 1 if there is one.
    #[command(after_help = "\
Examples:
  sysvshim check
  sysvshim check /srv/app/ipc")]
    Check(Choice),

    /// Say what works here, and what to do about the rest
    ///
    /// Tries the kernel's own System V IPC, the store, how deaths are noticed, supervision and the
    /// library, each in a process of its own. Exits with 1 if programs cannot run on the shim.
    #[command(after_help = "\
Examples:
  sysvshim doctor
  sysvshim doctor --json | jq .supervision.works")]
    Doctor(doctor::Arguments),

    /// Compare the shim's IDs with the kernel's, and see how soon a stale ID returns
    ///
    /// Plays the same creations and removals on the preloaded library and on the running kernel,
    /// each in a fresh namespace, and exits with 1 if any result differs. It needs no root. Where
    /// the kernel is unavailable or in the other mode, it says so and shows the shim alone.
    #[command(after_help = "\
A script has one statement a line, and comments that start with #:
  create msg|sem|shm [NAME]
  remove NAME
  repeat COUNT
  end

Examples:
  sysvshim compare --svg ids.svg
  sysvshim compare --history steady --population 500
  sysvshim compare --history random --seed 7 --json
  sysvshim compare --script history.txt")]
    Compare(compare::Arguments),

    /// Print the library's path, for LD_PRELOAD
    #[command(after_help = "\
Examples:
  LD_PRELOAD=$(sysvshim library) ipcs")]
    Library,

    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  source <(sysvshim completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },

    /// Print the manual page
    #[command(after_help = "\
Examples:
  sysvshim man | man -l -")]
    Man,

    /// Supervise a program in the place of an exec
    #[command(hide = true, disable_help_flag = true)]
    Launch {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },

    /// Succeed only if this library is preloaded
    #[command(hide = true)]
    Probe { library: PathBuf },

    /// Examine one of the doctor's topics
    #[command(hide = true)]
    Examine { topic: doctor::Topic },

    /// Be one side of a comparison
    #[command(hide = true, subcommand)]
    Play(compare::Role),
}

impl Command {
    /// Whether it first clears up abandoned namespaces. Helpers leave that to the command that
    /// started them, and the doctor makes no call that a sandbox might kill it for.
    pub fn sweeps(&self) -> bool {
        use Command::{Doctor, Examine, Launch, Play, Probe};
        !matches!(self, Doctor(_) | Examine { .. } | Launch { .. } | Play(_) | Probe { .. })
    }
}

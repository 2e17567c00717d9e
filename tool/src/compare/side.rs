//! Starting a player on the shim or on the kernel, and reading its outcomes.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Error, Result, anyhow, bail};
use sysvshim_core::admin::Options;
use sysvshim_core::sys::program::Loader;

use super::history::History;
use super::id::{Mode, Outcome};
use crate::library::{self, Library};
use crate::namespace::Namespace;
use crate::private::Private;

/// One history being played in a fresh namespace.
pub struct Side {
    player: Child,
    outcomes: BufReader<ChildStdout>,
    namespace: Option<Private>,
}

impl Side {
    pub fn shim(library: &Library, mode: Mode, history: &History) -> Result<Self> {
        let private = Private::claim()?;
        let options = Options { extended: Some(mode == Mode::Extended), ..Options::default() };
        let namespace = Namespace { directory: private.directory().to_owned(), options };
        let limit = history.limit.map(|limit| limit.to_string());
        let setting = limit.as_deref().map(|limit| ("msgmni", limit));
        let mut command = library::unshimmed_self()?;
        namespace.hand_to(&mut command, setting.as_slice())?;
        library.preload(&mut command, Loader::Glibc);
        let mut side = Self::start(command.args(["play", "shim"]).arg(library.path()), history)?;
        side.namespace = Some(private);
        Ok(side)
    }

    pub fn kernel(history: &History) -> Result<Self> {
        Self::start(library::unshimmed_self()?.args(["play", "kernel"]), history)
    }

    fn start(command: &mut Command, history: &History) -> Result<Self> {
        let script = serde_json::to_vec(history)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut player = command.spawn().context("cannot start a process")?;
        // A player that has already died tells why at the first read.
        let _ = player.stdin.take().expect("it is piped").write_all(&script);
        let outcomes =
            BufReader::with_capacity(1 << 16, player.stdout.take().expect("it is piped"));
        Ok(Self { player, outcomes, namespace: None })
    }

    pub fn next(&mut self) -> Result<Outcome> {
        let mut bytes = [0; 4];
        match self.outcomes.read_exact(&mut bytes) {
            Ok(()) => Ok(Outcome(i32::from_ne_bytes(bytes))),
            Err(_) => Err(self.cause_of_death()?),
        }
    }

    fn cause_of_death(&mut self) -> Result<Error> {
        let said = io::read_to_string(self.player.stderr.take().context("the player has ended")?)?;
        let status = self.player.wait()?;
        Ok(match said.lines().next() {
            Some(line) => anyhow!("{}", line.trim_start_matches("sysvshim: ")),
            None if status.signal() == Some(libc::SIGSYS) => anyhow!("a seccomp filter forbids it"),
            None => anyhow!("the process that made the calls ended early, with {status}"),
        })
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        // The namespace can go only after its last user.
        let _ = self.player.kill();
        let _ = self.player.wait();
    }
}

/// The running kernel's mode: the first ID past the first cycle is the size of its table.
pub fn kernel_mode() -> Result<Mode> {
    let rounds = u64::from(Mode::Extended.minimum_cycle()) + 1;
    let mut kernel = Side::kernel(&History::steady(0, Some(rounds)))?;
    let mut last = 0;
    for _ in 0..rounds {
        let created = kernel.next()?;
        let Some(id) = created.id() else { bail!("msgget fails with {created}") };
        last = id;
        kernel.next()?;
    }
    Ok(if last == Mode::Extended.table_size() { Mode::Extended } else { Mode::Standard })
}

/// Older kernels and most containers keep the limit from us, even in a namespace of our own.
pub fn kernel_allows(limit: u32) -> bool {
    Side::kernel(&History::full(limit, None)).and_then(|mut kernel| kernel.next()).is_ok()
}

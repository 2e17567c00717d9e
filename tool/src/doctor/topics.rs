//! What the doctor examines. Each answer comes from trying the real thing.

use anyhow::{Context, Result};
use clap::ValueEnum;
use rustix::fs::statfs;
use sysvshim_core::admin;
use sysvshim_core::segment_files::is_kernel_open;
use sysvshim_core::store::Absence;
use sysvshim_core::sys::file::Space;
use sysvshim_core::sys::futex::can_wait_on_several;

use super::{Finding, trials};
use crate::library::Library;
use crate::output::size;
use crate::private::Private;

/// Below this, a database's or a browser's segments are unlikely to fit.
const SMALL_STORE: u64 = 256 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum Topic {
    Kernel,
    Store,
    Deaths,
    Supervision,
    Libraries,
}

impl Topic {
    pub(super) fn name(self) -> String {
        self.to_possible_value().expect("no topic is skipped").get_name().to_owned()
    }

    /// Whether programs cannot run on the shim without it.
    pub(super) fn is_vital(self) -> bool {
        matches!(self, Self::Store | Self::Deaths | Self::Libraries)
    }

    pub(super) fn examine(self) -> Result<Finding> {
        match self {
            Self::Kernel => kernel(),
            Self::Store => store(),
            Self::Deaths => deaths(),
            Self::Supervision => supervision(),
            Self::Libraries => libraries(),
        }
    }

    /// What to do if it does not work.
    pub(super) fn remedy(self) -> &'static str {
        match self {
            Self::Kernel => "the shim does not need it: start programs with `sysvshim run`",
            Self::Store => "choose a directory that you can write with --store or SYSVSHIM_STORE",
            Self::Deaths => "the shim needs a store that works, flock and futex",
            Self::Supervision => "static, Go and 32-bit programs need it: allow ptrace",
            Self::Libraries => "build or install sysvshim again on this machine",
        }
    }
}

fn kernel() -> Result<Finding> {
    trials::ask_kernel()?;
    let advice = "calls that escape the shim would use it unnoticed; `run --strict` prevents that";
    Ok(Finding::works("the kernel has System V IPC of its own").advise(true, advice))
}

fn store() -> Result<Finding> {
    let home = admin::home(Absence::Create)?;
    let space = statfs(&home).with_context(|| format!("cannot measure {}", home.display()))?;
    let Space { size: total, free, is_memory, is_executable, .. } = space.into();
    let (is_noexec, has_kernel) = (!is_executable, is_kernel_open());
    let traits = [(!is_memory, ", on a disk"), (is_noexec, ", noexec")];
    let traits: String = traits.iter().filter(|it| it.0).map(|it| it.1).collect();
    let summary = format!("{}: {} free of {}{traits}", home.display(), size(free), size(total));
    let keeps_locks = Private::claim_in(&home).map_err(Into::into).and_then(try_namespace);
    let loses_locks = matches!(keeps_locks, Ok(false));
    let finding = match keeps_locks {
        Ok(_) => Finding::works(summary),
        Err(error) => Finding::fails(Topic::Store, &error.context(summary)),
    };
    let elsewhere = match has_kernel {
        true => "segments that do not fit go to the kernel's shared memory; --store moves all",
        false => "segments that do not fit go to /var/tmp; --store moves all",
    };
    Ok(finding
        .advise(free < SMALL_STORE, elsewhere)
        .advise(is_noexec, "a segment that a JIT makes executable is moved off this store")
        .advise(
            loses_locks,
            "a mapping holds no lock here, so each program keeps one descriptor open",
        )
        .with("in_memory", is_memory)
        .with("mappings_keep_locks", !loses_locks)
        .with("kernel_segments", has_kernel)
        .with("directory", home.to_string_lossy())
        .with("size", total)
        .with("free", free)
        .with("noexec", is_noexec))
}

fn deaths() -> Result<Finding> {
    // That takes file locks, which are the sign of life where there is no better one.
    try_namespace(Private::claim()?)?;
    let (robust_futex, futex_waitv) = (trials::is_death_flagged()?, can_wait_on_several());
    let sign = if robust_futex { "robust futexes" } else { "file locks" };
    let sleepers = if robust_futex && futex_waitv { "are woken at once" } else { "poll" };
    Ok(Finding::works(format!("noticed by {sign}; those who wait for a dead holder {sleepers}"))
        .advise(!robust_futex, "this is safe, but slower; allow set_robust_list if you can")
        .advise(robust_futex && !futex_waitv, "waking at once takes futex_waitv, from Linux 5.16")
        .with("robust_futex", robust_futex)
        .with("futex_waitv", futex_waitv))
}

fn supervision() -> Result<Finding> {
    let way = sysvshim_supervisor::probe()?;
    Ok(Finding::works(format!("static, Go and 32-bit programs can be served: {way}")))
}

fn libraries() -> Result<Finding> {
    let path = Library::find()?.path().to_string_lossy().into_owned();
    let summary = format!("{path}, for {} programs of glibc and musl", std::env::consts::ARCH);
    Ok(Finding::works(summary).with("paths", [path]))
}

/// Creates the namespace, which tries its store, and lets it go again. Returns whether a mapping
/// keeps its file's lock there.
fn try_namespace(private: Private) -> Result<bool> {
    Ok(admin::mappings_keep_locks(private.directory())?)
}

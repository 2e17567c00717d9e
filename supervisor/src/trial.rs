//! Finding the fastest way in that works here, by trying each on a child.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::sys::{prctl, ptrace};
use nix::unistd::{ForkResult, Pid, fork};
use procfs_core::sys::kernel::Version;
use sysvshim_core::sys::arch::system_call;

use crate::arch::ABIS;
use crate::call::Syscall;
use crate::detached;
use crate::events::Events;
use crate::filter::{Interception, Mechanisms, Way};
use crate::held::{Ending, Held, Known};
use crate::memory::{AddressSpace, Memory, is_reachable};
use crate::tracee::{self, Tracee};

/// What the trial's calls return. None would from the kernel.
const ANSWER: i64 = 0x7a11;

/// `launcher` has named us as its tracer. If no filter binds it, a trial would only cost time.
pub fn choose(
    events: &'static Events,
    mechanisms: Mechanisms,
    launcher: Pid,
    is_unfiltered: bool,
) -> Result<Interception> {
    let release = rustix::system::uname().release().to_string_lossy().parse();
    let is_recent = release.is_ok_and(|release: Version| release >= Version::new(5, 3, 0));
    if is_unfiltered && is_recent && is_reachable(launcher) {
        return Ok(Interception { way: Way::Trace, mechanisms });
    }
    for way in [Way::Trace, Way::Trap, Way::EveryCall] {
        let interception = Interception { way, mechanisms };
        if works(events, interception)? {
            return Ok(interception);
        }
    }
    bail!("ptrace cannot intercept system calls here (it takes Linux 5.3)")
}

fn works(events: &'static Events, interception: Interception) -> Result<bool> {
    let calls = calls(interception);
    let (mut is_traced, mut announce) = io::pipe()?;
    // SAFETY: the tracer has one thread, so its child may do anything.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? else {
        drop(announce);
        if is_traced.read_exact(&mut [0]).is_ok() {
            let _ = make_calls(interception, &calls);
        }
        detached::exit(true)
    };
    take_hold(child, interception.way).inspect_err(|_| {
        let _ = kill(child, Signal::SIGKILL);
        let _ = waitpid(child, None);
    })?;
    announce.write_all(&[0])?;
    let answered = Rc::new(Cell::new(0));
    let count = answered.clone();
    events.follow(child, interception.way, AddressSpace::new(child), async move |tracee| {
        tracee.follow(answer(tracee, &count)).await;
    });
    if let Some(last) = events.run(|_| {})? {
        ptrace::detach(last, None)?;
        waitpid(last, None)?;
    }
    Ok(answered.get() == calls.len())
}

fn take_hold(child: Pid, way: Way) -> Result<()> {
    tracee::seize(child, way).context("ptrace is refused, by Yama or by a sandbox")?;
    ensure!(
        !Memory { thread: child, space: AddressSpace::new(child) }.is_locked(),
        "the memory of a traced process cannot be read"
    );
    Ok(())
}

/// Each System V call that is served, since an outer filter may treat them differently. Then one
/// that is watched, which the child makes only if it has liked every answer.
fn calls(interception: Interception) -> Vec<i64> {
    let is_served = |syscall| matches!(syscall, Syscall::Ipc(kind) if interception.mechanisms.include(kind.mechanism()));
    let served = ABIS[0].syscalls().filter(|it| is_served(it.1)).map(|it| it.0);
    served.chain([libc::SYS_munmap]).collect()
}

fn make_calls(interception: Interception, calls: &[i64]) -> Result<()> {
    // An outer filter may kill it, which should leave no core file.
    prctl::set_dumpable(false)?;
    interception.install_filter()?;
    // They go by instruction, since the preload of an enclosing run would serve libc's `syscall`.
    // SAFETY: if one reaches the kernel after all, it names nothing and creates nothing.
    calls.iter().all(|&call| unsafe { system_call(call, [usize::MAX, 0, 0, 0, 0, 0]) } == ANSWER);
    Ok(())
}

async fn answer(tracee: &Tracee, count: &Cell<usize>) -> nix::Result<Infallible> {
    loop {
        let mut stop = tracee.next_stop().await?;
        if let Some(known) = Known::at(tracee, stop)?
            && known.arguments[0] == u64::MAX
        {
            stop = Held::new(tracee, stop, known)?.end(Ending::Result(ANSWER)).await?;
            count.set(count.get() + 1);
        }
        tracee.resume(stop, false)?;
    }
}

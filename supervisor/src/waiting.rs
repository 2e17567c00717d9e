//! Waiting for a proxy's reply in a way that signals can end.
//!
//! A thread in a ptrace stop notices no signal. That is fine for the moment that most calls take.
//! Once the proxy is asleep, the thread is parked in a `ppoll` for nothing, which any signal ends.
//! The proxy is then interrupted, and its reply alone says whether the call took effect. So no call
//! is lost or made twice.

use futures_lite::future;
use nix::Result;

use super::call::{Kind, Syscall};
use super::held::Held;
use super::proxy::Proxy;
use super::proxy::protocol::Reply;
use super::status::{Disposition, Status};
use super::tracee::{ERESTARTNOHAND, Stop};

/// The reply to the request that `proxy` has been sent, and whether a handler is about to run.
pub async fn await_reply(held: &mut Held<'_>, proxy: &Proxy, kind: Kind) -> Result<(Reply, bool)> {
    if let Some(reply) = proxy.unless_asleep(proxy.reply()).await {
        return Ok((reply?, false));
    }
    let tracee = held.tracee;
    held.aim(Syscall::Ppoll, [0; 6])?;
    loop {
        tracee.step(0)?;
        let replied = async { Err(proxy.reply().await) };
        held.stop = match future::or(replied, async { Ok(tracee.next_stop().await) }).await {
            Ok(stop) => stop?,
            Err(reply) => {
                tracee.interrupt()?;
                held.stop = tracee.next_stop().await?;
                return Ok((reply?, false));
            }
        };
        let will_be_handled = match held.stop {
            Stop::Signal(signal) => match Status::of(tracee.id())?.disposition(signal) {
                // Only a traced thread is woken for these. The call keeps its place and its time.
                Disposition::Ignored => continue,
                disposition => disposition == Disposition::Handled,
            },
            Stop::Group => false,
            // A filter has refused `ppoll`, so the thread waits where it is.
            Stop::Return(result) if result != -ERESTARTNOHAND => {
                return Ok((proxy.reply().await?, false));
            }
            // This call must be repeated before the kernel takes it for an interrupted one.
            Stop::Return(_) if !kind.may_fail_with_eintr() => false,
            // The kernel goes on to a signal, or else starts `ppoll` again.
            _ => continue,
        };
        return Ok((proxy.interrupt().await?, will_be_handled));
    }
}

//! Waiting for a proxy's reply in a way that signals can end.
//!
//! A thread in a ptrace stop notices no signal. That is fine for the moment that most calls take.
//! Once the proxy is asleep, the thread is parked in a `ppoll` for nothing, which any signal ends.
//! The proxy is then interrupted, and its reply alone says whether the call took effect. So no call
//! is lost or made twice.

use futures_lite::future;
use nix::Result;

use crate::call::{Kind, Syscall};
use crate::held::Held;
use crate::proxy::Proxy;
use crate::proxy::protocol::Reply;
use crate::status::{Disposition, Status};
use crate::tracee::{ERESTARTNOHAND, Stop};

/// The reply to the request that `proxy` has been sent, and whether a handler is about to run.
pub async fn await_reply(held: &mut Held<'_>, proxy: &Proxy, kind: Kind) -> Result<(Reply, bool)> {
    if let Some(reply) = proxy.unless_asleep(proxy.reply()).await {
        return Ok((reply?, false));
    }
    let tracee = held.tracee;
    park(held, proxy).await?;
    loop {
        tracee.step(0)?;
        let spoken = async { Err(proxy.reply_or_message().await) };
        held.stop = match future::or(spoken, async { Ok(tracee.next_stop().await) }).await {
            Ok(stop) => stop?,
            Err(spoken) => {
                tracee.interrupt()?;
                held.stop = tracee.next_stop().await?;
                if let Some(reply) = spoken? {
                    return Ok((reply, false));
                }
                park(held, proxy).await?;
                continue;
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

/// Has the thread write what the proxy has said so far, and sets it up to wait for a signal.
async fn park(held: &mut Held<'_>, proxy: &Proxy) -> Result<()> {
    held.messages.append(&mut proxy.messages.borrow_mut());
    held.write_messages().await?;
    held.admit_signals()?;
    held.aim(held.known.another(Syscall::Ppoll, &[]))
}

//! The whole life of a proxy, from its fork until the tracer kills it.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use sysvshim_core::store::Absence;
use sysvshim_core::{Errno, Gate, Result};

use super::calls::StandIn;
use super::namespace::{OpenNamespace, refusal};
use super::protocol::{self, Packet};
use super::{Messages, log, signals};
use crate::detached;
use crate::environment::Environment;
use crate::status::User;

/// The socket to the tracer, and the messages for it. The core's call-back takes no argument.
static LINE: OnceLock<(UnixStream, Messages)> = OnceLock::new();

/// If the tracer dies before this process can be told to follow it, the socket ends.
pub fn serve(socket: UnixStream, environment: &Environment) -> io::Result<()> {
    prctl::set_name(c"sysvshim-proxy")?;
    detached::close_all_but(&socket)?;
    let is_user = environment.user.as_ref().map_or(Ok(()), assume);
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let messages = Messages::capture()?;
    let (socket, _) = LINE.get_or_init(|| (socket, messages));
    signals::catch_faults()?;
    let gate = signals::catch_interruptions()?;
    log::configure(&environment.variables);

    let (mut requests, mut stand_in) = (BufReader::new(socket), Err(Errno::NOENT));
    loop {
        let request = protocol::receive(&mut requests)?;
        gate.clear_signal();
        gate.on_sleep(Some(|| {
            log::note_blocked();
            let _ = pass_messages_on();
        }));
        stand_in = stand_in.or_else(|_| is_user.and_then(|()| join(environment, gate)));
        let reply = match &mut stand_in {
            Ok(stand_in) => stand_in.answer(&request),
            Err(errno) => refusal(*errno),
        };
        pass_messages_on()?;
        protocol::send(socket, &Packet::Reply(reply))?;
    }
}

fn join(environment: &Environment, gate: &'static Gate) -> Result<StandIn> {
    let open = || OpenNamespace::open(&environment.variables, Absence::Create);
    StandIn::new(environment.namespace.map_or_else(open, Ok)?, gate)
}

/// A program that has dropped root must not get root's access to the paths in its environment.
fn assume(user: &User) -> Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    if uid != geteuid() {
        set_thread_groups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
    }
    Ok(())
}

fn pass_messages_on() -> io::Result<()> {
    let Some((socket, messages)) = LINE.get() else { return Ok(()) };
    let text = messages.take();
    if text.is_empty() { Ok(()) } else { protocol::send(socket, &Packet::Message(text)) }
}

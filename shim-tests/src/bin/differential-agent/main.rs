//! One actor of the differential tester: an ordinary program that makes the calls it is sent.
//!
//! It knows nothing of the shim. Its arguments are two descriptors, for requests and answers.

#![allow(unsafe_code)]

mod buffer;
mod calls;
mod habitat;
mod identity;
mod protocol;

use std::fs::File;
use std::io::{self, BufReader};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, mem, process, ptr};

use calls::Caller;
use protocol::{Outcome, PLAIN_SIGNAL, RESTARTING_SIGNAL, Request};

fn main() -> io::Result<()> {
    let numbers: Vec<_> = env::args().skip(1).map_while(|number| number.parse().ok()).collect();
    let mut channel =
        numbers.try_into().map_err(|_| io::Error::other("expected two descriptors"))?;
    set_action(RESTARTING_SIGNAL, do_nothing as *const () as usize, libc::SA_RESTART);
    set_action(PLAIN_SIGNAL, do_nothing as *const () as usize, 0);
    // Children of a fresh program are reaped at once and theirs stay zombies, so both occur.
    set_action(libc::SIGCHLD, libc::SIG_IGN, 0);
    let mut caller = Caller::new();
    loop {
        channel = serve(channel, &mut caller)?;
        set_action(libc::SIGCHLD, libc::SIG_DFL, 0);
    }
}

/// Returns only in a forked child, with the channel that the child is to serve.
fn serve(channel: [RawFd; 2], caller: &mut Caller) -> io::Result<[RawFd; 2]> {
    // SAFETY: the tester passes open pipes, and they are never closed.
    let [requests, answers] =
        channel.map(|end| ManuallyDrop::new(unsafe { File::from_raw_fd(end) }));
    let answer = |outcomes: Vec<Outcome>| protocol::send(&*answers, &outcomes);
    let mut requests = BufReader::new(&*requests);
    let number = |value| Outcome { value, ..Outcome::default() };
    answer(vec![number(habitat::outer_pid()?), number(process::id().into())])?;
    loop {
        match protocol::receive(&mut requests)? {
            Request::Calls(calls) => answer(calls.iter().map(|call| caller.make(call)).collect())?,
            Request::Fork { channel, is_contained, filter } => {
                // SAFETY: the process has one thread between requests.
                match unsafe {
                    if is_contained { habitat::fork_into_container() } else { libc::fork() }
                } {
                    -1 => return Err(io::Error::last_os_error()),
                    0 => {
                        filter.into_iter().for_each(habitat::install);
                        return Ok(channel);
                    }
                    child => answer(vec![number(child.into())])?,
                }
            }
            Request::Exec { bare } => return Err(exec(channel, bare)),
            Request::Exit => process::exit(0),
        }
    }
}

fn exec(channel: [RawFd; 2], bare: bool) -> io::Error {
    // The loader ignores LD_PRELOAD when the real and effective IDs differ.
    identity::become_root();
    let mut command = Command::new("/proc/self/exe");
    if bare {
        command.env_remove("LD_PRELOAD").env("SYSVSHIM_TICKET", "");
    }
    command.args(channel.map(|end| end.to_string())).exec()
}

extern "C" fn do_nothing(_signal: i32) {}

fn set_action(signal: i32, handler: libc::sighandler_t, flags: i32) {
    // SAFETY: all zeroes is a valid `sigaction`, and the only handler does nothing.
    let result = unsafe {
        let action = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..mem::zeroed() };
        libc::sigaction(signal, &action, ptr::null_mut())
    };
    assert_eq!(result, 0, "sigaction: {}", io::Error::last_os_error());
}

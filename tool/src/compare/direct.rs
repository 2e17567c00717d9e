//! The shim's side of a comparison in a static tool, which nothing can be preloaded into. It calls
//! the same core that the library does.

use std::env;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow};
use libc::{IPC_PRIVATE, IPC_RMID};
use sysvshim_core::store::{Absence, Request};
use sysvshim_core::sys::identity::Identity;
use sysvshim_core::sys::process::Pid;
use sysvshim_core::sys::user::User;
use sysvshim_core::{Caller, Done, Errno, Failure, Id, Key, LAYOUT, Namespace, msg, sem, shm};

use super::id::Kind;
use super::player::{Call, PERMISSIONS};

/// Joins the namespace that the environment names, for the rest of the process's life.
pub fn join() -> Result<Caller<'static>> {
    let variables: Vec<_> = env::vars_os().collect();
    let variable =
        |name: &str| variables.iter().find(|it| it.0 == name).map(|(_, value)| value.as_bytes());
    let mut request = Request::new();
    let opened =
        request.read(variable).and_then(|()| Namespace::open(&request, LAYOUT, Absence::Refuse));
    let namespace = Box::leak(Box::new(opened.map_err(|cause| anyhow!("{cause}"))?));
    let caller = namespace.visit(Box::leak(Box::default()), &Identity::own(Pid::own()));
    caller.map_err(|failure| anyhow!("cannot join the namespace: {failure:?}"))
}

#[allow(unsafe_code)]
pub fn make<'n>(caller: &'n Caller<'n>, wanted: Call) -> i32 {
    // SAFETY: IPC_RMID uses no buffer.
    let (key, none) = (Key(IPC_PRIVATE), unsafe { User::new(0) });
    let number = |done: Done<Id>| done.map(|id| id.0);
    let outcome = caller.attempt(|call| match wanted {
        Call::Create(Kind::Msg) => msg::get(call, key, PERMISSIONS).map(number),
        Call::Create(Kind::Sem) => sem::get(call, key, 1, PERMISSIONS).map(number),
        Call::Create(Kind::Shm) => shm::get(call, key, 1, PERMISSIONS).map(number),
        Call::Remove(Kind::Msg, id) => msg::control(call, Id(id), IPC_RMID, none),
        Call::Remove(Kind::Sem, id) => sem::control(call, Id(id), 0, IPC_RMID, 0, none),
        Call::Remove(Kind::Shm, id) => shm::control(call, Id(id), IPC_RMID, none),
    });
    // With no other process and no signal handler, no call needs a second attempt.
    let errno = match outcome {
        Ok(Done(Ok(result))) => return result,
        Ok(Done(Err(errno))) | Err(Failure::Refused(errno)) => errno,
        Err(Failure::NoRoom) => Errno::NOMEM,
        Err(_) => Errno::IO,
    };
    -errno.raw_os_error()
}

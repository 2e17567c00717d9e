//! Threads that make System V calls on one real namespace.

use crate::model::atomic::SHARED;
use crate::store::{Absence, Request};
use crate::sys::abi::{MsqidDs, Sembuf, Timespec};
use crate::sys::identity::Identity;
use crate::sys::process::Pid;
use crate::sys::user::User;
use crate::{Attempt, Call, Caller, Done, Errno, Id, Key, LAYOUT, Namespace, Result, msg, sem};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A thread as it has joined. Each call starts from that state, so that executions are alike.
#[derive(Clone, Copy)]
pub struct Actor(&'static Caller<'static>);

pub fn join<const N: usize>(directory: &Path) -> [Actor; N] {
    let mut request = Request::new();
    let name = directory.as_os_str().as_bytes();
    request.read(|variable| (variable == "SYSVSHIM_NAMESPACE").then_some(name)).unwrap();
    let namespace =
        Box::leak(Box::new(Namespace::open(&request, LAYOUT, Absence::Create).unwrap()));
    let start = std::ptr::from_ref(namespace.view().process_table()).addr();
    SHARED.set(start..start + (1 << 19));
    let (membership, identity) = (crate::Membership::new(), Identity::own(Pid::own()));
    let space = identity.pid.space;
    [(); N].map(|()| {
        let caller = namespace.join(&membership, Box::leak(Box::default()), space, &identity);
        Actor(Box::leak(Box::new(caller.expect("it can join"))))
    })
}

fn user<T>(value: &mut T) -> User {
    // SAFETY: each caller passes what its call reads or writes.
    unsafe { User::new(std::ptr::from_mut(value) as usize) }
}

#[repr(C)]
struct Message {
    kind: i64,
    text: u8,
}

impl<'n> crate::Thread<'n> for &'n Caller<'n> {
    fn caller(self) -> Attempt<&'n Caller<'n>> {
        Ok(self)
    }

    fn give_way(self) -> Result<()> {
        Ok(())
    }

    fn report_damage(self) -> Errno {
        panic!("a call saw a state that no sound namespace has")
    }
}

impl Actor {
    fn call<R>(self, body: impl FnMut(&mut Call) -> Attempt<Done<R>>) -> Result<R> {
        // SAFETY: the copy is never dropped, and the original is never used.
        let caller = ManuallyDrop::new(unsafe { std::ptr::read(self.0) });
        // SAFETY: the reference does not outlive the call.
        crate::run(unsafe { &*std::ptr::from_ref::<Caller>(&caller) }, body)
    }

    /// A queue with room for this many messages.
    pub fn new_queue(self, room: u64) -> Id {
        let queue = self.call(|call| msg::get(call, Key(0), 0o600)).unwrap();
        let mut status = MsqidDs::default();
        self.call(|call| msg::control(call, queue, libc::IPC_STAT, user(&mut status))).unwrap();
        status.qbytes = room;
        self.call(|call| msg::control(call, queue, libc::IPC_SET, user(&mut status))).unwrap();
        queue
    }

    /// Sends `number` as both the type and the text.
    pub fn send(self, queue: Id, number: u8) -> Result<()> {
        let mut message = Message { kind: number.into(), text: number };
        self.call(|call| msg::send(call, queue, user(&mut message), 1, 0))
    }

    pub fn receive(self, queue: Id, flags: i32) -> Result<u8> {
        let mut message = Message { kind: 0, text: 0 };
        let size = self.call(|call| msg::receive(call, queue, user(&mut message), 1, 0, flags))?;
        assert_eq!((size, message.kind), (1, message.text.into()), "a message was torn");
        Ok(message.text)
    }

    pub fn new_semaphore(self) -> Id {
        self.call(|call| sem::get(call, Key(0), 1, 0o600)).unwrap()
    }

    pub fn change(self, set: Id, op: i16, microseconds: Option<i64>) -> Result<()> {
        let mut operation = Sembuf { num: 0, op, flags: 0 };
        let mut timeout = microseconds.map(|it| Timespec { seconds: 0, nanoseconds: 1000 * it });
        // SAFETY: a null pointer asks for no time-out.
        let timeout = timeout.as_mut().map_or(unsafe { User::new(0) }, user);
        self.call(|call| sem::operate(call, set, user(&mut operation), 1, timeout))
    }

    pub fn value(self, set: Id) -> i32 {
        self.call(|call| sem::control(call, set, 0, libc::GETVAL, 0, user(&mut ()))).unwrap()
    }
}

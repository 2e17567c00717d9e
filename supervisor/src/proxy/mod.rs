//! Proxies: processes that make calls in a traced process's name, one call at a time.
//!
//! The namespace sees a proxy's signs of life. Killing it therefore tells the namespace that the
//! caller has died, by the very path that preloaded programs rely on.

mod calls;
mod log;
mod messages;
mod namespace;
pub mod protocol;
mod serve;
mod shortcut;
mod signals;
mod window;

use std::cell::{Cell, RefCell};
use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::rc::Weak;

use async_channel::Receiver;
use futures_lite::future;
use nix::Result;
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{ForkResult, Pid, fork};

pub use messages::Messages;
pub use namespace::{Member, OpenNamespace};
use protocol::{Packet, Reply, Request};
pub use shortcut::Shortcut;

use crate::detached;
use crate::environment::Environment;
use crate::events::Events;
use crate::status::Status;

/// The tracer's end of a proxy, which is killed when this is dropped.
pub struct Proxy {
    events: &'static Events,
    pid: Pid,
    socket: RefCell<BufReader<UnixStream>>,
    is_readable: Receiver<()>,
    owes_a_reply: Cell<bool>,
    /// What the proxy has written to its standard error, and no thread has taken yet.
    pub messages: RefCell<Vec<u8>>,
}

impl Proxy {
    /// If somebody else kills the proxy, the tracer kills `process`.
    #[allow(unsafe_code)]
    pub fn start(
        events: &'static Events,
        environment: &Environment,
        process: Weak<Pid>,
    ) -> Result<Self> {
        let (socket, far_end) = UnixStream::pair().or(Err(Errno::ENOMEM))?;
        // SAFETY: the tracer has one thread, so its child may do anything.
        let ForkResult::Parent { child: pid } = unsafe { fork() }.or(Err(Errno::ENOMEM))? else {
            drop(socket);
            detached::exit(serve::serve(far_end, environment).is_ok())
        };
        let is_readable = events.listen(pid, &socket, process);
        let is_readable = is_readable.inspect_err(|_| events.dismiss(pid, &socket))?;
        let (socket, messages) = (RefCell::new(BufReader::new(socket)), RefCell::default());
        Ok(Self { events, pid, socket, is_readable, owes_a_reply: Cell::new(false), messages })
    }

    pub async fn ask(&self, request: &Request) -> Result<Reply> {
        // The thread that asked before may have been killed while it waited.
        if self.owes_a_reply.get() {
            self.reply().await?;
        }
        self.send(request)?;
        self.reply().await
    }

    pub fn send(&self, request: &Request) -> Result<()> {
        self.owes_a_reply.set(true);
        protocol::send(self.socket.borrow().get_ref(), request).or(Err(Errno::EIO))
    }

    pub async fn reply(&self) -> Result<Reply> {
        loop {
            if let Some(reply) = self.reply_or_message().await? {
                return Ok(reply);
            }
        }
    }

    /// Waits for the reply, or returns `None` once it has added to [`Self::messages`].
    pub async fn reply_or_message(&self) -> Result<Option<Reply>> {
        // One wake-up may stand for two packets, or for one that has been read already.
        while !self.has_packet() {
            self.is_readable.recv().await.or(Err(Errno::EIO))?;
        }
        let packet = protocol::receive(&mut *self.socket.borrow_mut()).or(Err(Errno::EIO))?;
        self.owes_a_reply.set(matches!(packet, Packet::Message(_)));
        match packet {
            Packet::Message(text) => self.messages.borrow_mut().extend(text),
            Packet::Reply(reply) => return Ok(Some(reply)),
        }
        Ok(None)
    }

    fn has_packet(&self) -> bool {
        let socket = self.socket.borrow();
        !socket.buffer().is_empty() || rustix::io::ioctl_fionread(socket.get_ref()) != Ok(0)
    }

    /// Runs `work`, but gives up on it if the proxy is seen asleep: its call has to wait.
    pub async fn unless_asleep<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let fall_asleep = async {
            self.events.tick().await;
            while Status::of(self.pid).is_ok_and(|status| status.is_running()) {
                self.events.tick().await;
            }
            None
        };
        future::or(async { Some(work.await) }, fall_asleep).await
    }

    /// Makes the current call stop waiting. The reply says whether it took effect first.
    pub async fn interrupt(&self) -> Result<Reply> {
        // A signal that comes before the proxy has begun the call is forgotten.
        let insist = async {
            loop {
                kill(self.pid, signals::INTERRUPT).or(Err(Errno::EIO))?;
                self.events.tick().await;
            }
        };
        future::or(self.reply(), insist).await
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.events.dismiss(self.pid, self.socket.get_mut().get_ref());
    }
}

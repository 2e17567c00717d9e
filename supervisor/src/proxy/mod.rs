//! Proxies: processes that make calls in a traced process's name, one call at a time.
//!
//! The namespace sees a proxy's signs of life. Killing it therefore tells the namespace that the
//! caller has died, by the very path that preloaded programs rely on.

mod calls;
mod log;
mod namespace;
pub mod protocol;
mod shortcut;
mod signals;
mod window;

use std::cell::RefCell;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use async_channel::Receiver;
use futures_lite::future;
use nix::Result;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};

use calls::StandIn;
pub use namespace::{Member, OpenNamespace};
use protocol::{Reply, Request};
pub use shortcut::Shortcut;

use super::descriptors;
use super::events::Events;
use super::status::Status;

/// The tracer's end of a proxy, which is killed when this is dropped.
pub struct Proxy {
    events: &'static Events,
    pid: Pid,
    socket: RefCell<BufReader<UnixStream>>,
    is_readable: Receiver<()>,
    /// Held while it owes a reply.
    debt: RefCell<Option<Rc<()>>>,
}

impl Proxy {
    #[allow(unsafe_code)]
    pub fn start(events: &'static Events, namespace: OpenNamespace, process: Pid) -> Result<Self> {
        let (socket, far_end) = UnixStream::pair().or(Err(Errno::ENOMEM))?;
        // SAFETY: the tracer has one thread, so its child may do anything.
        let ForkResult::Parent { child: pid } = unsafe { fork() }.or(Err(Errno::ENOMEM))? else {
            drop(socket);
            std::process::exit(serve(far_end, namespace).is_err().into())
        };
        let is_readable = events.listen(pid, &socket, process);
        let is_readable = is_readable.inspect_err(|_| events.dismiss(pid, &socket))?;
        let socket = RefCell::new(BufReader::new(socket));
        Ok(Self { events, pid, socket, is_readable, debt: RefCell::default() })
    }

    pub async fn ask(&self, request: &Request) -> Result<Reply> {
        // The thread that asked before may have been killed while it waited.
        if self.debt.borrow().is_some() {
            self.reply().await?;
        }
        self.send(request)?;
        self.reply().await
    }

    pub fn send(&self, request: &Request) -> Result<()> {
        self.debt.replace(Some(self.events.expect_reply()));
        protocol::send(self.socket.borrow().get_ref(), request).or(Err(Errno::EIO))
    }

    pub async fn reply(&self) -> Result<Reply> {
        self.is_readable.recv().await.or(Err(Errno::EIO))?;
        self.debt.take();
        protocol::receive(&mut *self.socket.borrow_mut()).or(Err(Errno::EIO))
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

/// The whole life of a proxy. If the tracer dies before it can be told to follow, its socket ends.
fn serve(socket: UnixStream, namespace: OpenNamespace) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"sysvshim-proxy")?;
    descriptors::close_all_but(&socket)?;
    let gate = signals::catch_interruptions()?;
    let mut stand_in = StandIn::new(namespace, gate)?;
    let mut requests = BufReader::new(&socket);
    loop {
        let request = protocol::receive(&mut requests)?;
        gate.clear_signal();
        gate.on_sleep(Some(log::note_blocked));
        let reply = stand_in.answer(&request);
        protocol::send(&socket, &reply)?;
    }
}

//! A traced process, and who makes its calls.

use std::cell::RefCell;

use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::arguments::Arguments;
use super::call::Call;
use super::events::Events;
use super::filter::Interception;
use super::held::{Ending, Held};
use super::proxy::protocol::{Action, NativeCall, Reply, Request};
use super::proxy::{Member, OpenNamespace, Proxy, Shortcut};
use super::status::Identity;
use super::waiting::await_reply;

/// What the whole tree shares.
pub struct Tracer {
    pub events: &'static Events,
    pub interception: Interception,
    pub namespace: OpenNamespace,
    pub shortcut: RefCell<Shortcut>,
}

/// Its threads share this, so it is dropped as the last one ends. That kills the proxies, which
/// have witnessed its undo adjustments.
pub struct Process {
    pub tracer: &'static Tracer,
    pub id: Pid,
    /// The tracer's place in its name, once a proxy has witnessed an adjustment.
    visitor: RefCell<Option<Member>>,
    /// As many as it has ever had calls under way at once.
    idle_proxies: RefCell<Vec<Proxy>>,
}

impl Process {
    pub fn new(tracer: &'static Tracer, id: Pid) -> Self {
        Self { tracer, id, visitor: RefCell::default(), idle_proxies: RefCell::default() }
    }

    /// Makes any call but `shmat` and `shmdt`.
    pub async fn make(
        &self,
        held: &mut Held<'_>,
        call: Call,
        identity: &Identity,
    ) -> Result<Ending> {
        let mut arguments = Arguments::new(call, held.tracee.memory());
        loop {
            let native = match arguments.fetch() {
                Ok(native) => native,
                Err(errno) => return Ok(Err(errno).into()),
            };
            let (reply, will_be_handled) = match self.try_shortcut(identity, &native) {
                Some(reply) => (reply, false),
                None => self.delegate(held, identity, native).await?,
            };
            return Ok(match reply {
                Reply::Done(result, output) => arguments.deliver(output).map(|()| result).into(),
                Reply::FetchMore => {
                    arguments.reach_further();
                    continue;
                }
                Reply::Failed(libc::EINTR) if call.kind.survives_a_stop() && !will_be_handled => {
                    Ending::RepeatUnlessHandled
                }
                Reply::Failed(errno) => Err(Errno::from_raw(errno)).into(),
                _ => Ending::Repeat,
            });
        }
    }

    pub fn start_proxy(&self) -> Result<Proxy> {
        Proxy::start(self.tracer.events, self.tracer.namespace, self.id)
    }

    fn try_shortcut(&self, identity: &Identity, call: &NativeCall) -> Option<Reply> {
        let mut visitor = self.visitor.borrow_mut();
        self.tracer.shortcut.borrow_mut().try_call(identity, visitor.as_mut(), call)
    }

    /// If the thread is killed meanwhile, so is the proxy.
    async fn delegate(
        &self,
        held: &mut Held<'_>,
        identity: &Identity,
        call: NativeCall,
    ) -> Result<(Reply, bool)> {
        let (kind, asks_for_undo) = (call.kind, call.asks_for_undo());
        let idle = self.idle_proxies.borrow_mut().pop();
        let proxy = match idle.map_or_else(|| self.start_proxy(), Ok) {
            Ok(proxy) => proxy,
            Err(errno) => return Ok((Reply::Failed(errno as i32), false)),
        };
        proxy.send(&Request { identity: identity.clone(), action: Action::Call(call) })?;
        let outcome = await_reply(held, &proxy, kind).await?;
        self.idle_proxies.borrow_mut().push(proxy);
        if asks_for_undo && matches!(outcome.0, Reply::Done(..)) && self.visitor.borrow().is_none()
        {
            self.visitor.replace(self.tracer.shortcut.borrow().visitor_for(identity));
        }
        Ok(outcome)
    }
}

//! A traced process, and who makes its calls.

use std::cell::RefCell;
use std::rc::Rc;

use nix::Result;
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::arguments::Arguments;
use crate::call::Call;
use crate::environment::{Environment, KernelNamespaces};
use crate::events::Events;
use crate::filter::Interception;
use crate::held::{Ending, Held};
use crate::proxy::protocol::{Action, NativeCall, Reply, Request};
use crate::proxy::{Member, Proxy, Shortcut};
use crate::status::Identity;
use crate::waiting::await_reply;

/// What the whole tree shares.
pub struct Tracer {
    pub events: &'static Events,
    pub interception: Interception,
    /// The environment that the launcher gave the first program.
    pub environment: Rc<Environment>,
    pub namespaces: KernelNamespaces,
    /// It is for the namespace that the tracer has open. Writing a trace may block, so a traced run
    /// has no shortcut.
    pub shortcut: Option<RefCell<Shortcut>>,
}

/// The threads of one process that use one namespace share this, so it is dropped as the last of
/// them ends or leaves. That kills the proxies, which have witnessed its undo adjustments.
pub struct Process {
    pub tracer: &'static Tracer,
    pub id: Rc<Pid>,
    pub environment: Rc<Environment>,
    /// The tracer's place in its name, once a proxy has witnessed an adjustment.
    visitor: RefCell<Option<Member>>,
    /// As many as it has ever had calls under way at once.
    idle_proxies: RefCell<Vec<Proxy>>,
    /// The same process before an exec gave it another environment. Adjustments outlast an exec.
    _earlier: Option<Rc<Self>>,
}

impl Process {
    pub fn new(tracer: &'static Tracer, id: Pid, environment: Rc<Environment>) -> Self {
        let (id, visitor, idle_proxies) = (Rc::new(id), RefCell::default(), RefCell::default());
        Self { tracer, id, environment, visitor, idle_proxies, _earlier: None }
    }

    /// This process as it is after it has moved to another namespace.
    pub fn moved_to(&self, environment: Rc<Environment>) -> Self {
        Self { id: self.id.clone(), ..Self::new(self.tracer, *self.id, environment) }
    }

    pub fn after_exec(self: &Rc<Self>, environment: Rc<Environment>) -> Self {
        Self { _earlier: Some(self.clone()), ..self.moved_to(environment) }
    }

    /// Whether a call or a file in `/proc` is the namespace's, by its name.
    pub fn serves(&self, name: &str) -> bool {
        self.tracer.interception.mechanisms.include(name)
            && self.environment.mechanisms.include(name)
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
            let (reply, will_be_handled) = match self.try_shortcut(held, identity, &native) {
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

    /// Applies its undo adjustments. A process that has any has a proxy, which has witnessed them.
    pub async fn undo(&self, identity: &Identity) -> Result<()> {
        let Some(proxy) = self.idle_proxies.borrow_mut().pop() else { return Ok(()) };
        proxy.ask(&Request { identity: identity.clone(), action: Action::Undo }).await?;
        self.idle_proxies.borrow_mut().push(proxy);
        Ok(())
    }

    pub fn start_proxy(&self) -> Result<Proxy> {
        Proxy::start(self.tracer.events, &self.environment, Rc::downgrade(&self.id))
    }

    /// A proxy that has no call under way. One that is not given back is killed.
    pub fn borrow_proxy(&self) -> Result<Proxy> {
        let idle = self.idle_proxies.borrow_mut().pop();
        idle.map_or_else(|| self.start_proxy(), Ok)
    }

    pub fn give_back(&self, proxy: Proxy, held: &mut Held<'_>) {
        held.messages.append(&mut proxy.messages.borrow_mut());
        self.idle_proxies.borrow_mut().push(proxy);
    }

    fn shortcut(&self) -> Option<&RefCell<Shortcut>> {
        self.environment.namespace.and(self.tracer.shortcut.as_ref())
    }

    fn try_shortcut(
        &self,
        held: &mut Held,
        identity: &Identity,
        call: &NativeCall,
    ) -> Option<Reply> {
        let mut visitor = self.visitor.borrow_mut();
        self.shortcut()?.borrow_mut().try_call(identity, visitor.as_mut(), call, &mut held.messages)
    }

    /// If the thread is killed meanwhile, so is the proxy.
    async fn delegate(
        &self,
        held: &mut Held<'_>,
        identity: &Identity,
        call: NativeCall,
    ) -> Result<(Reply, bool)> {
        let (kind, asks_for_undo) = (call.kind, call.asks_for_undo());
        let proxy = match self.borrow_proxy() {
            Ok(proxy) => proxy,
            Err(errno) => return Ok((Reply::Failed(errno as i32), false)),
        };
        proxy.send(&Request { identity: identity.clone(), action: Action::Call(call) })?;
        let outcome = await_reply(held, &proxy, kind).await?;
        self.give_back(proxy, held);
        if asks_for_undo && matches!(outcome.0, Reply::Done(..)) && self.visitor.borrow().is_none()
        {
            self.visitor.replace(self.shortcut().and_then(|it| it.borrow().visitor_for(identity)));
        }
        Ok(outcome)
    }
}

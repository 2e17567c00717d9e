//! The segments that one address space has attached.
//!
//! The thread does the mapping. For each namespace, a proxy called the keeper has the attachments
//! counted there. The keepers are killed when the address space ends.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use async_lock::{Mutex, MutexGuardArc};
use nix::Result;
use nix::errno::Errno;
use sysvshim_core::address_space::{Change, Rearrangement};

use crate::environment::Environment;
use crate::held::{Ending, Held};
use crate::mapping;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::proxy::protocol::{Action, Reply, Request};
use crate::status::{self, Identity};

#[derive(Default)]
pub struct Attachments {
    /// Held from before the mappings change, or are copied, until the keepers know.
    turn: Arc<Mutex<()>>,
    keepers: RefCell<Vec<Rc<Keeper>>>,
}

struct Keeper {
    environment: Rc<Environment>,
    proxy: Proxy,
    /// Covers every attachment, so that calls about other memory need not ask the proxy.
    ranges: RefCell<Vec<Range<usize>>>,
}

/// The sole right to change or copy an address space's attachments.
pub struct Turn {
    attachments: Rc<Attachments>,
    _guard: MutexGuardArc<()>,
}

/// Whom a keeper acts for.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub process: &'a Process,
    pub identity: &'a Identity,
}

impl Attachments {
    pub fn is_empty(&self) -> bool {
        self.keepers_of(|_| true).is_empty()
    }

    pub fn are_concerned_by(&self, change: &Change) -> bool {
        !self.keepers_of(|range| change.concerns(range)).is_empty()
    }

    pub async fn take_turn(self: &Rc<Self>) -> Turn {
        Turn { _guard: self.turn.lock_arc().await, attachments: self.clone() }
    }

    /// Ends them, so that a removed segment's memory goes now. If that has to wait for a lock,
    /// the keeper's death does the rest.
    pub async fn release(self, client: Client<'_>) {
        for keeper in self.keepers_of(|_| true) {
            let everything = Rearrangement { vacated: 0..usize::MAX, copied: None };
            keeper.proxy.unless_asleep(keeper.record(client, everything)).await;
        }
    }

    /// The keepers of the attachments whose ranges pass a test.
    fn keepers_of(&self, test: impl Fn(&Range<usize>) -> bool) -> Vec<Rc<Keeper>> {
        let keepers = self.keepers.borrow();
        keepers.iter().filter(|keeper| keeper.ranges.borrow().iter().any(&test)).cloned().collect()
    }

    /// Starts the keeper for a namespace, unless it runs already.
    fn keeper_for(&self, process: &Process, environment: &Rc<Environment>) -> Result<Rc<Keeper>> {
        let mut keepers = self.keepers.borrow_mut();
        if let Some(keeper) = keepers.iter().find(|it| Rc::ptr_eq(&it.environment, environment)) {
            return Ok(keeper.clone());
        }
        let proxy = Proxy::start(process.tracer.events, environment, Rc::downgrade(&process.id))?;
        let (environment, ranges) = (environment.clone(), RefCell::default());
        let keeper = Rc::new(Keeper { environment, proxy, ranges });
        keepers.push(keeper.clone());
        Ok(keeper)
    }
}

impl Keeper {
    async fn ask(&self, client: Client<'_>, action: Action) -> Result<Reply> {
        self.proxy.ask(&Request { identity: client.identity.clone(), action }).await
    }

    /// Asks for a thread that is held, and so can write what the proxy says.
    async fn ask_for(
        &self,
        held: &mut Held<'_>,
        client: Client<'_>,
        action: Action,
    ) -> Result<Reply> {
        let reply = self.ask(client, action).await;
        held.messages.append(&mut self.proxy.messages.borrow_mut());
        reply
    }

    async fn record(&self, client: Client<'_>, effect: Rearrangement) -> Result<()> {
        let is_ours = |source| self.ranges.borrow().iter().any(|range| range.contains(source));
        let copy =
            effect.copied.as_ref().filter(|copy| is_ours(&copy.0)).map(|copy| copy.1.clone());
        self.forget(&effect.vacated);
        self.ranges.borrow_mut().extend(copy);
        self.ask(client, Action::Record(effect)).await.map(drop)
    }

    fn forget(&self, gone: &Range<usize>) {
        self.ranges.borrow_mut().retain(|it| it.start < gone.start || gone.end < it.end);
    }
}

impl Turn {
    pub fn has_attachments(&self) -> bool {
        !self.attachments.is_empty()
    }

    pub async fn attach(
        &self,
        held: &mut Held<'_>,
        client: Client<'_>,
        [id, address, flags, ..]: [u64; 5],
    ) -> Result<Ending> {
        let keeper = match self.attachments.keeper_for(client.process, &client.process.environment)
        {
            Ok(keeper) => keeper,
            Err(errno) => return Ok(Err(errno).into()),
        };
        let begin = Action::BeginAttach(id as i32, address, flags as i32);
        let mapping = match keeper.ask_for(held, client, begin).await? {
            Reply::Map(mapping) => mapping,
            reply => return Ok(reply.into()),
        };
        let start = mapping::map(held, &mapping).await?;
        if let Ok(start) = start {
            // `SHM_REMAP` may have replaced a segment of another namespace.
            let range = start as usize..(start + mapping.length) as usize;
            let replaced = Change::unmap(range.start, range.len());
            let others = self.attachments.keepers_of(|it| replaced.concerns(it));
            for other in others.iter().filter(|other| !Rc::ptr_eq(other, &keeper)) {
                other.record(client, replaced.clone().effect(0)).await?;
            }
            keeper.forget(&range);
            keeper.ranges.borrow_mut().push(range);
        }
        let finish = Action::FinishAttach(start.map_err(|errno| errno as i32));
        keeper.ask_for(held, client, finish).await?;
        Ok(start.map(u64::cast_signed).into())
    }

    /// The first pages of a segment may have been unmapped, so any keeper may know the address.
    pub async fn detach(
        &self,
        held: &mut Held<'_>,
        client: Client<'_>,
        address: u64,
    ) -> Result<Ending> {
        let mut keepers = self.attachments.keepers_of(|range| range.contains(&(address as usize)));
        if keepers.is_empty() {
            // The present namespace has the call in its trace, even if it fails.
            let _ = self.attachments.keeper_for(client.process, &client.process.environment);
            keepers.clone_from(&self.attachments.keepers.borrow());
        }
        for keeper in keepers {
            let pieces = match keeper.ask_for(held, client, Action::Detach(address)).await? {
                Reply::Unmap(pieces) => pieces,
                Reply::Failed(libc::EINVAL) => continue,
                reply => return Ok(reply.into()),
            };
            for piece in pieces {
                keeper.forget(&piece);
                mapping::unmap(held, piece).await?;
            }
            return Ok(Ending::Result(0));
        }
        Ok(Err(Errno::EINVAL).into())
    }

    /// Tells the keepers that a call has succeeded with this result.
    pub async fn record(&self, client: Client<'_>, change: &Change, result: u64) -> Result<()> {
        for keeper in self.attachments.keepers_of(|range| change.concerns(range)) {
            keeper.record(client, change.clone().effect(result as usize)).await?;
        }
        Ok(())
    }

    /// Counts what a forked child has inherited, and returns its attachments.
    pub async fn fork(self, child: Client<'_>) -> Result<Rc<Attachments>> {
        let copy = Rc::new(Attachments::default());
        for parents in self.attachments.keepers_of(|_| true) {
            if let Reply::ForChild(inherited) = parents.ask(child, Action::PrepareFork).await?
                && let Ok(keeper) = copy.keeper_for(child.process, &parents.environment)
            {
                keeper.ranges.replace(parents.ranges.borrow().clone());
                keeper.ask(child, Action::Inherit(inherited)).await?;
            }
        }
        // `MADV_DONTFORK` keeps pages from a child. The file is closed to us if it is undumpable.
        if let Ok(mapped) = status::mappings(*child.process.id) {
            let turn = copy.take_turn().await;
            let gaps = mapped.windows(2).map(|pair| pair[0].end..pair[1].start);
            for gap in gaps.filter(|gap| !gap.is_empty()) {
                turn.record(child, &Change::unmap(gap.start, gap.len()), 0).await?;
            }
        }
        Ok(copy)
    }
}

impl From<Reply> for Ending {
    /// For a reply other than the one that was hoped for.
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Failed(errno) => Err(Errno::from_raw(errno)).into(),
            _ => Self::Repeat,
        }
    }
}

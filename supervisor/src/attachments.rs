//! The segments that one address space has attached.
//!
//! The thread does the mapping. A proxy of their own, the keeper, has them counted in the
//! namespace, and is killed when the address space ends.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use async_lock::{Mutex, MutexGuardArc};
use nix::Result;
use nix::errno::Errno;

use super::held::{Ending, Held};
use super::mapping::{self, Change};
use super::process::Process;
use super::proxy::Proxy;
use super::proxy::protocol::{Action, Rearrangement, Reply, Request};
use super::status::{self, Identity};

#[derive(Default)]
pub struct Attachments {
    /// Held from before the mappings change, or are copied, until the keeper knows.
    turn: Arc<Mutex<()>>,
    keeper: OnceCell<Proxy>,
    /// Covers every attachment, so that calls about other memory need not ask the keeper.
    ranges: RefCell<Vec<Range<u64>>>,
}

/// The sole right to change or copy an address space's attachments.
pub struct Turn {
    attachments: Rc<Attachments>,
    _guard: MutexGuardArc<()>,
}

/// Whom the keeper acts for.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub process: &'a Process,
    pub identity: &'a Identity,
}

impl Attachments {
    pub fn is_empty(&self) -> bool {
        self.ranges.borrow().is_empty()
    }

    pub fn are_concerned_by(&self, change: &Change) -> bool {
        self.ranges.borrow().iter().any(|range| change.concerns(range))
    }

    pub async fn take_turn(self: &Rc<Self>) -> Turn {
        Turn { _guard: self.turn.lock_arc().await, attachments: self.clone() }
    }

    /// Ends them, so that a removed segment's memory goes now. If that has to wait for a lock,
    /// the keeper's death does the rest.
    pub async fn release(self, client: Client<'_>) {
        if let Some(keeper) = self.keeper.get() {
            let everything = Rearrangement { vacated: 0..u64::MAX, copied: None };
            keeper.unless_asleep(self.ask(client, Action::Record(everything))).await;
        }
    }

    async fn ask(&self, client: Client<'_>, action: Action) -> Result<Reply> {
        let keeper = match self.keeper.get() {
            Some(keeper) => keeper,
            None => match client.process.start_proxy() {
                Ok(keeper) => self.keeper.get_or_init(|| keeper),
                Err(errno) => return Ok(Reply::Failed(errno as i32)),
            },
        };
        keeper.ask(&Request { identity: client.identity.clone(), action }).await
    }

    fn forget(&self, gone: &Range<u64>) {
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
        let own = &self.attachments;
        let mapping =
            match own.ask(client, Action::BeginAttach(id as i32, address, flags as i32)).await? {
                Reply::Map(mapping) => mapping,
                reply => return Ok(refusal(&reply)),
            };
        let start = mapping::map(held, &mapping).await?;
        if let Ok(start) = start {
            let range = start..start + mapping.length;
            own.forget(&range);
            own.ranges.borrow_mut().push(range);
        }
        own.ask(client, Action::FinishAttach(start.map_err(|errno| errno as i32))).await?;
        Ok(start.map(u64::cast_signed).into())
    }

    pub async fn detach(
        &self,
        held: &mut Held<'_>,
        client: Client<'_>,
        address: u64,
    ) -> Result<Ending> {
        let pieces = match self.attachments.ask(client, Action::Detach(address)).await? {
            Reply::Unmap(pieces) => pieces,
            reply => return Ok(refusal(&reply)),
        };
        for piece in pieces {
            self.attachments.forget(&piece);
            mapping::unmap(held, piece).await?;
        }
        Ok(Ending::Result(0))
    }

    pub async fn record(&self, client: Client<'_>, effect: Rearrangement) -> Result<()> {
        self.attachments.forget(&effect.vacated);
        self.attachments.ranges.borrow_mut().extend(effect.copied.clone().map(|copy| copy.1));
        self.attachments.ask(client, Action::Record(effect)).await.map(drop)
    }

    /// Counts what a forked child has inherited, and returns its attachments.
    pub async fn fork(self, child: Client<'_>) -> Result<Rc<Attachments>> {
        let ranges = self.attachments.ranges.clone();
        let copy = Rc::new(Attachments { ranges, ..Attachments::default() });
        if let Reply::ForChild(inherited) = self.attachments.ask(child, Action::PrepareFork).await?
        {
            copy.ask(child, Action::Inherit(inherited)).await?;
        }
        // `MADV_DONTFORK` keeps pages from a child. The file is closed to us if it is undumpable.
        if let Ok(mapped) = status::mappings(child.process.id) {
            let turn = copy.take_turn().await;
            let gaps = mapped.windows(2).map(|pair| pair[0].end..pair[1].start);
            for gap in gaps.filter(|gap| !gap.is_empty()) {
                if copy.are_concerned_by(&Change::Vacate(gap.clone())) {
                    turn.record(child, Rearrangement { vacated: gap, copied: None }).await?;
                }
            }
        }
        Ok(copy)
    }
}

fn refusal(reply: &Reply) -> Ending {
    match *reply {
        Reply::Failed(errno) => Err(Errno::from_raw(errno)).into(),
        _ => Ending::Repeat,
    }
}

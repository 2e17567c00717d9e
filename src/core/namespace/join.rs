//! Giving a thread a slot, and its process a membership.

use super::Namespace;
use crate::caller::{Call, Caller, Gate, next_nap};
use crate::members::{Arming, Claim, MemberId, Observer, PER_PAGE, RESERVED, ThreadId};
use crate::memory::Word;
use crate::sys::futex::nap;
use crate::sys::identity::Identity;
use crate::sys::process::{Pid, PidSpace};
use crate::sys::time::MILLISECOND;
use crate::{Attempt, Failure};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// What the threads of one address space share. A forked child needs a fresh one, which is all
/// zeroes.
#[derive(Default)]
pub struct Membership {
    member: AtomicU64,
    pin: AtomicU64,
}

impl Membership {
    pub const fn new() -> Self {
        Self { member: AtomicU64::new(0), pin: AtomicU64::new(0) }
    }

    fn get(&self) -> Option<MemberId> {
        Some(MemberId::unpack(self.member.load(Acquire))).filter(|it| it.0 != ThreadId::NOBODY)
    }

    /// Makes it fresh again. Returns the address of the page that pins the lease, if there is one.
    pub fn reset(&self) -> Option<usize> {
        self.member.store(0, Release);
        Some(self.pin.swap(0, AcqRel) as usize).filter(|&page| page != 0)
    }
}

/// Who is joining.
#[derive(Clone, Copy)]
struct Newcomer<'a, 'n> {
    observer: Observer<'n>,
    gate: &'n Gate,
    identity: &'a Identity,
    arming: Arming<'n>,
}

impl Namespace {
    /// Gives the calling thread a slot for the rest of its life. It runs in the PID namespace
    /// `space`, and calls on behalf of `identity`.
    pub fn join(
        &'static self,
        membership: &Membership,
        gate: &'static Gate,
        space: PidSpace,
        identity: &Identity,
    ) -> Attempt<Caller<'static>> {
        let observer = Observer { view: self.view(), space };
        let newcomer = Newcomer { observer, gate, identity, arming: Arming::ALLOWED };
        // A member that others have taken for dead is founded again.
        let known = membership.get();
        let member = known.filter(|&it| observer.is_recorded(it));
        let mut claim = newcomer.claim(member)?;
        if member.is_none() {
            let pin = claim.lease.as_ref().map(|lease| lease.pin(self.view()));
            let pin = pin.transpose().or(Err(Failure::NoRoom))?;
            let (old, new) = (known.map_or(0, Word::pack), claim.member.pack());
            // A thread that loses this race keeps its own member, which ends with the other.
            if membership.member.compare_exchange(old, new, AcqRel, Acquire).is_ok() {
                membership.pin.store(pin.unwrap_or(0) as u64, Release);
            }
        }
        claim.keep();
        gate.connect(&claim.slot.wait);
        Ok(Caller::new(observer, claim, identity, gate))
    }

    /// Gives the calling thread a slot and a membership of its own, until the result is dropped.
    pub fn visit<'n>(&'n self, gate: &'n Gate, identity: &Identity) -> Attempt<Caller<'n>> {
        let observer = Observer { view: self.view(), space: identity.pid.space };
        let newcomer = Newcomer { observer, gate, identity, arming: Arming::FORBIDDEN };
        Ok(Caller::new(observer, newcomer.claim(None)?, identity, gate))
    }

    /// Gives the calling thread a slot in a file that nobody else can find, so that it needs no
    /// sign of life. It must not become an owner.
    #[inline(never)]
    pub(crate) fn sole_user<'n>(&'n self, gate: &'n Gate) -> Attempt<Caller<'n>> {
        let (view, identity) = (self.view(), &Identity::own(Pid::default()));
        let observer = Observer { view, space: PidSpace::UNKNOWN };
        let claim = observer.claim_one(RESERVED as u16, Some(MemberId(ThreadId::NOBODY)))?;
        Ok(Caller::new(observer, claim.ok_or(Failure::Damaged)?, identity, gate))
    }
}

impl<'n> Newcomer<'_, 'n> {
    /// While others are adding slots, it looks only briefly. Thousands of newcomers would otherwise
    /// keep them from the CPU.
    fn claim(self, member: Option<MemberId>) -> Attempt<Claim<'n>> {
        let Self { observer, gate, identity, arming } = self;
        let (members, mut waited) = (observer.view.members(), 0);
        loop {
            let count = members.in_play();
            let longest = if observer.are_slots_being_added()? { PER_PAGE } else { count };
            let numbers = members.search_order().take(longest as usize);
            if let Some(claim) = observer.claim(numbers, member, identity.pid, arming)? {
                members.note_claimed(&claim);
                return Ok(claim);
            }
            if self.add_slots(member, count)? {
                continue;
            }
            let pause = next_nap(MILLISECOND, waited);
            nap(pause);
            waited += pause;
            if gate.is_signalled() || gate.is_cancelled() {
                return Err(Failure::Restart);
            }
        }
    }

    /// That needs a transaction, and so a slot. Returns false if there is none to borrow.
    #[cold]
    #[inline(never)]
    fn add_slots(self, member: Option<MemberId>, count: u32) -> Attempt<bool> {
        let Self { observer, identity, .. } = self;
        let Some(claim) = observer.claim(0..RESERVED, member, identity.pid, self.arming)? else {
            return Ok(false);
        };
        Caller::new(observer, claim, identity, self.gate).attempt(|call| {
            // That frees the slots of those who died in a transaction, or unseen by the kernel.
            for found in observer.view.slots() {
                observer.recover(found?.0, call.id())?;
            }
            // Adding in proportion pays for the search that found the table full.
            match grow_past(call, count + count / 8) {
                Err(failure) if observer.view.members().in_play() == count => Err(failure),
                _ => Ok(true),
            }
        })
    }
}

/// Adds slots until more than `count` are in play.
fn grow_past(call: &mut Call, count: u32) -> Attempt<()> {
    let members = call.view.members();
    loop {
        let (mut tx, present) = (call.begin_in_heap()?, members.in_play());
        if present > count {
            return Ok(());
        }
        let page = members.pages.get((present / PER_PAGE) as usize).ok_or(Failure::NoRoom)?;
        let _ = if present >= PER_PAGE && page.get().is_none() {
            let fresh = tx.allocate_zeroed(1)?;
            tx.publish([page.change(|_| Some(fresh))])?
        } else {
            let more = (2 * present).min((present / PER_PAGE + 1) * PER_PAGE);
            tx.publish([members.count.change(|_| more)])?
        };
    }
}

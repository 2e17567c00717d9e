//! How a queue's chain of rings grows and shrinks.
//!
//! A queue starts with a small ring inside its own slot. While receivers keep up, senders go round
//! and round the last ring. When that is full, a sender adds another, so no message is moved to make
//! room, and a backlog takes little more than its own size. A receiver frees each ring that it has
//! left behind. Senders touch only the last ring, so neither side needs the other's lock for this.

use super::queue::{Head, LockedQueue, Queue, Tail};
use super::ring::{Item, Position, Ring, RingHeader, footprint, items};
use crate::Attempt;
use crate::Failure::NoRoom;
use crate::caller::Call;
use crate::journal::{Change, Link};
use crate::memory::{View, shared};
use crate::registry::Audit;
use crate::sys::user::{Bytes, copy_bytes};
use crate::transaction::{Guard, Held, Transaction};
use core::sync::atomic::AtomicU64;

/// The bounds of a new ring's capacity. A message that is larger gets a ring to itself.
const SMALLEST_RING: usize = 2 << 10;
pub const LARGEST_RING: usize = 64 << 10;

shared! {
    /// The ring in a queue's own slot. A null link to a ring stands for this one. With it, a queue
    /// that holds a few short messages at a time never needs the heap.
    #[repr(align(128))]
    pub struct InlineRing {
        header: RingHeader,
        records: [AtomicU64; 47],
    }
}

impl Item<'_> {
    /// Whether the message may have a ring to itself.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.text.len() > LARGEST_RING / 2
    }
}

impl Queue {
    #[inline(always)]
    pub(super) fn ring<'n>(&self, view: View<'n>, link: &Link<RingHeader>) -> Attempt<Ring<'n>> {
        Ring::at(view, link.get().or_else(|| view.link(&self.inline.header)))
    }

    /// Gives a new queue its inline ring.
    pub(super) fn initialise_chain(&self, tx: &Transaction) -> Attempt<()> {
        let (tail, head) = (self.tail.unlocked(), self.head.unlocked());
        let ring = self.ring(tx.view(), &tail.ring)?;
        ring.initialise(tx, size_of::<InlineRing>() - Ring::OVERHEAD);
        tail.limit.store(ring.limit());
        tx.initialise(&self.end, ring.start());
        tx.initialise(&head.start, ring.start());
        tx.initialise(&head.gaps, 0);
        head.known_end.store(ring.start());
        self.progress.start.store(ring.start());
        Ok(())
    }

    /// Where the next message goes, and the free bytes there, which suffice for one of `size`.
    #[inline(always)]
    pub(super) fn room_for<'n>(
        &self,
        call: &mut Call<'n>,
        tail: &Guard<Tail>,
        size: usize,
    ) -> Attempt<(Position, &'n Bytes)> {
        if self.end.get().wrapping_add(footprint(size) as u64) > tail.limit.load() {
            self.make_room(call, tail, footprint(size))?;
        }
        let end = self.end.get();
        Ok((end, call.view.slice_at(end as usize, tail.limit.load().wrapping_sub(end) as usize)?))
    }

    /// Moves the limit on if receivers have made room, or else goes back to the start of the ring,
    /// or else adds a ring. None of that changes a message.
    #[cold]
    #[inline(never)]
    fn make_room(&self, call: &mut Call, tail: &Guard<Tail>, needed: usize) -> Attempt<()> {
        let (ring, end) = (self.ring(call.view, &tail.ring)?, self.end.get());
        let start = Some(self.progress.start.load()).filter(|&start| ring.contains(start));
        let fits = |from: Position, limit: Position| from + needed as u64 <= limit;
        let before_start = start.map_or(0, |it| it - Ring::MARKER);
        let has_wrapped = start.is_some_and(|start| start > end);
        let limit = if has_wrapped { before_start } else { ring.limit() };
        if ring.contains(end) && fits(end, limit) {
            tail.limit.store(limit);
            return Ok(());
        }
        // A ring that was made for one large message must not stay in use for small ones.
        if has_wrapped || !fits(ring.start(), before_start) || ring.capacity() > LARGEST_RING {
            return self.add_ring(call, tail, needed);
        }
        let tx = call.begin(tail.held());
        ring.lead_to(&tx, end, ring)?;
        // Until the end has moved, this limit lies behind it and so admits nothing.
        tail.limit.store(before_start);
        tx.publish([self.end.change(|_| ring.start())]).map(drop)
    }

    /// The new ring can take the present backlog twice over, so that a stream soon settles in one.
    /// It holds a whole number of messages like the present one, which take `needed` bytes each.
    #[cold]
    #[inline(never)]
    fn add_ring(&self, call: &mut Call, tail: &Guard<Tail>, needed: usize) -> Attempt<()> {
        let (last, mut tx) = (self.ring(call.view, &tail.ring)?, call.begin(tail.held()));
        let backlog = self.contents().footprint() + needed;
        // The tallies count in 32 bits.
        if backlog + LARGEST_RING > u32::MAX as usize {
            return Err(NoRoom);
        }
        let wanted = (2 * backlog).clamp(SMALLEST_RING, LARGEST_RING);
        let ring = Ring::allocate(&mut tx, (wanted / needed).max(1) * needed)?;
        last.lead_to(&tx, self.end.get(), ring)?;
        let changes = [
            tail.ring.change(|_| Some(ring.offset)),
            Change::of(&tail.limit, |_| ring.limit()),
            self.end.change(|_| ring.start()),
        ];
        tx.publish(changes).map(drop)
    }

    /// Moves the start past the gap or the marker there. A small ring wraps often, and that leaves
    /// nothing to free.
    #[cold]
    #[inline(never)]
    pub(super) fn pass_record(&self, call: &mut Call, head: &Guard<Head>) -> Attempt<()> {
        let item = Item::read(call.view, head.start.get())?;
        if item.wraps() && item.end < item.at && !head.by_type.is_active() {
            return call.begin(head.held()).publish([head.start.change(|_| item.end)]).map(drop);
        }
        self.advance(call, head)
    }

    /// Moves the start past markers and gaps, and frees the rings that it has left behind.
    #[inline(never)]
    fn advance(&self, call: &mut Call, head: &Guard<Head>) -> Attempt<()> {
        let (view, tx) = (call.view, call.begin(head.held()));
        let (mut start, mut gaps) = (head.start.get(), head.gaps.get());
        head.by_type.follow_start(&tx, start)?;
        for item in items(view, start, head.known_end.load()) {
            let item = item?;
            if item.is_message() {
                break;
            }
            (start, gaps) = (item.end, gaps.saturating_sub(item.gap()));
            head.by_type.follow_start(&tx, start)?;
        }
        tx.set(&head.gaps, gaps)?;
        let _ = tx.publish([head.start.change(|_| start)])?;
        // This must come before the freeing, since a sender may be given the same block again.
        self.progress.start.store(start);
        while !self.ring(view, &head.first)?.contains(start) {
            match call.briefly(|call| self.free_first(call.begin(head.held()))) {
                // The next receiver that passes a marker tries again.
                Err(crate::Failure::Busy) => break,
                result => result?,
            }
        }
        Ok(())
    }

    #[cold]
    fn free_first(&self, mut tx: Transaction) -> Attempt<()> {
        let (view, head) = (tx.view(), self.head.unlocked());
        let next = self.ring(view, &head.first)?.next(view)?;
        tx.free(head.first.get())?;
        tx.set(&head.first, Some(next.offset))?;
        if head.by_type.is_too_large_for(|| self.contents().messages) {
            head.by_type.free(&mut tx)?;
        }
        tx.commit();
        Ok(())
    }

    /// Follows a receive that may have left gaps, or a large ring, behind it. A compaction leaves
    /// fewer gaps than are allowed here, so its cost is spread over the receives that make more.
    #[inline(never)]
    pub(super) fn tidy(&self, call: &mut Call, head: &Guard<Head>) -> Attempt<()> {
        if head.start.get() == head.known_end.load() {
            head.known_end.store(self.end.get());
        }
        self.advance(call, head)?;
        let gaps = head.gaps.get() as usize;
        if gaps > SMALLEST_RING {
            // Only the size of the last ring is wanted, so a sender's unfinished change does no harm.
            let last = self.ring(call.view, &self.tail.unlocked().ring)?.capacity();
            if gaps > self.contents().footprint() + 2 * last {
                return call.briefly(|call| self.compact(call, head));
            }
        }
        Ok(())
    }

    /// Replaces each ring of which a quarter or more is unused by one that just holds its messages,
    /// each in a transaction of its own. The last ring is left to the senders, who can go on.
    #[cold]
    pub(super) fn compact(&self, call: &mut Call, head: &Guard<Head>) -> Attempt<()> {
        let (view, end) = (call.view, self.end.get());
        head.known_end.store(end);
        self.advance(call, head)?;
        let (mut link, mut from) = (&head.first, head.start.get());
        let mut ring = self.ring(view, link)?;
        // Only damage could make a longer chain.
        let mut steps = 0..view.extent() / crate::memory::GRANULE;
        while ring.contains(from) && !ring.contains(end) && steps.next().is_some() {
            let own =
                || items(view, from, end).take_while(|it| !it.is_ok_and(|it| it.ends_its_ring()));
            let (mut used, mut gaps, next) = (0, 0, ring.next(view)?);
            for item in own() {
                let item = item?;
                used += if item.is_message() { footprint(item.text.len()) } else { 0 };
                gaps += item.gap();
            }
            if 4 * used <= 3 * ring.capacity() {
                let mut tx = call.begin(head.held());
                ring = if used == 0 { next } else { copy_messages(&mut tx, own(), used, next)? };
                if from == head.start.get() {
                    // Senders must not find the start in a block that they may be given again.
                    self.progress.start.store(0);
                    tx.set(&head.start, ring.start())?;
                }
                tx.free(link.get())?;
                tx.set(link, Some(ring.offset))?;
                tx.set(&head.gaps, head.gaps.get().saturating_sub(gaps))?;
                head.by_type.deactivate(&tx)?;
                tx.commit();
            }
            link = if ring.offset == next.offset { link } else { &ring.header.next };
            (ring, from) = (next, next.start());
        }
        self.advance(call, head)
    }

    /// Frees every ring of a queue that has been removed. It may be repeated after a kill.
    pub(super) fn free_chain(&self, call: &mut Call, held: Held) -> Attempt<()> {
        let (tail, head) = (self.tail.unlocked(), self.head.unlocked());
        while head.first.get() != tail.ring.get() {
            self.free_first(call.begin(held))?;
        }
        if tail.ring.get().is_some() {
            self.return_to_inline_ring(call.begin(held))?;
        }
        Ok(())
    }

    /// Frees the only ring, which holds no message, and the type index. The inline ring has room
    /// for too few messages to need an index.
    fn return_to_inline_ring(&self, mut tx: Transaction) -> Attempt<()> {
        let (tail, head) = (self.tail.unlocked(), self.head.unlocked());
        tx.free_link(&tail.ring)?;
        head.by_type.free(&mut tx)?;
        let inline = self.ring(tx.view(), &tail.ring)?;
        tx.set(&head.first, None)?;
        tx.make(Change::of(&tail.limit, |_| inline.limit()))?;
        tx.set(&head.start, inline.start())?;
        tx.set(&self.end, inline.start())?;
        tx.make(Change::of(&head.known_end, |_| inline.start()))?;
        tx.make(Change::of(&self.progress.start, |_| inline.start()))?;
        tx.commit();
        Ok(())
    }

    /// Accounts for the rings, and says whether the last one holds the end and the limit.
    pub(super) fn audit_chain(&self, view: View, audit: &mut Audit) -> Attempt<bool> {
        let (tail, mut link) = (self.tail.unlocked(), &self.head.unlocked().first);
        for _ in 0..view.extent() / crate::memory::GRANULE {
            let ring = self.ring(view, link)?;
            if let Some(offset) = link.get() {
                audit.owns(offset.granules(), ring.capacity() + Ring::OVERHEAD);
            }
            if link.get() == tail.ring.get() {
                return Ok(ring.contains(self.end.get()) && ring.contains(tail.limit.load()));
            }
            link = &ring.next(view).map(|_| ring.header)?.next;
        }
        Ok(false)
    }
}

/// A new ring that holds just the messages among `items`, which take `used` bytes, and leads to
/// `next`.
fn copy_messages<'n>(
    tx: &mut Transaction<'_, 'n>,
    items: impl Iterator<Item = Attempt<Item<'n>>>,
    used: usize,
    next: Ring,
) -> Attempt<Ring<'n>> {
    let ring = Ring::allocate(tx, used)?;
    let mut end = ring.start();
    for item in items {
        let item = item?;
        if item.is_message() {
            let room = tx.view().slice_at(end as usize, ring.limit().wrapping_sub(end) as usize)?;
            let copy = Item::write(tx, (end, room), item.kind, item.text.len())?;
            copy_bytes(copy.text, item.text);
            end = copy.end;
        }
    }
    ring.lead_to(tx, end, next).map(|()| ring)
}

impl LockedQueue<'_> {
    /// Frees the rings if the queue is empty.
    pub(super) fn release_rings(&self, call: &mut Call) -> Attempt<()> {
        let Self { queue, head, tail } = self;
        if queue.contents().messages != 0 || tail.ring.get().is_none() {
            return Ok(());
        }
        head.known_end.store(queue.end.get());
        queue.advance(call, head)?;
        if head.first.get() != tail.ring.get() {
            return Err(crate::Failure::Busy);
        }
        queue.return_to_inline_ring(call.begin(self.held()))
    }
}

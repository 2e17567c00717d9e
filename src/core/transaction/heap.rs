//! The allocator: blocks with boundary tags, on free lists by size, merged when freed.
//!
//! Allocating and freeing are part of a transaction, which keeps the heap's lock until it ends. So
//! a killed caller leaks nothing. A transaction allocates before it frees: a block's contents are
//! not journalled, and must be intact if the free is taken back. One whose allocation or free has
//! failed must be dropped.
//!
//! Blocks may have holes in the file. Storage is fetched before it is touched, because touching a
//! hole on a full file system raises `SIGBUS`. Once enough of it lies idle, all of that goes back.

use super::{Held, Lock, Transaction};
use crate::Failure::{Damaged, NoRoom};
use crate::caller::{Call, Caller};
use crate::journal::{Field, Link, Log};
use crate::memory::{Area, Atomic, FIXED_SIZE, GRANULE, Offset, Root, Shared, View, shared};
use crate::sys::arch::SMALLEST_PAGE;
use crate::sys::user::zero_bytes;
use crate::{Attempt, Done};
use core::sync::atomic::AtomicU8;

/// A block's tag lies in the bytes just before it, so that its contents start on a granule.
pub const TAG: usize = 32;

/// Sizes and positions below are in granules.
const FIRST: u32 = granules(FIXED_SIZE);
/// How much the heap grows, and how much storage is fetched, at a time. Any page size divides it.
const STEP: u32 = granules(64 << 10);
/// Steady churn within this much costs no system call.
const MOST_IDLE: u32 = granules(6 << 20);

const fn granules(bytes: usize) -> u32 {
    (bytes / GRANULE) as u32
}

const fn bytes(granules: u32) -> usize {
    granules as usize * GRANULE
}

shared! {
    pub struct Tag {
        size: Field<u32>,
        size_before: Field<u32>,
        is_used: Field<bool>,
        /// How much of the block, from its start, is known to have storage.
        backed: Field<u32>,
        /// Whether a free block is known to have none.
        is_bare: Field<bool>,
        next: Link<Tag>,
        previous: Link<Tag>,
    }
}

shared! {
    pub struct Heap {
        length: Field<u32>,
        last_size: Field<u32>,
        /// About how much storage the free blocks have.
        idle: Atomic<u32>,
        /// Two lists for each power of two.
        free: [Link<Tag>; 64],
    }
}

impl Root for Lock<Heap> {
    const AREA: Area = Area::Heap;
}

fn class(size: u32) -> usize {
    let power = (size | 1).ilog2();
    (2 * power + ((size >> power.saturating_sub(1)) & 1)) as usize
}

#[derive(Clone, Copy)]
struct Block<'n> {
    start: u32,
    tag: &'n Tag,
}

impl<'n> Block<'n> {
    fn at(view: View<'n>, start: u32) -> Attempt<Self> {
        if start < FIRST {
            return Err(Damaged);
        }
        Ok(Self { start, tag: view.at(bytes(start) - TAG)? })
    }

    fn follow(view: View<'n>, link: &Link<Tag>) -> Attempt<Option<Self>> {
        link.get().map(|offset| Self::at(view, offset.granules())).transpose()
    }

    fn size(self) -> u32 {
        self.tag.size.get()
    }

    fn end(self) -> u32 {
        self.start.saturating_add(self.size())
    }

    fn is_free(self) -> bool {
        !self.tag.is_used.get()
    }

    /// How much has storage once `next` is merged into this.
    fn backed_with(self, next_backed: u32) -> u32 {
        let own = self.tag.backed.get();
        if own == self.size() { own.saturating_add(next_backed) } else { own }
    }
}

impl Heap {
    pub fn of(view: View<'_>) -> &Lock<Self> {
        view.root()
    }

    fn end(&self) -> u32 {
        FIRST.saturating_add(self.length.get())
    }

    fn resize(&self, tx: &Transaction, block: Block, size: u32) -> Attempt<()> {
        tx.set(&block.tag.size, size)?;
        tx.set(
            self.after(tx.view(), block)?.map_or(&self.last_size, |next| &next.tag.size_before),
            size,
        )
    }

    fn after<'n>(&self, view: View<'n>, block: Block) -> Attempt<Option<Block<'n>>> {
        if block.size() == 0 || block.end() > self.end() {
            return Err(Damaged);
        }
        (block.end() < self.end()).then(|| Block::at(view, block.end())).transpose()
    }

    fn list(&self, tx: &Transaction, block: Block, backed: u32) -> Attempt<()> {
        let first = &self.free[class(block.size())];
        if let Some(next) = Block::follow(tx.view(), first)? {
            tx.set(&next.tag.previous, Offset::new(block.start))?;
        }
        tx.set(&block.tag.is_used, false)?;
        tx.set(&block.tag.is_bare, false)?;
        tx.set(&block.tag.backed, backed)?;
        tx.set(&block.tag.previous, None)?;
        tx.set(&block.tag.next, first.get())?;
        tx.set(first, Offset::new(block.start))
    }

    fn unlist(&self, tx: &Transaction, block: Block) -> Attempt<()> {
        if let Some(next) = Block::follow(tx.view(), &block.tag.next)? {
            tx.set(&next.tag.previous, block.tag.previous.get())?;
        }
        let before = Block::follow(tx.view(), &block.tag.previous)?;
        let link = before.map_or(&self.free[class(block.size())], |before| &before.tag.next);
        tx.set(link, block.tag.next.get())
    }

    /// A free block of at least `size`. Only a few blocks of its own class are tried.
    fn find<'n>(&self, view: View<'n>, size: u32) -> Attempt<Option<Block<'n>>> {
        let mut link = &self.free[class(size)];
        for _ in 0..8 {
            let Some(block) = Block::follow(view, link)? else { break };
            if block.size() >= size {
                return Ok(Some(block));
            }
            link = &block.tag.next;
        }
        let larger = self.free[class(size) + 1..].iter().find(|first| first.get().is_some());
        larger.map_or(Ok(None), |first| Block::follow(view, first))
    }

    /// Lengthens the heap, and returns its last block: unlisted, free and at least `size` long.
    fn grow<'n>(&self, tx: &Transaction<'_, 'n>, size: u32) -> Attempt<Block<'n>> {
        let (view, end, last_size) = (tx.view(), self.end(), self.last_size.get());
        let last = (last_size != 0).then(|| Block::at(view, end.saturating_sub(last_size)));
        let free_last = last.transpose()?.filter(|last| last.is_free());
        let least = free_last.map_or(end, |last| last.start).saturating_add(size).max(end);
        let new_end = least.checked_next_multiple_of(STEP).ok_or(NoRoom)?;
        view.extend(bytes(new_end))?;
        let block = free_last.map_or_else(|| Block::at(view, end), Ok)?;
        if free_last.is_some() {
            self.unlist(tx, block)?;
        } else {
            // Its tag lies in the last granule of the block before.
            view.back(bytes(end) - TAG..bytes(end))?;
            tx.set(&block.tag.size_before, last_size)?;
            tx.set(&block.tag.backed, 0)?;
        }
        tx.set(&self.length, new_end - FIRST)?;
        self.resize(tx, block, new_end - block.start)?;
        Ok(block)
    }

    /// A block of `size`, of which at least the first `needed` have storage.
    fn allocate(&self, tx: &Transaction, size: u32, needed: u32) -> Attempt<u32> {
        let view = tx.view();
        let block = match self.find(view, size)? {
            Some(block) => self.unlist(tx, block).map(|()| block)?,
            None => self.grow(tx, size)?,
        };
        self.after(view, block)?;
        let rest = block.size().checked_sub(size).ok_or(Damaged)?;
        let had = block.tag.backed.get().min(block.size());
        let back = |from: u32, to: u32| {
            view.back(bytes(block.start + from)..bytes(block.start + to)).map(|()| to)
        };
        let backed = match had < needed {
            true => back(had, needed.max(had + STEP).min(block.size()))
                .or_else(|_| back(had, needed))?,
            false => had,
        };
        if rest > 0 {
            if backed < size {
                back(size - 1, size)?;
            }
            let remainder = Block::at(view, block.start + size)?;
            self.resize(tx, block, size)?;
            self.resize(tx, remainder, rest)?;
            self.list(tx, remainder, backed.saturating_sub(size))?;
        }
        self.idle
            .store(self.idle.load().saturating_add(backed - had).saturating_sub(backed.min(size)));
        tx.set(&block.tag.backed, backed.min(size))?;
        tx.set(&block.tag.is_used, true)?;
        Ok(block.start)
    }

    /// `touched` is how much of the block may have storage, if its user fetched some itself.
    fn free(&self, tx: &Transaction, start: u32, touched: u32) -> Attempt<()> {
        let view = tx.view();
        let mut block = Block::at(view, start)?;
        if block.is_free() {
            return Err(Damaged);
        }
        let (mut size, mut backed) = (block.size(), block.tag.backed.get());
        self.idle.store(self.idle.load().saturating_add(backed.max(touched)));
        if let Some(next) = self.after(view, block)?.filter(|next| next.is_free()) {
            self.unlist(tx, next)?;
            (size, backed) = (size + next.size(), block.backed_with(next.tag.backed.get()));
        }
        let before = block.tag.size_before.get();
        let before = (before != 0).then(|| Block::at(view, start.saturating_sub(before)));
        if let Some(before) = before.transpose()?.filter(|before| before.is_free()) {
            self.unlist(tx, before)?;
            (block, size, backed) = (before, size + before.size(), before.backed_with(backed));
        }
        self.resize(tx, block, size)?;
        self.list(tx, block, backed)
    }

    /// Returns the free blocks' storage to the file system. Claiming less storage than there is
    /// does no harm, so this needs no journal.
    #[cold]
    fn trim(&self, log: Log, view: View) -> Attempt<()> {
        self.idle.store(0);
        for first in self.free[class(granules(SMALLEST_PAGE))..].iter().rev() {
            let (mut link, mut steps) = (first, 0..self.end());
            while let Some(block) = Block::follow(view, link)? {
                self.after(view, block)
                    .and(steps.next().filter(|_| block.is_free()).ok_or(Damaged))?;
                if !block.tag.is_bare.get() {
                    log.initialise(&block.tag.backed, 0);
                    view.discard(bytes(block.start)..bytes(block.end()) - TAG);
                    log.initialise(&block.tag.is_bare, true);
                }
                link = &block.tag.next;
            }
        }
        Ok(())
    }

    /// Checks tags against neighbours and lists, and reports the start and room of used blocks.
    pub fn audit(&self, view: View, mut used: impl FnMut(u32, usize)) -> Attempt<bool> {
        let (mut is_sound, mut free, mut before) = (true, 0u32, None::<Block>);
        let mut next = (self.end() > FIRST).then(|| Block::at(view, FIRST)).transpose()?;
        while let Some(block) = next {
            next = self.after(view, block)?;
            is_sound &= block.tag.size_before.get() == before.map_or(0, Block::size);
            is_sound &= block.tag.backed.get() <= block.size();
            if block.is_free() {
                is_sound &= !before.is_some_and(Block::is_free);
                free += 1;
            } else {
                used(block.start, bytes(block.size()) - TAG);
            }
            before = Some(block);
        }
        for (list, first) in self.free.iter().enumerate() {
            let (mut link, mut previous) = (first, None);
            while let Some(block) = Block::follow(view, link)? {
                free = free.checked_sub(1).ok_or(Damaged)?;
                is_sound &= block.is_free() && class(block.size()) == list;
                is_sound &= block.tag.previous.get() == previous;
                (previous, link) = (link.get(), &block.tag.next);
            }
        }
        Ok(is_sound && free == 0 && self.last_size.get() == before.map_or(0, Block::size))
    }
}

impl<'n> Transaction<'_, 'n> {
    fn lock_heap(&mut self) -> Attempt<&'n Heap> {
        let lock = Heap::of(self.view());
        if !self.caller.holds_heap.get() {
            lock.raw.acquire(self.call)?;
            self.caller.holds_heap.set(true);
        }
        Ok(lock.unlocked())
    }

    /// Storage goes back only at the end, since taking back a free needs the block's contents.
    #[inline(always)]
    pub(super) fn release_heap(&self) {
        #[cold]
        #[inline(never)]
        fn release(caller: &Caller) {
            let (lock, log) =
                (Heap::of(caller.view), Log::new(&caller.slot().journal, caller.view));
            if lock.unlocked().idle.load() > MOST_IDLE {
                let _ = lock.unlocked().trim(log, caller.view);
            }
            caller.holds_heap.set(false);
            lock.raw.release();
        }
        if self.caller.holds_heap.get() {
            release(self.caller);
        }
    }

    /// A block of `length` bytes, with whatever it held before. Only the first `needed` are sure to
    /// have storage: the rest must be [backed](View::back) before they are touched.
    pub fn allocate_sparse<T>(&mut self, length: usize, needed: usize) -> Attempt<Offset<T>> {
        let size = |length: usize| i32::try_from((length + TAG).div_ceil(GRANULE)).or(Err(NoRoom));
        let start = self.lock_heap()?.allocate(
            self,
            size(length)? as u32,
            size(needed.min(length))? as u32,
        )?;
        Offset::new(start).ok_or(Damaged)
    }

    /// A block for `count` values, with whatever it held before.
    pub fn allocate_array<T: Shared>(&mut self, count: usize) -> Attempt<Offset<T>> {
        self.allocate_sparse(count * size_of::<T>(), usize::MAX)
    }

    pub fn allocate_zeroed<T: Shared>(&mut self, count: usize) -> Attempt<Offset<T>> {
        let offset = self.allocate_array::<T>(count)?;
        zero_bytes(self.view().slice_at::<AtomicU8>(offset.bytes(), count * size_of::<T>())?);
        Ok(offset)
    }

    /// An empty `T`.
    pub fn allocate<T: Shared>(&mut self) -> Attempt<&'n T> {
        let offset = self.allocate_zeroed(1)?;
        self.view().get(offset)
    }

    pub fn free<T>(&mut self, block: Option<Offset<T>>) -> Attempt<()> {
        block.map_or(Ok(()), |block| self.free_sparse(block, 0))
    }

    /// Frees a block of which `backed` bytes were given storage.
    pub fn free_sparse<T>(&mut self, block: Offset<T>, backed: usize) -> Attempt<()> {
        self.lock_heap()?.free(self, block.granules(), granules(backed))
    }

    /// Frees what `link` points to, and clears it.
    pub fn free_link<T>(&mut self, link: &Link<T>) -> Attempt<()> {
        self.free(link.get())?;
        self.set(link, None)
    }
}

impl<'n> Call<'n> {
    /// Begins with the heap's lock. That also guards what grows by allocating and has no lock of
    /// its own, such as the table of slots.
    pub(crate) fn begin_in_heap(&mut self) -> Attempt<Transaction<'_, 'n>> {
        let mut tx = self.begin(Held::OWN_SLOT);
        tx.lock_heap().map(|_| tx)
    }

    /// Lets the namespace grow to any size without its files, which the caller is about to lose.
    pub fn prepare_to_lose_files(&mut self) -> Attempt<Done<()>> {
        let tx = self.begin_in_heap()?;
        tx.view().lengthen_fully();
        Ok(tx.finish(()))
    }

    /// Returns the storage of all free blocks to the file system.
    pub(crate) fn trim_heap(&mut self) -> Attempt<()> {
        let mut tx = self.begin(Held::OWN_SLOT);
        tx.lock_heap()?.trim(tx.log(), tx.view())
    }
}

//! The allocator: blocks with boundary tags, on free lists by size, merged when freed.
//!
//! Allocating and freeing are part of the caller's transaction, which keeps the heap's lock until
//! it ends. So a killed caller leaks nothing. A transaction allocates before it frees: a block's
//! contents are not journalled, and must be intact if the free is taken back.
//!
//! Free blocks may have holes in the file. A block is given storage before it is handed out,
//! because touching a hole on a full file system raises `SIGBUS`.

use crate::memory::header::FIXED_SIZE;
use crate::namespace::{Caller, Field, GRANULE, Link, Offset, Shared, View, shared, word};
use crate::sys::arch::PAGE;
use crate::sys::user::zero_bytes;
use crate::{DAMAGED, Errno, Result};

/// A block's tag lies in the bytes just before it, so that its contents start on a granule.
pub const TAG: usize = 32;

/// Sizes and positions below are in granules.
const FIRST: u32 = granules(FIXED_SIZE);
const LARGEST_FILE: u32 = 1 << 31;
/// How much storage is fetched at a time.
const BACKING_STEP: u32 = granules(128 << 10);
/// How much storage a free block keeps, and the smallest free that makes it return the rest.
const KEPT: u32 = granules(4 << 20);
const WORTH_RETURNING: u32 = granules(256 << 10);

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
        /// How much of a free block, from its start, is known to have storage.
        backed: Field<u32>,
        next: Link<Tag>,
        previous: Link<Tag>,
    }
}

/// The file's size. Every offset is checked against it, so one that damage has raised would turn
/// errors into `SIGBUS`. It is stored with its complement, and reads as zero if they disagree.
#[derive(Clone, Copy)]
struct End(u32);

word!(End as AtomicU64, |end| u64::from(!end.0) << 32 | u64::from(end.0), |bits| {
    End(if (bits >> 32) as u32 == !(bits as u32) { bits as u32 } else { 0 })
});

shared! {
    pub struct Heap {
        end: Field<End>,
        last_size: Field<u32>,
        /// Two lists for each power of two.
        free: [Link<Tag>; 64],
    }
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
    fn at(view: &View<'n>, start: u32) -> Result<Self> {
        if start < FIRST {
            return Err(DAMAGED);
        }
        Ok(Self { start, tag: view.at(bytes(start) - TAG)? })
    }

    fn follow(view: &View<'n>, link: &Link<Tag>) -> Result<Option<Self>> {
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

    /// The bytes that may be holes when only `backed` is kept. The next block's tag is spared.
    fn beyond(self, backed: u32) -> core::ops::Range<usize> {
        bytes(self.start.saturating_add(backed))..bytes(self.end()) - TAG
    }
}

impl Heap {
    /// The size of the file, in granules.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.end.get().0
    }

    pub(crate) fn initialise(&self) {
        self.end.put(End(FIRST));
    }

    fn resize(&self, caller: &Caller, block: Block, size: u32) -> Result<()> {
        block.tag.size.set(caller, size);
        match self.after(caller, block)? {
            Some(next) => next.tag.size_before.set(caller, size),
            None => self.last_size.set(caller, size),
        }
        Ok(())
    }

    fn after<'n>(&self, view: &View<'n>, block: Block) -> Result<Option<Block<'n>>> {
        if block.size() == 0 || block.end() > self.end() {
            return Err(DAMAGED);
        }
        (block.end() < self.end()).then(|| Block::at(view, block.end())).transpose()
    }

    fn list(&self, caller: &Caller, block: Block) -> Result<()> {
        let first = &self.free[class(block.size())];
        if let Some(next) = Block::follow(caller, first)? {
            next.tag.previous.set(caller, Offset::new(block.start));
        }
        block.tag.is_used.set(caller, false);
        block.tag.previous.set(caller, None);
        block.tag.next.set(caller, first.get());
        first.set(caller, Offset::new(block.start));
        Ok(())
    }

    fn unlist(&self, caller: &Caller, block: Block) -> Result<()> {
        if let Some(next) = Block::follow(caller, &block.tag.next)? {
            next.tag.previous.set(caller, block.tag.previous.get());
        }
        let before = Block::follow(caller, &block.tag.previous)?;
        let link = before.map_or(&self.free[class(block.size())], |before| &before.tag.next);
        link.set(caller, block.tag.next.get());
        Ok(())
    }

    /// A free block of at least `size`. Only a few blocks of its own class are tried.
    fn find<'n>(&self, view: &View<'n>, size: u32) -> Result<Option<Block<'n>>> {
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

    /// Lengthens the file, and returns its last block: unlisted, free and at least `size` long.
    fn grow<'n>(&self, caller: &Caller<'n>, size: u32) -> Result<Block<'n>> {
        let (end, last_size) = (self.end(), self.last_size.get());
        let last = (last_size != 0).then(|| Block::at(caller, end.saturating_sub(last_size)));
        let free_last = last.transpose()?.filter(|last| last.is_free());
        let least = free_last.map_or(end, |last| last.start).saturating_add(size).max(end);
        let roomy = least.max(end + (end / 8).clamp(BACKING_STEP, granules(64 << 20)));
        let lengthen = |end: u32| {
            let end =
                end.checked_next_multiple_of(granules(PAGE)).filter(|&end| end < LARGEST_FILE);
            let end = end.ok_or(Errno::NOMEM)?;
            caller.namespace.lengthen(bytes(end))?;
            caller.cover(bytes(end)).map(|()| end)
        };
        let new_end = lengthen(roomy).or_else(|_| lengthen(least))?;
        let block = free_last.map_or_else(|| Block::at(caller, end), Ok)?;
        if free_last.is_some() {
            self.unlist(caller, block)?;
        } else {
            block.tag.size_before.set(caller, last_size);
            block.tag.backed.set(caller, 0);
        }
        self.end.set(caller, End(new_end));
        self.resize(caller, block, new_end - block.start)?;
        Ok(block)
    }

    fn allocate(&self, caller: &Caller, size: u32) -> Result<u32> {
        let block = match self.find(caller, size)? {
            Some(block) => self.unlist(caller, block).map(|()| block)?,
            None => self.grow(caller, size)?,
        };
        self.after(caller, block)?;
        let rest = block.size().checked_sub(size).ok_or(DAMAGED)?;
        let mut backed = block.tag.backed.get();
        if backed < size {
            let from = bytes(block.start + backed);
            let back = |to: u32| caller.back(from..bytes(block.start + to)).map(|()| to);
            backed =
                back(size.max(backed + BACKING_STEP).min(block.size())).or_else(|_| back(size))?;
        }
        if rest > 0 {
            let remainder = Block::at(caller, block.start + size)?;
            self.resize(caller, block, size)?;
            self.resize(caller, remainder, rest)?;
            remainder.tag.backed.set(caller, backed - size);
            self.list(caller, remainder)?;
        }
        block.tag.is_used.set(caller, true);
        Ok(block.start)
    }

    fn free(&self, caller: &Caller, start: u32) -> Result<()> {
        let mut block = Block::at(caller, start)?;
        if block.is_free() {
            return Err(DAMAGED);
        }
        let freed = block.size();
        let (mut size, mut backed) = (freed, freed);
        if let Some(next) = self.after(caller, block)?.filter(|next| next.is_free()) {
            self.unlist(caller, next)?;
            (size, backed) = (size + next.size(), size + next.tag.backed.get());
        }
        let before = block.tag.size_before.get();
        let before = (before != 0).then(|| Block::at(caller, start.saturating_sub(before)));
        if let Some(before) = before.transpose()?.filter(|before| before.is_free()) {
            self.unlist(caller, before)?;
            let own = before.tag.backed.get();
            backed = if own == before.size() { own + backed } else { own };
            (block, size) = (before, size + before.size());
        }
        self.resize(caller, block, size)?;
        if freed >= WORTH_RETURNING && size > KEPT {
            backed = backed.min(KEPT);
            caller.to_discard.set(Offset::new(block.start));
        }
        block.tag.backed.set(caller, backed);
        self.list(caller, block)
    }

    /// Calls `visit` with every block, in order.
    fn each<'n>(
        &self,
        view: &View<'n>,
        mut visit: impl FnMut(Block<'n>) -> Result<()>,
    ) -> Result<()> {
        let mut next = (self.end() > FIRST).then(|| Block::at(view, FIRST)).transpose()?;
        while let Some(block) = next {
            next = self.after(view, block)?;
            visit(block)?;
        }
        Ok(())
    }

    /// Checks tags against neighbours and lists, and reports the start and room of used blocks.
    pub fn audit(&self, view: &View, mut used: impl FnMut(u32, usize)) -> Result<bool> {
        let (mut is_sound, mut free, mut before) = (true, 0u32, None::<Block>);
        self.each(view, |block| {
            is_sound &= block.tag.size_before.get() == before.map_or(0, Block::size);
            if block.is_free() {
                is_sound &=
                    block.tag.backed.get() <= block.size() && !before.is_some_and(Block::is_free);
                free += 1;
            } else {
                used(block.start, bytes(block.size()) - TAG);
            }
            before = Some(block);
            Ok(())
        })?;
        for (list, first) in self.free.iter().enumerate() {
            let (mut link, mut previous) = (first, None);
            while let Some(block) = Block::follow(view, link)? {
                free = free.checked_sub(1).ok_or(DAMAGED)?;
                is_sound &= block.is_free() && class(block.size()) == list;
                is_sound &= block.tag.previous.get() == previous;
                (previous, link) = (link.get(), &block.tag.next);
            }
        }
        Ok(is_sound && free == 0 && self.last_size.get() == before.map_or(0, Block::size))
    }
}

impl<'n> Caller<'n> {
    /// The heap, locked until the transaction ends.
    fn heap(&self) -> Result<&'n Heap> {
        let lock = &self.header().heap;
        if !self.holds_heap.get() {
            lock.raw.acquire(self)?;
            self.holds_heap.set(true);
        }
        Ok(lock.peek())
    }

    /// Storage goes back only after the commit, since taking back a free needs the contents.
    #[cold]
    pub(crate) fn release_heap(&self, committed: bool) {
        let block = self.to_discard.take().filter(|_| committed);
        if let Some(Ok(block)) = block.map(|offset| Block::at(self, offset.granules())) {
            self.discard(block.beyond(block.tag.backed.get()));
        }
        self.holds_heap.set(false);
        self.header().heap.raw.release();
    }

    /// A block for `count` values, with whatever it held before. A failure rolls back.
    pub fn allocate_array<T: Shared>(&self, count: usize) -> Result<Offset<T>> {
        let size = (count * size_of::<T>() + TAG).div_ceil(GRANULE);
        let size = u32::try_from(size).ok().filter(|&size| size < LARGEST_FILE).ok_or(Errno::NOMEM);
        let start = size.and_then(|size| self.heap()?.allocate(self, size));
        start.and_then(|start| Offset::new(start).ok_or(DAMAGED)).inspect_err(|_| self.roll_back())
    }

    pub fn allocate_zeroed<T: Shared>(&self, count: usize) -> Result<Offset<T>> {
        let offset = self.allocate_array::<T>(count)?;
        zero_bytes(self.slice_at(offset.bytes(), count * size_of::<T>())?);
        Ok(offset)
    }

    /// An empty `T` followed by `extra` bytes.
    pub fn allocate<T: Shared>(&self, extra: usize) -> Result<&'n T> {
        let offset = self.allocate_array::<core::sync::atomic::AtomicU8>(size_of::<T>() + extra)?;
        zero_bytes(self.slice_at(offset.bytes(), size_of::<T>())?);
        self.get(offset.cast())
    }

    /// A failure rolls back.
    pub fn free<T>(&self, block: Option<Offset<T>>) -> Result<()> {
        let Some(block) = block else { return Ok(()) };
        // This free may merge away the block that an earlier one marked.
        let marked = self.to_discard.take();
        let result = self.heap().and_then(|heap| heap.free(self, block.granules()));
        let is_apart = |marked: Offset<Tag>| marked.granules() < block.granules();
        if self.to_discard.get().is_none() {
            self.to_discard.set(marked.filter(|&marked| is_apart(marked)));
        }
        result.inspect_err(|_| self.roll_back())
    }

    /// Frees what `link` points to, and clears it.
    pub fn free_link<T>(&self, link: &Link<T>) -> Result<()> {
        self.free(link.get())?;
        link.set(self, None);
        Ok(())
    }

    /// Returns the storage of all free blocks to the file system.
    pub fn trim_heap(&self) -> Result<()> {
        let heap = self.heap()?;
        let result = heap.each(self, |block| {
            if block.is_free() && bytes(block.size()) > PAGE {
                // Claiming less storage than there is does no harm, so this needs no journal.
                block.tag.backed.put(0);
                self.discard(block.beyond(0));
            }
            Ok(())
        });
        self.commit();
        result
    }
}

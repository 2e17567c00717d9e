//! One address space's attachments, sorted by address, in the private memory of a process.
//!
//! It is a skip list, because that stays sound after each single store. So a reader needs no lock,
//! and nor does `fork`: to the child, a thread that was changing the list has merely stopped. Nodes
//! are reused but never unmapped, and a reader starts again if one was unlinked meanwhile.
#![allow(unsafe_code)]

use super::holding::Holding;
use super::segment::Segment;
use crate::caller::Caller;
use crate::members::MemberId;
use crate::memory::{Offset, View, Word, digest};
use crate::sys::arch::page_size;
use crate::sys::turn::{Taken, Turn};
use crate::{Attempt, Failure::NoRoom};
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Each has a quarter of the nodes of the one below.
const LEVELS: usize = 8;
pub const WORDS: usize = 8;

/// One stretch of addresses that shows a segment.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: usize,
    pub end: usize,
    /// Where the segment's first byte is, or would be had it not been unmapped.
    pub base: usize,
    /// The whole segment's.
    pub length: usize,
    pub segment: Option<Offset<Segment>>,
    pub serial: u64,
    /// Where it is counted, if it is, and whose holding that is.
    pub holding: Option<Offset<Holding>>,
    pub member: MemberId,
    /// How many pieces had been placed before it.
    pub rank: u64,
}

impl Piece {
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn pack(&self) -> [u64; WORDS] {
        let [start, end, base, length] =
            [self.start, self.end, self.base, self.length].map(|it| it as u64);
        let links = self.segment.pack() << 32 | self.holding.pack();
        [start, end, base, length, links, self.serial, self.member.pack(), self.rank]
    }

    pub fn unpack([start, end, base, length, links, serial, member, rank]: [u64; WORDS]) -> Self {
        let [start, end, base, length] = [start, end, base, length].map(|it| it as usize);
        let (segment, holding) = (Word::unpack(links >> 32), Word::unpack(links));
        Self {
            start,
            end,
            base,
            length,
            segment,
            serial,
            holding,
            member: Word::unpack(member),
            rank,
        }
    }
}

#[derive(Default)]
struct Next(AtomicPtr<Node>);

impl Next {
    fn get(&self) -> Option<&'static Node> {
        // SAFETY: it is null or points to a node, and those are never unmapped.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, node: Option<&'static Node>) {
        self.0.store(
            node.map_or(core::ptr::null_mut(), |it| core::ptr::from_ref(it).cast_mut()),
            Release,
        );
    }

    fn push(&self, node: &'static Node) {
        node.next[0].set(self.get());
        self.set(Some(node));
    }

    fn pop(&self) -> Option<&'static Node> {
        self.get().inspect(|node| self.set(node.next[0].get()))
    }
}

struct Node {
    words: [AtomicU64; WORDS],
    next: [Next; LEVELS],
}

impl Node {
    fn range(&self) -> Range<usize> {
        self.words[0].load(Acquire) as usize..self.words[1].load(Acquire) as usize
    }

    fn read(&self) -> Piece {
        Piece::unpack(self.words.each_ref().map(|word| word.load(Acquire)))
    }

    fn write(&self, piece: &Piece) {
        self.words.iter().zip(piece.pack()).for_each(|(word, value)| word.store(value, Release));
    }

    fn height(&self) -> usize {
        let chance = digest(&[core::ptr::from_ref(self) as u64, 0]);
        (chance.trailing_zeros() as usize / 2 + 1).min(LEVELS)
    }
}

#[derive(Default)]
pub struct Pieces {
    first: [Next; LEVELS],
    /// How many nodes have been unlinked.
    version: AtomicUsize,
    turn: Turn,
    free: Next,
    /// Pieces that have gone, and whose segments have yet to be looked at.
    retired: Next,
    /// The bytes of all nodes.
    mapped: AtomicUsize,
    placed: AtomicU64,
}

impl Pieces {
    pub const fn new() -> Self {
        const fn null() -> Next {
            Next(AtomicPtr::new(core::ptr::null_mut()))
        }
        Self {
            first: [const { null() }; LEVELS],
            version: AtomicUsize::new(0),
            turn: Turn::new(),
            free: null(),
            retired: null(),
            mapped: AtomicUsize::new(0),
            placed: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first[0].get().is_none()
    }

    pub fn has_retired(&self) -> bool {
        self.retired.get().is_some()
    }

    /// The rank of the next piece to be placed.
    pub fn next_rank(&self) -> u64 {
        self.placed.load(Acquire)
    }

    /// Never waits.
    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        loop {
            let version = self.version.load(Acquire);
            let is_current = || self.version.load(Acquire) == version;
            let (_, found) = self.search(|it| it.end <= range.start && is_current());
            let overlaps = found.is_some_and(|it| it.range().start < range.end);
            if is_current() {
                return overlaps && !range.is_empty();
            }
        }
    }

    /// The first node that does not come `before`, and on each level the link that leads past all
    /// that do.
    #[inline]
    fn search(
        &self,
        before: impl Fn(Range<usize>) -> bool,
    ) -> ([&Next; LEVELS], Option<&'static Node>) {
        let (mut links, mut path, mut next) = (&self.first, self.first.each_ref(), None);
        for level in (0..LEVELS).rev() {
            next = links[level].get();
            while let Some(node) = next.filter(|node| before(node.range())) {
                links = &node.next;
                next = links[level].get();
            }
            path[level] = &links[level];
        }
        (path, next)
    }

    /// Waits for this thread's turn. Being in a call, it runs no signal handler meanwhile.
    pub fn edit(&self, caller: &Caller) -> Editor<'_> {
        Editor { pieces: self, _turn: self.turn.take_as(caller.identity.pid.number) }
    }
}

/// The sole right to change the table, or to read more of it than addresses.
pub struct Editor<'a> {
    pieces: &'a Pieces,
    _turn: Taken<'a>,
}

impl Editor<'_> {
    /// The first piece that lies at or after `address`, even in part.
    pub fn from(&self, address: usize) -> Option<Piece> {
        self.pieces.search(|it| it.end <= address).1.map(Node::read)
    }

    /// Rewrites the piece that starts at `start`. It must keep its place in the order.
    pub fn update(&self, start: usize, piece: &Piece) {
        self.pieces.search(|it| it.start < start).1.inspect(|node| node.write(piece));
    }

    /// Makes sure that two pieces can be inserted.
    pub fn reserve(&self, view: View) -> Attempt<()> {
        let Pieces { free, mapped, .. } = self.pieces;
        if free.get().is_some_and(|node| node.next[0].get().is_some()) {
            return Ok(());
        }
        // Beside the namespace's own mapping, it takes no address that the program has plans for.
        let length = mapped.load(Acquire).max(page_size());
        let hint = view.address_nearby().saturating_sub((1 << 20) + mapped.load(Acquire) + length);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the address is only a hint. The mapping is never unmapped, and zeroes are nodes.
        let nodes: &'static [Node] = unsafe {
            let room =
                mmap_anonymous(hint as _, length, access, MapFlags::PRIVATE).or(Err(NoRoom))?;
            core::slice::from_raw_parts(room.cast(), length / size_of::<Node>())
        };
        mapped.fetch_add(length, AcqRel);
        nodes.iter().for_each(|node| free.push(node));
        Ok(())
    }

    pub fn take_rank(&self) -> u64 {
        self.pieces.placed.fetch_add(1, AcqRel)
    }

    /// Returns false if there is no memory for it.
    pub fn insert(&self, view: View, piece: &Piece) -> bool {
        let free = &self.pieces.free;
        let Some(node) = free.pop().or_else(|| self.reserve(view).ok().and(free.pop())) else {
            return false;
        };
        node.write(piece);
        node.next.iter().for_each(|next| next.set(None));
        let (path, _) = self.pieces.search(|it| it.start < piece.start);
        for (link, next) in path.iter().zip(&node.next).take(node.height()) {
            next.set(link.get());
            link.set(Some(node));
        }
        true
    }

    /// Moves the piece that starts at `start` to the retired ones.
    pub fn retire(&self, start: usize) {
        let (path, Some(node)) = self.pieces.search(|it| it.start < start) else { return };
        for (link, next) in path.iter().zip(&node.next).rev() {
            if link.get().is_some_and(|it| core::ptr::eq(it, node)) {
                link.set(next.get());
            }
        }
        self.pieces.version.fetch_add(1, AcqRel);
        self.pieces.retired.push(node);
    }

    pub fn take_retired(&self) -> Option<Piece> {
        self.pieces.retired.pop().inspect(|node| self.pieces.free.push(node)).map(Node::read)
    }
}

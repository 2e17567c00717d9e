//! One address space's attachments, sorted by address, in the private memory of a process.
//!
//! It is a skip list, because that stays sound after each single store. So a reader needs no lock,
//! and nor does `fork`: to the child, a thread that was changing the list has merely stopped. Nodes
//! are reused but never unmapped, and a reader starts again if one was unlinked meanwhile.
#![allow(unsafe_code)]

use crate::memory::{View, digest};
use crate::shm::Reference;
use crate::sys::arch::page_size;
use crate::sys::turn::{Taken, Turn};
use crate::{Attempt, Failure::NoRoom};
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Each has a quarter of the nodes of the one below.
const LEVELS: usize = 8;
pub const WORDS: usize = 6 + Reference::WORDS;

/// Tells apart the namespaces that one process has open. It is an address beside the mapping.
#[derive(Clone, Copy, PartialEq)]
pub struct NamespaceTag(usize);

impl NamespaceTag {
    #[inline]
    pub fn of(view: View) -> Self {
        Self(view.address_nearby())
    }
}

/// One stretch of addresses that shows a segment, which Linux calls a virtual memory area.
#[derive(Clone, Copy)]
pub struct Vma {
    pub start: usize,
    pub end: usize,
    /// The segment's first byte is here, or would be had it not been unmapped.
    pub base: usize,
    /// The length of the whole segment.
    pub length: usize,
    /// This many areas had been placed before it.
    pub rank: u64,
    pub namespace: NamespaceTag,
    pub reference: Reference,
}

impl Vma {
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn moved_by(self, distance: usize) -> Self {
        let [start, end, base] =
            [self.start, self.end, self.base].map(|it| it.wrapping_add(distance));
        Self { start, end, base, ..self }
    }

    pub fn shows_same_segment(&self, other: &Self) -> bool {
        (self.namespace, self.reference.serial) == (other.namespace, other.reference.serial)
    }

    #[inline]
    pub fn pack(&self) -> [u64; WORDS] {
        let Self { start, end, base, length, rank, namespace, reference } = *self;
        let [a, b, c, d, e] = reference.pack();
        [
            start as u64,
            end as u64,
            base as u64,
            length as u64,
            rank,
            namespace.0 as u64,
            a,
            b,
            c,
            d,
            e,
        ]
    }

    #[inline]
    pub fn unpack(
        [start, end, base, length, rank, namespace, reference @ ..]: [u64; WORDS],
    ) -> Self {
        let (start, end, base, length) =
            (start as usize, end as usize, base as usize, length as usize);
        let (namespace, reference) =
            (NamespaceTag(namespace as usize), Reference::unpack(reference));
        Self { start, end, base, length, rank, namespace, reference }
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
    /// The nodes from `first` on, by rising address.
    fn chain(first: Option<&'static Self>) -> impl Iterator<Item = &'static Self> {
        core::iter::successors(first, |node| node.next[0].get())
    }

    fn range(&self) -> Range<usize> {
        self.words[0].load(Acquire) as usize..self.words[1].load(Acquire) as usize
    }

    fn read(&self) -> Vma {
        Vma::unpack(self.words.each_ref().map(|word| word.load(Acquire)))
    }

    fn write(&self, vma: &Vma) {
        self.words.iter().zip(vma.pack()).for_each(|(word, value)| word.store(value, Release));
    }

    fn height(&self) -> usize {
        let chance = digest(&[core::ptr::from_ref(self) as u64, 0]);
        (chance.trailing_zeros() as usize / 2 + 1).min(LEVELS)
    }
}

/// `turn` guards every change. Only the addresses may be read without it.
#[derive(Default)]
pub struct Vmas {
    first: [Next; LEVELS],
    /// No node has been higher than this.
    height: AtomicUsize,
    /// How many nodes have been unlinked.
    version: AtomicUsize,
    turn: Turn,
    free: Next,
    /// These areas have gone, and their segments have yet to be tidied.
    retired: Next,
    /// The bytes of all nodes.
    mapped: AtomicUsize,
    placed: AtomicU64,
}

impl Vmas {
    pub const fn new() -> Self {
        const fn null() -> Next {
            Next(AtomicPtr::new(core::ptr::null_mut()))
        }
        Self {
            first: [const { null() }; LEVELS],
            height: AtomicUsize::new(0),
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

    /// The rank of the next area to be placed.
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
        for level in (0..self.height.load(Acquire).min(LEVELS)).rev() {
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
    pub fn edit(&self, pid: i32) -> Editor<'_> {
        Editor { vmas: self, _turn: self.turn.take_as(pid) }
    }
}

/// The sole right to change the table, or to read more of it than addresses.
pub struct Editor<'a> {
    vmas: &'a Vmas,
    _turn: Taken<'a>,
}

impl Editor<'_> {
    /// The first area that lies at or after `address`, even in part.
    pub fn from(&self, address: usize) -> Option<Vma> {
        self.vmas.search(|it| it.end <= address).1.map(Node::read)
    }

    /// Rewrites the area that starts at `start`. It must keep its place in the order.
    pub fn update(&self, start: usize, vma: &Vma) {
        self.vmas.search(|it| it.start < start).1.inspect(|node| node.write(vma));
    }

    /// Rewrites every area. Each must keep its place in the order.
    pub fn update_all(&self, change: impl Fn(Vma) -> Vma) {
        Node::chain(self.vmas.first[0].get()).for_each(|node| node.write(&change(node.read())));
    }

    /// The addresses of the first area at or after `address`, and of all that follow it with no gap.
    pub fn stretch_from(&self, address: usize) -> Option<Range<usize>> {
        let mut ranges = Node::chain(self.vmas.search(|it| it.end <= address).1).map(Node::range);
        let mut stretch = ranges.next()?;
        while let Some(next) = ranges.next().filter(|next| next.start == stretch.end) {
            stretch.end = next.end;
        }
        Some(stretch)
    }

    /// Makes sure that two areas can be inserted.
    pub fn reserve(&self, beside: NamespaceTag) -> Attempt<()> {
        let Vmas { free, mapped, .. } = self.vmas;
        if free.get().is_some_and(|node| node.next[0].get().is_some()) {
            return Ok(());
        }
        // Beside the namespace's own mapping, it takes no address that the program has plans for.
        let length = mapped.load(Acquire).max(page_size());
        let hint = beside.0.saturating_sub((1 << 20) + mapped.load(Acquire) + length);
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
        self.vmas.placed.fetch_add(1, AcqRel)
    }

    /// Returns false if there is no memory for it.
    pub fn insert(&self, vma: &Vma) -> bool {
        let free = &self.vmas.free;
        let Some(node) = free.pop().or_else(|| self.reserve(vma.namespace).ok().and(free.pop()))
        else {
            return false;
        };
        let height = node.height();
        self.vmas.height.store(height.max(self.vmas.height.load(Acquire)), Release);
        node.write(vma);
        node.next.iter().for_each(|next| next.set(None));
        let (path, _) = self.vmas.search(|it| it.start < vma.start);
        for (link, next) in path.iter().zip(&node.next).take(height) {
            next.set(link.get());
            link.set(Some(node));
        }
        true
    }

    /// Takes out the area that starts at `start`, and keeps it among the retired if `release` says
    /// that its segment needs tidying.
    pub fn remove(&self, start: usize, release: impl FnOnce() -> bool) {
        let (path, Some(node)) = self.vmas.search(|it| it.start < start) else { return };
        for (link, next) in path.iter().zip(&node.next).take(node.height()).rev() {
            if link.get().is_some_and(|it| core::ptr::eq(it, node)) {
                link.set(next.get());
            }
        }
        self.vmas.version.fetch_add(1, AcqRel);
        if release() { &self.vmas.retired } else { &self.vmas.free }.push(node);
    }

    pub fn take_retired(&self) -> Option<Vma> {
        self.vmas.retired.pop().inspect(|node| self.vmas.free.push(node)).map(Node::read)
    }
}

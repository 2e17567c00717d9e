//! The fixed start of the state file: an area for each layer that keeps something there.

/// The unit of offsets and of allocation: a pair of cache lines.
pub const GRANULE: usize = 128;

#[derive(Clone, Copy)]
pub enum Area {
    Label,
    Extent,
    Store,
    Settings,
    Limits,
    Heap,
    Processes,
    Turns,
    Queues,
    Sets,
    Segments,
    /// The queues that are empty and still have a ring.
    IdleQueues,
    /// What the segments keep beside their registry.
    Attachments,
    /// The spare files of segments, and the accounts of their places.
    SegmentFiles,
    /// The first page of the table of processes and threads.
    FirstPage,
}

/// In granules, with room to spare. What a first call reads comes first, to share a page.
const SIZES: [usize; 15] = [1, 1, 1, 4, 2, 4, 36, 64, 56, 56, 56, 5, 8, 8, 704];

/// The heap starts here. Its first tag lies in the granule before.
pub const FIXED_SIZE: usize = 128 << 10;

const _: () = assert!(Area::FirstPage.start() + Area::FirstPage.size() + GRANULE <= FIXED_SIZE);

impl Area {
    pub const fn size(self) -> usize {
        SIZES[self as usize] * GRANULE
    }

    pub const fn start(self) -> usize {
        let (mut start, mut area) = (0, 0);
        while area < self as usize {
            start += SIZES[area] * GRANULE;
            area += 1;
        }
        start
    }
}

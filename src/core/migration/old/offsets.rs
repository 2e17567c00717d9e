//! Where formats 1 and 2 keep each field, in bytes.
//!
//! The numbers are spelt out, so that no change to the present structures can move them. A single
//! number holds for both formats. A pair gives format 1's number and then format 2's.

/// A number that differs between the formats.
pub type Pair = [usize; 2];

/// The fingerprint of the layout that each format was released with.
pub const LAYOUTS: [u64; 2] = [0x9132_b81a_57f0_125f, 0xb9a3_6026_ad38_028a];

/// The start of the file, through which everything else is reached.
pub mod root {
    use super::Pair;
    pub const SIZE: Pair = [139_264, 131_072];
    pub const FORMAT: usize = 8;
    pub const IS_EXTENDED: usize = 12;
    pub const LAYOUT: usize = 16;
    /// The boot in which the namespace was last used, and the identity that its file had then.
    pub const BOOT: Pair = [32, 40];
    pub const FILE: Pair = [48, 32];
    pub const ERA: Pair = [56, 1544];
    /// How many granules are in use, followed by the complement of that number.
    pub const EXTENT: Pair = [144, 128];
    pub const LIMITS: Pair = [12_928, 768];
    /// One bit for each setting whose draft is open.
    pub const OPEN_DRAFTS: Pair = [13_072, 272];
    /// For each setting, the identity of its draft's file and how much of that has been applied.
    pub const DRAFTS: Pair = [13_080, 280];
    /// The registries of queues, sets and segments, in that order.
    pub const REGISTRIES: Pair = [13_312, 14_336];
    pub const THREAD_COUNT: Pair = [512, 1536];
    /// Links to the pages of threads. The first page has no link, and lies at `FIRST_THREADS`.
    pub const THREAD_PAGES: Pair = [520, 1556];
    pub const FIRST_THREADS: Pair = [37_504, 36_864];
}

pub mod thread {
    use super::Pair;
    pub const SIZE: Pair = [1536, 1408];
    pub const PER_PAGE: usize = 64;
    pub const MOST: usize = 1 << 16;
    /// Says whether the thread waits or has been served, and by which waker.
    pub const WAIT_STATE: usize = 128;
    /// Names the sleeper that the thread was serving.
    pub const OFFER: Pair = [388, 176];
    pub const JOURNAL_LENGTH: usize = 384;
    pub const ENTRIES: usize = 400;
    pub const INLINE_ENTRIES: Pair = [64, 63];
    /// A link to the entries beyond the inline ones.
    pub const SPILL: Pair = [392, 388];
}

/// An entry of a journal. It starts with a field's position, whose low bits are flags.
pub mod entry {
    pub const SIZE: usize = 16;
    pub const WIDE: u64 = 1;
    pub const COMMIT_POINT: u64 = 2;
    pub const OLD: usize = 8;
}

pub mod registry {
    pub const SIZE: super::Pair = [6400, 7168];
    pub const LIVE: usize = 20;
    pub const WEIGHT: usize = 24;
    /// These indexes and IDs are stored plus one, and zero means none.
    pub const DYING: usize = 32;
    pub const LAST_INDEX: usize = 36;
    pub const SEQUENCE: usize = 40;
    pub const REQUESTED: usize = 44;
    /// Links to directories, which hold links to pages, which hold the objects.
    pub const DIRECTORIES: usize = 128;
    pub const LINKS: usize = 512;
    pub const OBJECTS_PER_PAGE: usize = 64;
}

/// What every object starts with.
pub mod header {
    /// The ID is stored plus one, and zero means that the slot is vacant.
    pub const ID: usize = 0;
    pub const KEY: usize = 4;
    pub const UID: usize = 12;
    pub const GID: usize = 16;
    pub const CREATOR_UID: usize = 20;
    pub const CREATOR_GID: usize = 24;
    pub const MODE: usize = 28;
    pub const CHANGED: usize = 32;
}

pub mod queue {
    use super::Pair;
    pub const SIZE: usize = 640;
    pub const LIMIT: usize = 40;
    pub const RING: usize = 48;
    pub const RING_SIZE: usize = 52;
    /// Running totals that wrap: first of bytes, and then of messages.
    pub const SENT: usize = 144;
    pub const RECEIVED: usize = 512;
    /// A time, and then a pid.
    pub const LAST_SEND: Pair = [176, 192];
    pub const LAST_RECEIVE: Pair = [424, 432];
    pub const START: usize = 400;
    pub const END: usize = 256;
}

/// A message's record in a ring. It starts with the type. The text follows, padded to eight bytes.
pub mod message {
    pub const SIZE: usize = 16;
    pub const LENGTH: usize = 8;
    /// These two values stand in place of a type.
    pub const TAKEN: i64 = 0;
    pub const WRAP: i64 = -1;
}

pub mod set {
    use super::Pair;
    pub const SIZE: usize = 128;
    pub const OPERATED: usize = 56;
    pub const COUNT: usize = 64;
    pub const ARRAY: usize = 68;
    pub const ADJUSTMENTS: Pair = [88, 76];
    /// Where a set of up to `MOST_INLINE` semaphores keeps them.
    pub const INLINE: Pair = [92, 80];
    pub const MOST_INLINE: Pair = [3, 2];
}

/// A semaphore starts with its value.
pub mod semaphore {
    use super::Pair;
    pub const SIZE: Pair = [12, 24];
    pub const PID: Pair = [4, 8];
}

pub mod adjustment {
    pub const SIZE: super::Pair = [48, 64];
    pub const NEXT_IN_SET: usize = 4;
    pub const NUMBER: usize = 8;
    pub const AMOUNT: usize = 12;
    pub const OWNER: usize = 16;
}

/// The process that holds an adjustment, or that created a segment.
pub mod owner {
    use super::Pair;
    pub const PID: Pair = [8, 16];
    pub const ERA: Pair = [12, 40];
    pub const INODE: Pair = [16, 24];
    pub const TICK: Pair = [24, 32];
}

pub mod segment {
    use super::Pair;
    pub const SIZE: Pair = [128, 256];
    pub const BYTES: Pair = [40, 64];
    pub const SERIAL: Pair = [48, 72];
    /// The number in its file's name.
    pub const NUMBER: Pair = [48, 112];
    /// The value of this field is `READY` if the file holds the segment's bytes.
    pub const CONTENTS: Pair = [88, 136];
    pub const READY: Pair = [1, 3];
    pub const ATTACHED_AT: Pair = [56, 80];
    pub const DETACHED_AT: Pair = [64, 88];
    /// A count in format 1, and a link to a list of holdings in format 2.
    pub const ATTACHMENTS: Pair = [72, 56];
    pub const LAST_PID: Pair = [76, 96];
    pub const LOCKED_BY: Pair = [80, 104];
    pub const IS_HUGE: Pair = [84, 108];
    pub const CREATOR: Pair = [96, 144];
}

/// What only format 1 has. Each node of a list starts with the link to the next.
pub mod only_1 {
    /// The one PID namespace that all the processes of the present era were in.
    pub const PID_SPACE: usize = 40;
    /// The list of address spaces, each with its list of attachments.
    pub const SPACES: usize = 32_512;
    pub const NODE_SIZE: usize = 32;
    pub const SPACE_ATTACHMENTS: usize = 4;
    pub const SPACE_PID: usize = 8;
    pub const ATTACHED_SEGMENT: usize = 4;
}

/// What only format 2 has. Each node of a list starts with the link to the next.
pub mod only_2 {
    pub const FEWEST_THREADS: usize = 8;
    /// The low two bits say whether the kernel watches the thread, and the top 39 name its founder.
    pub const THREAD_TENANT: usize = 0;
    pub const THREAD_TID: usize = 12;
    /// Says which word of the robust mutex names its owner.
    pub const THREAD_ROBUST_INDEX: usize = 16;
    pub const THREAD_ROBUST_MUTEX: usize = 24;
    pub const FOUNDER_HOST: usize = 256;

    pub const SEGMENT_AREA: usize = 128;
    pub const SEGMENT_IS_RESERVED: usize = 132;

    pub const NODE_SIZE: usize = 48;
    pub const HOLDING_COUNT: usize = 4;
    /// A link to the record of a fork, and then which use of that record is meant.
    pub const HOLDING_CHILD: usize = 8;
    pub const HOLDING_PID: usize = 24;
    /// Two bits of stage, 30 bits of the child's pid, and then which use of the record this is.
    pub const FORK_STATE: usize = 8;
    pub const FORK_PARENT_PID: usize = 24;

    /// The numbers of the files that were kept for reuse. Zero means none.
    pub const SPARES: [usize; 4] = [35_880, 35_896, 35_912, 35_928];
    /// The list of files that their last user could not delete.
    pub const LEFTOVERS: usize = 35_944;
    pub const LEFTOVER_AREA: usize = 4;
    pub const LEFTOVER_NUMBER: usize = 8;
}

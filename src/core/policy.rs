//! Every constant that decides how long to wait, each beside the workload that it pays for.
//!
//! The workloads are those of `bench/workloads/main.c`, which `make bench` runs.

use crate::sys::time::{MICROSECOND, MILLISECOND, Nanoseconds, SECOND};

// Spinning and yielding.

/// A blocked call spins for this long, which is less than a sleep would cost. It pays for `semop-
/// round-trip` and `message-round-trip`. Any longer, and `message-paced` would spin between its
/// messages.
pub const SPIN: Nanoseconds = 4 * MICROSECOND;

/// A thread that has just woken another spins for this long instead, since an idle CPU is slow to
/// start. It lets `semop-round-trip` recover from one sleep, and the line of `semop-lock 4` drain.
pub const WAKE_UP: Nanoseconds = 50 * MICROSECOND;

/// A spinning `semop` or `msgrcv` looks after this many pauses, which pays for the round trips.
pub const SHORT_STRIDE: u32 = 2;

/// A spinning `msgsnd` looks less often, so that room appears in batches in `message-stream`.
pub const LONG_STRIDE: u32 = 16;

/// A call that has queued yields at most this often. It pays for `semop-round-trip one-cpu`.
pub const MOST_YIELDS: u32 = 8;

/// A turn on the CPU that is longer than this was a busy program's time slice, and not a partner's
/// reply. Telling them apart pays for both `stress-ng --msg 160` and the round trips on a busy
/// machine.
pub const LONG_TURN: Nanoseconds = 500 * MICROSECOND;

/// A waiter that is not asleep yet can be overtaken for this long. It pays for `message-stream 80`,
/// whose wakers would otherwise have to ask /proc about every waiter.
pub const GRACE: Nanoseconds = MILLISECOND;

// A thread's balance for each of those two tactics. It pays for `held-lock`, where neither helps.

/// This is about the CPU time that a sleep and its wake-up cost.
pub const SLEEP_COST: Nanoseconds = 8 * MICROSECOND;
/// This is about the CPU time that a yield to another thread costs.
pub const YIELD_COST: Nanoseconds = 2 * MICROSECOND;
/// A tactic that never pays may waste this much for each wait.
pub const ALLOWANCE: Nanoseconds = MICROSECOND / 16;
/// A tactic that has stopped paying is given up once it has wasted this much.
pub const MOST_CREDIT: Nanoseconds = 4 * WAKE_UP;
/// No single try is charged more than a time slice, even if the thread was stopped meanwhile.
pub const MOST_DEBT: Nanoseconds = 4 * MILLISECOND;

// Streams of messages.

/// An end of a queue that keeps finding less than this many bytes at the other end pauses for
/// [`BATCH_PAUSES`] before it looks again. That pays for `message-stream`.
pub const BATCH_BYTES: u64 = 1024;
pub const BATCH_PAUSES: u32 = 32;

// Sleeping.

/// Every sleeper looks at its object this often, which bounds the delay that a killed or stopped
/// waker can cause. `idle-sleepers` pays for it.
pub const LOOK: Nanoseconds = 900 * MILLISECOND;

/// A death that cannot be watched for is first polled for after this long. Most waits of `accept-
/// lock` on an old kernel end sooner.
pub const FIRST_POLL: Nanoseconds = 25 * MILLISECOND;

/// Something that is about to happen is first polled for after this long, as in `semop-death`.
pub const SHORTEST_NAP: Nanoseconds = 50 * MICROSECOND;

/// A sleeper watches at most this many processes. Their words take 1.3 KiB of its stack.
pub const MOST_WATCHED: usize = 32;

/// A waker waits this long for a sleeper that may be frozen, and then passes it over.
pub const SIGN_OF_LIFE: Nanoseconds = 50 * MILLISECOND;

/// How long to nap before the next look at something that may give no wake-up. The lateness stays
/// in proportion to the time already `waited`, and a crowd of waiters leaves the CPU to their
/// helper.
pub fn next_nap(shortest: Nanoseconds, waited: Nanoseconds) -> Nanoseconds {
    (shortest + waited / 2).min(LOOK)
}

// Locks.

/// A thread backs off this often before it sleeps for a lock. It pays for `message-stream 1 4`.
pub const LOCK_SPINS: u32 = 8;

/// A receiver stays away from its lock for this many pauses when a sender that holds the other one
/// has asked for it. That pays for `stress-ng --msg 1`.
pub const LOCK_GAP: u32 = 16;

/// A lock is reserved for a thread that has waited this long, so that a loop cannot starve it.
pub const STARVATION: Nanoseconds = 500 * MICROSECOND;

/// A chore gives up on a lock after this long, and no other call gives up sooner.
pub const BRIEF: Nanoseconds = 5 * MILLISECOND;

/// A signal or a time-out ends a wait for a lock after this long, unless its holder is known to be
/// stopped. A call must not fail merely because the holder was preempted.
pub const LOCK_PATIENCE: Nanoseconds = 500 * MILLISECOND;

// Noticing deaths.

/// The kernel is asked about a process at most once in this time by all who wait for it together.
/// It pays for `idle-sleepers`, where 1,000 sleepers would otherwise each ask about every holder.
pub const TICK: Nanoseconds = 50 * MILLISECOND;

/// A silent robust word is believed for this long after the kernel last confirmed it. It pays for
/// `crowd-of-holders`, and keeps a death that a broken robust list hides under a second.
pub const TRUST: Nanoseconds = 950 * MILLISECOND;

/// A process whose main thread has ended counts as exiting for this long, and as alive afterwards.
/// It is the longest that `IPC_STAT` waits for the attach count of a process that is on its way
/// out.
pub const LONGEST_EXIT: Nanoseconds = 20 * MILLISECOND;

/// A child that cannot be asked about is expected for this long after its fork.
pub const LONGEST_FORK: Nanoseconds = SECOND;

/// An orphan that has never run is believed in for this long, since its pid may have been reused.
pub const LONGEST_UNBORN: Nanoseconds = 60 * SECOND;

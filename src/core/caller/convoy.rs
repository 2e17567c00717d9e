//! Noticing a convoy.
//!
//! Threads that take turns at a lock can all end up in its line. Each then hands it to the next and
//! joins the back, at a context switch for each operation, and the line never gets shorter. The sign
//! is that a thread wants back what it handed over, before the line can have cleared.

use crate::sys::time::{MICROSECOND, Nanoseconds};
use core::cell::Cell;

/// One that leaves a convoy loses its turn, so it first sees this many handovers go by.
const EVIDENCE: usize = 128;
/// What a lap of a shorter line counts for, and what any other wait takes off.
const SHORT_LINE: usize = 4;
/// Ample for one sleeper to wake and hand over to the next.
const HANDOVER: Nanoseconds = 64 * MICROSECOND;

/// What a thread knows of the convoy that it may be in. A `request` is equal for calls that ask the
/// same of the same object, so partners in a dialogue are not mistaken for rivals.
#[derive(Default)]
pub struct Convoy {
    last_handover: Cell<(u64, Nanoseconds)>,
    evidence: Cell<usize>,
}

impl Convoy {
    /// How long a line of this length takes to clear.
    pub fn lap(length: usize) -> Nanoseconds {
        length.max(SHORT_LINE) as u64 * HANDOVER
    }

    pub fn handed_over(&self, request: u64, now: Nanoseconds) {
        self.last_handover.set((request, now));
    }

    /// Notes that a call has to wait. Returns the length of its `line`, if that is a convoy.
    pub fn notice(&self, request: u64, now: Nanoseconds, line: impl Iterator) -> Option<usize> {
        let (served, when) = self.last_handover.take();
        let length = (served == request).then(|| line.count());
        let sign = length.filter(|&length| now < when + Self::lap(length));
        self.evidence.set(match sign {
            Some(length) => EVIDENCE.min(self.evidence.get() + length.max(SHORT_LINE)),
            None => self.evidence.get().saturating_sub(SHORT_LINE),
        });
        sign.filter(|_| self.evidence.get() == EVIDENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of 1,000 rounds in which a thread that serves request 1 finds itself in a convoy.
    fn first_noticed(request: u64, pause: Nanoseconds, length: usize) -> Option<u64> {
        let convoy = Convoy::default();
        (1..=1000).find(|round| {
            let now = round * 1_000_000 * MICROSECOND;
            convoy.handed_over(1, now);
            convoy.notice(request, now + pause, 0..length) == Some(length)
        })
    }

    #[test]
    fn a_longer_line_is_noticed_in_fewer_laps() {
        let laps = [1, 4, 64, 1000].map(|length| first_noticed(1, 0, length));
        assert_eq!(laps, [32, 32, 2, 1].map(Some));
    }

    #[test]
    fn a_dialogue_is_no_convoy() {
        assert_eq!(first_noticed(2, 0, 64), None);
    }

    #[test]
    fn a_thread_that_stays_away_for_a_lap_is_in_no_convoy() {
        assert_eq!(first_noticed(1, Convoy::lap(64) - 1, 64), Some(2));
        assert_eq!(first_noticed(1, Convoy::lap(64), 64), None);
    }
}

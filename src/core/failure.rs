//! How a call ends: it is [`Done`], or it has a [`Failure`] and did nothing.
//!
//! Only a failure can lead to another attempt, and a `Done` cannot be turned into one. So a call
//! whose commit has produced its `Done` takes effect exactly once, whatever goes wrong afterwards.

use rustix::io::Errno;

/// Why a call, or a step of one, did nothing.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Failure {
    /// The program is told this.
    Refused(Errno),
    /// Memory or storage ran out. The call is made once more, after freeing what can be spared.
    NoRoom,
    /// The call gave way to a signal handler, or to another process, and is made again.
    Restart,
    /// A lock stayed taken for longer than a chore may wait.
    Busy,
    /// The namespace holds something that no sound one can.
    Damaged,
}

/// The result of a step that can fail only before its call has taken effect.
pub type Attempt<T> = Result<T, Failure>;

impl From<Errno> for Failure {
    #[cold]
    fn from(errno: Errno) -> Self {
        Self::Refused(errno)
    }
}

/// Being cold keeps the code that follows a failure out of the way of the code that does not.
#[cold]
pub fn refuse<T>(errno: Errno) -> Attempt<T> {
    Err(Failure::Refused(errno))
}

#[cold]
pub(crate) fn damaged<T>() -> Attempt<T> {
    Err(Failure::Damaged)
}

/// The answer of a call that is over. It can be an error: a `msgrcv` with a bad buffer has still
/// taken its message.
#[must_use]
#[derive(Clone, Copy)]
pub struct Done<T>(pub Result<T, Errno>);

impl<T> Done<T> {
    #[inline(always)]
    pub fn with(answer: T) -> Self {
        Self(Ok(answer))
    }

    #[inline(always)]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Done<U> {
        Done(self.0.map(convert))
    }

    /// The same effect, with another answer.
    #[inline(always)]
    pub fn and<U>(self, answer: Result<U, Errno>) -> Done<U> {
        Done(self.0.and(answer))
    }

    /// Does a chore that follows the effect. Its failure is not the call's: whatever it leaves
    /// undone must be something that a later call finishes.
    #[inline(always)]
    pub fn then(self, chore: impl FnOnce() -> Attempt<()>) -> Self {
        let _ = chore();
        self
    }
}

//! The settings under /proc/sys/kernel.

use super::Snapshot;
use super::numbers::{number, skip_spaces};
use crate::namespace::{Caller, Field};
use crate::registry::{Id, Limit, Numbering};
use crate::root::root;
use crate::shm::Table;
use crate::sys::arch::PAGE;
use crate::sys::file::File;
use crate::sys::text::Text;
use crate::{Errno, Result};
use core::fmt::Write;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    MsgMax,
    MsgMnb,
    MsgMni,
    Sem,
    ShmMax,
    ShmAll,
    ShmMni,
    ShmRmidForced,
    MsgNextId,
    SemNextId,
    ShmNextId,
}

impl Setting {
    pub const ALL: [Self; 11] = [
        Self::MsgMax,
        Self::MsgMnb,
        Self::MsgMni,
        Self::Sem,
        Self::ShmMax,
        Self::ShmAll,
        Self::ShmMni,
        Self::ShmRmidForced,
        Self::MsgNextId,
        Self::SemNextId,
        Self::ShmNextId,
    ];

    /// Linux looks at no more of a write than this.
    pub const LONGEST_WRITE: usize = PAGE - 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::MsgMax => "msgmax",
            Self::MsgMnb => "msgmnb",
            Self::MsgMni => "msgmni",
            Self::Sem => "sem",
            Self::ShmMax => "shmmax",
            Self::ShmAll => "shmall",
            Self::ShmMni => "shmmni",
            Self::ShmRmidForced => "shm_rmid_forced",
            Self::MsgNextId => "msg_next_id",
            Self::SemNextId => "sem_next_id",
            Self::ShmNextId => "shm_next_id",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|setting| setting.name().as_bytes() == name)
    }

    /// The limits that it shows. The three `next_id` settings live in the registries instead.
    fn limits(self) -> &'static [Limit] {
        match self {
            Self::MsgMax => &[Limit::MsgMax],
            Self::MsgMnb => &[Limit::MsgMnb],
            Self::MsgMni => &[Limit::MsgMni],
            Self::Sem => &[Limit::SemMsl, Limit::SemMns, Limit::SemOpm, Limit::SemMni],
            Self::ShmMax => &[Limit::ShmMax],
            Self::ShmAll => &[Limit::ShmAll],
            Self::ShmMni => &[Limit::ShmMni],
            Self::ShmRmidForced => &[Limit::ShmRmidForced],
            Self::MsgNextId | Self::SemNextId | Self::ShmNextId => &[],
        }
    }

    fn is_unsigned(self) -> bool {
        matches!(self, Self::ShmMax | Self::ShmAll)
    }

    fn with_next_id<R>(
        self,
        caller: &Caller,
        f: impl FnOnce(&Field<Option<Id>>) -> R,
    ) -> Result<R> {
        Ok(match self {
            Self::MsgNextId => f(root(caller).queues.lock(caller)?.requested_id()),
            Self::SemNextId => f(root(caller).sets.lock(caller)?.requested_id()),
            _ => f(root(caller).segments.lock(caller)?.requested_id()),
        })
    }

    /// The caller holds the settings' lock.
    pub(super) fn text(self, caller: &Caller) -> Result<Text<64>> {
        let mut text = Text::new();
        if self.limits().is_empty() {
            let _ =
                write!(text, "{}\t", self.with_next_id(caller, Field::get)?.map_or(-1, |id| id.0));
        }
        for value in self.limits().iter().map(|&limit| root(caller).limits.get(limit)) {
            let _ = if self.is_unsigned() {
                write!(text, "{}\t", value as u64)
            } else {
                write!(text, "{value}\t")
            };
        }
        text.truncate(text.len() - 1);
        text.push(b"\n");
        Ok(text)
    }

    pub fn open(self, caller: &Caller) -> Result<File> {
        let text = root(caller).settings.lock(caller).and_then(|_settings| self.text(caller))?;
        let mut snapshot = Snapshot::new()?;
        snapshot.append(&text)?;
        snapshot.finish()
    }

    /// Sets it from `text`, wholly or not at all. Returns how much of the text was left unread.
    pub fn write(self, caller: &Caller, text: &[u8]) -> Result<usize> {
        let _settings = root(caller).settings.lock(caller)?;
        self.apply(caller, text)
    }

    /// The caller holds the settings' lock.
    pub(super) fn apply(self, caller: &Caller, text: &[u8]) -> Result<usize> {
        let (mut values, mut count, mut rest) = ([0; 4], 0, skip_spaces(text));
        while count == 0 || (count < self.limits().len() && !rest.is_empty()) {
            let (magnitude, is_negative, after) = number(rest)?;
            values[count] = self.check(caller, magnitude, is_negative)?;
            (count, rest) = (count + 1, skip_spaces(after));
        }
        if self == Self::Sem
            && !(0..=Numbering::of(caller).table_size().into()).contains(&values[3])
        {
            return Err(Errno::RANGE);
        }
        if self.limits().is_empty() {
            self.with_next_id(caller, |next| next.put(Some(Id(values[0] as i32))))?;
        }
        // Deaths so far must be judged by the old rule, and orphans go at once under the new one.
        let segments = (self == Self::ShmRmidForced).then(|| Table::lock(caller)).transpose()?;
        root(caller).settings.peek().changing(|| {
            for (&limit, &value) in self.limits().iter().zip(&values[..count]) {
                root(caller).limits.set(caller, limit, value);
            }
            caller.commit();
        });
        segments.map_or(Ok(()), |segments| segments.reap_dead()).map(|()| rest.len())
    }

    fn check(self, caller: &Caller, magnitude: u64, is_negative: bool) -> Result<i64> {
        let (least, most): (i128, i128) = match self {
            _ if self.is_unsigned() && is_negative => return Err(Errno::INVAL),
            _ if self.is_unsigned() => (0, u64::MAX.into()),
            Self::Sem => (i32::MIN.into(), i32::MAX.into()),
            Self::MsgMni | Self::ShmMni => (0, Numbering::of(caller).table_size().into()),
            Self::ShmRmidForced => (0, 1),
            _ => (0, i32::MAX.into()),
        };
        let value = if is_negative { -i128::from(magnitude) } else { magnitude.into() };
        if (least..=most).contains(&value) { Ok(value as i64) } else { Err(Errno::INVAL) }
    }
}

//! The settings under /proc/sys/kernel.

use super::numbers::{number, skip_spaces};
use super::{Drafts, ProcFile, Snapshot};
use crate::caller::Call;
use crate::journal::Field;
use crate::registry::{Id, Limit, Numbering, Object};
use crate::shm::{self, Segment};
use crate::sys::arch::SMALLEST_PAGE;
use crate::sys::file::File;
use crate::sys::text::Text;
use crate::transaction::{Guard, Held};
use crate::{Attempt, Errno, refuse};
use crate::{Done, msg::Queue, sem::Set};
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
    pub const LONGEST_WRITE: usize = SMALLEST_PAGE - 1;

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
        call: &mut Call,
        f: impl FnOnce(&mut Call, Held, &Field<Option<Id>>) -> R,
    ) -> Attempt<R> {
        fn of<T: Object, R>(
            call: &mut Call,
            f: impl FnOnce(&mut Call, Held, &Field<Option<Id>>) -> R,
        ) -> Attempt<R> {
            let registry = T::registry(call.view).lock(call)?;
            Ok(f(call, registry.held(), registry.requested_id()))
        }
        match self {
            Self::MsgNextId => of::<Queue, R>(call, f),
            Self::SemNextId => of::<Set, R>(call, f),
            _ => of::<Segment, R>(call, f),
        }
    }

    /// The caller holds the settings' lock.
    pub(super) fn text(self, call: &mut Call) -> Attempt<Text<64>> {
        let mut text = Text::new();
        if self.limits().is_empty() {
            let _ = write!(
                text,
                "{}\t",
                self.with_next_id(call, |_, _, next| next.get())?.map_or(-1, |id| id.0)
            );
        }
        for value in self.limits().iter().map(|&limit| limit.get(call.view)) {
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

    pub fn open(self, call: &mut Call) -> Attempt<File> {
        let text = Drafts::of(call.view).lock(call).and_then(|_settings| self.text(call))?;
        let mut snapshot = Snapshot::new(call.view)?;
        snapshot.append(&text)?;
        Ok(snapshot.finish(ProcFile::Setting(self))?)
    }

    /// Sets it from `text`, wholly or not at all. Returns how much of the text was left unread.
    pub fn write(self, call: &mut Call, text: &[u8]) -> Attempt<Done<usize>> {
        let settings = Drafts::of(call.view).lock(call)?;
        self.apply(call, &settings, text)
    }

    pub(super) fn apply(
        self,
        call: &mut Call,
        settings: &Guard<Drafts>,
        text: &[u8],
    ) -> Attempt<Done<usize>> {
        let (mut values, mut count, mut rest) = ([0; 4], 0, skip_spaces(text));
        while count == 0 || (count < self.limits().len() && !rest.is_empty()) {
            let (magnitude, is_negative, after) = number(rest)?;
            values[count] = self.check(call, magnitude, is_negative)?;
            (count, rest) = (count + 1, skip_spaces(after));
        }
        if self == Self::Sem
            && !(0..=Numbering::of(call.view).table_size().into()).contains(&values[3])
        {
            return refuse(Errno::RANGE);
        }
        if self.limits().is_empty() {
            let id = Some(Id(values[0] as i32));
            let done = self.with_next_id(call, |call, held, next| {
                call.begin(held).publish([next.change(|_| id)])
            })??;
            return Ok(done.map(|()| rest.len()));
        }
        // Deaths so far must be judged by the old rule, and orphans go at once under the new one.
        let sweep =
            |call: &mut _| if self == Self::ShmRmidForced { shm::sweep(call) } else { Ok(()) };
        sweep(call)?;
        let done = settings.changing(|| {
            let tx = call.begin(settings.held());
            let mut changes = self.limits().iter().zip(&values[..count]);
            changes
                .try_for_each(|(limit, &value)| limit.set(&tx, value))
                .map(|()| tx.finish(rest.len()))
        })?;
        Ok(done.then(|| sweep(call)))
    }

    fn check(self, call: &Call, magnitude: u64, is_negative: bool) -> Attempt<i64> {
        let (least, most): (i128, i128) = match self {
            _ if self.is_unsigned() && is_negative => return refuse(Errno::INVAL),
            _ if self.is_unsigned() => (0, u64::MAX.into()),
            Self::Sem => (i32::MIN.into(), i32::MAX.into()),
            Self::MsgMni | Self::ShmMni => (0, Numbering::of(call.view).table_size().into()),
            Self::ShmRmidForced => (0, 1),
            _ => (0, i32::MAX.into()),
        };
        let value = if is_negative { -i128::from(magnitude) } else { magnitude.into() };
        if (least..=most).contains(&value) { Ok(value as i64) } else { refuse(Errno::INVAL) }
    }
}

//! /proc/sysvipc/{msg,sem,shm}, byte for byte.
//!
//! A listing is written once, in one pass by rising index, each row under its object's lock. So
//! no row is torn or repeated, and reading it costs the same in pieces of any size.

use super::{ProcFile, Snapshot};
use crate::caller::Call;
use crate::registry::{Access, Id, Object};
use crate::shm;
use crate::sys::abi::IpcPerm;
use crate::sys::file::File;
use crate::{Attempt, Errno};
use crate::{msg::Queue, sem::Set};
use memmap2::MmapMut;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Msg,
    Sem,
    Shm,
}

impl Listing {
    pub const ALL: [Self; 3] = [Self::Msg, Self::Sem, Self::Shm];

    pub fn name(self) -> &'static str {
        ["msg", "sem", "shm"][self as usize]
    }

    fn heading(self) -> &'static [u8] {
        match self {
            Self::Msg => b"       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      stime      rtime      ctime\n",
            Self::Sem => b"       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime\n",
            Self::Shm => b"       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      atime      dtime      ctime                   rss                  swap\n",
        }
    }

    #[inline(never)]
    pub fn open(self, call: &mut Call) -> Attempt<File> {
        let mut text = MmapMut::map_anon(PAGE_BYTES).or(Err(Errno::NOMEM))?;
        text.fill(b' ');
        let heading = self.heading();
        text[..heading.len()].copy_from_slice(heading);
        let mut page = Page { snapshot: Snapshot::new(call.view)?, text, length: heading.len() };
        match self {
            Self::Msg => page.queues(call)?,
            Self::Sem => page.sets(call)?,
            Self::Shm => page.segments(call)?,
        }
        page.flush()?;
        Ok(page.snapshot.finish(ProcFile::Listing(self))?)
    }
}

const PAGE_BYTES: usize = 8192;

/// Rows not yet written. Beyond them it holds spaces, so that padding costs nothing.
struct Page {
    snapshot: Snapshot,
    /// Mapped, since it is too large for the stack.
    text: MmapMut,
    length: usize,
}

/// The status, or none if the object has just been removed.
fn unless_removed<T>(status: Attempt<T>) -> Attempt<Option<T>> {
    status
        .map(Some)
        .or_else(|failure| if failure == Errno::IDRM.into() { Ok(None) } else { Err(failure) })
}

impl Page {
    const LONGEST_ROW: usize = 400;

    fn queues(&mut self, call: &mut Call) -> Attempt<()> {
        Queue::registry(call.view).repair(call)?;
        for found in Queue::registry(call.view).iter(call.view) {
            let (queue, id) = found?;
            let Some(it) = unless_removed(queue.status(call, id, Access::NONE))? else {
                continue;
            };
            self.begin(id, &it.perm).gap().number(it.cbytes, 10).number(it.qnum, 10);
            self.number(it.lspid, 5).number(it.lrpid, 5).owners(&it.perm);
            self.number(it.stime, 10).number(it.rtime, 10).number(it.ctime, 10).end()?;
        }
        Ok(())
    }

    fn sets(&mut self, call: &mut Call) -> Attempt<()> {
        Set::registry(call.view).repair(call)?;
        for found in Set::registry(call.view).iter(call.view) {
            let (set, id) = found?;
            let Some(it) = unless_removed(set.status(call, id, Access::NONE))? else { continue };
            self.begin(id, &it.perm).number(it.nsems, 10).owners(&it.perm);
            self.number(it.otime, 10).number(it.ctime, 10).end()?;
        }
        Ok(())
    }

    fn segments(&mut self, call: &mut Call) -> Attempt<()> {
        shm::each_status(call, |id, it, resident| {
            self.begin(id, &it.perm).number(it.segsz, 21).number(it.cpid, 5).number(it.lpid, 5);
            self.gap().number(it.nattch, 5).owners(&it.perm);
            self.number(it.atime, 10).number(it.dtime, 10).number(it.ctime, 10);
            self.number(resident, 21).number(0, 21).end()
        })
    }

    /// Right-aligns `digits` in a column of at least `width`, and leaves a space after it.
    #[inline]
    fn column(&mut self, digits: &[u8], width: usize) -> &mut Self {
        let end = self.length + width.max(digits.len());
        self.text[end - digits.len()..end].copy_from_slice(digits);
        self.length = end;
        self.gap()
    }

    #[inline]
    fn number(&mut self, value: impl itoa::Integer, width: usize) -> &mut Self {
        self.column(itoa::Buffer::new().format(value).as_bytes(), width)
    }

    fn gap(&mut self) -> &mut Self {
        self.length += 1;
        self
    }

    fn begin(&mut self, id: Id, permissions: &IpcPerm) -> &mut Self {
        let octal = [9, 6, 3, 0].map(|shift| b'0' + (permissions.mode >> shift & 7) as u8);
        let zeroes = octal[..3].iter().take_while(|&&digit| digit == b'0').count();
        self.number(permissions.key, 10).number(id.0, 10).gap().column(&octal[zeroes..], 4)
    }

    fn owners(&mut self, it: &IpcPerm) -> &mut Self {
        self.number(it.uid, 5).number(it.gid, 5).number(it.cuid, 5).number(it.cgid, 5)
    }

    fn end(&mut self) -> Attempt<()> {
        self.text[self.length - 1] = b'\n';
        if self.length + Self::LONGEST_ROW > self.text.len() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Attempt<()> {
        let rows = &mut self.text[..core::mem::take(&mut self.length)];
        self.snapshot.append(rows)?;
        rows.fill(b' ');
        Ok(())
    }
}

//! Making the calls that the tracer asks for.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use libc::{O_RDONLY, O_RDWR};
use sysvshim_core::address_space::{ForeignSpace, Rearrangement};
use sysvshim_core::proc::{ProcFile, open_draft};
use sysvshim_core::sys::file::File;
use sysvshim_core::sys::user::User;
use sysvshim_core::{
    Attempt, Call, Done, Errno, Gate, Id, Key, Result, msg, refuse, segment_files, sem, shm,
};

use super::log;
use super::namespace::{Member, OpenNamespace, refusal};
use super::protocol::{Action, Mapping, NativeCall, Reply, Request, Source, Timeout};
use super::window::Window;
use crate::call::Kind;
use crate::layout::array;
use crate::memory::word;
use crate::status::Identity;

pub struct StandIn {
    member: Member,
    window: Window,
    space: ForeignSpace,
    /// Kept open, and so locked, until the thread has opened and locked it too.
    draft: Option<File>,
}

impl StandIn {
    pub fn new(namespace: OpenNamespace, gate: &'static Gate) -> Result<Self> {
        let (member, window) =
            (Member::new(namespace, gate), Window::usual().or(Err(Errno::NOMEM))?);
        Ok(Self { member, window, space: ForeignSpace::default(), draft: None })
    }

    pub fn answer(&mut self, Request { identity, action }: &Request) -> Reply {
        let Self { member, window, space, .. } = self;
        let recorded = |()| Reply::Recorded;
        let reply = match *action {
            Action::Call(ref call) => return make(member, window, identity, call),
            Action::BeginAttach(id, address, flags) => {
                log::begin(identity, Kind::Shmat, [id as u64, address, flags as u64, 0, 0]);
                self.begin_attach(identity, Id(id), address as usize, flags)
            }
            Action::FinishAttach(outcome) => {
                log::end(outcome.map(u64::cast_signed).map_err(Errno::from_raw_os_error));
                let start = outcome.ok().map(|start| start as usize);
                member.run(identity, |call| space.finish_attach(call, start)).map(recorded)
            }
            Action::Detach(address) => {
                log::begin(identity, Kind::Shmdt, [address, 0, 0, 0, 0]);
                let mut pieces = Vec::new();
                let mut note = |piece| pieces.push(piece);
                let result =
                    member.run(identity, |call| space.detach(call, address as usize, &mut note));
                result.map(|()| Reply::Unmap(pieces))
            }
            Action::Record(Rearrangement { ref vacated, ref copied }) => {
                let change = || Rearrangement { vacated: vacated.clone(), copied: copied.clone() };
                member.run(identity, |call| space.record(call, change())).map(recorded)
            }
            Action::PrepareFork => {
                member.run(identity, |call| space.prepare_fork(call)).map(Reply::ForChild)
            }
            Action::Inherit(ref inherited) => {
                member.run(identity, |call| space.inherit(call, inherited)).map(recorded)
            }
            Action::Undo => member.run(identity, sem::exit_sem).map(recorded),
            Action::Open(number, access) => self.open(identity, number, access),
            Action::Set(number, ref text) => {
                let unread = member.run(identity, |call| match ProcFile::all().nth(number) {
                    Some(ProcFile::Setting(setting)) => setting.write(call, text),
                    _ => refuse(Errno::BADF),
                });
                unread.map(|unread| Reply::Done(unread as i64, Vec::new()))
            }
            Action::CloseDraft => {
                self.draft = None;
                Ok(Reply::Recorded)
            }
        };
        let reply = reply.unwrap_or_else(refusal);
        log::end_with(&reply);
        reply
    }

    fn begin_attach(
        &mut self,
        identity: &Identity,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Result<Reply> {
        let (source, placement, length) =
            self.member.run(identity, |call| self.space.begin_attach(call, id, address, flags))?;
        Ok(Reply::Map(Mapping {
            source: match source {
                segment_files::Source::File(file) => Source::Path(path_of(&file)),
                segment_files::Source::Kernel(id) => Source::Kernel(id),
            },
            length: length as u64,
            protection: placement.protection.bits() as i32,
            address: placement.start.map(|start| start as u64),
            may_replace: placement.may_replace,
        }))
    }

    fn open(&mut self, identity: &Identity, number: usize, access: i32) -> Result<Reply> {
        let file = ProcFile::all().nth(number).ok_or(Errno::NOENT)?;
        let opened = self.member.run(identity, |call| {
            let opened = match (file, access) {
                (ProcFile::Listing(listing), O_RDONLY) => listing.open(call),
                (ProcFile::Listing(_), _) => refuse(Errno::ACCESS),
                (ProcFile::Setting(setting), O_RDONLY) => setting.open(call),
                (ProcFile::Setting(setting), _) => open_draft(call, setting, access == O_RDWR),
            };
            opened.map(Done::with)
        })?;
        if access != O_RDONLY {
            return Ok(Reply::Draft(path_of(self.draft.insert(opened))));
        }
        let mut contents = Vec::new();
        let copy = opened.as_fd().try_clone_to_owned().map(fs::File::from);
        copy.and_then(|mut file| file.read_to_end(&mut contents)).or(Err(Errno::NOMEM))?;
        Ok(Reply::Contents(contents))
    }
}

/// An empty path fails to open, which the tracer then reports like any other failure.
fn path_of(file: &File) -> Vec<u8> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.raw()));
    path.unwrap_or_default().into_os_string().into_vec()
}

/// Makes any call but `shmat` and `shmdt`.
pub fn make(
    member: &mut Member,
    usual: &mut Window,
    identity: &Identity,
    call: &NativeCall,
) -> Reply {
    let mut large;
    let window = if usual.fits(&call.buffer) {
        usual
    } else {
        large = Window::new(call.buffer.room);
        let Ok(window) = &mut large else { return refusal(Errno::NOMEM) };
        window
    };
    let buffer = window.fill(&call.buffer);
    let (time_left, began) = (call.timeout.map(Cell::new), call.timeout.map(|_| Instant::now()));
    let timeout = time_left.as_ref().map_or(0, |timeout| timeout.as_ptr() as usize);
    // SAFETY: both outlive the call.
    unsafe { log::begin_with(identity, call, buffer, timeout) };
    // SAFETY: the window is the call's to use, up to its guard, and the time-out is only read.
    let pointers = unsafe { [User::new(buffer), User::new(timeout)] };
    let result = loop {
        let result = member.run(identity, |attempt| dispatch(attempt, call, pointers));
        if result != Err(Errno::INTR) || member.is_interrupted() {
            break result;
        }
        // Somebody other than the tracer has signalled this process, which is not the caller's.
        if let (Some(time_left), Some(whole), Some(began)) = (&time_left, call.timeout, began) {
            time_left.set(shortened(whole, began.elapsed()));
        }
    };
    let reply = match result {
        Ok(result) => Reply::Done(result, window.output(&call.buffer, result)),
        Err(Errno::FAULT) if call.buffer.is_cut_short => Reply::FetchMore,
        Err(errno) => refusal(errno),
    };
    log::end_with(&reply);
    reply
}

/// What is left of a valid `timespec` after some time.
fn shortened(timeout: Timeout, elapsed: Duration) -> Timeout {
    let whole = Duration::new(word(&timeout[..8]), word(&timeout[8..]) as u32);
    let left = whole.saturating_sub(elapsed);
    array(&[left.as_secs(), left.subsec_nanos().into()].map(u64::to_ne_bytes).concat())
}

fn dispatch(
    call: &mut Call,
    native: &NativeCall,
    [buffer, timeout]: [User; 2],
) -> Attempt<Done<i64>> {
    let [_, wide_second, wide_third, wide_fourth, _] = native.arguments;
    let [first, second, third, fourth, fifth] = native.arguments.map(|it| it as i32);
    let (id, key, size) = (Id(first), Key(first), wide_third as usize);
    let number = |Id(id)| i64::from(id);
    Ok(match native.kind {
        Kind::Msgget => msg::get(call, key, second)?.map(number),
        Kind::Msgsnd => msg::send(call, id, buffer, size, fourth)?.map(|()| 0),
        Kind::Msgrcv => {
            msg::receive(call, id, buffer, size, wide_fourth as i64, fifth)?.map(|size| size as i64)
        }
        Kind::Msgctl => msg::control(call, id, second, buffer)?.map(i64::from),
        Kind::Semget => sem::get(call, key, second, third)?.map(number),
        Kind::Semop | Kind::Semtimedop => {
            sem::operate(call, id, buffer, third as u32, timeout)?.map(|()| 0)
        }
        Kind::Semctl => sem::control(call, id, second, third, fourth, buffer)?.map(i64::from),
        Kind::Shmget => shm::get(call, key, wide_second, third)?.map(number),
        Kind::Shmctl => shm::control(call, id, second, buffer)?.map(i64::from),
        Kind::Shmat | Kind::Shmdt => unreachable!("they have actions of their own"),
    })
}

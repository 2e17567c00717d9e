//! Turns each `Call` into a call of the C library.

use std::ffi::c_void;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::offset_of;
use std::{ptr, thread};

use libc::{c_int, ipc_perm, msqid_ds, sembuf, timespec};

use crate::buffer::{Buffers, MAX_BYTES, blank};
use crate::identity;
use crate::protocol::{
    Base, Call, Data, Kind, Operation, Outcome, Place, Pointer, SLOT_BYTES, Via,
};

/// Far from the program, the heap and where the kernel puts mappings, even with 39-bit addresses.
const FIRST_SLOT: usize = 0x20_0000_0000;
/// What errno holds before each call, to show whether the call left it alone.
const UNTOUCHED: i32 = 7777;
const MTYPE_BYTES: usize = size_of::<libc::c_long>();

unsafe extern "C" {
    fn semtimedop(id: c_int, ops: *mut sembuf, count: usize, timeout: *const timespec) -> c_int;
}

pub struct Caller {
    buffers: Buffers,
    chosen: Vec<usize>,
}

impl Caller {
    pub fn new() -> Self {
        Self { buffers: Buffers::new(), chosen: Vec::new() }
    }

    pub fn make(&mut self, call: &Call) -> Outcome {
        match *call {
            Call::Get { kind, key, size, flags } => get(kind, key, size, flags),
            Call::Control { kind, id, member, command, ref data, pointer } => {
                let call = |argument| control(kind, id, member, command, argument);
                match *data {
                    Data::Value(value) => call(ptr::without_provenance_mut(value as usize)),
                    _ => self.buffers.lend(pointer, &encode(kind, data), call),
                }
            }
            Call::Send { id, mtype, size, fill, flags, pointer } => {
                let text = (0..size.min(MAX_BYTES)).map(|at| fill.wrapping_add((at % 251) as u8));
                let message: Vec<u8> = mtype.to_ne_bytes().into_iter().chain(text).collect();
                self.buffers.lend(pointer, &message, |message| {
                    // SAFETY: the buffer is lent for this call, which only reads it.
                    observe(|| unsafe { libc::msgsnd(id, message, size, flags) }.into())
                })
            }
            Call::Receive { id, mtype, size, flags, pointer } => {
                self.buffers.lend(pointer, &blank(size.saturating_add(MTYPE_BYTES)), |room| {
                    // SAFETY: the buffer is lent for this call, and holds `size` or any message.
                    observe(|| unsafe { libc::msgrcv(id, room, size, mtype, flags) } as i64)
                })
            }
            Call::Operate { id, ref operations, count, pointer, via } => {
                self.operate(id, operations, count, pointer, via)
            }
            Call::Attach { id, place, flags } => self.attach(id, place, flags),
            Call::Detach { place } => {
                // SAFETY: no reference points into an attachment.
                observe(|| unsafe { libc::shmdt(self.address(place)) }.into())
            }
            Call::Unmap { place, size, cover } => unmap(self.address(place), size, cover),
            Call::Peek { place } => transfer(self.address(place), 0, libc::process_vm_readv),
            Call::Poke { place, byte } => {
                transfer(self.address(place), byte, libc::process_vm_writev)
            }
            Call::Read { ref path } => {
                fs::read(path).map_or_else(failure, |written| Outcome { written, ..success(0) })
            }
            Call::Write { ref path, ref text } => {
                let file = File::options().write(true).open(path);
                let written = file.and_then(|mut file| file.write(text.as_bytes()));
                written.map_or_else(failure, |count| success(count as i64))
            }
            Call::Become(ref identity) => {
                identity::assume(identity);
                success(0)
            }
        }
    }

    fn operate(
        &mut self,
        id: i32,
        operations: &[Operation],
        count: usize,
        pointer: Pointer,
        via: Via,
    ) -> Outcome {
        let fields = |op: &Operation| [op.member, op.change as u16, op.flags as u16];
        let repeated = operations.iter().cycle().take(count.min(MAX_BYTES / size_of::<sembuf>()));
        let array: Vec<u8> = repeated.flat_map(fields).flat_map(u16::to_ne_bytes).collect();
        let inaccessible = self.buffers.inaccessible();
        self.buffers.lend(pointer, &array, |array| {
            let array = array.expose_provenance();
            let array = move || ptr::with_exposed_provenance_mut(array);
            // SAFETY: the array is lent for this call, which only reads it.
            let untimed = move || observe(|| unsafe { libc::semop(id, array(), count) }.into());
            // SAFETY: as above, and the same goes for the timeout.
            let timed = |limit| observe(|| unsafe { semtimedop(id, array(), count, limit) }.into());
            match via {
                Via::Semop => untimed(),
                Via::Thread => thread::spawn(untimed).join().expect("the thread does not panic"),
                Via::Timeout(tv_sec, tv_nsec) => timed(&timespec { tv_sec, tv_nsec }),
                Via::NullTimeout => timed(ptr::null()),
                Via::InaccessibleTimeout => timed(inaccessible.cast()),
            }
        })
    }

    fn attach(&mut self, id: i32, place: Place, flags: i32) -> Outcome {
        let wanted = self.address(place);
        // SAFETY: the tester remaps nothing but slots, and no reference points into those.
        let mut outcome = observe(|| unsafe { libc::shmat(id, wanted, flags) } as i64);
        if outcome.value != -1 && wanted.is_null() {
            self.chosen.push(outcome.value as usize);
            outcome.value = self.chosen.len() as i64 - 1;
        } else if outcome.value != -1 {
            outcome.value -= FIRST_SLOT as i64;
        }
        outcome
    }

    fn address(&self, place: Place) -> *mut c_void {
        let base = match place.base {
            Base::Null => 0,
            Base::Slot(slot) => FIRST_SLOT + slot * SLOT_BYTES,
            Base::Chosen(number) => self.chosen[number],
        };
        ptr::with_exposed_provenance_mut(base + place.offset)
    }
}

fn get(kind: Kind, key: i32, size: i64, flags: i32) -> Outcome {
    // SAFETY: all three take plain numbers.
    observe(|| unsafe {
        i64::from(match kind {
            Kind::Msg => libc::msgget(key, flags),
            Kind::Sem => libc::semget(key, size as i32, flags),
            Kind::Shm => libc::shmget(key, size as usize, flags),
        })
    })
}

fn control(kind: Kind, id: i32, member: i32, command: i32, argument: *mut c_void) -> Outcome {
    // SAFETY: where the command takes a pointer, it is to a buffer lent for this call, or bad.
    observe(|| unsafe {
        i64::from(match kind {
            Kind::Msg => libc::msgctl(id, command, argument.cast()),
            Kind::Sem => libc::semctl(id, member, command, argument),
            Kind::Shm => libc::shmctl(id, command, argument.cast()),
        })
    })
}

fn encode(kind: Kind, data: &Data) -> Vec<u8> {
    match *data {
        Data::Value(_) => Vec::new(),
        Data::Room(size) => blank(size),
        Data::Values { ref values, count } => {
            values.iter().cycle().take(count).flat_map(|value| value.to_ne_bytes()).collect()
        }
        Data::Settings { uid, gid, mode, qbytes } => {
            let mut bytes = blank(kind.status_bytes());
            let mut put =
                |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
            put(offset_of!(ipc_perm, uid), &uid.to_ne_bytes());
            put(offset_of!(ipc_perm, gid), &gid.to_ne_bytes());
            put(offset_of!(ipc_perm, mode), &mode.to_ne_bytes());
            if kind == Kind::Msg {
                put(offset_of!(msqid_ds, msg_qbytes), &qbytes.to_ne_bytes());
            }
            bytes
        }
    }
}

fn unmap(address: *mut c_void, size: usize, cover: bool) -> Outcome {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the range is a slot or an attachment, and no reference points into either.
    observe(|| unsafe {
        if cover {
            -i64::from(libc::mmap(address, size, libc::PROT_NONE, flags, -1, 0) != address)
        } else {
            libc::munmap(address, size).into()
        }
    })
}

type Transfer =
    unsafe extern "C" fn(i32, *const libc::iovec, u64, *const libc::iovec, u64, u64) -> isize;

/// Moves one byte through the kernel, which reports a protection fault instead of signalling it.
fn transfer(address: *mut c_void, mut byte: u8, direction: Transfer) -> Outcome {
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: address, iov_len: 1 };
    // SAFETY: `local` is one live byte, and `remote` lies in a slot or an attachment.
    match unsafe { direction(libc::getpid(), &local, 1, &remote, 1, 0) } {
        1 => success(byte.into()),
        _ => failure(io::Error::last_os_error()),
    }
}

fn observe(call: impl FnOnce() -> i64) -> Outcome {
    // SAFETY: errno's location is valid for the life of this thread.
    let replace_errno = |new| unsafe { libc::__errno_location().replace(new) };
    replace_errno(UNTOUCHED);
    let value = call();
    let errno = match replace_errno(0) {
        UNTOUCHED => 0,
        0 => -1,
        errno => errno,
    };
    Outcome { errno, ..success(value) }
}

fn success(value: i64) -> Outcome {
    Outcome { value, ..Outcome::default() }
}

fn failure(error: io::Error) -> Outcome {
    Outcome { errno: error.raw_os_error().unwrap_or(-1), ..success(-1) }
}

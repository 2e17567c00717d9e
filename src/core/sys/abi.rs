//! The structures and constants that Linux's System V calls exchange with a 64-bit program.
//!
//! Padding is spelt out, because the kernel writes zeroes there and so must we.
#![allow(unsafe_code)]

use super::arch::SEM_TIME_GAP;
use super::user::Plain;

pub const MSG_STAT_ANY: i32 = 13;
pub const SHM_STAT: i32 = 13;
pub const SHM_INFO: i32 = 14;
pub const SHM_STAT_ANY: i32 = 15;
pub const SHM_DEST: u32 = 0o1000;
pub const SHM_LOCKED: u32 = 0o2000;

macro_rules! plain {
    ($(struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
        // SAFETY: all fields are integers, and the assertion shows that there is no padding.
        unsafe impl Plain for $name {}
    )*};
}

plain! {
    struct IpcPerm {
        key: i32, uid: u32, gid: u32, cuid: u32, cgid: u32, mode: u32, seq: u32, unused: [u32; 5],
    }
    struct MsqidDs {
        perm: IpcPerm, stime: i64, rtime: i64, ctime: i64, cbytes: u64, qnum: u64, qbytes: u64,
        lspid: i32, lrpid: i32, unused: [u64; 2],
    }
    struct MsgInfo {
        pool: i32, map: i32, max: i32, mnb: i32, mni: i32, ssz: i32, tql: i32, seg: u32
    }
    struct SemidDs {
        perm: IpcPerm, otime: i64, gap: [u64; SEM_TIME_GAP], ctime: i64,
        second_gap: [u64; SEM_TIME_GAP], nsems: u64, unused: [u64; 2],
    }
    struct SemInfo {
        map: i32, mni: i32, mns: i32, mnu: i32, msl: i32, opm: i32, ume: i32, usz: i32, vmx: i32,
        aem: i32,
    }
    struct Sembuf { num: u16, op: i16, flags: i16 }
    struct ShmidDs {
        perm: IpcPerm, segsz: u64, atime: i64, dtime: i64, ctime: i64, cpid: i32, lpid: i32,
        nattch: u64, unused: [u64; 2],
    }
    struct ShmLimits { max: u64, min: u64, mni: u64, seg: u64, all: u64, unused: [u64; 4] }
    struct ShmUsage { used_ids: i32, gap: u32, tot: u64, rss: u64, swp: u64, unused: [u64; 2] }
    struct Timespec { seconds: i64, nanoseconds: i64 }
}

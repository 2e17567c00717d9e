//! What the tracer and a proxy say to each other: one reply for each request.

use std::io::{self, Read, Write};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sysvshim_core::address_space::{Inherited, Rearrangement};

use crate::call::Kind;
use crate::status::Identity;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub identity: Identity,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    /// Any call but `shmat` and `shmdt`.
    Call(NativeCall),
    /// The arguments of `shmat`. The reply is [`Reply::Map`].
    BeginAttach(i32, u64, i32),
    /// Where the segment has been mapped, or the errno of the attempt.
    FinishAttach(Result<u64, i32>),
    /// The argument of `shmdt`. The reply is [`Reply::Unmap`].
    Detach(u64),
    Record(#[serde(with = "RearrangementFields")] Rearrangement),
    /// Asks a parent's keeper what a child gets. The reply is [`Reply::ForChild`].
    PrepareFork,
    Inherit(Vec<Inherited>),
    /// Applies the process's undo adjustments, although it lives on.
    Undo,
    /// Opens the file of `/proc` that has this number, with this access mode. The reply is
    /// [`Reply::Contents`] for a reader, and [`Reply::Draft`] for a writer.
    Open(usize, i32),
    /// Writes to the setting that has this number. The result is how much was left unread.
    Set(usize, Vec<u8>),
    /// The thread has locked the draft, or has failed to, so the proxy can close it.
    CloseDraft,
}

/// What a proxy sends. Any number of messages may come before a reply.
#[derive(Serialize, Deserialize)]
pub enum Packet {
    /// Text for the thread's standard error.
    Message(#[serde(with = "serde_bytes")] Vec<u8>),
    Reply(Reply),
}

/// A call whose memory has been fetched, and converted to native layouts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NativeCall {
    pub kind: Kind,
    pub arguments: [u64; 5],
    pub buffer: Buffer,
    pub timeout: Option<Timeout>,
}

/// The bytes of a native `timespec`.
pub type Timeout = [u8; size_of::<libc::timespec>()];

/// What a call's pointer leads to. Touching anything past `room` gives `EFAULT`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    #[serde(with = "serde_bytes")]
    pub start: Vec<u8>,
    pub room: usize,
    pub output: Output,
    /// Whether the program's memory may go on past `room`.
    pub is_cut_short: bool,
}

/// How much of its buffer a successful call has written.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Output {
    #[default]
    Nothing,
    All,
    /// A type, and as many bytes as the result says.
    Message,
    /// One value for each semaphore of a set.
    Values,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rearrangement")]
struct RearrangementFields {
    vacated: Range<usize>,
    copied: Option<(usize, Range<usize>)>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// A call's result and output.
    Done(i64, #[serde(with = "serde_bytes")] Vec<u8>),
    Failed(i32),
    /// It was interrupted before it did anything, in a way that Linux would not report.
    Repeat,
    /// It did nothing, since it ran past the end of a buffer that was cut short.
    FetchMore,
    Map(Mapping),
    Unmap(Vec<Range<usize>>),
    ForChild(Vec<Inherited>),
    Contents(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The path of the file that collects what is written to a setting.
    Draft(Vec<u8>),
    /// The request has been carried out, and there is nothing to tell.
    Recorded,
}

/// The `mmap` that attaches a segment.
#[derive(Serialize, Deserialize)]
pub struct Mapping {
    pub source: Source,
    pub length: u64,
    pub protection: i32,
    pub address: Option<u64>,
    pub may_replace: bool,
}

/// Where a segment's bytes are.
#[derive(Serialize, Deserialize)]
pub enum Source {
    Path(Vec<u8>),
    /// The kernel's ID for a segment of its own.
    Kernel(i32),
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = frame.len() - HEADER;
    frame[..HEADER].copy_from_slice(&length.to_ne_bytes());
    to.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; HEADER];
    from.read_exact(&mut length)?;
    let mut body = vec![0; usize::from_ne_bytes(length)];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

const HEADER: usize = size_of::<usize>();

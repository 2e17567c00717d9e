//! Converting a structure between a program's layout and the one that the core uses.

use sysvshim_core::sys::abi;

/// What a call's pointer can lead to, apart from bytes and arrays that every ABI lays out alike.
#[derive(Clone, Copy)]
pub enum Structure {
    MessageType,
    Timeout,
    Queue,
    QueueInfo,
    Set,
    SetInfo,
    Segment,
    SegmentLimits,
    SegmentUsage,
}

/// A program's layout of each structure, or `None` where it is the native one.
pub type Dialect = fn(Structure) -> Option<Layout>;

pub const NATIVE: Dialect = |_| None;

/// Runs of fields, in the program's order.
pub type Layout = &'static [&'static [Field]];

/// One field in a program's layout: its offset in the native one, then its width in the program's.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(target_arch = "x86_64"),
    expect(dead_code, reason = "only i386 has its own layouts")
)]
pub enum Field {
    /// The low bytes of the native field.
    Low(usize, usize),
    /// 32 bits of a signed native 64.
    Signed(usize),
    /// 32 bits of a native 64, and `INT_MAX` if it is larger.
    Clamped(usize),
    /// 16 bits of a uid or gid, and the overflow ID if it is larger.
    ShortId(usize),
    Gap(usize),
}

const OVERFLOW_ID: u16 = 65534;

impl Field {
    fn width(self) -> usize {
        match self {
            Self::Low(_, width) | Self::Gap(width) => width,
            Self::Signed(_) | Self::Clamped(_) => 4,
            Self::ShortId(_) => 2,
        }
    }
}

impl Structure {
    pub fn native_size(self) -> usize {
        match self {
            Self::MessageType => size_of::<libc::c_long>(),
            Self::Timeout => size_of::<abi::Timespec>(),
            Self::Queue => size_of::<abi::MsqidDs>(),
            Self::QueueInfo => size_of::<abi::MsgInfo>(),
            Self::Set => size_of::<abi::SemidDs>(),
            Self::SetInfo => size_of::<abi::SemInfo>(),
            Self::Segment => size_of::<abi::ShmidDs>(),
            Self::SegmentLimits => size_of::<abi::ShmLimits>(),
            Self::SegmentUsage => size_of::<abi::ShmUsage>(),
        }
    }

    pub fn size_in(self, dialect: Dialect) -> usize {
        dialect(self).map_or(self.native_size(), |layout| fields(layout).map(Field::width).sum())
    }

    /// The native form of what a program passed. Whatever follows the structure is kept, and a
    /// structure that is cut short gives nothing.
    pub fn decode(self, dialect: Dialect, mut bytes: &[u8]) -> Vec<u8> {
        if bytes.len() < self.size_in(dialect) {
            return Vec::new();
        }
        let Some(layout) = dialect(self) else { return bytes.to_vec() };
        let mut native = vec![0; self.native_size()];
        for field in fields(layout) {
            let value;
            (value, bytes) = bytes.split_at(field.width());
            let mut put = |at: usize, it: &[u8]| native[at..][..it.len()].copy_from_slice(it);
            match field {
                Field::Low(at, _) | Field::Clamped(at) | Field::ShortId(at) => put(at, value),
                Field::Signed(at) => {
                    put(at, &i64::from(i32::from_le_bytes(array(value))).to_le_bytes());
                }
                Field::Gap(_) => {}
            }
        }
        native.extend(bytes);
        native
    }

    /// The program's form of a native structure. Whatever follows it is kept.
    pub fn encode(self, dialect: Dialect, native: Vec<u8>) -> Vec<u8> {
        let Some(layout) = dialect(self) else { return native };
        let mut bytes = Vec::new();
        for field in fields(layout) {
            match field {
                Field::Low(at, _) | Field::Signed(at) => {
                    bytes.extend(&native[at..][..field.width()]);
                }
                Field::Clamped(at) => {
                    let value = u64::from_le_bytes(array(&native[at..]));
                    bytes.extend(i32::try_from(value).unwrap_or(i32::MAX).to_le_bytes());
                }
                Field::ShortId(at) => {
                    let id = u32::from_le_bytes(array(&native[at..]));
                    bytes.extend(u16::try_from(id).unwrap_or(OVERFLOW_ID).to_le_bytes());
                }
                Field::Gap(width) => bytes.resize(bytes.len() + width, 0),
            }
        }
        bytes.extend(&native[self.native_size()..]);
        bytes
    }
}

fn fields(layout: Layout) -> impl Iterator<Item = Field> {
    layout.iter().copied().flatten().copied()
}

/// The first bytes of a slice that has enough.
pub fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes[at])
}

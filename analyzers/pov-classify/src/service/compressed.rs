//! Finding flags in the bzip2 and the xz that a process writes.
//!
//! bzip2 makes its output by sorting and searching, and xz by a branch for each bit. Few labels
//! reach that output or none, so the pass decompresses it.

use lzma_rust2::{Action, XzStream};
use reprise_pass::limit;
use rustc_hash::FxHashMap;

use super::flags::FlagId;
use super::scanner::{Scanner, Search};

limit!(
    static OPEN = "compressed-streams",
    16,
    "unfinished bzip2 and xz streams of processes that have read a flag",
    "a flag in a further stream may be missed",
);
limit!(
    static EXPANDED = "decompressed-bytes",
    1 << 30,
    "bytes that are decompressed from such streams",
    "a flag in the rest may be missed",
);
limit!(
    static XZ_MEMORY = "xz-memory",
    128 << 20,
    "bytes of memory to decompress one xz stream",
    "a flag in that stream may be missed",
);

const CHUNK: usize = 64 << 10;

#[derive(Default)]
pub struct CompressedStreams {
    /// By the process and its descriptor.
    open: FxHashMap<(u32, u32), (Decoder, Scanner)>,
    expanded: usize,
}

impl CompressedStreams {
    /// Takes the bytes of a write. Returns where its compressed bytes begin, and the flags that
    /// they complete.
    pub fn write(
        &mut self,
        descriptor: (u32, u32),
        bytes: &[u8],
        search: &mut Search,
    ) -> (usize, Vec<FlagId>) {
        let earlier = self.open.remove(&descriptor);
        let (start, stream) = match Decoder::find(bytes) {
            // Compressed bytes may look like the start of a stream by chance.
            Some((start, decoder)) if start == 0 || earlier.is_none() => {
                let has_room = OPEN.allows(self.open.len() + 1);
                (start, has_room.then(|| (decoder, Scanner::default())))
            }
            _ => (0, earlier),
        };
        let Some((mut decoder, mut scanner)) = stream else {
            return (0, Vec::new());
        };
        let mut rest = &bytes[start..];
        let mut text = vec![0; CHUNK];
        let mut found = Vec::new();
        while EXPANDED.allows(self.expanded + 1) {
            let step = decoder.decode(rest, &mut text);
            rest = &rest[step.consumed..];
            self.expanded += step.produced;
            found.extend(scanner.feed(&text[..step.produced], search));
            if step.is_last {
                found.extend(scanner.pause(search));
                found.extend(scanner.end_message(search));
                break;
            }
            if step.consumed == 0 && step.produced == 0 {
                self.open.insert(descriptor, (decoder, scanner));
                break;
            }
        }
        let certain = found.iter().filter(|flag| flag.is_certain);
        (
            start,
            certain.filter_map(|flag| search.id_of(flag)).collect(),
        )
    }

    pub fn exit(&mut self, pid: u32) {
        self.open.retain(|&(owner, _), _| owner != pid);
    }
}

enum Decoder {
    Bzip2(bzip2::Decompress),
    Xz(Box<XzStream>),
}

struct Step {
    consumed: usize,
    produced: usize,
    /// Whether the stream has ended, or is damaged.
    is_last: bool,
}

impl Decoder {
    /// For the first stream among these bytes, and its offset. A reply's header may come before it.
    fn find(bytes: &[u8]) -> Option<(usize, Self)> {
        memchr::memchr2_iter(b'B', 0xfd, bytes)
            .find_map(|at| Some((at, Self::recognize(&bytes[at..])?)))
    }

    /// For the stream that these bytes begin, if they begin one.
    fn recognize(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [b'B', b'Z', b'h', _, block @ ..] if block.starts_with(b"1AY&SY") => {
                Some(Self::Bzip2(bzip2::Decompress::new(false)))
            }
            _ if bytes.starts_with(b"\xfd7zXZ\0") => {
                let kibibytes = u32::try_from(XZ_MEMORY.most() >> 10).unwrap_or(u32::MAX);
                Some(Self::Xz(XzStream::new_mem_limit(false, kibibytes).into()))
            }
            _ => None,
        }
    }

    fn decode(&mut self, input: &[u8], output: &mut [u8]) -> Step {
        let before = self.totals();
        let goes_on = match self {
            Self::Bzip2(stream) => stream.decompress(input, output) == Ok(bzip2::Status::Ok),
            Self::Xz(stream) => {
                let result = stream.process(input, output, Action::Run);
                XZ_MEMORY.allows((stream.memory_usage().unwrap_or(0) as usize) << 10)
                    && result.is_ok_and(|it| it.status == lzma_rust2::Status::Ok)
            }
        };
        let after = self.totals();
        Step {
            consumed: (after.0 - before.0) as usize,
            produced: (after.1 - before.1) as usize,
            is_last: !goes_on,
        }
    }

    /// How many bytes have gone in, and how many have come out.
    fn totals(&self) -> (u64, u64) {
        match self {
            Self::Bzip2(stream) => (stream.total_in(), stream.total_out()),
            Self::Xz(stream) => (stream.total_in(), stream.total_out()),
        }
    }
}

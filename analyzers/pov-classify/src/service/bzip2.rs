//! Finding flags in the bzip2 that one process writes.
//!
//! bzip2 makes its output by sorting and searching, so no label reaches it. The pass decompresses
//! that output itself.

use bzip2::{Decompress, Status};
use reprise_flow::pieces::Piece;
use reprise_pass::{Guest, limit};
use rustc_hash::FxHashMap;

use super::flags::FlagId;
use super::labels::read;
use super::scanner::{Scanner, Search};

limit!(
    static OPEN = "bzip2-streams",
    32,
    "unfinished bzip2 streams of processes that have read a flag",
    "a flag in another is missed",
);
limit!(
    static EXPANDED = "bzip2-bytes",
    1 << 30,
    "bytes that are decompressed from such streams",
    "a flag in the rest is missed",
);

/// A digit for the size of its blocks comes between these.
const STREAM_MAGIC: &[u8] = b"BZh";
const BLOCK_MAGIC: &[u8] = b"1AY&SY";
const CHUNK: usize = 64 << 10;

#[derive(Default)]
pub struct Bzip2Streams {
    /// By the process and its descriptor.
    open: FxHashMap<(u32, u32), Stream>,
    expanded: usize,
}

struct Stream {
    decompressor: Decompress,
    scanner: Scanner,
}

impl Bzip2Streams {
    /// Takes the buffer of a write, and returns the flags that it completes.
    pub fn write(
        &mut self,
        descriptor: (u32, u32),
        guest: &Guest,
        buffer: &[Piece],
        search: &mut Search,
    ) -> Vec<FlagId> {
        let is_start = is_start(&read(guest, buffer.get(..2).unwrap_or(buffer)));
        let stream = match self.open.remove(&descriptor) {
            _ if is_start => OPEN.allows(self.open.len() + 1).then(Stream::new),
            stream => stream,
        };
        let Some(mut stream) = stream else {
            return Vec::new();
        };
        let bytes = read(guest, buffer);
        let start = stream.decompressor.total_in();
        let mut found = Vec::new();
        while EXPANDED.allows(self.expanded + 1) {
            let rest = &bytes[(stream.decompressor.total_in() - start) as usize..];
            let mut text = Vec::with_capacity(CHUNK);
            let status = stream.decompressor.decompress_vec(rest, &mut text);
            self.expanded += text.len();
            found.extend(stream.scanner.feed(&text, search));
            if status != Ok(Status::Ok) {
                found.extend(stream.scanner.pause(search));
                found.extend(stream.scanner.end_message(search));
                break;
            }
            if text.len() < CHUNK {
                self.open.insert(descriptor, stream);
                break;
            }
        }
        let certain = found.iter().filter(|flag| flag.is_certain);
        certain.filter_map(|flag| search.id_of(flag)).collect()
    }

    pub fn exit(&mut self, pid: u32) {
        self.open.retain(|&(owner, _), _| owner != pid);
    }
}

impl Stream {
    fn new() -> Self {
        Self {
            decompressor: Decompress::new(false),
            scanner: Scanner::default(),
        }
    }
}

fn is_start(bytes: &[u8]) -> bool {
    let after_size = bytes.strip_prefix(STREAM_MAGIC).and_then(|it| it.get(1..));
    after_size.is_some_and(|rest| rest.starts_with(BLOCK_MAGIC))
}

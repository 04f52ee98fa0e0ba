//! Adding a tar archive to the tree.

use std::io::{self, Read};

use mkext4::{Meta, SpecialKind};
use tar_core::parse::{Limits, ParseError, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, PaxExtensions, SparseEntry};

use super::{Kind, Node, Tree};
use crate::rootfs::Problem;

const RECORD: usize = 512;
/// The most bytes of one entry's headers: its long names, attributes and sparse map.
const MAX_HEADERS: usize = 1 << 20;
/// What is read after the last entry, so that the checks at the end of the stream are made.
const MAX_PADDING: u64 = 16 << 20;
/// The largest size of a sparse file, holes included. ext4 holds twice this.
const MAX_FILE: u64 = 8 << 40;
const LONG_HEADERS: &str = "an entry has over 1 MiB of headers, which is the limit";

fn parse_problem(error: ParseError) -> Problem {
    match error {
        ParseError::PathTooLong { len, limit } => {
            Problem::impossible(format!("a path has {len} bytes, and the limit is {limit}"))
        }
        ParseError::MetadataTooLarge { .. } => Problem::impossible(LONG_HEADERS),
        _ => Problem::damaged(error),
    }
}

impl Tree {
    pub fn add_tar(&mut self, mut stream: impl Read) -> Result<(), Problem> {
        let limits = Limits {
            max_path_len: Some(4096),
            max_sparse_entries: MAX_HEADERS,
            ..Limits::default()
        };
        let mut parser = Parser::new(limits);
        let mut headers = Vec::new();
        loop {
            let (entry, map, size) = match parser.parse(&headers).map_err(parse_problem)? {
                ParseEvent::NeedData { min_bytes } => {
                    // Within a sparse map, `min_bytes` is a guess that may reach into the contents.
                    let wanted = (min_bytes - min_bytes % RECORD)
                        .saturating_sub(headers.len())
                        .max(RECORD);
                    if headers.len() + wanted > MAX_HEADERS {
                        return Err(Problem::impossible(LONG_HEADERS));
                    }
                    self.expect(wanted as u64)?;
                    match stream
                        .by_ref()
                        .take(wanted as u64)
                        .read_to_end(&mut headers)?
                    {
                        read if read == wanted => continue,
                        // Some tools leave out a layer's end marker. Its digest shows whether it is
                        // whole.
                        _ if self.layer > 0 && headers.iter().all(|&byte| byte == 0) => break,
                        _ => return Err(Problem::CutOff),
                    }
                }
                ParseEvent::GlobalExtensions { .. } => {
                    headers.clear();
                    continue;
                }
                ParseEvent::End { .. } => break,
                ParseEvent::SparseEntry {
                    entry,
                    sparse_map,
                    real_size,
                    ..
                } => (entry, sparse_map, real_size),
                ParseEvent::Entry { entry, .. } => {
                    let length = entry.size;
                    (entry, vec![SparseEntry { offset: 0, length }], length)
                }
            };
            let path = self.decode_name(&entry.path);
            self.add_entry(&path, &entry, (&map, size), &mut stream)
                .map_err(|problem| problem.within(&path))?;
            headers.clear();
        }
        self.expect(io::copy(&mut stream.take(MAX_PADDING), &mut io::sink())?)?;
        self.spool.flush()
    }

    /// Adds a tar in which whiteouts hide what was added before.
    pub fn add_layer(&mut self, stream: impl Read) -> Result<(), Problem> {
        self.layer += 1;
        self.add_tar(stream)
    }

    fn add_entry(
        &mut self,
        path: &str,
        entry: &ParsedEntry,
        (map, size): (&[SparseEntry], u64),
        stream: &mut dyn Read,
    ) -> Result<(), Problem> {
        let target = self.decode_name(entry.link_target.as_deref().unwrap_or_default());
        let major = entry.dev_major.unwrap_or(0);
        let minor = entry.dev_minor.unwrap_or(0);
        let kind = match entry.entry_type {
            EntryType::Link => return self.add_hard_link(path, &target),
            EntryType::Directory => Kind::folder(),
            EntryType::Regular if path.ends_with('/') => Kind::folder(),
            EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => {
                self.expect(entry.size)?;
                let contents = self
                    .spool
                    .add(stream, &parts(map, entry.size, size)?, size)?;
                // A layer that has no end marker may lack its last padding too.
                io::copy(
                    &mut stream.take(entry.padded_size() - entry.size),
                    &mut io::sink(),
                )?;
                Kind::File(contents)
            }
            EntryType::Symlink => Kind::Symlink(target),
            EntryType::Char => Kind::Special(SpecialKind::Char { major, minor }),
            EntryType::Block => Kind::Special(SpecialKind::Block { major, minor }),
            EntryType::Fifo => Kind::Special(SpecialKind::Fifo),
            other => {
                let letter = char::from(other.to_byte());
                return Err(Problem::impossible(format!(
                    "its type, {letter:?}, is no kind of file"
                )));
            }
        };
        let id =
            |id| u32::try_from(id).map_err(|_| Problem::impossible("its owner needs over 32 bits"));
        let mtime = (
            entry.mtime.min(u32::MAX.into()) as i64,
            nanoseconds(entry).unwrap_or(0),
        );
        let meta = Meta::new(
            entry.mode as u16 & 0o7777,
            id(entry.uid)?,
            id(entry.gid)?,
            mtime,
        );
        let xattrs = entry
            .xattrs
            .iter()
            .map(|(name, value)| (self.decode_name(name), value.to_vec()))
            .collect();
        self.add(path, Node { kind, meta, xattrs })
    }
}

/// Checks a sparse map against the bytes that the archive holds, and the file's size.
fn parts(
    map: &[SparseEntry],
    stored: u64,
    size: u64,
) -> Result<Vec<std::ops::Range<u64>>, Problem> {
    if size > MAX_FILE {
        return Err(Problem::impossible(format!(
            "it is over {} TiB, which is the limit",
            MAX_FILE >> 40
        )));
    }
    let parts: Vec<_> = map
        .iter()
        .map(|part| part.offset..part.offset.saturating_add(part.length))
        .collect();
    let sound = parts.is_sorted_by(|one, next| one.end <= next.start)
        && parts.last().is_none_or(|last| last.end <= size)
        && map.iter().map(|part| part.length).sum::<u64>() == stored;
    sound
        .then_some(parts)
        .ok_or_else(|| Problem::damaged("its sparse map is wrong"))
}

fn nanoseconds(entry: &ParsedEntry) -> Option<u32> {
    let mtime = PaxExtensions::new(entry.pax?)
        .map_while(Result::ok)
        .find(|pax| pax.key() == Ok("mtime"))?;
    format!("{:0<9.9}", mtime.value().ok()?.split_once('.')?.1)
        .parse()
        .ok()
}

//! Adding a tar archive to the tree.

use std::borrow::Cow;
use std::io::{self, Read};

use mkext4::{Meta, SpecialKind};
use tar_core::parse::{Limits, ParseError, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, PaxExtensions, SparseEntry};

use super::{Kind, Node, ROOT, Tree};
use crate::rootfs::Problem;

const RECORD: usize = 512;
/// The most bytes of one entry's headers: its long names, attributes and sparse map.
const MAX_HEADERS: usize = 1 << 20;
/// What is read after the last entry, so that the checks at the end of the stream are made.
const MAX_PADDING: u64 = 16 << 20;
/// The largest size of a sparse file, holes included. ext4 holds twice this.
const MAX_FILE: u64 = 8 << 40;
const PAX_NUMBERS: [&str; 5] = [
    "size",
    "uid",
    "gid",
    "GNU.sparse.size",
    "GNU.sparse.realsize",
];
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
        // The parser would refuse a time before 1970, so `check_numbers` and `mtime` check instead.
        parser.set_ignore_pax_errors(true);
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
        self.add_tar(stream)?;
        // This is AUFS's own folder. Its files were needed only as the targets of hard links.
        self.links_mut(ROOT).remove(".wh..wh.plnk");
        Ok(())
    }

    fn add_entry(
        &mut self,
        path: &str,
        entry: &ParsedEntry,
        (map, size): (&[SparseEntry], u64),
        stream: &mut dyn Read,
    ) -> Result<(), Problem> {
        check_numbers(entry)?;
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
                    "its type, {letter:?}, is not a known file type"
                )));
            }
        };
        let id =
            |id| u32::try_from(id).map_err(|_| Problem::impossible("its owner needs over 32 bits"));
        let meta = Meta::new(
            entry.mode as u16 & 0o7777,
            id(entry.uid)?,
            id(entry.gid)?,
            mtime(entry)?,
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

/// The keys and values of an entry's PAX header.
fn pax_records<'a>(entry: &ParsedEntry<'a>) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
    let records = PaxExtensions::new(entry.pax.unwrap_or_default()).map_while(Result::ok);
    records.filter_map(|record| {
        let value = String::from_utf8_lossy(record.value_bytes());
        Some((record.key().ok()?, value))
    })
}

/// The value that an entry's PAX header gives a key.
fn pax_value<'a>(entry: &ParsedEntry<'a>, wanted: &str) -> Option<Cow<'a, str>> {
    let (_, value) = pax_records(entry)
        .filter(|(key, _)| *key == wanted)
        .last()?;
    Some(value)
}

fn no_number(key: &str) -> Problem {
    Problem::damaged(format!("its {key} is not a number"))
}

fn check_numbers(entry: &ParsedEntry) -> Result<(), Problem> {
    pax_records(entry)
        .find(|(key, text)| PAX_NUMBERS.contains(key) && text.parse::<u64>().is_err())
        .map_or(Ok(()), |(key, _)| Err(no_number(key)))
}

/// The time of modification, in seconds and nanoseconds.
fn mtime(entry: &ParsedEntry) -> Result<(i64, u32), Problem> {
    const SECOND: i128 = 1_000_000_000;
    let nanoseconds = match pax_value(entry, "mtime") {
        Some(text) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            format!("{whole}{fraction:0<9.9}")
                .parse()
                .map_err(|_| no_number("mtime"))?
        }
        // GNU tar writes a time before 1970 in two's complement.
        None => i128::from(entry.mtime.cast_signed()) * SECOND,
    };
    // Some builders write the year 1 for no time at all. ext4 cannot hold that, and Docker gives 1970.
    let seconds = nanoseconds.div_euclid(SECOND);
    if seconds < i32::MIN.into() {
        return Ok((0, 0));
    }
    Ok((
        seconds.min(u32::MAX.into()) as i64,
        nanoseconds.rem_euclid(SECOND) as u32,
    ))
}

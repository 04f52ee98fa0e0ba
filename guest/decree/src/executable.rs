//! The CGC executable format: static ELF32 under another name, with only three kinds of segment.

use core::ops::Range;

use crate::{FLAG_PAGE, PAGE_SIZE, USER_END};

const HEADER_SIZE: usize = 52;
const ENTRY_SIZE: usize = 32;
const MAX_ENTRIES: u32 = 2048;
const MAX_IMAGE: u64 = 1 << 30;
/// Linux lets no process map less.
pub(crate) const LOWEST_ADDRESS: u32 = 0x1_0000;

const LOAD: u32 = 1;
/// NULL, PHDR and CGCPOV2.
const IGNORED: [u32; 3] = [0, 6, 0x6ccc_cccc];

/// The fields of the header that have only one value: name, offset, size and that value.
const FIXED: [(&str, usize, usize, u32); 10] = [
    ("class", 4, 1, 1),
    ("byte order", 5, 1, 1),
    ("header's version", 6, 1, 1),
    ("ABI", 7, 1, 0x43),
    ("ABI's version", 8, 1, 1),
    ("type", 16, 2, 2),
    ("machine", 18, 2, 3),
    ("version", 20, 4, 1),
    ("flags field", 36, 4, 0),
    ("size of a program header", 42, 2, ENTRY_SIZE as u32),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("at offset {offset:#x}, {flaw}")]
pub struct FormatError {
    pub offset: usize,
    pub flaw: Flaw,
}

/// One reason why a file is not a valid CGC executable.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it has ELF's magic number; convert it with elf2cgc, or run it with `reprise record`")]
    Elf,
    #[error("it lacks the magic number 7f 43 47 43")]
    Magic,
    #[error("the file ends inside {0}; copy it again")]
    Truncated(&'static str),
    #[error("the {name} is {found:#x}, and must be {wanted:#x}")]
    Field {
        name: &'static str,
        found: u32,
        wanted: u32,
    },
    #[error("it has {0} program headers, and must have from 1 to {MAX_ENTRIES}")]
    Entries(u32),
    #[error(
        "a program header has the type {0:#x}, and only NULL, LOAD, PHDR and CGCPOV2 are allowed"
    )]
    Kind(u32),
    #[error("a segment {0}")]
    Segment(&'static str),
}

/// A file that DECREE would load.
pub struct Executable<'a> {
    pub entry: u32,
    table: &'a [[u8; ENTRY_SIZE]],
}

pub struct Segment {
    pub addresses: Range<u32>,
    /// Where the bytes from the file end, and zeros begin.
    pub file_end: u32,
    /// Of the page in the file that its first page shows.
    pub offset: u32,
    pub writable: bool,
    pub executable: bool,
}

fn number(bytes: &[u8], offset: usize, size: usize) -> u32 {
    bytes[offset..][..size]
        .iter()
        .rfold(0, |value, &byte| value << 8 | u32::from(byte))
}

fn require(holds: bool, offset: usize, flaw: Flaw) -> Result<(), FormatError> {
    if holds {
        Ok(())
    } else {
        Err(FormatError { offset, flaw })
    }
}

impl<'a> Executable<'a> {
    pub const MAGIC: [u8; 4] = *b"\x7fCGC";

    pub fn parse(file: &'a [u8]) -> Result<Self, FormatError> {
        require(!file.starts_with(b"\x7fELF"), 0, Flaw::Elf)?;
        require(file.starts_with(&Self::MAGIC), 0, Flaw::Magic)?;
        require(
            file.len() >= HEADER_SIZE,
            file.len(),
            Flaw::Truncated("its header"),
        )?;
        for (name, offset, size, wanted) in FIXED {
            let found = number(file, offset, size);
            require(
                found == wanted,
                offset,
                Flaw::Field {
                    name,
                    found,
                    wanted,
                },
            )?;
        }
        let start = number(file, 28, 4) as usize;
        let entries = number(file, 44, 2);
        require(
            (1..=MAX_ENTRIES).contains(&entries),
            44,
            Flaw::Entries(entries),
        )?;
        let end = start + entries as usize * ENTRY_SIZE;
        require(
            end <= file.len(),
            file.len(),
            Flaw::Truncated("its program headers"),
        )?;

        let table = file[start..end].as_chunks().0;
        let mut image = 0;
        for (at, entry) in (start..).step_by(ENTRY_SIZE).zip(table) {
            let segment = Segment::parse(entry).map_err(|error| FormatError {
                offset: at + error.offset,
                ..error
            })?;
            let Some(segment) = segment else { continue };
            require(
                segment.file_needed() <= file.len(),
                file.len(),
                Flaw::Truncated("a segment"),
            )?;
            image += segment.addresses.len() as u64;
            require(
                image <= MAX_IMAGE,
                at + 20,
                Flaw::Segment("takes the image past the limit of 1 GiB"),
            )?;
        }
        Ok(Self {
            entry: number(file, 24, 4),
            table,
        })
    }

    /// The segments in the order of loading. A later one replaces the pages that it shares with an
    /// earlier.
    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        self.table
            .iter()
            .filter_map(|entry| Segment::parse(entry).ok()?)
    }
}

impl Segment {
    /// `None` for an entry that loads nothing.
    fn parse(entry: &[u8; ENTRY_SIZE]) -> Result<Option<Self>, FormatError> {
        let [kind, offset, start, file_size, size, flags] =
            [0, 4, 8, 16, 20, 24].map(|at| number(entry, at, 4));
        require(kind == LOAD || IGNORED.contains(&kind), 0, Flaw::Kind(kind))?;
        if kind != LOAD || size == 0 {
            return Ok(None);
        }
        let end = start.saturating_add(size);
        let rules = [
            (flags & 4 != 0, 24, "is not readable"),
            (
                file_size <= size,
                16,
                "is larger in the file than in memory",
            ),
            (start >= LOWEST_ADDRESS, 8, "starts below 0x10000"),
            (end <= USER_END, 8, "reaches past 0xc0000000"),
            (
                end <= FLAG_PAGE.start || start >= FLAG_PAGE.end,
                8,
                "covers the flag page, at 0x4347c000",
            ),
        ];
        rules
            .into_iter()
            .try_for_each(|(holds, at, flaw)| require(holds, at, Flaw::Segment(flaw)))?;
        Ok(Some(Self {
            addresses: start..end,
            file_end: start + file_size,
            offset: offset - offset % PAGE_SIZE,
            writable: flags & 2 != 0,
            executable: flags & 1 != 0,
        }))
    }

    pub fn first_page(&self) -> u32 {
        self.addresses.start - self.addresses.start % PAGE_SIZE
    }

    /// Whether any of it comes from the file.
    pub fn has_contents(&self) -> bool {
        self.file_end > self.addresses.start
    }

    fn file_needed(&self) -> usize {
        if self.has_contents() {
            self.offset as usize + (self.file_end - self.first_page()) as usize
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sound() -> Vec<u8> {
        let header = [0x3_0002, 1, 0x0804_8054, 52, 0, 0, 0x20_0034, 1, 0];
        let load = [LOAD, 0, 0x0804_8000, 0, 84, 0x2000, 6, 0];
        let words = header.into_iter().chain(load).flat_map(u32::to_le_bytes);
        b"\x7fCGC\x01\x01\x01\x43\x01Merino\0"
            .iter()
            .copied()
            .chain(words)
            .collect()
    }

    #[test]
    fn a_flaw_has_its_offset() {
        let cases = [
            (0, 0x464c_457f, "0x0, it has ELF's magic number"),
            (16, 0x3e_0002, "0x12, the machine is 0x3e, and must be 0x3"),
            (
                28,
                u32::MAX,
                "0x54, the file ends inside its program headers",
            ),
            (44, 0, "0x2c, it has 0 program headers"),
            (
                52,
                0x6474_e551,
                "0x34, a program header has the type 0x6474e551",
            ),
            (56, 0x1000, "0x54, the file ends inside a segment"),
            (60, 0x4347_b000, "0x3c, a segment covers the flag page"),
            (60, 0xffff_f000, "0x3c, a segment reaches past"),
            (72, 83, "0x44, a segment is larger in the file"),
            (76, 3, "0x4c, a segment is not readable"),
        ];
        assert_eq!(Executable::parse(&sound()).unwrap().segments().count(), 1);
        for (at, word, message) in cases {
            let mut file = sound();
            file[at..at + 4].copy_from_slice(&u32::to_le_bytes(word));
            let error = Executable::parse(&file).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn what_is_accepted_fits_in_the_file_and_in_user_space() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let mut file = sound();
            (0..2).for_each(|_| file[random.usize(24..84)] = random.u8(..));
            file.truncate(random.usize(..400));
            for segment in Executable::parse(&file)
                .iter()
                .flat_map(Executable::segments)
            {
                assert!(
                    segment.file_end <= segment.addresses.end && segment.addresses.end <= USER_END
                );
                assert!((segment.file_end - segment.addresses.start) as usize <= file.len());
            }
        }
    }
}

//! Finding and decoding the symbol table that the kernel carries in its read-only data.
//!
//! Nothing points to it, so it is found by its shape:
//!
//! ```text
//! until 6.3:  offsets  base  count  names  markers  [order]  tokens  token index
//! from 6.4:   count  names  markers  tokens  token index  offsets  base  order
//! from 7.0:   count  names  markers  tokens  token index  offsets  order
//! ```

use std::ops::Range;

use memchr::memmem;

use crate::Symbols;

/// The tokens for the digits are the digits themselves, in a row.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const PLAUSIBLE_COUNTS: Range<u64> = 1 << 10..1 << 21;
const NAMES_PER_MARKER: usize = 256;
/// Bounds the work that a crafted image can cause.
const MAX_ATTEMPTS: usize = 64;
const MAX_NAME: usize = 512;

fn number<const N: usize>(data: &[u8], at: usize) -> Option<u64> {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(data.get(at..at + N)?);
    Some(u64::from_le_bytes(bytes))
}

/// What the offsets of symbols are counted from.
#[derive(Clone, Copy)]
enum Origin {
    /// The base that is stored after them.
    Base,
    /// Each offset's own address.
    Itself,
}

impl Origin {
    /// Of each part of the table. Only the base needed 8 bytes.
    fn alignment(self) -> usize {
        match self {
            Self::Base => 8,
            Self::Itself => 4,
        }
    }
}

/// `rodata` is linked at `address`, and the kernel's text at `text`.
pub(crate) fn parse(rodata: &[u8], address: u64, text: u64) -> Option<Symbols> {
    [Origin::Base, Origin::Itself]
        .into_iter()
        .find_map(|origin| parse_as(origin, rodata, address, text))
}

fn parse_as(origin: Origin, rodata: &[u8], address: u64, text: u64) -> Option<Symbols> {
    let alignment = origin.alignment();
    let mut candidates = memmem::find_iter(rodata, DIGITS).take(MAX_ATTEMPTS);
    let (start, tokens, end) = candidates.find_map(|digits| tokens(rodata, digits, alignment))?;
    let count_at = |at| match origin {
        Origin::Base => number::<8>(rodata, at),
        Origin::Itself => number::<4>(rodata, at),
    };
    let plausible = match origin {
        Origin::Base => PLAUSIBLE_COUNTS,
        // Without padding, every marker would pass for a count.
        Origin::Itself => counts_by_markers(&rodata[..start])?,
    };
    let places = (0..start).step_by(alignment).rev();
    let mut counts = places
        .filter_map(|at| Some((at, count_at(at)?)))
        .filter(|(_, count)| plausible.contains(count))
        .take(MAX_ATTEMPTS);
    let (count_start, names) = counts.find_map(|(at, count)| {
        let names = names(rodata, at + alignment, count as usize, alignment)?;
        Some((at, names))
    })?;

    let addresses = match origin {
        Origin::Base => {
            let size = (4 * names.len()).next_multiple_of(8);
            let places = [Some(end), count_start.checked_sub(size + 8)];
            let at = places
                .into_iter()
                .flatten()
                .find(|at| number::<8>(rodata, at + size) == Some(text))?;
            from_base(&offsets(rodata, at, names.len())?, text)
        }
        Origin::Itself => {
            let addresses = from_themselves(
                &offsets(rodata, end, names.len())?,
                address.wrapping_add(end as u64),
            );
            (addresses.is_sorted() && addresses.contains(&text)).then_some(addresses)?
        }
    };

    let mut kinds = Vec::new();
    let mut letters = String::from('\n');
    for name in names {
        let mut name = name.iter().flat_map(|&token| tokens[usize::from(token)]);
        kinds.push(*name.next()?);
        letters.extend(
            name.take(MAX_NAME)
                .map(|&letter| char::from(letter))
                .chain(['\n']),
        );
    }
    Symbols::from_columns(addresses, kinds, letters)
}

/// The counts of names that would need as many markers as `data` ends with. The first marker is 0.
fn counts_by_markers(data: &[u8]) -> Option<Range<u64>> {
    let mut markers = data.as_rchunks().1.iter().rev();
    let full = (markers.position(|marker| *marker == [0; 4])? * NAMES_PER_MARKER) as u64;
    let counts = full + 1..full + 1 + NAMES_PER_MARKER as u64;
    PLAUSIBLE_COUNTS.contains(&counts.start).then_some(counts)
}

fn offsets(data: &[u8], start: usize, count: usize) -> Option<Vec<i32>> {
    let words = data.get(start..)?.as_chunks().0.get(..count)?;
    Some(words.iter().copied().map(i32::from_le_bytes).collect())
}

fn from_base(offsets: &[i32], base: u64) -> Vec<u64> {
    // If per-CPU symbols are absolute, all the others have negative offsets.
    let absolute = offsets.iter().any(|offset| offset.is_negative());
    let address = |&offset: &i32| match offset {
        0.. if absolute => offset as u64,
        0.. => base.wrapping_add(offset as u64),
        _ => base.wrapping_add(!offset as u64),
    };
    offsets.iter().map(address).collect()
}

/// `first` is the address of the first offset.
fn from_themselves(offsets: &[i32], first: u64) -> Vec<u64> {
    let address = |(index, &offset): (usize, &i32)| {
        first.wrapping_add_signed(4 * index as i64 + i64::from(offset))
    };
    offsets.iter().enumerate().map(address).collect()
}

/// The token table's start, its tokens, and the end of its index.
fn tokens(data: &[u8], digits: usize, alignment: usize) -> Option<(usize, Vec<&[u8]>, usize)> {
    let last_end = digits + memchr::memchr_iter(0, &data[digits..]).nth(255 - usize::from(b'0'))?;
    let index = (last_end + 1).next_multiple_of(alignment);
    let offset = |token: usize| Some(number::<2>(data, index + 2 * token)? as usize);
    let start = digits.checked_sub(offset(b'0'.into())?)?;
    let tokens: Vec<_> = data[start..last_end].split(|&byte| byte == 0).collect();
    let consistent = tokens.len() == 256 && offset(255)? + tokens[255].len() == last_end - start;
    consistent.then_some((start, tokens, index + 512))
}

/// Each name's tokens, if `count` names from `start` are followed by markers that agree with them.
fn names(data: &[u8], start: usize, count: usize, alignment: usize) -> Option<Vec<&[u8]>> {
    let mut names = Vec::new();
    let mut at = start;
    let mut second_marker = 0;
    for index in 0..count {
        if index == NAMES_PER_MARKER {
            second_marker = (at - start) as u64;
        }
        let (length, header) = match usize::from(*data.get(at)?) {
            0 => return None,
            short @ ..0x80 => (short, 1),
            low => (low & 0x7f | usize::from(*data.get(at + 1)?) << 7, 2),
        };
        names.push(data.get(at + header..at + header + length)?);
        at += header + length;
    }
    (number::<8>(data, at.next_multiple_of(alignment))? == second_marker << 32).then_some(names)
}

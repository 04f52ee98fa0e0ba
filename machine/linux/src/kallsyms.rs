//! Finding and decoding the symbol table that the kernel carries in its read-only data.
//!
//! Nothing points to it, so it is found by its shape. Each of its parts is aligned to 8 bytes:
//!
//! ```text
//! until 6.3:  offsets  base  count  names  markers  [order]  tokens  token index
//! from 6.4:   count  names  markers  tokens  token index  offsets  base  order
//! ```

use memchr::memmem;

use crate::Symbols;

/// The tokens for the digits are the digits themselves, in a row.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const PLAUSIBLE_COUNTS: std::ops::Range<u64> = 1 << 10..1 << 21;
/// Bounds the work that a crafted image can cause.
const MAX_ATTEMPTS: usize = 64;
const MAX_NAME: usize = 512;

fn number<const N: usize>(data: &[u8], at: usize) -> Option<u64> {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(data.get(at..at + N)?);
    Some(u64::from_le_bytes(bytes))
}

pub(crate) fn parse(rodata: &[u8], text: u64) -> Option<Symbols> {
    let mut candidates = memmem::find_iter(rodata, DIGITS).take(MAX_ATTEMPTS);
    let (start, tokens, end) = candidates.find_map(|digits| tokens(rodata, digits))?;
    let counts = (0..start)
        .step_by(8)
        .rev()
        .filter_map(|at| Some((at, number::<8>(rodata, at)?)));
    let mut counts = counts
        .filter(|(_, count)| PLAUSIBLE_COUNTS.contains(count))
        .take(MAX_ATTEMPTS);
    let (count_at, names) =
        counts.find_map(|(at, count)| Some((at, names(rodata, at + 8, count as usize)?)))?;

    let size = (4 * names.len()).next_multiple_of(8);
    let places = [Some(end), count_at.checked_sub(size + 8)];
    let offsets_at = places
        .into_iter()
        .flatten()
        .find(|at| number::<8>(rodata, at + size) == Some(text))?;
    let offsets = rodata[offsets_at..].as_chunks().0[..names.len()]
        .iter()
        .map(|&bytes| i32::from_le_bytes(bytes));
    // If per-CPU symbols are absolute, all the others have negative offsets.
    let absolute = offsets.clone().any(i32::is_negative);
    let addresses: Vec<u64> = offsets
        .map(|offset| match offset {
            0.. if absolute => offset as u64,
            0.. => text.wrapping_add(offset as u64),
            _ => text.wrapping_add(!offset as u64),
        })
        .collect();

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

/// The token table's start, its tokens, and the end of its index.
fn tokens(data: &[u8], digits: usize) -> Option<(usize, Vec<&[u8]>, usize)> {
    let last_end = digits + memchr::memchr_iter(0, &data[digits..]).nth(255 - usize::from(b'0'))?;
    let index = (last_end + 1).next_multiple_of(8);
    let offset = |token: usize| Some(number::<2>(data, index + 2 * token)? as usize);
    let start = digits.checked_sub(offset(b'0'.into())?)?;
    let tokens: Vec<_> = data[start..last_end].split(|&byte| byte == 0).collect();
    let consistent = tokens.len() == 256 && offset(255)? + tokens[255].len() == last_end - start;
    consistent.then_some((start, tokens, index + 512))
}

/// Each name's tokens, if `count` names from `start` are followed by markers that agree with them.
fn names(data: &[u8], start: usize, count: usize) -> Option<Vec<&[u8]>> {
    let mut names = Vec::new();
    let mut at = start;
    let mut second_marker = 0;
    for index in 0..count {
        if index == 256 {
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
    (number::<8>(data, at.next_multiple_of(8))? == second_marker << 32).then_some(names)
}

//! The kernel's description of its own types (BTF), read in place.
//!
//! A trace may bring its own, so every chain of references is bounded. The format is in the
//! kernel's `Documentation/bpf/btf.rst`: each type is three words, followed by words that depend on
//! its kind.

mod volatility;

use std::ops::Range;

pub use volatility::{TableError, VolatilityTable};

/// The magic number, version 1, and no flags.
const MAGIC: u32 = 0x0001_eb9f;
/// Far more than the kernel nests typedefs, or than any structure has unnamed members.
const MAX_STEPS: usize = 256;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// A kernel's BTF, with an index of where each type begins.
pub struct Types {
    btf: Vec<u8>,
    strings: Range<usize>,
    /// Where each type is, from the one whose ID is 1.
    starts: Vec<u32>,
}

/// A part of a structure, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// For an enumeration, that it is signed. For a declaration, that it is of a union.
    flag: bool,
    /// Its size, or the type that it refers to.
    size_or_type: u32,
    rest: &'a [[u8; 4]],
}

impl<'a> Type<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = bytes.as_chunks().0.split_first_chunk()?;
        let [name, info, size_or_type] = head.map(u32::from_le_bytes);
        let kind = info >> 24 & 0x1f;
        let count = info as usize & 0xffff;
        let words = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 1,
            kind::ARRAY => 3,
            kind::ENUM | kind::PROTOTYPE => 2 * count,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 3 * count,
            1..=kind::ENUM64 => 0,
            _ => return None,
        };
        Some(Self {
            name,
            kind,
            flag: info >> 31 != 0,
            size_or_type,
            rest: rest.get(..words)?,
        })
    }

    fn entries<const N: usize>(self) -> impl Iterator<Item = [u32; N]> {
        self.rest
            .as_chunks()
            .0
            .iter()
            .map(|entry| entry.map(u32::from_le_bytes))
    }
}

impl Types {
    pub(crate) fn parse(btf: &[u8]) -> Option<Self> {
        let [
            MAGIC,
            header,
            types_at,
            types_size,
            strings_at,
            strings_size,
        ] = btf.as_chunks().0.first_chunk()?.map(u32::from_le_bytes)
        else {
            return None;
        };
        let section = |at: u32, size: u32| {
            let start = header.checked_add(at)?;
            Some(start as usize..start.checked_add(size)? as usize)
                .filter(|range| range.end <= btf.len())
        };
        let mut types = section(types_at, types_size)?;
        let mut starts = Vec::new();
        while !types.is_empty() {
            starts.push(types.start as u32);
            types.start += 12 + 4 * Type::read(&btf[types.clone()])?.rest.len();
        }
        Some(Self {
            btf: btf.into(),
            strings: section(strings_at, strings_size)?,
            starts,
        })
    }

    /// The raw BTF, as the kernel carries it and as `bpftool` and `pahole` read it.
    pub fn btf(&self) -> &[u8] {
        &self.btf
    }

    /// Finds a path such as `f_path.dentry`, looking into unnamed members as C does. An array on
    /// the way stands for its first element. Like the other searches it is linear, so keep the
    /// answer.
    pub fn member(&self, structure: &str, path: &str) -> Option<Member> {
        let mut found = self.named(kind::STRUCT, structure)?;
        let mut bits = 0;
        for name in path.split('.') {
            let (member, offset) = self.find(self.element(found)?.0, name)?;
            found = member;
            bits += offset;
        }
        Some(Member {
            offset: bits / 8,
            size: self.size(found)?,
        })
    }

    pub fn size_of(&self, structure: &str) -> Option<u64> {
        self.size(self.named(kind::STRUCT, structure)?)
    }

    /// The value of one of an enumeration's names.
    pub fn constant(&self, enumeration: &str, name: &str) -> Option<u32> {
        let mut entries = self.named(kind::ENUM, enumeration)?.entries();
        entries.find_map(|[entry, value]| self.is_called(entry, name).then_some(value))
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        Type::read(&self.btf[*self.starts.get(id.checked_sub(1)? as usize)? as usize..])
    }

    fn is_called(&self, string: u32, name: &str) -> bool {
        let rest = self.btf[self.strings.clone()]
            .get(string as usize..)
            .unwrap_or_default();
        matches!(rest.strip_prefix(name.as_bytes()), Some([0, ..]))
    }

    fn named(&self, kind: u32, name: &str) -> Option<Type<'_>> {
        (1..)
            .map_while(|id| self.get(id))
            .find(|found| found.kind == kind && self.is_called(found.name, name))
    }

    /// What lies beneath typedefs, qualifiers and arrays, and how many of it.
    fn element<'a>(&'a self, mut found: Type<'a>) -> Option<(Type<'a>, u64)> {
        let mut count = 1u64;
        for _ in 0..MAX_STEPS {
            found = match found.kind {
                kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG => self.get(found.size_or_type)?,
                kind::ARRAY => {
                    let [element, _, length] = found.entries().next()?;
                    count = count.checked_mul(length.into())?;
                    self.get(element)?
                }
                _ => return Some((found, count)),
            };
        }
        None
    }

    fn size(&self, found: Type) -> Option<u64> {
        let (element, count) = self.element(found)?;
        count.checked_mul(if element.kind == kind::POINTER {
            8
        } else {
            element.size_or_type.into()
        })
    }

    /// A member that is no bit field, and its offset in bits.
    fn find<'a>(&'a self, structure: Type<'a>, name: &str) -> Option<(Type<'a>, u64)> {
        let mut pending = vec![(structure, 0)];
        for _ in 0..MAX_STEPS {
            let (outer, base) = pending.pop()?;
            if !matches!(outer.kind, kind::STRUCT | kind::UNION) {
                continue;
            }
            // A bit field has its width in the top byte of its offset.
            for [member, id, offset] in outer
                .entries::<3>()
                .filter(|[.., offset]| offset >> 24 == 0)
            {
                let offset = base + u64::from(offset);
                if self.is_called(member, name) {
                    return Some((self.get(id)?, offset));
                } else if member == 0 && pending.len() < MAX_STEPS {
                    pending.push((self.element(self.get(id)?)?.0, offset));
                }
            }
        }
        None
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Among its types are a typedef of itself, and a structure that holds itself.
    pub fn sample() -> Vec<u8> {
        let strings = "\0outer\0inner\0word\0bit\0knot\0nest\0";
        let name = |name: &str| strings.find(name).unwrap() as u32;
        let info = |kind: u32, count: u32| kind << 24 | count;
        let types: [&[u32]; 9] = [
            &[0, info(kind::INT, 0), 4, 32],
            &[0, info(kind::UNION, 1), 4, name("word"), 1, 0],
            &[
                name("inner"),
                info(kind::STRUCT, 2),
                8,
                name("bit"),
                1,
                1 << 24,
                0,
                2,
                32,
            ],
            &[0, info(kind::ARRAY, 0), 0, 3, 1, 2],
            &[name("outer"), info(kind::TYPEDEF, 0), 4],
            &[name("knot"), info(kind::TYPEDEF, 0), 6],
            &[
                name("outer"),
                info(kind::STRUCT, 2),
                24,
                name("knot"),
                6,
                0,
                name("inner"),
                5,
                64,
            ],
            &[name("nest"), info(kind::STRUCT, 2), 8, 0, 8, 0, 0, 8, 0],
            &[name("outer"), info(kind::ENUM, 1), 4, name("bit"), 7],
        ];
        let size = 4 * types.concat().len() as u32;
        let words = [MAGIC, 24, 0, size, size, strings.len() as u32]
            .into_iter()
            .chain(types.concat());
        words
            .flat_map(u32::to_le_bytes)
            .chain(strings.bytes())
            .collect()
    }

    #[test]
    fn finds_members_as_c_does() {
        let types = Types::parse(&sample()).unwrap();
        assert_eq!(
            types.member("outer", "inner"),
            Some(Member {
                offset: 8,
                size: 16
            })
        );
        assert_eq!(
            types.member("outer", "inner.word"),
            Some(Member {
                offset: 12,
                size: 4
            })
        );
        assert_eq!(
            (types.size_of("outer"), types.constant("outer", "bit")),
            (Some(24), Some(7))
        );
        for (structure, path) in [
            ("inner", "bit"),
            ("inner", "wor"),
            ("outer", "knot"),
            ("nest", "word"),
        ] {
            assert_eq!(types.member(structure, path), None, "{structure}.{path}");
        }
    }
}

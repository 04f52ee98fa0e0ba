//! What analysis needs of a kernel, without its image.

use std::ops::Range;

use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::{Kernel, KernelError, Symbols, TableError, Types, VolatilityTable};

/// Its last byte is the layout's version.
const MAGIC: &[u8; 8] = b"\x89RPRKRN1";
/// Raised whenever the same kernel would give other notes.
const READER_VERSION: u32 = 2;
const MAX_BANNER: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum NotesError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the kernel cannot be read: {0}")]
    Kernel(#[from] KernelError),
    #[error("the kernel's symbols and types take more than {} MiB", KernelNotes::MAX_SIZE >> 20)]
    TooLarge,
    #[error("the notes on the kernel are malformed")]
    Malformed,
}

/// A kernel's symbols, types and banner. All addresses are those that the kernel was linked at.
pub struct KernelNotes {
    /// What `/proc/version` says, or nothing.
    pub banner: String,
    pub sections: Vec<(String, Range<u64>)>,
    pub symbols: Option<Symbols>,
    pub types: Option<Types>,
}

/// The notes as they are stored, with values of one kind side by side so that they compress well.
/// BTF ends with strings that name most functions again.
#[derive(Serialize, Deserialize)]
struct Columns<'a> {
    banner: &'a str,
    sections: Vec<(&'a str, Range<u64>)>,
    btf: &'a [u8],
    names: &'a str,
    kinds: &'a [u8],
    /// From each symbol's address to the next one's.
    gaps: Vec<u64>,
}

impl KernelNotes {
    /// The table has the addresses that the kernel was linked at, and so serves every run of it.
    pub fn volatility_table(&self) -> Result<VolatilityTable, TableError> {
        let symbols = self.symbols.as_ref().ok_or(TableError::NoSymbols)?;
        let types = self.types.as_ref().ok_or(TableError::NoTypes)?;
        VolatilityTable::new(types, symbols, &self.banner)
    }

    pub const MAX_SIZE: usize = 16 << 20;

    pub fn of(kernel: &Kernel) -> Self {
        let symbols = kernel.symbols();
        let banner = symbols
            .as_ref()
            .and_then(|symbols| symbols.address("linux_banner"));
        let banner = banner
            .map_or(&[][..], |address| kernel.at(address))
            .iter()
            .take(MAX_BANNER);
        Self {
            banner: banner
                .take_while(|&&byte| byte >= b' ')
                .map(|&byte| char::from(byte))
                .collect(),
            sections: kernel
                .sections
                .iter()
                .map(|section| (section.name.clone(), section.addresses()))
                .collect(),
            symbols,
            types: kernel.contents(".BTF").and_then(Types::parse),
        }
    }

    /// The bytes of the notes on a kernel in the store. They are made once, and kept in its cache.
    pub fn stored(store: &Store, kernel: ImageId) -> Result<Vec<u8>, NotesError> {
        let key = format!("kernel-notes-{READER_VERSION}-{kernel}");
        if let Some(bytes) = store
            .cached(&key)
            .filter(|bytes| Self::from_bytes(bytes).is_ok())
        {
            return Ok(bytes);
        }
        let bytes = Self::of(&Kernel::parse(&store.get(kernel)?)?).to_bytes();
        if bytes.len() > Self::MAX_SIZE {
            return Err(NotesError::TooLarge);
        }
        store.cache(&key, &bytes);
        Ok(bytes)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (addresses, kinds, names) = self
            .symbols
            .as_ref()
            .map(Symbols::columns)
            .unwrap_or_default();
        let columns = Columns {
            banner: &self.banner,
            sections: self
                .sections
                .iter()
                .map(|(name, addresses)| (&**name, addresses.clone()))
                .collect(),
            btf: self.types.as_ref().map_or(&[], Types::btf),
            names,
            kinds,
            gaps: addresses
                .iter()
                .zip([&0].into_iter().chain(addresses))
                .map(|(next, last)| next - last)
                .collect(),
        };
        postcard::to_extend(&columns, MAGIC.to_vec()).expect("these types all serialize")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, NotesError> {
        if bytes.len() > Self::MAX_SIZE {
            return Err(NotesError::TooLarge);
        }
        let columns = bytes
            .strip_prefix(MAGIC)
            .and_then(|rest| postcard::from_bytes(rest).ok());
        let Columns {
            banner,
            sections,
            btf,
            names,
            kinds,
            gaps,
        } = columns.ok_or(NotesError::Malformed)?;
        let addresses = gaps.into_iter().scan(0u64, |address, gap| {
            *address = address.checked_add(gap)?;
            Some(*address)
        });
        let symbols = || Symbols::from_columns(addresses.collect(), kinds.into(), names.into());
        Ok(Self {
            banner: banner.into(),
            sections: sections
                .into_iter()
                .map(|(name, addresses)| (name.into(), addresses))
                .collect(),
            symbols: (!names.is_empty())
                .then(|| symbols().ok_or(NotesError::Malformed))
                .transpose()?,
            types: (!btf.is_empty())
                .then(|| Types::parse(btf).ok_or(NotesError::Malformed))
                .transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::tests::sample;

    fn notes() -> KernelNotes {
        let addresses = vec![8, 1 << 63, 1 << 63, u64::MAX];
        KernelNotes {
            banner: "Linux version 0".into(),
            sections: vec![(".text".into(), 1 << 63..u64::MAX)],
            symbols: Symbols::from_columns(
                addresses,
                b"ATtB".into(),
                "\ncpu\nstart\nalias\nend\n".into(),
            ),
            types: Types::parse(&sample()),
        }
    }

    #[test]
    fn notes_survive_their_bytes() {
        let before = notes();
        let after = KernelNotes::from_bytes(&notes().to_bytes()).unwrap();
        assert_eq!(
            (&after.banner, &after.sections),
            (&before.banner, &before.sections)
        );
        assert_eq!(after.symbols, before.symbols);
        assert_eq!(after.types.unwrap().btf(), sample());
        let symbols = after.symbols.unwrap();
        assert_eq!(
            ["alias", "art"].map(|name| symbols.address(name)),
            [Some(1 << 63), None]
        );
        assert_eq!(
            symbols
                .before(3 << 62)
                .map(|symbol| (symbol.kind, symbol.name)),
            Some(('T', "start"))
        );
    }

    #[test]
    fn damaged_notes_are_refused_or_harmless() {
        let bytes = notes().to_bytes();
        for at in 0..bytes.len() {
            assert!(KernelNotes::from_bytes(&bytes[..at]).is_err());
            for value in [0, 1, 2, 3, 4, 8, b'\n', 0x7f, 0xff] {
                let mut changed = bytes.clone();
                changed[at] = value;
                let Ok(KernelNotes {
                    symbols: Some(symbols),
                    types: Some(types),
                    ..
                }) = KernelNotes::from_bytes(&changed)
                else {
                    continue;
                };
                assert!(
                    symbols
                        .iter()
                        .all(|symbol| symbols.address(symbol.name) <= Some(symbol.address))
                );
                assert!(types.member("outer", "inner.absent").is_none());
            }
        }
    }
}

//! What a file needs in order to run, read from the file itself.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Sym};
use object::{Endianness, ReadCache, ReadRef};

/// How much of a `#!` line Linux reads.
const HEAD: u64 = 256;

/// What kind of executable a file is.
pub enum Format {
    Elf(Elf),
    /// The words of the `#!` line.
    Script(Vec<OsString>),
    /// Also a damaged program, or one for another CPU: the guest refuses those as the host would.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    I386,
    Amd64,
}

pub struct Elf {
    pub abi: Abi,
    pub interpreter: Option<PathBuf>,
    pub needed: Vec<OsString>,
    /// The symbols that it takes from those. A file without section headers shows none.
    pub imports: Vec<String>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
}

impl Format {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut head = Vec::with_capacity(HEAD as usize);
        let file = File::open(path)?;
        (&file).take(HEAD).read_to_end(&mut head)?;
        let elf = match *head {
            [b'#', b'!', ref rest @ ..] => return Ok(Self::Script(first_line(rest))),
            [0x7f, b'E', b'L', b'F', 1, ..] => {
                parse::<FileHeader32<_>>(&ReadCache::new(file), Abi::I386)
            }
            [0x7f, b'E', b'L', b'F', 2, ..] => {
                parse::<FileHeader64<_>>(&ReadCache::new(file), Abi::Amd64)
            }
            _ => None,
        };
        Ok(elf.map_or(Self::Other, Self::Elf))
    }
}

fn first_line(text: &[u8]) -> Vec<OsString> {
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .map(os_string)
        .collect()
}

/// Goes by the program headers as the loader does, since section headers may have been stripped.
fn parse<H: FileHeader<Endian = Endianness>>(data: &ReadCache<File>, abi: Abi) -> Option<Elf> {
    let header = H::parse(data).ok()?;
    let endian = header.endian().ok()?;
    if !matches!(
        (abi, header.e_machine(endian)),
        (Abi::I386, elf::EM_386) | (Abi::Amd64, elf::EM_X86_64)
    ) {
        return None;
    }
    let segments = header.program_headers(endian, data).ok()?;
    let interpreter = segments
        .iter()
        .find_map(|segment| segment.interpreter(endian, data).ok()?);
    let dynamic = segments
        .iter()
        .find_map(|segment| segment.dynamic(endian, data).ok()?)
        .unwrap_or_default();
    let values = |tag| {
        let entries = dynamic
            .iter()
            .take_while(move |entry| entry.d_tag(endian) != elf::DT_NULL);
        entries
            .filter(move |entry| entry.d_tag(endian) == tag)
            .map(move |entry| entry.d_val(endian).into())
    };
    let string = |index: u64| {
        let address = values(elf::DT_STRTAB).next()?.checked_add(index)?;
        segments
            .iter()
            .filter(|segment| segment.p_type(endian) == elf::PT_LOAD)
            .find_map(|segment| {
                let (offset, size) = segment.file_range(endian);
                let within = address
                    .checked_sub(segment.p_vaddr(endian).into())
                    .filter(|&within| within < size)?;
                let end = offset.checked_add(size)?;
                data.read_bytes_at_until(offset + within..end, 0)
                    .ok()
                    .map(os_string)
            })
    };
    Some(Elf {
        abi,
        interpreter: interpreter.map(|path| os_string(path).into()),
        needed: values(elf::DT_NEEDED).filter_map(string).collect(),
        imports: imports(header, endian, data).unwrap_or_default(),
        rpath: values(elf::DT_RPATH).find_map(string),
        runpath: values(elf::DT_RUNPATH).find_map(string),
    })
}

fn imports<H: FileHeader>(
    header: &H,
    endian: H::Endian,
    data: &ReadCache<File>,
) -> Option<Vec<String>> {
    let sections = header.sections(endian, data).ok()?;
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM).ok()?;
    let undefined = symbols.iter().filter(|symbol| symbol.is_undefined(endian));
    let named = undefined.filter_map(|symbol| symbols.symbol_name(endian, symbol).ok());
    Some(
        named
            .map(|name| String::from_utf8_lossy(name).into())
            .collect(),
    )
}

fn os_string(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).into()
}

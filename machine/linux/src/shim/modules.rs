//! Rewriting the clock reads in a kernel module's file.

use iced_x86::{Decoder, DecoderOptions};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

use super::clock::{exiting_read, is_clock_read};

const SIGNATURE_MARK: &[u8] = b"~Module signature appended~\n";

/// The module with each RDTSC turned into an OUT, or `None` if it has none or is no module.
/// A patched module loses its signature, which no longer holds.
pub fn patch_module(file: &[u8]) -> Option<Vec<u8>> {
    let module = object::read::elf::ElfFile64::<object::LittleEndian>::parse(file).ok()?;
    let mut sites = Vec::new();
    for section in module
        .sections()
        .filter(|section| section.kind() == SectionKind::Text)
    {
        let code = section.data().ok()?;
        let (offset, _) = section.file_range()?;
        let symbols = module
            .symbols()
            .filter(|symbol| symbol.section_index() == Some(section.index()));
        let mut starts: Vec<_> = symbols
            .map(|symbol| symbol.address() as usize)
            .chain([0, code.len()])
            .collect();
        starts.sort_unstable();
        for pair in starts.windows(2) {
            let function = code.get(pair[0]..pair[1])?;
            let decoder =
                Decoder::with_ip(64, function, offset + pair[0] as u64, DecoderOptions::NONE);
            sites.extend(decoder.into_iter().filter(is_clock_read));
        }
    }
    if sites.is_empty() {
        return None;
    }
    let mut patched = file.to_vec();
    for site in sites {
        patched[site.ip() as usize..site.next_ip() as usize]
            .copy_from_slice(&exiting_read(site.len()));
    }
    // Without its mark, the signature is only bytes after the ELF image.
    patched.truncate(file.strip_suffix(SIGNATURE_MARK).unwrap_or(file).len());
    Some(patched)
}

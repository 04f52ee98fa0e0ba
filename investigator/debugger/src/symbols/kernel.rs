//! A stand-in for `vmlinux`: the names of the kernel and its modules, at this run's addresses, and
//! its unwind tables.

use reprise_introspect::structures::Module;
use reprise_introspect::{Fault, Memory};

use super::elf::{SYMBOLS, SymbolFile};
use super::{Image, orc};

/// Builds the file. Whatever cannot be read is left out, such as the unwind tables in a pack.
pub(super) fn image(memory: &Memory) -> Image {
    let linux = memory.linux();
    let mut file = SymbolFile::new(8);
    let mut symbols = Vec::from_iter(
        linux
            .image_symbols()
            .map(|(name, address)| (address.0, name.to_owned())),
    );
    if let [Some(start), Some(middle), Some(end)] =
        ["_stext", "_etext", "_end"].map(|name| linux.symbol(name))
    {
        file.add_section(start.0..middle.0, true);
        file.add_section(middle.0..end.0, false);
    }
    let mut add = |module: Module| -> Result<(), Fault> {
        let code = module.code()?;
        file.add_section(code.start.0..code.end.0, true);
        module.each_symbol(|name, address| {
            if SYMBOLS.allows(symbols.len() + 1) {
                symbols.push((address.0, name));
            }
        })
    };
    memory
        .modules()
        .into_iter()
        .flatten()
        .for_each(|module| _ = add(module));
    symbols.sort_by_key(|&(address, _)| address);
    for (address, name) in &symbols {
        let next = symbols.get(symbols.partition_point(|(other, _)| other <= address));
        file.add_symbol(
            name.as_bytes(),
            *address,
            next.map_or(0, |(next, _)| next - address),
        );
    }
    let frames = orc::debug_frame(memory).unwrap_or_default();
    Image {
        path: "/vmlinux".into(),
        bytes: file.finish(&frames),
        ..Image::default()
    }
}

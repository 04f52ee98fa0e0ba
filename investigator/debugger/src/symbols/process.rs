//! A process's program and libraries, read from the guest's page cache and disk.

use object::{Object, ObjectSection};
use reprise_decree::Executable;
use reprise_introspect::structures::{Inode, VmArea};
use reprise_introspect::{Fault, Memory, Program};
use reprise_pass::limit;

use super::elf::SymbolFile;
use super::{Image, Symbols};
use crate::Process;
use crate::subject::DECREE_LOADER_START;

limit!(
    static BYTES = "debug-bytes",
    512 << 20,
    "bytes of one process's files that `debug` serves",
    "GDB gets only symbol names for further files",
);
limit!(
    static IMAGES = "debug-files",
    1024,
    "programs and libraries of one process that `debug` serves",
    "GDB does not get the rest",
);

/// A CGC executable differs from ELF only in these first bytes.
const ELF_IDENTITY: &[u8] = b"\x7fELF\x01\x01\x01\0\0";

fn sanitize_path(path: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._+-@ ".contains(letter);
    path.chars()
        .map(|letter| if is_plain(letter) { letter } else { '_' })
        .collect()
}

impl Symbols {
    /// Adds the executable files that the running process maps, unless they are known already.
    pub(super) fn add_process(&mut self, process: &Process, memory: &Memory) -> Result<(), Fault> {
        let current = memory.current()?;
        let Some(mm) = current.mm()? else {
            return Ok(());
        };
        if !process.is_decree {
            self.auxiliary_vector = mm.auxiliary_vector(process.word_size.into())?;
        }
        let main = mm
            .program()?
            .map(|file| file.inode())
            .transpose()?
            .map(|inode| inode.address);
        for mapping in mm.mappings()? {
            let Some(file) = mapping.file()? else {
                continue;
            };
            if !mapping.permissions()?.execute
                || process.is_decree && mapping.start()?.0 >= DECREE_LOADER_START
            {
                continue;
            }
            let path = sanitize_path(&current.path_of(file)?);
            let inode = file.inode()?;
            if self.images.iter().any(|image| image.path == path)
                || !IMAGES.allows(self.images.len() + 1)
            {
                continue;
            }
            let image = match memory.program(mapping) {
                Ok(program) => self.image(path, inode, mapping, &program, process.word_size)?,
                Err(Fault::NotElf) => None,
                Err(fault) => {
                    self.warnings
                        .push(format!("{path} has no symbols, because {fault}"));
                    None
                }
            };
            match image {
                Some(image)
                    if !self.has_program && (process.is_decree || Some(inode.address) == main) =>
                {
                    self.images.insert(0, image);
                    self.has_program = true;
                }
                image => self.images.extend(image),
            }
        }
        Ok(())
    }

    /// Makes the image of a mapped file. If the whole file cannot be read, the image has only its
    /// symbols. Returns `None` unless the mapping holds the file's code.
    fn image(
        &mut self,
        path: String,
        inode: Inode,
        mapping: VmArea,
        program: &Program,
        word_size: u8,
    ) -> Result<Option<Image>, Fault> {
        let start = mapping.start()?.0;
        let offset = mapping.offset()?;
        let end = mapping.offset_of(mapping.end()?)?;
        let Some((code, linked)) = program
            .code
            .clone()
            .filter(|(code, _)| code.start < end && offset < code.end)
        else {
            return Ok(None);
        };
        let address = start.wrapping_sub(offset).wrapping_add(code.start);
        let addresses = address..address.saturating_add(code.end - code.start);
        let bias = address.wrapping_sub(linked);
        Ok(Some(match self.contents(inode) {
            Ok(bytes) => {
                let dynamic = object::File::parse(&*bytes)
                    .ok()
                    .and_then(|file| Some(file.section_by_name(".dynamic")?.address()));
                let dynamic = dynamic.unwrap_or(0).wrapping_add(bias);
                Image {
                    path,
                    bytes,
                    bias,
                    dynamic,
                    code: Some((addresses, code.start)),
                }
            }
            Err(fault) => {
                self.warnings.push(format!(
                    "{path} has symbol names but no line or unwind tables, because {fault}"
                ));
                let mut file = SymbolFile::new(word_size);
                let last = program
                    .symbols()
                    .map(|(_, span)| span.end.wrapping_add(bias))
                    .max();
                file.add_section(addresses.end..last.unwrap_or(0).max(addresses.end), false);
                file.add_section(addresses, true);
                for (name, span) in program.symbols() {
                    file.add_symbol(name, span.start.wrapping_add(bias), span.end - span.start);
                }
                Image {
                    path,
                    bytes: file.finish(&[]),
                    ..Image::default()
                }
            }
        }))
    }

    /// Reads a whole file, and gives a CGC executable an ELF header.
    fn contents(&self, inode: Inode) -> Result<Vec<u8>, Fault> {
        let size = inode.size()?;
        let held = self
            .images
            .iter()
            .map(|image| image.bytes.len() as u64)
            .sum();
        BYTES.check(size.saturating_add(held))?;
        let mut bytes = vec![0; size as usize];
        inode.read(0, &mut bytes)?;
        if bytes.starts_with(&Executable::MAGIC) {
            bytes
                .iter_mut()
                .zip(ELF_IDENTITY)
                .for_each(|(byte, elf)| *byte = *elf);
        }
        Ok(bytes)
    }
}

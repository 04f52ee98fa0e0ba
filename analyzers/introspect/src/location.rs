//! Naming an address, by the symbols of the kernel or of the program that is mapped there.

use std::fmt;
use std::rc::Rc;

use reprise_linux::IMAGE_MAP;
use reprise_pc::VirtAddr;

use crate::program::Key;
use crate::structures::VmArea;
use crate::{Fault, Linux, Memory, Program, Result};

const KERNEL: &str = "vmlinux";

/// It shows as `libc.so.6!write+0x14`, or `busybox+0x1f2a0`. Its text is the guest's, and may hold
/// anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The last part of a file's path, `[vdso]`, `vmlinux`, or a module's name.
    pub file: String,
    pub symbol: Option<String>,
    /// From the symbol. Without one, from the start of the file or of the module's code.
    pub offset: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.symbol {
            Some(symbol) => write!(f, "{}!{symbol}+{:#x}", self.file, self.offset),
            None => write!(f, "{}+{:#x}", self.file, self.offset),
        }
    }
}

impl Linux {
    /// Every symbol of the kernel's image, in order, and where it is in this run.
    pub fn image_symbols(&self) -> impl Iterator<Item = (&str, VirtAddr)> {
        let in_image = self
            .symbols()
            .iter()
            .filter(|symbol| symbol.address >= IMAGE_MAP);
        in_image.map(|symbol| (symbol.name, VirtAddr(symbol.address) + self.slide))
    }
}

impl Memory<'_> {
    /// The program, library or vDSO that a mapping is part of. Each is read once.
    pub fn program(&self, mapping: VmArea) -> Result<Rc<Program>> {
        let mut programs = self.linux.programs.borrow_mut();
        if let Some(file) = mapping.file()? {
            let inode = file.inode()?;
            programs.get(Key::File(inode.version()?), inode.size()?, &|at, buffer| {
                inode.read(at, buffer)
            })
        } else if mapping.is_vdso()? {
            let image = mapping.mm()?.vdso_image()?;
            let data = image.data()?;
            programs.get(Key::Vdso(data), image.size()?, &|at, buffer| {
                self.read(data + at, buffer)
            })
        } else {
            Err(Fault::NotElf)
        }
    }

    /// Names an address of the kernel or of the running process, unless it belongs to no file.
    pub fn symbolize(&self, address: VirtAddr) -> Result<Option<Location>> {
        if !address.is_kernel() {
            self.in_process(address)
        } else if (self.linux.variable("_text")?..self.linux.variable("_end")?).contains(&address) {
            let linked = address.0.wrapping_sub(self.linux.slide);
            Ok(self.linux.symbols().before(linked).map(|symbol| Location {
                file: KERNEL.into(),
                symbol: Some(symbol.name.into()),
                offset: linked - symbol.address,
            }))
        } else {
            self.in_module(address)
        }
    }

    fn in_process(&self, address: VirtAddr) -> Result<Option<Location>> {
        let Some(mm) = self.current()?.mm()? else {
            return Ok(None);
        };
        let Some(mapping) = mm.mapping_at(address)? else {
            return Ok(None);
        };
        let file = match mapping.file()? {
            Some(file) => file.name()?,
            None if mapping.is_vdso()? => VmArea::VDSO.into(),
            None => return Ok(None),
        };
        let offset = mapping.offset_of(address)?;
        // A file whose symbols cannot be read still has a name.
        let symbol = self
            .program(mapping)
            .ok()
            .and_then(|program| program.symbol_at(offset));
        let (symbol, offset) = symbol.map_or((None, offset), |(name, within)| (Some(name), within));
        Ok(Some(Location {
            file,
            symbol,
            offset,
        }))
    }

    fn in_module(&self, address: VirtAddr) -> Result<Option<Location>> {
        for module in self.modules()? {
            if module.has_code_at(address)? {
                let (symbol, start) = module.symbol_before(address)?.unzip();
                let offset = address.0.wrapping_sub(start.unwrap_or(module.start()?).0);
                return Ok(Some(Location {
                    file: module.name()?,
                    symbol,
                    offset,
                }));
            }
        }
        Ok(None)
    }
}

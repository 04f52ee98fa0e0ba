//! `struct module`: code that the kernel loaded, and its symbols.

use reprise_pc::VirtAddr;

use super::{Place, list};
use crate::memory::text;
use crate::program::MAX_NAME;
use crate::{Fault, Memory, Result};

const MAX_SYMBOLS: u32 = 1 << 20;

structure! {
    pub struct Module = "module" {
        pub start: VirtAddr = "mem.base" | "core_layout.base",
        code_size: u32 = "mem.size" | "core_layout.text_size",
        letters: [u8; 56] = "name",
        symbols: SymbolTable<'a> = "kallsyms",
        list: Place = "list",
    }
}

structure! {
    struct SymbolTable = "mod_kallsyms" {
        entries: VirtAddr = "symtab",
        count: u32 = "num_symtab",
        names: VirtAddr = "strtab",
    }
}

impl Module<'_> {
    pub fn name(self) -> Result<String> {
        Ok(text(&self.letters()?))
    }

    pub fn has_code_at(self, address: VirtAddr) -> Result<bool> {
        Ok(address.0.wrapping_sub(self.start()?.0) < self.code_size()?.into())
    }

    /// The last symbol of its code at or before `address`.
    pub fn symbol_before(self, address: VirtAddr) -> Result<Option<(String, VirtAddr)>> {
        let table = self.symbols()?;
        let count = Some(table.count()?).filter(|&count| count <= MAX_SYMBOLS);
        // Each is an `Elf64_Sym`, of which the first word begins with the name and the second is the address.
        let mut entries = vec![[0u64; 3]; count.ok_or(Fault::Corrupt("a module's symbol table"))? as usize];
        self.memory.read(table.entries()?, bytemuck::cast_slice_mut(&mut entries))?;
        let candidates = self.start()?.0..=address.0;
        let named = entries.into_iter().map(|[name, at, _]| (at, name as u32)).filter(|&(_, name)| name != 0);
        let Some((at, name)) = named.filter(|(at, _)| candidates.contains(at)).max() else { return Ok(None) };
        Ok(Some((self.memory.string(table.names()? + name.into(), MAX_NAME)?, VirtAddr(at))))
    }
}

impl Memory<'_> {
    pub fn modules(&self) -> Result<Vec<Module<'_>>> {
        list::elements(self, self.linux.variable("modules")?, Module::list)
    }
}

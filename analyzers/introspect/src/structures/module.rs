//! `struct module`: code that the kernel loaded, and its symbols.

use std::ops::Range;

use reprise_base::limit;
use reprise_pc::VirtAddr;

use super::{FieldAddress, Structure, list};
use crate::memory::text;
use crate::{Memory, Result};

const KSYM_NAME_LEN: usize = 512;

limit!(
    static MODULES = "modules",
    4096,
    "kernel modules",
    "no module's code is known",
);
limit!(
    static SYMBOLS = "module-symbols",
    1 << 20,
    "symbols of one kernel module",
    "that module's code has no symbols",
);

structure! {
    pub struct Module = "module" {
        pub start: VirtAddr = "mem.base" | "core_layout.base",
        state: u32 = "state",
        regions: FieldAddress = "mem",
        core: FieldAddress = "core_layout",
        init: FieldAddress = "init_layout",
        letters: [u8; 56] = "name",
        symbols: SymbolTable<'a> = "kallsyms",
        list: FieldAddress = "list",
    }
}

structure! {
    /// From Linux 6.4 on, a module has one of these for each kind of contents.
    struct Region = "module_memory" {
        start: VirtAddr = "base",
        size: u32 = "size",
    }
}

structure! {
    /// Before that, it has two of these, which begin with code and then read-only data.
    struct Layout = "module_layout" {
        start: VirtAddr = "base",
        code_end: u32 = "text_size",
        constants_end: u32 = "ro_size",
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

    /// Whether it has finished loading, and not begun to unload.
    pub fn is_live(self) -> Result<bool> {
        Ok(self.state()? == 0)
    }

    pub fn code(self) -> Result<Range<VirtAddr>> {
        self.region("MOD_TEXT", Self::core, |layout| Ok(0..layout.code_end()?))
    }

    /// It is empty once the module has started.
    pub fn init_code(self) -> Result<Range<VirtAddr>> {
        self.region("MOD_INIT_TEXT", Self::init, |layout| {
            Ok(0..layout.code_end()?)
        })
    }

    pub fn constants(self) -> Result<Range<VirtAddr>> {
        self.region("MOD_RODATA", Self::core, |layout| {
            Ok(layout.code_end()?..layout.constants_end()?)
        })
    }

    fn region(
        self,
        name: &'static str,
        layout: fn(Self) -> Result<FieldAddress>,
        offsets: fn(Layout) -> Result<Range<u32>>,
    ) -> Result<Range<VirtAddr>> {
        let (start, offsets) = match self.regions() {
            Ok(FieldAddress(array)) => {
                let offset = self.memory.linux.find_once(name, |linux| {
                    let index = linux.types().constant("mod_mem_type", name)?;
                    linux
                        .types()
                        .size_of("module_memory")?
                        .checked_mul(index.into())
                })?;
                let region = Region::at(self.memory, array + offset);
                (region.start()?, 0..region.size()?)
            }
            Err(_) => {
                let layout = Layout::at(self.memory, layout(self)?.0);
                (layout.start()?, offsets(layout)?)
            }
        };
        Ok(start + offsets.start.into()..start + offsets.end.into())
    }

    fn code_around(self, address: VirtAddr) -> Result<Option<Range<VirtAddr>>> {
        Ok([self.code()?, self.init_code()?]
            .into_iter()
            .find(|code| code.contains(&address)))
    }

    pub fn has_code_at(self, address: VirtAddr) -> Result<bool> {
        Ok(self.code_around(address)?.is_some())
    }

    /// The last symbol of its code at or before `address`.
    pub fn symbol_before(self, address: VirtAddr) -> Result<Option<(String, VirtAddr)>> {
        let Some(code) = self.code_around(address)? else {
            return Ok(None);
        };
        let named = self
            .named()?
            .into_iter()
            .filter(|(at, _)| (code.start..=address).contains(at));
        named
            .max()
            .map(|(at, name)| Ok((self.memory.string(name, KSYM_NAME_LEN)?, at)))
            .transpose()
    }

    /// Reads all that [`Module::symbol_before`] could, so that a pack keeps it.
    pub fn read_symbols(self) -> Result<()> {
        self.each_symbol(|_, _| {})
    }

    pub fn each_symbol(self, mut take: impl FnMut(String, VirtAddr)) -> Result<()> {
        let mut named = self.named()?.into_iter();
        named.try_for_each(|(at, name)| {
            self.memory
                .string(name, KSYM_NAME_LEN)
                .map(|name| take(name, at))
        })
    }

    /// The address of each symbol, and of its name.
    fn named(self) -> Result<Vec<(VirtAddr, VirtAddr)>> {
        let table = self.symbols()?;
        let count = table.count()?;
        SYMBOLS.check(count)?;
        // Each is an `Elf64_Sym`, of which the first word begins with the name and the second is
        // the address.
        let mut entries = vec![[0u64; 3]; count as usize];
        self.memory
            .read(table.entries()?, bytemuck::cast_slice_mut(&mut entries))?;
        let names = table.names()?;
        let named = entries
            .into_iter()
            .map(|[name, at, _]| (at, name as u32))
            .filter(|&(_, name)| name != 0);
        Ok(named
            .map(|(at, name)| (VirtAddr(at), names + name.into()))
            .collect())
    }
}

impl Memory<'_> {
    pub fn modules(&self) -> Result<Vec<Module<'_>>> {
        let modules = list::elements(self, self.linux.variable("modules")?, Module::list)?;
        MODULES.check(modules.len())?;
        Ok(modules)
    }
}

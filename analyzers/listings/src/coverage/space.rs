//! One address space: which module each address is in, and the block that is being run.

use std::collections::HashMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use reprise_pass::structures::{TaskStruct, VmArea};
use reprise_pass::{Fault, Guest, VirtAddr, limit};

use crate::coverage::drcov::{Log, Module};

limit!(
    static MODULES = "covered-modules",
    1 << 16,
    "mappings of code in one process",
    "`coverage` leaves out the code in further mappings",
);

/// A mapping's inode, and the address that the start of its file would have.
type Placement = (Option<VirtAddr>, u64);

#[derive(Default)]
pub struct Space {
    /// A module's number and start, if the log had room for it.
    modules: HashMap<Placement, Option<(usize, u64)>>,
    /// The module, offset and length of a block that has yet to meet a branch.
    open: Option<(usize, u32, u16)>,
}

impl Space {
    /// Logs an instruction, and says whether the format has room for it.
    pub fn add(
        &mut self,
        log: &mut Log,
        task: TaskStruct,
        mapping: VmArea,
        (address, length): (VirtAddr, u8),
        guest: &Guest,
    ) -> Result<bool, Fault> {
        let key = (
            inode(mapping)?,
            address.0.wrapping_sub(mapping.offset_of(address)?),
        );
        if !self.modules.contains_key(&key) {
            MODULES.check(self.modules.len() + 1)?;
            let module = module(task, mapping)?;
            let start = module.addresses.start;
            self.modules
                .insert(key, log.number(module).map(|number| (number, start)));
        }
        let Some(&Some((number, start))) = self.modules.get(&key) else {
            return Ok(false);
        };
        let Ok(offset) = u32::try_from(address.0.wrapping_sub(start)) else {
            return Ok(false);
        };
        let longer = |(module, first, so_far): (usize, u32, u16)| {
            let follows = module == number && first.checked_add(so_far.into()) == Some(offset);
            Some((module, first, so_far.checked_add(length.into())?)).filter(|_| follows)
        };
        let block = self
            .open
            .and_then(longer)
            .unwrap_or((number, offset, length.into()));
        log.add(block.0, block.1, block.2);
        self.open = Some(block).filter(|_| !branches(address, length, guest));
        Ok(true)
    }
}

fn branches(address: VirtAddr, length: u8, guest: &Guest) -> bool {
    let code = &mut [0; 16][..length.into()];
    guest.read_user(address, code);
    Decoder::new(guest.cpu.bitness(), code, DecoderOptions::NONE)
        .decode()
        .flow_control()
        != FlowControl::Next
}

fn inode(mapping: VmArea) -> Result<Option<VirtAddr>, Fault> {
    mapping
        .file()?
        .map(|file| Ok(file.inode()?.address))
        .transpose()
}

/// A file's module is all its mappings that follow each other, in memory and in the file alike.
fn module(task: TaskStruct, mapping: VmArea) -> Result<Module, Fault> {
    let start = mapping.start()?;
    let mut addresses = mapping.start()?.0..mapping.end()?.0;
    if addresses.is_empty() {
        return Err(Fault::Corrupt("a mapping"));
    }
    let Some(file) = mapping.file()? else {
        let path = if mapping.is_vdso()? {
            VmArea::VDSO.into()
        } else {
            format!("[anonymous {start}]")
        };
        return Ok(Module { path, addresses });
    };
    let all = mapping.mm()?.mappings()?;
    let follows = |low: &VmArea, high: &VmArea| {
        let check =
            || Ok::<_, Fault>(inode(*low)? == inode(*high)? && low.offset()? <= high.offset()?);
        check().unwrap_or(false)
    };
    let run = all
        .chunk_by(follows)
        .find(|run| run.iter().any(|other| other.address == mapping.address));
    for other in run.unwrap_or_default() {
        addresses = addresses.start.min(other.start()?.0)..addresses.end.max(other.end()?.0);
    }
    Ok(Module {
        path: task.path_of(file)?,
        addresses,
    })
}

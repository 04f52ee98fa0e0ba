//! The shim: patches that keep a stock kernel from seeing what KVM cannot record.
//!
//! Stock KVM never exits on RDTSC and reports neither when the MMU sets
//! accessed and dirty bits nor what its TLB keeps. So the kernel reads its
//! clock from RAM, user mode traps on RDTSC, accessed and dirty bits are set before the CPU can set
//! them, and no stale TLB entry lives long enough to matter. The patches are applied in memory as
//! the kernel loads, on both engines alike. New code goes in the padding of the kernel's text, and
//! functions are wrapped by retargeting their callers, so no function's own code has to move.

mod alternatives;
mod clock;
mod modules;
mod routines;
mod scan;

pub use modules::patch_module;

use self::scan::Scan;
use crate::Kernel;

/// Changes whenever a patched kernel would differ, so that old snapshots are not reused.
pub const VERSION: u32 = 7;

const ROOM: usize = 8 << 10;
const PADDING: u8 = 0xcc;
/// More than the size of `pv_ops`, for a kernel whose next symbol is far away.
const MAX_OPERATIONS: u64 = 4096;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShimError {
    #[error("it has no symbol table (CONFIG_KALLSYMS)")]
    NoSymbols,
    #[error("it has no symbol `{0}`; the shim needs CONFIG_KALLSYMS_ALL and CONFIG_PARAVIRT_XXL")]
    Missing(&'static str),
    #[error("nothing in it calls `{0}` in a way that can be redirected")]
    Uncalled(&'static str),
    #[error("its text has no padding to hold the shim")]
    NoRoom,
    #[error("its code is not laid out as the shim expects")]
    Layout,
}

/// Bytes to be written at an address in the kernel.
type Patch = (u64, Vec<u8>);

/// Patches the kernel, or leaves it untouched and says why it cannot.
pub fn apply(kernel: &mut Kernel) -> Result<(), ShimError> {
    let patches = plan(kernel)?;
    if patches
        .iter()
        .any(|(address, bytes)| kernel.at(*address).len() < bytes.len())
    {
        return Err(ShimError::Layout);
    }
    for (address, bytes) in patches {
        kernel.at_mut(address)[..bytes.len()].copy_from_slice(&bytes);
    }
    Ok(())
}

fn plan(kernel: &Kernel) -> Result<Vec<Patch>, ShimError> {
    let symbols = kernel.symbols().ok_or(ShimError::NoSymbols)?;
    let text = kernel.section(".text").ok_or(ShimError::Layout)?;
    let padding = vec![PADDING; ROOM + 64];
    let margin = 64;
    let room =
        memchr::memmem::find(&kernel.elf[text.file.clone()], &padding).ok_or(ShimError::NoRoom)?;
    let start = text.address + room as u64 + margin;

    let mut shim = routines::assemble(&symbols, start)?;
    let scan = Scan::new(kernel, &symbols);
    let mut patches = clock::patch_sites(&scan, &mut shim);
    patches.extend(alternatives::redirect(kernel, &shim.replacements));

    let table = symbols
        .address("pv_ops")
        .and_then(|at| symbols.surrounding(at))
        .ok_or(ShimError::Missing("pv_ops"))?;
    let slots = table
        .clone()
        .step_by(8)
        .take(MAX_OPERATIONS as usize / 8)
        .zip(kernel.at(table.start).as_chunks().0);
    for wrapper in &shim.wrappers {
        let before = patches.len();
        let pointers = slots
            .clone()
            .filter(|&(_, &bytes)| u64::from_le_bytes(bytes) == wrapper.original);
        patches.extend(pointers.map(|(slot, _)| (slot, wrapper.address.to_le_bytes().into())));
        patches.extend(
            scan.callers(wrapper.original)
                .map(|(site, opcode)| (site, branch(opcode, site, wrapper.address))),
        );
        if wrapper.required && patches.len() == before {
            return Err(ShimError::Uncalled(wrapper.name));
        }
    }

    if shim.code.len() > ROOM {
        return Err(ShimError::NoRoom);
    }
    patches.push((start, shim.code));
    Ok(patches)
}

const CALL: u8 = 0xe8;
const JMP: u8 = 0xe9;

/// A five-byte CALL or JMP. The kernel's text spans far less than its 2 GiB reach.
fn branch(opcode: u8, from: u64, to: u64) -> Vec<u8> {
    [
        &[opcode][..],
        &(to.wrapping_sub(from).wrapping_sub(5) as u32).to_le_bytes(),
    ]
    .concat()
}

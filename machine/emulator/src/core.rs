//! The state that the interpreter and translated code share.

use bytemuck::Zeroable;
use reprise_pc::cpu::CpuState;

use crate::mmu::Tlb;

/// Plain data with a fixed layout, since translated code addresses its fields.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Core {
    pub state: CpuState,
    pub retired: u64,
    /// Interrupts wait for one more instruction, after STI or a load of SS.
    pub shadow: bool,
    pub tlb: Tlb,
}

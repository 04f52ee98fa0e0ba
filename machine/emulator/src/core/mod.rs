//! The state that the interpreter and translated code share.

mod walk;

use bytemuck::Zeroable;
use reprise_pc::cpu::CpuState;

use crate::hooks::Ledger;
use crate::mmu::{Tlb, Watched};

/// It has a fixed layout, since translated code addresses its fields.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Core {
    /// First, so that translated code reaches it with short displacements.
    pub tlb: Tlb,
    pub state: CpuState,
    pub retired: u64,
    /// Iterations of REP instructions beyond the first of each go.
    pub repeated: u64,
    /// Interrupts wait for one more instruction, after STI or a load of SS.
    pub shadow: bool,
    /// In a dry run, accessed and dirty bits are left alone.
    pub dry_run: bool,
    /// DR6's bits for the watchpoints that the instruction in progress has touched.
    pub watchpoint_hits: u64,
    /// DR6's bits for a debug trap that comes before anything else.
    pub debug_causes: u64,
    /// The step in progress is traced, or has come to a watched page, so its accesses are noted.
    pub logging: bool,
    /// The step in progress may go in the trail, so the places of its accesses are noted.
    pub notes_spans: bool,
    /// Whether the kernel's calls, and user mode's, go in the ledger.
    pub ledgers: [bool; 2],

    pub watched: Watched,
    /// The ledger for the present RAM, from when it is first asked for.
    pub ledger: Option<Box<Ledger>>,
}

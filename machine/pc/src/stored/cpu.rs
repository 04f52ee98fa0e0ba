//! The CPU's registers, as they are stored.

use super::{is_default, stored};
use crate::cpu;
use crate::cpu::bits::xcr0;

fn xcr0_at_reset() -> u64 {
    xcr0::X87
}

fn is_xcr0_at_reset(value: &u64) -> bool {
    *value == xcr0_at_reset()
}

stored! {
    struct Cpu for cpu::CpuState {
        gpr: [u64; 16],
        rip: u64,
        rflags: u64,
        segments: [Segment; 6],
        ldt: Segment,
        tr: Segment,
        gdt: Table,
        idt: Table,
        cr0: u64,
        cr2: u64,
        cr3: u64,
        cr4: u64,
        cr8: u64,
        #[serde(default = "xcr0_at_reset", skip_serializing_if = "is_xcr0_at_reset")]
        xcr0: u64,
        dr: [u64; 4],
        dr6: u64,
        dr7: u64,
        efer: u64,
        star: u64,
        lstar: u64,
        cstar: u64,
        sfmask: u64,
        kernel_gs_base: u64,
        sysenter_cs: u64,
        sysenter_esp: u64,
        sysenter_eip: u64,
        fpu: Fpu,
    }
}

stored! {
    struct Segment for cpu::Segment {
        base: u64,
        limit: u32,
        selector: u16,
        attributes: u16,
    }
}

stored! {
    struct Table for cpu::Table {
        base: u64,
        limit: u16,
    }
}

stored! {
    struct Fpu for cpu::Fpu {
        control: u16,
        status: u16,
        tags: u16,
        last_opcode: u16,
        last_instruction: u64,
        last_operand: u64,
        mxcsr: u32,
        mxcsr_mask: u32,
        st: [u128; 8],
        xmm: [u128; 16],
        #[serde(default, skip_serializing_if = "is_default")]
        upper: [u128; 16],
    }
}

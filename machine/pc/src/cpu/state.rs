//! The architectural state of the CPU, in one form for every engine.

use bytemuck::{Pod, Zeroable};

use super::bits::{cr4, msr, rflags, seg, xcr0};
use super::{Registers, Word};
use crate::{PhysAddr, Ram};

/// All of the CPU's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct CpuState {
    pub gpr: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub segments: [Segment; 6],
    pub ldt: Segment,
    pub tr: Segment,
    pub gdt: Table,
    pub idt: Table,
    pub cr0: u64,
    pub cr2: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub cr8: u64,
    pub xcr0: u64,
    pub dr: [u64; 4],
    pub dr6: u64,
    pub dr7: u64,
    pub efer: u64,
    pub star: u64,
    pub lstar: u64,
    pub cstar: u64,
    pub sfmask: u64,
    pub kernel_gs_base: u64,
    pub sysenter_cs: u64,
    pub sysenter_esp: u64,
    pub sysenter_eip: u64,
    pub fpu: Fpu,
}

impl CpuState {
    /// The MSRs that are part of this state. Every other MSR belongs to the devices.
    pub const MSRS: [u32; 11] = [
        msr::EFER,
        msr::STAR,
        msr::LSTAR,
        msr::CSTAR,
        msr::SFMASK,
        msr::FS_BASE,
        msr::GS_BASE,
        msr::KERNEL_GS_BASE,
        msr::SYSENTER_CS,
        msr::SYSENTER_ESP,
        msr::SYSENTER_EIP,
    ];

    /// The field that holds this MSR, if the CPU keeps it and not a device.
    pub fn msr(&mut self, index: u32) -> Option<&mut u64> {
        Some(match index {
            msr::EFER => &mut self.efer,
            msr::STAR => &mut self.star,
            msr::LSTAR => &mut self.lstar,
            msr::CSTAR => &mut self.cstar,
            msr::SFMASK => &mut self.sfmask,
            msr::FS_BASE => &mut self.segments[seg::FS].base,
            msr::GS_BASE => &mut self.segments[seg::GS].base,
            msr::KERNEL_GS_BASE => &mut self.kernel_gs_base,
            msr::SYSENTER_CS => &mut self.sysenter_cs,
            msr::SYSENTER_ESP => &mut self.sysenter_esp,
            msr::SYSENTER_EIP => &mut self.sysenter_eip,
            _ => return None,
        })
    }

    /// Drops the upper halves of SYSENTER's two addresses, which AMD's CPUs do not have.
    pub fn narrow_sysenter(&mut self) {
        self.sysenter_esp &= 0xffff_ffff;
        self.sysenter_eip &= 0xffff_ffff;
    }

    pub fn registers(&self) -> Registers {
        Registers {
            gpr: self.gpr,
            rip: self.rip,
            rflags: self.rflags,
        }
    }

    /// The value of a word, if the machine has it.
    pub fn word(&self, word: Word, ram: &Ram) -> Option<u64> {
        match word {
            Word::Ram(address) => ram.get(PhysAddr(address)).ok(),
            Word::Fpu(index) => self.fpu.words().get(usize::from(index)).copied(),
        }
    }

    /// The current privilege level.
    #[inline]
    pub fn cpl(&self) -> u8 {
        self.segments[seg::CS].selector as u8 & 3
    }

    /// The code segment's width: 16, 32 or 64.
    #[inline]
    pub fn bitness(&self) -> u32 {
        let cs = self.segments[seg::CS];
        match (cs.has(Segment::LONG), cs.has(Segment::BIG)) {
            (true, _) => 64,
            (false, true) => 32,
            (false, false) => 16,
        }
    }

    /// Whether the kernel has enabled AVX.
    #[inline]
    pub fn has_avx(&self) -> bool {
        self.cr4 & cr4::OSXSAVE != 0 && self.xcr0 & xcr0::AVX != 0
    }

    /// Whether any of the RFLAGS bits in `mask` is set.
    #[inline]
    pub fn flag(&self, mask: u64) -> bool {
        self.rflags & mask != 0
    }

    /// Replaces the RFLAGS bits in `mask` with those of `bits`.
    #[inline]
    pub fn set_flags(&mut self, mask: u64, bits: u64) {
        self.rflags = self.rflags & !mask | bits & mask | rflags::FIXED;
    }
}

/// A segment register, with its hidden part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub base: u64,
    /// The last valid offset, in bytes.
    pub limit: u32,
    pub selector: u16,
    /// Bits 40 to 55 of the descriptor, without the limit's. A null segment is not `PRESENT`.
    pub attributes: u16,
}

impl Segment {
    pub const ACCESSED: u16 = 1 << 0;
    /// Writable if data, readable if code.
    pub const READ_WRITE: u16 = 1 << 1;
    /// Expanding down if data, conforming if code.
    pub const DOWN_CONFORMING: u16 = 1 << 2;
    pub const CODE: u16 = 1 << 3;
    /// Code or data, as against a gate, TSS or LDT.
    pub const ORDINARY: u16 = 1 << 4;
    pub const PRESENT: u16 = 1 << 7;
    pub const LONG: u16 = 1 << 13;
    pub const BIG: u16 = 1 << 14;
    pub const GRANULAR: u16 = 1 << 15;

    const FLAT: u16 =
        Self::ACCESSED | Self::READ_WRITE | Self::ORDINARY | Self::PRESENT | Self::GRANULAR;
    pub const FLAT_CODE_64: u16 = Self::FLAT | Self::CODE | Self::LONG;
    pub const FLAT_CODE_32: u16 = Self::FLAT | Self::CODE | Self::BIG;
    pub const FLAT_DATA: u16 = Self::FLAT | Self::BIG;

    /// A segment that spans the address space, at the privilege level that `selector` requests.
    pub const fn flat(selector: u16, attributes: u16) -> Self {
        Self {
            base: 0,
            limit: u32::MAX,
            selector,
            attributes: attributes | (selector & 3) << 5,
        }
    }

    pub fn from_descriptor(selector: u16, descriptor: u64) -> Self {
        let attributes = (descriptor >> 40) as u16 & 0xf0ff;
        let limit = (descriptor & 0xffff | descriptor >> 32 & 0xf_0000) as u32;
        Self {
            base: descriptor >> 16 & 0xff_ffff | descriptor >> 32 & 0xff00_0000,
            limit: if attributes & Self::GRANULAR == 0 {
                limit
            } else {
                limit << 12 | 0xfff
            },
            selector,
            attributes,
        }
    }

    /// Whether all of `attributes` are set.
    #[inline]
    pub fn has(&self, attributes: u16) -> bool {
        self.attributes & attributes == attributes
    }

    #[inline]
    pub fn dpl(&self) -> u8 {
        (self.attributes >> 5) as u8 & 3
    }
}

/// The GDT's or the IDT's register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Table {
    pub base: u64,
    pub limit: u16,
}

/// x87, MMX, SSE and AVX state. It begins with the 416 bytes that FXSAVE64 writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Fpu {
    pub control: u16,
    pub status: u16,
    /// A bit for each physical register that is not empty, in the low byte.
    pub tags: u16,
    pub last_opcode: u16,
    pub last_instruction: u64,
    pub last_operand: u64,
    pub mxcsr: u32,
    /// What FXSAVE stores here comes from the CPU profile, so the emulator uses the room for the
    /// selectors of the last instruction and operand.
    pub mxcsr_mask: u32,
    /// ST(0) to ST(7) in stack order, each in the low 80 bits.
    pub st: [u128; 8],
    pub xmm: [u128; 16],
    /// The upper halves of the YMM registers.
    pub upper: [u128; 16],
}

impl Fpu {
    /// The size of the part that FXSAVE64 writes.
    pub const LEGACY_SIZE: usize = std::mem::offset_of!(Self, upper);

    pub fn legacy_bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(self)[..Self::LEGACY_SIZE]
    }

    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(std::slice::from_ref(self))
    }
}

impl Default for Fpu {
    /// The state after FNINIT, with every SSE exception masked.
    fn default() -> Self {
        Self {
            control: 0x37f,
            mxcsr: 0x1f80,
            ..Self::zeroed()
        }
    }
}

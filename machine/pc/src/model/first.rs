//! Machine 1, which later models are built from.
//!
//! Its CPU is x86-64-v2 with SMEP, SMAP and FSGSBASE. It leaves out what cannot be recorded (RDRAND,
//! RDSEED, RDPID, TSX) and what KVM keeps out of sight (x2APIC, paravirtual pages, and the TSC
//! deadline, whose MSR takes a fast path around the filter).

use super::{Cpuid, Device, DeviceKind, Leaf, Model};
use crate::cpu::bits::msr;
use crate::cpu::{PHYSICAL_ADDRESS_BITS, Vendor};
use crate::devices::apic;

const MAX_BASIC: u32 = 7;
const MAX_EXTENDED: u32 = 0x8000_0008;

pub(super) const fn bits(positions: &[u32]) -> u32 {
    match positions {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

/// FPU, DE, PSE, TSC, MSR, PAE, CX8, APIC, SEP, PGE, CMOV, PAT, CLFLUSH, MMX, FXSR, SSE, SSE2.
const BASIC_EDX: u32 = bits(&[0, 2, 3, 4, 5, 6, 8, 9, 11, 13, 15, 16, 19, 23, 24, 25, 26]);
/// SSE3, SSSE3, CX16, SSE4.1, SSE4.2, POPCNT, hypervisor.
const BASIC_ECX: u32 = bits(&[0, 9, 13, 19, 20, 23, 31]);
/// FSGSBASE, SMEP, fast REP MOVSB, SMAP.
const STRUCTURED_EBX: u32 = bits(&[0, 7, 9, 20]);
/// SYSCALL, NX, long mode.
const EXTENDED_EDX: u32 = bits(&[11, 20, 29]);
const ALWAYS_RUNNING_APIC_TIMER: u32 = 1 << 2;
const LAHF_IN_LONG_MODE: u32 = 1;
const INVARIANT_TSC: u32 = 1 << 8;

const DEFAULT_PAT: u64 = 0x0007_0406_0007_0406;
const FAST_STRINGS: u64 = 1;

impl Model {
    /// Machine 1, as it was released. It must never change, since its traces do not describe it.
    pub fn first() -> Self {
        let leaves = [
            common_leaves(),
            vendor_leaves(Vendor::Intel),
            vendor_leaves(Vendor::Amd),
        ];
        Self {
            cpuid: Cpuid(leaves.concat()),
            msrs: vec![
                (msr::APIC_BASE, apic::BASE_MSR),
                (msr::MISC_ENABLE, FAST_STRINGS),
                (msr::PAT, DEFAULT_PAT),
            ],
            devices: vec![
                device(DeviceKind::Console, 0x3f8, 4),
                device(DeviceKind::WakeUp, 0x2f8, 3),
                device(DeviceKind::NetworkCard, 0xd000_0000, 5),
                device(DeviceKind::Disk, 0xd000_1000, 6),
            ],
            fine_clock: false,
        }
    }
}

pub(super) fn device(kind: DeviceKind, address: u32, line: u8) -> Device {
    Device {
        kind,
        address,
        line,
        slot: None,
    }
}

pub(super) fn leaf(function: u32, registers: [u32; 4]) -> Leaf {
    Leaf {
        vendor: None,
        function,
        index: None,
        registers,
    }
}

pub(super) fn subleaf(function: u32, index: u32, registers: [u32; 4]) -> Leaf {
    Leaf {
        index: Some(index),
        ..leaf(function, registers)
    }
}

fn common_leaves() -> Vec<Leaf> {
    let brand: [[u32; 4]; 3] =
        bytemuck::cast(*b"Reprise virtual CPU (x86-64-v2)\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
    vec![
        leaf(6, [ALWAYS_RUNNING_APIC_TIMER, 0, 0, 0]),
        subleaf(7, 0, [0, STRUCTURED_EBX, 0, 0]),
        leaf(0x8000_0002, brand[0]),
        leaf(0x8000_0003, brand[1]),
        leaf(0x8000_0004, brand[2]),
        leaf(0x8000_0007, [0, 0, 0, INVARIANT_TSC]),
        leaf(0x8000_0008, [48 << 8 | PHYSICAL_ADDRESS_BITS, 0, 0, 0]),
    ]
}

fn vendor_leaves(vendor: Vendor) -> Vec<Leaf> {
    // The signatures are those of a Westmere and an Opteron 6100, which had about these features.
    let (name, signature) = match vendor {
        Vendor::Intel => (b"GenuineIntel", 0x0002_06c1),
        Vendor::Amd => (b"AuthenticAMD", 0x0010_0f91),
    };
    let [b, d, c]: [u32; 3] = bytemuck::cast(*name);
    let mut leaves = vec![
        leaf(0, [MAX_BASIC, b, c, d]),
        leaf(1, [signature, 0x0001_0800, BASIC_ECX, BASIC_EDX]),
        leaf(0x8000_0000, [MAX_EXTENDED, b, c, d]),
        leaf(0x8000_0001, [signature, 0, LAHF_IN_LONG_MODE, EXTENDED_EDX]),
    ];
    // Caches of 32 kB, 1 MB and 16 MB, by which glibc tunes its copies.
    match vendor {
        Vendor::Intel => leaves.extend([
            leaf(2, [0xff01, 0, 0, 0]),
            subleaf(4, 0, [0x121, 0x01c0_003f, 63, 0]),
            subleaf(4, 1, [0x122, 0x01c0_003f, 63, 0]),
            subleaf(4, 2, [0x143, 0x03c0_003f, 1023, 0]),
            subleaf(4, 3, [0x163, 0x03c0_003f, 16383, 0]),
        ]),
        Vendor::Amd => leaves.extend([
            leaf(0x8000_0005, [0, 0, 0x2008_0140, 0x2008_0140]),
            leaf(0x8000_0006, [0, 0, 0x0400_8140, 0x0080_8140]),
        ]),
    }
    for leaf in &mut leaves {
        leaf.vendor = Some(vendor);
    }
    leaves
}

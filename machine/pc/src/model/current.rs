//! The machine that new guests boot on, as what it adds to machine 1.

use std::collections::BTreeSet;
use std::iter::repeat_n;

use super::cpuid::{RDTSCP, STATE_COMPONENTS, XSAVE};
use super::first::{bits, device, leaf, subleaf};
use super::{Cpuid, Device, DeviceKind, Leaf, Level, Model};
use crate::cpu::bits::{msr, xcr0};
use crate::cpu::{Vendor, xsave};
use crate::devices::pci;
use crate::profile::Extra;

/// One register of one leaf.
type Field = (u32, usize);

const BASIC_ECX: Field = (1, 2);
const BASIC_EDX: Field = (1, 3);
const STRUCTURED_EBX: Field = (7, 1);
const STRUCTURED_EDX: Field = (7, 3);
const EXTENDED_ECX: Field = (0x8000_0001, 2);
const EXTENDED_EDX: Field = (0x8000_0001, 3);
const AMD_FEATURES_EBX: Field = (0x8000_0008, 1);
const AMD_CACHES: u32 = 0x8000_001d;
const MORE_AMD_FEATURES: u32 = 0x8000_0021;

/// Where CPUID advertises each extra, and the level from which it does.
const EXTRAS: [(Extra, Level, Field, u32); 8] = [
    (Extra::Pclmulqdq, Level::V2, BASIC_ECX, 1),
    (Extra::Aes, Level::V2, BASIC_ECX, 25),
    (Extra::Sha, Level::V2, STRUCTURED_EBX, 29),
    (Extra::Movbe, Level::V3, BASIC_ECX, 22),
    (Extra::Bmi1, Level::V3, STRUCTURED_EBX, 3),
    (Extra::Bmi2, Level::V3, STRUCTURED_EBX, 8),
    (Extra::Adx, Level::V3, STRUCTURED_EBX, 19),
    (Extra::Lzcnt, Level::V3, EXTENDED_ECX, 5),
];
const MTRRS: u32 = 1 << 12;
const FMA_AVX_F16C: u32 = bits(&[12, 28, 29]);
const AVX2: u32 = 1 << 5;

/// They all read as zero, which is off.
const VARIABLE_MTRRS: u64 = 8;
const MTRRS_ENABLED: u64 = 1 << 11;
const WRITE_BACK: u64 = 6;
const TSC_RATE_IS_FIXED: u64 = 1 << 24;

// Like a recent server's, the CPU says that it has none of the flaws that have been fixed in
// silicon. Linux then uses retpolines, but neither page-table isolation nor return thunks.
const HAS_ARCH_CAPABILITIES: u32 = 1 << 29;
/// Meltdown, store bypass, MDS, iTLB multihit, TAA, MMIO stale data, BHI, PBRSB, GDS, RFDS and ITS.
const INTEL_FLAWS_FIXED: u64 = bits(&[0, 4, 5, 6, 8, 13, 14, 15, 20, 24, 26, 27]) as u64 | 1 << 62;
const NO_BRANCH_TYPE_CONFUSION: u32 = 1 << 29;
const NO_RETURN_STACK_OVERFLOW: u32 = 1 << 29;

impl Model {
    /// The machine that new guests boot on. It advertises those `extras` that suit its level.
    pub fn current(level: Level, extras: &BTreeSet<Extra>) -> Self {
        let mut model = Self {
            fine_clock: true,
            ..Self::first()
        };
        let cpuid = &mut model.cpuid;
        cpuid.advertise(EXTENDED_EDX, RDTSCP);
        cpuid.advertise(STRUCTURED_EDX, HAS_ARCH_CAPABILITIES);
        // With PAT and no MTRRs, recent kernels map the agent's window uncached, and kvm_amd obeys.
        cpuid.advertise(BASIC_EDX, MTRRS);
        for (extra, since, field, bit) in EXTRAS {
            if level >= since && extras.contains(&extra) {
                cpuid.advertise(field, 1 << bit);
            }
        }
        if level == Level::V3 {
            cpuid.add_avx();
            cpuid.identify_as_v3();
        }
        model.msrs.extend([
            (msr::MTRR_CAPABILITIES, VARIABLE_MTRRS),
            (msr::MTRR_DEFAULT_TYPE, MTRRS_ENABLED | WRITE_BACK),
            (msr::ARCH_CAPABILITIES, INTEL_FLAWS_FIXED),
            (msr::AMD_HARDWARE_CONFIGURATION, TSC_RATE_IS_FIXED),
        ]);
        model.devices.extend([
            device(DeviceKind::PciBridge, 0xcf8, 0),
            device(DeviceKind::RealTimeClock, 0x70, 0),
            device(DeviceKind::PowerButton, 0, 7),
            device(DeviceKind::PanicPort, 0x505, 0),
        ]);
        model
    }

    /// Has this many network cards and disks, on the PCI bus. Stock initramfs images have the driver
    /// for that. It is `None` if the bus has no room for them.
    pub fn with_virtio_on_pci(mut self, cards: u8, disks: u8) -> Option<Self> {
        self.devices.retain(|device| !device.kind.is_virtio());
        let cards = repeat_n(DeviceKind::NetworkCard, cards.into());
        let mut slots = pci::SLOTS;
        for kind in cards.chain(repeat_n(DeviceKind::Disk, disks.into())) {
            let slot = slots.next()?;
            self.devices.push(Device {
                kind,
                address: pci::WINDOW.start + u32::from(slot) * pci::BAR_SIZE,
                line: pci::FIRST_LINE + slot % 8,
                slot: Some(slot),
            });
        }
        Some(self)
    }
}

impl Cpuid {
    fn leaves_mut(&mut self, function: u32) -> impl Iterator<Item = &mut Leaf> {
        let leaves = self.0.iter_mut();
        leaves.filter(move |leaf| leaf.function == function)
    }

    fn advertise(&mut self, (function, register): Field, features: u32) {
        for leaf in self.leaves_mut(function) {
            leaf.registers[register] |= features;
        }
    }

    /// It offers plain XSAVE only. What the other forms store depends on more than the state.
    fn add_avx(&mut self) {
        self.advertise(BASIC_ECX, XSAVE | FMA_AVX_F16C);
        self.advertise(STRUCTURED_EBX, AVX2);
        for leaf in self.leaves_mut(0) {
            leaf.registers[0] = STATE_COMPONENTS;
        }
        let [without_avx, whole] = [xsave::UPPER, xsave::SIZE].map(|size| size as u32);
        self.0.extend([
            subleaf(
                STATE_COMPONENTS,
                0,
                [xcr0::ALL as u32, without_avx, whole, 0],
            ),
            subleaf(STATE_COMPONENTS, 1, [0; 4]),
            subleaf(
                STATE_COMPONENTS,
                2,
                [whole - without_avx, without_avx, 0, 0],
            ),
        ]);
    }

    /// Some programs, such as OpenBLAS, choose their code by the signature and not by features.
    fn identify_as_v3(&mut self) {
        const HASWELL: u32 = 0x0003_06c3;
        const ZEN_2: u32 = 0x0083_0f10;
        for function in [1, 0x8000_0001] {
            for leaf in self.leaves_mut(function) {
                leaf.registers[0] = match leaf.vendor {
                    Some(Vendor::Amd) => ZEN_2,
                    _ => HASWELL,
                };
            }
        }
        for leaf in self.leaves_mut(0x8000_0003) {
            leaf.registers = bytemuck::cast(*b"CPU (x86-64-v3)\0");
        }

        self.advertise(AMD_FEATURES_EBX, NO_BRANCH_TYPE_CONFUSION);
        for leaf in self.leaves_mut(0x8000_0000) {
            if leaf.vendor == Some(Vendor::Amd) {
                leaf.registers[0] = MORE_AMD_FEATURES;
            }
        }
        // glibc looks for the caches in AMD's form of leaf 4, once that is within range.
        let caches = self.0.iter().filter(|leaf| leaf.function == 4);
        let caches = caches.map(|&cache| Leaf {
            function: AMD_CACHES,
            ..cache
        });
        let more = leaf(MORE_AMD_FEATURES, [NO_RETURN_STACK_OVERFLOW, 0, 0, 0]);
        let for_amd = Vec::from_iter(caches.chain([more]).map(|leaf| Leaf {
            vendor: Some(Vendor::Amd),
            ..leaf
        }));
        self.0.extend(for_amd);
    }
}

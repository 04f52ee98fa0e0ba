//! What CPUID answers.

use serde::{Deserialize, Serialize};

use crate::cpu::bits::{cr4, xcr0};
use crate::cpu::{CpuState, Vendor, xsave};

const EXTENDED: u32 = 0x8000_0000;
/// The leaf that describes XSAVE's area.
pub(super) const STATE_COMPONENTS: u32 = 0xd;
/// In ECX of leaf 1.
pub(super) const XSAVE: u32 = 1 << 26;
const XSAVE_ENABLED: u32 = 1 << 27;
/// In EDX of leaf 0x80000001.
pub(super) const RDTSCP: u32 = 1 << 27;

/// A level of the x86-64 architecture.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
pub enum Level {
    /// Up to SSE4.2.
    #[default]
    #[serde(rename = "x86-64-v2")]
    #[strum(serialize = "x86-64-v2")]
    V2,
    /// With AVX2, FMA and BMI.
    #[serde(rename = "x86-64-v3")]
    #[strum(serialize = "x86-64-v3")]
    V3,
}

/// The leaves for both vendors, since a guest's CPU is of the vendor of the one that records it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpuid(pub(super) Vec<Leaf>);

/// One answer of CPUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leaf {
    /// The vendor whose CPUs have it, unless both have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
    pub function: u32,
    /// The subleaf, for the functions that have them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// EAX, EBX, ECX and EDX.
    pub registers: [u32; 4],
}

impl Cpuid {
    pub fn leaves(&self, vendor: Vendor) -> impl Iterator<Item = &Leaf> {
        let is_offered = move |leaf: &&Leaf| leaf.vendor.is_none_or(|only| only == vendor);
        self.0.iter().filter(is_offered)
    }

    /// Whether a leaf has this bit in this register.
    fn has(&self, function: u32, register: usize, bit: u32) -> bool {
        let has_bit =
            |leaf: &Leaf| leaf.function == function && leaf.registers[register] & bit != 0;
        self.0.iter().any(has_bit)
    }

    pub fn level(&self) -> Level {
        match self.has(1, 2, XSAVE) {
            true => Level::V3,
            false => Level::V2,
        }
    }

    pub fn has_rdtscp(&self) -> bool {
        self.has(EXTENDED + 1, 3, RDTSCP)
    }

    /// What CPUID returns. KVM answers from [`Cpuid::leaves`] by the same rules.
    pub fn answer(&self, vendor: Vendor, function: u32, index: u32, state: &CpuState) -> [u32; 4] {
        let find = |function| {
            let matches = |leaf: &&Leaf| {
                leaf.function == function && leaf.index.is_none_or(|only| only == index)
            };
            let leaf = self.leaves(vendor).find(matches);
            leaf.map_or([0; 4], |leaf| leaf.answer(state))
        };
        let [last_basic, ..] = find(0);
        let [last_extended, ..] = find(EXTENDED);
        let in_range = function <= last_basic || (EXTENDED..=last_extended).contains(&function);
        match vendor {
            Vendor::Intel if !in_range => find(last_basic),
            _ => find(function),
        }
    }
}

impl Leaf {
    /// Two fields tell what the kernel has enabled.
    fn answer(&self, state: &CpuState) -> [u32; 4] {
        let [eax, mut ebx, mut ecx, edx] = self.registers;
        match (self.function, self.index) {
            (1, _) if state.cr4 & cr4::OSXSAVE != 0 => ecx |= XSAVE_ENABLED,
            (STATE_COMPONENTS, Some(0)) if state.xcr0 & xcr0::AVX != 0 => ebx = xsave::SIZE as u32,
            _ => {}
        }
        [eax, ebx, ecx, edx]
    }
}

//! What CPUID answers.

use serde::{Deserialize, Serialize};

use crate::cpu::Vendor;

const EXTENDED: u32 = 0x8000_0000;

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

    /// What CPUID returns. KVM answers from [`Cpuid::leaves`] by the same rules.
    pub fn answer(&self, vendor: Vendor, function: u32, index: u32) -> [u32; 4] {
        let find = |function| {
            let matches = |leaf: &&Leaf| {
                leaf.function == function && leaf.index.is_none_or(|only| only == index)
            };
            let leaf = self.leaves(vendor).find(matches);
            leaf.map_or([0; 4], |leaf| leaf.registers)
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

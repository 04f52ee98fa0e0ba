//! Hosts whose cores are not all alike.
//!
//! Intel's hybrid CPUs have two kinds of core, which treat undefined flags differently. Where Linux
//! knows which is which, Reprise keeps to one kind. Under a hypervisor such as WSL2's it does not,
//! and a virtual CPU moves between the kinds unseen.

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The hybrid models of family 6, from Lakefield on, as Linux's `intel-family.h` has them.
const HYBRID_MODELS: [u32; 15] = [
    0x8a, 0x97, 0x9a, 0xb7, 0xba, 0xbf, 0xac, 0xaa, 0xc5, 0xc6, 0xb5, 0xbd, 0xcc, 0xe5, 0xd5,
];
/// Nova Lake's.
const HYBRID_FAMILY: u32 = 18;

/// What CPUID says of the host.
#[derive(Clone, Copy)]
struct Identity {
    is_intel: bool,
    signature: u32,
    says_hybrid: bool,
    is_virtual: bool,
}

impl Identity {
    fn of_host() -> Self {
        let vendor = __cpuid(0);
        let features = __cpuid(1);
        Self {
            is_intel: vendor.ebx.to_le_bytes() == *b"Genu",
            signature: features.eax,
            says_hybrid: vendor.eax >= 7 && __cpuid_count(7, 0).edx & 1 << 15 != 0,
            is_virtual: features.ecx & 1 << 31 != 0,
        }
    }

    /// A hypervisor may hide the bit that says so, and then only the model tells.
    fn may_be_hybrid(self) -> bool {
        let field = |shift: u32, bits: u32| self.signature >> shift & ((1 << bits) - 1);
        let family = field(8, 4) + field(20, 8);
        let model = field(16, 4) << 4 | field(4, 4);
        let is_hybrid_model =
            family == HYBRID_FAMILY || family == 6 && HYBRID_MODELS.contains(&model);
        self.is_intel && (self.says_hybrid || self.is_virtual && is_hybrid_model)
    }
}

/// On a CPU with two kinds of core, keeps this thread and those that it starts on one kind. It must
/// come before the host is measured.
pub fn keep_to_one_kind_of_core() {
    for cores in allowed_cores_by_kind() {
        if sched_setaffinity(None, &cores).is_ok() {
            return;
        }
    }
}

/// Whether this thread may run on cores of two kinds.
pub(super) fn are_mixed() -> bool {
    let kinds = allowed_cores_by_kind();
    let usable = kinds.iter().filter(|cores| cores.count() > 0).count();
    usable != 1 && Identity::of_host().may_be_hybrid()
}

/// The cores that this thread may use, for each kind that Linux knows of. The fast ones come first.
fn allowed_cores_by_kind() -> Vec<CpuSet> {
    let of_kind = |kind| {
        let list = fs::read_to_string(format!("/sys/devices/{kind}/cpus")).ok()?;
        let allowed = sched_getaffinity(None).ok()?;
        let mut chosen = CpuSet::new();
        cores(&list)
            .filter(|&core| core < CpuSet::MAX_CPU && allowed.is_set(core))
            .for_each(|core| chosen.set(core));
        Some(chosen)
    };
    ["cpu_core", "cpu_atom"]
        .into_iter()
        .filter_map(of_kind)
        .collect()
}

/// The members of a list such as `0-7,16`.
fn cores(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[test]
fn reads_a_list_of_cores() {
    assert_eq!(cores("0-2,16\n").collect::<Vec<_>>(), [0, 1, 2, 16]);
}

#[test]
fn a_hybrid_is_known_by_its_model_where_a_hypervisor_hides_its_bit() {
    let on_wsl2 = |signature| Identity {
        is_intel: true,
        signature,
        says_hybrid: false,
        is_virtual: true,
    };
    let alder_lake = on_wsl2(0x0009_06a3);
    let nova_lake = on_wsl2(0x0030_0f10);
    let sapphire_rapids = on_wsl2(0x0008_06f8);
    assert!(alder_lake.may_be_hybrid() && nova_lake.may_be_hybrid());
    assert!(!sapphire_rapids.may_be_hybrid());

    // Some chips of a hybrid model have only fast cores, and with no hypervisor they say so.
    let bare = |says_hybrid| Identity {
        says_hybrid,
        is_virtual: false,
        ..alder_lake
    };
    assert!(bare(true).may_be_hybrid() && !bare(false).may_be_hybrid());
}

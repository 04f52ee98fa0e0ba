//! The CPU that the guest is told it has: x86-64-v2 with SMEP, SMAP and FSGSBASE.
//!
//! It leaves out what cannot be recorded (RDRAND, RDSEED, RDTSCP, RDPID, TSX), what KVM keeps out
//! of sight (x2APIC, paravirtual pages, and the TSC deadline, whose MSR takes a fast path around
//! the filter), and XSAVE with everything that needs it.

/// The two vendors differ in ways that no CPUID bit hides, such as 32-bit SYSCALL and SYSENTER.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Vendor {
    #[default]
    Intel,
    Amd,
}

/// The narrowest of the hosts that we run on.
pub const PHYSICAL_ADDRESS_BITS: u32 = 39;

/// One answer of CPUID: EAX, EBX, ECX and EDX.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    pub function: u32,
    /// The subleaf, for the functions that have them.
    pub index: Option<u32>,
    pub registers: [u32; 4],
}

const MAX_BASIC: u32 = 7;
const MAX_EXTENDED: u32 = 0x8000_0008;

const fn bits(positions: &[u32]) -> u32 {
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

impl Vendor {
    pub fn leaves(self) -> Vec<Leaf> {
        let leaf = |function, registers| Leaf {
            function,
            index: None,
            registers,
        };
        let subleaf = |function, index, registers| Leaf {
            function,
            index: Some(index),
            registers,
        };
        // The signatures are those of a Westmere and an Opteron 6100, which had about these
        // features.
        let (name, signature) = match self {
            Self::Intel => (b"GenuineIntel", 0x0002_06c1),
            Self::Amd => (b"AuthenticAMD", 0x0010_0f91),
        };
        let [b, d, c]: [u32; 3] = bytemuck::cast(*name);
        let brand: [[u32; 4]; 3] =
            bytemuck::cast(*b"Reprise virtual CPU (x86-64-v2)\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
        let mut leaves = vec![
            leaf(0, [MAX_BASIC, b, c, d]),
            leaf(1, [signature, 0x0001_0800, BASIC_ECX, BASIC_EDX]),
            leaf(6, [ALWAYS_RUNNING_APIC_TIMER, 0, 0, 0]),
            subleaf(7, 0, [0, STRUCTURED_EBX, 0, 0]),
            leaf(0x8000_0000, [MAX_EXTENDED, b, c, d]),
            leaf(0x8000_0001, [signature, 0, LAHF_IN_LONG_MODE, EXTENDED_EDX]),
            leaf(0x8000_0002, brand[0]),
            leaf(0x8000_0003, brand[1]),
            leaf(0x8000_0004, brand[2]),
            leaf(0x8000_0007, [0, 0, 0, INVARIANT_TSC]),
            leaf(0x8000_0008, [48 << 8 | PHYSICAL_ADDRESS_BITS, 0, 0, 0]),
        ];
        // Caches of 32 kB, 1 MB and 16 MB, by which glibc tunes its copies.
        match self {
            Self::Intel => leaves.extend([
                leaf(2, [0xff01, 0, 0, 0]),
                subleaf(4, 0, [0x121, 0x01c0_003f, 63, 0]),
                subleaf(4, 1, [0x122, 0x01c0_003f, 63, 0]),
                subleaf(4, 2, [0x143, 0x03c0_003f, 1023, 0]),
                subleaf(4, 3, [0x163, 0x03c0_003f, 16383, 0]),
            ]),
            Self::Amd => leaves.extend([
                leaf(0x8000_0005, [0, 0, 0x2008_0140, 0x2008_0140]),
                leaf(0x8000_0006, [0, 0, 0x0400_8140, 0x0080_8140]),
            ]),
        }
        leaves
    }

    /// What CPUID returns. KVM answers from [`Vendor::leaves`] by the same rules.
    pub fn cpuid(self, function: u32, index: u32) -> [u32; 4] {
        let in_range = function <= MAX_BASIC || (0x8000_0000..=MAX_EXTENDED).contains(&function);
        let function = if self == Self::Intel && !in_range {
            MAX_BASIC
        } else {
            function
        };
        let mut leaves = self.leaves().into_iter();
        leaves
            .find(|leaf| leaf.function == function && leaf.index.is_none_or(|only| only == index))
            .map_or([0; 4], |leaf| leaf.registers)
    }
}

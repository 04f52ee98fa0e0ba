//! One experiment for each undefined result.

use reprise_pc::profile::flags::Quirk;

use super::native::{Registers, native};

pub(super) fn holds(quirk: Quirk) -> bool {
    // The destination is all ones, and the rest is zero.
    let start = Registers {
        a: u64::MAX,
        b: 0,
        c: 0,
        d: 0,
        flags: 0,
    };
    let result = |run: fn(Registers) -> Registers| run(start).a;
    let keeps_upper_half = |run| result(run) >> 32 != 0;
    match quirk {
        Quirk::ScanZeroExtends => !keeps_upper_half(native!("bsf eax, esi")),
        Quirk::IdleShiftKeeps => keeps_upper_half(native!("shl eax, cl")),
        Quirk::IdleRotateKeeps => keeps_upper_half(native!("rol eax, cl")),
        Quirk::IdleRotateCarryKeeps => keeps_upper_half(native!("rcl eax, cl")),
        Quirk::IdleDoubleKeeps => keeps_upper_half(native!("shld eax, esi, cl")),
        Quirk::DoubleRepeatsSource => result(native!("shld ax, si, 24")) as u16 == 0,
        // No assembler will write BSWAP AX.
        Quirk::SwapWidens => result(native!(".byte 0x66; bswap eax")) as u16 != 0,
        Quirk::FailedExchangeExtends => {
            !keeps_upper_half(native!("xchg rax, rdx; cmpxchg edx, esi; mov rax, rdx"))
        }
        Quirk::ExchangeExtendsAccumulator => {
            !keeps_upper_half(native!("mov edx, eax; cmpxchg edx, esi"))
        }
    }
}

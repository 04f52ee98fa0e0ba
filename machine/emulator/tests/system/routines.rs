//! The code that the steps run. Each routine ends in UD2, and has the same bytes in 32-bit code.

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, VecAssembler, dynasm};

#[derive(Clone, Copy, Debug)]
pub enum Routine {
    Load,
    Store,
    Update,
    /// Two accesses that share one look at the TLB.
    Neighbours,
    Copy,
    Call,
    /// So that no return to the dispatcher comes between the two.
    StoreAndCall,
    FlushPage,
    SetCr3,
    SetCr4,
}

use Routine::*;

impl Routine {
    const ALL: [Self; 10] = [
        Load,
        Store,
        Update,
        Neighbours,
        Copy,
        Call,
        StoreAndCall,
        FlushPage,
        SetCr3,
        SetCr4,
    ];

    pub fn offset(self) -> u64 {
        32 * self as u64
    }
}

pub fn assemble() -> Vec<u8> {
    let mut a = VecAssembler::<X64Relocation>::new(0);
    for routine in Routine::ALL {
        a.align(32, 0xcc);
        match routine {
            Load => dynasm!(a; add eax, [rsi]),
            Store => dynasm!(a; mov [rdi], edx),
            Update => dynasm!(a; add [rdi], edx),
            Neighbours => dynasm!(a; add eax, [rdi + 8]; mov [rdi], edx),
            Copy => dynasm!(a; mov ecx, 4; rep movsb),
            Call => dynasm!(a; call rbx),
            StoreAndCall => dynasm!(a; mov [rdi], edx; call rbx),
            FlushPage => dynasm!(a; invlpg [rdx]),
            SetCr3 => dynasm!(a; mov cr3, rdx),
            SetCr4 => dynasm!(a; mov cr4, rdx),
        }
        dynasm!(a; ud2);
    }
    a.finalize().unwrap()
}

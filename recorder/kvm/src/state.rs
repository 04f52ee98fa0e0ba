//! Between the machine's [`CpuState`] and KVM's structures.

use std::io;

use kvm_bindings::{
    Msrs, kvm_debugregs, kvm_dtable, kvm_msr_entry, kvm_regs, kvm_segment, kvm_sregs, kvm_xcrs,
};
use kvm_ioctls::VcpuFd;
use reprise_pc::cpu::bits::xcr0;
use reprise_pc::cpu::{CpuState, Fpu, Registers, Segment, Table, xsave};

use crate::error::{KvmError, to};

/// In the XSAVE area, in 32-bit words.
const MXCSR_MASK: usize = 7;

fn gprs(r: &mut kvm_regs) -> [&mut u64; 16] {
    let kvm_regs {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = r;
    [
        rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
    ]
}

pub(crate) fn registers(mut regs: kvm_regs) -> Registers {
    Registers {
        rip: regs.rip,
        rflags: regs.rflags,
        gpr: gprs(&mut regs).map(|register| *register),
    }
}

pub(crate) fn set_registers(vcpu: &mut VcpuFd, registers: &Registers) -> Result<(), KvmError> {
    let mut regs = kvm_regs {
        rip: registers.rip,
        rflags: registers.rflags,
        ..Default::default()
    };
    gprs(&mut regs)
        .into_iter()
        .zip(registers.gpr)
        .for_each(|(register, value)| *register = value);
    vcpu.sync_regs_mut().regs = regs;
    vcpu.set_regs(&regs).map_err(to("set the registers"))
}

fn from_segment(s: kvm_segment) -> Segment {
    let fields = [
        (s.type_, 0),
        (s.s, 4),
        (s.dpl, 5),
        (s.present, 7),
        (s.avl, 12),
        (s.l, 13),
        (s.db, 14),
        (s.g, 15),
    ];
    let attributes = if s.unusable != 0 {
        0
    } else {
        fields
            .iter()
            .map(|&(field, shift)| u16::from(field) << shift)
            .sum()
    };
    Segment {
        base: s.base,
        limit: s.limit,
        selector: s.selector,
        attributes,
    }
}

fn to_segment(segment: Segment) -> kvm_segment {
    let bit = |shift: u16| (segment.attributes >> shift & 1) as u8;
    kvm_segment {
        base: segment.base,
        limit: segment.limit,
        selector: segment.selector,
        type_: segment.attributes as u8 & 15,
        s: bit(4),
        dpl: segment.dpl(),
        present: bit(7),
        avl: bit(12),
        l: bit(13),
        db: bit(14),
        g: bit(15),
        unusable: 1 - bit(7),
        padding: 0,
    }
}

fn msrs(state: &mut CpuState) -> Msrs {
    let entry = |index| kvm_msr_entry {
        index,
        data: state.msr(index).map_or(0, |value| *value),
        reserved: 0,
    };
    Msrs::from_entries(&CpuState::MSRS.map(entry)).expect("there are few MSRs")
}

/// KVM reports how many MSRs it took before it met one that it would not.
fn all_msrs(count: usize) -> io::Result<()> {
    CpuState::MSRS.get(count).map_or(Ok(()), |index| {
        Err(io::Error::other(format!("MSR {index:#x} was refused")))
    })
}

pub(crate) fn get(vcpu: &VcpuFd) -> Result<CpuState, KvmError> {
    let Registers { gpr, rip, rflags } = registers(vcpu.sync_regs().regs);
    let s = vcpu.get_sregs().map_err(to("read the system registers"))?;
    let debug = vcpu
        .get_debug_regs()
        .map_err(to("read the debug registers"))?;
    // KVM_GET_FPU would leave out MXCSR.
    let area = vcpu.get_xsave().map_err(to("read the vector registers"))?;
    let fpu = xsave::read(bytemuck::bytes_of(&area.region));
    // A host without XSAVE leaves it zero.
    let [extended, ..] = vcpu.get_xcrs().map_err(to("read XCR0"))?.xcrs;
    let table = |table: kvm_dtable| Table {
        base: table.base,
        limit: table.limit,
    };
    let mut state = CpuState {
        gpr,
        rip,
        rflags,
        segments: [s.es, s.cs, s.ss, s.ds, s.fs, s.gs].map(from_segment),
        ldt: from_segment(s.ldt),
        tr: from_segment(s.tr),
        gdt: table(s.gdt),
        idt: table(s.idt),
        cr0: s.cr0,
        cr2: s.cr2,
        cr3: s.cr3,
        cr4: s.cr4,
        cr8: s.cr8,
        xcr0: extended.value | xcr0::X87,
        dr: debug.db,
        dr6: debug.dr6,
        dr7: debug.dr7,
        fpu: Fpu {
            mxcsr_mask: 0,
            ..fpu
        },
        ..bytemuck::Zeroable::zeroed()
    };
    let mut msrs = msrs(&mut state);
    vcpu.get_msrs(&mut msrs)
        .map_err(io::Error::from)
        .and_then(all_msrs)
        .map_err(to("read the MSRs"))?;
    for entry in msrs.as_slice() {
        *state.msr(entry.index).expect("it is one of the state's") = entry.data;
    }
    Ok(state)
}

pub(crate) fn set(vcpu: &mut VcpuFd, mut state: CpuState) -> Result<(), KvmError> {
    let [es, cs, ss, ds, fs, gs] = state.segments.map(to_segment);
    let table = |table: Table| kvm_dtable {
        base: table.base,
        limit: table.limit,
        padding: [0; 3],
    };
    let CpuState {
        cr0,
        cr2,
        cr3,
        cr4,
        cr8,
        efer,
        dr: db,
        dr6,
        dr7,
        ..
    } = state;
    let ldt = to_segment(state.ldt);
    let tr = to_segment(state.tr);
    let gdt = table(state.gdt);
    let idt = table(state.idt);
    let current = vcpu.get_sregs().map_err(to("read the system registers"))?;
    let sregs = kvm_sregs {
        es,
        cs,
        ss,
        ds,
        fs,
        gs,
        ldt,
        tr,
        gdt,
        idt,
        cr0,
        cr2,
        cr3,
        cr4,
        cr8,
        efer,
        ..current
    };
    vcpu.set_sregs(&sregs)
        .map_err(to("set the system registers"))?;
    vcpu.get_kvm_run().cr8 = cr8;
    vcpu.set_msrs(&msrs(&mut state))
        .map_err(io::Error::from)
        .and_then(all_msrs)
        .map_err(to("set the MSRs"))?;
    vcpu.set_debug_regs(&kvm_debugregs {
        db,
        dr6,
        dr7,
        ..Default::default()
    })
    .map_err(to("set the debug registers"))?;

    if state.xcr0 > xcr0::X87 {
        let mut extended = kvm_xcrs {
            nr_xcrs: 1,
            ..Default::default()
        };
        extended.xcrs[0].value = state.xcr0;
        vcpu.set_xcrs(&extended).map_err(to("set XCR0"))?;
    }

    let mut area = vcpu.get_xsave().map_err(to("read the vector registers"))?;
    let fpu = Fpu {
        mxcsr_mask: area.region[MXCSR_MASK],
        ..state.fpu
    };
    let components = xcr0::X87 | xcr0::SSE | state.xcr0 & xcr0::AVX;
    xsave::write(bytemuck::bytes_of_mut(&mut area.region), &fpu, components);
    // SAFETY: the area outgrows its 4096 bytes only for a process that asks for AMX, and we do not.
    unsafe { vcpu.set_xsave(&area) }.map_err(to("set the vector registers"))?;
    set_registers(vcpu, &state.registers())
}

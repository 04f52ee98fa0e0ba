//! XSAVE and XRSTOR, in their standard form.

use iced_x86::Mnemonic as M;
use reprise_pc::cpu::bits::xcr0;
use reprise_pc::cpu::xsave::{self, HEADER, Part};
use reprise_pc::cpu::{CpuState, Fpu};
use reprise_pc::profile::float::InUse;

use super::registers::require_current_task;
use super::state::{check_mxcsr, load_x87, saved_image};
use crate::hooks::Selection;
use crate::interpreter::memory::Pointer;
use crate::interpreter::{Handler, Step};
use crate::mmu::Access;
use crate::trap::{Outcome, Trap};

/// In the header's second word.
const COMPACTED: u64 = 1 << 63;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Xsave | M::Xsave64 => save,
        M::Xrstor | M::Xrstor64 => restore,
        _ => return None,
    })
}

/// Returns the area's address and the components that are requested.
fn begin(step: &Step) -> Outcome<(Pointer, u64)> {
    step.require_xsave()?;
    require_current_task(&step.core.state)?;
    let at = step.pointer(0);
    step.require_alignment(at, 64)?;
    Ok((at, step.edx_eax() & step.core.state.xcr0 & xcr0::ALL))
}

/// The components that differ from their initial values.
fn changed_components(state: &CpuState) -> u64 {
    let fpu = &state.fpu;
    let initial = Fpu::default();
    let count = xsave::vector_count(state.bitness());
    let only_x87 = Fpu {
        mxcsr: initial.mxcsr,
        xmm: initial.xmm,
        upper: initial.upper,
        ..*fpu
    };
    let is_used = |registers: &[u128]| registers[..count].iter().any(|&it| it != 0);
    let changes = [
        (xcr0::X87, only_x87 != initial),
        (xcr0::SSE, is_used(&fpu.xmm) || fpu.mxcsr != initial.mxcsr),
        (xcr0::AVX, is_used(&fpu.upper)),
    ];
    let changed = changes.into_iter().filter(|&(_, is_changed)| is_changed);
    changed.map(|(component, _)| component).sum()
}

fn save(step: &mut Step) -> Outcome {
    let (at, requested) = begin(step)?;
    let bitness = step.core.state.bitness();
    let parts = || xsave::parts(requested, requested, bitness);
    let header = at.plus(HEADER as u64);
    let untouched = step.load(header, 8)? & !requested;
    for Part { in_area, in_fpu } in parts() {
        step.locate(at.plus(in_area as u64), in_fpu.len(), Access::Write)?;
    }
    step.locate(header, 8, Access::Write)?;

    let image = saved_image(step, at)?;
    for Part { in_area, in_fpu } in parts() {
        step.write_bytes(at.plus(in_area as u64), &bytemuck::bytes_of(&image)[in_fpu])?;
    }
    let in_use = match step.profile.float.in_use {
        InUse::Always | InUse::Unknown => xcr0::ALL,
        InUse::WhenChanged => changed_components(&step.core.state),
    };
    step.selection = Selection::of_components(requested, requested);
    step.store(header, 8, untouched | in_use & requested)
}

fn restore(step: &mut Step) -> Outcome {
    let (at, requested) = begin(step)?;
    let mut header = [0u64; xsave::HEADER_READ / 8];
    step.read_bytes(at.plus(HEADER as u64), bytemuck::bytes_of_mut(&mut header))?;
    let [present, form, reserved] = header;
    if form & COMPACTED != 0 && step.on_hardware {
        return Err(Trap::OutsideModel);
    }
    if present & !step.core.state.xcr0 | form | reserved != 0 {
        return Err(Trap::Protection(0));
    }

    // A component that is requested, and that the area lacks, gets its initial value.
    let bitness = step.core.state.bitness();
    let mut image = step.core.state.fpu;
    let bytes = bytemuck::bytes_of_mut(&mut image);
    for Part { in_fpu, .. } in xsave::parts(requested, requested, bitness) {
        bytes[in_fpu.clone()].copy_from_slice(&bytemuck::bytes_of(&Fpu::default())[in_fpu]);
    }
    for Part { in_area, in_fpu } in xsave::parts(requested, present, bitness) {
        step.read_bytes(at.plus(in_area as u64), &mut bytes[in_fpu])?;
    }
    check_mxcsr(&step.profile.float, image.mxcsr)?;

    let fpu = &mut step.core.state.fpu;
    fpu.mxcsr = image.mxcsr;
    fpu.xmm = image.xmm;
    fpu.upper = image.upper;
    if requested & xcr0::X87 != 0 {
        load_x87(step, &image);
    }
    step.selection = Selection::of_components(requested, present);
    Ok(())
}

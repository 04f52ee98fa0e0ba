//! Checking that the guest's state suits translated code, before that is entered.
//!
//! A translation assumes a [`Mode`], flat segments and no debugging, so [`mode`] refuses any other
//! state. Rarer conditions, such as whether SSE may run, are worked out by [`refresh`] and left in
//! the context as flags that translated code tests. Only the interpreter can change what these
//! depend on, so they hold until the block leaves.

use reprise_pc::cpu::bits::{cr0, cr4, efer, rflags, seg};
use reprise_pc::cpu::{Probe, Segment, Word};
use reprise_pc::model::Level;
use reprise_pc::{PhysAddr, Ram};

use super::Context;
use super::context::Vectors;
use crate::core::Core;
use crate::mmu::Mode;
use crate::{host, interpreter};

fn spans_all(segment: &Segment) -> bool {
    let kind = Segment::PRESENT | Segment::CODE | Segment::DOWN_CONFORMING | Segment::READ_WRITE;
    segment.attributes & kind == Segment::PRESENT | Segment::READ_WRITE && segment.limit == u32::MAX
}

/// The mode to translate in, unless the CPU is in a state that only the interpreter handles.
#[inline]
pub(super) fn mode(core: &Core) -> Option<Mode> {
    let state = &core.state;
    let flat = || {
        let [es, cs, ss, ds, ..] = &state.segments;
        cs.limit == u32::MAX
            && ss.has(Segment::BIG)
            && cs.base == 0
            && [es, ss, ds].iter().all(|s| s.base == 0 && spans_all(s))
    };
    let usual = match (state.cpl(), state.bitness()) {
        (0 | 3, 64) => true,
        (3, 32) => flat(),
        _ => false,
    };
    (usual && !core.shadow && !interpreter::needs_debug_checks(core)).then(|| Mode::of(state))
}

/// Updates what translated code knows of the state that only the interpreter changes.
#[inline]
pub(super) fn refresh(context: &mut Context, gates: [bool; 2]) {
    const ALL_MASKED: u32 = 0x1f80;
    let state = &context.core.state;
    let runs_vectors = state.cr0 & (cr0::EM | cr0::TS) == 0
        && state.cr4 & cr4::OSFXSR != 0
        && state.fpu.mxcsr & (0xffff_0000 | ALL_MASKED) == ALL_MASKED;
    context.vectors_allowed = match runs_vectors {
        true if state.has_avx() && host::level() == Level::V3 => Vectors::Avx,
        true => Vectors::Sse,
        false => Vectors::None,
    };
    let cleared = rflags::ARITHMETIC | rflags::AC;
    let usual = state.efer & efer::SCE != 0 && state.sfmask & (cleared | rflags::FIXED) == cleared;
    context.gates_open = gates.map(|unobserved| unobserved && usual);
    let selectors = (state.star >> 32) + 1;
    if std::mem::replace(&mut context.gate_selectors, selectors) != selectors {
        let kernel = (state.star >> 32) as u16 & !3;
        let user = (state.star >> 48) as u16 | 3;
        let flat = |code, stack: u16| {
            [
                Segment::flat(code, Segment::FLAT_CODE_64),
                Segment::flat(stack.wrapping_add(8), Segment::FLAT_DATA),
            ]
        };
        context.gate_segments = [flat(kernel, kernel), flat(user.wrapping_add(16), user)];
    }
    context.segment_poison = [seg::FS, seg::GS].map(|index| {
        if spans_all(&state.segments[index]) {
            0
        } else {
            1 << 63
        }
    });
}

/// Words that the machine lacks are left out: the dispatcher checks the whole probe again.
pub(super) fn arm_probe(context: &mut Context, ram: &Ram, probe: &Probe) {
    let fpu = context.core.state.fpu.words();
    let in_host = |address| Some(ram.slice(PhysAddr(address), 8).ok()?.as_ptr() as u64);
    let mut words = probe
        .words
        .iter()
        .take(Probe::MAX_WORDS)
        .filter_map(|&(word, value)| {
            let place = match word {
                Word::Ram(address) => in_host(address)?,
                Word::Fpu(index) => std::ptr::from_ref(fpu.get(usize::from(index))?) as u64,
            };
            Some([place, value])
        });
    context
        .probe_words
        .fill_with(|| words.next().unwrap_or_default());
    context.probe_gpr = probe.gpr;
    let in_ram = probe.words.iter().find_map(|&(word, value)| match word {
        Word::Ram(address) => Some([in_host(address)?, value]),
        Word::Fpu(_) => None,
    });
    context.probe_first = in_ram.unwrap_or([context.probe_gpr.as_ptr() as u64, probe.gpr[0]]);
}

//! Describing a stop that no count can name, so that the replayer can find it again.
//!
//! KVM cannot count instructions. Where a guest is kicked out of a loop, the recorder logs a
//! *landmark*: the registers and digests of the whole state. The replayer runs until it is in that
//! state. Checking the digests at every iteration of the loop would be far too slow, and the
//! registers alone may not tell iterations apart: interpreters and unoptimised code keep their
//! counters in memory.
//!
//! So the emulator makes a dry run of up to 4,096 instructions from the stop. Each time that the
//! registers repeat, it notes which words have changed. The eight words that differ most often
//! become the landmark's *witnesses*, which translated code can compare cheaply. The dry run is
//! then undone.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions};
use reprise_emulator::{DryRun, Emulator};
use reprise_pc::cpu::bits::gpr;
use reprise_pc::cpu::{CpuState, Word, paging};
use reprise_pc::{Ram, VirtAddr};

const MAX_STEPS: usize = 4096;
const MAX_LAPS: usize = 8;
const WITNESSES: usize = 8;
/// The widest store that hardware makes all at once or not at all.
const ATOMIC_STORE: usize = 16;

/// The witnesses for a stop in `state`, or `None` if the stop must not be a landmark.
pub(crate) fn witnesses(
    dry_runner: &mut Emulator,
    ram: &mut Ram,
    state: &CpuState,
) -> Option<Vec<(Word, u64)>> {
    if is_spent_repeat(ram, state) {
        return None;
    }
    let mut run = DryRun::new(dry_runner, ram, state);
    // A kick can follow a nested page fault halfway through a store. And whether the shim's alarm
    // is reached depends on a threshold that the replayer does not know yet.
    if !run.step()
        || !matches!(run.stores(), [] | [_])
        || run.stores().iter().any(|(_, old)| old.len() > ATOMIC_STORE)
    {
        return None;
    }

    let mut laps = Vec::new();
    for _ in 1..MAX_STEPS {
        if (run.state().rip, run.state().gpr) == (state.rip, state.gpr) {
            laps.push(touched_words(&run));
        }
        if laps.len() == MAX_LAPS || !run.step() {
            break;
        }
    }
    laps.push(touched_words(&run));
    drop(run);

    // The best witnesses are those that tell the stop from the most laps.
    let mut scores = BTreeMap::new();
    for (word, later) in laps.into_iter().flatten() {
        if let Some(now) = state.word(word, ram).filter(|&now| now != later) {
            *scores.entry((word, now)).or_insert(0) += 1;
        }
    }
    let mut ranked: Vec<_> = scores.into_iter().collect();
    ranked.sort_by_key(|&(_, score)| std::cmp::Reverse(score));
    Some(
        ranked
            .into_iter()
            .take(WITNESSES)
            .map(|(witness, _)| witness)
            .collect(),
    )
}

/// The x87 and vector registers and each word stored to so far, with their values.
fn touched_words(run: &DryRun) -> BTreeMap<Word, u64> {
    // Each x87 register has a word of mantissa and one of exponent and padding, which KVM may not
    // keep.
    let registers = (4..20).step_by(2).chain(20..84).map(Word::Fpu);
    let stored = run
        .stores()
        .iter()
        .flat_map(|(at, old)| (at.0 & !7..at.0 + old.len() as u64).step_by(8))
        .map(Word::Ram);
    registers
        .chain(stored)
        .filter_map(|word| Some((word, run.state().word(word, run.ram())?)))
        .collect()
}

/// A software CPU can stop after a REP's last iteration but before its end. The emulator cannot.
fn is_spent_repeat(ram: &Ram, state: &CpuState) -> bool {
    let mut bytes = [0; 15];
    let length = paging::peek(ram, state.cr3, VirtAddr(state.rip), &mut bytes);
    let insn = Decoder::new(state.bitness(), &bytes[..length], DecoderOptions::NONE).decode();
    insn.is_string_instruction()
        && (insn.has_rep_prefix() || insn.has_repne_prefix())
        && state.gpr[gpr::RCX] as u32 == 0
}

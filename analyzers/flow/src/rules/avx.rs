//! AVX. An instruction that SSE has too gets [SSE's rule](super::vector) for each half.

use iced_x86::{CpuidFeature, Mnemonic, OpKind};
use reprise_pc::cpu::xsave;
use reprise_replayer::vex;

use super::lane::{Lane, bits, lanes};
use super::op::*;
use super::{RuleBuilder, register, writes};
use crate::backward::{How, Touch};
use crate::row::WIDTH;

/// One half of an instruction, as the operands that SSE would have.
#[derive(Clone, Copy)]
pub struct Half {
    pub index: usize,
    pub first_source: u32,
    pub sources: [Field; 2],
    pub target: Field,
}

impl RuleBuilder<'_> {
    pub fn avx(&mut self) -> bool {
        use Mnemonic::*;
        match self.insn.mnemonic() {
            Vzeroupper => self.zero_registers(WIDTH),
            Vzeroall => self.zero_registers(0),
            Vmaskmovps | Vpmaskmovd => self.move_chosen(4),
            Vmaskmovpd | Vpmaskmovq => self.move_chosen(8),
            Vpsllvd | Vpsllvq | Vpsrlvd | Vpsrlvq | Vpsravd => self.by_lanes(1),
            _ if self.is_packed_fma() => self.by_lanes(0),
            _ if self.insn.is_vsib() => self.gather_chosen(),
            _ => match self.across_halves() {
                Some(row) => self.route(self.target(0), row),
                None if self.sets_vector() => return self.by_halves(),
                None => return self.sse(),
            },
        }
        true
    }

    fn sets_vector(&self) -> bool {
        self.insn.op0_register().is_vector_register() && writes(self.info.op0_access())
    }

    /// AVX's writes to an XMM register also do this.
    pub fn clear_upper_half(&mut self) {
        let target = self.insn.op0_register();
        if vex::is_vex(&self.insn) && target.is_xmm() && self.sets_vector() {
            self.emit(Op::Clear(register(target.full_register()).above(WIDTH)));
        }
    }

    fn zero_registers(&mut self, kept: usize) {
        for number in 0..xsave::vector_count(self.bitness) {
            self.emit(Op::Clear(VECTORS.element(VECTOR, number).above(kept)));
        }
    }

    fn is_packed_fma(&self) -> bool {
        self.insn.cpuid_features() == [CpuidFeature::FMA] && self.insn.memory_size().is_packed()
    }

    /// Each lane comes from the same lane of the operands from `first` to the third.
    fn by_lanes(&mut self, first: u32) {
        let size = self.insn.memory_size().element_size();
        let to = self.target(0);
        for index in 0..to.size() / size {
            let sources = (first..3).map(|operand| self.source(operand).element(size, index));
            self.gather(SUM, Vec::from_iter(sources));
            self.emit(Op::Fill(to.element(size, index), SUM));
        }
    }

    fn by_halves(&mut self) -> bool {
        let to = self.target(0);
        let halves = vex::halves(&self.insn);
        let has_sse_form = vex::base_mnemonic(self.insn.code()) != self.insn.mnemonic();
        let is_by_halves = has_sse_form || self.insn.mnemonic() == Mnemonic::Vpblendd;
        // A conversion that narrows joins its halves.
        if !is_by_halves || to.size() != halves * WIDTH {
            return false;
        }
        let first_source = vex::first_source(&self.insn);
        let [first, second] = [0, 1].map(|operand| self.source(first_source + operand));
        let mask = (self.insn.op3_kind() == OpKind::Register && self.insn.op_count() == 4)
            .then(|| self.source(3));
        let is_overwritten = second.start == to.start || mask == Some(to);
        let result = if is_overwritten { STAGED } else { to }.low(to.size());
        for index in 0..halves {
            let second = match second.size() {
                VECTOR => second.element(WIDTH, index),
                // It is a count, which both halves use, unless the instruction widens it.
                _ if halves == 1 || first_source == 1 => second,
                _ => second.element(self.insn.memory_size().size() / 2, index),
            };
            let half = Half {
                index,
                first_source,
                sources: [first.element(WIDTH, index), second],
                target: result.element(WIDTH, index),
            };
            self.half = Some(half);
            let has_rule = self.sse();
            self.half = None;
            if !has_rule && halves == 1 {
                return false;
            } else if !has_rule {
                let sources = half.sources.into_iter().skip(1 - first_source as usize);
                self.gather(SUM, sources.chain(mask.map(|it| it.element(WIDTH, index))));
                self.emit(Op::Fill(half.target, SUM));
            }
        }
        self.emit(Op::Copy(to, result));
        true
    }

    fn across_halves(&self) -> Option<Vec<Lane>> {
        use Mnemonic::*;
        let row = |operand| lanes(self.source(operand));
        let element =
            |row: &[Lane], size: usize, index: usize| bits(row, (8 * size * index) as i64, size);
        let broadcast = |size| {
            element(&row(1), size, 0)
                .into_iter()
                .cycle()
                .take(VECTOR)
                .collect()
        };
        let choice = usize::from(self.insn.immediate8());
        Some(match self.insn.mnemonic() {
            Vpbroadcastb => broadcast(1),
            Vpbroadcastw => broadcast(2),
            Vpbroadcastd | Vbroadcastss => broadcast(4),
            Vpbroadcastq | Vbroadcastsd => broadcast(8),
            Vbroadcasti128 | Vbroadcastf128 => broadcast(WIDTH),
            Vextracti128 | Vextractf128 => element(&row(1), WIDTH, choice & 1),
            Vinserti128 | Vinsertf128 => {
                let mut result = row(1);
                result[WIDTH * (choice & 1)..][..WIDTH].clone_from_slice(&row(2));
                result
            }
            // A half that is to be zero is chosen from beyond the sources.
            Vperm2i128 | Vperm2f128 => [choice, choice >> 4]
                .map(|choice| element(&[row(1), row(2)].concat(), WIDTH, choice & 0b1011))
                .concat(),
            Vpermq | Vpermpd => (0..4)
                .flat_map(|index| element(&row(1), 8, choice >> (2 * index) & 3))
                .collect(),
            Vpermd | Vpermps => {
                let values = self.values?;
                let pick = |index: usize| {
                    let chooser = self.source(1).part(4 * index, 1);
                    let chosen = values.number(Touch::Read, chooser) as usize & 7;
                    let chooser = lanes(chooser);
                    let bytes = element(&row(2), 4, chosen).into_iter();
                    bytes.map(move |byte| Lane::mixed(How::Adjusted, [&byte, &chooser[0]]))
                };
                (0..8).flat_map(pick).collect()
            }
            _ => return None,
        })
    }

    /// The lanes of `whole` that the step chose, each with its place in `moved`.
    fn chosen(&self, whole: Field, size: usize, moved: Field) -> Vec<(Field, Field)> {
        let lanes = self.selection.lanes();
        let lanes = lanes.filter(|lane| size * lane < whole.size()).enumerate();
        let places = |(index, lane)| (whole.element(size, lane), moved.element(size, index));
        lanes.map(places).collect()
    }

    /// Like a branch, the mask is not followed.
    fn move_chosen(&mut self, size: usize) {
        if self.insn.op0_kind() == OpKind::Memory {
            for (lane, stored) in self.chosen(self.source(2), size, STORED) {
                self.emit(Op::Copy(stored, lane));
            }
        } else {
            self.emit(Op::Clear(self.target(0)));
            self.load_chosen(self.target(0), size);
        }
    }

    fn load_chosen(&mut self, to: Field, size: usize) {
        for (lane, loaded) in self.chosen(to, size, LOADED) {
            self.emit(Op::Copy(lane, loaded));
        }
    }

    fn gather_chosen(&mut self) {
        let size = self.insn.memory_size().size();
        let index_size = if self.insn.is_vsib64() { 8 } else { 4 };
        let to = self.target(0);
        let filled = to.low(size * self.insn.memory_index().size() / index_size);
        self.load_chosen(filled, size);
        self.emit(Op::Clear(to.above(filled.size())));
        self.emit(Op::Clear(register(
            self.insn.op2_register().full_register(),
        )));
    }
}

//! Straight-line code that takes its registers from memory, does anything at all, and stores them.

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderOptions, Encoder, FlowControl, Instruction,
    InstructionInfoFactory, MemoryOperand, Mnemonic, OpAccess, OpKind, Register,
};
use reprise_pc::cpu::bits::xcr0;
use reprise_pc::cpu::xsave;

/// RBP points to it, and RSP to its last quarter.
pub const DATA: i64 = 1280;
/// The part that instructions use. The registers are left after it.
pub const INPUT: i64 = 256;
/// Where a burst saves the x87's and the vector registers. It is aligned.
pub const SAVE_AREA: i64 = DATA;
/// Where constants pass through on their way to a vector register.
const SCRATCH: i64 = DATA - 256;

pub struct Generator {
    pub rng: Rng,
    bitness: u32,
    /// For the x87 and for MMX, which do not mix: some forms of each mnemonic.
    catalogs: [Vec<Vec<Instruction>>; 2],
    /// Masked moves and gathers, with any address.
    masked: Vec<Instruction>,
}

fn at(offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RBP, offset)
}

/// Its mask is not followed, so it must be given a constant one.
fn is_masked(insn: &Instruction) -> bool {
    use Mnemonic::*;
    insn.is_vsib()
        || matches!(
            insn.mnemonic(),
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq
        )
}

/// What is left out depends on registers that keep no labels, or needs its operands prepared.
fn is_usable(insn: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
    use Mnemonic::*;
    let unlabelled = matches!(
        insn.mnemonic(),
        Fldcw
            | Fldenv
            | Frstor
            | Fnsave
            | Fnstenv
            | Fnstsw
            | Fxsave
            | Fxsave64
            | Fxrstor
            | Fxrstor64
            | Xsave
            | Xsave64
            | Xrstor
            | Xrstor64
            | Xgetbv
            | Vldmxcsr
            | Vstmxcsr
            | Ldmxcsr
            | Stmxcsr
            | Popf
            | Popfd
            | Popfq
            | Cpuid
            | Wrfsbase
            | Wrgsbase
            | Std
            | Rdtsc
            | Lar
            | Lsl
            | Verr
            | Verw
    );
    let strays = insn.is_string_instruction()
        || matches!(
            insn.mnemonic(),
            Enter | Leave | Xlatb | Maskmovq | Maskmovdqu | Vmaskmovdqu | Pusha | Pushad
        )
        || is_masked(insn)
        || matches!(insn.mnemonic(), Bt | Bts | Btr | Btc) && insn.op0_kind() == OpKind::Memory
        || insn.is_stack_instruction() && insn.op0_register().full_register() == Register::RSP;
    let keeps_frame = factory.info(insn).used_registers().iter().all(|used| {
        match used.register().full_register() {
            Register::RSP => insn.is_stack_instruction() || used.access() == OpAccess::Read,
            Register::RBP => used.access() == OpAccess::Read,
            other => !other.is_segment_register() || used.access() == OpAccess::Read,
        }
    });
    insn.flow_control() == FlowControl::Next
        && !insn.is_privileged()
        && !unlabelled
        && !strays
        && keeps_frame
}

impl Generator {
    /// `runs` says whether the CPU has an instruction.
    pub fn new(seed: u64, bitness: u32, mut runs: impl FnMut(&[u8]) -> bool) -> Self {
        let mut generator = Self {
            rng: Rng::with_seed(seed),
            bitness,
            catalogs: Default::default(),
            masked: Vec::new(),
        };
        let mut forms = BTreeMap::<Code, Vec<Instruction>>::new();
        let mut factory = InstructionInfoFactory::new();
        for round in 0..400_000 {
            let rng = &mut generator.rng;
            let prefix = rng
                .choice([&[][..], &[], &[0x66], &[0x66], &[0xf2], &[0xf3]])
                .unwrap();
            let rex = (bitness == 64 && rng.bool()).then(|| 0x40 + rng.u8(..16));
            let escape = rng
                .choice([&[][..], &[], &[0x0f], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]])
                .unwrap();
            // VEX has three opcode maps. Many instructions need its register field to be all ones.
            let unused = rng.choice([0, 0x78]).unwrap();
            let vex = [0xc4, rng.u8(..) & 0xe0 | rng.u8(1..4), rng.u8(..) | unused];
            let start = match round % 2 {
                0 => [prefix, rex.as_slice(), escape].concat(),
                _ => vex.into(),
            };
            let bytes = [start, rng.u128(..).to_le_bytes().into()].concat();
            let mut insn = Decoder::new(bitness, &bytes, DecoderOptions::NONE).decode();
            if is_masked(&insn) && generator.masked.len() < 400 {
                generator.masked.push(insn);
            }
            if !is_masked(&insn)
                && insn.op_kinds().any(|kind| kind == OpKind::Memory)
                && insn.mnemonic() != Mnemonic::Lea
            {
                insn.set_memory_base(Register::RBP);
                insn.set_memory_index(Register::None);
                insn.set_memory_index_scale(1);
                insn.set_memory_displ_size(bitness / 8);
                insn.set_segment_prefix(Register::None);
                let alignment = if rng.bool() { -32 } else { -1 };
                insn.set_memory_displacement64((rng.i64(0..INPUT - 32) & alignment) as u64);
            }
            if forms.get(&insn.code()).is_none_or(|known| known.len() < 12)
                && is_usable(&insn, &mut factory)
                && generator.encode(&[insn]).is_some_and(|code| runs(&code))
            {
                forms.entry(insn.code()).or_default().push(insn);
            }
        }
        for (code, forms) in forms {
            let is_x87 = format!("{:?}", code.cpuid_features()).contains("FPU");
            let is_mmx = code.cpuid_features().contains(&CpuidFeature::MMX)
                || format!("{code:?}").contains("_mm");
            let catalogs = generator
                .catalogs
                .iter_mut()
                .zip([!is_mmx, !is_x87])
                .filter(|&(_, fits)| fits);
            catalogs.for_each(|(catalog, _)| catalog.push(forms.clone()));
        }
        generator
    }

    pub fn forms(&self) -> usize {
        self.catalogs[0].len()
    }

    fn encode(&self, program: &[Instruction]) -> Option<Vec<u8>> {
        let mut encoder = Encoder::new(self.bitness);
        for mut insn in program.iter().copied() {
            if self.bitness == 32 && insn.memory_base() == Register::RBP {
                insn.set_memory_base(Register::EBP);
                insn.set_memory_displ_size(4);
            }
            encoder.encode(&insn, 0).ok()?;
        }
        Some(encoder.take_buffer())
    }

    /// Each register, how to load and to store it, and its size.
    fn registers(&self, is_mmx: bool) -> Vec<(Register, [Code; 2], i64)> {
        let (first, moves, count) = match self.bitness {
            64 => (Register::RAX, [Code::Mov_r64_rm64, Code::Mov_rm64_r64], 16),
            _ => (Register::EAX, [Code::Mov_r32_rm32, Code::Mov_rm32_r32], 8),
        };
        let general = (0..count)
            .filter(|number| !matches!(number, 4 | 5))
            .map(|number| (first + number, moves, 8));
        let vectors = (0..count).map(|number| {
            (
                Register::YMM0 + number,
                [Code::VEX_Vmovups_ymm_ymmm256, Code::VEX_Vmovups_ymmm256_ymm],
                32,
            )
        });
        let mmx = (0..8 * u32::from(is_mmx)).map(|number| {
            (
                Register::MM0 + number,
                [Code::Movq_mm_mmm64, Code::Movq_mmm64_mm],
                8,
            )
        });
        general.chain(vectors).chain(mmx).collect()
    }

    /// Fills a vector register with constants.
    fn constant(
        &mut self,
        vector: Register,
        mut word: impl FnMut(&mut Rng) -> u32,
    ) -> Vec<Instruction> {
        let mut code = Vec::new();
        for offset in (SCRATCH..).step_by(4).take(8) {
            code.push(Instruction::with2(
                Code::Mov_rm32_imm32,
                at(offset),
                word(&mut self.rng),
            ));
        }
        let whole = Register::YMM0 + vector.number() as u32;
        code.push(Instruction::with2(
            Code::VEX_Vmovups_ymm_ymmm256,
            whole,
            at(SCRATCH),
        ));
        code.into_iter().map(Result::unwrap).collect()
    }

    /// A masked move or a gather, after the code that gives it a mask and indexes.
    fn masked_move(&mut self) -> Vec<Instruction> {
        let mut insn = *self.rng.choice(&self.masked).unwrap();
        insn.set_memory_base(Register::RBP);
        insn.set_memory_index_scale(1);
        insn.set_memory_displ_size(self.bitness / 8);
        insn.set_memory_displacement64(self.rng.u64(..INPUT as u64 - 64));
        let mask = insn.op_register(if insn.is_vsib() { 2 } else { 1 });
        let mut code = self.constant(mask, |rng| rng.u32(..));
        if insn.is_vsib() {
            let mut is_high = true;
            code.extend(self.constant(insn.memory_index(), |rng| {
                is_high = !is_high;
                if is_high && insn.is_vsib64() {
                    0
                } else {
                    rng.u32(..56)
                }
            }));
        } else {
            insn.set_memory_index(Register::None);
        }
        code.push(insn);
        code
    }

    /// Saves some components, changes a register, and restores some. A component that was not saved
    /// gets its initial value.
    fn save_and_restore(&mut self) -> Vec<Instruction> {
        let header = SAVE_AREA + xsave::HEADER as i64;
        let mut code = Vec::new();
        for offset in (header..).step_by(4).take(xsave::HEADER_READ / 4) {
            code.push(Instruction::with2(Code::Mov_rm32_imm32, at(offset), 0));
        }
        let changed = Register::YMM0 + self.rng.u32(..8);
        let place = at(self.rng.i64(0..INPUT - 32));
        // MXCSR is saved with either of these, and must be valid.
        let saved = self.rng.choice([xcr0::SSE, xcr0::AVX, xcr0::ALL]).unwrap();
        let restored = self.rng.u64(..8) & (saved | !xcr0::X87);
        code.extend([
            Instruction::with2(Code::Mov_r32_imm32, Register::EDX, 0),
            Instruction::with2(Code::Mov_r32_imm32, Register::EAX, saved as u32),
            Instruction::with1(Code::Xsave_mem, at(SAVE_AREA)),
            Instruction::with2(Code::VEX_Vmovups_ymm_ymmm256, changed, place),
            Instruction::with2(Code::Mov_r32_imm32, Register::EAX, restored as u32),
            Instruction::with1(Code::Xrstor_mem, at(SAVE_AREA)),
        ]);
        code.into_iter().map(Result::unwrap).collect()
    }

    /// An instruction that needs its operands prepared.
    fn idiom(&mut self) -> Vec<Instruction> {
        match self.rng.u8(..5) {
            0 => self.masked_move(),
            1 => self.save_and_restore(),
            _ => self.scalar_idiom(),
        }
    }

    /// A look-up in a table, or a copy or a fill of a few bytes.
    fn scalar_idiom(&mut self) -> Vec<Instruction> {
        let [index, value] = [(); 2].map(|()| Register::AL + self.rng.u32(..4));
        let is_wide = self.bitness == 64;
        let (base, chooser) = if is_wide {
            (Register::RBP, Register::RSI)
        } else {
            (Register::EBP, Register::ESI)
        };
        let mut point = |register| {
            Instruction::with2(Code::Lea_r32_m, register, at(self.rng.i64(0..INPUT - 48)))
        };
        let setup = [
            point(Register::ESI),
            point(Register::EDI),
            Instruction::with2(Code::Mov_r32_imm32, Register::ECX, self.rng.u32(..12)),
        ];
        let idiom = match self.rng.u8(..3) {
            0 => vec![
                Instruction::with2(Code::Movzx_r32_rm8, Register::ESI, index),
                Instruction::with2(
                    Code::Mov_r8_rm8,
                    value,
                    MemoryOperand::with_base_index(base, chooser),
                ),
            ],
            1 => setup
                .into_iter()
                .chain([Instruction::with_rep_movsb(self.bitness)])
                .collect(),
            _ => setup
                .into_iter()
                .chain([Instruction::with_rep_stosd(self.bitness)])
                .collect(),
        };
        idiom.into_iter().map(Result::unwrap).collect()
    }

    /// A few instructions, after which no general register has a label.
    pub fn burst(&mut self) -> Vec<u8> {
        let registers = self.registers(false);
        let mut burst = Vec::new();
        for _ in 0..self.rng.u8(1..6) {
            let (register, [load, store], _) = *self.rng.choice(&registers).unwrap();
            let place = at(self.rng.i64(0..INPUT - 32));
            match self.rng.u8(..16) {
                0..4 => burst.push(Instruction::with2(load, register, place).unwrap()),
                4..8 => burst.push(Instruction::with2(store, place, register).unwrap()),
                8 | 9 => burst.extend(self.idiom()),
                10 => {
                    // The area starts with random bytes, which FXRSTOR would refuse.
                    let area = at(SAVE_AREA);
                    burst.push(Instruction::with1(Code::Fxsave_m512byte, area).unwrap());
                    burst.push(Instruction::with2(load, register, place).unwrap());
                    burst.push(Instruction::with1(Code::Fxrstor_m512byte, area).unwrap());
                }
                _ => {
                    let forms = self.rng.choice(&self.catalogs[0]).unwrap();
                    burst.push(*self.rng.choice(forms).unwrap());
                }
            }
        }
        for (register, ..) in registers.into_iter().filter(|(it, ..)| it.is_gpr()) {
            let low = register.full_register32();
            burst.push(Instruction::with2(Code::Mov_r32_imm32, low, self.rng.u32(1..)).unwrap());
        }
        self.encode(&burst).unwrap()
    }

    /// Stores the vector registers after the input.
    pub fn store_vectors(&self) -> Vec<u8> {
        let vectors = self.registers(false).into_iter();
        let vectors = vectors.filter(|(register, ..)| register.is_ymm());
        let stores = vectors.map(|(register, [_, store], size)| {
            let place = at(INPUT + size * register.number() as i64);
            Instruction::with2(store, place, register).unwrap()
        });
        self.encode(&Vec::from_iter(stores)).unwrap()
    }

    /// Returns the part in the middle too.
    pub fn program(&mut self) -> (Vec<u8>, Vec<Instruction>) {
        let is_mmx = self.rng.bool();
        let mut program = Vec::new();
        let mut body = Vec::new();
        let registers = self.registers(is_mmx);
        let floats = if is_mmx { 0 } else { 5 };
        for &(register, [load, _], _) in &registers {
            program.push(Instruction::with2(
                load,
                register,
                at(self.rng.i64(0..INPUT - 32)),
            ));
        }
        program.extend(
            (0..floats)
                .map(|_| Instruction::with1(Code::Fild_m16int, at(self.rng.i64(0..INPUT - 2)))),
        );
        program.push(Instruction::with2(
            Code::Cmp_rm8_imm8,
            at(self.rng.i64(0..INPUT)),
            0x80,
        ));
        for _ in 0..self.rng.u8(1..8) {
            match self.rng.u8(..10) {
                0 => body.extend(self.idiom()),
                _ => {
                    let forms = self
                        .rng
                        .choice(&self.catalogs[usize::from(is_mmx)])
                        .unwrap();
                    body.push(*self.rng.choice(forms).unwrap());
                }
            }
        }
        program.extend(body.iter().copied().map(Ok));
        let mut next = INPUT;
        let mut place = |size| {
            next += size;
            at(next - size)
        };
        program.extend(
            registers.iter().map(|&(register, [_, store], size)| {
                Instruction::with2(store, place(size), register)
            }),
        );
        program.extend((0..floats).map(|_| Instruction::with1(Code::Fstp_m80fp, place(10))));
        let flags = [
            Code::Seto_rm8,
            Code::Setb_rm8,
            Code::Sete_rm8,
            Code::Sets_rm8,
            Code::Setp_rm8,
        ];
        program.extend(flags.map(|code| Instruction::with1(code, place(1))));
        (
            self.encode(&Vec::from_iter(program.into_iter().map(Result::unwrap)))
                .unwrap(),
            body,
        )
    }
}

//! Assembling cases. Code is laid out from its end backwards, so that a forward branch knows its
//! target.

use fastrand::Rng;
use iced_x86::{Code, Encoder, Instruction, MemoryOperand, MemorySize, Register};
use reprise_pc::cpu::Vendor;
use reprise_pc::cpu::bits::gpr::RSP;

use crate::machine::{CODE, Case, DATA, LAPS, Mode, PAGE, UD2};
use crate::operands::Draft;
use crate::values::Values;

/// Many drafts have no encoding: AH beside R8, say, or a short branch that is too long.
const ATTEMPTS: usize = 200;

pub struct Generator {
    rng: Rng,
    mode: Mode,
    vendor: Vendor,
    /// What memory holds where no instruction asks for more.
    background: Vec<u8>,
}

impl Generator {
    pub fn new(mut rng: Rng, mode: Mode, vendor: Vendor) -> Self {
        let background = DATA
            .step_by(16)
            .flat_map(|_| rng.vector(MemorySize::Unknown).to_le_bytes())
            .collect();
        Self {
            rng,
            mode,
            vendor,
            background,
        }
    }

    /// One instruction, with a UD2 after it and another for a branch to land on.
    pub fn single(&mut self, code: Code) -> Option<Case> {
        let mut case = self.blank(format!("{code:?}"), code.op_code().memory_size());
        let landing = case.start.rip;
        case.prepend(&UD2);
        for (index, value) in self.instruction(&mut case, code, landing, false)? {
            case.start.gpr[index] = value & self.mode.mask();
        }
        Some(case)
    }

    /// Mixed instructions, each after the moves that set it up. They run for two laps, so that the
    /// second finds its blocks chained and its pages in the TLB.
    pub fn sequence(&mut self, pools: &[Vec<Code>]) -> Case {
        let mut case = self.blank("sequence".into(), MemorySize::Unknown);
        case.start.gpr[RSP] = DATA.start + PAGE + 8 * self.rng.u64(..16);
        let after_jump_back = case.prepend_lap_counter();
        let pool = &pools[self.rng.usize(..pools.len())];
        let mut labels = vec![case.start.rip];
        for _ in 0..self.rng.u32(5..=30) {
            let code = self.rng.pick(pool);
            let target = self.rng.pick(&labels[labels.len().saturating_sub(5)..]);
            for (index, value) in self
                .instruction(&mut case, code, target, true)
                .into_iter()
                .flatten()
                .rev()
            {
                case.prepend_instruction(match self.mode {
                    Mode::Long => {
                        Instruction::with2(Code::Mov_r64_imm64, Register::RAX + index as u32, value)
                    }
                    Mode::Compat => Instruction::with2(
                        Code::Mov_r32_imm32,
                        Register::EAX + index as u32,
                        value as u32,
                    ),
                });
            }
            labels.push(case.start.rip);
        }
        let distance = (after_jump_back - case.start.rip) as usize;
        case.code[distance - 4..distance].copy_from_slice(&(-(distance as i32)).to_le_bytes());
        case
    }

    /// A case of just a UD2, placed so that what comes before it sometimes crosses a page.
    fn blank(&mut self, name: String, suits: MemorySize) -> Case {
        let mode = self.mode;
        let vendor = self.vendor;
        let data = self.background.clone();
        let mut start = self.rng.context(mode, suits);
        start.rip = CODE.start
            + PAGE
            + if self.rng.one_in(8) {
                self.rng.u64(..200)
            } else {
                PAGE - 64
            };
        Case {
            name,
            mode,
            vendor,
            start,
            code: UD2.into(),
            data,
            operand: None,
        }
    }

    /// Puts an instruction at the start of `case`, and returns the registers that it wants.
    fn instruction(
        &mut self,
        case: &mut Case,
        code: Code,
        target: u64,
        mixed: bool,
    ) -> Option<Vec<(usize, u64)>> {
        (0..ATTEMPTS).find_map(|attempt| {
            let mut draft = Draft::new(
                &mut self.rng,
                self.mode,
                code,
                target,
                if mixed { 150 } else { 12 },
            );
            draft.steer(mixed);
            // A sequence whose stack pointer is lost ends at its next push.
            let names_stack =
                (0..4).any(|at| draft.insn.op_register(at).full_register() == Register::RSP);
            if mixed && names_stack && attempt < 2 || draft.is_beyond_model() {
                return None;
            }
            let bytes = case.encode(&draft.insn)?;
            if self.mode.decoder(self.vendor, &bytes, 0).decode().code() != code {
                return None;
            }
            case.prepend(&bytes);
            case.operand = draft.address;
            if let Some((number, [low, high])) = draft.indexes {
                case.start.fpu.xmm[number] = low;
                case.start.fpu.upper[number] = high;
            }
            for (address, bytes) in &draft.memory {
                for (at, &byte) in (*address..).zip(bytes).filter(|(at, _)| DATA.contains(at)) {
                    case.data[(at - DATA.start) as usize] = byte;
                }
            }
            Some(draft.registers)
        })
    }
}

impl Case {
    /// Encodes an instruction to end where the code now starts.
    fn encode(&self, insn: &Instruction) -> Option<Vec<u8>> {
        let mut encoder = Encoder::new(self.mode.bitness());
        let len = encoder.encode(insn, self.start.rip).ok()?;
        encoder.encode(insn, self.start.rip - len as u64).ok()?;
        Some(encoder.take_buffer().split_off(len))
    }

    fn prepend(&mut self, bytes: &[u8]) {
        self.code.splice(..0, bytes.iter().copied());
        self.start.rip -= bytes.len() as u64;
    }

    fn prepend_instruction(&mut self, insn: Result<Instruction, iced_x86::IcedError>) {
        let bytes = self
            .encode(&insn.expect("the operands suit"))
            .expect("it has an encoding");
        self.prepend(&bytes);
    }

    /// Adds a jump that is taken once, and leaves flags and registers as they were. Returns the
    /// address after it, since its displacement is still to be filled in.
    fn prepend_lap_counter(&mut self) -> u64 {
        let (counter, exchange, skip) = match self.mode {
            Mode::Long => (Register::RCX, Code::Xchg_rm64_r64, Code::Jrcxz_rel8_64),
            Mode::Compat => (Register::ECX, Code::Xchg_rm32_r32, Code::Jecxz_rel8_32),
        };
        let laps = MemoryOperand::with_displ(LAPS.start, self.mode.bitness() / 8);
        let swap = || Instruction::with2(exchange, laps, counter);
        self.prepend_instruction(swap());
        let done = self.start.rip;
        self.prepend(&[0xe9, 0, 0, 0, 0]);
        self.prepend_instruction(swap());
        self.prepend_instruction(Instruction::with2(Code::Mov_r32_imm32, Register::ECX, 0));
        self.prepend_instruction(Instruction::with_branch(skip, done));
        self.prepend_instruction(swap());
        done
    }
}

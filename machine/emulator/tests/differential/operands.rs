//! Filling in an instruction's operands, from iced's table of the forms that each can take.

use fastrand::Rng;
use iced_x86::{
    Code, Instruction, MemorySize, Mnemonic, OpCodeOperandKind as Kind, OpKind, Register,
};
use reprise_pc::cpu::bits::gpr::{RBX, RDI, RSI, RSP};

use crate::machine::{DATA, GS_BASE, Mode, PAGE, WRITABLE};
use crate::values::Values;

/// An instruction, and what must hold for it to do something interesting.
pub struct Draft<'a> {
    pub rng: &'a mut Rng,
    pub mode: Mode,
    /// Where a branch should go.
    pub target: u64,
    /// One address in this many is meant to fault.
    pub odds_of_fault: u32,
    pub insn: Instruction,
    /// Where the memory operand points, if there is one.
    pub address: Option<u64>,
    /// Registers' indexes and values. The later of two wins.
    pub registers: Vec<(usize, u64)>,
    /// A gather's register of indexes, and its value.
    pub indexes: Option<(usize, [u128; 2])>,
    /// Addresses and the bytes there.
    pub memory: Vec<(u64, Vec<u8>)>,
    /// In bytes.
    address_size: usize,
    locked: bool,
}

impl<'a> Draft<'a> {
    pub fn new(rng: &'a mut Rng, mode: Mode, code: Code, target: u64, odds_of_fault: u32) -> Self {
        let natural = mode.bitness() as usize / 8;
        // Nothing is mapped where 16-bit addresses reach.
        let shortened = rng.one_in(if mode == Mode::Long { 6 } else { odds_of_fault });
        let info = code.op_code();
        let lock_prefix = info.can_use_lock_prefix() && rng.one_in(3);
        let mut draft = Self {
            rng,
            mode,
            target,
            odds_of_fault,
            insn: Instruction::default(),
            address: None,
            registers: Vec::new(),
            indexes: None,
            memory: Vec::new(),
            address_size: if shortened { natural / 2 } else { natural },
            locked: lock_prefix || code.mnemonic() == Mnemonic::Xchg,
        };
        draft.insn.set_code(code);
        for (operand, &kind) in (0..).zip(info.op_kinds()) {
            draft.operand(operand, kind);
        }
        draft
            .insn
            .set_has_lock_prefix(lock_prefix && draft.insn.op0_kind() == OpKind::Memory);
        draft
    }

    fn operand(&mut self, operand: u32, kind: Kind) {
        use Kind::*;
        use Register as R;
        let count = if self.mode == Mode::Long { 16 } else { 8 };
        let (first, count) = match kind {
            mem => return self.memory_operand(operand),
            mem_vsib32x => return self.scattered_operand(operand, R::XMM0, 4),
            mem_vsib64x => return self.scattered_operand(operand, R::XMM0, 8),
            mem_vsib32y => return self.scattered_operand(operand, R::YMM0, 4),
            mem_vsib64y => return self.scattered_operand(operand, R::YMM0, 8),
            r8_or_mem | r16_or_mem | r32_or_mem | r64_or_mem | mm_or_mem | xmm_or_mem
            | ymm_or_mem
                if self.rng.bool() =>
            {
                return self.memory_operand(operand);
            }
            r8_or_mem | r8_reg | r8_opcode => (R::AL, if self.mode == Mode::Long { 20 } else { 8 }),
            r16_or_mem | r16_reg | r16_reg_mem | r16_rm | r16_opcode => (R::AX, count),
            r32_or_mem | r32_reg | r32_reg_mem | r32_rm | r32_opcode | r32_vvvv => (R::EAX, count),
            r64_or_mem | r64_reg | r64_reg_mem | r64_rm | r64_opcode | r64_vvvv => (R::RAX, count),
            mm_or_mem | mm_reg | mm_rm => (R::MM0, 8),
            xmm_or_mem | xmm_reg | xmm_rm | xmm_vvvv | xmm_is4 => (R::XMM0, count),
            ymm_or_mem | ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 => (R::YMM0, count),
            sti_opcode => (R::ST0, 8),
            seg_reg => (R::ES, 6),
            es | cs | ss | ds | fs | gs => (R::ES + (kind as u32 - es as u32), 1),
            al => (R::AL, 1),
            cl => (R::CL, 1),
            ax => (R::AX, 1),
            eax => (R::EAX, 1),
            rax => (R::RAX, 1),
            st0 => (R::ST0, 1),
            mem_offs | seg_rSI | seg_rDI | es_rDI | seg_rBX_al => {
                return self.implied_memory(operand, kind);
            }
            br16_1 | br16_2 => return self.branch(OpKind::NearBranch16, self.target & 0xffff),
            br32_1 | br32_4 => return self.branch(OpKind::NearBranch32, self.target),
            br64_1 | br64_4 => return self.branch(OpKind::NearBranch64, self.target),
            _ => return self.immediate(operand, kind),
        };
        // The first few have special uses, and it takes a small choice for operands to coincide.
        let count = if self.rng.one_in(3) {
            count.min(3)
        } else {
            count
        };
        self.insn.set_op_kind(operand, OpKind::Register);
        self.insn
            .set_op_register(operand, first + self.rng.u32(..count));
    }

    fn branch(&mut self, kind: OpKind, target: u64) {
        self.insn.set_op0_kind(kind);
        self.insn.set_near_branch64(target);
    }

    fn immediate(&mut self, operand: u32, kind: Kind) {
        let follows_another = operand == 1 && self.insn.mnemonic() == Mnemonic::Enter;
        let (op_kind, bits) = match kind {
            Kind::imm8 if follows_another => (OpKind::Immediate8_2nd, 8),
            Kind::imm8 | Kind::imm8_const_1 => (OpKind::Immediate8, 8),
            Kind::imm8sex16 => (OpKind::Immediate8to16, 8),
            Kind::imm8sex32 => (OpKind::Immediate8to32, 8),
            Kind::imm8sex64 => (OpKind::Immediate8to64, 8),
            Kind::imm16 => (OpKind::Immediate16, 16),
            Kind::imm32 => (OpKind::Immediate32, 32),
            Kind::imm32sex64 => (OpKind::Immediate32to64, 32),
            Kind::imm64 => (OpKind::Immediate64, 64),
            _ => panic!(
                "{:?} has an operand of unknown kind {kind:?}",
                self.insn.code()
            ),
        };
        self.insn.set_op_kind(operand, op_kind);
        let value = if kind == Kind::imm8_const_1 {
            1
        } else {
            self.rng.lane(bits)
        };
        self.insn.set_immediate_u64(operand, value);
    }

    /// An address for `size` bytes: mostly aligned, but also odd, across pages, or bad.
    pub fn place(&mut self, size: u64) -> u64 {
        let size = size.max(1);
        if self.rng.one_in(self.odds_of_fault) {
            let edge = self.rng.pick(&[
                DATA.start,
                WRITABLE.end,
                WRITABLE.end + PAGE / 2,
                DATA.end,
                1 << 47,
            ]);
            let straddling = edge - self.rng.u64(..=size);
            return if self.rng.bool() {
                straddling
            } else {
                straddling & !15
            };
        }
        // Many accesses share a few lines, so that those of a sequence overlap.
        let span = self.rng.pick(&[64, PAGE / 2]);
        let boundary = DATA.start + PAGE;
        let anywhere = boundary - span + self.rng.u64(..2 * span);
        match self
            .rng
            .u32(..if size < 16 { 6 } else { self.odds_of_fault })
        {
            0 => anywhere,
            1 => boundary - self.rng.u64(..size),
            _ => anywhere & !(size.next_power_of_two().min(32) - 1),
        }
    }

    /// Chooses the operand's address and contents, and returns its offset in its segment.
    fn aim(&mut self, may_override: bool) -> u64 {
        let suits = self.insn.memory_size();
        let mut address = self.place(suits.size() as u64);
        if suits == MemorySize::Xsave || suits == MemorySize::Xsave64 {
            address &= self.rng.pick(&[!63, !63, !63, !63, !63, !15]);
        }
        // A locked access to two cache lines stalls every core, and Linux punishes it.
        if self.locked && address % 64 + suits.size() as u64 > 64 {
            address &= !15;
        }
        self.address = Some(address);
        let halves = (0..suits.size().div_ceil(16).clamp(1, 2)).map(|_| self.rng.vector(suits));
        let contents = halves.flat_map(u128::to_le_bytes).collect();
        self.memory.push((address, contents));
        if may_override && self.rng.one_in(8) {
            let far = if self.mode == Mode::Long {
                Register::GS
            } else {
                Register::SS
            };
            self.insn
                .set_segment_prefix(self.rng.pick(&[far, far, Register::DS, Register::ES]));
        }
        if self.insn.segment_prefix() == Register::GS {
            address - GS_BASE
        } else {
            address
        }
    }

    fn address_register(&self, index: usize) -> Register {
        [Register::AX, Register::EAX, Register::RAX][self.address_size / 4] + index as u32
    }

    /// Gives a value to the part of a register that addresses use, and anything to the rest.
    pub fn point(&mut self, index: usize, value: u64) {
        let unused = u64::MAX.unbounded_shl(8 * self.address_size as u32);
        self.registers
            .push((index, value & !unused | self.rng.u64(..) & unused));
    }

    fn implied_memory(&mut self, operand: u32, kind: Kind) {
        use OpKind::{Memory, MemoryESDI, MemoryESEDI, MemoryESRDI};
        use OpKind::{
            MemorySegDI, MemorySegEDI, MemorySegESI, MemorySegRDI, MemorySegRSI, MemorySegSI,
        };
        let offset = self.aim(kind != Kind::es_rDI && self.insn.segment_prefix() == Register::None);
        let (kinds, index) = match kind {
            Kind::seg_rSI => ([MemorySegSI, MemorySegESI, MemorySegRSI], RSI),
            Kind::seg_rDI => ([MemorySegDI, MemorySegEDI, MemorySegRDI], RDI),
            Kind::es_rDI => ([MemoryESDI, MemoryESEDI, MemoryESRDI], RDI),
            Kind::seg_rBX_al => {
                self.insn.set_memory_base(self.address_register(RBX));
                self.insn.set_memory_index(Register::AL);
                ([Memory; 3], RBX)
            }
            _ => {
                self.insn.set_op_kind(operand, Memory);
                return self.displace(offset, self.address_size);
            }
        };
        self.insn.set_op_kind(operand, kinds[self.address_size / 4]);
        self.point(
            index,
            if kind == Kind::es_rDI {
                self.address.unwrap_or(offset)
            } else {
                offset
            },
        );
    }

    fn displace(&mut self, displacement: u64, size: usize) {
        self.insn
            .set_memory_displacement64(displacement & u64::MAX >> (64 - 8 * self.address_size));
        self.insn.set_memory_displ_size(size as u32);
    }

    /// A gather's operand, whose indexes have this size.
    fn scattered_operand(&mut self, operand: u32, first: Register, size: usize) {
        self.insn.set_op_kind(operand, OpKind::Memory);
        let offset = self.aim(true);
        let count = if self.mode == Mode::Long { 16 } else { 8 };
        let [base, index] = [(); 2].map(|()| self.rng.usize(..count));
        self.insn.set_memory_base(self.address_register(base));
        self.insn.set_memory_index(first + index as u32);
        self.insn
            .set_memory_index_scale(self.rng.pick(&[1, 2, 4, 8]));
        self.point(base, offset);

        let mut indexes = [0u128; 2];
        for lane in bytemuck::bytes_of_mut(&mut indexes).chunks_mut(size) {
            let reach = if self.rng.one_in(40) { 1 << 14 } else { 100 };
            lane.copy_from_slice(&self.rng.i64(-reach..reach).to_le_bytes()[..size]);
        }
        self.indexes = Some((index, indexes));
    }

    fn memory_operand(&mut self, operand: u32) {
        self.insn.set_op_kind(operand, OpKind::Memory);
        let offset = self.aim(true);
        let full = self.address_size;
        let count = if self.mode == Mode::Long { 16 } else { 8 };
        let base = self.rng.usize(..count);
        let index = self.rng.usize(..count);
        let mut rest = offset;
        if index != RSP && index != base && self.rng.one_in(3) {
            let scale = if full == 2 {
                1
            } else {
                self.rng.pick(&[1, 2, 4, 8])
            };
            let value = if self.rng.bool() {
                self.rng.u64(..64)
            } else {
                self.rng.integer()
            };
            self.insn.set_memory_index(self.address_register(index));
            self.insn.set_memory_index_scale(scale);
            self.point(index, value);
            rest = rest.wrapping_sub(value.wrapping_mul(scale.into()));
        }
        match self.rng.u8(..8) {
            0 => self.displace(rest, full),
            1 if self.mode == Mode::Long && self.insn.memory_index() == Register::None => {
                self.insn.set_memory_base(if full == 8 {
                    Register::RIP
                } else {
                    Register::EIP
                });
                self.displace(rest, full);
            }
            form => {
                let (displacement, size) = match form {
                    2 | 3 => (i64::from(self.rng.i8(..)), 1),
                    4 => (i64::from(self.rng.lane(32) as i32), full),
                    _ => (0, 0),
                };
                self.insn.set_memory_base(self.address_register(base));
                self.displace(displacement as u64, size);
                self.point(base, rest.wrapping_sub(displacement as u64));
            }
        }
    }
}

//! Steering the instructions that random inputs would nearly always send down one path.

use iced_x86::{CpuidFeature, FlowControl, MemorySize, Mnemonic, OpKind, Register};
use reprise_pc::cpu::bits::gpr::{RAX, RBP, RCX, RDI, RDX, RSI, RSP};
use reprise_pc::cpu::bits::{rflags, xcr0};
use reprise_pc::cpu::xsave;

use crate::machine::{DATA, WRITABLE};
use crate::operands::Draft;
use crate::values::Values;

impl Draft<'_> {
    /// `has_stack` says that RSP points at memory already.
    pub fn steer(&mut self, has_stack: bool) {
        use Mnemonic::*;
        // What the addresses need comes last, and so wins.
        let addressing = std::mem::take(&mut self.registers);
        if self.insn.is_stack_instruction() && !has_stack {
            self.stack(None);
        }
        let usually = !self.rng.one_in(self.odds_of_fault);
        match self.insn.mnemonic() {
            _ if self.insn.is_string_instruction() => self.repeat(),
            Bt | Bts | Btr | Btc
                if self.address.is_some() && (usually || self.insn.has_lock_prefix()) =>
            {
                let index = self.rng.i64(-2000..2000);
                self.give(1, index as u64);
            }
            Div | Idiv if usually => self.dividend(),
            Cmpxchg | Cmpxchg8b | Cmpxchg16b if self.rng.bool() => self.expectation(),
            Bound if usually => self.bounds(),
            Loop | Loope | Loopne | Jcxz | Jecxz | Jrcxz if self.rng.bool() => {
                let above = self.rng.pick(&[0, 1 << 16, 1 << 32]);
                self.registers.push((RCX, above | self.rng.u64(..3)));
            }
            Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Vpcmpestri | Vpcmpestri64
            | Vpcmpestrm | Vpcmpestrm64
                if usually =>
            {
                self.registers
                    .extend([RAX, RDX].map(|index| (index, self.rng.i64(-18..18) as u64)));
            }
            Enter | Leave => {
                let frame = self.place(8);
                self.registers.push((RBP, frame));
                if usually && self.insn.mnemonic() == Enter {
                    self.insn.set_immediate16(self.rng.u16(..200));
                }
            }
            Popf | Popfd | Popfq => {
                let flags = self.rng.u64(..) & !rflags::TF;
                self.stack(Some(if has_stack {
                    flags & !rflags::AC
                } else {
                    flags
                }));
            }
            Ret if usually => self.stack(Some(self.target)),
            Ldmxcsr | Vldmxcsr if usually => {
                let mxcsr = self.rng.mxcsr();
                self.give(0, mxcsr.into());
            }
            Fxrstor | Fxrstor64 if usually => {
                let image = self.rng.fpu(MemorySize::Unknown);
                self.plant(image.legacy_bytes());
            }
            Xsave | Xsave64 | Xrstor | Xrstor64 => self.components(usually),
            _ if usually && self.branches_indirectly() => self.give(0, self.target),
            _ => {}
        }
        self.registers.extend(addressing);
        if matches!(
            self.insn.mnemonic(),
            Cmpsb | Cmpsw | Cmpsd | Cmpsq | Movsb | Movsq
        ) {
            self.overlap();
        }
    }

    /// Whether it is an XSAVE or an XRSTOR that the host cannot judge. An address in RAX or RDX would
    /// request components that only the host has, and CPUs differ in which unused parts of the area
    /// can fault.
    pub fn is_beyond_model(&self) -> bool {
        let parts = [self.insn.memory_base(), self.insn.memory_index()];
        let request = [Register::RAX, Register::RDX];
        let is_request = |part: Register| request.contains(&part.full_register());
        let crosses = |edge| {
            let area = self.address.unwrap_or_default();
            area < edge && edge < area + xsave::SIZE as u64
        };
        self.insn.cpuid_features() == [CpuidFeature::XSAVE]
            && (parts.into_iter().any(is_request)
                || [DATA.start, WRITABLE.end, DATA.end]
                    .into_iter()
                    .any(crosses))
    }

    /// Requests some components, from an area that has some.
    fn components(&mut self, is_valid: bool) {
        let mut area = [0; xsave::SIZE];
        xsave::write(&mut area, &self.rng.fpu(MemorySize::Unknown), xcr0::ALL);
        area[xsave::HEADER] = self.rng.u8(..8);
        if !is_valid {
            area[self.rng.pick(&[27, 517, 520, 530])] = 1;
        }
        self.plant(&area);
        self.registers.extend([(RAX, self.rng.u64(..8)), (RDX, 0)]);
    }

    fn branches_indirectly(&self) -> bool {
        matches!(
            self.insn.flow_control(),
            FlowControl::IndirectBranch | FlowControl::IndirectCall
        )
    }

    fn plant(&mut self, bytes: &[u8]) {
        self.memory
            .extend(self.address.map(|address| (address, bytes.into())));
    }

    /// Gives a value to a register or memory operand.
    fn give(&mut self, operand: u32, value: u64) {
        match self.insn.op_kind(operand) {
            OpKind::Register => {
                self.registers.push((
                    self.insn.op_register(operand).full_register().number(),
                    value,
                ));
            }
            OpKind::Memory => self.plant(&value.to_le_bytes()),
            _ => {}
        }
    }

    fn stack(&mut self, top: Option<u64>) {
        let address = self.place(8);
        self.registers.push((RSP, address));
        self.memory
            .extend(top.map(|top| (address, top.to_le_bytes().into())));
    }

    fn repeat(&mut self) {
        match self.rng.u8(..4) {
            0 => return,
            1 if self.insn.op_code().can_use_repne_prefix() => self.insn.set_has_repne_prefix(true),
            _ => self.insn.set_has_rep_prefix(true),
        }
        let most = self.rng.pick(&[2, 20, 20, 300]);
        let count = self.rng.u64(..most);
        self.point(RCX, count);
    }

    /// Makes the two strings of an instruction the same one, or nearly.
    fn overlap(&mut self) {
        let source = self.registers.iter().rfind(|&&(index, _)| index == RSI);
        if let Some(&(_, source)) =
            source.filter(|_| self.insn.is_string_instruction() && self.rng.one_in(3))
        {
            self.registers.push((
                RDI,
                source.wrapping_add_signed(self.rng.pick(&[0, 0, 1, -1, 8, -9])),
            ));
        }
    }

    /// A dividend whose quotient is likely to fit.
    fn dividend(&mut self) {
        let negative = self.insn.mnemonic() == Mnemonic::Idiv && self.rng.bool();
        let high = self.rng.pick(&[0, 0, 1, 5]);
        let low = self.rng.integer() & !0xff00;
        self.registers.extend(
            [(RDX, high), (RAX, low)].map(|(at, half)| (at, if negative { !half } else { half })),
        );
        let divisor = self.rng.integer() | self.rng.pick(&[1, 0x10]);
        self.give(0, divisor);
    }

    /// Makes a compare-and-exchange succeed.
    fn expectation(&mut self) {
        let low = self.rng.integer();
        let high = self.rng.integer();
        self.registers.extend([(RAX, low), (RDX, high)]);
        match self.insn.mnemonic() {
            Mnemonic::Cmpxchg8b => self.give(0, high << 32 | low & 0xffff_ffff),
            Mnemonic::Cmpxchg16b => self.plant(bytemuck::bytes_of(&[low, high])),
            _ => self.give(0, low),
        }
    }

    fn bounds(&mut self) {
        let index = self.rng.i32(-300..300);
        let bounds = [
            index - self.rng.pick(&[0, 0, 1, 99, 99, -1]),
            index + self.rng.pick(&[0, 0, 1, 99, 99, -1]),
        ];
        self.give(0, index as u64);
        match self.insn.op0_register().size() {
            2 => self.plant(bytemuck::bytes_of(&bounds.map(|bound| bound as i16))),
            _ => self.plant(bytemuck::bytes_of(&bounds)),
        }
    }
}

//! An instruction's operands as bytes, and the rule for instructions that have no other.

use iced_x86::{InstructionInfoFactory, Mnemonic, OpKind, Register};
use reprise_pc::cpu::bits::gpr::{RAX, RDX};

use super::lane::{self, Lane, Value};
use super::place::float_number;
use super::registers::{reads, reads_clock, writes};
use super::{Byte, How, Model, Place, Touch};

pub(super) fn copies(bytes: Vec<Byte>) -> Value {
    bytes.into_iter().map(Lane::copy).collect()
}

impl Model<'_> {
    /// Registers' bytes: before the step if they are read, and after it if they are written.
    pub fn held(&self, touch: Touch, places: impl IntoIterator<Item = Place>) -> Vec<Byte> {
        let (registers, fpu) = match touch {
            Touch::Read => (&self.of.step.before, self.of.fpu[0]),
            Touch::Write => (&self.of.after, self.of.fpu[1]),
        };
        let byte = |place: Place| {
            Some(Byte {
                place,
                address: None,
                value: place.held(registers, fpu)?,
            })
        };
        places.into_iter().filter_map(byte).collect()
    }

    pub fn pc(&self, touch: Touch) -> Vec<Byte> {
        self.held(touch, (0..8).map(Place::Pc))
    }

    pub fn general(&self, touch: Touch, number: usize, size: usize) -> Vec<Byte> {
        self.held(touch, Place::general(number, size as u8))
    }

    pub fn float(&self, touch: Touch, number: u8) -> Vec<Byte> {
        self.held(touch, (0..10).map(|byte| Place::Float(number, byte)))
    }

    /// Segment, control and debug registers have no bytes.
    pub fn register(&self, touch: Touch, register: Register) -> Vec<Byte> {
        let number = register.full_register().number() as u8;
        let bytes = 0..register.size() as u8;
        match register {
            Register::AH | Register::CH | Register::DH | Register::BH => {
                self.held(touch, [Place::General(number, 1)])
            }
            _ if register.is_gpr() => {
                self.held(touch, bytes.map(|byte| Place::General(number, byte)))
            }
            _ if register.is_vector_register() => {
                self.held(touch, bytes.map(|byte| Place::Vector(number, byte)))
            }
            _ if register.is_mm() => self.held(touch, bytes.map(|byte| Place::Float(number, byte))),
            _ if register.is_st() => self.float(touch, float_number(self.of.fpu[0], number.into())),
            _ => Vec::new(),
        }
    }

    /// All that the step loaded, or stored, in order.
    pub fn memory(&self, touch: Touch) -> Vec<Byte> {
        let accesses = self
            .of
            .step
            .accesses
            .iter()
            .filter(|access| access.is_write() == (touch == Touch::Write));
        let bytes = accesses.flat_map(|access| {
            (0..).zip(&access.data).map(|(offset, &value)| Byte {
                place: Place::Memory(access.physical + offset),
                address: access.address.map(|address| address + offset),
                value,
            })
        });
        bytes.collect()
    }

    pub fn loaded(&self) -> Value {
        copies(self.memory(Touch::Read))
    }

    fn immediate(&self, operand: u32) -> Option<u64> {
        self.insn.try_immediate(operand).ok()
    }

    pub fn bytes(&self, touch: Touch, operand: u32) -> Vec<Byte> {
        match self.insn.op_kind(operand) {
            OpKind::Register => self.register(touch, self.insn.op_register(operand)),
            _ => self.memory(touch),
        }
    }

    pub fn get(&self, operand: u32) -> Value {
        let bytes = || copies(self.bytes(Touch::Read, operand));
        self.immediate(operand)
            .map_or_else(bytes, |immediate| lane::constant(immediate, 8))
    }

    /// The low byte of an operand that counts or selects.
    pub fn count(&self, operand: u32) -> usize {
        self.get(operand)
            .first()
            .map_or(0, |lane| lane.value.into())
    }

    /// Zeros fill what `value` leaves of the operand, and the upper half of a 32-bit register.
    pub fn set(&mut self, operand: u32, value: Value) {
        self.assign(self.bytes(Touch::Write, operand), value);
    }

    pub fn assign(&mut self, mut targets: Vec<Byte>, mut value: Value) {
        value.truncate(targets.len());
        if let [
            Byte {
                place: Place::General(number, _),
                ..
            },
            _,
            _,
            _,
        ] = targets[..]
        {
            targets = self.general(Touch::Write, number.into(), 8);
        }
        let value = lane::zero_extend(value, targets.len());
        self.write(targets, value);
    }

    pub fn address_registers(&self) -> [Register; 2] {
        [self.insn.memory_base(), self.insn.memory_index()]
    }

    /// A load from a fixed place in a frame is no look-up, and nor is one of many bytes.
    pub fn table_index(&self) -> Vec<Byte> {
        let [base, index] = self.address_registers();
        let framed = matches!(base.full_register(), Register::RSP | Register::RBP);
        let choosers = [base, index]
            .into_iter()
            .skip(framed.into())
            .filter(|_| self.insn.memory_size().size() <= 8);
        choosers
            .filter_map(|register| self.register(Touch::Read, register).first().copied())
            .collect()
    }

    /// Each byte that the instruction writes depends on each that it reads, but for addresses.
    pub fn compute(&mut self) {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&self.insn);
        let insn = self.insn;
        let is_operand =
            |register| (0..insn.op_count()).any(|operand| insn.op_register(operand) == register);
        let mut inputs = self.memory(Touch::Read);
        let mut outputs = self.memory(Touch::Write);
        for used in info.used_registers() {
            let register = used.register();
            let pointer =
                self.pointers().contains(&register.full_register()) && !is_operand(register);
            let address = self.address_registers().contains(&register)
                && !is_operand(register)
                && !writes(used.access());
            if reads(used.access()) && !pointer && !address {
                inputs.extend(self.register(Touch::Read, register));
            }
            if writes(used.access()) && !pointer {
                outputs.extend(self.register(Touch::Write, register));
            }
        }
        if insn.fpu_stack_increment_info().increment() < 0 {
            outputs.extend(self.float(Touch::Write, float_number(self.of.fpu[1], 0)));
        }
        if reads_clock(&insn) {
            outputs = [RAX, RDX]
                .map(|number| self.general(Touch::Write, number, 8))
                .concat();
        }
        use Mnemonic::{In, Out, Rdmsr, Rdrand, Rdseed, Rdtsc, Rdtscp};
        let result = match insn.mnemonic() {
            In | Out | Rdmsr | Rdtsc | Rdtscp | Rdrand | Rdseed => Lane {
                how: How::Device,
                ..Lane::ZERO
            },
            _ => Lane::mixed(How::Computed, &copies(inputs)),
        };
        self.write(outputs, std::iter::repeat(result));
    }
}

//! Random values that crowd around the edges, where the bugs are.

use fastrand::Rng;
use iced_x86::MemorySize;
use reprise_pc::cpu::Fpu;
use reprise_pc::cpu::bits::rflags;

use crate::machine::{Context, Mode};

pub trait Values {
    fn rng(&mut self) -> &mut Rng;

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng().u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng().usize(..choices.len())]
    }

    /// An edge of some width, in a register whose other bits may hold anything.
    fn integer(&mut self) -> u64 {
        let bits = self.pick(&[8, 16, 32, 64, 64]);
        let above = if self.rng().bool() {
            self.rng().u64(..)
        } else {
            self.pick(&[0, 0, u64::MAX])
        };
        self.lane(bits) | above.unbounded_shl(bits)
    }

    fn lane(&mut self, bits: u32) -> u64 {
        let nudge = self.pick(&[0, 0, 1, -1, -1]);
        let value = match self.rng().u8(..8) {
            0 => 0u64.wrapping_add_signed(nudge),
            1 => (1u64 << (bits - 1)).wrapping_add_signed(nudge),
            2 => (1u64 << self.rng().u32(..bits)).wrapping_add_signed(nudge),
            3 => self.rng().u64(..70),
            4 => self.rng().i64(-130..130) as u64,
            5 => self.rng().u64(..) >> self.rng().u32(..64) << self.rng().u32(..bits),
            _ => self.rng().u64(..),
        };
        value & u64::MAX >> (64 - bits)
    }

    /// A float of any class, as its sign and exponent, and its fraction.
    fn float(&mut self, exponent_bits: u32, fraction_bits: u32) -> (u64, u64) {
        let top = (1i64 << exponent_bits) - 1;
        // Where the integers, and the narrower floats, run out.
        let limits = [15, 23, 31, 52, 63, 127, -126, -149, 1023, -1022, -1074];
        let exponent = match self.rng().u8(..12) {
            0 => 0,
            1 => top,
            2 => self.pick(&[1, 2, top - 2, top - 1]),
            3 => top / 2 + self.pick(&limits) + self.rng().i64(-1..=1),
            4 => self.rng().i64(0..top),
            5 | 6 => top / 2 + self.rng().i64(-70..70),
            _ => top / 2 + self.rng().i64(-3..8),
        };
        let fraction = match self.rng().u8(..4) {
            0 => 0,
            // Few digits make for exact results and for ties.
            1 => self.rng().u64(..) << self.rng().u32(..fraction_bits),
            2 => self.lane(fraction_bits),
            _ => self.rng().u64(..),
        };
        let sign = u64::from(self.rng().bool()) << exponent_bits;
        (
            sign | exponent.clamp(0, top) as u64,
            fraction & ((1 << fraction_bits) - 1),
        )
    }

    fn single(&mut self) -> u64 {
        let (head, fraction) = self.float(8, 23);
        head << 23 | fraction
    }

    fn double(&mut self) -> u64 {
        let (head, fraction) = self.float(11, 52);
        head << 52 | fraction
    }

    /// Now and then the integer bit is wrong: an unnormal, a pseudo-denormal or a pseudo-NaN.
    fn extended(&mut self) -> u128 {
        let (head, fraction) = self.float(15, 63);
        let integer_bit = (head & 0x7fff != 0) != self.one_in(30);
        u128::from(head) << 64 | u128::from(integer_bit) << 63 | u128::from(fraction)
    }

    /// Sixteen bytes, usually of elements that suit an operand of this type.
    fn vector(&mut self, suits: MemorySize) -> u128 {
        use MemorySize::*;
        let any = self.pick(&[UInt8, UInt16, UInt32, UInt64, Float32, Float64]);
        let element = match suits.element_type() {
            _ if self.one_in(5) => any,
            Float80 => return self.extended(),
            Bcd => {
                let sign = u128::from(self.rng().bool()) << 79;
                return (0..self.rng().u32(..=18))
                    .fold(0, |all, _| all << 4 | self.rng().u128(..10))
                    | sign;
            }
            element if matches!(element.size(), 1 | 2 | 4 | 8) => element,
            _ => any,
        };
        let bits = 8 * element.size() as u32;
        (0..128 / bits).fold(0, |all, _| {
            let lane = match element {
                Float16 => {
                    let (head, fraction) = self.float(5, 10);
                    head << 10 | fraction
                }
                Float32 => self.single(),
                Float64 => self.double(),
                _ => self.lane(bits),
            };
            all << bits | u128::from(lane)
        })
    }

    /// Six exception masks, mostly all set.
    fn masks(&mut self) -> u16 {
        if self.one_in(6) {
            self.rng().u16(..64)
        } else {
            0x3f
        }
    }

    fn mxcsr(&mut self) -> u32 {
        let flags = if self.one_in(3) {
            self.rng().u32(..64)
        } else {
            0
        };
        let daz = u32::from(self.one_in(4));
        let ftz = u32::from(self.one_in(4));
        flags | daz << 6 | u32::from(self.masks()) << 7 | self.rng().u32(..4) << 13 | ftz << 15
    }

    fn fpu(&mut self, suits: MemorySize) -> Fpu {
        const CONDITION_CODES: u16 = 0x4700;
        const PENDING: u16 = 0x8080;
        let masks = self.masks();
        let top = self.rng().u16(..8);
        let allowed = if self.one_in(8) { 0x7f } else { masks | 0x40 };
        let raised = if self.one_in(3) {
            self.rng().u16(..) & allowed
        } else {
            0
        };
        let pending = if raised & !masks & 0x3f != 0 {
            PENDING
        } else {
            0
        };
        let stack = match self.rng().u8(..8) {
            0 => self.rng().u8(..),
            1 => self.pick(&[0, 1, 0xff]),
            _ => self.pick(&[0x0f, 0x3f, 0x7f, 0x7f]),
        };
        let mut fpu = Fpu {
            control: masks | 0x40 | self.pick(&[0, 2, 3, 3]) << 8 | self.rng().u16(..4) << 10,
            status: raised | pending | top << 11 | self.rng().u16(..) & CONDITION_CODES,
            tags: stack.rotate_left(top.into()).into(),
            last_opcode: self.rng().u16(..0x800),
            last_instruction: self.rng().u32(..).into(),
            last_operand: self.rng().u32(..).into(),
            mxcsr: self.mxcsr(),
            mxcsr_mask: 0,
            st: std::array::from_fn(|_| self.extended()),
            xmm: std::array::from_fn(|_| self.vector(suits)),
            upper: [0; 16],
        };
        // The JIT has a way of its own to load upper halves that are all zero.
        if !self.one_in(4) {
            fpu.upper = std::array::from_fn(|_| self.vector(suits));
        }
        // The MMX registers are the significands.
        if suits.is_packed() && suits.size() <= 8 {
            fpu.st = fpu.st.map(|st| st >> 64 << 64 | self.vector(suits) >> 64);
        }
        // Operands that are equal, or nearly, are too rare by chance.
        if self.one_in(6) {
            fpu.st[1] = fpu.st[0] ^ self.pick(&[0, 1, 1 << 79]);
            fpu.xmm = [fpu.xmm[0]; 16]
                .map(|xmm| xmm ^ u128::from(self.rng().bool()) << self.rng().u32(..128));
        }
        fpu
    }

    fn context(&mut self, mode: Mode, suits: MemorySize) -> Context {
        let direction = if self.one_in(4) { rflags::DF } else { 0 };
        Context {
            gpr: std::array::from_fn(|_| self.integer() & mode.mask()),
            rip: 0,
            rflags: self.rng().u64(..) & rflags::ARITHMETIC
                | direction
                | rflags::IF
                | rflags::FIXED,
            fpu: self.fpu(suits),
        }
    }
}

impl Values for Rng {
    fn rng(&mut self) -> &mut Rng {
        self
    }
}

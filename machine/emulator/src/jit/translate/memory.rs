//! Memory operands: computing an address, and resolving it to a host address through the TLB.
//!
//! The guest's linear address is computed into RBP. The inline probe indexes the TLB by its page
//! number and subtracts the entry's tag, which leaves the offset in the page if the entry matches.
//! One unsigned comparison then checks both the page and that the access fits in it. Adding the
//! entry's host address gives the operand. A miss gets more tries in the runtime, and then goes to
//! the interpreter.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::seg;
use reprise_pc::profile::Extra;

use super::{Block, Declined, Tail, Translated};
use crate::host;
use crate::jit::code::Label;
use crate::jit::context::{
    HOST_RAX, HOST_RBP, at, banked, home, segment_base, spill, tlb_host, tlb_tag,
};
use crate::jit::runtime::SIZES;
use crate::mmu::bank::{ENTRIES, Entry};
use crate::mmu::{Access, Mode};

const _: () = assert!(size_of::<Entry>() == 32);
const AND_EAX: u8 = 0x25;

/// The host register with this number and size.
pub(super) fn sized(number: u8, size: usize) -> Register {
    let number = u32::from(number);
    match size {
        // AH to BH come between BL and SPL.
        1 => Register::AL + if number < 4 { number } else { number + 4 },
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => Register::RAX + number,
    }
}

pub(super) fn guest_index(register: Register) -> usize {
    register.full_register().number()
}

/// Whether a part of an address needs no scratch register.
fn has_home(part: Register) -> bool {
    part == Register::None || part.is_gpr() && home(guest_index(part)).is_some()
}

/// The width of a memory operand's address, in bytes.
fn address_size(insn: &Instruction) -> usize {
    let register = [insn.memory_base(), insn.memory_index()]
        .into_iter()
        .find(|&register| register != Register::None);
    register.map_or(insn.memory_displ_size() as usize, Register::size)
}

fn resolved(distance: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RBP, distance.into())
}

/// Declines the forms of address that compilers do not use.
pub(super) fn check_address(insn: &Instruction) -> Translated {
    let usual = match insn.memory_base() {
        Register::RIP => i32::try_from(insn.memory_displacement64() as i64).is_ok(),
        Register::EIP => false,
        _ => address_size(insn) >= 4,
    };
    if usual && !insn.is_vsib() && insn.memory_segment() != Register::CS {
        Ok(())
    } else {
        Err(Declined)
    }
}

/// The sum that a memory operand names, without its segment. RIP as a base stands for the start of
/// the page.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    pub displacement: i64,
    /// In bytes. The sum wraps around there.
    pub width: usize,
}

impl Address {
    pub fn of(insn: &Instruction) -> Self {
        let width = address_size(insn);
        let displacement = insn.memory_displacement64() as i64;
        let displacement = if width == 8 {
            displacement
        } else {
            (displacement as i32).into()
        };
        Self {
            base: insn.memory_base(),
            index: insn.memory_index(),
            scale: insn.memory_index_scale(),
            displacement,
            width,
        }
    }

    pub fn in_register(guest: usize, width: usize) -> Self {
        Self {
            base: sized(guest as u8, width),
            index: Register::None,
            scale: 1,
            displacement: 0,
            width,
        }
    }

    /// Whether it can be computed with RAX as the only scratch register.
    pub fn keeps_rbp(&self) -> bool {
        has_home(self.base) || has_home(self.index)
    }

    /// Whether only the displacements differ.
    pub fn is_beside(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.base, it.index, it.scale, it.width);
        rest(self) == rest(other)
    }
}

impl Block<'_> {
    /// Emits an instruction of our own making.
    pub(super) fn encode(&mut self, insn: &Instruction) {
        let code = self
            .try_encode(insn)
            .ok()
            .expect("the instruction is encodable");
        self.a.extend(code);
    }

    pub(super) fn try_encode(&mut self, insn: &Instruction) -> Result<Vec<u8>, Declined> {
        let encoded = self.translator.encoder.encode(insn, 0);
        let code = self.translator.encoder.take_buffer();
        encoded.map(|_| code).map_err(|_| Declined)
    }

    /// The host register that holds a guest register, after loading it into `scratch` if need be.
    pub(super) fn fetch(&mut self, guest: usize, scratch: u8) -> u8 {
        home(guest).unwrap_or_else(|| {
            dynasm!(self.a; mov Rq(scratch), [BYTE rsp + spill(guest)]);
            scratch
        })
    }

    /// Puts an address in `target`, cut to `size` bytes. Clobbers RAX, and RBP if two of its parts
    /// have no home.
    pub(super) fn offset(&mut self, address: Address, target: u8, size: usize) {
        let for_index = if has_home(address.base) {
            HOST_RAX
        } else {
            HOST_RBP
        };
        let mut part = |register: Register, scratch: u8| match register {
            Register::None => Register::None,
            Register::RIP => {
                dynasm!(self.a; mov Rq(scratch), [BYTE rsp + at!(page) as i8]);
                sized(scratch, 8)
            }
            _ => sized(self.fetch(guest_index(register), scratch), 8),
        };
        let base = part(address.base, HOST_RAX);
        let index = part(address.index, for_index);
        self.sum(
            Address {
                base,
                index,
                ..address
            },
            target,
            size.min(address.width),
        );
    }

    /// Like `offset`, for an address that names the host's registers.
    fn sum(
        &mut self,
        Address {
            base,
            index,
            scale,
            mut displacement,
            ..
        }: Address,
        target: u8,
        size: usize,
    ) {
        let wide = size == 8;
        if !wide {
            displacement = (displacement as i32).into();
        }
        if i32::try_from(displacement).is_err() {
            return dynasm!(self.a; mov Rq(target), QWORD displacement);
        }
        if base != Register::None && index == Register::None && displacement == 0 && wide {
            return dynasm!(self.a; mov Rq(target), Rq(base.number() as u8));
        }
        let displacement_size = if (base, index) == (Register::None, Register::None) {
            8
        } else {
            u32::from(displacement != 0)
        };
        let operand = MemoryOperand::new(
            base,
            index,
            scale,
            displacement,
            displacement_size,
            false,
            Register::None,
        );
        let (code, target) = if wide {
            (Code::Lea_r64_m, sized(target, 8))
        } else {
            (Code::Lea_r32_m, sized(target, 4))
        };
        self.encode(&Instruction::with2(code, target, operand).expect("LEA takes these operands"));
    }

    /// Puts a memory operand's linear address in RBP.
    pub(super) fn address(&mut self, insn: &Instruction) {
        self.free_flags();
        self.resolved = None;
        self.offset(Address::of(insn), HOST_RBP, 8);
        let segment = insn.memory_segment().number();
        match (segment, self.mode) {
            (..seg::FS, _) => {}
            (_, Mode::UserCompat) => dynasm!(self.a
                ; add ebp, [rsp + segment_base(segment)]
                ; or rbp, [rsp + at!(segment_poison) + 8 * (segment - seg::FS) as i32]
            ),
            _ => dynasm!(self.a; add rbp, [rsp + segment_base(segment)]),
        }
    }

    /// Turns the linear address in RBP into a host address, or takes the slow path.
    pub(super) fn resolve(&mut self, size: usize, access: Access) {
        let slow = self.slow();
        self.resolve_or(size, access, slow);
    }

    pub(super) fn resolve_or(&mut self, size: usize, access: Access, miss: Label) {
        let kind = SIZES
            .iter()
            .position(|&known| known == size)
            .filter(|_| access != Access::Fetch);
        if let Some(kind) = kind {
            let (retry, back) = self.retry(
                self.runtime.retry[self.mode as usize][access as usize][kind],
                miss,
            );
            self.probe_tlb(size, access, retry);
            dynasm!(self.a; =>back);
            self.add_host(access);
        } else {
            self.resolve_in_first_way(size, access, miss);
        }
        if self.tests_marks() && access != Access::Fetch {
            self.test_marks(size, miss);
        }
    }

    /// Like `resolve_or`, but with no second try, and no test of marks.
    pub(super) fn resolve_in_first_way(&mut self, size: usize, access: Access, miss: Label) {
        self.probe_tlb(size, access, miss);
        self.add_host(access);
    }

    fn add_host(&mut self, access: Access) {
        let mode = self.mode;
        let host = tlb_host(self.mode);
        match i8::try_from(host) {
            Ok(near) => banked!(self.a, mode; add rbp, [BYTE rsp + rax + near]),
            Err(_) => banked!(self.a, mode; add rbp, [rsp + rax + host]),
        }
        if self.source.table_id.trails {
            self.note_access(access);
        }
    }

    /// Turns the address in RBP into its offset in the page, with the offset of its entry in RAX.
    fn probe_tlb(&mut self, size: usize, access: Access, miss: Label) {
        match host::measurement().profile.extras.contains(&Extra::Bmi2) {
            true => dynasm!(self.a; rorx eax, ebp, 12 - 5),
            false => dynasm!(self.a; mov eax, ebp; shr eax, 12 - 5),
        }
        // The form for EAX alone is a byte shorter than dynasm's.
        self.a.push(AND_EAX);
        self.a.push_u32((ENTRIES as u32 - 1) << 5);
        let mode = self.mode;
        let tag = tlb_tag(self.mode, access);
        match i8::try_from(tag) {
            Ok(near) => banked!(self.a, mode; sub rbp, [BYTE rsp + rax + near]),
            Err(_) => banked!(self.a, mode; sub rbp, [rsp + rax + tag]),
        }
        dynasm!(self.a; cmp rbp, (PAGE_SIZE - size) as i32; ja =>miss);
    }

    /// Loads a pointer-sized register or memory operand into RBP.
    pub(super) fn load_operand(&mut self, insn: &Instruction) -> Translated {
        self.resolved = None;
        if insn.op0_kind() == OpKind::Register {
            let source = self.fetch(guest_index(insn.op0_register()), HOST_RBP);
            self.copy(HOST_RBP, source);
        } else {
            check_address(insn)?;
            self.address(insn);
            self.resolve(self.width(), Access::Read);
            self.load(HOST_RBP, 0);
        }
        Ok(())
    }

    /// Copies a pointer-sized value between registers.
    pub(super) fn copy(&mut self, target: u8, source: u8) {
        match self.width() {
            8 => dynasm!(self.a; mov Rq(target), Rq(source)),
            _ => dynasm!(self.a; mov Rd(target), Rd(source)),
        }
    }

    /// Adds to a pointer-sized value, and keeps the flags.
    pub(super) fn add(&mut self, target: u8, source: u8, delta: i32) {
        let address = Address {
            displacement: delta.into(),
            ..Address::in_register(source.into(), 8)
        };
        self.sum(address, target, self.width());
    }

    /// Loads the pointer-sized value at this distance from the host address in RBP.
    pub(super) fn load(&mut self, target: u8, distance: i32) {
        let code = if self.width() == 8 {
            Code::Mov_r64_rm64
        } else {
            Code::Mov_r32_rm32
        };
        let insn = Instruction::with2(code, sized(target, self.width()), resolved(distance));
        self.encode(&insn.expect("MOV takes these operands"));
    }

    pub(super) fn store(&mut self, distance: i32, source: u8) {
        let code = if self.width() == 8 {
            Code::Mov_rm64_r64
        } else {
            Code::Mov_rm32_r32
        };
        let insn = Instruction::with2(code, resolved(distance), sized(source, self.width()));
        self.encode(&insn.expect("MOV takes these operands"));
    }

    /// A translation belongs to one page. So for an instruction that crosses into the next, it
    /// checks each time that the same bytes follow.
    pub(super) fn check_next_page(&mut self, insn: &Instruction) {
        let bytes = &self
            .source
            .next_page
            .expect("the instruction was decoded from it")[..insn.next_ip() as usize - PAGE_SIZE];
        self.free_flags();
        let differs = self.add_tail(Tail::Interpret {
            index: self.index,
            resumes: false,
        });
        dynasm!(self.a; mov rbp, [rsp + at!(page)]; add rbp, PAGE_SIZE as i32);
        self.resolve_or(bytes.len(), Access::Fetch, differs);
        for (offset, &byte) in (0..).zip(bytes) {
            dynasm!(self.a; cmp BYTE [BYTE rbp + offset], byte as i8; jne =>differs);
        }
    }
}

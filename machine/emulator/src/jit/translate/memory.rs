//! Operands: computing an address, and turning it into a host address through the TLB.

use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, dynasm};
use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::seg;
use reprise_pc::profile::Extra;

use super::{Block, Declined, Tail, Translated};
use crate::host;
use crate::jit::context::{HOST_RAX, HOST_RBP, at, gpr_slot, home, segment_base, tlb_host, tlb_tag};
use crate::jit::runtime::SIZES;
use crate::mmu::tlb::{ENTRIES, Entry};
use crate::mmu::{Access, Mode};

const _: () = assert!(size_of::<Entry>() == 32);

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

/// The width of a memory operand's address, in bytes.
fn address_size(insn: &Instruction) -> usize {
    let register =
        [insn.memory_base(), insn.memory_index()].into_iter().find(|&register| register != Register::None);
    register.map_or(insn.memory_displ_size() as usize, Register::size)
}

/// Declines the forms of address that compilers do not use.
pub(super) fn check_address(insn: &Instruction) -> Translated {
    let usual = match insn.memory_base() {
        Register::RIP => i32::try_from(insn.memory_displacement64() as i64).is_ok(),
        Register::EIP => false,
        _ => address_size(insn) >= 4,
    };
    if usual && insn.memory_segment() != Register::CS { Ok(()) } else { Err(Declined) }
}

impl Block<'_> {
    /// Emits an instruction of our own making.
    pub(super) fn encode(&mut self, insn: &Instruction) {
        let code = self.try_encode(insn).ok().expect("the instruction is encodable");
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
            dynasm!(self.a; mov Rq(scratch), [rsp + gpr_slot(guest)]);
            scratch
        })
    }

    /// Puts a memory operand's offset in `target`, cut to `size` bytes. Spoils RAX and RBP, but no flag.
    pub(super) fn offset(&mut self, insn: &Instruction, target: u8, size: usize) {
        let mut displacement = insn.memory_displacement64() as i64;
        let wide = size.min(address_size(insn)) == 8;
        let mut part = |register: Register, scratch: u8| match register {
            Register::None => Register::None,
            Register::RIP => {
                dynasm!(self.a; mov Rq(scratch), [BYTE rsp + at!(page) as i8]);
                sized(scratch, 8)
            }
            _ => sized(self.fetch(guest_index(register), scratch), 8),
        };
        let (base, index) = (part(insn.memory_base(), HOST_RBP), part(insn.memory_index(), HOST_RAX));
        if !wide {
            displacement = (displacement as i32).into();
        }
        if i32::try_from(displacement).is_err() {
            return dynasm!(self.a; mov Rq(target), QWORD displacement);
        }
        if base != Register::None && index == Register::None && displacement == 0 && wide {
            return dynasm!(self.a; mov Rq(target), Rq(base.number() as u8));
        }
        let displacement_size =
            if (base, index) == (Register::None, Register::None) { 8 } else { u32::from(displacement != 0) };
        let operand = MemoryOperand::new(
            base,
            index,
            insn.memory_index_scale(),
            displacement,
            displacement_size,
            false,
            Register::None,
        );
        let (code, target) =
            if wide { (Code::Lea_r64_m, sized(target, 8)) } else { (Code::Lea_r32_m, sized(target, 4)) };
        self.encode(&Instruction::with2(code, target, operand).expect("LEA takes these operands"));
    }

    /// Puts a memory operand's linear address in RBP.
    pub(super) fn address(&mut self, insn: &Instruction) {
        self.free_flags();
        self.offset(insn, HOST_RBP, 8);
        let segment = insn.memory_segment().number();
        match (segment, self.mode) {
            (..seg::FS, _) => {}
            (_, Mode::UserCompat) => dynasm!(self.a
                ; add ebp, [rsp + segment_base(segment)]
                ; or rbp, [rsp + at!(spoilers) + 8 * (segment - seg::FS) as i32]
            ),
            _ => dynasm!(self.a; add rbp, [rsp + segment_base(segment)]),
        }
    }

    /// Turns the linear address in RBP into a host address, or takes the slow path.
    pub(super) fn reach(&mut self, size: usize, access: Access) {
        let slow = self.slow();
        self.reach_or(size, access, slow);
    }

    pub(super) fn reach_or(&mut self, size: usize, access: Access, miss: DynamicLabel) {
        let kind = SIZES.iter().position(|&known| known == size).filter(|_| access != Access::Fetch);
        let Some(kind) = kind else { return self.reach_whole_page(size, access, miss) };
        let (retry, back) = self.retry(self.runtime.retry[self.mode as usize][access as usize][kind], miss);
        self.probe_tlb(size, access, retry);
        dynasm!(self.a; =>back; add rbp, [rsp + rax + tlb_host(self.mode)]);
    }

    /// The same, but with no second try.
    pub(super) fn reach_whole_page(&mut self, size: usize, access: Access, miss: DynamicLabel) {
        self.probe_tlb(size, access, miss);
        dynasm!(self.a; add rbp, [rsp + rax + tlb_host(self.mode)]);
    }

    /// Turns the address in RBP into its offset in the page, with the offset of its entry in RAX.
    fn probe_tlb(&mut self, size: usize, access: Access, miss: DynamicLabel) {
        match host::measurement().profile.extras.contains(&Extra::Bmi2) {
            true => dynasm!(self.a; rorx eax, ebp, 12 - 5),
            false => dynasm!(self.a; mov eax, ebp; shr eax, 12 - 5),
        }
        dynasm!(self.a
            ; and eax, (ENTRIES as i32 - 1) << 5
            ; sub rbp, [rsp + rax + tlb_tag(self.mode, access)]
            ; cmp rbp, (PAGE_SIZE - size) as i32
            ; ja =>miss
        );
    }

    /// Loads a pointer-sized register or memory operand into RBP.
    pub(super) fn load_operand(&mut self, insn: &Instruction) -> Translated {
        if insn.op0_kind() == OpKind::Register {
            let source = self.fetch(guest_index(insn.op0_register()), HOST_RBP);
            self.copy(HOST_RBP, source);
        } else {
            check_address(insn)?;
            self.address(insn);
            self.reach(self.width(), Access::Read);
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
        match (self.width(), i8::try_from(delta)) {
            (_, Ok(0)) => self.copy(target, source),
            (8, Ok(delta)) => dynasm!(self.a; lea Rq(target), [BYTE Rq(source) + delta]),
            (_, Ok(delta)) => dynasm!(self.a; lea Rd(target), [BYTE Rq(source) + delta]),
            (8, _) => dynasm!(self.a; lea Rq(target), [Rq(source) + delta]),
            _ => dynasm!(self.a; lea Rd(target), [Rq(source) + delta]),
        }
    }

    /// Loads the pointer-sized value in the given slot from the host address in RBP on.
    pub(super) fn load(&mut self, target: u8, slot: usize) {
        match self.width() {
            8 => dynasm!(self.a; mov Rq(target), [BYTE rbp + 8 * slot as i8]),
            _ => dynasm!(self.a; mov Rd(target), [BYTE rbp + 4 * slot as i8]),
        }
    }

    pub(super) fn store(&mut self, slot: usize, source: u8) {
        match self.width() {
            8 => dynasm!(self.a; mov [BYTE rbp + 8 * slot as i8], Rq(source)),
            _ => dynasm!(self.a; mov [BYTE rbp + 4 * slot as i8], Rd(source)),
        }
    }

    /// A translation belongs to one page. So for an instruction that crosses into the next, it checks
    /// each time that the same bytes follow.
    pub(super) fn check_next_page(&mut self, insn: &Instruction) {
        let bytes = &self.source.next_page.expect("the instruction was decoded from it")
            [..insn.next_ip() as usize - PAGE_SIZE];
        let differs = self.later(Tail::Interpret { index: self.index, resumes: false });
        self.free_flags();
        dynasm!(self.a; mov rbp, [rsp + at!(page)]; add rbp, PAGE_SIZE as i32);
        self.reach_or(bytes.len(), Access::Fetch, differs);
        for (offset, &byte) in (0..).zip(bytes) {
            dynasm!(self.a; cmp BYTE [BYTE rbp + offset], byte as i8; jne =>differs);
        }
    }
}

//! Instructions that run as themselves, with their registers renamed and their memory operand
//! checked.
//!
//! The instruction is encoded again with each guest register replaced by the host register that
//! holds it. A guest register that lives in memory is loaded into a scratch register first, and
//! stored afterwards. A memory operand is resolved through the TLB, and replaced by one that is
//! based on RBP.

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{
    Code, CodeSize, Instruction, InstructionInfoOptions, Mnemonic, OpAccess, OpCodeOperandKind,
    OpKind, Register, RflagsBits,
};
use reprise_pc::cpu::bits::gpr;

use super::allowed;
use super::foreign::is_counted;
use super::memory::{Address, check_address, guest_index, sized};
use super::runs::access_of;
use super::{Block, Declined, Flags, Translated};
use crate::interpreter::integer;
use crate::interpreter::operands::{is_high_byte, operand_size};
use crate::jit::context::{GUEST_RAX, HOST_RAX, HOST_RBP, at, gpr_slot, home, spill};
use crate::mmu::Access;

const ARITHMETIC: u32 = RflagsBits::CF
    | RflagsBits::PF
    | RflagsBits::AF
    | RflagsBits::ZF
    | RflagsBits::SF
    | RflagsBits::OF;

/// When scratch registers run out, these step aside. No instruction that needs one uses them
/// without naming them.
const LENDERS: [u8; 3] = [gpr::RBX as u8, gpr::RSI as u8, gpr::RDI as u8];

/// A guest register that is in a scratch register for the length of one instruction.
struct Borrowed {
    guest: usize,
    host: u8,
    read: bool,
    written: bool,
}

/// The same operation in a form that 64-bit mode has, and that takes any register and address.
fn general_form(code: Code) -> Code {
    use Code::*;
    match code {
        Inc_r16 => Inc_rm16,
        Inc_r32 => Inc_rm32,
        Dec_r16 => Dec_rm16,
        Dec_r32 => Dec_rm32,
        Add_EAX_imm32 => Add_rm32_imm32,
        Add_RAX_imm32 => Add_rm64_imm32,
        And_EAX_imm32 => And_rm32_imm32,
        And_RAX_imm32 => And_rm64_imm32,
        Cmp_AL_imm8 => Cmp_rm8_imm8,
        Cmp_EAX_imm32 => Cmp_rm32_imm32,
        Cmp_RAX_imm32 => Cmp_rm64_imm32,
        Test_AL_imm8 => Test_rm8_imm8,
        Test_EAX_imm32 => Test_rm32_imm32,
        Mov_AL_moffs8 => Mov_r8_rm8,
        Mov_AX_moffs16 => Mov_r16_rm16,
        Mov_EAX_moffs32 => Mov_r32_rm32,
        Mov_RAX_moffs64 => Mov_r64_rm64,
        Mov_moffs8_AL => Mov_rm8_r8,
        Mov_moffs16_AX => Mov_rm16_r16,
        Mov_moffs32_EAX => Mov_rm32_r32,
        Mov_moffs64_RAX => Mov_rm64_r64,
        _ => code,
    }
}

fn general_registers(insn: &Instruction) -> impl Iterator<Item = (u32, Register)> {
    let registers = (0..insn.op_count()).filter(|&n| insn.op_kind(n) == OpKind::Register);
    registers
        .map(|n| (n, insn.op_register(n)))
        .filter(|(_, register)| register.is_gpr())
}

/// Whether the guest's RAX must be in the host's RAX, and not in its home.
fn pins_rax(insn: &Instruction) -> bool {
    use OpCodeOperandKind::{al, ax, eax, rax};
    // An instruction with a high byte can have no REX prefix, which RAX's home needs.
    let beside_high_byte = general_registers(insn).any(|(_, register)| is_high_byte(register))
        && general_registers(insn).any(|(_, register)| guest_index(register) == gpr::RAX);
    let in_opcode = insn
        .op_code()
        .op_kinds()
        .iter()
        .any(|kind| [al, ax, eax, rax].contains(kind));
    beside_high_byte || in_opcode || allowed::implies_rax(insn)
}

fn modified_flags(insn: &Instruction) -> u32 {
    match insn.mnemonic() {
        // iced knows that a rotation by the operand's width and one changes nothing, but it may
        // change OF.
        Mnemonic::Rcl | Mnemonic::Rcr | Mnemonic::Rol | Mnemonic::Ror => {
            RflagsBits::CF | RflagsBits::OF
        }
        _ => insn.rflags_modified() & ARITHMETIC,
    }
}

impl Block<'_> {
    pub(super) fn native(&mut self, insn: &Instruction) -> Translated {
        if insn.mnemonic() == Mnemonic::Lea {
            return self.lea(insn);
        }
        let vectors = allowed::unit(insn, &self.translator.profile).ok_or(Declined)?;
        // Only the interpreter tells a trail which lanes were moved.
        if allowed::is_masked(insn) && self.source.table_id.trails {
            return Err(Declined);
        }
        self.run_natively(insn, |block| block.need_vectors(vectors))
    }

    /// `load_registers` makes sure that the host has the guest's other registers.
    pub(super) fn run_natively(
        &mut self,
        insn: &Instruction,
        load_registers: impl FnOnce(&mut Self),
    ) -> Translated {
        let info = self.translator.info.info_options(
            insn,
            InstructionInfoOptions::NO_MEMORY_USAGE | InstructionInfoOptions::NO_REGISTER_USAGE,
        );
        let accesses: [OpAccess; 4] = std::array::from_fn(|n| info.op_access(n as u32));
        let memory = (0..insn.op_count()).find(|&n| insn.op_kind(n) == OpKind::Memory);
        if memory.is_some() {
            check_address(insn)?;
        }
        let divides = matches!(insn.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);

        if (divides || allowed::is_bit_string(insn)) && operand_size(insn, 0) < 4 {
            return Err(Declined);
        }
        let (mut renamed, borrowed) = rename(insn, accesses, memory.is_some())?;
        let mut code = self.try_encode(&renamed)?;
        let correction = self.correction(insn)?;

        load_registers(self);
        let distance = memory.map_or(0, |operand| {
            self.memory_operand(insn, access_of(accesses[operand as usize]))
        });
        if distance != 0 {
            renamed.set_memory_displacement64(distance as u64);
            code = self
                .try_encode(&renamed)
                .ok()
                .expect("only its displacement has changed");
        }
        if divides {
            self.check_division(insn, distance);
        }
        if correction.is_some() {
            self.prepare_correction(insn);
        }
        if self.depends_on_flags(insn) {
            self.need_flags();
        }
        let lenders = || {
            borrowed
                .iter()
                .map(|borrowed| borrowed.host)
                .filter(|host| LENDERS.contains(host))
        };
        lenders().for_each(|host| dynasm!(self.a; mov [rsp + gpr_slot(host.into())], Rq(host)));
        for Borrowed { guest, host, .. } in borrowed.iter().filter(|borrowed| borrowed.read) {
            let source = self.fetch(*guest, *host);
            if source != *host {
                dynasm!(self.a; mov Rq(*host), Rq(source));
            }
        }
        self.a.extend(code);
        for Borrowed { guest, host, .. } in borrowed.iter().filter(|borrowed| borrowed.written) {
            self.put(*guest, *host);
        }
        lenders().for_each(|host| dynasm!(self.a; mov Rq(host), [rsp + gpr_slot(host.into())]));
        if modified_flags(insn) != 0 {
            self.flags = Flags::Host(self.index);
        }
        if let Some(correction) = correction {
            self.correct(insn, correction);
        }
        self.keeps_resolved =
            correction.is_none() && borrowed.iter().all(|borrowed| borrowed.host != HOST_RBP);
        Ok(())
    }

    pub(super) fn put(&mut self, guest: usize, source: u8) {
        match home(guest) {
            Some(host) if host == source => {}
            Some(host) => dynasm!(self.a; mov Rq(host), Rq(source)),
            None => dynasm!(self.a; mov [BYTE rsp + spill(guest)], Rq(source)),
        }
    }

    /// Whether the flags or the result after the instruction can depend on the flags before it.
    fn depends_on_flags(&self, insn: &Instruction) -> bool {
        let modified = modified_flags(insn);

        let keeps = integer::family(insn)
            .is_some_and(|family| self.translator.profile.flags.kept(family) != 0);
        let merges = modified != 0 && (modified != ARITHMETIC || is_counted(insn) || keeps);
        insn.rflags_read() & ARITHMETIC != 0 || merges && !self.flags_are_dead_after(self.index)
    }

    fn lea(&mut self, insn: &Instruction) -> Translated {
        let guest = guest_index(insn.op0_register());
        let size = insn.op0_register().size();
        check_address(insn).and(if size < 4 { Err(Declined) } else { Ok(()) })?;
        let target = home(guest).unwrap_or(HOST_RAX);
        let address = Address::of(insn);
        self.offset(address, target, size);
        self.put(guest, target);
        self.keeps_resolved = address.keeps_rbp();
        Ok(())
    }

    /// Leaves a host address in RBP, and returns how far from it the renamed instruction's operand
    /// is.
    fn memory_operand(&mut self, insn: &Instruction, access: Access) -> i32 {
        let distance = match self.operand_range(insn, access) {
            Some(range) => self.resolve_range(range),
            None => {
                self.resolve_alone(insn, access);
                0
            }
        };
        if let alignment @ 2.. = allowed::alignment(insn) {
            self.free_flags();
            let slow = self.slow();
            dynasm!(self.a
                ; lea eax, [BYTE rbp + distance as i8]
                ; test al, alignment as i8 - 1
                ; jnz =>slow
            );
        }
        distance
    }

    fn resolve_alone(&mut self, insn: &Instruction, access: Access) {
        let size = insn.memory_size().size();
        self.address(insn);
        if !allowed::is_bit_string(insn) {
            return self.resolve(size, access);
        }
        // The bit's number picks a word at any distance. Check that word, and give the instruction
        // the base from which it will find the same one.
        let number = self.fetch(guest_index(insn.op1_register()), HOST_RAX);
        match size {
            8 => dynasm!(self.a; mov rax, Rq(number)),
            _ => dynasm!(self.a; movsxd rax, Rd(number)),
        }
        dynasm!(self.a
            ; sar rax, 3
            ; and rax, -(size as i32)
            ; mov [rsp + at!(scratch_slot)], rax
            ; add rbp, rax
        );
        self.resolve(size, access);
        dynasm!(self.a; sub rbp, [rsp + at!(scratch_slot)]);
    }

    /// Takes the slow path unless the quotient is sure to fit.
    fn check_division(&mut self, insn: &Instruction, distance: i32) {
        self.free_flags();
        let slow = self.slow();
        let signed = insn.mnemonic() == Mnemonic::Idiv;
        let wide = operand_size(insn, 0) == 8;
        match insn.op0_kind() {
            OpKind::Register => {
                let divisor = self.fetch(guest_index(insn.op0_register()), HOST_RAX);
                dynasm!(self.a; mov rax, Rq(divisor));
            }
            _ if wide => dynasm!(self.a; mov rax, [rbp + distance]),
            _ => dynasm!(self.a; mov eax, [rbp + distance]),
        }
        // A signed division is safe if the dividend fits in its low half and the divisor is not 0
        // or -1.
        match (signed, wide) {
            (false, true) => dynasm!(self.a; cmp rdx, rax; jae =>slow),
            (false, false) => dynasm!(self.a; cmp edx, eax; jae =>slow),
            (true, true) => dynasm!(self.a
                ; inc rax; cmp rax, 1; jbe =>slow
                ; mov rax, Rq(GUEST_RAX); sar rax, 63; cmp rax, rdx; jne =>slow
            ),
            (true, false) => dynasm!(self.a
                ; inc eax; cmp eax, 1; jbe =>slow
                ; mov eax, Rd(GUEST_RAX); sar eax, 31; cmp eax, edx; jne =>slow
            ),
        }
    }
}

/// The same instruction for 64-bit mode, without the prefixes that have nothing to do there.
pub(super) fn for_host(insn: &Instruction) -> Instruction {
    let mut plain = *insn;
    plain.set_code(general_form(insn.code()));
    plain.set_code_size(CodeSize::Code64);
    // There is one CPU, so a lock is idle.
    plain.set_has_lock_prefix(false);
    plain.set_has_rep_prefix(false);
    plain.set_has_repne_prefix(false);
    plain.set_segment_prefix(Register::None);
    plain
}

/// Rewrites an instruction to use the host's registers, and `[rbp]` for its memory operand.
fn rename(
    insn: &Instruction,
    accesses: [OpAccess; 4],
    has_memory: bool,
) -> Result<(Instruction, Vec<Borrowed>), Declined> {
    let mut renamed = for_host(insn);
    if has_memory {
        renamed.set_memory_base(Register::RBP);
        renamed.set_memory_index(Register::None);
        renamed.set_memory_index_scale(1);
        renamed.set_memory_displacement64(0);
        renamed.set_memory_displ_size(1);
    }

    let pinned = pins_rax(&renamed);
    let names = |host| {
        general_registers(insn).any(|(_, register)| guest_index(register) == usize::from(host))
    };
    let mut scratch = [
        (!pinned).then_some(HOST_RAX),
        (!has_memory).then_some(HOST_RBP),
    ]
    .into_iter()
    .flatten()
    .chain(LENDERS.into_iter().filter(|&host| !names(host)));
    // Beside a high byte, no register that needs a REX prefix can be named: `movzx ebp, bh`.
    let nameable = if general_registers(insn).any(|(_, register)| is_high_byte(register)) {
        8
    } else {
        16
    };
    let mut borrowed = Vec::new();
    if pinned {
        borrowed.push(Borrowed {
            guest: gpr::RAX,
            host: HOST_RAX,
            read: true,
            written: true,
        });
    }
    for (operand, register) in
        general_registers(insn).filter(|&(_, register)| !is_high_byte(register))
    {
        let guest = guest_index(register);
        if home(guest).is_none_or(|host| host >= nameable)
            && !borrowed.iter().any(|borrowed| borrowed.guest == guest)
        {
            borrowed.push(Borrowed {
                guest,
                host: scratch.next().ok_or(Declined)?,
                read: false,
                written: false,
            });
        }
        let host = match borrowed.iter_mut().find(|borrowed| borrowed.guest == guest) {
            Some(borrowed) => {
                // Whatever the manual says, BSF and BSR keep their target when the source is zero.
                let replaced = accesses[operand as usize] == OpAccess::Write
                    && register.size() >= 4
                    && !matches!(insn.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr);
                borrowed.read |= !replaced;
                borrowed.written |= access_of(accesses[operand as usize]) == Access::Write;
                borrowed.host
            }
            None => home(guest).expect("it was not borrowed"),
        };
        renamed.set_op_register(operand, sized(host, register.size()));
    }
    Ok((renamed, borrowed))
}

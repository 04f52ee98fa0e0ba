//! String instructions. Each iteration of a REP retires as one instruction.

use iced_x86::{Code, Mnemonic, OpKind};
use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::{gpr, rflags};
use reprise_pc::cpu::{Stop, Target, Vendor};

use super::memory::Located;
use super::{HANDLERS, Handler, Step};
use crate::mmu::Access;
use crate::trap::Outcome;

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Mnemonic::*;
    if !code.is_string_instruction() {
        return None;
    }
    Some(match code.mnemonic() {
        Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq => {
            |step| step.repeat(Operation::Compare)
        }
        Insb | Insw | Insd => |step| step.repeat(Operation::Input),
        Outsb | Outsw | Outsd => |step| step.repeat(Operation::Output),
        _ => |step| step.repeat(Operation::Move),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    /// MOVS, STOS and LODS all copy their second operand to their first.
    Move,
    Compare,
    Input,
    Output,
}

/// The register that indexes a string operand, and how many of its bytes count.
fn index(kind: OpKind) -> Option<(usize, usize)> {
    Some(match kind {
        OpKind::MemorySegSI => (gpr::RSI, 2),
        OpKind::MemorySegESI => (gpr::RSI, 4),
        OpKind::MemorySegRSI => (gpr::RSI, 8),
        OpKind::MemoryESDI => (gpr::RDI, 2),
        OpKind::MemoryESEDI => (gpr::RDI, 4),
        OpKind::MemoryESRDI => (gpr::RDI, 8),
        _ => return None,
    })
}

impl Step<'_> {
    fn indexes(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        [self.insn.op0_kind(), self.insn.op1_kind()]
            .into_iter()
            .filter_map(index)
    }

    fn repeat(&mut self, operation: Operation) -> Outcome {
        if !self.insn.has_rep_prefix() && !self.insn.has_repne_prefix() {
            return self.iterate(operation);
        }
        let width = self.indexes().next().map_or(8, |(_, width)| width);
        let count = self.gpr(gpr::RCX, width);
        if count == 0 {
            return Ok(());
        }

        let old_flags = self.core.state.rflags;
        let most = count.min(self.allowance);
        let mut done = if operation == Operation::Move && most > 1 && width > 2 {
            self.move_many(most)
        } else {
            0
        };
        if done == 0 {
            self.iterate(operation)?;
            done = 1;
        }
        self.set_gpr(gpr::RCX, width, count - done);
        self.core.retired += done - 1;

        let settled = operation == Operation::Compare
            && self.core.state.flag(rflags::ZF) != self.insn.has_rep_prefix();
        if done < count && !settled {
            self.next_rip = self.core.state.rip;
            if self.profile.compare_restores_flags {
                self.core.state.set_flags(rflags::ARITHMETIC, old_flags);
            }
        }
        // KVM cannot tell where a REP ends, so its device accesses are no synchronous points.
        self.stop = self.stop.take().map(|_| Stop::Paused);
        Ok(())
    }

    fn iterate(&mut self, operation: Operation) -> Outcome {
        let size = self.insn.memory_size().size();
        let port = self.gpr(gpr::RDX, 2) as u16;
        match operation {
            Operation::Move => {
                let value = self.get(1)?;
                self.set(0, value)?;
            }
            Operation::Compare => {
                // If both operands would fault, AMD's CPUs report the second.
                if self.profile.vendor == Vendor::Amd {
                    self.locate(self.pointer(1), size, Access::Read)?;
                }
                HANDLERS[Code::Cmp_rm8_r8 as usize].expect("CMP has a handler")(self)?;
            }
            Operation::Input => {
                self.check_port(port, size)?;
                let target = self.locate(self.pointer(0), size, Access::Write)?;
                let mut data = [0; 4];
                self.device_read(Target::Port(port), &mut data[..size]);
                self.write_located(&target, &data[..size]);
            }
            Operation::Output => {
                self.check_port(port, size)?;
                let data = self.get(1)?.to_le_bytes();
                self.device_write(Target::Port(port), &data[..size]);
            }
        }
        self.advance_indexes(size as u64);
        Ok(())
    }

    fn advance_indexes(&mut self, bytes: u64) {
        let delta = if self.core.state.flag(rflags::DF) {
            bytes.wrapping_neg()
        } else {
            bytes
        };
        for (register, width) in self.indexes() {
            self.set_gpr(
                register,
                width,
                self.gpr(register, width).wrapping_add(delta),
            );
        }
    }

    /// Does up to `most` iterations of a forward MOVS or STOS at once, as far as the end of a page,
    /// and says how many. Whatever is unusual, faults included, is left to single iterations.
    fn move_many(&mut self, most: u64) -> u64 {
        if self.core.state.flag(rflags::DF) || self.insn.op0_kind() == OpKind::Register {
            return 0;
        }
        let size = self.insn.memory_size().size();
        let mut len = most.min(PAGE_SIZE as u64) as usize * size;
        // The source comes first, so that the target is not marked dirty if the source faults.
        let mut places = [None, None];
        for (operand, access) in [(1, Access::Read), (0, Access::Write)] {
            if self.insn.op_kind(operand) != OpKind::Register {
                let Some((at, room)) = self.contiguous(self.pointer(operand), len, access) else {
                    return 0;
                };
                places[operand as usize] = Some(at);
                len = room;
            }
        }
        let [Some(to), from] = places else { return 0 };
        let target = to.parts[0];
        let source = from.as_ref().map(|from| from.parts[0]);
        if let Some(ahead) = source.and_then(|source| target.0.checked_sub(source.0)) {
            // Iterations that read what earlier ones wrote cannot be done together.
            len = len.min(ahead as usize);
        }
        len -= len % size;
        if len == 0 {
            return 0;
        }

        let pattern = self.gpr(gpr::RAX, size).to_le_bytes();
        if self.core.logging {
            return self.move_logged(from, to, len, &pattern[..size]);
        }
        let moved = match source {
            Some(source) => self.ram.copy(source, target, len),
            None if pattern[1..size].iter().all(|&byte| byte == pattern[0]) => self
                .ram
                .slice_mut(target, len)
                .map(|bytes| bytes.fill(pattern[0])),
            None => self.ram.slice_mut(target, len).map(|bytes| {
                bytes
                    .chunks_exact_mut(size)
                    .for_each(|element| element.copy_from_slice(&pattern[..size]));
            }),
        };
        if moved.is_err() {
            return 0;
        }
        if let Some(source) = source {
            self.note_span(source, len, false);
        }
        self.note_span(target, len, true);
        self.advance_indexes(len as u64);
        (len / size) as u64
    }

    /// The same move, by way of the loads and stores that note what they do.
    #[cold]
    fn move_logged(
        &mut self,
        from: Option<Located>,
        to: Located,
        len: usize,
        pattern: &[u8],
    ) -> u64 {
        if from
            .iter()
            .chain([&to])
            .any(|place| !self.ram.contains(place.parts[0]))
        {
            return 0;
        }
        let mut data = pattern.repeat(len / pattern.len());
        if let Some(from) = from {
            self.read_located(&Located { split: len, ..from }, &mut data);
        }
        self.write_located(&Located { split: len, ..to }, &data);
        self.advance_indexes(len as u64);
        (len / pattern.len()) as u64
    }
}

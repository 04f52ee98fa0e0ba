//! Loads and stores: segmentation, then paging, then RAM or a device.

use iced_x86::{InstructionInfoFactory, OpAccess, Register};
use reprise_pc::cpu::bits::{gpr, seg};
use reprise_pc::cpu::{Segment, Stop, Target};
use reprise_pc::{PAGE_SIZE, PhysAddr, VirtAddr};

use super::{Step, mask};
use crate::mmu::error::{PRESENT, WRITE};
use crate::mmu::{Access, Mode};
use crate::trap::{Outcome, Trap};

/// An address before segmentation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pointer {
    pub segment: usize,
    pub offset: u64,
}

impl Pointer {
    pub fn new(segment: Register, offset: u64) -> Self {
        Self {
            segment: segment.number(),
            offset,
        }
    }

    pub fn plus(self, bytes: u64) -> Self {
        Self {
            offset: self.offset.wrapping_add(bytes),
            ..self
        }
    }
}

/// An access of at most a page, which has passed every check. It has a part in each page it
/// touches.
pub(super) struct Located {
    pub address: VirtAddr,
    pub parts: [PhysAddr; 2],
    pub split: usize,
}

impl Step<'_> {
    /// Applies segmentation to an access of `len` bytes.
    #[inline]
    pub(super) fn linear(&self, at: Pointer, len: usize, access: Access) -> Outcome<VirtAddr> {
        let segment = &self.core.state.segments[at.segment];
        let refusal = if at.segment == seg::SS {
            Trap::Stack(0)
        } else {
            Trap::Protection(0)
        };
        if self.core.state.bitness() == 64 {
            let address = VirtAddr(at.offset)
                + if at.segment >= seg::FS {
                    segment.base
                } else {
                    0
                };
            let canonical = address.is_canonical() && (address + (len as u64 - 1)).is_canonical();
            return if canonical { Ok(address) } else { Err(refusal) };
        }
        let first = u64::from(at.offset as u32);
        let limit = u64::from(segment.limit);
        let last = first + len as u64 - 1;
        let is_code = segment.has(Segment::CODE);
        let within = if !is_code && segment.has(Segment::DOWN_CONFORMING) {
            first > limit && last <= mask(if segment.has(Segment::BIG) { 4 } else { 2 })
        } else {
            last <= limit
        };
        let permitted = match access {
            Access::Write => !is_code && segment.has(Segment::READ_WRITE),
            _ => !is_code || segment.has(Segment::READ_WRITE),
        };
        if segment.has(Segment::PRESENT) && within && permitted {
            Ok(VirtAddr(u64::from(segment.base.wrapping_add(first) as u32)))
        } else {
            Err(refusal)
        }
    }

    #[inline]
    pub(super) fn locate_linear(
        &mut self,
        at: VirtAddr,
        len: usize,
        access: Access,
        mode: Mode,
    ) -> Outcome<Located> {
        let split = len.min(PAGE_SIZE - at.offset());
        let first = self.core.translate(self.ram, at, access, mode)?;
        let second = if split < len {
            let next = at + split as u64;
            let wraps = next.0 == 1 << 32 && self.core.state.bitness() != 64;
            self.core.translate(
                self.ram,
                if wraps { VirtAddr(0) } else { next },
                access,
                mode,
            )?
        } else {
            first
        };
        Ok(Located {
            address: at,
            parts: [first, second],
            split,
        })
    }

    /// Raises whatever fault the access would, without making it.
    #[inline]
    pub(super) fn locate(&mut self, at: Pointer, len: usize, access: Access) -> Outcome<Located> {
        let address = self.linear(at, len, access)?;
        let located = self.locate_linear(address, len, access, Mode::of(&self.core.state))?;
        let state = &self.core.state;
        if super::debug::checks_alignment(state) {
            let alignment = match len {
                2 | 4 | 8 => len as u64,
                10 => 8,
                _ => 1,
            };
            if !address.0.is_multiple_of(alignment) {
                return Err(Trap::Alignment);
            }
        }
        if state.dr7 & super::debug::ENABLED != 0 {
            self.core.watchpoint_hits |= super::debug::matches(state, address, len, access);
        }
        Ok(located)
    }

    /// Where an access of up to `len` bytes begins, and how many of them are in that page.
    pub(super) fn contiguous(
        &mut self,
        at: Pointer,
        len: usize,
        access: Access,
    ) -> Option<(Located, usize)> {
        let len = len.min(PAGE_SIZE - self.linear(at, 1, access).ok()?.offset());
        Some((self.locate(at, len, access).ok()?, len))
    }

    /// Reads a descriptor table or the TSS, which the CPU does with the kernel's rights.
    pub(super) fn system_load(&mut self, address: u64, size: usize) -> Outcome<u64> {
        let located = self.locate_system(address, size, Access::Read)?;
        let mut bytes = [0; 8];
        self.read_located(&located, &mut bytes[..size]);
        Ok(u64::from_le_bytes(bytes))
    }

    pub(super) fn system_store(&mut self, address: u64, bytes: &[u8]) -> Outcome {
        let located = self.locate_system(address, bytes.len(), Access::Write)?;
        self.write_located(&located, bytes);
        Ok(())
    }

    fn locate_system(&mut self, address: u64, len: usize, access: Access) -> Outcome<Located> {
        let address = VirtAddr(address);
        if !address.is_canonical() || !(address + len as u64).is_canonical() {
            return Err(Trap::Protection(0));
        }
        self.locate_linear(address, len, access, Mode::Kernel)
    }

    /// A fault as the profile's CPU reports it.
    #[cold]
    pub(super) fn as_profiled(&self, trap: Trap) -> Trap {
        let updates = || {
            let mut factory = InstructionInfoFactory::new();
            let mut accesses = factory
                .info(&self.insn)
                .used_memory()
                .iter()
                .map(|memory| memory.access());
            accesses.any(|access| matches!(access, OpAccess::ReadWrite | OpAccess::ReadCondWrite))
        };
        match trap {
            Trap::Page { address, error }
                if self.profile.software_faults && error & PRESENT == 0 && updates() =>
            {
                Trap::Page {
                    address,
                    error: error & !WRITE,
                }
            }
            _ => trap,
        }
    }

    /// Raises #GP unless `at` is aligned to this many bytes, as most SSE instructions demand.
    pub(super) fn require_alignment(&self, at: Pointer, bytes: usize) -> Outcome {
        let address = self.linear(at, 1, Access::Read)?;
        if address.0.is_multiple_of(bytes as u64) {
            Ok(())
        } else {
            Err(Trap::Protection(0))
        }
    }

    #[inline]
    pub(super) fn read_located(&mut self, located: &Located, buffer: &mut [u8]) {
        if located.split == buffer.len() {
            self.read_part(located.parts[0], buffer);
        } else {
            let (first, second) = buffer.split_at_mut(located.split);
            self.read_part(located.parts[0], first);
            self.read_part(located.parts[1], second);
        }
        if self.core.logging {
            self.log(located, buffer, false);
        }
    }

    #[inline]
    fn read_part(&mut self, at: PhysAddr, part: &mut [u8]) {
        self.note_span(at, part.len(), false);
        if let Ok(bytes) = self.ram.slice(at, part.len()) {
            return part.copy_from_slice(bytes);
        }
        for (offset, piece) in (0..).step_by(8).zip(part.chunks_mut(8)) {
            self.device_read(Target::Memory(at + offset), piece);
        }
    }

    #[inline(always)]
    pub(super) fn write_located(&mut self, located: &Located, bytes: &[u8]) {
        if self.core.logging {
            self.log(located, bytes, true);
        }
        if located.split == bytes.len() {
            return self.write_part(located.parts[0], bytes);
        }
        let (first, second) = bytes.split_at(located.split);
        self.write_part(located.parts[0], first);
        self.write_part(located.parts[1], second);
    }

    #[inline]
    fn write_part(&mut self, at: PhysAddr, part: &[u8]) {
        self.note_span(at, part.len(), true);
        if let Ok(memory) = self.ram.slice_mut(at, part.len()) {
            if let Some(journal) = &mut self.journal {
                journal.push((at, memory.to_vec()));
            }
            return memory.copy_from_slice(part);
        }
        for (offset, piece) in (0..).step_by(8).zip(part.chunks(8)) {
            self.device_write(Target::Memory(at + offset), piece);
        }
    }

    pub(super) fn device_read(&mut self, from: Target, data: &mut [u8]) {
        self.stop = Some(Stop::Device);
        self.bus.read(self.ram, from, data);
    }

    pub(super) fn device_write(&mut self, to: Target, data: &[u8]) {
        self.stop = Some(Stop::Device);
        self.bus.write(self.ram, to, data);
    }

    #[inline]
    pub(super) fn read_bytes(&mut self, at: Pointer, buffer: &mut [u8]) -> Outcome {
        let located = self.locate(at, buffer.len(), Access::Read)?;
        self.read_located(&located, buffer);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn write_bytes(&mut self, at: Pointer, bytes: &[u8]) -> Outcome {
        let located = self.locate(at, bytes.len(), Access::Write)?;
        self.write_located(&located, bytes);
        Ok(())
    }

    /// Reads a number of up to eight bytes.
    pub(super) fn load(&mut self, at: Pointer, size: usize) -> Outcome<u64> {
        let located = self.locate(at, size, Access::Read)?;
        Ok(self.load_located(&located, size))
    }

    #[inline]
    pub(super) fn load_located(&mut self, located: &Located, size: usize) -> u64 {
        // A whole word is quicker to read, but must not reach into a page that the guest does not
        // use.
        if located.parts[0].offset() <= PAGE_SIZE - 8
            && !self.core.logging
            && let Ok(word) = self.ram.get::<u64>(located.parts[0])
        {
            self.note_span(located.parts[0], size, false);
            return word & mask(size);
        }
        let mut bytes = [0; 8];
        self.read_located(located, &mut bytes[..size]);
        u64::from_le_bytes(bytes)
    }

    pub(super) fn store(&mut self, at: Pointer, size: usize, value: u64) -> Outcome {
        match size {
            // With a constant length, the copy is one instruction.
            8 => self.write_bytes(at, &value.to_le_bytes()),
            _ => self.write_bytes(at, &value.to_le_bytes()[..size]),
        }
    }

    /// The width of the stack pointer, in bytes.
    pub(super) fn stack_width(&self) -> usize {
        match self.core.state.bitness() {
            64 => 8,
            _ if self.core.state.segments[seg::SS].has(Segment::BIG) => 4,
            _ => 2,
        }
    }

    /// The place `delta` bytes from the top of the stack.
    pub(super) fn stack(&self, delta: i64) -> Pointer {
        let offset =
            self.core.state.gpr[gpr::RSP].wrapping_add_signed(delta) & mask(self.stack_width());
        Pointer {
            segment: seg::SS,
            offset,
        }
    }

    pub(super) fn move_stack(&mut self, delta: i64) {
        self.set_gpr(gpr::RSP, self.stack_width(), self.stack(delta).offset);
    }

    pub(super) fn push(&mut self, size: usize, value: u64) -> Outcome {
        self.store(self.stack(-(size as i64)), size, value)?;
        self.move_stack(-(size as i64));
        Ok(())
    }

    pub(super) fn pop(&mut self, size: usize) -> Outcome<u64> {
        let value = self.load(self.stack(0), size)?;
        self.move_stack(size as i64);
        Ok(value)
    }
}

//! Where the return addresses on a stack are, by the tables that C++ exceptions use.
//!
//! Compilers make those for C too, and stripping keeps them. They tell of calls of any age. The
//! code of Go, of V8 and of the JVM has none, so a walk ends there. The tables may be of many
//! megabytes, so only the entries that are needed are read from the process's memory.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, UnwindTableRow,
};
use reprise_pass::bits::gpr::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use reprise_pass::{Executed, Guest, Image, VirtAddr};

/// So many frames are walked, and so many bytes are read of one function's entry.
const FRAME_BUDGET: usize = 64;
const ENTRY_BUDGET: u64 = 1 << 16;
const PT_GNU_EH_FRAME: u64 = 0x6474_e550;
/// How every linker begins `.eh_frame_hdr`. It says that the numbers after it have four bytes.
const INDEX_FORMAT: u64 = 0x3b03_1b01;
/// The registers that DWARF numbers from 0 to 7 in 64-bit code. The rest have the CPU's numbers.
const DWARF_REGISTERS: [usize; 8] = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP];

/// Reads the tables of the running process.
pub struct Unwinder<'a> {
    pub guest: &'a Guest<'a>,
    pub images: &'a [Image],
    /// In bytes, of a pointer.
    pub width: u64,
}

impl Unwinder<'_> {
    /// The slots of the calls that are open as a step begins, innermost first.
    pub fn slots(&self, step: &Executed) -> Vec<u64> {
        let mask = u64::MAX >> (64 - 8 * self.width);
        let mut registers = step.before.gpr.map(|value| value & mask);
        let mut pc = step.pc().0;
        let mut slots = Vec::new();
        while slots.len() < FRAME_BUDGET
            && let Some(row) = self.row(pc)
            && let &CfaRule::RegisterAndOffset { register, offset } = row.cfa()
            && let Some(base) = self.register_number(register)
        {
            // This is what the stack pointer was before the call.
            let top = registers[base].wrapping_add_signed(offset);
            let slot = top.wrapping_sub(self.width);
            if slot < registers[RSP] || top <= registers[RSP] {
                break;
            }
            slots.push(slot);
            for (register, rule) in row.registers() {
                if let Some(number) = self.register_number(*register)
                    && let &RegisterRule::Offset(offset) = rule
                {
                    registers[number] = self.read(top.wrapping_add_signed(offset), self.width);
                }
            }
            registers[RSP] = top;
            // A call that never returns may be the last instruction of its function.
            pc = self.read(slot, self.width).wrapping_sub(1);
        }
        slots
    }

    /// Whether an instruction was made at run time, or is left out of its image's tables, as V8's
    /// built-in routines are. A compiler makes tables for all of its code or for none.
    pub fn is_runtime_code(&self, pc: u64) -> bool {
        self.guest.symbolize(VirtAddr(pc)).is_none()
            || self.index(pc).is_some() && self.row(pc).is_none()
    }

    fn register_number(&self, register: gimli::Register) -> Option<usize> {
        let number = usize::from(register.0);
        match DWARF_REGISTERS.get(number) {
            Some(&number) if self.width == 8 => Some(number),
            _ => (number < 2 * self.width as usize).then_some(number),
        }
    }

    /// The rules for the frame of this instruction.
    fn row(&self, pc: u64) -> Option<UnwindTableRow<usize>> {
        let address = self.entry_before(self.index(pc)?, pc)?;
        let mut function = self.entry(address)?;
        // Its second word says how far back the entry is that it shares with other functions. The
        // two are put side by side, as a section of their own.
        let pointer = address.wrapping_add(4);
        let common = self.entry(pointer.wrapping_sub(self.read(pointer, 4)))?;
        let distance = common.len() as u32 + 4;
        function
            .get_mut(4..8)?
            .copy_from_slice(&distance.to_le_bytes());
        let offset = EhFrameOffset(common.len());
        let start = address.checked_sub(common.len() as u64)?;
        let bases = BaseAddresses::default().set_eh_frame(start);
        let bytes = [common, function].concat();
        let mut section = EhFrame::new(&bytes, LittleEndian);
        section.set_address_size(self.width as u8);
        let function = section
            .fde_from_offset(&bases, offset, EhFrame::cie_from_offset)
            .ok()
            .filter(|function| !function.is_signal_trampoline())?;
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&section, &bases, &mut context, pc);
        row.ok().cloned()
    }

    /// The address of the `.eh_frame_hdr` of this instruction's image, from its ELF header.
    fn index(&self, pc: u64) -> Option<u64> {
        let image = self.images.iter().rfind(|image| image.start() <= pc)?;
        let width = self.width;
        let field = |offset: u64, size| self.read(image.start().wrapping_add(offset), size);
        // These are `e_phoff`, `e_phentsize` and `e_phnum`, and then `p_type` and `p_vaddr`.
        let table = field(24 + width, width);
        let size = field(30 + 3 * width, 2);
        let count = field(32 + 3 * width, 1);
        let mut segments = (0..count).map(|number| table.wrapping_add(number * size));
        let segment = segments.find(|&segment| field(segment, 4) == PT_GNU_EH_FRAME)?;
        let linked = field(segment.wrapping_add(2 * width), width);
        Some(image.bias.wrapping_add(linked)).filter(|&index| self.read(index, 4) == INDEX_FORMAT)
    }

    /// The address of the entry of the last function that begins at or before this instruction.
    /// After its count, the index has the start and the entry of each function, in order.
    fn entry_before(&self, index: u64, pc: u64) -> Option<u64> {
        let word = |number: u64| self.read(index.wrapping_add(4 * number), 4);
        let address = |number| index.wrapping_add_signed((word(number) as i32).into());
        let mut rows = 0..word(2);
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            match address(3 + 2 * middle) <= pc {
                true => rows.start = middle + 1,
                false => rows.end = middle,
            }
        }
        Some(address(4 + 2 * rows.start.checked_sub(1)?))
    }

    /// An entry of `.eh_frame`, which begins with its length.
    fn entry(&self, address: u64) -> Option<Vec<u8>> {
        let length = Some(4 + self.read(address, 4)).filter(|&length| length <= ENTRY_BUDGET)?;
        let mut bytes = vec![0; length as usize];
        (self.guest.read_user(VirtAddr(address), &mut bytes) == bytes.len()).then_some(bytes)
    }

    fn read(&self, address: u64, size: u64) -> u64 {
        self.guest.user_word(VirtAddr(address), size as usize)
    }
}

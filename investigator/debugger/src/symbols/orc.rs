//! Converting the kernel's ORC unwind tables to DWARF's `.debug_frame`.
//!
//! The kernel keeps no frame pointers, and GDB does not read ORC, so without this it cannot find a
//! function's caller. The kernel has two tables of equal length: addresses of code, and an entry
//! for each that says how to unwind from there up to the next address. Each such row becomes a few
//! of DWARF's call-frame instructions, which `gimli` encodes.
//!
//! The guest may have written anything to the tables, and `gimli` refuses rows that are out of
//! order and offsets that are no multiple of the section's unit. So the rows are sorted first, and
//! the unit is one byte.

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, DebugFrame, EndianVec,
    FrameDescriptionEntry, FrameTable,
};
use gimli::{Encoding, Format, LittleEndian, Register, X86_64};
use reprise_introspect::{Fault, Memory};
use reprise_pass::limit;

limit!(
    static ROWS = "debug-unwind-rows",
    1 << 22,
    "rows of the kernel's unwind tables that `debug` reads",
    "GDB must guess the callers of the rest of its code",
);

/// GDB finds a frame description entry (FDE) by binary search, but then reads its rows one by one.
const ROWS_IN_FDE: usize = 64;

/// The size of Linux's packed `struct orc_entry`.
const ENTRY_SIZE: usize = 6;

/// How an entry's `type` field is stored, and how it numbers registers.
#[derive(Clone, Copy)]
enum Layout {
    /// Two bits, in which `ORC_TYPE_CALL` is 0.
    Before6_4,
    /// Three bits, in which `ORC_TYPE_CALL` is 2. These kernels also have an `.orc_header` section.
    Since6_4,
    /// The same, but with the registers in another order, as in Linux 7.2.
    Renumbered,
}

impl Layout {
    /// The header has only a hash of the layout. But most entries count from the stack pointer, so
    /// they show which number that has.
    fn of(entries: &[[u8; ENTRY_SIZE]], has_header: bool) -> Self {
        let from_sp = |layout| {
            let parsed = entries.iter().map(|&entry| OrcEntry::parse(entry, layout));
            parsed.filter(|entry| entry.sp_base == Base::Sp).count()
        };
        if !has_header {
            Self::Before6_4
        } else if from_sp(Self::Renumbered) > from_sp(Self::Since6_4) {
            Self::Renumbered
        } else {
            Self::Since6_4
        }
    }
}

/// What an offset counts from: those of Linux's `ORC_REG_*` that ordinary functions use.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Base {
    /// The caller's stack pointer, which DWARF calls the canonical frame address (CFA).
    PreviousSp,
    Bp,
    Sp,
    Other,
}

impl Base {
    fn parse(bits: u8, layout: Layout) -> Self {
        let (previous_sp, sp) = match layout {
            Layout::Before6_4 | Layout::Since6_4 => (1, 5),
            Layout::Renumbered => (8, 3),
        };
        match bits {
            4 => Self::Bp,
            _ if bits == sp => Self::Sp,
            _ if bits == previous_sp => Self::PreviousSp,
            _ => Self::Other,
        }
    }
}

/// Linux's `struct orc_entry`, from `arch/x86/include/asm/orc_types.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct OrcEntry {
    /// The caller's stack pointer is `sp_base + sp_offset`.
    sp_base: Base,
    sp_offset: i16,
    /// The caller's RBP is saved at `bp_base + bp_offset`.
    bp_base: Base,
    bp_offset: i16,
    /// Whether a CALL made the frame, rather than an interrupt or a system call.
    is_call: bool,
}

impl OrcEntry {
    fn parse(bytes: [u8; ENTRY_SIZE], layout: Layout) -> Self {
        let [sp_low, sp_high, bp_low, bp_high, bases, flags] = bytes;
        Self {
            sp_base: Base::parse(bases & 0xf, layout),
            sp_offset: i16::from_le_bytes([sp_low, sp_high]),
            bp_base: Base::parse(bases >> 4, layout),
            bp_offset: i16::from_le_bytes([bp_low, bp_high]),
            is_call: match layout {
                Layout::Before6_4 => flags & 0b11 == 0,
                Layout::Since6_4 | Layout::Renumbered => flags & 0b111 == 2,
            },
        }
    }

    fn rules(self) -> Rules {
        let offset = self.sp_offset.into();
        Rules {
            cfa: match self.sp_base {
                Base::Sp if self.is_call => Some((X86_64::RSP, offset)),
                Base::Bp if self.is_call => Some((X86_64::RBP, offset)),
                _ => None,
            },
            saved_rbp: (self.bp_base == Base::PreviousSp).then_some(self.bp_offset.into()),
        }
    }
}

/// How to unwind one frame, in DWARF's terms.
#[derive(Clone, Copy)]
struct Rules {
    /// A register and an offset. `None` ends a backtrace, as at an entry to the kernel or a change
    /// of stack.
    cfa: Option<(Register, i32)>,
    /// Where the caller's RBP is, from the CFA. `None` if it is still in the register.
    saved_rbp: Option<i32>,
}

impl Rules {
    /// The rules at a function's first instruction, with which each FDE begins.
    const INITIAL: Self = Self {
        cfa: Some((X86_64::RSP, 8)),
        saved_rbp: None,
    };

    /// Emits the instructions that turn these rules into `next`.
    fn change_to(self, next: Self, mut emit: impl FnMut(CallFrameInstruction)) {
        use CallFrameInstruction::{Cfa, Offset, Restore, Undefined};
        if next.cfa != self.cfa {
            if self.cfa.is_none() {
                emit(Restore(X86_64::RA));
            }
            emit(match next.cfa {
                Some((register, offset)) => Cfa(register, offset),
                None => Undefined(X86_64::RA),
            });
        }
        if next.saved_rbp != self.saved_rbp {
            emit(match next.saved_rbp {
                Some(offset) => Offset(X86_64::RBP, offset),
                None => Restore(X86_64::RBP),
            });
        }
    }
}

/// An entry, and the first address that it applies to.
#[derive(Clone, Copy)]
struct Row {
    address: u64,
    entry: OrcEntry,
}

/// Returns the contents of a `.debug_frame` section, or `None` if the tables cannot be read.
pub(super) fn debug_frame(memory: &Memory) -> Option<Vec<u8>> {
    let base = memory.linux().variable("__start_orc_unwind_ip").ok()?.0;
    let offsets = read_table(memory, "__start_orc_unwind_ip", "__stop_orc_unwind_ip").ok()?;
    let entries = read_table(memory, "__start_orc_unwind", "__stop_orc_unwind").ok()?;
    let has_header = memory.linux().symbol("__start_orc_header").is_some();
    convert_orc(base, offsets, entries, has_header)
}

/// The same, for tables that have been read. `base` is the address of the table of `offsets`.
pub fn convert_orc(
    base: u64,
    offsets: Vec<[u8; 4]>,
    entries: Vec<[u8; ENTRY_SIZE]>,
    has_header: bool,
) -> Option<Vec<u8>> {
    let layout = Layout::of(&entries, has_header);
    let rows = (0..).zip(offsets).zip(entries);
    let rows = rows.map(|((index, offset), entry)| Row {
        // Each address is stored as its distance from its own slot in the table.
        address: base
            .wrapping_add(4 * index)
            .wrapping_add_signed(i32::from_le_bytes(offset).into()),
        entry: OrcEntry::parse(entry, layout),
    });
    encode(rows.collect()).ok()
}

/// Reads the array of `N`-byte items between two of the kernel's symbols.
fn read_table<const N: usize>(
    memory: &Memory,
    start: &'static str,
    end: &'static str,
) -> Result<Vec<[u8; N]>, Fault> {
    let start = memory.linux().variable(start)?;
    let end = memory.linux().variable(end)?;
    let mut table = vec![[0; N]; ROWS.clamp(end.0.saturating_sub(start.0) / N as u64) as usize];
    memory.read(start, table.as_flattened_mut())?;
    Ok(table)
}

fn encode(mut rows: Vec<Row>) -> gimli::write::Result<Vec<u8>> {
    // The sort is stable: of several rows at one address, Linux takes the last.
    rows.sort_by_key(|row| row.address);
    let mut section = DebugFrame(EndianVec::new(LittleEndian));
    for first in (0..rows.len()).step_by(ROWS_IN_FDE) {
        let end = rows.len().min(first + ROWS_IN_FDE + 1);
        let Some(fde) = frame_description(&rows[first..end]) else {
            continue;
        };
        // A table takes ten times the memory of its encoding, so each FDE is written at once.
        let mut table = FrameTable::default();
        let cie = table.add_cie(common_information());
        table.add_fde(cie, fde);
        table.write_debug_frame(&mut section)?;
    }
    Ok(section.0.into_vec())
}

/// What all FDEs share: [`Rules::INITIAL`], and the return address in the word beneath the CFA.
fn common_information() -> CommonInformationEntry {
    let encoding = Encoding {
        format: Format::Dwarf32,
        version: 1,
        address_size: 8,
    };
    let mut cie = CommonInformationEntry::new(encoding, 1, -1, X86_64::RA);
    cie.add_instruction(CallFrameInstruction::Cfa(X86_64::RSP, 8));
    cie.add_instruction(CallFrameInstruction::Offset(X86_64::RA, -8));
    cie
}

/// Describes sorted rows, of which the last only marks the end. Returns `None` if they cover no
/// code, or more than an FDE can.
fn frame_description(rows: &[Row]) -> Option<FrameDescriptionEntry> {
    let (last, rows) = rows.split_last()?;
    let start = rows.first()?.address;
    let length = u32::try_from(last.address - start).ok()?;
    let mut fde = FrameDescriptionEntry::new(Address::Constant(start), length);
    let mut rules = Rules::INITIAL;
    for row in rows {
        let offset = (row.address - start) as u32;
        let next = row.entry.rules();
        rules.change_to(next, |instruction| fde.add_instruction(offset, instruction));
        rules = next;
    }
    (length > 0).then_some(fde)
}

#[cfg(test)]
mod tests {
    use super::CallFrameInstruction::{Cfa, Offset, Restore, Undefined};
    use super::*;

    const TEXT: u64 = 0xffff_ffff_8100_0000;

    fn row(address: u64, bytes: [u8; ENTRY_SIZE]) -> Row {
        let entry = OrcEntry::parse(bytes, Layout::Since6_4);
        Row { address, entry }
    }

    #[test]
    fn both_layouts_tell_calls_from_other_frames() {
        let parse = |flags, layout| OrcEntry::parse([0x18, 1, 0xf0, 0xff, 0x15, flags], layout);
        let call = OrcEntry {
            sp_base: Base::Sp,
            sp_offset: 0x118,
            bp_base: Base::PreviousSp,
            bp_offset: -16,
            is_call: true,
        };
        assert_eq!(parse(0, Layout::Before6_4), call);
        assert_eq!(parse(2, Layout::Since6_4), call);
        // The bits above the type are `end` and `signal`.
        let calls = |layout| Vec::from_iter((0..16).filter(|&flags| parse(flags, layout).is_call));
        assert_eq!(calls(Layout::Before6_4), [0, 4, 8, 12]);
        assert_eq!(calls(Layout::Since6_4), [2, 10]);
    }

    #[test]
    fn each_row_changes_only_the_rules_that_differ() {
        let rows = [
            row(TEXT, [8, 0, 0, 0, 0x05, 2]),
            // After `push %rbp`, and after `mov %rsp,%rbp`.
            row(TEXT + 1, [16, 0, 0xf0, 0xff, 0x15, 2]),
            row(TEXT + 4, [16, 0, 0xf0, 0xff, 0x14, 2]),
            // An interrupt's frame, and then the next function.
            row(TEXT + 20, [0, 0, 0, 0, 0x05, 3]),
            row(TEXT + 300, [8, 0, 0, 0, 0x05, 2]),
            row(TEXT + 400, [0; ENTRY_SIZE]),
        ];
        let mut expected = FrameDescriptionEntry::new(Address::Constant(TEXT), 400);
        for (offset, instruction) in [
            (1, Cfa(X86_64::RSP, 16)),
            (1, Offset(X86_64::RBP, -16)),
            (4, Cfa(X86_64::RBP, 16)),
            (20, Undefined(X86_64::RA)),
            (20, Restore(X86_64::RBP)),
            (300, Restore(X86_64::RA)),
            (300, Cfa(X86_64::RSP, 8)),
        ] {
            expected.add_instruction(offset, instruction);
        }
        assert_eq!(frame_description(&rows), Some(expected));
    }

    #[test]
    fn rows_out_of_order_and_with_any_offsets_are_encoded() {
        let mut random = fastrand::Rng::with_seed(21);
        let mut rows = Vec::from_iter((0..5000).map(|index| {
            let mut bytes = [0; ENTRY_SIZE];
            random.fill(&mut bytes[..4]);
            bytes[4] = [0x14, 0x15, random.u8(..)][index % 3];
            bytes[5] = 2;
            row(TEXT + 3 * index as u64, bytes)
        }));
        let sorted = encode(rows.clone()).unwrap();
        assert!(sorted.len() > 4 * rows.len());
        random.shuffle(&mut rows);
        assert_eq!(encode(rows).unwrap(), sorted);
    }

    #[test]
    fn rows_that_span_nothing_or_over_4_gib_are_left_out() {
        for addresses in [
            &[][..],
            &[TEXT],
            &[TEXT; 200],
            &[u64::MAX, 0],
            &[0, 1 << 32],
        ] {
            let rows = addresses.iter().map(|&it| row(it, [9, 0, 0, 0, 0x05, 2]));
            assert_eq!(encode(rows.collect()), Ok(Vec::new()));
        }
    }
}

//! The kernel's ORC unwind tables, put into DWARF. It keeps no frame pointers, so GDB needs them to
//! find a caller.

use reprise_introspect::{Fault, Memory};
use reprise_pass::limit;

limit!(
    static ROWS = "debug-unwind-rows",
    1 << 22,
    "rows of the kernel's unwind tables that `debug` reads",
    "GDB must guess the callers of the rest of its code",
);

/// A reader goes through the rows of an entry one by one.
const ROWS_IN_ENTRY: usize = 64;

/// ORC's numbers for what an offset counts from.
const FROM_FRAME: u8 = 1;
const FROM_RBP: u8 = 4;
const FROM_RSP: u8 = 5;

/// DWARF's numbers for registers, and its instructions.
const RBP: u8 = 6;
const RSP: u8 = 7;
const RETURN: u8 = 16;
const ADVANCE_4: u8 = 0x04;
const UNDEFINED: u8 = 0x07;
const DEFINE_FRAME: u8 = 0x0c;
const ADVANCE: u8 = 0x40;
const OFFSET: u8 = 0x80;
const RESTORE: u8 = 0xc0;

/// The common entry: its mark, version 1, no augmentation, units of a byte and of -8, and the
/// return address in the word beneath the frame.
const COMMON: [u8; 14] = [
    0xff,
    0xff,
    0xff,
    0xff,
    1,
    0,
    1,
    0x78,
    RETURN,
    DEFINE_FRAME,
    RSP,
    8,
    OFFSET | RETURN,
    1,
];

/// LEB128, always in two bytes.
fn number(value: u16) -> [u8; 2] {
    [value as u8 | 0x80, (value >> 7) as u8 & 0x7f]
}

fn add_entry(frames: &mut Vec<u8>, body: &[u8]) {
    frames.extend((body.len() as u32).to_le_bytes());
    frames.extend(body);
}

fn table<const N: usize>(
    memory: &Memory,
    [start, end]: [&'static str; 2],
) -> Result<Vec<[u8; N]>, Fault> {
    let start = memory.linux().variable(start)?;
    let end = memory.linux().variable(end)?;
    let mut table = vec![[0; N]; ROWS.clamp(end.0.saturating_sub(start.0) / N as u64) as usize];
    memory.read(start, table.as_flattened_mut()).map(|()| table)
}

pub(super) fn debug_frame(memory: &Memory) -> Result<Vec<u8>, Fault> {
    const ADDRESSES: [&str; 2] = ["__start_orc_unwind_ip", "__stop_orc_unwind_ip"];
    let base = memory.linux().variable(ADDRESSES[0])?.0;
    // Each address counts from its own place in the table.
    let addresses = (0..).zip(table(memory, ADDRESSES)?).map(|(index, offset)| {
        base.wrapping_add(4 * index)
            .wrapping_add_signed(i32::from_le_bytes(offset).into())
    });
    let rows = Vec::from_iter(addresses.zip(table::<6>(
        memory,
        ["__start_orc_unwind", "__stop_orc_unwind"],
    )?));
    // The kinds of frame were numbered anew in 6.4, which gave the tables a header.
    let (kinds, call) = if memory.linux().symbol("__start_orc_header").is_some() {
        (7, 2)
    } else {
        (3, 0)
    };

    let mut frames = Vec::new();
    add_entry(&mut frames, &COMMON);
    for first in (0..rows.len()).step_by(ROWS_IN_ENTRY) {
        let rows = &rows[first..rows.len().min(first + ROWS_IN_ENTRY + 1)];
        let start = rows[0].0;
        let end = rows[rows.len() - 1].0;
        let mut body = [
            &[0; 4][..],
            &start.to_le_bytes(),
            &end.saturating_sub(start).to_le_bytes(),
        ]
        .concat();
        for &[
            (address, [sp @ .., bp_low, bp_high, bases, kind]),
            (next, _),
        ] in rows.array_windows()
        {
            let size = u16::from_le_bytes(sp);
            let saved = i16::from_le_bytes([bp_low, bp_high]);
            match bases & 15 {
                base @ (FROM_RSP | FROM_RBP) if kind & kinds == call => {
                    body.extend([
                        RESTORE | RETURN,
                        DEFINE_FRAME,
                        if base == FROM_RSP { RSP } else { RBP },
                    ]);
                    body.extend(number(size));
                }
                // A backtrace ends at the way into the kernel, and at a change of stack.
                _ => body.extend([UNDEFINED, RETURN]),
            }
            match bases >> 4 {
                FROM_FRAME if saved < 0 => body.extend(
                    [OFFSET | RBP]
                        .into_iter()
                        .chain(number(saved.unsigned_abs() / 8)),
                ),
                _ => body.push(RESTORE | RBP),
            }
            match next.wrapping_sub(address) {
                short @ ..64 => body.push(ADVANCE | short as u8),
                long => body.extend([ADVANCE_4].into_iter().chain((long as u32).to_le_bytes())),
            }
        }
        add_entry(&mut frames, &body);
    }
    Ok(frames)
}

//! Kernel images, with their kallsyms and BTF.

use reprise_linux::{Boot, IMAGE_MAP, Kernel, KernelNotes};

use crate::Target;

const TEXT: u64 = IMAGE_MAP + (16 << 20);
/// The fewest that pass for a kernel's.
const SYMBOLS: usize = 1024;

pub const KERNEL: Target = Target {
    name: "kernel",
    run,
    seeds: || vec![image()],
};

fn run(input: &[u8]) -> bool {
    let Ok(kernel) = Kernel::parse(input) else {
        return false;
    };
    let boot = Boot {
        kernel: &kernel,
        initrd: &[],
        command_line: "",
        memory: 64 << 20,
        seed: [0; 32],
    };
    let notes = KernelNotes::from_bytes(&KernelNotes::of(&kernel).to_bytes());
    boot.load().is_ok()
        & notes.is_ok_and(|notes| {
            notes
                .types
                .iter()
                .for_each(|types| _ = types.member("pair", "word"));
            notes.volatility_table().is_ok()
        })
}

fn aligned(parts: &[&[u8]]) -> Vec<u8> {
    parts
        .iter()
        .flat_map(|part| [part, &[0; 8][..part.len().wrapping_neg() % 8]].concat())
        .collect()
}

/// Each token is one byte, and stands for itself.
fn kallsyms() -> Vec<u8> {
    let offsets = Vec::from_iter(0..SYMBOLS as u32);
    let names =
        Vec::from_iter((0..SYMBOLS).flat_map(|number| format!("\x04T{number:03x}").into_bytes()));
    let markers = Vec::from_iter((0..SYMBOLS as u32).step_by(256).map(|number| 5 * number));
    let tokens = Vec::from_iter((0..=255u8).flat_map(|byte| [byte.max(1), 0]));
    let index = Vec::from_iter((0..512u16).step_by(2));
    let [offsets, markers] = [&offsets, &markers].map(|words| bytemuck::cast_slice(words));
    aligned(&[
        offsets,
        &TEXT.to_le_bytes(),
        &SYMBOLS.to_le_bytes(),
        &names,
        markers,
        &tokens,
        bytemuck::cast_slice(&index),
    ])
}

/// A number, a structure with a bit field and a pointer to itself, an array and an enumeration.
fn btf() -> Vec<u8> {
    let strings = b"\0int\0pair\0word\0";
    let types: [&[u32]; 5] = [
        &[1, 1 << 24, 4, 32],
        &[5, 4 << 24 | 2, 16, 10, 3, 0, 1, 1, 3 << 24 | 64],
        &[0, 2 << 24, 2],
        &[0, 3 << 24, 0, 2, 1, 7],
        &[10, 6 << 24 | 1, 4, 5, 9],
    ];
    let size = 4 * types.concat().len() as u32;
    let words = [
        &[0x1_eb9f, 24, 0, size, size, strings.len() as u32][..],
        &types.concat(),
    ]
    .concat();
    [bytemuck::cast_slice(&words), &strings[..]].concat()
}

fn image() -> Vec<u8> {
    let names = b"\0.text\0.rodata\0.BTF\0";
    let sections = [
        (1u64, &[0xf4; 8][..]),
        (7, &kallsyms()),
        (15, &btf()),
        (0, names),
    ];
    let mut table = vec![0u64; 8];
    let mut body = Vec::new();
    for (name, contents) in sections {
        let kind = if name == 0 { 3 } else { 1 };
        let offset = body.len() as u64;
        table.extend([
            kind << 32 | name,
            6,
            TEXT + offset,
            120 + offset,
            contents.len() as u64,
            0,
            8,
            0,
        ]);
        body.extend(aligned(&[contents]));
    }
    let size = body.len() as u64;
    let start = TEXT - IMAGE_MAP;
    let header = [
        0x1_0102_464c_457f,
        0,
        0x1_003e_0002,
        start,
        64,
        120 + size,
        0x38_0040 << 32,
        0x4_0005_0040_0001,
    ];
    let segment = [5 << 32 | 1, 120, TEXT, start, size, size, 8];
    [
        bytemuck::cast_slice(&header),
        bytemuck::cast_slice(&segment),
        &body[..],
        bytemuck::cast_slice(&table),
    ]
    .concat()
}

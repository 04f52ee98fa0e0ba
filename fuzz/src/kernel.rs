//! Kernel images, with their kallsyms, BTF and relocations, and the code that the shim patches.

use reprise_linux::{Boot, IMAGE_MAP, Kernel, KernelNotes, shim};

use crate::{Target, packed};

const TEXT: u64 = IMAGE_MAP + (16 << 20);
/// The fewest that pass for a kernel's.
const SYMBOLS: usize = 1024;
/// The first symbols, which the shim looks for. The last is a table of all the others.
const NAMES: [&str; 14] = [
    "__get_user_1",
    "cr4_read_shadow",
    "exc_general_protection",
    "native_write_cr4",
    "native_set_pte",
    "native_set_pmd",
    "native_set_pud",
    "ptep_test_and_clear_young",
    "ptep_clear_flush_young",
    "ptep_set_access_flags",
    "__switch_to",
    "__start___jump_table",
    "__stop___jump_table",
    "pv_ops",
];
/// The bytes from one symbol to the next.
const SPACING: usize = 128;
const PV_OPS: usize = SPACING * (NAMES.len() - 1);
const TEXT_SIZE: usize = 10 << 10;

pub const KERNEL: Target = Target {
    name: "kernel",
    run,
    seeds: || {
        let image = image();
        let sized = |stream: Vec<u8>| [&stream[..], &(image.len() as u32).to_le_bytes()].concat();
        let payloads = [
            packed::gzip(&image),
            sized(packed::xz(&image)),
            sized(packed::zstd(&image)),
        ];
        payloads.map(bz_image).into_iter().chain([image]).collect()
    },
};

fn run(input: &[u8]) -> bool {
    let Ok(mut kernel) = Kernel::parse(input) else {
        return false;
    };
    let notes = KernelNotes::from_bytes(&KernelNotes::of(&kernel).to_bytes());
    let is_patched = kernel.randomize([0x55; 8]).is_ok() & shim::apply(&mut kernel).is_ok();
    let boot = Boot {
        model: reprise_pc::Model::first(),
        kernel: &kernel,
        initrd: &[],
        command_line: "",
        memory: 64 << 20,
        seed: [0; 32],
    };
    is_patched
        & boot.load().is_ok()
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
    let offsets = Vec::from_iter((0..SYMBOLS).map(|number| (SPACING * number) as u32));
    let mut names = Vec::new();
    let mut markers = Vec::new();
    for number in 0..SYMBOLS {
        if number % 256 == 0 {
            markers.push(names.len() as u32);
        }
        let name = NAMES
            .get(number)
            .map_or(format!("{number:03x}"), |&name| name.into());
        names.extend([1 + name.len() as u8, b'T']);
        names.extend(name.bytes());
    }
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

/// Functions that each call the next and read the clock twice, then `pv_ops`, and then padding.
fn text() -> Vec<u8> {
    let mut function = b"\xe8\x7b\0\0\0\x0f\x31\x48\xc1\xe2\x20\x0f\x01\xf9\xc3".to_vec();
    function.resize(SPACING, 0x90);
    let mut text = function.repeat(NAMES.len() - 1);
    for offset in (0..PV_OPS).step_by(SPACING) {
        text.extend((TEXT + offset as u64).to_le_bytes());
    }
    text.resize(TEXT_SIZE, 0xcc);
    text
}

/// The 64-bit places are the slots of `pv_ops` and the base of kallsyms. There is no other kind.
fn relocations() -> Vec<u32> {
    let slots = (PV_OPS..).step_by(8).take(NAMES.len() - 1);
    let places = slots.chain([TEXT_SIZE + 4 * SYMBOLS]);
    let addresses = places.map(|offset| (TEXT + offset as u64) as u32);
    [0].into_iter().chain(addresses).chain([0]).collect()
}

fn bz_image(payload: Vec<u8>) -> Vec<u8> {
    let mut setup = vec![0; 1024];
    setup[0x1f1] = 1;
    setup[0x202..][..4].copy_from_slice(b"HdrS");
    setup[0x24c..][..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    [setup, payload].concat()
}

fn image() -> Vec<u8> {
    let names = b"\0.text\0.rodata\0.BTF\0.altinstructions\0.altinstr_replacement\0";
    let sections = [
        (1u64, &text()[..]),
        (7, &kallsyms()),
        (15, &btf()),
        (20, &[0, 0, 0, 0, 12, 0, 0, 0, 0, 0, 6, 2]),
        (37, &[0x9c, 0x58]),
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
        0x6_0007_0040_0001,
    ];
    let segment = [5 << 32 | 1, 120, TEXT, start, size, size, 8];
    [
        bytemuck::cast_slice(&header),
        bytemuck::cast_slice(&segment),
        &body[..],
        bytemuck::cast_slice(&table),
        bytemuck::cast_slice(&relocations()),
    ]
    .concat()
}

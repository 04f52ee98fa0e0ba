//! Programs, kernel modules and unified kernel images, with their symbols and unwind tables.

use std::path::PathBuf;
use std::rc::Rc;

use bytemuck::{Zeroable, cast_slice};
use reprise_guest::parsers::{Format, Modules, applets, is_usable, release, without_wrapper};
use reprise_introspect::{Guest, Image, Program};
use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::{gpr, pte};
use reprise_pc::{PhysAddr, Ram};
use reprise_pov_classify::Unwinder;
use reprise_replayer::hooks::Executed;
use reprise_replayer::{Backend, Replayer, View};

use crate::parts::{self, Part, folder_of};
use crate::{Target, packed, traces};

pub const PROGRAMS: Target = Target {
    name: "programs",
    run: |input| parts::run(&PARTS, input),
    seeds: || parts::seeds(&PARTS),
};

const PARTS: [Part; 7] = [
    Part {
        run: symbols,
        seeds: || vec![elf()],
    },
    Part {
        run: unwind,
        seeds: || vec![elf()],
    },
    Part {
        run: needs,
        seeds: || vec![elf(), b"#!/usr/bin/env sh -e\n".into()],
    },
    Part {
        run: busybox,
        seeds: || vec![elf()],
    },
    Part {
        run: module,
        seeds: || {
            vec![
                elf(),
                packed::gzip(&elf()),
                packed::xz(&elf()),
                packed::zstd(&elf()),
            ]
        },
    },
    Part {
        run: |file| {
            release(without_wrapper(file))
                .inspect(|it| assert!(!it.contains('/')))
                .is_some()
        },
        seeds: || vec![unified_kernel_image()],
    },
    Part {
        run: orc,
        seeds: || {
            let rows = [
                [0, 0, 0, 0, 8, 0, 0, 0, 5, 2],
                [9, 0, 0, 0, 16, 0, 0xf0, 0xff, 0x14, 2],
            ];
            vec![[&[1], rows.as_flattened()].concat()]
        },
    },
];

fn symbols(file: &[u8]) -> bool {
    let Some(program) = Program::parse(file) else {
        return false;
    };
    assert!(
        program
            .symbols()
            .map(|(_, addresses)| addresses.start)
            .is_sorted()
    );
    for (name, addresses) in program.symbols() {
        assert!(!name.is_empty() && !addresses.is_empty());
        if let Some(offset) = program.offset_of(addresses.start) {
            program.symbol_at(offset);
        }
    }
    program.symbol_count() > 0
}

/// Maps the file as it is, and walks a stack that is in the file too.
fn unwind(file: &[u8]) -> bool {
    const TABLES: u64 = 0x1000;
    let Some(program) = Program::parse(file) else {
        return false;
    };
    let mut ram = Ram::new(4 << 20).unwrap();
    let entries = [TABLES + 0x1000, TABLES + 0x2000, pte::LARGE];
    for (table, entry) in (TABLES..).step_by(0x1000).zip(entries) {
        let entry = entry | pte::PRESENT | pte::USER;
        ram.write(PhysAddr(table), &entry.to_le_bytes()).unwrap();
    }
    if ram.write(PhysAddr(LOADED), file).is_err() {
        return false;
    }
    let mut cpu = CpuState::zeroed();
    cpu.cr3 = TABLES;
    cpu.rip = LOADED + place(".text") + 2;
    cpu.gpr[gpr::RSP] = LOADED + place(".stack");
    let image = Image {
        name: String::new(),
        bias: LOADED.wrapping_sub(program.base()),
        program: Rc::new(program),
    };
    // The rest of a view can only be had from a replay.
    let walk = |view: &View| {
        let view = View {
            cpu: &cpu,
            ram: &ram,
            ..*view
        };
        let unwinder = Unwinder {
            guest: &Guest::new(&view, None),
            images: &[image],
            width: 4 * u64::from(file[4]),
        };
        unwinder.slots(&Executed::starting(&cpu))
    };
    let store = traces::store();
    let trace = traces::sample();
    let mut replayer = Replayer::new(&store, Backend::Interpreter);
    let mut timeline = replayer.timeline(&trace).unwrap();
    let slots = timeline
        .stretch()
        .unwrap()
        .show(&mut (), |_, view| walk(view))
        .unwrap();
    assert!(slots.is_sorted_by(|inner, outer| inner < outer));
    slots.len() > 1
}

fn needs(file: &[u8]) -> bool {
    let folder = folder_of(&["program"], file);
    match Format::of(&folder.path().join("program")).unwrap() {
        Format::Elf(elf) => !elf.needed.is_empty() && !elf.imports.is_empty(),
        Format::Script(words) => !words.is_empty(),
        Format::Other => false,
    }
}

fn busybox(file: &[u8]) -> bool {
    is_usable(file);
    let names = applets(file);
    assert!(names.iter().all(|name| !name.contains(['/', '\n'])));
    !names.is_empty()
}

fn module(file: &[u8]) -> bool {
    let packing = match file.first() {
        Some(0x1f) => ".gz",
        Some(0xfd) => ".xz",
        Some(0x28) => ".zst",
        _ => "",
    };
    let paths = ["ext4", "jbd2"].map(|name| PathBuf::from(format!("{name}.ko{packing}")));
    Modules::choose(paths.into_iter(), |_| Ok(file.into()))
        .is_ok_and(|modules| !modules.for_agent().is_empty() && modules.provide("jbd2", ""))
}

/// A byte says whether the kernel has an `.orc_header`. Then each row is an offset and an entry.
fn orc(input: &[u8]) -> bool {
    let Some((&has_header, rows)) = parts::choose(&[false, true], input) else {
        return false;
    };
    let rows = rows.as_chunks().0.iter();
    let (offsets, entries) = rows
        .map(|&[a, b, c, d, ref entry @ ..]: &[u8; 10]| ([a, b, c, d], *entry))
        .unzip();
    let section = reprise_debugger::convert_orc(u64::MAX << 31, offsets, entries, has_header);
    !section.expect("any rows can be encoded").is_empty()
}

/// Where [`unwind`] maps a file.
const LOADED: u64 = 1 << 20;
/// The names of the sections of [`elf`], and then its other strings.
const STRINGS: &str = "\0.text\0.interp\0.dynamic\0.note\0.eh_frame_hdr\0.eh_frame\0.stack\0\
    .symtab\0.dynsym\0.modinfo\0.rodata\0.strtab\0main\0getpwnam\0libc.so.6\0$ORIGIN\0";
/// The room for each section.
const SLOT: u64 = 0x100;

fn string(name: &str) -> u64 {
    STRINGS.find(&format!("{name}\0")).expect("it is listed") as u64
}

fn section_number(name: &str) -> u64 {
    STRINGS
        .split('\0')
        .position(|it| it == name)
        .expect("it is listed") as u64
}

/// A section's offset in the file, which is its address too.
fn place(name: &str) -> u64 {
    SLOT * (1 + section_number(name))
}

/// Each section's name, type and contents.
fn sections() -> [(&'static str, u64, Vec<u8>); 12] {
    let words = |words: &[u64]| cast_slice(words).to_vec();
    let text = place(".text");
    let dynamic = [
        1,
        string("libc.so.6"),
        29,
        string("$ORIGIN"),
        5,
        place(".strtab"),
        0,
        0,
    ];
    let function = |name, section: u64, address| {
        words(&[
            0,
            0,
            0,
            section << 48 | 0x12 << 32 | string(name),
            address,
            4,
        ])
    };

    let common = b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0";
    let entry = place(".eh_frame") + common.len() as u64;
    let distance = |from: u64, to: u64| to.wrapping_sub(from) as u32;
    let head = [20, common.len() as u32 + 4, distance(entry + 8, text), 4];
    // After the first byte, RBP has been pushed.
    let frames = [common, cast_slice(&head), b"\0\x41\x0e\x10\x86\x02\0\0"].concat();
    let from_index = |to| distance(place(".eh_frame_hdr"), to);
    let index = [0x3b03_1b01, 0, 1, from_index(text), from_index(entry)];
    [
        (".text", 1, b"\x55\x0f\x31\xc3".into()),
        (".interp", 1, b"/lib/ld.so\0".into()),
        (".dynamic", 6, words(&dynamic)),
        (
            ".note",
            7,
            b"\x04\0\0\0\x04\0\0\0\x03\0\0\0GNU\0abcd".into(),
        ),
        (".eh_frame_hdr", 1, cast_slice(&index).into()),
        (".eh_frame", 1, frames),
        (".stack", 1, words(&[0, LOADED + text + 3, 0, 0])),
        (".symtab", 2, function("main", 1, text)),
        (".dynsym", 11, function("getpwnam", 0, 0)),
        (".modinfo", 1, b"license=MIT\0depends=jbd2,crc16\0".into()),
        (".rodata", 1, b"[\0[[\0ls\0sh\0".into()),
        (".strtab", 3, STRINGS.into()),
    ]
}

/// One file that has what each reader of ELF looks for.
fn elf() -> Vec<u8> {
    let sections = sections();
    let strings = section_number(".strtab");
    let size = place(".strtab") + SLOT;
    let mut headers = vec![
        0x1_0102_464c_457f,
        0,
        0x1_003e_0003,
        place(".text"),
        64,
        size,
    ];
    headers.extend([
        0x38_0040 << 32,
        strings << 48 | (strings + 1) << 32 | 0x40_0005,
    ]);
    headers.extend([5 << 32 | 1, 0, 0, 0, size, size, 8]);
    for (kind, name) in [
        (3, ".interp"),
        (2, ".dynamic"),
        (4, ".note"),
        (0x6474_e550, ".eh_frame_hdr"),
    ] {
        let size = sections[section_number(name) as usize - 1].2.len() as u64;
        headers.extend([kind, place(name), place(name), 0, size, size, 4]);
    }
    let mut file = cast_slice(&headers).to_vec();
    let mut table = vec![0; 8];
    for (name, kind, contents) in sections {
        let flags = if name == ".text" { 6 } else { 2 };
        table.extend([kind << 32 | string(name), flags, place(name), place(name)]);
        table.extend([contents.len() as u64, strings, 8, 0]);
        file.resize(place(name) as usize, 0);
        file.extend(contents);
    }
    file.resize(size as usize, 0);
    [&file[..], cast_slice(&table)].concat()
}

/// A PE file, whose `.linux` section has the start of a bzImage.
fn unified_kernel_image() -> Vec<u8> {
    let fields: [(usize, &[u8]); 9] = [
        (0, b"MZ"),
        (0x3c, &[0x40]),
        (0x40, b"PE\0\0\x64\x86\x01"),
        (0x54, &[112, 0, 0, 0, 0x0b, 2]),
        (0xc8, b".linux"),
        (0xd0, cast_slice(&[0x300u32, 0x1000, 0x300, 0x100])),
        (0x302, b"HdrS"),
        (0x30e, &[0x20]),
        (0x320, b"6.1.0-1 (builder)"),
    ];
    let mut file = vec![0; 0x400];
    for (offset, bytes) in fields {
        file[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

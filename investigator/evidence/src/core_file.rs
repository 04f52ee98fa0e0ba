//! The whole machine at one instant, as an ELF core.
//!
//! The file holds RAM once, each page at its physical offset. Segments show it twice: as the
//! running process's page tables map it, and all of it from [`Core::PHYSICAL`] on. A page that a
//! pack lacks is in no segment, so a debugger cannot take it for zeros.
//!
//! GDB goes by virtual addresses. Volatility goes by physical ones, and asks only the last segment
//! that begins at or before an address. So they are in that order, and one of the second kind
//! begins wherever any other does.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::Endianness;
use object::elf::{self, ProgramFlags};
use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, ProgramHeader};

use reprise_pc::cpu::bits::{gpr, pte, seg, xcr0};
use reprise_pc::cpu::{Cpu, CpuState, paging, xsave};
use reprise_pc::{PAGE_SIZE, PhysAddr, Ram};
use reprise_replayer::{At, Goal, Replayer, Verdict};
use reprise_schema::Trace;

use crate::EvidenceError;

const PAGE: u64 = PAGE_SIZE as u64;
/// Half of the segments that an ELF header can count, since sorting them may double their number.
const ELF_SEGMENTS: usize = 0xfffd / 2;

/// The instant that a core file shows.
#[derive(Debug)]
pub struct Core {
    /// The position, in instructions retired.
    pub at: u64,
    /// The time of the last event before that.
    pub nanoseconds: u64,
    pub rip: u64,
    pub user_mode: bool,
    /// Whether there were more mappings than a core can list.
    pub truncated: bool,
}

impl Core {
    /// The virtual address at which a core shows physical memory. No page table can map it.
    pub const PHYSICAL: u64 = 1 << 48;
}

/// Replays as far as `at`, or else to the end, and writes the machine to `out` as an ELF core.
pub fn write_core(
    replayer: &mut Replayer,
    trace: &Trace,
    at: Option<At>,
    out: &File,
) -> Result<Core, EvidenceError> {
    let mut core = None;
    let report = replayer.drive(trace, |stretch| {
        if let Some(at) = at.filter(|&at| stretch.has_passed(at)) {
            return Err(EvidenceError::Skipped(at));
        }
        let verdict = stretch.run(at.map_or(Goal::End, Goal::At), &mut |_, _| Ok(()), &mut ())?;
        if verdict.is_none() || at.is_none() && !matches!(verdict, Some(Verdict::Diverged(_))) {
            let cpu = stretch.machine.cpu.state()?;
            let truncated = write(&cpu, &stretch.machine.ram, out)?;
            let at = stretch.position();
            let nanoseconds = stretch.tally().nanoseconds;
            core = Some(Core {
                at,
                nanoseconds,
                rip: cpu.rip,
                user_mode: cpu.cpl() == 3,
                truncated,
            });
        }
        Ok(verdict)
    })?;
    core.ok_or_else(|| {
        EvidenceError::beyond(at.unwrap_or(At::Count(report.instructions + 1)), &report)
    })
}

/// Writes the file. Returns whether segments had to be left out.
fn write(cpu: &CpuState, ram: &Ram, out: &File) -> std::io::Result<bool> {
    let (mut segments, is_whole) = segments(cpu, ram);
    segments.truncate(ELF_SEGMENTS);
    let segments = by_physical_address(segments);

    let encoder = Encoder::new(Endianness::Little, true, elf::EM_X86_64);
    let notes = notes(cpu);
    let count = segments.len() as u64 + 1;
    let notes_offset = encoder.file_header_size() + count * encoder.program_header_size();
    let memory_offset = (notes_offset + notes.len() as u64).next_multiple_of(PAGE);
    let header = FileHeader {
        e_type: elf::ET_CORE,
        e_machine: elf::EM_X86_64,
        ..FileHeader::default()
    };
    let layout = FileHeaderLayout {
        e_phoff: encoder.file_header_size(),
        segment_num: count as u32,
        ..Default::default()
    };

    let mut head = Vec::new();
    encoder
        .file_header(&mut head, &header, &layout)
        .map_err(std::io::Error::other)?;
    let note = ProgramHeader {
        p_type: elf::PT_NOTE,
        p_offset: notes_offset,
        p_filesz: notes.len() as u64,
        p_align: 4,
        p_flags: elf::PF_R,
        p_vaddr: 0,
        p_paddr: 0,
        p_memsz: 0,
    };
    encoder.program_header(&mut head, &note);
    for segment in segments {
        encoder.program_header(
            &mut head,
            &ProgramHeader {
                p_offset: memory_offset + segment.p_paddr,
                ..segment
            },
        );
    }
    out.write_all_at(&[head, notes].concat(), 0)?;

    for address in ram.ranges().flat_map(|range| range.step_by(PAGE_SIZE)) {
        if let Some(page) = ram
            .slice(PhysAddr(address), PAGE_SIZE)
            .ok()
            .filter(|page| **page != [0; PAGE_SIZE])
        {
            out.write_all_at(page, memory_offset + address)?;
        }
    }
    out.set_len(memory_offset + ram.ranges().last().map_or(0, |range| range.end))?;
    Ok(!is_whole)
}

/// Sorts the segments as Volatility needs them, and splits those of physical memory wherever
/// another segment begins.
fn by_physical_address(segments: Vec<ProgramHeader>) -> Vec<ProgramHeader> {
    let starts = BTreeSet::from_iter(segments.iter().map(|segment| segment.p_paddr));
    let (whole, mut all): (Vec<_>, Vec<_>) = segments
        .into_iter()
        .partition(|it| it.p_vaddr == Core::PHYSICAL + it.p_paddr);
    for segment in whole {
        let end = segment.p_paddr + segment.p_memsz;
        let cuts = Vec::from_iter(starts.range(segment.p_paddr..end).copied().chain([end]));
        all.extend(cuts.array_windows().map(|&[p_paddr, end]| {
            let p_vaddr = Core::PHYSICAL + p_paddr;
            let size = end - p_paddr;
            ProgramHeader {
                p_vaddr,
                p_paddr,
                p_filesz: size,
                p_memsz: size,
                ..segment
            }
        }));
    }
    all.sort_by_key(|segment| (segment.p_paddr, segment.p_memsz));
    all
}

/// Lists the segments, stopping soon after [`ELF_SEGMENTS`]. Also returns whether that is all.
fn segments(cpu: &CpuState, ram: &Ram) -> (Vec<ProgramHeader>, bool) {
    let mut segments: Vec<ProgramHeader> = Vec::new();
    // Aliases could map all of RAM millions of times over. Linux maps most of it twice at most.
    let mut budget = 8 * ram.size() / PAGE;
    let mut add = |address: u64, physical: u64, size: u64, p_flags: ProgramFlags| {
        for offset in (0..size).step_by(PAGE_SIZE).take(budget as usize) {
            let p_vaddr = address + offset;
            let p_paddr = physical + offset;
            budget -= 1;
            if !ram.contains(PhysAddr(p_paddr)) {
                continue;
            }
            match segments.last_mut() {
                Some(last)
                    if (
                        last.p_vaddr.wrapping_add(last.p_memsz),
                        last.p_paddr + last.p_memsz,
                        last.p_flags,
                    ) == (p_vaddr, p_paddr, p_flags) =>
                {
                    last.p_filesz += PAGE;
                    last.p_memsz += PAGE;
                }
                _ => segments.push(ProgramHeader {
                    p_type: elf::PT_LOAD,
                    p_flags,
                    p_offset: 0,
                    p_vaddr,
                    p_paddr,
                    p_filesz: PAGE,
                    p_memsz: PAGE,
                    p_align: PAGE,
                }),
            }
        }
        budget > 0 && segments.len() <= ELF_SEGMENTS
    };
    for range in ram.ranges() {
        add(
            Core::PHYSICAL + range.start,
            range.start,
            range.end - range.start,
            elf::PF_R | elf::PF_W,
        );
    }
    paging::visit(ram, cpu.cr3, &mut |address, size, entry| {
        let allowed = [
            (elf::PF_W, entry & pte::WRITABLE != 0),
            (elf::PF_X, entry & pte::NO_EXECUTE == 0),
        ];
        let flags = allowed
            .into_iter()
            .filter(|&(_, is)| is)
            .fold(elf::PF_R, |all, (flag, _)| all | flag);
        add(address.0, entry & pte::ADDRESS & !(size - 1), size, flags)
    });
    let is_whole = budget > 0 && segments.len() <= ELF_SEGMENTS;
    (segments, is_whole)
}

/// The registers, as Linux puts them in a process's core: `elf_prstatus` and the saved FPU.
fn notes(cpu: &CpuState) -> Vec<u8> {
    const PID: usize = 4;
    const REGISTERS: usize = 14;
    /// Where Linux tells a debugger which components the area has.
    const SAVED_XCR0: usize = 464;
    let general = [
        15,
        14,
        13,
        12,
        gpr::RBP,
        gpr::RBX,
        11,
        10,
        9,
        8,
        gpr::RAX,
        gpr::RCX,
        gpr::RDX,
        gpr::RSI,
        gpr::RDI,
    ];
    let selector = |index: usize| u64::from(cpu.segments[index].selector);
    let [fs, gs] = [seg::FS, seg::GS].map(|index| cpu.segments[index].base);
    let frame = [
        u64::MAX,
        cpu.rip,
        selector(seg::CS),
        cpu.rflags,
        cpu.gpr[gpr::RSP],
        selector(seg::SS),
        fs,
        gs,
    ];
    let registers = [
        &general.map(|index| cpu.gpr[index])[..],
        &frame,
        &[seg::DS, seg::ES, seg::FS, seg::GS].map(selector),
    ]
    .concat();
    let mut status = [0u64; 42];
    status[PID] = 1;
    status[REGISTERS..][..registers.len()].copy_from_slice(&registers);
    let mut area = [0; xsave::SIZE];
    xsave::write(&mut area, &cpu.fpu, xcr0::ALL);
    area[SAVED_XCR0] = xcr0::ALL as u8;

    let note = |owner: &[u8], kind: elf::NoteType, contents: &[u8]| {
        let head = [owner.len() as u32, contents.len() as u32, kind.0];
        let padding = &[0; 8][owner.len()..];
        [bytemuck::bytes_of(&head), owner, padding, contents].concat()
    };
    let mut notes = vec![
        note(b"CORE\0", elf::NT_PRSTATUS, bytemuck::bytes_of(&status)),
        note(b"CORE\0", elf::NT_FPREGSET, &area[..xsave::HEADER]),
    ];
    if cpu.has_avx() {
        notes.push(note(b"LINUX\0", elf::NT_X86_XSTATE, &area));
    }
    notes.concat()
}

//! Loading a kernel by the 64-bit boot protocol, so that the machine is in long mode from the
//! start.

use linux_loader::bootparam::{boot_e820_entry, boot_params};
use reprise_pc::cpu::bits::{cr0, cr4, efer, gpr, pte, rflags, seg, xcr0};
use reprise_pc::cpu::{CpuState, Fpu, Segment, Table};
use reprise_pc::model::Level;
use reprise_pc::{Model, PAGE_SIZE, PhysAddr, Ram, RamError, Snapshot, clock, firmware};
use vm_memory::ByteValued;

use crate::Kernel;

/// What this machine needs on a kernel's command line, and what shortens its boot.
pub const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 reboot=acpi \
    nowatchdog \
    tsc=reliable tsc_early_khz=1000000 no_timer_check randomize_kstack_offset=on cryptomgr.notests \
    initcall_blacklist=ftrace_check_for_weak_functions,trace_eval_init";
const _: () = assert!(clock::KILOHERTZ == 1_000_000);

const GDT: PhysAddr = PhysAddr(0x1000);
const PARAMETERS: PhysAddr = PhysAddr(0x2000);
const COMMAND_LINE: PhysAddr = PhysAddr(0x3000);
const SEED: PhysAddr = PhysAddr(0x4000);
const STACK_TOP: u64 = 0x8000;
/// The top table, one below it, and a directory for each of the first four GiB.
const PAGE_TABLES: PhysAddr = PhysAddr(0x8000);
const MAX_COMMAND_LINE: usize = 2047;
/// Linux needs this much beyond its image and initrd to get as far as saying that it needs more.
const HEADROOM: u64 = 1 << 20;

const E820_RAM: u32 = 1;
const E820_RESERVED: u32 = 2;
const SETUP_RNG_SEED: u32 = 9;
/// Says that the kernel was moved, and so has it place its memory regions and modules at random
/// too.
const KASLR_FLAG: u8 = 1 << 1;

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error(transparent)]
    Ram(#[from] RamError),
    #[error(
        "the kernel and its initrd alone need {} MiB of memory; raise --memory",
        .0.div_ceil(1 << 20)
    )]
    TooSmall(u64),
    #[error(
        "the kernel wants to be loaded at {0:#x}, below the 2 MiB that the machine reserves; is \
         it a kernel?"
    )]
    TooLow(u64),
    #[error(
        "the kernel's command line would be {0} bytes long, and the limit is {MAX_COMMAND_LINE}; \
         shorten --append"
    )]
    CommandLine(usize),
}

/// All that is loaded into a machine before it is first run.
pub struct Boot<'a> {
    pub model: Model,
    pub kernel: &'a Kernel,
    pub initrd: &'a [u8],
    pub command_line: &'a str,
    pub memory: u64,
    /// With this, the kernel's generator is ready at once and need not wait for jitter.
    pub seed: [u8; 32],
}

impl Boot<'_> {
    /// The machine as it is just before the kernel's first instruction.
    pub fn load(&self) -> Result<Snapshot, BootError> {
        if self.command_line.len() > MAX_COMMAND_LINE {
            return Err(BootError::CommandLine(self.command_line.len()));
        }
        let mut ram = Ram::new(self.memory)?;
        let initrd = self.place_images(&mut ram)?;
        firmware::install(&mut ram, &self.model);

        let seed = [
            &[0; 8][..],
            &SETUP_RNG_SEED.to_le_bytes(),
            &(self.seed.len() as u32).to_le_bytes(),
            &self.seed,
        ];
        let descriptors: [u64; 4] = [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
        let parameters = self.parameters(&ram, initrd);
        let placement = self.kernel.placement.unwrap_or_default();
        let low_memory = [
            (COMMAND_LINE, self.command_line.as_bytes()),
            (SEED, &seed.concat()),
            (PARAMETERS, parameters.as_slice()),
            (GDT, &descriptors.map(u64::to_le_bytes).concat()),
            (PAGE_TABLES, &identity_map()),
            (clock::BASE, &placement.clock.to_le_bytes()),
        ];
        for (address, bytes) in low_memory {
            ram.write(address, bytes)
                .expect("the smallest RAM holds these");
        }
        let mut machine = Snapshot::power_on(self.model.clone(), ram, self.cpu());
        machine.kernel_slide = placement.slide;
        Ok(machine)
    }

    /// Returns where the initrd went: as high as a 32-bit address allows.
    fn place_images(&self, ram: &mut Ram) -> Result<u64, BootError> {
        let segments = &self.kernel.segments;
        if let Some(low) = segments
            .iter()
            .find(|segment| segment.physical < firmware::RESERVED.end)
        {
            return Err(BootError::TooLow(low.physical));
        }
        let needed = self
            .kernel
            .physical_end()
            .saturating_add(self.initrd.len() as u64 + HEADROOM);
        let top = ram.ranges().next().map_or(0, |low| low.end);
        if needed > top {
            return Err(BootError::TooSmall(needed));
        }
        let initrd = PhysAddr(top - self.initrd.len() as u64).page();
        let images = segments.iter().map(|segment| {
            (
                PhysAddr(segment.physical),
                &self.kernel.elf[segment.file.clone()],
            )
        });
        for (address, bytes) in images.chain([(initrd, self.initrd)]) {
            ram.write(address, bytes)
                .map_err(|_| BootError::TooSmall(needed))?;
        }
        Ok(initrd.0)
    }

    fn parameters(&self, ram: &Ram, initrd: u64) -> boot_params {
        let mut parameters = boot_params {
            acpi_rsdp_addr: firmware::RSDP.0,
            ..Default::default()
        };
        let header = &mut parameters.hdr;
        header.boot_flag = 0xaa55;
        header.header = u32::from_le_bytes(*b"HdrS");
        header.version = 0x20f;
        header.type_of_loader = 0xff;
        header.loadflags = self.kernel.placement.map_or(0, |_| KASLR_FLAG);
        header.cmd_line_ptr = COMMAND_LINE.0 as u32;
        header.ramdisk_image = initrd as u32;
        header.ramdisk_size = self.initrd.len() as u32;
        header.setup_data = SEED.0;

        let usable = firmware::usable_ranges(ram).map(|range| (range, E820_RAM));
        for (range, kind) in usable.chain([(firmware::RESERVED, E820_RESERVED)]) {
            parameters.e820_table[usize::from(parameters.e820_entries)] = boot_e820_entry {
                addr: range.start,
                size: range.end - range.start,
                r#type: kind,
            };
            parameters.e820_entries += 1;
        }
        parameters
    }

    fn cpu(&self) -> CpuState {
        const BUSY_TSS: u16 = Segment::PRESENT | 11;
        let mut cpu = CpuState {
            rip: self.kernel.entry,
            rflags: rflags::FIXED,
            segments: [Segment::flat(0x18, Segment::FLAT_DATA); 6],
            tr: Segment {
                limit: 0x67,
                attributes: BUSY_TSS,
                ..Segment::default()
            },
            gdt: Table {
                base: GDT.0,
                limit: 31,
            },
            cr0: cr0::PE | cr0::MP | cr0::ET | cr0::NE | cr0::PG,
            cr3: PAGE_TABLES.0,
            cr4: cr4::PAE,
            // Linux will ask for the same. KVM nested in QEMU is not told when it does.
            xcr0: match self.model.cpuid.level() {
                Level::V2 => xcr0::X87,
                Level::V3 => xcr0::ALL,
            },
            dr6: 0xffff_0ff0,
            dr7: 0x400,
            efer: efer::LME | efer::LMA,
            fpu: Fpu::default(),
            ..bytemuck::Zeroable::zeroed()
        };
        cpu.segments[seg::CS] = Segment::flat(0x10, Segment::FLAT_CODE_64);
        cpu.gpr[gpr::RSP] = STACK_TOP;
        cpu.gpr[gpr::RSI] = PARAMETERS.0;
        cpu
    }
}

fn identity_map() -> Vec<u8> {
    let flags = pte::PRESENT | pte::WRITABLE | pte::ACCESSED | pte::DIRTY;
    let table = |index: usize| (PAGE_TABLES.0 + (index * PAGE_SIZE) as u64) | flags;
    let mut entries = vec![0; 2 * 512];
    entries[0] = table(1);
    (0..4).for_each(|gigabyte| entries[512 + gigabyte] = table(2 + gigabyte));
    entries.extend((0..4 * 512).map(|page: u64| page << 21 | pte::LARGE | flags));
    entries.into_iter().flat_map(u64::to_le_bytes).collect()
}

//! What is in RAM: page tables for several address spaces, and frames that hold code and data.

use reprise_pc::cpu::bits::pte::{ACCESSED, ADDRESS, DIRTY, GLOBAL, PRESENT, USER, WRITABLE};
use reprise_pc::{PhysAddr, Ram};

pub const PAGE: u64 = 4096;
/// More than the TLB keeps.
pub const SPACES: u64 = 10;

/// The routines are mapped for each privilege, since SMEP is on. A stack follows each.
pub const USER_CODE: u64 = 0x1_0000;
pub const KERNEL_CODE: u64 = 0x2_0000;
pub const ROUTINES: PhysAddr = PhysAddr(0x1000);

/// Each begins with [`PAGES`] pages whose mappings change. They all share slots of the TLB. The
/// last has one page table for all spaces, and its pages may be global.
pub const REGIONS: [u64; 5] = [
    0x1000_0000,
    0x1100_0000,
    0x1200_0000,
    0x7f00_0100_0000,
    SHARED,
];
pub const SHARED: u64 = 0xffff_8000_0000_0000;
pub const PAGES: u64 = 3;
/// Each is a large page that begins with [`PAGES`] frames, which those pages may map.
pub const POOLS: [u64; 2] = [2 << 20, 4 << 20];

/// Every such frame has these functions, which add a number to EAX. The second first stores EDX at
/// RDI. The last goes on in the next page.
pub const FUNCTIONS: [u64; 3] = [0x100, 0x140, PAGE - 3];
/// Where their numbers are, and some data that is far from any code.
pub const WORDS: [u64; 4] = [0x101, 0x143, PAGE - 2, DATA];
pub const DATA: u64 = 0x800;

pub const OPEN: u64 = PRESENT | WRITABLE | USER;
const TABLES: u64 = 0x1_0000;

pub fn root(space: u64) -> u64 {
    TABLES + space * PAGE
}

pub fn frames() -> impl Iterator<Item = u64> {
    let pools = POOLS.into_iter();
    pools.flat_map(|pool| (0..PAGES).map(move |page| pool + page * PAGE))
}

fn slot(table: u64, address: u64, shift: u32) -> PhysAddr {
    PhysAddr(table & ADDRESS) + (address >> shift & 511) * 8
}

/// The entries through which a space maps a region.
#[derive(Clone, Copy)]
pub struct Path {
    /// From the top level down to the page directory.
    pub entries: [PhysAddr; 3],
    /// The page table, whether or not the directory has a large page in its place.
    pub table: u64,
}

impl Path {
    pub fn leaf(&self, address: u64) -> PhysAddr {
        slot(self.table, address, 12)
    }
}

pub struct Builder {
    pub ram: Ram,
    free: u64,
}

impl Builder {
    pub fn new() -> Self {
        let mut ram = Ram::new(8 << 20).unwrap();
        for frame in frames() {
            let number = (frame >> 12).to_le_bytes();
            let add = [&[0x05], &number[..4], &[0xc3]].concat();
            for (offset, code) in [
                (FUNCTIONS[0], &add[..]),
                (FUNCTIONS[1], &[&[0x89, 0x17], &add[..]].concat()),
                (FUNCTIONS[2], &add[..3]),
                (0, &add[3..]),
            ] {
                ram.write(PhysAddr(frame + offset), code).unwrap();
            }
        }
        Self {
            ram,
            free: root(SPACES),
        }
    }

    /// Makes any tables that are missing. They are marked as accessed, since the use of a global
    /// page need not mark them.
    fn path(&mut self, space: u64, address: u64) -> Path {
        let mut table = root(space);
        let entries = [39, 30, 21].map(|shift| {
            let entry = slot(table, address, shift);
            if self.ram.get(entry) == Ok(0u64) {
                self.ram.put(entry, self.free | OPEN | ACCESSED).unwrap();
                self.free += PAGE;
            }
            table = self.ram.get::<u64>(entry).unwrap() & ADDRESS;
            entry
        });
        Path { entries, table }
    }

    /// Returns the path to each region.
    pub fn space(&mut self, space: u64) -> [Path; REGIONS.len()] {
        for (address, entry) in [
            (USER_CODE, ROUTINES.0 | PRESENT | USER),
            (USER_CODE + PAGE, 0x2000 | OPEN),
            (KERNEL_CODE, ROUTINES.0 | PRESENT | GLOBAL),
            (KERNEL_CODE + PAGE, 0x3000 | PRESENT | WRITABLE | GLOBAL),
        ] {
            let leaf = self.path(space, address).leaf(address);
            self.ram.put(leaf, entry | ACCESSED | DIRTY).unwrap();
        }
        let shared = self.path(0, SHARED);
        let top: u64 = self.ram.get(shared.entries[0]).unwrap();
        let own = slot(root(space), SHARED, 39);
        self.ram.put(own, top).unwrap();
        REGIONS.map(|region| self.path(space, region))
    }
}

//! The machine as a pass sees it.

use std::time::SystemTime;

use reprise_pc::cpu::CpuState;
use reprise_pc::cpu::bits::gpr::{R8, R9, RCX, RDI, RDX, RSI};
use reprise_pc::cpu::paging::Walk;
use reprise_pc::{PAGE_SIZE, PhysAddr, Ram, VirtAddr, Volume};
use reprise_replayer::View;
use reprise_replayer::hooks::Ledger;

use crate::{Linux, Location, Memory, Task};

/// The machine at one instant.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Guest<'a> {
    /// Instructions retired.
    pub at: u64,
    pub cpu: &'a CpuState,
    pub ram: &'a Ram,
    /// The calls that are open, for a pass that subscribes to stray returns.
    pub ledger: &'a Ledger,
    pub disk: &'a Volume,
    pub linux: Option<&'a Linux>,
    epoch: u64,
}

impl<'a> Guest<'a> {
    pub fn new(
        &View {
            at,
            cpu,
            ram,
            ledger,
            disk,
            epoch,
        }: &View<'a>,
        linux: Option<&'a Linux>,
    ) -> Self {
        Self {
            at,
            cpu,
            ram,
            ledger,
            disk,
            linux,
            epoch,
        }
    }

    /// The nanoseconds since the run began, by the guest's clock. It all but stands still between
    /// interrupts.
    pub fn time(&self) -> u64 {
        reprise_pc::clock::now(self.ram).saturating_sub(self.epoch)
    }

    /// [The time of day](Linux::time_of_day) now, if the kernel is understood.
    pub fn time_of_day(&self) -> Option<SystemTime> {
        self.linux?.time_of_day(self.time())
    }

    /// The way to the kernel's structures, if the kernel is understood.
    pub fn memory(&self) -> Option<Memory<'a>> {
        Some(Memory::new(self.linux?, self.ram, self.disk))
    }

    /// The running thread, if the kernel is understood and it can be read.
    pub fn task(&self) -> Option<Task> {
        self.memory()?.task()
    }

    /// Reads the running process's memory as it would, and says how many bytes could be read.
    pub fn read_user(&self, address: VirtAddr, buffer: &mut [u8]) -> usize {
        let memory = self.memory();
        let mm = || memory.as_ref()?.current().ok()?.mm().ok()?;
        crate::read_user(self.ram, self.cpu.cr3, mm, address, buffer)
    }

    /// Where an address is in RAM, by the page tables now in use.
    pub fn physical(&self, address: VirtAddr) -> Option<PhysAddr> {
        Walk::new(self.ram, self.cpu.cr3, address)
            .target()
            .filter(|_| address.is_canonical())
    }

    /// The word of `width` bytes at this address of the running process, or zero.
    pub fn user_word(&self, address: VirtAddr, width: usize) -> u64 {
        let mut bytes = [0; 8];
        self.read_user(address, &mut bytes[..width]);
        u64::from_le_bytes(bytes)
    }

    /// The C string at this address of the running process, or as much as can be read of the first
    /// `limit` bytes. It asks for no page beyond the end.
    pub fn user_string(&self, address: VirtAddr, limit: usize) -> Vec<u8> {
        let mut text = Vec::new();
        loop {
            let done = text.len();
            let next = address + text.len() as u64;
            text.resize(limit.min(done + PAGE_SIZE - next.offset()), 0);
            let length = self.read_user(next, &mut text[done..]);
            let end = done
                + text[done..][..length]
                    .iter()
                    .position(|&byte| byte == 0)
                    .unwrap_or(length);
            if end < text.len() || end == limit {
                text.truncate(end);
                return text;
            }
        }
    }

    /// Names an address of the kernel or of the running process, if it can.
    pub fn symbolize(&self, address: VirtAddr) -> Option<Location> {
        self.memory()?.symbolize(address).ok()?
    }

    /// One of the first six arguments of a 64-bit function that is about to begin.
    pub fn argument(&self, index: usize) -> u64 {
        self.cpu.gpr[[RDI, RSI, RDX, RCX, R8, R9][index]]
    }
}

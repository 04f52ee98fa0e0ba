//! A CPU that does all that silicon may do and the nested rigs never do.
//!
//! It is the emulator behind the KVM engine's logic: it will not say how many instructions it has
//! run, stops at arbitrary ones, sets accessed and dirty bits on a whim, faults on stale TLB
//! entries, and goes through a HLT with no exit while a window is awaited.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise_emulator::hooks::{Hook, Hooks, RunExit};
use reprise_emulator::{Backend, Emulator};
use reprise_pc::cpu::bits::{gpr, pte};
use reprise_pc::cpu::paging::{self, Walk};
use reprise_pc::cpu::{Bus, Cpu, CpuError, CpuState, Registers, Stop, Until, Vendor};
use reprise_pc::model::Cpuid;
use reprise_pc::profile::Profile;
use reprise_pc::{Ram, VirtAddr};

const PAGE_FAULT_GATE: u64 = 14 * 16;
/// The error code of a user-mode write to a page that is present.
const USER_WRITE: u16 = 7;

/// How often the adversary had the chance of each mischief.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chances {
    pub stray_bits: u64,
    pub stale_entries: u64,
    pub skipped_halts: u64,
}

pub struct Adversary {
    cpu: Emulator,
    random: fastrand::Rng,
    kicked: Arc<AtomicBool>,
    hooks: Arc<Hooks>,
    /// A read-only translation that speculation loaded, and the count of flushes at that time.
    stale: Option<(VirtAddr, u64)>,
    chances: Rc<Cell<Chances>>,
}

impl Adversary {
    pub fn new(profile: Profile, seed: u64, chances: Rc<Cell<Chances>>) -> Self {
        // kvm_amd drops the upper halves of SYSENTER's addresses, whatever the profile says.
        let profile = Profile {
            narrow_sysenter: profile.vendor == Vendor::Amd,
            ..profile
        };
        let mut cpu = Emulator::new(profile, Backend::Jit).unwrap();
        cpu.set_on_hardware(true);
        Self {
            cpu,
            random: fastrand::Rng::with_seed(seed),
            kicked: Arc::default(),
            hooks: Arc::default(),
            stale: None,
            chances,
        }
    }

    /// Does what AMD's idle-HLT intercept does. A kick may come at the same moment.
    fn skip_halt(&mut self) -> Stop {
        self.chances.update(|chances| Chances {
            skipped_halts: chances.skipped_halts + 1,
            ..chances
        });
        if self.random.u8(..4) == 0 {
            Stop::Paused
        } else {
            Stop::Interruptible
        }
    }

    /// Marks every entry of the page table that maps an address in use, as a prefetcher might.
    fn set_stray_bits(&mut self, state: &CpuState, ram: &mut Ram) {
        let near = [
            state.rip,
            state.cr2,
            state.gpr[gpr::RSP],
            state.gpr[gpr::RDI],
        ][self.random.usize(..4)];
        let walk = Walk::new(ram, state.cr3, VirtAddr(near));
        let table = walk.entries().last().unwrap().0.page();
        for slot in (0..512).map(|index| table + 8 * index) {
            let entry: u64 = ram.get(slot).unwrap();
            let marked = entry
                | pte::ACCESSED
                | if entry & pte::WRITABLE != 0 {
                    pte::DIRTY
                } else {
                    0
                };
            if entry & pte::PRESENT != 0 && marked != entry {
                ram.put(slot, marked).unwrap();
            }
        }
        self.chances.update(|chances| Chances {
            stray_bits: chances.stray_bits + 1,
            ..chances
        });
    }

    /// Caches a read-only entry as its write fault begins, and faults on it again if no flush came.
    fn keep_stale_entry(&mut self, hook: Hook, state: &CpuState, ram: &mut Ram) {
        let rights =
            |address| Walk::new(ram, state.cr3, address).last() & (pte::PRESENT | pte::WRITABLE);
        match (hook, self.stale.take()) {
            (Hook::Address(_), _) if rights(VirtAddr(state.cr2)) == pte::PRESENT => {
                self.stale = Some((VirtAddr(state.cr2), self.cpu.tlb_flushes()));
            }
            (Hook::ReturnToUser, Some((address, flushes)))
                if rights(address) & pte::WRITABLE != 0 =>
            {
                self.chances.update(|chances| Chances {
                    stale_entries: chances.stale_entries + 1,
                    ..chances
                });
                if flushes == self.cpu.tlb_flushes() {
                    self.cpu.raise_page_fault(ram, address, USER_WRITE);
                }
            }
            _ => {}
        }
    }

    fn watch_page_faults(&mut self, state: &CpuState, ram: &Ram) {
        let mut gate = [0; 16];
        paging::peek(
            ram,
            state.cr3,
            VirtAddr(state.idt.base) + PAGE_FAULT_GATE,
            &mut gate,
        );
        let handler = u64::from_le_bytes([0, 1, 6, 7, 8, 9, 10, 11].map(|at| gate[at]));
        self.hooks = Arc::new(Hooks {
            returns_to_user: true,
            addresses: [VirtAddr(handler)].into(),
            ..Hooks::default()
        });
    }
}

impl Cpu for Adversary {
    fn run(&mut self, ram: &mut Ram, bus: &mut dyn Bus, until: &Until) -> Result<Stop, CpuError> {
        if self.hooks.addresses.is_empty() {
            let state = self.cpu.state()?;
            self.watch_page_faults(&state, ram);
        }
        loop {
            let longest = if self.random.bool() { 20 } else { 20_000 };
            let retired = self
                .cpu
                .retired()
                .map(|now| now + self.random.u64(1..longest));
            let until = Until {
                retired,
                ..until.clone()
            };
            let exit = self.cpu.run_hooked(ram, bus, &until, Some(&self.hooks))?;
            let state = self.cpu.state()?;
            let stop = match exit {
                RunExit::Stop(stop) => stop,
                RunExit::Hook(hook) => {
                    self.keep_stale_entry(hook, &state, ram);
                    continue;
                }
                other => unreachable!("no hook asks for {other:?}"),
            };
            match stop {
                // A host's own signals stop a vCPU too, at any time.
                Stop::Paused
                    if self.kicked.swap(false, Ordering::Relaxed) || self.random.u8(..16) == 0 =>
                {
                    return Ok(stop);
                }
                Stop::Paused => self.set_stray_bits(&state, ram),
                Stop::Halt if until.interruptible && self.cpu.interruptible() => {
                    return Ok(self.skip_halt());
                }
                _ => return Ok(stop),
            }
        }
    }

    fn set_cpuid(&mut self, cpuid: &Cpuid) -> Result<(), CpuError> {
        self.cpu.set_cpuid(cpuid)
    }

    fn registers(&mut self) -> Result<Registers, CpuError> {
        self.cpu.registers()
    }

    fn set_registers(&mut self, registers: &Registers) -> Result<(), CpuError> {
        self.cpu.set_registers(registers)
    }

    fn state(&mut self) -> Result<CpuState, CpuError> {
        self.cpu.state()
    }

    fn set_state(&mut self, state: &CpuState) -> Result<(), CpuError> {
        self.cpu.set_state(state)
    }

    fn interruptible(&self) -> bool {
        self.cpu.interruptible()
    }

    fn settled(&mut self) -> Result<bool, CpuError> {
        self.cpu.settled()
    }

    fn interrupt(&mut self, vector: u8) -> Result<(), CpuError> {
        self.cpu.interrupt(vector)
    }

    fn report_writes(&mut self, _: &mut Ram) -> Result<(), CpuError> {
        Ok(())
    }

    fn retired(&self) -> Option<u64> {
        None
    }

    fn kicker(&self) -> Option<Arc<dyn Fn() + Send + Sync>> {
        let kicked = Arc::clone(&self.kicked);
        Some(Arc::new(move || kicked.store(true, Ordering::Relaxed)))
    }
}

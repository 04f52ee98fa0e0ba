//! A CPU that does all that silicon may do and the nested rigs never do.
//!
//! It is the emulator behind the KVM engine's logic: it will not say how many instructions it has
//! run, stops at arbitrary ones, sets accessed and dirty bits on a whim, faults on stale TLB
//! entries, and has another vendor's undefined flags than the host.

use std::cell::Cell;
use std::fs;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reprise_emulator::hooks::{Hook, Hooks, RunExit};
use reprise_emulator::{Backend, Emulator, host};
use reprise_pc::cpu::bits::{gpr, pte};
use reprise_pc::cpu::paging::{self, Walk};
use reprise_pc::cpu::{Bus, Cpu, CpuError, CpuState, Registers, Stop, Until, Vendor};
use reprise_pc::profile::Profile;
use reprise_pc::profile::flags::FlagRules;
use reprise_pc::{Ram, VirtAddr};
use reprise_recorder::{Guest, Recorder};
use reprise_replayer::Replayer;
use reprise_schema::Engine;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::HOME;
use crate::support::kernels::{OLDEST_AND_NEWEST, Unpacked};
use crate::support::library::{self, Order};
use crate::{cgc_throw, seek, serving, workloads};

const PAGE_FAULT_GATE: u64 = 14 * 16;
/// The error code of a user-mode write to a page that is present.
const USER_WRITE: u16 = 7;

/// How often the adversary had the chance of each mischief. The shim must make all of them idle.
#[derive(Clone, Copy, Debug, Default)]
struct Chances {
    stray_bits: u64,
    stale_entries: u64,
}

struct Adversary {
    cpu: Emulator,
    random: fastrand::Rng,
    kicked: Arc<AtomicBool>,
    hooks: Arc<Hooks>,
    /// A read-only translation that speculation loaded, and the count of flushes at that time.
    stale: Option<(VirtAddr, u64)>,
    chances: Rc<Cell<Chances>>,
}

impl Adversary {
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
                _ => return Ok(stop),
            }
        }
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

fn foreign_profile() -> Profile {
    let host = &host::measurement().profile;
    let (vendor, flags) = match host.vendor {
        Vendor::Amd => (Vendor::Intel, FlagRules::intel()),
        Vendor::Intel => (Vendor::Amd, FlagRules::amd()),
    };
    assert_ne!(flags, host.flags);
    Profile {
        vendor,
        flags,
        ..host.clone()
    }
}

/// A recorder whose CPU is the adversary. The guest is booted first, on an honest one.
fn recorder<'a>(store: &'a Store, guest: &Guest, chances: &Rc<Cell<Chances>>) -> Recorder<'a> {
    let profile = foreign_profile();
    Recorder::emulated(store, profile.clone(), Backend::Jit)
        .snapshot(guest, &|_| {})
        .unwrap();
    let chances = Rc::clone(chances);
    let seed = Cell::new(0);
    let new_cpu = Box::new(move || {
        let mut cpu = Emulator::new(foreign_profile(), Backend::Jit)?;
        cpu.set_on_hardware(true);
        Ok(Box::new(Adversary {
            cpu,
            random: fastrand::Rng::with_seed(seed.replace(seed.get() + 1)),
            kicked: Arc::default(),
            hooks: Arc::default(),
            stale: None,
            chances: Rc::clone(&chances),
        }) as _)
    });
    Recorder {
        store,
        engine: Engine::Kvm,
        profile,
        new_cpu,
    }
}

impl Chances {
    #[track_caller]
    fn assert_each_came(self) {
        assert!(self.stray_bits > 0 && self.stale_entries > 0, "{self:?}");
    }
}

#[test]
fn the_shim_holds_on_the_oldest_and_newest_kernels() {
    let store = Store::at(&*HOME);
    for release in OLDEST_AND_NEWEST {
        let folder = TempDir::new().unwrap();
        let kernel = Unpacked::of(release).image();
        let chances = Rc::default();
        let recorder = recorder(&store, &library::guest_with(&store, &kernel), &chances);
        for mut order in workloads::orders(&store, workloads::ALL) {
            order.kernel = Some(kernel.clone());
            order.record(&recorder, folder.path());
        }
        let misses = workloads::misses(&store, folder.path(), workloads::ALL, true);
        assert!(misses.is_empty(), "on {release}: {}", misses.join("\n"));
        chances.get().assert_each_came();
    }
}

#[test]
fn what_the_adversary_records_replays() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let chances = Rc::default();
    let recorder = recorder(&store, &library::default_guest(&store), &chances);
    let orders = workloads::orders(&store, workloads::ALL);
    for order in &orders {
        order.record(&recorder, folder.path());
    }
    for order in &orders[..2] {
        let name = format!("{}-rotated", order.name);
        let rotated = Order {
            name,
            rotation: Some(Duration::from_millis(20)),
            ..order.clone()
        };
        rotated.record(&recorder, folder.path());
        library::verify(
            &mut Replayer::new(&store, Backend::Jit),
            folder.path(),
            &rotated.name,
        )
        .unwrap();
        let parts = fs::read(folder.path().join(format!("{}.trace", rotated.name))).unwrap();
        assert!(
            memchr::memmem::find_iter(&parts, b"\x89REPRISE").count() > 1,
            "{} has one part",
            rotated.name
        );
    }
    serving::order(&store, 3).record(&recorder, folder.path());
    serving::check(&store, folder.path());
    let misses = workloads::misses(&store, folder.path(), workloads::ALL, true);
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    cgc_throw::stage_bouts(folder.path());
    cgc_throw::record_bouts(recorder, folder.path());
    cgc_throw::check_bouts(&store, folder.path());
    chances.get().assert_each_came();

    // Landmarks resolve to the same counts under the interpreter, with the foreign flags.
    let [fast, slow] = [Backend::Jit, Backend::Interpreter].map(|backend| {
        library::verify(
            &mut Replayer::new(&store, backend),
            folder.path(),
            &orders[1].name,
        )
        .unwrap()
        .0
    });
    assert!(fast.tally.landmarks > 0);
    assert_eq!(
        (fast.instructions, fast.tally),
        (slow.instructions, slow.tally)
    );

    // One has alarms and windows, and the other landmarks.
    for order in &orders[..2] {
        seek::check(&store, &folder.path().join(format!("{}.trace", order.name)));
    }
}

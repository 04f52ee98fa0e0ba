//! Running the vCPU, and stopping it only where the emulator can stop too.

use std::io;
use std::sync::Arc;

use kvm_bindings::{KVMIO, kvm_interrupt};
use kvm_ioctls::{VcpuExit, VcpuFd, VmFd};
use reprise_pc::cpu::bits::rflags;
use reprise_pc::cpu::{
    Bus, Cpu, CpuError, CpuState, Registers, Stop, Target, Until, Vendor, paging,
};
use reprise_pc::model::Cpuid;
use reprise_pc::{PhysAddr, Ram, VirtAddr};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iow_nr;

use crate::error::{KvmError, to};
use crate::memory::Memory;
use crate::{kick, setup, state};

ioctl_iow_nr!(KVM_INTERRUPT, KVMIO, 0x86, kvm_interrupt);

const STI: u8 = 0xfb;
const TSS_BUSY: u16 = 2;

/// A KVM virtual machine with one vCPU.
pub struct KvmCpu {
    vm: VmFd,
    vcpu: VcpuFd,
    vendor: Vendor,
    memory: Memory,
    interruptible: bool,
    /// The last stop may be in STI's shadow, which a nested hypervisor can fail to report.
    after_sti: bool,
}

/// What one entry into KVM came to.
enum Entered {
    /// An access was served. Its instruction completes on the next entry, or asks for more.
    Access,
    Stopped(Stop),
}

impl KvmCpu {
    pub fn new(vendor: Vendor) -> Result<Self, KvmError> {
        let (vm, vcpu) = setup::create()?;
        kick::install_handler()?;
        Ok(Self {
            vm,
            vcpu,
            vendor,
            memory: Memory::default(),
            interruptible: false,
            after_sti: false,
        })
    }

    fn current(&self) -> Registers {
        state::registers(self.vcpu.sync_regs().regs)
    }

    fn enter(&mut self, ram: &mut Ram, bus: &mut dyn Bus) -> Result<Entered, KvmError> {
        match self.vcpu.run() {
            Ok(VcpuExit::IoIn(..) | VcpuExit::IoOut(..)) => self.serve_port(ram, bus),
            Ok(VcpuExit::MmioRead(address, data)) => {
                bus.read(ram, Target::Memory(PhysAddr(address)), data)
            }
            Ok(VcpuExit::MmioWrite(address, data)) => {
                bus.write(ram, Target::Memory(PhysAddr(address)), data)
            }
            Ok(VcpuExit::X86Rdmsr(msr)) => bus.read(
                ram,
                Target::Msr(msr.index),
                bytemuck::bytes_of_mut(msr.data),
            ),
            Ok(VcpuExit::X86Wrmsr(msr)) => {
                bus.write(ram, Target::Msr(msr.index), &msr.data.to_le_bytes())
            }
            Ok(VcpuExit::Hlt) => return Ok(Entered::Stopped(Stop::Halt)),
            Ok(VcpuExit::IrqWindowOpen) => return Ok(Entered::Stopped(Stop::Interruptible)),
            Ok(VcpuExit::Shutdown) => return Ok(Entered::Stopped(Stop::TripleFault)),
            Ok(VcpuExit::Intr | VcpuExit::SetTpr) => return Ok(Entered::Stopped(Stop::Paused)),
            Err(error) if error.errno() == libc::EINTR => {
                return Ok(Entered::Stopped(Stop::Paused));
            }
            Err(error) => return Err(to("run the guest")(error)),
            Ok(other) => {
                let reason = format!("{other:?}");
                return Err(KvmError::Exit {
                    rip: self.current().rip,
                    reason,
                });
            }
        }
        Ok(Entered::Access)
    }

    /// Serves an exit for a port. It may carry many elements of a string instruction, and only
    /// `kvm_run` has their size.
    fn serve_port(&mut self, ram: &mut Ram, bus: &mut dyn Bus) {
        let run = std::ptr::from_mut(self.vcpu.get_kvm_run());
        // SAFETY: the exit was for port I/O, so that is the union's live member, and KVM has put
        // the data at this offset in the vCPU's mapping.
        let (io, data) = unsafe {
            let io = (*run).__bindgen_anon_1.io;
            let start = run.cast::<u8>().add(io.data_offset as usize);
            (
                io,
                std::slice::from_raw_parts_mut(start, io.count as usize * usize::from(io.size)),
            )
        };
        for element in data.chunks_mut(io.size.into()) {
            match u32::from(io.direction) {
                kvm_bindings::KVM_EXIT_IO_IN => bus.read(ram, Target::Port(io.port), element),
                _ => bus.write(ram, Target::Port(io.port), element),
            }
        }
    }

    fn code(&self, ram: &Ram, address: u64) -> Result<[u8; 3], KvmError> {
        let mut bytes = [0; 3];
        let cr3 = self
            .vcpu
            .get_sregs()
            .map_err(to("read the system registers"))?
            .cr3;
        paging::peek(ram, cr3, VirtAddr(address), &mut bytes);
        Ok(bytes)
    }

    /// KVM sets RF while it is partway through a REP.
    fn is_in_repeat(&self, ram: &Ram) -> Result<bool, KvmError> {
        let Registers { rip, rflags, .. } = self.current();
        Ok(rflags & rflags::RF != 0 && {
            let code = self.code(ram, rip)?;
            matches!(code, [0xf2 | 0xf3, ..] | [0x66 | 0x67, 0xf2 | 0xf3, _])
        })
    }
}

impl Cpu for KvmCpu {
    fn run(&mut self, ram: &mut Ram, bus: &mut dyn Bus, until: &Until) -> Result<Stop, CpuError> {
        self.memory.attach(&self.vm, ram)?;
        self.vcpu.get_kvm_run().request_interrupt_window = until.interruptible.into();
        self.vcpu.set_kvm_immediate_exit(0);
        let mut accessed = false;
        let stop = loop {
            match self.enter(ram, bus)? {
                // The registers are not consistent until KVM is entered again.
                Entered::Access => {
                    accessed = true;
                    self.vcpu.set_kvm_immediate_exit(1);
                }
                Entered::Stopped(Stop::Paused) if accessed && !self.is_in_repeat(ram)? => {
                    break Stop::Device;
                }
                Entered::Stopped(stop) => break stop,
            }
        };
        let arbitrary = matches!(stop, Stop::Paused | Stop::Interruptible);
        self.after_sti = arbitrary && self.code(ram, self.current().rip.wrapping_sub(1))?[0] == STI;
        self.interruptible =
            self.vcpu.get_kvm_run().ready_for_interrupt_injection != 0 && !self.after_sti;
        Ok(stop)
    }

    fn set_cpuid(&mut self, cpuid: &Cpuid) -> Result<(), CpuError> {
        Ok(setup::set_cpuid(&self.vcpu, cpuid, self.vendor)?)
    }

    fn registers(&mut self) -> Result<Registers, CpuError> {
        Ok(self.current())
    }

    fn set_registers(&mut self, registers: &Registers) -> Result<(), CpuError> {
        Ok(state::set_registers(&mut self.vcpu, registers)?)
    }

    fn state(&mut self) -> Result<CpuState, CpuError> {
        Ok(state::get(&self.vcpu)?)
    }

    fn set_state(&mut self, state: &CpuState) -> Result<(), CpuError> {
        self.interruptible = false;
        let mut state = *state;
        // AMD's CPUs cache the TSS without its busy bit. KVM adds that when asked, and would pass
        // it back.
        if self.vendor == Vendor::Amd {
            state.tr.attributes &= !TSS_BUSY;
        }
        Ok(state::set(&mut self.vcpu, state)?)
    }

    fn interruptible(&self) -> bool {
        self.interruptible
    }

    fn settled(&mut self) -> Result<bool, CpuError> {
        let events = self
            .vcpu
            .get_vcpu_events()
            .map_err(to("read the pending events"))?;
        let exception = events.exception;
        let interrupt = events.interrupt;
        let pending =
            exception.injected | exception.pending | interrupt.injected | interrupt.shadow;
        // KVM leaves INT3 and INT n out of that report, but is not ready while it delivers one.
        let delivering = self.current().rflags & rflags::IF != 0 && !self.interruptible;
        Ok(pending == 0 && !delivering && !self.after_sti)
    }

    fn interrupt(&mut self, vector: u8) -> Result<(), CpuError> {
        self.interruptible = false;
        // SAFETY: the descriptor is a vCPU's, and KVM only reads the structure.
        match unsafe {
            ioctl_with_ref(
                &self.vcpu,
                KVM_INTERRUPT(),
                &kvm_interrupt { irq: vector.into() },
            )
        } {
            0 => Ok(()),
            _ => Err(to("inject an interrupt")(io::Error::last_os_error()).into()),
        }
    }

    fn report_writes(&mut self, ram: &mut Ram) -> Result<(), CpuError> {
        Ok(self.memory.report_writes(&self.vm, ram)?)
    }

    fn retired(&self) -> Option<u64> {
        None
    }

    fn kicker(&self) -> Option<Arc<dyn Fn() + Send + Sync>> {
        Some(kick::for_this_thread())
    }
}

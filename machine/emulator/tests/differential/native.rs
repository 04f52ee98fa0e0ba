//! Running a case on the host's CPU.
//!
//! A signal handler does both switches, since its frame holds every register and the kernel loads
//! whatever is left there. A UD2 of ours enters the case, and the case's own fault leaves it.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use iced_x86::Mnemonic;
use libc::{REG_CSGSFS, REG_EFL, REG_RIP, REG_TRAPNO};
use reprise_emulator::host;
use reprise_pc::cpu::bits::xcr0;
use reprise_pc::cpu::{Fpu, xsave};
use reprise_pc::model::Level;

use crate::machine::{
    CODE, Case, Context, DATA, DATA_SELECTOR, Ending, GS_BASE, Mode, REGIONS, Rights, UD2,
};

const GPRS: [c_int; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

/// The side that is not running.
#[derive(Clone, Copy)]
struct Parked {
    context: Context,
    mode: Mode,
    /// The exception that stopped it.
    vector: u8,
}

thread_local!(static PARKED: Cell<Option<Parked>> = const { Cell::new(None) });

/// The right to use the fixed addresses, which one thread has at a time.
pub struct Native {
    /// Each region is at its own address in this file, which is how we write those that are
    /// read-only.
    memory: MutexGuard<'static, File>,
    /// Some CPUs leave x87's pointers out of a saved state, and so out of the signal frame.
    sees_x87_pointers: bool,
}

impl Native {
    pub fn claim() -> Self {
        static MEMORY: LazyLock<Mutex<File>> = LazyLock::new(|| Mutex::new(map_regions()));
        let memory = MEMORY.lock().unwrap_or_else(PoisonError::into_inner);
        assert_eq!(
            host::level(),
            Level::V3,
            "the host must have all that it is to judge"
        );
        prepare_thread();
        let rip = CODE.start;
        let fpu = Fpu {
            last_instruction: 1,
            tags: 1,
            ..Fpu::default()
        };
        memory.write_all_at(&UD2, rip).unwrap();
        let ended = switch_to(
            Context {
                rip,
                fpu,
                ..Context::default()
            },
            Mode::Long,
        );
        Self {
            memory,
            sees_x87_pointers: ended.context.fpu.last_instruction == 1,
        }
    }

    /// Runs a case for comparison with `emulated`.
    pub fn run_beside(&mut self, case: &Case, emulated: &Ending) -> Ending {
        // Some CPUs forget the pointers that these store if the host's kernel switches tasks first.
        let fragile = case
            .instructions()
            .any(|insn| matches!(insn.mnemonic(), Mnemonic::Fnstenv | Mnemonic::Fnsave));
        let mut retries = if fragile { 4 } else { 0 };
        loop {
            let mut ending = self.run(case);
            self.excuse(case, &mut ending, emulated);
            if ending == *emulated || retries == 0 {
                return ending;
            }
            retries -= 1;
        }
    }

    fn run(&mut self, case: &Case) -> Ending {
        case.load(|address, bytes| self.memory.write_all_at(bytes, address).unwrap());
        let for_jit = swap_gs_base(GS_BASE);
        let Parked {
            context, vector, ..
        } = switch_to(case.start, case.mode);
        swap_gs_base(for_jit);
        // SAFETY: the region stays mapped, and only the holder of the lock writes to it.
        let data = unsafe { std::slice::from_raw_parts(DATA.start as *const u8, case.data.len()) };
        Ending::new(vector, context, data)
    }

    /// Takes from `emulated` whatever the host's ending cannot vouch for.
    fn excuse(&self, case: &Case, ending: &mut Ending, emulated: &Ending) {
        use Mnemonic::*;
        if !self.sees_x87_pointers {
            let Fpu {
                last_opcode,
                last_instruction,
                last_operand,
                ..
            } = emulated.context.fpu;
            ending.context.fpu = Fpu {
                last_opcode,
                last_instruction,
                last_operand,
                ..ending.context.fpu
            };
        }
        // How much of its work one of these has done when it faults is up to the microcode.
        let last = case
            .instructions()
            .find(|insn| insn.ip() == ending.context.rip)
            .unwrap_or_default();
        match last.mnemonic() {
            Fxsave | Fxsave64 | Xsave | Xsave64 | Fnsave | Fnstenv | Enter | Pusha | Pushad
            | Maskmovdqu | Vmaskmovdqu => ending.data.clone_from(&emulated.data),
            Xrstor | Xrstor64 => ending.context.fpu = emulated.context.fpu,
            _ if last.is_vsib() => {
                ending.context.fpu.xmm = emulated.context.fpu.xmm;
                ending.context.fpu.upper = emulated.context.fpu.upper;
            }
            _ => {}
        }
        // So is which fault comes first, for an area that runs off the canonical addresses.
        let is_cut =
            |area: u64| (area..area.saturating_add(xsave::SIZE as u64)).contains(&(1 << 47));
        if matches!(last.mnemonic(), Xsave | Xsave64 | Xrstor | Xrstor64)
            && case.operand.is_some_and(is_cut)
            && emulated.context.rip == last.ip()
        {
            ending.vector = emulated.vector;
        }
        // The host may say that a component is not in use, where the emulator says that it is.
        let saves = case.instructions().next().unwrap_or_default().mnemonic();
        let header = case.operand.map(|area| area + xsave::HEADER as u64);
        if let (Xsave | Xsave64, Some(header)) = (saves, header.filter(|it| DATA.contains(it))) {
            let offset = (header - DATA.start) as usize;
            ending.data[offset] |= emulated.data[offset] & case.start.gpr[0] as u8;
        }
        // If both operands would fault, Zen 5 reports the first and earlier AMD CPUs the second.
        // The profile has no rule for that, as docs/reference/limits.md says.
        let compares_strings = last.is_string_instruction()
            && matches!(last.mnemonic(), Cmpsb | Cmpsw | Cmpsd | Cmpsq);
        let both_fault = [ending.vector, emulated.vector]
            .iter()
            .all(|vector| MEMORY_FAULTS.contains(vector));
        if compares_strings && both_fault && family() >= ZEN_5 {
            ending.vector = emulated.vector;
        }
    }
}

/// #SS, #GP and #PF.
const MEMORY_FAULTS: [u8; 3] = [12, 13, 14];
const ZEN_5: u32 = 0x1a;

fn family() -> u32 {
    let signature = std::arch::x86_64::__cpuid(1).eax;
    (signature >> 8 & 0xf) + (signature >> 20 & 0xff)
}

fn map_regions() -> File {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"differential".as_ptr(), libc::MFD_CLOEXEC) };
    assert!(
        descriptor >= 0,
        "memfd_create: {}",
        std::io::Error::last_os_error()
    );
    // SAFETY: the descriptor is open, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(1 << 32).unwrap();
    for (range, rights) in REGIONS {
        let protection = match rights {
            Rights::Read => libc::PROT_READ,
            Rights::Write => libc::PROT_READ | libc::PROT_WRITE,
            Rights::Execute => libc::PROT_READ | libc::PROT_EXEC,
        };
        let at = range.start as *mut c_void;
        let len = (range.end - range.start) as usize;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: this replaces no mapping.
        let mapped = unsafe {
            libc::mmap(
                at,
                len,
                protection,
                flags,
                file.as_raw_fd(),
                range.start as i64,
            )
        };
        assert_eq!(mapped, at, "mmap: {}", std::io::Error::last_os_error());
    }
    file
}

fn prepare_thread() {
    let stack = vec![0u8; 1 << 16].leak();
    let stack = libc::stack_t {
        ss_sp: stack.as_mut_ptr().cast(),
        ss_flags: 0,
        ss_size: stack.len(),
    };
    // SAFETY: the stack is never freed, the handler has the signature that SA_SIGINFO asks for, and
    // 64-bit code pays no heed to DS and ES.
    unsafe {
        assert_eq!(libc::sigaltstack(&stack, std::ptr::null_mut()), 0);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in [
            libc::SIGILL,
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGFPE,
            libc::SIGTRAP,
        ] {
            assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
        }

        asm!(
            "mov ds, {0:x}", "mov es, {0:x}",
            in(reg) DATA_SELECTOR,
            options(nomem, nostack, preserves_flags)
        );
    }
}

fn swap_gs_base(base: u64) -> u64 {
    const ARCH_SET_GS: c_int = 0x1001;
    const ARCH_GET_GS: c_int = 0x1004;
    let mut old = 0u64;
    // SAFETY: only the JIT uses GS, and the caller puts its base back before that runs again.
    unsafe {
        assert_eq!(
            libc::syscall(libc::SYS_arch_prctl, ARCH_GET_GS, &raw mut old),
            0
        );
        assert_eq!(libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, base), 0);
    }
    old
}

fn switch_to(context: Context, mode: Mode) -> Parked {
    PARKED.set(Some(Parked {
        context,
        mode,
        vector: 0,
    }));
    // SAFETY: the handler comes back after the UD2 with every register restored. The case aims its
    // stores at its own regions, and a stray one has next to no chance of finding another mapping.
    unsafe { asm!("ud2", clobber_abi("C")) };
    PARKED.take().expect("the case has been parked")
}

extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, frame: *mut c_void) {
    // SAFETY: this only clears flags that a case may have set and that the kernel leaves: AC, NT
    // and ID.
    unsafe { asm!("push 0x202", "popfq") };
    let Some(next) = PARKED.get() else {
        // SAFETY: the fault is the test's own, and restoring the default lets it kill the process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        return;
    };
    // SAFETY: the kernel passes a frame that is ours until we return. It points to an XSAVE area,
    // which is whole since the test needs a host with AVX.
    let (registers, area) = unsafe {
        let machine = &mut (*frame.cast::<libc::ucontext_t>()).uc_mcontext;
        (
            &mut machine.gregs,
            &mut *machine.fpregs.cast::<[u8; xsave::SIZE]>(),
        )
    };
    let fpu = xsave::read(area);
    xsave::write(area, &next.context.fpu, xcr0::ALL);
    let mut swap = |index: c_int, value: u64| {
        std::mem::replace(&mut registers[index as usize], value as i64) as u64
    };
    let mut context = Context {
        gpr: std::array::from_fn(|index| swap(GPRS[index], next.context.gpr[index])),
        rip: swap(REG_RIP, next.context.rip),
        rflags: swap(REG_EFL, next.context.rflags),
        fpu,
    };
    swap(
        REG_CSGSFS,
        u64::from(DATA_SELECTOR) << 48 | u64::from(next.mode.code_selector()),
    );
    if CODE.contains(&next.context.rip) {
        context.rip += UD2.len() as u64;
    }
    PARKED.set(Some(Parked {
        context,
        mode: Mode::Long,
        vector: swap(REG_TRAPNO, 0) as u8,
    }));
}

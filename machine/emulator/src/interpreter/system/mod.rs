//! Instructions that involve privilege, segments or devices.

mod control;
mod descriptors;
mod exceptions;
mod flags;
mod io;
mod segments;
mod syscall;
mod transfers;

use iced_x86::{Code, CpuidFeature, Mnemonic, OpCodeOperandKind};
use reprise_pc::cpu::Vendor;
use reprise_pc::cpu::bits::{cr4, rflags, seg};

use super::{Handler, Step};
use crate::trap::{Outcome, Trap};

pub(super) fn handler(code: Code) -> Option<Handler> {
    use Mnemonic::*;
    use OpCodeOperandKind as Kind;
    let has = |kinds: &[Kind]| {
        code.op_code()
            .op_kinds()
            .iter()
            .any(|kind| kinds.contains(kind))
    };
    let has_segment = has(&[
        Kind::seg_reg,
        Kind::es,
        Kind::cs,
        Kind::ss,
        Kind::ds,
        Kind::fs,
        Kind::gs,
    ]);
    let undefined: Handler = |_| Err(Trap::InvalidOpcode);
    Some(match code.mnemonic() {
        Mov if has(&[Kind::cr_reg]) => control::move_control_register,
        Mov if has(&[Kind::dr_reg]) => control::move_debug_register,
        Mov if has_segment => segments::move_segment,
        Push if has_segment => segments::push_segment,
        Pop if has_segment => segments::pop_segment,
        Lds => |step| segments::load_far_pointer(step, seg::DS),
        Les => |step| segments::load_far_pointer(step, seg::ES),
        Lfs => |step| segments::load_far_pointer(step, seg::FS),
        Lgs => |step| segments::load_far_pointer(step, seg::GS),
        Lss => |step| segments::load_far_pointer(step, seg::SS),
        Rdfsbase => |step| segments::read_base(step, seg::FS),
        Rdgsbase => |step| segments::read_base(step, seg::GS),
        Wrfsbase => |step| segments::write_base(step, seg::FS),
        Wrgsbase => |step| segments::write_base(step, seg::GS),
        Swapgs => segments::swap_gs,

        Lgdt | Lidt => descriptors::load_table,
        Sgdt | Sidt => descriptors::store_table,
        Lldt | Ltr => descriptors::load_system_segment,
        Sldt => |step| step.set(0, step.core.state.ldt.selector.into()),
        Str => |step| step.set(0, step.core.state.tr.selector.into()),
        Lar | Lsl | Verr | Verw => descriptors::inspect,
        Arpl => descriptors::adjust_privilege,

        Jmp if code.is_jmp_far() || code.is_jmp_far_indirect() => transfers::far_jump,
        Call if code.is_call_far() || code.is_call_far_indirect() => transfers::far_jump,
        Retf => transfers::far_return,
        Iret | Iretd | Iretq => transfers::interrupt_return,
        Int | Int1 | Int3 | Into => exceptions::software_interrupt,
        Syscall => syscall::syscall,
        Sysret | Sysretq => syscall::sysret,
        Sysenter => syscall::sysenter,
        Sysexit | Sysexitq => syscall::sysexit,
        Vmcall => |step| syscall::hypercall(step, Vendor::Intel),
        Vmmcall => |step| syscall::hypercall(step, Vendor::Amd),

        Pushf | Pushfd | Pushfq => flags::push_flags,
        Popf | Popfd | Popfq => flags::pop_flags,
        Cli => |step| flags::set_interrupt_flag(step, 0),
        Sti => |step| flags::set_interrupt_flag(step, rflags::IF),
        Clac => |step| flags::set_alignment_flag(step, 0),
        Stac => |step| flags::set_alignment_flag(step, rflags::AC),

        In => io::input,
        Out => io::output,
        Hlt => io::halt,
        Rdmsr => io::read_msr,
        Wrmsr => io::write_msr,
        Rdtsc => io::read_tsc,
        Rdtscp => io::read_tscp,
        Rdpmc => io::read_performance_counter,
        // KVM has Intel's CPUs refuse these, and cannot make AMD's do so.
        Rdrand | Rdseed | Rdpid => |step| match step.profile.vendor {
            Vendor::Intel => Err(Trap::InvalidOpcode),
            Vendor::Amd => Err(Trap::OutsideModel),
        },

        Cpuid => control::cpuid,
        Xgetbv => control::read_extended_control,
        Xsetbv => control::write_extended_control,
        // CPUID hides these, but silicon runs them once XSAVE is enabled.
        Xsaveopt | Xsaveopt64 | Xsavec | Xsavec64 | Xsaves | Xsaves64 | Xrstors | Xrstors64 => {
            |step| step.require_xsave().and(Err(Trap::OutsideModel))
        }
        Invlpg => control::invalidate_page,
        Clts => control::clear_task_switched,
        Smsw => |step| step.set(0, step.core.state.cr0),
        Lmsw => control::load_status_word,
        Wbinvd | Invd => |step| step.require_kernel(),

        // These need a control bit that the guest cannot set, so silicon refuses them too.
        _ => {
            use CpuidFeature as F;
            let needs = code.cpuid_features()[0];
            let refused = [F::PKU, F::VMX, F::SVM, F::SMX, F::SMM];
            return refused.contains(&needs).then_some(undefined);
        }
    })
}

impl Step<'_> {
    fn require_kernel(&self) -> Outcome {
        if self.core.state.cpl() == 0 {
            Ok(())
        } else {
            Err(Trap::Protection(0))
        }
    }

    pub(super) fn require_xsave(&self) -> Outcome {
        match self.core.state.cr4 & cr4::OSXSAVE {
            0 => Err(Trap::InvalidOpcode),
            _ => Ok(()),
        }
    }

    fn has_io_privilege(&self) -> bool {
        u64::from(self.core.state.cpl()) <= (self.core.state.rflags & rflags::IOPL) >> 12
    }

    /// How many bytes the instruction pushes or pops.
    fn stack_bytes(&self) -> usize {
        self.insn.stack_pointer_increment().unsigned_abs() as usize
    }
}

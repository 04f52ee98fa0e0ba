//! Making a virtual machine that hides nothing from the recorder.

use kvm_bindings::{
    CpuId, KVM_CAP_DISABLE_QUIRKS2, KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, KVM_CAP_X86_USER_SPACE_MSR,
    KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE,
    KVM_MSR_EXIT_REASON_FILTER, KVM_X86_QUIRK_FIX_HYPERCALL_INSN, kvm_cpuid_entry2, kvm_enable_cap,
};
use kvm_ioctls::{
    MsrFilterDefaultAction, MsrFilterRange, MsrFilterRangeFlags, SyncReg, VcpuFd, VmFd,
};
use reprise_pc::cpu::{CpuState, Vendor};
use reprise_pc::model::{Cpuid, Leaf};

use crate::error::{KvmError, to};
use crate::host;

pub(crate) fn create() -> Result<(VmFd, VcpuFd), KvmError> {
    let vm = host::open()?
        .create_vm()
        .map_err(to("create a virtual machine"))?;
    for (cap, argument) in [
        (KVM_CAP_X86_USER_SPACE_MSR, KVM_MSR_EXIT_REASON_FILTER),
        (
            KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2,
            KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE,
        ),
        (KVM_CAP_DISABLE_QUIRKS2, KVM_X86_QUIRK_FIX_HYPERCALL_INSN),
    ] {
        let request = kvm_enable_cap {
            cap,
            args: [argument.into(), 0, 0, 0],
            ..Default::default()
        };
        vm.enable_cap(&request).map_err(to("enable a capability"))?;
    }
    // KVM reads a bitmap in whole words.
    let flags = MsrFilterRangeFlags::READ | MsrFilterRangeFlags::WRITE;
    let bitmap = &[1, 0, 0, 0, 0, 0, 0, 0];
    let passed = CpuState::MSRS.map(|base| MsrFilterRange {
        flags,
        base,
        msr_count: 1,
        bitmap,
    });
    vm.set_msr_filter(MsrFilterDefaultAction::DENY, &passed)
        .map_err(to("filter MSRs"))?;

    let mut vcpu = vm.create_vcpu(0).map_err(to("create a CPU"))?;
    vcpu.set_sync_valid_reg(SyncReg::Register);
    tracing::debug!("created a virtual machine");
    Ok((vm, vcpu))
}

pub(crate) fn set_cpuid(vcpu: &VcpuFd, cpuid: &Cpuid, vendor: Vendor) -> Result<(), KvmError> {
    let leaves: Vec<_> = cpuid.leaves(vendor).map(entry).collect();
    let leaves = CpuId::from_entries(&leaves).expect("a model has no more leaves than KVM takes");
    vcpu.set_cpuid2(&leaves).map_err(to("set CPUID"))
}

fn entry(
    &Leaf {
        function,
        index,
        registers: [eax, ebx, ecx, edx],
        ..
    }: &Leaf,
) -> kvm_cpuid_entry2 {
    let flags = if index.is_some() {
        KVM_CPUID_FLAG_SIGNIFCANT_INDEX
    } else {
        0
    };
    kvm_cpuid_entry2 {
        function,
        index: index.unwrap_or(0),
        flags,
        eax,
        ebx,
        ecx,
        edx,
        ..Default::default()
    }
}

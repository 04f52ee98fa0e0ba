//! Whether this host can record on KVM, found out without making a guest.

use std::arch::x86_64::__cpuid;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use kvm_bindings::{
    KVM_CAP_DISABLE_QUIRKS2, KVM_CAP_IMMEDIATE_EXIT, KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2,
    KVM_CAP_SYNC_REGS, KVM_CAP_X86_MSR_FILTER, KVM_X86_QUIRK_FIX_HYPERCALL_INSN,
};
use kvm_ioctls::Kvm;

use crate::KvmError;

/// All the files that KVM needs: the first to write, and the second to read.
pub const DEVICE: &str = "/dev/kvm";
pub const MODULES: &str = "/sys/module";

/// Each capability, the bits of it that are needed, and what it is for.
const NEEDED: [(u32, u32, &str); 5] = [
    (
        KVM_CAP_IMMEDIATE_EXIT,
        1,
        "finish an instruction without entering the guest",
    ),
    (KVM_CAP_SYNC_REGS, 1, "share the registers"),
    (
        KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2,
        1,
        "leave busy pages writable",
    ),
    (KVM_CAP_X86_MSR_FILTER, 1, "filter MSRs"),
    (
        KVM_CAP_DISABLE_QUIRKS2,
        KVM_X86_QUIRK_FIX_HYPERCALL_INSN,
        "be kept from rewriting the guest's code",
    ),
];

/// Opens KVM, if it is backed by hardware and has all that recording needs.
pub fn open() -> Result<Kvm, KvmError> {
    let vmx = __cpuid(1).ecx & 1 << 5 != 0;
    let svm = __cpuid(0x8000_0001).ecx & 1 << 2 != 0;
    tracing::debug!(vmx, svm, "probing for KVM");
    if !vmx && !svm {
        return Err(KvmError::NoHardware);
    }
    let modules = Path::new(MODULES);
    if modules.join("kvm_pvm").exists() {
        return Err(KvmError::Software);
    }
    let (module, parameter) = if vmx {
        ("kvm_intel", "ept")
    } else {
        ("kvm_amd", "npt")
    };
    if fs::read(modules.join(module).join("parameters").join(parameter))
        .is_ok_and(|value| matches!(value[..], [b'N' | b'0', ..]))
    {
        return Err(KvmError::NoNestedPaging(module, parameter));
    }

    let kvm = Kvm::new()
        .map_err(io::Error::from)
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => KvmError::NoDevice,
            ErrorKind::PermissionDenied => KvmError::NoAccess,
            _ => KvmError::Call("open", error),
        })?;
    tracing::trace!("opened {DEVICE}; checking its capabilities");
    match NEEDED
        .iter()
        .find(|&&(cap, bits, _)| kvm.check_extension_raw(cap.into()) as u32 & bits != bits)
    {
        Some(&(.., purpose)) => Err(KvmError::TooOld(purpose)),
        None => Ok(kvm),
    }
}

//! Why KVM cannot be used, or has failed.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum KvmError {
    #[error("this host has no hardware virtualization (VT-x or AMD-V)")]
    NoHardware,
    #[error("/dev/kvm is provided by PVM, a software back end, and not by VT-x or AMD-V")]
    Software,
    #[error("KVM runs without nested paging here; load {0} with {1}=1")]
    NoNestedPaging(&'static str, &'static str),
    #[error(
        "there is no /dev/kvm; load the kvm_intel or kvm_amd module, or pass the device to this \
         container"
    )]
    NoDevice,
    #[error(
        "you may not open /dev/kvm; join its group (`sudo usermod -aG kvm $USER`) and log in again"
    )]
    NoAccess,
    #[error("this host's KVM cannot {0}; Linux 5.19 and later can")]
    TooOld(&'static str),
    #[error("KVM failed to {0}: {1}")]
    Call(&'static str, io::Error),
    #[error(
        "KVM stopped the guest at {rip:#x} for a reason that cannot be recorded ({reason}); use \
         --engine emu"
    )]
    Exit { rip: u64, reason: String },
}

/// Names what a failed call was for.
pub(crate) fn to<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> KvmError {
    move |error| KvmError::Call(action, error.into())
}

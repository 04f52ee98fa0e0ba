//! Reprise's CPU on KVM.

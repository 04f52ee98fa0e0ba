//! Set-up, tests, nested KVM rigs and benchmarks.

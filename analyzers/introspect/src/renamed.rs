//! The kernel's functions that have been renamed.

use reprise_pc::VirtAddr;

use crate::{Linux, Result};

/// The newest name of each, and what older kernels call it.
const FORMER_NAMES: [(&str, &str); 5] = [
    ("arch_rethook_trampoline", "kretprobe_trampoline"),
    ("import_ubuf", "import_single_range"),
    ("io_wq_put_work", "io_wq_free_work"),
    ("ret_from_fork_asm", "ret_from_fork"),
    ("vfs_coredump", "do_coredump"),
];

impl Linux {
    /// Where a function begins, given its newest name.
    pub fn function(&self, name: &'static str) -> Result<VirtAddr> {
        let former = FORMER_NAMES.iter().find(|(newest, _)| *newest == name);
        self.variable(name).or_else(|missing| {
            let address = former.and_then(|(_, former)| self.symbol(former));
            address.ok_or(missing)
        })
    }
}

//! `struct mm_struct`: a process's address space.

use reprise_pc::{PhysAddr, VirtAddr};

use super::{FieldAddress, File, rbtree};
use crate::Result;

structure! {
    pub struct Mm = "mm_struct" {
        /// No other address space of the run has the same.
        pub id: u64 = "context.ctx_id",
        pub(crate) vdso: VirtAddr = "context.vdso",
        pub(crate) vdso_image: VdsoImage<'a> = "context.vdso_image",
        pub program: Option<File<'a>> = "exe_file",
        pub(crate) arguments_start: VirtAddr = "arg_start",
        pub(crate) arguments_end: VirtAddr = "arg_end",
        /// Where the program break began, and where it is.
        pub(crate) heap_start: u64 = "start_brk",
        pub(crate) heap_end: u64 = "brk",
        auxiliary: FieldAddress = "saved_auxv",
        top_table: VirtAddr = "pgd",
        pub(super) tree: u64 = "mm_mt.ma_root",
        /// Until Linux 6.0.
        pub(super) red_black_tree: Option<rbtree::Node<'a>> = "mm_rb.rb_node",
    }
}

structure! {
    pub(crate) struct VdsoImage = "vdso_image" {
        pub data: VirtAddr = "data",
        pub size: u64 = "size",
    }
}

impl Mm<'_> {
    /// The top one, as CR3 names it.
    pub fn page_table(self) -> Result<PhysAddr> {
        self.memory.physical(self.top_table()?)
    }

    /// What `/proc/PID/auxv` holds, for a program whose words have this many bytes.
    pub fn auxiliary_vector(self, word: usize) -> Result<Vec<u8>> {
        // Linux has room for fewer: `AT_VECTOR_SIZE` words, two to an entry.
        const LONGEST_VECTOR: usize = 32;
        let mut bytes = vec![0; 2 * word * LONGEST_VECTOR];
        self.memory.read(self.auxiliary()?.0, &mut bytes)?;
        let last = bytes
            .chunks(2 * word)
            .position(|entry| entry[..word].iter().all(|&byte| byte == 0));
        bytes.truncate(last.map_or(0, |last| 2 * word * (last + 1)));
        Ok(bytes)
    }

    pub(crate) fn read_vdso(self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.memory
            .read(self.vdso_image()?.data()? + offset, buffer)
    }
}

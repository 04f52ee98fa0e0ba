//! `struct io_ring_ctx` and `struct io_kiocb`: an io_uring, and one of its requests.

use reprise_pc::VirtAddr;

use super::list::LIST_LENGTH;
use super::{FieldAddress, File, Structure, TaskStruct, container};
use crate::{Fault, Memory, Result};

const SETUP_SQPOLL: u32 = 1 << 1;
/// In `thread_info`: the thread is in a 32-bit call, or was made in one.
const TS_COMPAT: u32 = 1 << 1;

structure! {
    pub(crate) struct Ring = "io_ring_ctx" {
        flags: u32 = "flags",
        first_completed: VirtAddr = "submit_state.compl_reqs.first",
    }
}

structure! {
    pub(crate) struct RingRequest = "io_kiocb" {
        pub ring: Ring<'a> = "ctx",
        pub opcode: u8 = "opcode",
        /// Only while the opcode takes one, and once it has been issued.
        pub file: Option<File<'a>> = "file",
        pub result: u32 = "cqe.res",
        pub result_flags: u32 = "cqe.flags",
        pub references: u32 = "refs",
        work: FieldAddress = "work",
        completed: FieldAddress = "comp_list",
        next_completed: VirtAddr = "comp_list.next",
    }
}

structure! {
    struct Thread = "task_struct" {
        status: u32 = "thread_info.status",
    }
}

impl<'a> Ring<'a> {
    /// Whether a thread of the kernel takes its entries, with no call.
    pub fn is_polled(self) -> Result<bool> {
        Ok(self.flags()? & SETUP_SQPOLL != 0)
    }

    /// The requests whose results are about to be posted together.
    pub fn completed(self) -> Result<Vec<RingRequest<'a>>> {
        let mut requests = Vec::new();
        let mut node = self.first_completed()?;
        while node.0 != 0 {
            LIST_LENGTH.check(requests.len() + 1)?;
            let request = container(self.memory, node, RingRequest::completed)?;
            node = request.next_completed()?;
            requests.push(request);
        }
        Ok(requests)
    }
}

impl<'a> RingRequest<'a> {
    /// The one that an `io_wq_work` is part of.
    pub fn of_work(memory: &'a Memory<'a>, work: VirtAddr) -> Result<Self> {
        container(memory, work, Self::work)
    }

    /// Which argument of `io_buffer_select` is the request. Where the function returns a structure
    /// too large for two registers, the first is the place for that.
    pub fn argument_of_select(memory: &Memory) -> usize {
        let size = memory.linux.find_once("struct io_br_sel", |linux| {
            linux.types().size_of("io_br_sel")
        });
        usize::from(size.is_ok_and(|size| size > 16))
    }

    /// For each opcode, the function that is given a new request and its entry.
    pub fn preparers(memory: &Memory) -> Result<Vec<VirtAddr>> {
        let linux = memory.linux;
        let types = linux.types();
        // The table was split in 6.3.
        let tables = [
            ("io_issue_defs", "io_issue_def"),
            ("io_op_defs", "io_op_def"),
        ];
        let layout = tables.into_iter().find_map(|(table, row)| {
            let first = linux.symbol(table)? + types.member(row, "prep")?.offset;
            let count = types.constant("io_uring_op", "IORING_OP_LAST")?;
            Some((first, types.size_of(row)?, u8::try_from(count).ok()?))
        });
        let (first, size, count) = layout.ok_or(Fault::Unknown("io_issue_defs"))?;
        let preparer = |opcode: u8| memory.get(first + size.wrapping_mul(opcode.into()));
        (0..count).map(preparer).collect()
    }
}

impl TaskStruct<'_> {
    pub(crate) fn is_in_32_bit_call(self) -> Result<bool> {
        Ok(Thread::at(self.memory, self.address).status()? & TS_COMPAT != 0)
    }
}

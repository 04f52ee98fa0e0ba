//! Where one kernel keeps things, and reading them.

use btfparse::{Offset, Readable, TypeInformation};
use reprise_linux::{Kernel, KernelError, Symbols};
use reprise_pc::cpu::paging;
use reprise_pc::{Ram, VirtAddr};

/// The kernel's image is mapped here, from physical address zero.
const IMAGE_MAP: u64 = 0xffff_ffff_8000_0000;
const COMM_SIZE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum IntrospectError {
    #[error("the kernel cannot be read: {0}")]
    Kernel(#[from] KernelError),
    #[error("the kernel has no symbol table (CONFIG_KALLSYMS)")]
    NoSymbols,
    #[error("the kernel has no symbol `{0}` (CONFIG_KALLSYMS_ALL)")]
    NoSymbol(&'static str),
    #[error("the kernel has no usable description of its types (CONFIG_DEBUG_INFO_BTF)")]
    NoTypes,
}

/// A thread, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Of its `task_struct`, which is its identity while it lives.
    pub address: VirtAddr,
    /// The process's ID and the thread's, as user space calls them.
    pub pid: u32,
    pub tid: u32,
    /// The guest's text, which may hold anything.
    pub comm: String,
}

pub struct Linux {
    symbols: Symbols,
    /// The kernel's own top page table. A process's may lack the kernel's half.
    page_table: u64,
    per_cpu_offsets: VirtAddr,
    current_task: u64,
    /// Offsets in `task_struct`.
    tgid: u64,
    pid: u64,
    comm: u64,
}

struct Btf<'a>(&'a [u8]);

impl Readable for Btf<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self.0.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(
            bytes.ok_or_else(|| btfparse::Error::new(btfparse::ErrorKind::EOF, "BTF is cut short"))?,
        );
        Ok(())
    }
}

impl Linux {
    /// Studies a bzImage or a vmlinux.
    pub fn study(image: &[u8]) -> Result<Self, IntrospectError> {
        let kernel = Kernel::parse(image)?;
        let symbols = kernel.symbols().ok_or(IntrospectError::NoSymbols)?;
        let symbol = |name| symbols.address(name).ok_or(IntrospectError::NoSymbol(name));
        let types = kernel
            .btf()
            .and_then(|btf| TypeInformation::new(&Btf(btf)).ok())
            .ok_or(IntrospectError::NoTypes)?;
        let member = |name| match types.id_of("task_struct").map(|task| types.offset_of(task, name)) {
            Some(Ok((_, Offset::ByteOffset(offset)))) => Ok(offset.into()),
            _ => Err(IntrospectError::NoTypes),
        };
        Ok(Self {
            page_table: symbol("init_top_pgt")?.wrapping_sub(IMAGE_MAP),
            per_cpu_offsets: VirtAddr(symbol("__per_cpu_offset")?),
            // From 6.2 to 6.14 it is the first member of a structure.
            current_task: symbol("pcpu_hot").or_else(|_| symbol("current_task"))?,
            tgid: member("tgid")?,
            pid: member("pid")?,
            comm: member("comm")?,
            symbols,
        })
    }

    pub fn symbol(&self, name: &str) -> Option<VirtAddr> {
        self.symbols.address(name).map(VirtAddr)
    }

    /// Reads the kernel's memory.
    pub fn read<const N: usize>(&self, ram: &Ram, address: VirtAddr) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (paging::peek(ram, self.page_table, address, &mut bytes) == N).then_some(bytes)
    }

    fn pointer(&self, ram: &Ram, address: VirtAddr) -> Option<VirtAddr> {
        self.read(ram, address).map(u64::from_le_bytes).map(VirtAddr)
    }

    pub fn current_task(&self, ram: &Ram) -> Option<Task> {
        let address = self.pointer(ram, self.pointer(ram, self.per_cpu_offsets)? + self.current_task)?;
        let comm: [u8; COMM_SIZE] = self.read(ram, address + self.comm)?;
        Some(Task {
            address,
            pid: u32::from_le_bytes(self.read(ram, address + self.tgid)?),
            tid: u32::from_le_bytes(self.read(ram, address + self.pid)?),
            comm: String::from_utf8_lossy(comm.split(|&byte| byte == 0).next()?).into(),
        })
    }
}

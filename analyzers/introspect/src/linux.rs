//! Where the kernel of one trace keeps things.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use reprise_linux::{IMAGE_MAP, KernelNotes, Symbols, Types};
use reprise_pc::{PhysAddr, VirtAddr};
use rustc_hash::FxHashMap;

use crate::program::Programs;
use crate::{Fault, HostedAbi, Result};

/// Why a kernel is not understood.
#[derive(Debug, thiserror::Error)]
pub enum IntrospectError {
    #[error("the kernel has no symbol table (CONFIG_KALLSYMS)")]
    NoSymbols,
    #[error("the kernel has no symbol `{0}` (CONFIG_KALLSYMS_ALL)")]
    NoSymbol(&'static str),
    #[error("the kernel has no usable description of its types (CONFIG_DEBUG_INFO_BTF)")]
    NoTypes,
}

/// A kernel's notes, and what has been searched for in them. Many runs share one, since a search
/// takes a millisecond.
pub struct Kernel {
    notes: KernelNotes,
    found: Mutex<FxHashMap<String, Vec<u64>>>,
}

impl Kernel {
    pub fn new(notes: KernelNotes) -> Arc<Self> {
        Arc::new(Self {
            notes,
            found: Mutex::default(),
        })
    }

    pub(crate) fn cached_search<T: IntoIterator<Item = u64>>(
        &self,
        key: String,
        search: impl FnOnce() -> T,
    ) -> Vec<u64> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        found
            .entry(key)
            .or_insert_with(|| search().into_iter().collect())
            .clone()
    }

    /// The address that a symbol was linked at.
    fn symbol(&self, name: &str) -> Option<u64> {
        self.cached_search(format!("symbol {name}"), || {
            self.notes
                .symbols
                .as_ref()
                .and_then(|all| all.address(name))
        })
        .pop()
    }
}

/// The kernel of one trace: its symbols and types, and where it was loaded.
pub struct Linux {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) slide: u64,
    /// The kernel's own top page table. A process's may lack the kernel's half.
    pub(crate) page_table: u64,
    pub(crate) per_cpu_offsets: VirtAddr,
    pub(crate) current_task: u64,
    /// The foreign ABI that processes of this run may host, and whether there is one.
    pub(crate) hosted_abi: Option<&'static HostedAbi>,
    pub hosts_abi: bool,
    /// When the run began, by the recording host's clock.
    started: Option<SystemTime>,
    is_reachable: Option<bool>,
    /// The results of [`Linux::find_once`], by the address and length of each name. Those are
    /// quicker to compare than its letters.
    found: RefCell<FxHashMap<(usize, usize), Option<u64>>>,
    pub(crate) programs: RefCell<Programs>,
}

impl Linux {
    /// For a run of this kernel `slide` bytes above where it was linked.
    pub fn new(kernel: Arc<Kernel>, slide: u64) -> Result<Self, IntrospectError> {
        kernel
            .notes
            .symbols
            .as_ref()
            .ok_or(IntrospectError::NoSymbols)?;
        let linked = |name| kernel.symbol(name).ok_or(IntrospectError::NoSymbol(name));
        kernel
            .notes
            .types
            .as_ref()
            .ok_or(IntrospectError::NoTypes)?;
        Ok(Self {
            // The slide does not move the kernel in physical memory.
            page_table: linked("init_top_pgt")?.wrapping_sub(IMAGE_MAP),
            per_cpu_offsets: relocate(linked("__per_cpu_offset")?, slide),
            // From 6.2 to 6.14 it is the first member of a structure.
            current_task: relocate(
                linked("pcpu_hot").or_else(|_| linked("current_task"))?,
                slide,
            )
            .0,
            kernel,
            slide,
            hosted_abi: None,
            hosts_abi: false,
            started: None,
            is_reachable: None,
            found: RefCell::default(),
            programs: RefCell::default(),
        })
    }

    /// Says which foreign ABI the run's processes may host, if any.
    pub fn hosting(self, hosted_abi: Option<&'static HostedAbi>) -> Self {
        self.programs.borrow_mut().other_magic = hosted_abi.map(|abi| abi.magic);
        Self {
            hosted_abi,
            hosts_abi: hosted_abi.is_some(),
            ..self
        }
    }

    /// Adds what the trace's header says of the run. `started` is in nanoseconds since 1970.
    pub fn recorded(self, started: u64, is_reachable: Option<bool>) -> Self {
        Self {
            started: SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(started)),
            is_reachable,
            ..self
        }
    }

    /// Whether other hosts could connect to the guest, through a published port or a TAP device.
    /// Traces of earlier releases do not say.
    pub fn is_reachable(&self) -> Option<bool> {
        self.is_reachable
    }

    /// The time of day at so many nanoseconds since the run began. It goes by the recording host's
    /// clock, so a guest that sets its own does not move it.
    pub fn time_of_day(&self, time: u64) -> Option<SystemTime> {
        self.started?.checked_add(Duration::from_nanos(time))
    }

    /// Where a symbol is in this run; for a per-CPU variable, its offset from the GS base.
    pub fn symbol(&self, name: &str) -> Option<VirtAddr> {
        Some(relocate(self.kernel.symbol(name)?, self.slide))
    }

    /// Where a function begins, and the copies that the compiler has specialised, such as
    /// `name.isra.0`.
    pub fn entries(&self, name: &str) -> Vec<VirtAddr> {
        let whole = |suffix: &str| {
            suffix.is_empty() || suffix.starts_with('.') && !suffix.contains(".cold")
        };
        let search = || {
            let copies = self
                .symbols()
                .beginning_with(name)
                .filter(|symbol| whole(&symbol.name[name.len()..]));
            copies
                .filter(|symbol| "tTW".contains(symbol.kind))
                .map(|symbol| symbol.address)
        };
        self.kernel
            .cached_search(format!("entries {name}"), search)
            .into_iter()
            .map(|linked| relocate(linked, self.slide))
            .collect()
    }

    /// The symbol that an address in the kernel's image belongs to, less any such suffix, and its
    /// extent.
    pub fn owner(&self, address: VirtAddr) -> Option<(&str, Range<VirtAddr>)> {
        let linked = address.0.wrapping_sub(self.slide);
        let (symbol, extent) = self
            .symbols()
            .before(linked)
            .zip(self.symbols().surrounding(linked))?;
        Some((
            symbol.name.split('.').next()?,
            relocate(extent.start, self.slide)..relocate(extent.end, self.slide),
        ))
    }

    /// Whether the VFS's functions take a mount's mapping of IDs as their first argument, as they
    /// have since 5.12.
    pub fn has_idmapped_mounts(&self) -> bool {
        let search = |linux: &Self| {
            let member = |name| linux.types().member("vfsmount", name);
            member("mnt_idmap")
                .or_else(|| member("mnt_userns"))
                .map(|found| found.offset)
        };
        self.find_once("vfsmount.mnt_idmap", search).is_ok()
    }

    /// The kernel's own top page table.
    pub fn page_table(&self) -> PhysAddr {
        PhysAddr(self.page_table)
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        self.kernel.notes.symbols.as_ref().expect("`new` checked")
    }

    pub(crate) fn types(&self) -> &Types {
        self.kernel.notes.types.as_ref().expect("`new` checked")
    }

    /// Searches the notes for something when it is first needed, and keeps the answer. So a kernel
    /// that lacks it loses only the features that need it.
    pub(crate) fn find_once(
        &self,
        what: &'static str,
        search: impl FnOnce(&Self) -> Option<u64>,
    ) -> Result<u64> {
        let key = (what.as_ptr().addr(), what.len());
        self.found
            .borrow_mut()
            .entry(key)
            .or_insert_with(|| search(self))
            .ok_or(Fault::Unknown(what))
    }

    /// A symbol that must exist. The answer is kept.
    pub fn variable(&self, name: &'static str) -> Result<VirtAddr> {
        self.find_once(name, |linux| Some(linux.symbol(name)?.0))
            .map(VirtAddr)
    }
}

/// Adds the slide to a linked address. An offset among the per-CPU variables does not move.
fn relocate(linked: u64, slide: u64) -> VirtAddr {
    VirtAddr(linked) + if linked >= IMAGE_MAP { slide } else { 0 }
}

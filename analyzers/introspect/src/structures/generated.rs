//! The code that the kernel makes as it runs: BPF programs, and the trampolines of BPF, ftrace and
//! kprobes.

use reprise_pc::{PAGE_SIZE, VirtAddr};

use super::{FieldAddress, Structure, list};
use crate::{Fault, Memory, Result};

/// On a machine with one NUMA node.
const PACK_SIZE: u64 = 2 << 20;
const CHUNK_SIZE: u64 = 64;

structure! {
    /// Room for BPF programs, with a bit for each chunk in use.
    struct Pack = "bpf_prog_pack" {
        start: VirtAddr = "ptr",
        bitmap: FieldAddress = "bitmap",
        list: FieldAddress = "list",
    }
}

structure! {
    /// A range of addresses that `vmalloc` has given out.
    struct Area = "vmap_area" {
        start: VirtAddr = "va_start",
        end: VirtAddr = "va_end",
        allocation: Option<Allocation<'a>> = "vm",
        list: FieldAddress = "list",
    }
}

structure! {
    struct Allocation = "vm_struct" {
        caller: VirtAddr = "caller",
    }
}

structure! {
    struct BpfSymbol = "bpf_ksym" {
        start: VirtAddr = "start",
        end: VirtAddr = "end",
        list: FieldAddress = "lnode",
    }
}

structure! {
    struct Tracer = "ftrace_ops" {
        start: VirtAddr = "trampoline",
        size: u64 = "trampoline_size",
        list: FieldAddress = "list",
    }
}

structure! {
    struct ProbeCache = "kprobe_insn_cache" {
        pages: FieldAddress = "pages",
    }
}

structure! {
    struct ProbePage = "kprobe_insn_page" {
        start: VirtAddr = "insns",
        list: FieldAddress = "list",
    }
}

type Search = fn(&Memory, VirtAddr) -> Result<bool>;

const KINDS: [Search; 6] = [
    in_pack,
    in_own_area,
    |memory, address| {
        let symbols = list::elements(
            memory,
            memory.linux.variable("bpf_kallsyms")?,
            BpfSymbol::list,
        )?;
        any(symbols, |symbol| {
            Ok((symbol.start()?..symbol.end()?).contains(&address))
        })
    },
    |memory, address| {
        let tracers = list::elements(
            memory,
            memory.linux.variable("ftrace_ops_trampoline_list")?,
            Tracer::list,
        )?;
        any(tracers, |tracer| {
            Ok(address.0.wrapping_sub(tracer.start()?.0) < tracer.size()?)
        })
    },
    |memory, address| in_probe_cache(memory, "kprobe_insn_slots", address),
    |memory, address| in_probe_cache(memory, "kprobe_optinsn_slots", address),
];

impl Memory<'_> {
    pub fn is_generated_code(&self, address: VirtAddr) -> Result<bool> {
        any(KINDS, |search| match search(self, address) {
            // The kernel was built without it.
            Err(Fault::Unknown(_)) => Ok(false),
            found => found,
        })
    }
}

fn any<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> Result<bool>) -> Result<bool> {
    items
        .into_iter()
        .map(test)
        .find(|found| *found != Ok(false))
        .unwrap_or(Ok(false))
}

fn in_pack(memory: &Memory, address: VirtAddr) -> Result<bool> {
    any(
        list::elements(memory, memory.linux.variable("pack_list")?, Pack::list)?,
        |pack| {
            let offset = address.0.wrapping_sub(pack.start()?.0);
            let chunk = offset / CHUNK_SIZE;
            Ok(offset < PACK_SIZE
                && memory.get::<u8>(pack.bitmap()?.0 + chunk / 8)? >> (chunk % 8) & 1 != 0)
        },
    )
}

/// Before there were packs, each BPF program had an area of its own. Nothing else lists the classic
/// ones, such as seccomp's filters.
fn in_own_area(memory: &Memory, address: VirtAddr) -> Result<bool> {
    const ALLOCATORS: [&str; 2] = ["bpf_jit_binary_alloc", "bpf_jit_alloc_exec"];
    let linux = memory.linux;
    if linux.variable("pack_list").is_ok() {
        return Ok(false);
    }
    let areas = list::elements(memory, linux.variable("vmap_area_list")?, Area::list)?;
    any(areas, |area| {
        if !(area.start()?..area.end()?).contains(&address) {
            return Ok(false);
        }
        let caller = area.allocation()?.map(Allocation::caller).transpose()?;
        let owner = caller.and_then(|caller| linux.owner(caller));
        Ok(owner.is_some_and(|(name, _)| ALLOCATORS.contains(&name)))
    })
}

fn in_probe_cache(memory: &Memory, name: &'static str, address: VirtAddr) -> Result<bool> {
    let head = ProbeCache::at(memory, memory.linux.variable(name)?)
        .pages()?
        .0;
    any(list::elements(memory, head, ProbePage::list)?, |page| {
        Ok(address.0.wrapping_sub(page.start()?.0) < PAGE_SIZE as u64)
    })
}

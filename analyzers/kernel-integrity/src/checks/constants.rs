//! Writes to what never changes: text, read-only data, the system call tables and the IDT.
//!
//! They are watched in RAM, so it makes no difference which mapping or device a write goes through.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use reprise_pass::structures::{Module, Structure};
use reprise_pass::{Access, Event, PAGE_SIZE, PhysAddr, Subscriptions, VirtAddr, Watchlist};

use super::{Check, CheckInfo, Result, in_ram, module_loader, store};
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the kernel's text and read-only data",
    new: Constants::start,
};

/// The functions that may patch text. A call of `text_poke` from anywhere else is a violation like
/// any other write.
const PATCHERS: &[&str] = &[
    "arch_jump_label_transform",
    "arch_jump_label_transform_apply",
    "arch_jump_label_transform_queue",
    "jump_label_transform",
    "arch_static_call_transform",
    "__static_call_transform",
    "ftrace_modify_all_code",
    "ftrace_modify_code_direct",
    "ftrace_replace_code",
    "ftrace_update_ftrace_func",
    "arch_arm_kprobe",
    "arch_disarm_kprobe",
    "arch_optimize_kprobes",
    "arch_unoptimize_kprobe",
    "arch_unoptimize_kprobes",
    "__bpf_arch_text_poke",
];

/// A run of RAM, which begins at its key in [`Constants::regions`].
struct Region {
    end: PhysAddr,
    address: VirtAddr,
    kind: Kind,
    module: Option<VirtAddr>,
}

struct Constants {
    loading: Vec<VirtAddr>,
    unloading: Vec<VirtAddr>,
    regions: BTreeMap<PhysAddr, Region>,
    watched: Arc<Watchlist>,
}

impl Constants {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        let linux = context.memory.linux();
        let loading = module_loader(context.memory, "do_init_module")?;
        let unloading = module_loader(context.memory, "free_module")?;
        let mut check = Self {
            loading,
            unloading,
            regions: BTreeMap::new(),
            watched: Arc::default(),
        };
        let idt = linux.variable("idt_table")?;
        for (span, kind) in [
            (context.text()?, Kind::KernelText),
            (
                context.section("__start_rodata", "__end_rodata")?,
                Kind::ReadOnlyData,
            ),
            (idt..idt + PAGE_SIZE as u64, Kind::Idt),
        ] {
            // The image is in one piece.
            let start = context.memory.physical(span.start)?;
            let end = start + span.end.0.wrapping_sub(span.start.0);
            check.protect(
                start,
                Region {
                    end,
                    address: span.start,
                    kind,
                    module: None,
                },
            );
        }
        if !check.loading.is_empty() {
            for module in context.memory.modules()? {
                if module.is_live()? {
                    check.protect_module(module, context)?;
                }
            }
        }
        Ok(Box::new(check))
    }

    fn protect(&mut self, start: PhysAddr, region: Region) {
        if start < region.end {
            Arc::make_mut(&mut self.watched).insert(start..region.end);
            self.regions.insert(start, region);
        }
    }

    fn protect_module(&mut self, module: Module, context: &Context) -> Result {
        for (span, kind) in [
            (module.code()?, Kind::KernelText),
            (module.constants()?, Kind::ReadOnlyData),
        ] {
            for (address, Range { start, end }) in in_ram(context.memory, span)? {
                // A forged module must not take the image's protection along when it goes.
                if !self.watched.overlaps(&(start..end)) {
                    self.protect(
                        start,
                        Region {
                            end,
                            address,
                            kind,
                            module: Some(module.address),
                        },
                    );
                }
            }
        }
        Ok(())
    }

    fn inspect(&self, store: &Access, context: &mut Context) -> Result {
        let span = store.span();
        let touched = self
            .regions
            .range(..span.end)
            .rev()
            .take_while(|(_, region)| region.end > span.start);
        let Some((&start, region)) = touched.last() else {
            return Ok(());
        };
        let address = region.address + span.start.0.saturating_sub(start.0);
        let is_table = || {
            context
                .memory
                .linux()
                .owner(address)
                .is_some_and(|(name, _)| name.ends_with("sys_call_table"))
        };
        let (kind, what) = match region.kind {
            Kind::KernelText if context.is_called_through(PATCHERS)? => return Ok(()),
            Kind::KernelText => (Kind::KernelText, "code"),
            Kind::Idt => (Kind::Idt, "the IDT"),
            _ if region.module.is_none() && is_table() => {
                (Kind::SystemCallTable, "the system call table")
            }
            _ => (Kind::ReadOnlyData, "read-only data"),
        };
        let description = format!("wrote to {what} at {}", context.name(address));
        context.report(Violation::new(kind, description).storing(store));
        Ok(())
    }
}

impl Check for Constants {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants
            .addresses
            .extend(self.loading.iter().chain(&self.unloading));
        wants.accesses.writes.push(Arc::clone(&self.watched));
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        let module = VirtAddr(context.guest.argument(0));
        match *event {
            Event::Address(address) if self.loading.contains(&address) => {
                context.resubscribe = true;
                self.protect_module(Module::at(context.memory, module), context)
            }
            Event::Address(address) if self.unloading.contains(&address) => {
                context.resubscribe = true;
                for (start, region) in self
                    .regions
                    .extract_if(.., |_, region| region.module == Some(module))
                {
                    Arc::make_mut(&mut self.watched).remove(start..region.end);
                }
                Ok(())
            }
            _ => store(event).map_or(Ok(()), |store| self.inspect(store, context)),
        }
    }
}

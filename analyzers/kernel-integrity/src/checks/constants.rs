//! Writes to what never changes: text, read-only data, the system call tables and the IDT.
//!
//! They are watched in RAM, so it makes no difference which mapping or device a write goes through.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use reprise_pass::structures::{Module, Structure};
use reprise_pass::{Access, Event, PAGE_SIZE, PhysAddr, Subscriptions, VirtAddr, Watchlist};

use super::{Check, Result, Start, in_ram, module_loader, store};
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start {
    subject: "the kernel's text and read-only data",
    new: Constants::start,
};

/// Those who patch text. A call of `text_poke` from anywhere else is a violation like any other
/// write.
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

/// A run of RAM, which begins at its key in [`Constants::pieces`].
struct Piece {
    end: PhysAddr,
    address: VirtAddr,
    kind: Kind,
    module: Option<VirtAddr>,
}

struct Constants {
    loading: Vec<VirtAddr>,
    unloading: Vec<VirtAddr>,
    pieces: BTreeMap<PhysAddr, Piece>,
    watched: Arc<Watchlist>,
}

impl Constants {
    fn start(scene: &mut Scene) -> Result<Box<dyn Check>> {
        let linux = scene.memory.linux();
        let loading = module_loader(scene.memory, "do_init_module")?;
        let unloading = module_loader(scene.memory, "free_module")?;
        let mut check = Self {
            loading,
            unloading,
            pieces: BTreeMap::new(),
            watched: Arc::default(),
        };
        let idt = linux.variable("idt_table")?;
        for (span, kind) in [
            (scene.text()?, Kind::KernelText),
            (
                scene.section("__start_rodata", "__end_rodata")?,
                Kind::ReadOnlyData,
            ),
            (idt..idt + PAGE_SIZE as u64, Kind::Idt),
        ] {
            // The image is in one piece.
            let start = scene.memory.physical(span.start)?;
            let end = start + span.end.0.wrapping_sub(span.start.0);
            check.protect(
                start,
                Piece {
                    end,
                    address: span.start,
                    kind,
                    module: None,
                },
            );
        }
        if !check.loading.is_empty() {
            for module in scene.memory.modules()? {
                if module.is_live()? {
                    check.protect_module(module, scene)?;
                }
            }
        }
        Ok(Box::new(check))
    }

    fn protect(&mut self, start: PhysAddr, piece: Piece) {
        if start < piece.end {
            Arc::make_mut(&mut self.watched).insert(start..piece.end);
            self.pieces.insert(start, piece);
        }
    }

    fn protect_module(&mut self, module: Module, scene: &Scene) -> Result {
        for (span, kind) in [
            (module.code()?, Kind::KernelText),
            (module.constants()?, Kind::ReadOnlyData),
        ] {
            for (address, Range { start, end }) in in_ram(scene.memory, span)? {
                // A forged module must not take the image's protection along when it goes.
                if !self.watched.overlaps(&(start..end)) {
                    self.protect(
                        start,
                        Piece {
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

    fn judge(&self, store: &Access, scene: &mut Scene) -> Result {
        let span = store.span();
        let touched = self
            .pieces
            .range(..span.end)
            .rev()
            .take_while(|(_, piece)| piece.end > span.start);
        let Some((&start, piece)) = touched.last() else {
            return Ok(());
        };
        let address = piece.address + span.start.0.saturating_sub(start.0);
        let is_table = || {
            scene
                .memory
                .linux()
                .owner(address)
                .is_some_and(|(name, _)| name.ends_with("sys_call_table"))
        };
        let (kind, what) = match piece.kind {
            Kind::KernelText if scene.is_within(PATCHERS)? => return Ok(()),
            Kind::KernelText => (Kind::KernelText, "code"),
            Kind::Idt => (Kind::Idt, "the IDT"),
            _ if piece.module.is_none() && is_table() => {
                (Kind::SystemCallTable, "the system call table")
            }
            _ => (Kind::ReadOnlyData, "read-only data"),
        };
        let deed = format!("wrote to {what} at {}", scene.name(address));
        scene.accuse(Violation::new(kind, deed).storing(store));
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

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        let module = VirtAddr(scene.guest.argument(0));
        match *event {
            Event::Address(address) if self.loading.contains(&address) => {
                scene.resubscribe = true;
                self.protect_module(Module::at(scene.memory, module), scene)
            }
            Event::Address(address) if self.unloading.contains(&address) => {
                scene.resubscribe = true;
                for (start, piece) in self
                    .pieces
                    .extract_if(.., |_, piece| piece.module == Some(module))
                {
                    Arc::make_mut(&mut self.watched).remove(start..piece.end);
                }
                Ok(())
            }
            _ => store(event).map_or(Ok(()), |store| self.judge(store, scene)),
        }
    }
}

//! The JIT. Guest and host share an instruction set, so most instructions run as themselves.
//!
//! There is one slow path, and it is the interpreter. Whenever translated code meets anything
//! unusual (a TLB miss, a fault, a write to code, an instruction that is not on the allow-list), it
//! leaves with the state exactly as it was before that instruction. The interpreter runs the one
//! instruction, and the block resumes after it. So translated code never raises an exception, never
//! touches a device and never calls Rust, and faults are precise for free.
//!
//! Code is interpreted until it has run [`HOT`] times. A block runs only if all of it fits in the
//! budget, and the interpreter does the last few instructions before an exact count.
//!
//! The parts: [`translate`] turns one block into host code, which [`code`] assembles and [`buffer`]
//! holds. [`pages`] finds a translation from a guest address. [`context`] is the memory that
//! translated code works on, [`conditions`] checks that the guest's state suits it, and [`runtime`]
//! has the routines that enter and leave it.

// dynasm converts each register number, whatever its type.
#![allow(clippy::useless_conversion)]

mod buffer;
mod code;
mod conditions;
mod context;
mod pages;
mod runtime;
mod translate;
mod walker;
mod x87;

use std::io;
use std::sync::{Arc, LazyLock};

use buffer::CodeBuffer;
use conditions::{arm_probe, mode, refresh};
use context::Vectors;
pub(crate) use context::{Context, ContextMemory};
use pages::{FIRST_CODE, PageId, Pages, TableId, Variant};
use reprise_pc::cpu::Until;
use reprise_pc::cpu::bits::rflags;

use crate::hooks::trail::TrailStep;

use reprise_pc::profile::Profile;
use reprise_pc::{Frame, PAGE_SIZE, Ram, VirtAddr};
use runtime::Runtime;
use translate::{MAX_INSTRUCTIONS, Source, Translation, Translator};

use crate::core::Core;
use crate::first_runs::SeenInstructions;
use crate::hooks::{Hooks, Rings};
use crate::mmu::{Access, Mode, Tlb};
use crate::trail_writer::TrailWriter;

/// Translating an instruction costs about as much as interpreting it this many times.
pub(crate) const HOT: u32 = 16;
pub(crate) const EAGER: u32 = 0;
const _: () = assert!(HOT < FIRST_CODE);

static NO_HOOKS: LazyLock<Arc<Hooks>> = LazyLock::new(Arc::default);

/// What translating needs for the hooks: the instructions that have run, and the trail.
type ObserverState<'a> = (&'a SeenInstructions, &'a mut TrailWriter);

/// Why translated code returned.
pub(crate) enum Exit {
    /// It jumped to code with no translation.
    Jumped,
    /// The probe passed.
    Probe,
    /// The instruction at RIP is the interpreter's.
    Interpret(Resume),
}

/// Where a block goes on after an instruction that it left to the interpreter.
#[derive(Clone, Copy)]
pub(crate) struct Resume {
    continuation: Option<Continuation>,
    mode: Mode,
    flushes: u64,
    /// The block's instructions up to and with that one.
    done: u8,
    trails: bool,
}

/// The point in a block's code just after one of its instructions.
#[derive(Clone, Copy)]
struct Continuation {
    code: u32,
    /// The guest's offset there.
    offset: u16,
    /// The block's instructions from there on.
    rest: u8,
    vectors: Vectors,
    has_x87: bool,
}

/// A place to enter translated code, valid until the JIT is next asked for one.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    code: u32,
    /// The block's instructions before this place. It will charge them to the budget, though they
    /// are counted already.
    skipped: u8,
    /// It writes a trail.
    trails: bool,
}

/// A place where translated code can leave.
#[derive(Clone, Copy)]
struct Site {
    /// The guest's RIP there, from the start of the page.
    offset: u16,
    /// Instructions that the block has run but not yet charged to the budget.
    uncharged: u8,
    kind: SiteKind,
}

/// Why translated code leaves at a [`Site`].
#[derive(Clone, Copy)]
enum SiteKind {
    Probe,
    Jump,
    /// The block would use a register that the trail's filter has marked.
    Marked,
    /// A jump within the page. It ends at `site`, and can be pointed at the target once that is
    /// hot.
    Link {
        table: TableId,
        site: u32,
    },
    Interpret(Option<Continuation>),
}

/// The exit of [`Runtime::spent`].
const SPENT: Site = Site {
    offset: 0,
    uncharged: 0,
    kind: SiteKind::Jump,
};

/// All translations, and what they were made for.
pub(crate) struct Jit {
    buffer: CodeBuffer,
    runtime: Runtime,
    pages: Pages,
    sites: Vec<Site>,
    /// Each block's offset in the buffer and its number of instructions, in order.
    lengths: Vec<(u32, u8)>,
    translator: Translator,
    heat: u32,
    probe: Option<VirtAddr>,
    hooks: Arc<Hooks>,
    generation: u64,
    /// Whether SYSCALL, and SYSRET, may run in translated code, since no hook asks about them.
    gates: [bool; 2],
}

impl Jit {
    pub fn new(context: &mut Context, profile: &Profile) -> io::Result<Self> {
        let mut buffer = CodeBuffer::new()?;
        let pages = Pages::new()?;
        let (runtime, code) = runtime::assemble();
        buffer.append([&code, &[]])?;
        context.code_base = buffer.base();

        let translator = Translator::new(profile);
        Ok(Self {
            buffer,
            runtime,
            pages,
            sites: vec![SPENT],
            lengths: Vec::new(),
            translator,
            heat: HOT,
            probe: None,
            hooks: Arc::default(),
            generation: 0,
            gates: [false; 2],
        })
    }

    pub fn assume_mixed_cores(&mut self) {
        self.translator.has_mixed_cores = true;
    }

    /// The guest's RAM has been replaced, and the TLB flushed.
    pub fn unbind_all(&mut self) {
        self.pages
            .bound_frames()
            .into_iter()
            .for_each(|frame| drop(self.pages.unbind(frame)));
    }

    /// Must come before the other methods, each time that `ram`, `until` or `hooks` may have
    /// changed.
    pub fn prepare(
        &mut self,
        context: &mut Context,
        ram: &Ram,
        until: &Until,
        hooks: Option<&Arc<Hooks>>,
        seen: &SeenInstructions,
        heat: u32,
    ) {
        let probe = until.probe.as_ref().map(|probe| probe.rip);

        let mut changed = (probe, seen.generation) != (self.probe, self.generation);
        let hooks = hooks.unwrap_or(&NO_HOOKS);
        if !Arc::ptr_eq(hooks, &self.hooks) {
            let old = std::mem::replace(&mut self.hooks, Arc::clone(hooks));
            changed |= (
                &old.addresses,
                &old.first_runs,
                old.stray_returns,
                filtered_rings(&old),
            ) != (
                &hooks.addresses,
                &hooks.first_runs,
                hooks.stray_returns,
                filtered_rings(hooks),
            );
        }
        if changed {
            self.probe = probe;
            self.generation = seen.generation;
            context.core.tlb.forget_code(None, Mode::ALL);
        }
        if let Some(ledger) = &context.core.ledger {
            context.to_ledger = (ledger.host_base() as u64).wrapping_sub(ram.host_base() as u64);
        }
        if let Some(filter) = &hooks.trail_filter {
            context.to_marks = filter.host_distance(ram);
            context.marked_vectors = filter.vectors();
        }
        if let Some(probe) = &until.probe {
            arm_probe(context, ram, probe);
        }
        self.heat = heat;
        context.ram_base = ram.host_base() as u64;
        context.wants_window = until.interruptible;
        let hooks = &self.hooks;
        let unobserved =
            !until.interruptible && [hooks.instructions, hooks.trail] == [Rings::default(); 2];
        self.gates =
            [hooks.system_calls, hooks.returns_to_user].map(|wanted| unobserved && !wanted);
    }

    /// The translation of the code at RIP, if it is hot and can be translated.
    pub fn entry(
        &mut self,
        context: &mut Context,
        ram: &mut Ram,
        (seen, trail_writer): ObserverState,
        limit: u64,
    ) -> Option<Entry> {
        let core = &mut context.core;
        self.drop_overwritten(core, ram);
        let mode = mode(core)?;
        let rip = VirtAddr(core.state.rip);
        if self.hooks.instructions.has(mode.is_user()) {
            return None;
        }
        // The interpreter raises whatever fault the fetch does.
        let fetched = rip
            .is_canonical()
            .then(|| core.translate(ram, rip, Access::Fetch, mode).ok())??;
        let frame = ram.contains(fetched).then_some(fetched.frame())?;
        if self.pages.is_full() || self.buffer.room() < translate::MAX_CODE {
            self.discard_translations(core, ram);
        }
        let page = self.page(core, ram, mode, rip, frame, seen);
        let trails = self.hooks.trail.has(mode.is_user()) && !trail_writer.is_paused;
        let table = page.table(trails);

        let heat = &mut self.pages.table(table)[rip.offset()];
        let code = match *heat {
            code @ FIRST_CODE.. => code,
            count if count < self.heat => {
                *heat += 1;
                return None;
            }
            _ => match self.pages.get(page).hooked.get(&(rip.offset(), trails)) {
                Some(&code) => code,
                // If the host has no memory for code, the interpreter still works.
                None => self
                    .translate(core, ram, table, rip, frame, (seen, trail_writer))
                    .ok()?,
            },
        };
        let left = limit - core.retired;
        if left < MAX_INSTRUCTIONS as u64 {
            let (_, length) =
                self.lengths[self.lengths.partition_point(|&(start, _)| start < code)];
            if left < length.into() {
                return None;
            }
        }
        context.page = rip.page().0;
        context.vectors_live = Vectors::None;
        context.x87_live = false;
        refresh(context, self.gates);
        Some(Entry {
            code,
            skipped: 0,
            trails,
        })
    }

    /// Where the block that just left goes on, if nothing that it relies on has changed.
    #[inline]
    pub fn resume(
        &mut self,
        context: &mut Context,
        ram: &mut Ram,
        resume: Resume,
        limit: u64,
    ) -> Option<Entry> {
        let Continuation {
            code,
            offset,
            rest,
            vectors,
            has_x87,
        } = resume.continuation?;
        refresh(context, self.gates);
        let core = &mut context.core;
        let unchanged = !self.drop_overwritten(core, ram)
            && core.tlb.flushes == resume.flushes
            && mode(core) == Some(resume.mode)
            && core.state.rip == context.page.wrapping_add(offset.into())
            && context.vectors_allowed >= vectors
            && (!has_x87 || x87::is_masked(&core.state.fpu));
        let must_stop = limit - core.retired < rest.into()
            || context.wants_window && core.state.flag(rflags::IF);
        context.vectors_live = match vectors {
            Vectors::None => Vectors::None,
            _ => context.vectors_allowed,
        };
        context.x87_live = has_x87;
        (unchanged && !must_stop).then_some(Entry {
            code,
            skipped: resume.done,
            trails: resume.trails,
        })
    }

    #[inline]
    pub fn run(
        &mut self,
        context: &mut Context,
        ram: &Ram,
        trail_writer: &mut TrailWriter,
        entry: Entry,
        mut limit: u64,
    ) -> Exit {
        let before = context.core.retired;
        let trails = entry.trails;
        context.writes_trail = trails;
        if trails {
            let room = trail_writer.room() + 2 * MAX_INSTRUCTIONS;
            let trail = &mut trail_writer.trail;
            let skipped = usize::from(entry.skipped) * size_of::<TrailStep>();
            context.trail_steps =
                (trail.reserve(before, room).as_mut_ptr() as u64).wrapping_sub(skipped as u64);
            limit = limit.min(before + room as u64);
            trail.base = ram.host_base() as u64;
        }
        let allowed =
            (limit - context.core.retired).min(i64::MAX as u64) as i64 - MAX_INSTRUCTIONS as i64;
        context.budget = allowed + i64::from(entry.skipped);
        context::select_banks(&context.core.tlb);
        context.split_flags();
        let base = self.buffer.base();
        // SAFETY: `enter` follows this convention. Translated code holds only instructions from the
        // allow-list, and reaches only the context, a trail step for each instruction of its
        // budget, and the pages that the TLB names or permits. Those are in the RAM that the caller borrows
        // exclusively. It also reads their marks, which our hooks keep mapped for all of that RAM.
        let exit = unsafe {
            let enter: extern "sysv64" fn(*mut u8, u64) -> u32 =
                std::mem::transmute(base + u64::from(self.runtime.enter));
            enter(
                std::ptr::from_mut(context)
                    .cast::<u8>()
                    .add(context::ORIGIN),
                base + u64::from(entry.code),
            )
        };
        context.join_flags();

        let Site {
            offset,
            uncharged,
            kind,
        } = self.sites[exit as usize];
        let core = &mut context.core;
        core.retired += (allowed - context.budget + i64::from(uncharged)) as u64;
        if trails {
            trail_writer.trail.commit((core.retired - before) as usize);
        }
        let rip = context.page.wrapping_add(offset.into());
        core.state.rip = if core.state.bitness() == 64 {
            rip
        } else {
            rip & 0xffff_ffff
        };
        match kind {
            SiteKind::Probe => Exit::Probe,
            SiteKind::Jump => Exit::Jumped,
            SiteKind::Marked => {
                trail_writer.is_paused = false;
                Exit::Jumped
            }
            SiteKind::Link { table, site } => {
                if let target @ FIRST_CODE.. = self.pages.table(table)[usize::from(offset)] {
                    self.sites[exit as usize].kind = SiteKind::Jump;
                    // An unlinked jump is only slower.
                    let _ = self.buffer.link(site, target);
                }
                Exit::Jumped
            }
            SiteKind::Interpret(continuation) => Exit::Interpret(Resume {
                continuation,
                mode: Mode::of(&core.state),
                flushes: core.tlb.flushes,
                done: uncharged + 1,
                trails,
            }),
        }
    }

    #[inline]
    fn drop_overwritten(&mut self, core: &mut Core, ram: &mut Ram) -> bool {
        let mut any = false;
        while let Some(frame) = ram.pop_overwritten() {
            core.tlb.forget_code(Some(frame), self.pages.unbind(frame));
            any = true;
        }
        any
    }

    pub fn discard_translations(&mut self, core: &mut Core, ram: &mut Ram) {
        self.pages
            .clear()
            .into_iter()
            .for_each(|frame| ram.unwatch(frame));
        core.tlb.forget_code(None, Mode::ALL);
        self.sites.truncate(1);
        self.lengths.clear();
        self.buffer.truncate(self.runtime.end);
    }

    #[inline]
    fn page(
        &mut self,
        core: &mut Core,
        ram: &mut Ram,
        mode: Mode,
        rip: VirtAddr,
        frame: Frame,
        seen: &SeenInstructions,
    ) -> PageId {
        self.pages
            .owner(core.tlb.bank(mode).code(rip))
            .unwrap_or_else(|| {
                let here = rip.page()..=rip.page() + (PAGE_SIZE as u64 - 1);
                let hooks = self
                    .hooks
                    .addresses
                    .range(here.clone())
                    .map(|hook| hook.offset())
                    .collect();
                let probe = self
                    .probe
                    .filter(|probe| here.contains(probe))
                    .map(VirtAddr::offset);
                let ledger = self.hooks.stray_returns.has(mode.is_user());
                let scope = seen.scope(&self.hooks.first_runs, mode.is_user(), rip);
                let filtered = filtered_rings(&self.hooks).has(mode.is_user());
                let variant = Variant {
                    mode,
                    probe,
                    hooks,
                    ledger,
                    filtered,
                    scope,
                };
                let page = with_code_guard(&mut core.tlb, ram, frame, |ram| {
                    self.pages.bind(ram, frame, variant)
                });
                core.tlb
                    .bank(mode)
                    .set_code(rip, self.pages.table_address(page));
                page
            })
    }

    #[inline(never)]
    fn translate(
        &mut self,
        core: &mut Core,
        ram: &mut Ram,
        table: TableId,
        rip: VirtAddr,
        frame: Frame,
        (seen, trail_writer): ObserverState,
    ) -> io::Result<u32> {
        let page = table.page();
        let variant = self.pages.get(page).variant.clone();
        let starts @ [start, _] = self.buffer.ends();
        let next = core
            .tlb
            .lookup(variant.mode, rip.page() + PAGE_SIZE as u64, Access::Fetch);
        let source = Source {
            table_id: table,
            variant: &variant,
            table: self.pages.table(table),
            bytes: ram.page(frame),
            next_page: next.map(|frame| ram.page(frame)),
            offset: rip.offset(),
            seen,
        };
        let Translation {
            sections,
            instructions,
            lines,
        } = self
            .translator
            .translate(source, &self.runtime, starts, &mut self.sites, trail_writer);
        self.buffer.append(sections.each_ref().map(Vec::as_slice))?;
        self.lengths.push((start, instructions));
        with_code_guard(&mut core.tlb, ram, frame, |ram| {
            self.pages.rely_on(page, ram, frame, lines)
        });
        if variant.hooks.contains(&rip.offset()) {
            self.pages
                .get(page)
                .hooked
                .insert((rip.offset(), table.trails), start);
        } else {
            self.pages.table(table)[rip.offset()] = start;
        }
        Ok(start)
    }
}

/// Those whose trail may pause.
fn filtered_rings(hooks: &Hooks) -> Rings {
    match hooks.trail_filter {
        Some(_) => hooks.trail,
        None => Rings::default(),
    }
}

/// Does something that may watch more of `frame`, after which no write there may bypass the
/// interpreter.
fn with_code_guard<T>(
    tlb: &mut Tlb,
    ram: &mut Ram,
    frame: Frame,
    action: impl FnOnce(&mut Ram) -> T,
) -> T {
    let before = ram.watched_lines(frame);
    let result = action(ram);
    if ram.watched_lines(frame) != before
        && ram.is_dirty(frame)
        && (before == 0 || tlb.may_guard(frame))
    {
        tlb.forbid_writes(Some(frame));
    }
    result
}

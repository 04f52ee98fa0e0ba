//! Translating one block: a path through a page, with a way out at each branch.
//!
//! [`path`] first chooses the instructions. Each is then offered to the modules for its kind:
//! [`strings`], [`stack`], [`system`], [`native`], [`x87`], [`branches`] and [`gates`]. If all decline it,
//! the block jumps to a slow path that has the interpreter run it, and resumes after it.
//!
//! Only the main line is emitted in order. Each side exit and slow path is noted as a [`Tail`], and
//! emitted at the end. Throughout, [`Flags`] tracks where the guest's arithmetic flags are, so that
//! they are saved and restored only where our own code would clobber them.

mod allowed;
mod branches;
mod deferred_flags;
mod foreign;
mod gates;
mod marks;
mod memory;
mod native;
mod path;
mod runs;
mod stack;
mod strings;
mod system;
mod trail_steps;
mod x87;

use dynasmrt::{DynasmApi, dynasm};
use iced_x86::{Encoder, FlowControl, Instruction, InstructionInfoFactory};
use reprise_pc::profile::Profile;
use reprise_pc::{PAGE_SIZE, Ram};
use runs::{MemoryRange, Run};

use super::code::{Code, Label, Section};
use super::context::{Vectors, at};
use super::pages::{TableId, Variant};
use super::runtime::{self, Runtime};
use super::{Continuation, Site, SiteKind};
use crate::first_runs::SeenInstructions;
use crate::mmu::Mode;
use crate::trail_writer::TrailWriter;

pub(super) const MAX_INSTRUCTIONS: usize = 48;
/// Neither section of a block's code is longer than this.
pub(super) const MAX_CODE: usize = MAX_INSTRUCTIONS * 1024;

/// The guest code that a block is translated from.
pub(super) struct Source<'a> {
    pub table_id: TableId,
    pub variant: &'a Variant,
    pub table: &'a [u32],
    pub bytes: &'a [u8; PAGE_SIZE],
    /// For an instruction that crosses into it, if it is in the TLB.
    pub next_page: Option<&'a [u8; PAGE_SIZE]>,
    pub offset: usize,
    pub seen: &'a SeenInstructions,
}

pub(super) struct Translation {
    pub sections: [Vec<u8>; 2],
    pub instructions: u8,
    /// The lines of the page that it relies on.
    pub lines: u64,
}

/// What is kept from one block to the next.
pub(super) struct Translator {
    profile: Profile,
    pub has_mixed_cores: bool,
    info: InstructionInfoFactory,
    encoder: Encoder,
    /// How many jumps with a fixed target have been given an entry in the cache of jumps.
    static_jumps: usize,
}

/// The instruction cannot be translated. Whoever says so has emitted nothing yet.
struct Declined;

type Translated = Result<(), Declined>;

/// Where the guest's arithmetic flags are at some point of the code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flags {
    /// As the instruction with this index left them.
    Host(usize),
    Context,
    Both,
    /// Nowhere, but they can be recomputed from the instruction with this index.
    Deferred(usize),
}

/// Code that is emitted after the block's main line.
enum Tail {
    Exit(Site),
    /// The slow path of the instruction with this index.
    Interpret {
        index: usize,
        resumes: bool,
    },
    /// The way out of the branch with this index that the main line does not go.
    Branch {
        index: usize,
        target: i32,
    },
    LoadVectors {
        needed: Vectors,
        back: Label,
        refused: Label,
    },
    /// Goes on there with this in EAX.
    With {
        value: i32,
        next: Label,
    },
    /// Calls a routine of the runtime for a second try, before taking the slow path.
    Retry {
        routine: u32,
        back: Label,
        failed: Label,
    },
}

/// A block while it is being translated.
struct Block<'a> {
    source: Source<'a>,
    translator: &'a mut Translator,
    runtime: &'a Runtime,
    sites: &'a mut Vec<Site>,
    trail_writer: &'a mut TrailWriter,
    a: Code,
    /// The offset of the code in the buffer.
    start: u32,
    instructions: Vec<Instruction>,
    /// For each instruction done, where the next one's code begins.
    continuations: Vec<Option<Continuation>>,
    /// Each with where the flags are as it begins.
    tails: Vec<(Label, Section, Flags, Tail)>,
    runs: Vec<Run>,
    /// The instruction being translated, and its slow path if it has one yet.
    index: usize,
    slow: Option<Label>,
    /// The bytes that RBP points to. They are forgotten after each instruction that does not say
    /// that it keeps them.
    resolved: Option<MemoryRange>,
    keeps_resolved: bool,
    /// What the guest's RSP has yet to move by.
    unmoved_slots: i32,
    mode: Mode,
    flags: Flags,
    /// The guest's vector registers that are known to be in the host's.
    vectors: Vectors,
    has_x87: bool,
}

impl Translator {
    pub fn new(profile: &Profile) -> Self {
        Self {
            profile: profile.clone(),
            info: InstructionInfoFactory::new(),
            encoder: Encoder::new(64),
            has_mixed_cores: crate::host::measurement().has_mixed_cores,
            static_jumps: 0,
        }
    }

    /// The sections are to be placed at `starts`.
    pub fn translate(
        &mut self,
        source: Source,
        runtime: &Runtime,
        starts: [u32; 2],
        sites: &mut Vec<Site>,
        trail_writer: &mut TrailWriter,
    ) -> Translation {
        let instructions = source.path(&self.profile);
        let extent = |insn: &Instruction| {
            insn.ip() as usize..(insn.ip() as usize + insn.len().max(1)).min(PAGE_SIZE)
        };
        let lines = instructions
            .iter()
            .fold(0, |lines, insn| lines | Ram::lines(extent(insn)));
        let count = instructions.len() as u8;
        let block = Block {
            mode: source.variant.mode,
            source,
            translator: self,
            runtime,
            sites,
            trail_writer,
            a: Code::new(starts),
            start: starts[Section::Hot as usize],
            instructions,
            continuations: Vec::new(),
            tails: Vec::new(),
            runs: Vec::new(),
            index: 0,
            slow: None,
            resolved: None,
            keeps_resolved: false,
            unmoved_slots: 0,
            flags: Flags::Context,
            vectors: Vectors::None,
            has_x87: false,
        };
        Translation {
            sections: block.emit(),
            instructions: count,
            lines,
        }
    }
}

impl Block<'_> {
    fn emit(mut self) -> [Vec<u8>; 2] {
        if self.tests_marks() {
            self.test_vector_marks();
        }
        self.continuations = (0..self.instructions.len())
            .map(|index| self.emit_instruction(index))
            .collect();
        if let Some(last) = self.continuations[self.index] {
            self.fall_through(last.offset);
        }
        self.a.section = Section::Cold;
        std::mem::take(&mut self.runs)
            .into_iter()
            .for_each(|run| self.emit_cold_copy(run));
        while let Some((label, section, flags, tail)) = self.tails.pop() {
            self.a.section = section;
            self.flags = flags;
            dynasm!(self.a; =>label);
            self.tail(tail);
        }
        self.a.finish()
    }

    /// Returns where the next instruction's code begins, if control can get there.
    fn emit_instruction(&mut self, index: usize) -> Option<Continuation> {
        let insn = self.instructions[index];
        self.index = index;
        self.slow = None;
        self.keeps_resolved = false;
        if self.source.table_id.trails {
            self.note_instruction(&insn);
        }
        let falls_through = self.instruction(&insn);
        self.resolved = self
            .resolved
            .filter(|_| self.keeps_resolved)
            .and_then(|range| self.range_after(range, &insn));
        falls_through.then(|| Continuation {
            code: self.a.here(),
            offset: self.source.successor(&insn) as u16,
            rest: (self.instructions.len() - index - 1) as u8,
            vectors: self.vectors,
            has_x87: self.has_x87,
        })
    }

    fn instruction(&mut self, insn: &Instruction) -> bool {
        if !self.is_ordinary(insn) {
            self.resolved = None;
        }
        if self.source.variant.probe == Some(insn.ip() as usize) {
            let passed = self.add_tail(Tail::Exit(self.site(SiteKind::Probe)));
            self.free_flags();
            let failed = self.a.new_label();
            dynasm!(self.a
                ; mov rax, [rsp + at!(probe_first)]
                ; mov rax, [rax]
                ; cmp rax, [rsp + at!(probe_first) + 8]
                ; jne =>failed
            );
            self.call(self.runtime.probe);
            dynasm!(self.a; je =>passed; =>failed);
        }
        if insn.next_ip() as usize > PAGE_SIZE {
            self.check_next_page(insn);
        }
        let jumps_along = self.source.successor(insn) != insn.next_ip() as usize;
        let translated = match insn.flow_control() {
            _ if insn.is_string_instruction() => self.string(insn),
            FlowControl::Next => self
                .stack(insn)
                .or_else(|_| self.system(insn))
                .or_else(|_| self.native(insn))
                .or_else(|_| self.x87(insn)),
            FlowControl::UnconditionalBranch if jumps_along => {
                self.keeps_resolved = true;
                Ok(())
            }
            _ => self.branch(insn).or_else(|_| self.gate(insn)),
        };
        if translated.is_err() {
            self.free_flags();
            let slow = self.slow();
            dynasm!(self.a; jmp =>slow);
            // A resumption puts the flags in both places.
            self.flags = Flags::Both;
            return !insn.is_invalid();
        }
        jumps_along
            || matches!(
                insn.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch
            )
    }

    fn tail(&mut self, tail: Tail) {
        match tail {
            Tail::Exit(site) => self.leave(site),
            Tail::Interpret { index, resumes } => {
                self.index = index;
                if let Flags::Deferred(producer) = self.flags {
                    self.recompute_flags(producer);
                }
                self.leave(self.site(SiteKind::Interpret(
                    self.continuations[index].filter(|_| resumes),
                )));
            }
            Tail::Branch { index, target } => {
                self.index = index;
                self.slow = None;
                self.take_branch(target);
            }
            Tail::With { value, next } => dynasm!(self.a; mov eax, value; jmp =>next),
            Tail::Retry {
                routine,
                back,
                failed,
            } => {
                self.call(routine);
                dynasm!(self.a; je =>back);
                if self.tails.last().is_none_or(|&(next, ..)| next != failed) {
                    dynasm!(self.a; jmp =>failed);
                }
            }
            Tail::LoadVectors {
                needed,
                back,
                refused,
            } => {
                dynasm!(self.a; cmp BYTE [rsp + at!(vectors_allowed)], needed as i8; jb =>refused);
                self.call(self.runtime.load_vectors);
                dynasm!(self.a; jmp =>back);
            }
        }
    }

    fn call(&mut self, routine: u32) {
        let routine = self.a.label_at(routine);
        dynasm!(self.a; call =>routine);
    }

    fn add_tail(&mut self, tail: Tail) -> Label {
        self.add_tail_in(Section::Cold, tail)
    }

    fn add_tail_in(&mut self, section: Section, tail: Tail) -> Label {
        let label = self.a.new_label();
        self.tails.push((label, section, self.flags, tail));
        label
    }

    /// Returns where to go for a second try, and the label to define where success goes on.
    fn retry(&mut self, routine: u32, failed: Label) -> (Label, Label) {
        let back = self.a.new_label();
        (
            self.add_tail(Tail::Retry {
                routine,
                back,
                failed,
            }),
            back,
        )
    }

    /// A site just before the current instruction.
    fn site(&self, kind: SiteKind) -> Site {
        Site {
            offset: self.instructions[self.index].ip() as u16,
            uncharged: self.index as u8,
            kind,
        }
    }

    /// Where to jump, with the flags in the context, to have the current instruction interpreted.
    fn slow(&mut self) -> Label {
        let label = self.slow.unwrap_or_else(|| {
            self.add_tail(Tail::Interpret {
                index: self.index,
                resumes: true,
            })
        });
        *self.slow.insert(label)
    }

    fn leave(&mut self, site: Site) {
        let leave = self.a.label_at(self.runtime.leave);
        dynasm!(self.a; mov eax, self.sites.len() as i32; jmp =>leave);
        self.sites.push(site);
    }

    /// Makes the host's flags free for our own use. Clobbers RAX.
    fn free_flags(&mut self) {
        self.flags = match self.flags {
            Flags::Host(producer) if self.can_defer(producer) => Flags::Deferred(producer),
            Flags::Host(_) => {
                runtime::save_flags(&mut self.a);
                Flags::Context
            }
            Flags::Context | Flags::Both => Flags::Context,
            deferred => deferred,
        };
    }

    /// Makes the host's flags the guest's. Clobbers RAX.
    fn need_flags(&mut self) {
        debug_assert!(!matches!(self.flags, Flags::Deferred(_)));
        if self.flags == Flags::Context {
            runtime::restore_flags(&mut self.a);
            self.flags = Flags::Both;
        }
    }

    /// All that is allowed is loaded at once, so a load never follows another.
    fn need_vectors(&mut self, needed: Vectors) {
        if self.vectors >= needed {
            return;
        }
        self.vectors = needed;
        self.free_flags();
        let back = self.a.new_label();
        let refused = self.slow();
        let load = self.add_tail(Tail::LoadVectors {
            needed,
            back,
            refused,
        });
        dynasm!(self.a
            ; cmp BYTE [BYTE rsp + at!(vectors_live) as i8], needed as i8
            ; jb =>load
            ; =>back
        );
    }

    /// The size of a pointer and of a stack slot.
    fn width(&self) -> usize {
        if self.mode == Mode::UserCompat { 4 } else { 8 }
    }
}

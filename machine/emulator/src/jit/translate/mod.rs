//! Translating one block: straight-line code, through forward branches that are not taken.

mod allowed;
mod branches;
mod foreign;
mod gates;
mod memory;
mod native;
mod owed;
mod stack;
mod strings;
mod system;

use std::ops::Range;

use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, dynasm};
use iced_x86::{
    Code, Encoder, FlowControl, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, Register,
};
use reprise_pc::PAGE_SIZE;
use reprise_pc::profile::Profile;

use super::context::at;
use super::pages::{PageId, Variant};
use super::runtime::{self, Assembler, Runtime};
use super::{Continuation, Site, SiteKind};
use crate::first_runs::Seen;
use crate::interpreter::decode::decode;
use crate::mmu::Mode;

const MAX_INSTRUCTIONS: usize = 48;
/// No block's code is longer than this.
pub(super) const MAX_CODE: usize = MAX_INSTRUCTIONS * 512;

pub(super) struct Source<'a> {
    pub page: PageId,
    pub variant: &'a Variant,
    pub table: &'a [u32],
    pub bytes: &'a [u8; PAGE_SIZE],
    /// For an instruction that crosses into it, if it is at hand.
    pub next_page: Option<&'a [u8; PAGE_SIZE]>,
    pub offset: usize,
    pub seen: &'a Seen,
}

pub(super) struct Translator {
    profile: Profile,
    info: InstructionInfoFactory,
    encoder: Encoder,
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
    /// Nowhere, but they can be had again from that instruction.
    Owed(usize),
}

/// Code that is emitted after the block's main line.
enum Tail {
    Exit(Site),
    /// The slow path of the instruction with this index.
    Interpret {
        index: usize,
        resumes: bool,
    },
    Branch {
        index: usize,
    },
    OneByOne {
        indexes: Range<usize>,
        back: DynamicLabel,
    },
    LoadVectors {
        back: DynamicLabel,
        refused: DynamicLabel,
    },
    /// A routine of the runtime may yet save the slow path.
    Retry {
        routine: u32,
        back: DynamicLabel,
        failed: DynamicLabel,
    },
}

struct Block<'a> {
    source: Source<'a>,
    translator: &'a mut Translator,
    runtime: &'a Runtime,
    sites: &'a mut Vec<Site>,
    a: Assembler,
    /// The offset of the code in the buffer.
    start: u32,
    /// Their IPs are offsets in the page. The last is invalid if it did not decode.
    instructions: Vec<Instruction>,
    /// For each instruction done, where the next one's code begins.
    continuations: Vec<Option<Continuation>>,
    /// Each with where the flags are as it begins.
    tails: Vec<(DynamicLabel, Flags, Tail)>,
    /// The instruction being translated, and its slow path if it has one yet.
    index: usize,
    slow: Option<DynamicLabel>,
    /// A label for a tail to come back to, once the instruction is done.
    rejoin: Option<DynamicLabel>,
    mode: Mode,
    flags: Flags,
    /// The guest's XMM registers are known to be in the host's.
    vectors: bool,
}

impl Translator {
    pub fn new(profile: &Profile) -> Self {
        Self { profile: profile.clone(), info: InstructionInfoFactory::new(), encoder: Encoder::new(64) }
    }

    /// Returns code to be placed at `start`, and the offsets in the page that it relies on.
    pub fn translate(
        &mut self,
        source: Source,
        runtime: &Runtime,
        start: u32,
        sites: &mut Vec<Site>,
    ) -> (Vec<u8>, Range<usize>) {
        let instructions = self.decode_block(&source);
        let end = instructions.last().map_or(0, |last| last.next_ip() as usize);
        let extent = source.offset..end.clamp(source.offset + 1, PAGE_SIZE);
        let block = Block {
            mode: source.variant.mode,
            source,
            translator: self,
            runtime,
            sites,
            a: Assembler::new(0),
            start,
            instructions,
            continuations: Vec::new(),
            tails: Vec::new(),
            index: 0,
            slow: None,
            rejoin: None,
            flags: Flags::Context,
            vectors: false,
        };
        (block.emit(), extent)
    }

    fn decode_block(&self, source: &Source) -> Vec<Instruction> {
        let bitness = if source.variant.mode == Mode::UserCompat { 32 } else { 64 };
        let (mut instructions, mut offset) = (Vec::new(), source.offset);
        loop {
            let mut bytes = source.bytes[offset..].iter().chain(source.next_page.into_iter().flatten());
            let window: Vec<u8> = bytes.by_ref().take(15).copied().collect();
            let insn = decode(&self.profile, bitness, &window, offset as u64).unwrap_or_else(|_| {
                let mut invalid = Instruction::default();
                invalid.set_next_ip(offset as u64);
                invalid
            });
            let new = |scope| !source.seen.contains(scope, offset, &window[..insn.len()]);
            if !instructions.is_empty() && source.variant.scope.is_some_and(new) {
                return instructions;
            }
            instructions.push(insn);
            offset = insn.next_ip() as usize;
            let full = instructions.len() == MAX_INSTRUCTIONS || offset >= PAGE_SIZE;
            if full || ends_block(&insn) || source.variant.hooks.contains(&offset) {
                return instructions;
            }
        }
    }
}

fn ends_block(insn: &Instruction) -> bool {
    match insn.flow_control() {
        FlowControl::Next => matches!(insn.mnemonic(), Mnemonic::Stac | Mnemonic::Clac | Mnemonic::Hlt),
        // A backward branch is a loop, and is usually taken.
        FlowControl::ConditionalBranch => (insn.near_branch_target() as i32) < insn.next_ip() as i32,
        _ => true,
    }
}

impl Block<'_> {
    fn emit(mut self) -> Vec<u8> {
        let spent = self.exit(SiteKind::Boundary);
        dynasm!(self.a; ->top:);
        self.add_to_budget(-(self.instructions.len() as i32));
        dynasm!(self.a; js =>spent);
        let mut falls_through = true;
        while let Some(&insn) = self.instructions.get(self.index) {
            self.slow = None;
            falls_through = self.instruction(&insn);
            if let Some(back) = self.rejoin.take() {
                dynasm!(self.a; =>back);
            }
            let offset = self.instructions[self.index].next_ip() as u16;
            self.continuations.resize(self.index, None);
            self.continuations.push(falls_through.then(|| Continuation {
                code: self.here(),
                offset,
                vectors: self.vectors,
            }));
            self.index += 1;
        }
        if falls_through {
            self.fall_through();
        }
        while let Some((label, flags, tail)) = self.tails.pop() {
            self.flags = flags;
            dynasm!(self.a; =>label);
            self.tail(tail);
        }
        self.a.finalize().expect("the labels are all defined")
    }

    /// Returns whether control can reach the code that follows.
    fn instruction(&mut self, insn: &Instruction) -> bool {
        if self.source.variant.probe == Some(insn.ip() as usize) {
            let passed = self.exit(SiteKind::Boundary);
            self.free_flags();
            self.relative(CALL, self.runtime.probe);
            dynasm!(self.a; je =>passed);
        }
        if insn.next_ip() as usize > PAGE_SIZE {
            self.check_next_page(insn);
        }
        let translated = match insn.flow_control() {
            _ if insn.is_string_instruction() => self.string(insn),
            FlowControl::Next => {
                self.stack(insn).or_else(|_| self.system(insn)).or_else(|_| self.native(insn))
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
        matches!(insn.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
    }

    fn tail(&mut self, tail: Tail) {
        match tail {
            Tail::Exit(site) => self.leave(site),
            Tail::Interpret { index, resumes } => {
                self.index = index;
                if let Flags::Owed(producer) = self.flags {
                    self.pay(producer);
                }
                self.leave(self.site(SiteKind::Interpret(self.continuations[index].filter(|_| resumes))));
            }
            Tail::Branch { index } => {
                (self.index, self.slow) = (index, None);
                self.take_branch();
            }
            Tail::OneByOne { indexes, back } => {
                self.one_by_one(indexes);
                dynasm!(self.a; jmp =>back);
            }
            Tail::Retry { routine, back, failed } => {
                self.relative(CALL, routine);
                dynasm!(self.a; je =>back);
                if self.tails.last().is_none_or(|&(next, ..)| next != failed) {
                    dynasm!(self.a; jmp =>failed);
                }
            }
            Tail::LoadVectors { back, refused } => {
                dynasm!(self.a; cmp BYTE [rsp + at!(vectors_allowed)], 0; je =>refused);
                self.relative(CALL, self.runtime.load_vectors);
                dynasm!(self.a; jmp =>back);
            }
        }
    }

    /// In the short form, which dynasm does not choose for a variable.
    fn add_to_budget(&mut self, instructions: i32) {
        let budget = MemoryOperand::with_base_displ(Register::RSP, at!(budget).into());
        self.encode(
            &Instruction::with2(Code::Add_rm64_imm8, budget, instructions).expect("a block is short"),
        );
    }

    fn here(&self) -> u32 {
        self.start + self.a.offset().0 as u32
    }

    /// Emits a CALL or JMP to an offset in the buffer.
    fn relative(&mut self, opcode: u8, target: u32) {
        self.a.push(opcode);
        self.a.push_u32(target.wrapping_sub(self.here() + 4));
    }

    fn later(&mut self, tail: Tail) -> DynamicLabel {
        let label = self.a.new_dynamic_label();
        self.tails.push((label, self.flags, tail));
        label
    }

    /// Returns where to go for a second try, and the label to define where success goes on.
    fn retry(&mut self, routine: u32, failed: DynamicLabel) -> (DynamicLabel, DynamicLabel) {
        let back = self.a.new_dynamic_label();
        (self.later(Tail::Retry { routine, back, failed }), back)
    }

    /// A site just before the current instruction.
    fn site(&self, kind: SiteKind) -> Site {
        let refund = (self.instructions.len() - self.index) as u8;
        Site { offset: self.instructions[self.index].ip() as u16, refund, kind }
    }

    fn exit(&mut self, kind: SiteKind) -> DynamicLabel {
        self.later(Tail::Exit(self.site(kind)))
    }

    /// Where to jump, with the flags in the context, to have the current instruction interpreted.
    fn slow(&mut self) -> DynamicLabel {
        let label =
            self.slow.unwrap_or_else(|| self.later(Tail::Interpret { index: self.index, resumes: true }));
        *self.slow.insert(label)
    }

    fn leave(&mut self, site: Site) {
        dynasm!(self.a; mov eax, self.sites.len() as i32);
        self.sites.push(site);
        self.relative(JMP, self.runtime.leave);
    }

    /// Makes the host's flags free for our own use. Spoils RAX.
    fn free_flags(&mut self) {
        self.flags = match self.flags {
            Flags::Host(producer) if self.can_owe(producer) => Flags::Owed(producer),
            Flags::Host(_) => {
                runtime::save_flags(&mut self.a);
                Flags::Context
            }
            Flags::Context | Flags::Both => Flags::Context,
            owed => owed,
        };
    }

    /// Makes the host's flags the guest's. Spoils RAX.
    fn need_flags(&mut self) {
        debug_assert!(!matches!(self.flags, Flags::Owed(_)));
        if self.flags == Flags::Context {
            runtime::restore_flags(&mut self.a);
            self.flags = Flags::Both;
        }
    }

    fn need_vectors(&mut self) {
        if !std::mem::replace(&mut self.vectors, true) {
            self.free_flags();
            let (back, refused) = (self.a.new_dynamic_label(), self.slow());
            let load = self.later(Tail::LoadVectors { back, refused });
            dynasm!(self.a; cmp BYTE [rsp + at!(vectors_live)], 0; je =>load; =>back);
        }
    }

    /// The size of a pointer and of a stack slot.
    fn width(&self) -> usize {
        if self.mode == Mode::UserCompat { 4 } else { 8 }
    }
}

const CALL: u8 = 0xe8;
const JMP: u8 = 0xe9;

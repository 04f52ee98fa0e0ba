//! What each instruction does to labels, whatever the values that it meets.
//!
//! A rule errs only by labelling too much. Those for moves, shuffles and plain arithmetic go byte
//! by byte. In any other instruction, all that is written gets the labels of all that is read.

mod control;
mod general;
mod integer;
pub mod op;
pub mod program;
mod vector;

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, RflagsBits as Flag,
};
use op::*;
use program::Program;
use reprise_replayer::hooks::trail::Encoding;

use crate::row::Lanes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Lookups {
    /// An address's labels go nowhere
    Off,
    /// They go to what a load of up to 4 bytes finds there, as in base64 or a CRC
    Tables,
    /// They go to all that is loaded or stored, which soon labels much
    All,
}

/// How far labels go beyond the bytes that are copied or computed from them.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Reach {
    /// Where the labels of an address go
    #[arg(long, default_value = "tables")]
    pub lookups: Lookups,
    /// Follow labels through the flags and other comparisons too, as into a string's length
    #[arg(long)]
    pub comparisons: bool,
    /// Whether an index also labels what it chooses from a table of pointers. An interpreter keeps
    /// its strings of one character in such a table.
    #[arg(skip)]
    pub pointer_tables: bool,
}

/// All that is asked of a step that has nothing to do with labels. It is small, so that many stay
/// in the cache.
#[derive(Clone, Copy)]
pub struct StepFilter {
    pub touches: u64,
    /// Of its one access, which is the store if it has one.
    pub lanes: Lanes,
    pub stores: bool,
}

impl StepFilter {
    /// In `touches`, it says that there is both a load and a store to look at.
    pub const ALWAYS: u64 = 1 << 63;

    pub fn of(
        &Rule {
            touches,
            load,
            store,
            ..
        }: &Rule,
    ) -> Self {
        let both = if load != 0 && store != 0 {
            Self::ALWAYS
        } else {
            0
        };
        Self {
            touches: touches | both,
            lanes: load | store,
            stores: store != 0,
        }
    }
}

/// What one instruction does to labels.
#[derive(Debug, Default)]
pub struct Rule {
    /// The registers that it uses at all, and the lanes of what translated code loads and stores
    /// for it.
    pub touches: u64,
    pub load: Lanes,
    pub store: Lanes,
    /// It loads from where it stores, and `load` is empty.
    pub updates: bool,
    /// Whether the flags that come before it matter, unless that is for later instructions to say.
    pub needs_flags: Option<bool>,
    /// The second is for when those that it leaves do not matter.
    pub programs: [Program; 2],
    /// The registers whose labels a load or a store gains, and their bits.
    pub address: Vec<Field>,
    pub address_registers: u64,
    pub bulk: Option<Bulk>,
}

/// For a store that only the interpreter makes, and whose length is not known before.
#[derive(Clone, Copy, Debug)]
pub enum Bulk {
    /// It is what was loaded, or else this field over and over.
    Pass,
    Repeat(Field),
    /// It is an interrupt's frame, which has what [`SUM`] does where the flags are.
    Frame,
}

/// The labels that one byte of a result is made from.
type Lane = Vec<u16>;

struct RuleBuilder<'a> {
    insn: Instruction,
    info: &'a InstructionInfo,
    bitness: u32,
    /// In bytes.
    load: usize,
    store: usize,
    ops: Vec<Op>,
    bulk: Option<Bulk>,
}

fn reads(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// Segment, control and debug registers keep no labels.
pub fn register(register: Register) -> Field {
    let number = register.full_register().number();
    let size = register.size();
    match register {
        Register::AH | Register::CH | Register::DH | Register::BH => {
            GENERAL.part(16 * number + 1, 1)
        }
        _ if register.is_gpr() => GENERAL.part(16 * number, size),
        _ if register.is_vector_register() => VECTORS.element(16, number % 16),
        _ if register.is_mm() || register.is_st() => FLOATS.part(16 * number, size),
        _ => CONSTANT.low(0),
    }
}

fn lanes(field: Field) -> Vec<Lane> {
    field.slots().map(|slot| vec![slot as u16]).collect()
}

/// `size` bytes of `row`, from this bit on. Nothing lies on either side of it.
fn bits(row: &[Lane], first: i64, size: usize) -> Vec<Lane> {
    let lane = |index: i64| {
        usize::try_from(index)
            .ok()
            .and_then(|index| row.get(index))
            .into_iter()
            .flatten()
            .copied()
    };
    let straddles = first.rem_euclid(8) != 0;
    let pick = |index| {
        lane(index)
            .chain(lane(index + 1).filter(|_| straddles))
            .collect()
    };
    (first.div_euclid(8)..).take(size).map(pick).collect()
}

fn sign_extend(mut row: Vec<Lane>, size: usize) -> Vec<Lane> {
    row.resize(size, row.last().cloned().unwrap_or_default());
    row
}

impl Rule {
    pub fn of(
        code: &Encoding,
        Reach {
            lookups,
            comparisons,
            pointer_tables,
        }: Reach,
        factory: &mut InstructionInfoFactory,
    ) -> Self {
        let insn = Decoder::new(code.bitness, code.bytes(), DecoderOptions::NONE).decode();
        let info = factory.info(&insn);
        let bitness = code.bitness;
        let accesses = || info.used_memory().iter();
        let [load, store] = [reads, writes].map(|is| {
            accesses()
                .filter(|used| is(used.access()))
                .map(|used| used.memory_size().size())
                .sum()
        });
        let mut draft = RuleBuilder {
            insn,
            info,
            bitness,
            load,
            store,
            ops: Vec::new(),
            bulk: None,
        };
        if code.bytes().is_empty() {
            draft.enter_handler();
        } else if !(draft.control() || draft.integer() || draft.vector()) {
            draft.general();
        }

        if !comparisons {
            draft.ops = draft
                .ops
                .into_iter()
                .filter_map(Op::without_comparisons)
                .collect();
        }
        let is_table = (1..=4).contains(&load) && !insn.is_string_instruction();
        let looks_up = lookups == Lookups::All || lookups == Lookups::Tables && is_table;
        let is_pointer_table = pointer_tables
            && load == 8
            && insn.mnemonic() == Mnemonic::Mov
            && insn.memory_index_scale() == 8;
        let parts = accesses().flat_map(|used| match is_pointer_table {
            true => [Register::None, used.index()],
            false => [used.base(), used.index()],
        });
        let looks_up = looks_up || is_pointer_table;
        let address = Vec::from_iter(
            parts
                .filter(|part| looks_up && part.is_gpr() && part.full_register() != Register::RSP)
                .map(register),
        );
        let address_registers = address.iter().fold(0, |bits, part| bits | part.bit());
        let (programs, needs_flags) = compile(&draft.ops);
        let updates = accesses().any(|used| reads(used.access()) && writes(used.access()));
        let repeated = if let Some(Bulk::Repeat(field)) = draft.bulk {
            field.bit()
        } else {
            0
        };
        let touches = programs[0].touches | address_registers | repeated;
        let bulk = draft.bulk;
        let load = if updates { 0 } else { draft.loaded().lanes() };
        let store = draft.stored().lanes();
        Self {
            touches,
            load,
            store,
            updates,
            needs_flags,
            programs,
            address,
            address_registers,
            bulk,
        }
    }
}

/// Returns [`Rule::programs`] and [`Rule::needs_flags`].
fn compile(ops: &[Op]) -> ([Program; 2], Option<bool>) {
    let mut whole = Program::default();
    let mut quiet = Program::default();
    let flags = FLAGS.row();
    ops.iter().for_each(|&op| whole.add(op));
    let mut replaced = 0;
    let mut read = 0;
    for it in &whole.moves {
        read |= if it.from == flags { it.read } else { 0 };
        let replaces = matches!(it.kind, program::Kind::Compare | program::Kind::Fill);
        replaced |= if it.to == flags {
            !it.kept | if replaces { it.written } else { 0 }
        } else {
            0
        };
    }
    let only_sets_flags = |op: &Op| {
        let (Op::Compare(to, _)
        | Op::Merge(to, _)
        | Op::Fill(to, _)
        | Op::Spread(to, _)
        | Op::Clear(to)) = *op
        else {
            return false;
        };
        read == 0 && (to.row() == flags || to == FOLDED)
    };
    ops.iter()
        .filter(|op| !only_sets_flags(op))
        .for_each(|&op| quiet.add(op));
    (
        [whole, quiet],
        if read != 0 {
            Some(true)
        } else {
            (replaced == FLAGS.lanes()).then_some(false)
        },
    )
}

impl RuleBuilder<'_> {
    fn emit(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Gives one slot all the labels of these fields.
    fn gather(&mut self, slot: Field, fields: impl IntoIterator<Item = Field>) {
        let mut fields = fields.into_iter();
        self.emit(Op::Fill(slot, fields.next().unwrap_or(CONSTANT)));
        fields.for_each(|field| self.emit(Op::Spread(slot, field)));
    }

    fn loaded(&self) -> Field {
        LOADED.low(self.load)
    }

    fn stored(&self) -> Field {
        STORED.low(self.store)
    }

    fn source(&self, operand: u32) -> Field {
        match self.insn.op_kind(operand) {
            OpKind::Register => register(self.insn.op_register(operand)),
            _ if self.insn.try_immediate(operand).is_ok() => CONSTANT,
            _ => self.loaded(),
        }
    }

    fn target(&self, operand: u32) -> Field {
        match self.insn.op_kind(operand) {
            OpKind::Register => register(self.insn.op_register(operand)),
            _ => self.stored(),
        }
    }

    /// The first operand, to be changed where it is.
    fn update(&mut self) -> Field {
        self.assign(self.target(0), self.source(0));
        self.target(0)
    }

    fn same_operands(&self) -> bool {
        self.insn.op1_kind() == OpKind::Register
            && self.insn.op0_register() == self.insn.op1_register()
    }

    /// What a write of 32 bits to a general register also clears, with it.
    fn whole(to: Field) -> Field {
        if to.len == 4 && to.start < GENERAL.len {
            to.part(0, 8)
        } else {
            to
        }
    }

    /// Bytes that `from` lacks become constants.
    fn assign(&mut self, to: Field, from: Field) {
        let size = to.size().min(from.size());
        self.emit(Op::Copy(to.low(size), from.low(size)));
        self.emit(Op::Clear(Self::whole(to).above(size)));
    }

    /// The same, for bytes that each come from anywhere.
    fn route(&mut self, to: Field, mut row: Vec<Lane>) {
        row.truncate(to.size());
        let spare = SPARE.low(row.len());
        self.emit(Op::Clear(spare));
        for depth in 0..row.iter().map(Vec::len).max().unwrap_or(0) {
            let moves = Vec::from_iter(
                row.iter()
                    .enumerate()
                    .filter_map(|(to, lane)| Some((to, *lane.get(depth)?))),
            );
            for run in
                moves.chunk_by(|last, next| *next == (last.0 + 1, last.1 + 1) && next.1 % 16 != 0)
            {
                let to = spare.part(run[0].0, run.len());
                let from = Field {
                    start: run[0].1,
                    len: run.len() as u16,
                };
                self.emit(if depth == 0 {
                    Op::Copy(to, from)
                } else {
                    Op::Merge(to, from)
                });
            }
        }
        self.assign(to, spare);
    }

    /// The slots of the flags, each with the flags that decide whether it is replaced. AF goes
    /// along with the second.
    const FLAG_SLOTS: [(Field, u32); 3] = [
        (FLAGS.element(1, 0), Flag::CF),
        (
            FLAGS.element(1, 1),
            Flag::OF | Flag::SF | Flag::ZF | Flag::PF,
        ),
        (CONDITIONS, Flag::C0 | Flag::C1 | Flag::C2 | Flag::C3),
    ];

    fn flags_read(&self) -> impl Iterator<Item = Field> + use<> {
        let read = self.insn.rflags_read();
        let read = read | if read & Flag::AF != 0 { Flag::ZF } else { 0 };
        Self::FLAG_SLOTS
            .into_iter()
            .filter(move |&(_, flags)| read & flags != 0)
            .map(|(slot, _)| slot)
    }

    /// Gives the flags that the instruction changes the labels of this field.
    fn judge(&mut self, from: Field) {
        let insn = self.insn;
        // With a count of zero they stay as they were. A rotation that comes full circle may still
        // change OF.
        let counted = insn.is_string_instruction()
            || self.is_shift() && insn.op_register(insn.op_count() - 1) == Register::CL;
        let replaced = if counted {
            0
        } else {
            insn.rflags_modified() & !insn.rflags_undefined()
        };
        let computed = insn.rflags_written()
            | insn.rflags_undefined()
            | if self.is_shift() { Flag::OF } else { 0 };
        let [(_, carry), (_, others), _] = Self::FLAG_SLOTS;
        if replaced & computed & carry != 0 && replaced & others == others {
            return self.emit(Op::Compare(FLAGS, from));
        }
        for (slot, flags) in Self::FLAG_SLOTS {
            match (replaced & flags == flags, computed & flags != 0) {
                (true, true) => self.emit(Op::Compare(slot, from)),
                (true, false) => self.emit(Op::Clear(slot)),
                (false, true) => {
                    self.emit(Op::Compare(FOLDED, from));
                    self.emit(Op::Merge(slot, FOLDED));
                }
                (false, false) => {}
            }
        }
    }
}

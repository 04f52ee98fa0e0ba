//! The one table of what each instruction does to each byte. It serves both directions.
//!
//! A rule is a list of [`Op`]s. Those for moves, shuffles and plain arithmetic go byte by byte. In
//! any other instruction, all that is written comes from all that is read.
//!
//! Going forwards, a rule is made once for all runs of an instruction and sees no values, so it
//! errs only by labelling too much. Going backwards, it is made for one step and is given that
//! step's [`Values`]. It then leaves out what had no say, such as the operand that a CMOV did not
//! take.

mod avx;
mod builder;
mod control;
mod general;
mod integer;
pub mod lane;
pub mod op;
pub mod program;
mod saved_state;
mod values;
mod vector;

pub use builder::RuleBuilder;
use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, Register};
use op::*;
use program::Program;
use reprise_replayer::hooks::trail::Encoding;
pub use values::Values;

use crate::row::AccessLanes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Lookups {
    /// Never pass an address's labels to the data
    Off,
    /// Pass them to loads of up to 4 bytes, which covers table lookups as in base64 or a CRC
    Tables,
    /// Pass them to every load and store, which quickly labels unrelated data
    All,
}

/// How far labels go beyond the bytes that are copied or computed from them.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Reach {
    /// Whether data that is accessed through a labelled address gets that address's labels
    #[arg(long, default_value = "tables")]
    pub lookups: Lookups,
    /// Also follow labels through comparisons and CPU flags, for example into a string's length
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
    pub lanes: AccessLanes,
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
    pub load: AccessLanes,
    pub store: AccessLanes,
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
    /// It ends with an interrupt's frame, which has what [`SUM`] does where the flags are. Given
    /// values, the rule puts the rest of the frame at the start of [`STORED`].
    Frame,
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
        _ if register.is_vector_register() => VECTORS.element(VECTOR, number % 16).low(size),
        _ if register.is_mm() || register.is_st() => FLOATS.part(16 * number, size),
        _ => CONSTANT.low(0),
    }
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
        let mut draft = RuleBuilder::describe(code, factory, None);
        let insn = draft.insn;
        let load = draft.load;
        let info = draft.info;
        let accesses = || info.used_memory().iter();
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
                .filter(|part| part.is_gpr() || part.is_vector_register())
                .filter(|part| looks_up && part.full_register() != Register::RSP)
                .flat_map(|part| register(part).rows()),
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
        let load = if updates {
            0
        } else {
            draft.loaded().access_lanes()
        };
        let store = draft.stored().access_lanes();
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

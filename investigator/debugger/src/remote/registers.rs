//! The registers that a client sees. One list gives both their description and their values.

use gdbstub::arch::{Arch, Registers};
use reprise_pc::cpu::Fpu;
use reprise_pc::cpu::bits::{gpr, seg};

use crate::Subject;
use crate::session::ThreadRegisters;
use crate::subject::register_name;

const CORE: &str = "org.gnu.gdb.i386.core";
const SSE: &str = "org.gnu.gdb.i386.sse";
const AVX: &str = "org.gnu.gdb.i386.avx";

const FLAGS: [(&str, u8); 12] = [
    ("CF", 0),
    ("PF", 2),
    ("AF", 4),
    ("ZF", 6),
    ("SF", 7),
    ("TF", 8),
    ("IF", 9),
    ("DF", 10),
    ("OF", 11),
    ("NT", 14),
    ("RF", 16),
    ("AC", 18),
];
const VECTORS: [(&str, &str, u8); 6] = [
    ("v4_float", "ieee_single", 4),
    ("v2_double", "ieee_double", 2),
    ("v16_int8", "int8", 16),
    ("v8_int16", "int16", 8),
    ("v4_int32", "int32", 4),
    ("v2_int64", "int64", 2),
];

/// The architecture, for both 32-bit and 64-bit code. Each client gets its own description.
pub(super) enum X86 {}

impl Arch for X86 {
    type Usize = u64;
    type Registers = Values;
    type BreakpointKind = usize;
    type RegId = ();
}

/// The registers' bytes, in the description's order. A byte is `None` if it is not known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Values {
    pc: u64,
    bytes: Vec<Option<u8>>,
}

impl Registers for Values {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.pc
    }

    fn gdb_serialize(&self, write: impl FnMut(Option<u8>)) {
        self.bytes.iter().copied().for_each(write);
    }

    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Err(())
    }
}

struct Register {
    /// The group that GDB expects it in.
    feature: &'static str,
    name: String,
    kind: &'static str,
    size: u8,
    value: Option<u128>,
}

/// All of one thread's registers, with their types and values.
pub(super) struct RegisterFile {
    word_size: u8,
    is_machine: bool,
    pc: u64,
    list: Vec<Register>,
}

/// Expands FXSAVE's tags to the x87's own tag word, which has two bits for each physical register:
/// valid, zero, special or empty.
fn tag_word(fpu: &Fpu) -> u16 {
    let tag = |number: u16| {
        let value = fpu.st[usize::from(number.wrapping_sub(fpu.status >> 11) % 8)];
        match ((value >> 64) as u16 & 0x7fff, value as u64) {
            _ if fpu.tags >> number & 1 == 0 => 3,
            (0, 0) => 1,
            (1..0x7fff, 0x8000_0000_0000_0000..) => 0,
            _ => 2,
        }
    };
    (0..8).map(|number| tag(number) << (2 * number)).sum()
}

impl RegisterFile {
    /// `replay` has the values of our own registers `icount` and `view`: the session's position,
    /// and its `subject_number`.
    pub fn new(
        subject: &Subject,
        &ThreadRegisters { cpu, is_running }: &ThreadRegisters,
        replay: [u64; 2],
    ) -> Self {
        let word_size = subject.word_size();
        let is_machine = *subject == Subject::Machine;
        let fpu = cpu.fpu;
        let mut list = Vec::new();
        let mut add = |feature, name: &str, kind, size, value| {
            list.push(Register {
                feature,
                name: name.into(),
                kind,
                size,
                value,
            })
        };
        let known = |value: u64| Some(value.into());
        let if_running = |value: u64| is_running.then_some(value.into());
        let sized_name = |name| register_name(name, word_size);
        let (integer, count) = if word_size == 8 {
            ("int64", 16)
        } else {
            ("int32", 8)
        };

        // GDB has the first eight in another order in 64-bit code.
        let order = if word_size == 8 {
            [0, 3, 1, 2, 6, 7, 5, 4]
        } else {
            [0, 1, 2, 3, 4, 5, 6, 7]
        };
        for number in order.into_iter().chain(8..count) {
            let kind = if matches!(number, gpr::RSP | gpr::RBP) {
                "data_ptr"
            } else {
                integer
            };
            add(
                CORE,
                &sized_name(gpr::NAMES[number]),
                kind,
                word_size,
                known(cpu.gpr[number]),
            );
        }
        add(
            CORE,
            &sized_name("rip"),
            "code_ptr",
            word_size,
            known(cpu.rip),
        );
        add(CORE, "eflags", "i386_eflags", 4, known(cpu.rflags));
        for (name, index) in [
            ("cs", seg::CS),
            ("ss", seg::SS),
            ("ds", seg::DS),
            ("es", seg::ES),
            ("fs", seg::FS),
            ("gs", seg::GS),
        ] {
            add(
                CORE,
                name,
                "int32",
                4,
                if_running(cpu.segments[index].selector.into()),
            );
        }
        for (number, value) in fpu.st.into_iter().enumerate() {
            add(
                CORE,
                &format!("st{number}"),
                "i387_ext",
                10,
                is_running.then_some(value),
            );
        }
        let control = [
            ("fctrl", fpu.control),
            ("fstat", fpu.status),
            ("ftag", tag_word(&fpu)),
        ]
        .map(|(name, value)| (name, value.into()));
        let pointers = [
            ("fiseg", fpu.last_instruction >> 32),
            ("fioff", fpu.last_instruction),
            ("foseg", fpu.last_operand >> 32),
            ("fooff", fpu.last_operand),
            ("fop", fpu.last_opcode.into()),
        ];
        control
            .into_iter()
            .chain(pointers)
            .for_each(|(name, value)| add(CORE, name, "int", 4, if_running(value)));
        for number in 0..count {
            add(
                SSE,
                &format!("xmm{number}"),
                "vec128",
                16,
                is_running.then_some(fpu.xmm[number]),
            );
        }
        add(SSE, "mxcsr", "int", 4, if_running(fpu.mxcsr.into()));
        // GDB joins these to the XMM registers, and shows `ymm0` and so on.
        for number in (0..count).filter(|_| cpu.has_avx()) {
            let upper = is_running.then_some(fpu.upper[number]);
            add(AVX, &format!("ymm{number}h"), "uint128", 16, upper);
        }
        // GDB 13 aborts if a 32-bit Linux program has these.
        for (name, index) in [("fs_base", seg::FS), ("gs_base", seg::GS)]
            .into_iter()
            .filter(|_| word_size == 8)
        {
            add(
                "org.gnu.gdb.i386.segments",
                name,
                integer,
                word_size,
                if_running(cpu.segments[index].base),
            );
        }
        if is_machine {
            let control = [
                ("cr0", cpu.cr0),
                ("cr2", cpu.cr2),
                ("cr3", cpu.cr3),
                ("cr4", cpu.cr4),
                ("cr8", cpu.cr8),
                ("efer", cpu.efer),
            ];
            let bases = [
                ("k_gs_base", cpu.kernel_gs_base),
                ("gdt_base", cpu.gdt.base),
                ("idt_base", cpu.idt.base),
                ("lstar", cpu.lstar),
            ];
            control
                .into_iter()
                .chain(bases)
                .for_each(|(name, value)| add("reprise.system", name, "uint64", 8, known(value)));
        } else {
            // Without this register, GDB handles no shared libraries or signal frames. Its value
            // says that no system call is in progress.
            add(
                "org.gnu.gdb.i386.linux",
                &format!("orig_{}", sized_name("rax")),
                integer,
                word_size,
                known(u64::MAX),
            );
        }
        ["icount", "view"]
            .into_iter()
            .zip(replay)
            .for_each(|(name, value)| add("reprise.replay", name, "uint64", 8, known(value)));
        Self {
            word_size,
            is_machine,
            pc: cpu.rip,
            list,
        }
    }

    pub fn values(&self) -> Values {
        let bytes = |&Register { size, value, .. }| {
            (0..size).map(move |byte| Some((value? >> (8 * byte)) as u8))
        };
        Values {
            pc: self.pc,
            bytes: self.list.iter().flat_map(bytes).collect(),
        }
    }

    /// Describes the registers as a `target.xml`.
    pub fn description(&self) -> String {
        let feature = |registers: &[Register]| {
            let describe = |register: &Register| {
                let Register {
                    name, kind, size, ..
                } = register;
                format!(
                    r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#,
                    8 * u32::from(*size)
                )
            };
            let name = registers[0].feature;
            let registers = String::from_iter(registers.iter().map(describe));
            format!(
                r#"<feature name="{name}">{}{registers}</feature>"#,
                types(name)
            )
        };
        let features: String = self
            .list
            .chunk_by(|one, other| one.feature == other.feature)
            .map(feature)
            .collect();
        let architecture = if self.word_size == 8 {
            "i386:x86-64"
        } else {
            "i386"
        };
        let system = if self.is_machine { "none" } else { "GNU/Linux" };
        format!(
            concat!(
                r#"<?xml version="1.0"?><target version="1.0">"#,
                "<architecture>{}</architecture><osabi>{}</osabi>{}</target>"
            ),
            architecture, system, features
        )
    }
}

/// The XML that defines the types which a feature's registers use.
fn types(feature: &str) -> String {
    match feature {
        CORE => {
            let fields = FLAGS
                .map(|(name, bit)| format!(r#"<field name="{name}" start="{bit}" end="{bit}"/>"#));
            format!(
                r#"<flags id="i386_eflags" size="4">{}</flags>"#,
                fields.concat()
            )
        }
        SSE => {
            let vectors = VECTORS.map(|(name, kind, count)| {
                format!(r#"<vector id="{name}" type="{kind}" count="{count}"/>"#)
            });
            let fields =
                VECTORS.map(|(name, ..)| format!(r#"<field name="{name}" type="{name}"/>"#));
            format!(
                r#"{}<union id="vec128">{}<field name="uint128" type="uint128"/></union>"#,
                vectors.concat(),
                fields.concat()
            )
        }
        _ => String::new(),
    }
}

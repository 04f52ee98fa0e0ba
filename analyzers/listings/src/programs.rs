//! The `programs` pass: each program and library that was mapped executable in a process that ran.
//!
//! It reads their symbols, those of the kernel's modules, and the page tables of every process. A
//! pack keeps what this pass reads, and so other passes find those there. It judges nothing.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use reprise_pass::structures::{Module, Structure, VmArea};
use reprise_pass::{
    Event, Fault, Finding, Findings, Guest, Linux, Memory, Pass, PassInfo, Program, Severity,
    Subscriptions, VirtAddr, finding_kinds,
};
use schemars::JsonSchema;
use serde::Serialize;

pub const PASS: PassInfo = PassInfo {
    name: "programs",
    about: "Lists the programs and libraries that ran, with their build IDs",
    vets: false,
    options: |none| none,
    new: |linux, _| Box::new(Programs::new(linux)),
};

/// The kernel calls this with each mapping that it makes, or whose permissions it changes.
const MAPPED: &str = "perf_event_mmap";

finding_kinds!("programs":
    "program" => ProgramFile,
    "unreadable" => UnreadableProgram,
);

#[derive(Serialize, JsonSchema)]
struct ProgramFile {
    /// As the process that mapped it sees it.
    path: String,
    /// In hexadecimal, if it has one.
    build_id: Option<String>,
    /// How many of its addresses have a name.
    symbols: usize,
}

#[derive(Serialize, JsonSchema)]
struct UnreadableProgram {
    /// The file whose symbols cannot be read, if the finding is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

struct Programs {
    mapped: Option<VirtAddr>,
    /// The address spaces that were looked through. Only their new mappings need a look.
    searched: Seen,
    files: Seen,
    reported: Seen,
}

impl Pass for Programs {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        let addresses = self.mapped.into_iter().collect();
        Subscriptions {
            returns_to_user: true,
            addresses,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = guest.memory() else { return };
        let symbols = memory
            .modules()
            .and_then(|modules| modules.into_iter().try_for_each(Module::read_symbols));
        let faults = [
            memory.page_tables().err(),
            symbols.err(),
            self.mapped.ok_or(Fault::Unknown(MAPPED)).err(),
        ];
        faults
            .into_iter()
            .flatten()
            .for_each(|fault| self.report(Err(fault), guest, findings));
        self.searched = Seen::default();
        self.observe(&Event::ReturnToUser, guest, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = &guest.memory() else {
            return;
        };
        let mappings = match event {
            Event::Address(_) => Ok(vec![VmArea::at(memory, VirtAddr(guest.argument(0)))]),
            _ => self.unsearched(memory),
        };
        let mappings = match mappings {
            Ok(mappings) => mappings,
            Err(fault) => return self.report(Err(fault), guest, findings),
        };
        for mapping in mappings {
            if let Some(path) = self.path_if_new(memory, mapping).transpose() {
                self.report(
                    path.map(|path| describe(path, memory.program(mapping), guest.at)),
                    guest,
                    findings,
                );
            }
        }
    }
}

impl Programs {
    fn new(linux: Option<&Linux>) -> Self {
        let mapped = linux.and_then(|linux| linux.symbol(MAPPED));
        Self {
            mapped,
            searched: Seen::default(),
            files: Seen::default(),
            reported: Seen::default(),
        }
    }

    fn unsearched<'a>(&mut self, memory: &'a Memory) -> Result<Vec<VmArea<'a>>, Fault> {
        match memory.current()?.mm()? {
            Some(mm) if self.searched.insert(mm.id()?) => mm.mappings(),
            _ => Ok(Vec::new()),
        }
    }

    fn path_if_new(&mut self, memory: &Memory, mapping: VmArea) -> Result<Option<String>, Fault> {
        match mapping.file()? {
            _ if !mapping.permissions()?.execute => Ok(None),
            Some(file) if self.files.insert((file.inode()?.version()?, file.name()?)) => {
                memory.current()?.path_of(file).map(Some)
            }
            None if mapping.is_vdso()? => Ok(Some(VmArea::VDSO.into())),
            _ => Ok(None),
        }
    }

    fn report(&mut self, found: Result<Finding, Fault>, guest: &Guest, findings: &mut Findings) {
        let finding = found.unwrap_or_else(|fault| {
            Finding::unreadable(guest.at, "some programs may be missed", fault)
        });
        if self.reported.insert(&finding.message) {
            findings.report(finding.of(guest.task().as_ref()));
        }
    }
}

fn describe(path: String, program: Result<Rc<Program>, Fault>, at: u64) -> Finding {
    let (id, symbols) = match program {
        Ok(program) => (
            program.build_id.as_deref().map(hex::encode),
            program.symbol_count(),
        ),
        Err(Fault::NotElf) => (None, 0),
        Err(fault) => {
            return Finding::unreadable(
                at,
                &format!("the symbols of {path} cannot be read"),
                fault,
            )
            .with_details(UnreadableProgram { path: Some(path) });
        }
    };
    let message = format!(
        "{path} (build ID: {}, symbols: {symbols})",
        id.as_deref().unwrap_or("none")
    );
    let finding = Finding::new("program", Severity::Info, at, message);
    finding.with_details(ProgramFile {
        path,
        build_id: id,
        symbols,
    })
}

/// A set that starts afresh when it grows large, so that memory stays flat.
#[derive(Default)]
struct Seen(HashSet<u64>);

impl Seen {
    const VALUES_CACHED: usize = 1 << 16;

    fn insert(&mut self, value: impl Hash) -> bool {
        if self.0.len() == Self::VALUES_CACHED {
            self.0.clear();
        }
        self.0.insert(self.0.hasher().hash_one(value))
    }
}

//! The `coverage` pass: the blocks of user code that ran, as drcov files.
//!
//! It sees only the first run of each instruction, so hot code stays translated. It judges nothing.

mod drcov;
mod space;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use clap::Args;
use drcov::Log;
use reprise_pass::structures::{Mm, Structure};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Folder, Guest, Memory, Pass, PassInfo, Past,
    ProcessFilter, Rings, SeekError, Selection, Severity, Subscriptions, Task, VirtAddr, WithFile,
    finding_kinds,
};
use schemars::JsonSchema;
use serde::Serialize;
use space::Space;

pub const PASS: PassInfo = PassInfo {
    name: "coverage",
    about: "Writes the code that each process ran as a drcov file",
    vets: false,
    options: Options::augment_args,
    new: |linux, options| {
        let options: Options = options.get();
        Box::new(Coverage {
            selection: Selection::new(options.processes.clone()),
            options,
            freed: linux.and_then(|linux| linux.symbol(FREED)),
            spaces: BTreeMap::new(),
            logs: BTreeMap::new(),
            new_instructions: 0,
            causes: Causes::default(),
        })
    },
};

/// The kernel calls this with each address space that it is done with.
const FREED: &str = "exit_mmap";
/// After this many new instructions, all the logs are written and begun again.
const FLUSH_INTERVAL: usize = 1 << 24;
const LOSS: &str = "some code is left out";

finding_kinds!("coverage":
    "coverage" => WithFile<CoverageFile>,
);

#[derive(Serialize, JsonSchema)]
struct CoverageFile<'a> {
    /// The program's path.
    program: String,
    /// How many blocks ran, in all its modules.
    blocks: usize,
    /// The program, its libraries and its other code.
    modules: Vec<ModuleCoverage<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ModuleCoverage<'a> {
    /// A file's path, `[vdso]` or `[anonymous ADDRESS]`.
    path: &'a str,
    /// How many of its blocks ran.
    blocks: usize,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("folder").arg("output").required(true))]
struct Options {
    #[command(flatten)]
    processes: ProcessFilter,
    #[command(flatten)]
    folder: Folder,
    /// Write one file for each program, instead of one for each process
    #[arg(long)]
    by_program: bool,
}

/// A program's path, and the ID of an address space unless `--by-program` joins them.
type LogKey = (String, Option<u64>);

struct Coverage {
    options: Options,
    selection: Selection,
    freed: Option<VirtAddr>,
    /// By ID, and by whether it is the part where a DECREE program runs beneath its loader.
    spaces: BTreeMap<(u64, bool), (LogKey, Space)>,
    /// With the task that began each.
    logs: BTreeMap<LogKey, (Task, Log)>,
    new_instructions: usize,
    causes: Causes,
}

impl Pass for Coverage {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        if self.options.folder.output.is_none() {
            return Subscriptions::default();
        }
        let addresses = self.freed.into_iter().collect();
        Subscriptions {
            first_runs: Rings::USER,
            addresses,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Some(memory) = &guest.memory() else {
            return;
        };
        let logged = match *event {
            Event::FirstRun {
                address, length, ..
            } => self.log((address, length), memory, guest),
            _ => self
                .free(Mm::at(memory, VirtAddr(guest.argument(0))), guest, findings)
                .map(|()| true),
        };
        match logged {
            Ok(true) if self.new_instructions >= FLUSH_INTERVAL => self.flush(guest, findings),
            Ok(true) => {}
            Ok(false) => {
                let why = "a drcov file holds 65,536 modules of up to 4 GiB";
                self.causes.report(
                    Finding::unreadable(guest.at, LOSS, why).of(guest.task().as_ref()),
                    findings,
                );
            }
            Err(fault) => self.causes.unreadable(LOSS, fault, guest, findings),
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.flush(guest, findings);
        self.selection.finish(guest);
        self.causes.finish(guest.at, findings);
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        self.selection.conclude(past, findings);
        Ok(())
    }
}

impl Coverage {
    fn flush(&mut self, guest: &Guest, findings: &mut Findings) {
        self.spaces.clear();
        self.new_instructions = 0;
        for (key, (task, log)) in std::mem::take(&mut self.logs) {
            findings.report(describe(key, &task, &log, guest.at));
        }
    }

    /// Logs an instruction, and says whether the format had room for it.
    fn log(
        &mut self,
        instruction: (VirtAddr, u8),
        memory: &Memory,
        guest: &Guest,
    ) -> Result<bool, Fault> {
        let current = memory.current()?;
        let task = current.describe()?;
        let Some(mm) = current.mm()?.filter(|_| self.selection.admits(Some(&task))) else {
            return Ok(true);
        };
        let Some(mapping) = mm.mapping_at(instruction.0)? else {
            return Ok(true);
        };
        let id = mm.id()?;
        let decree = guest.cpu.bitness() == 32 && current.is_hosted()?;
        let (key, space) = match self.spaces.entry((id, decree)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let file = if decree {
                    mapping.file()?
                } else {
                    mm.program()?
                };
                let program = file
                    .map(|file| current.path_of(file))
                    .transpose()?
                    .unwrap_or_default();
                let space = Some(id).filter(|_| !self.options.by_program);
                new.insert(((program, space), Space::default()))
            }
        };
        self.new_instructions += 1;
        let (_, log) = self
            .logs
            .entry(key.clone())
            .or_insert_with(|| (task, Log::default()));
        space.add(log, current, mapping, instruction, guest)
    }

    fn free(&mut self, mm: Mm, guest: &Guest, findings: &mut Findings) -> Result<(), Fault> {
        for decree in [false, true] {
            if let Some((key @ (_, Some(_)), _)) = self.spaces.remove(&(mm.id()?, decree))
                && let Some((task, log)) = self.logs.remove(&key)
            {
                findings.report(describe(key, &task, &log, guest.at));
            }
        }
        Ok(())
    }
}

fn describe((program, space): LogKey, task: &Task, log: &Log, at: u64) -> Finding {
    let name = match space {
        Some(_) => format!("{}-{}.drcov", task.comm, task.pid),
        None => format!("{}.drcov", program.rsplit('/').next().unwrap_or_default()),
    };
    let modules = log
        .modules()
        .map(|(path, blocks)| ModuleCoverage { path, blocks })
        .collect();
    Finding::new(
        "coverage",
        Severity::Info,
        at,
        format!("{program} ran {} blocks", log.blocks()),
    )
    .of(space.and(Some(task)))
    .with_details(CoverageFile {
        program,
        blocks: log.blocks(),
        modules,
    })
    .attach(name, log.to_bytes())
}

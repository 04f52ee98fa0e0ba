//! The pass behind `export files`: the files that a run wrote, and the code that it wrote and then
//! ran.
//!
//! Both go out attached to findings. It writes nothing itself, and judges nothing.

mod budget;
mod code;
mod name;
mod versions;
mod vfs;

use std::collections::{BTreeMap, HashSet};

use code::Code;
use reprise_pass::structures::{Mm, Structure};
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Guest, Linux, Memory, Pass, PassInfo, Rings,
    Subscriptions, VirtAddr,
};
use versions::Versions;

pub const PASS: PassInfo = PassInfo {
    name: "files",
    about: "Recovers the files that a run wrote, and the code that it wrote and then ran",
    vets: false,
    options: |none| none,
    new: |linux, options| Box::new(Files::new(linux, options.is_packing())),
};

/// The kernel calls this with each address space that it is done with.
const FREED: &str = "exit_mmap";

type Result<T> = std::result::Result<T, Fault>;

/// The machine at one event, and a list for the findings that the event gives.
struct Context<'a> {
    guest: &'a Guest<'a>,
    memory: &'a Memory<'a>,
    found: Vec<Finding>,
    /// A pack needs the structures that lead to each file. It already has the bytes that were written.
    is_packing: bool,
}

#[derive(Default)]
struct Files {
    handlers: BTreeMap<VirtAddr, vfs::Handler>,
    freed: Option<VirtAddr>,
    missing: Vec<&'static str>,
    versions: Versions,
    code: Code,
    /// The address spaces that have run.
    spaces: HashSet<u64>,
    causes: Causes,
    is_packing: bool,
}

impl Pass for Files {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        let addresses = self.handlers.keys().copied().chain(self.freed).collect();
        Subscriptions {
            addresses,
            first_runs: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        for name in std::mem::take(&mut self.missing) {
            self.attempt(guest, findings, |_, _| Err(Fault::Unknown(name)));
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.attempt(guest, findings, |files, context| match *event {
            Event::FirstRun {
                address, length, ..
            } => files.run(address, length, context),
            Event::Address(address) if Some(address) == files.freed => {
                let space = Mm::at(context.memory, VirtAddr(guest.argument(0))).id()?;
                files.spaces.remove(&space);
                files.code.forget(space);
                Ok(())
            }
            Event::Address(address) => {
                let arguments = [0, 1, 2].map(|index| VirtAddr(guest.argument(index)));
                files.handlers[&address](&mut files.versions, arguments, context)
            }
            _ => Ok(()),
        });
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        for inode in self.versions.inodes() {
            self.attempt(guest, findings, |files, context| {
                files.versions.close(inode, context)
            });
        }
        self.spaces.clear();
        self.causes.finish(guest.at, findings);
    }
}

impl Files {
    fn new(linux: Option<&Linux>, is_packing: bool) -> Self {
        let mut missing = Vec::new();
        let mut find = |name| {
            let address = linux?.symbol(name);
            missing.extend(address.is_none().then_some(name));
            address
        };
        let handlers = vfs::HANDLERS
            .iter()
            .filter_map(|&(name, handler)| Some((find(name)?, handler)))
            .collect();
        Self {
            handlers,
            freed: find(FREED),
            missing,
            is_packing,
            ..Self::default()
        }
    }

    fn run(&mut self, address: VirtAddr, length: u8, context: &mut Context) -> Result<()> {
        let Some(mm) = context.memory.current()?.mm()? else {
            return Ok(());
        };
        // Its mappings may be older than the trace.
        if self.spaces.insert(mm.id()?) {
            mm.mappings()?
                .into_iter()
                .try_for_each(|mapping| self.versions.map(mapping, context))?;
        }
        let Some(mapping) = mm.mapping_at(address)? else {
            return Ok(());
        };
        let original = match mapping.file()? {
            Some(file) => {
                let inode = file.inode()?;
                let written = self.versions.execute(inode) || !inode.is_regular()?;
                match mapping.permissions()?.shared {
                    // It always agrees with its file, so that is no guide to what is new.
                    true if written => None,
                    false if mapping.has_own_pages()? => Some(inode),
                    _ => return Ok(()),
                }
            }
            None if mapping.is_vdso()? => return Ok(()),
            None => None,
        };
        self.code.run(
            code::CodeMapping {
                space: mm.id()?,
                mapping,
                original,
            },
            address,
            length,
            context,
        )
    }

    fn attempt(
        &mut self,
        guest: &Guest,
        findings: &mut Findings,
        work: impl FnOnce(&mut Self, &mut Context) -> Result<()>,
    ) {
        let Some(memory) = &guest.memory() else {
            return;
        };
        let mut context = Context {
            guest,
            memory,
            found: Vec::new(),
            is_packing: self.is_packing,
        };
        let outcome = work(self, &mut context);
        context
            .found
            .into_iter()
            .for_each(|finding| findings.report(finding));
        if let Err(fault) = outcome {
            let message = format!("some files or code are missed, because {fault}");
            let finding = Finding::unchecked("missed", guest.at, message).of(guest.task().as_ref());
            self.causes.report_fault(fault, finding, findings);
        }
    }
}

//! The `calls` pass: calls of functions with their arguments and results, as ltrace shows them.
//!
//! It stops only at the chosen functions and where they return to, so all else stays translated.

mod chrome;
mod prototypes;
mod sites;
mod thread;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use chrome::Chrome;
use clap::Args;
use glob::Pattern;
#[doc(hidden)]
pub use prototypes::conversions;
use reprise_pass::structures::{Inode, Structure, TaskStruct, Version};
use reprise_pass::syscalls;
use reprise_pass::{
    Causes, Event, Fault, Finding, Findings, Folder, Guest, Life, Memory, Pass, PassInfo, Past,
    ProcessFilter, SeekError, Selection, Subscriptions, Task, VirtAddr, finding_kinds, limit,
};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;
use sites::Site;
use thread::{Output, Thread};

pub const PASS: PassInfo = PassInfo {
    name: "calls",
    about: "Lists library calls, or calls to chosen functions, with their arguments and results",
    vets: false,
    options: Options::augment_args,
    new: |_, options| {
        let is_idle = options.is_packing();
        let options: Options = options.get();
        Box::new(Calls {
            is_idle,
            selection: Selection::new(options.processes.clone()),
            files: FxHashMap::default(),
            bytes_read: 0,
            matched: BTreeSet::new(),
            processes: FxHashMap::default(),
            threads: BTreeMap::new(),
            chrome: options.folder.output.as_ref().map(|_| Chrome::default()),
            causes: Causes::default(),
            options,
        })
    },
};

limit!(
    static FILE_SIZE = "program-size",
    1 << 30,
    "bytes of one program or library",
    "`calls` leaves out its functions",
);
limit!(
    static TOTAL_SIZE = "program-bytes",
    16 << 30,
    "bytes of programs and libraries in one trace",
    "`calls` leaves out the functions of further files",
);
limit!(
    static SITES = "call-sites",
    1 << 18,
    "chosen functions and imports in one process",
    "`calls` leaves out the rest",
);
limit!(
    static RETURNS = "return-sites",
    1 << 18,
    "return addresses in one process",
    "`calls` does not see returns to further addresses",
);

finding_kinds!("calls":
    "unknown-symbol" => UnknownSymbol,
);

#[derive(Serialize, JsonSchema)]
struct UnknownSymbol<'a> {
    /// The pattern of `--function` that matches nothing.
    name: &'a str,
}

/// After these, a process may have other code or another name.
const REMAPPING_CALLS: [&str; 7] = [
    "mmap", "mmap2", "mprotect", "munmap", "mremap", "prctl", "seccomp",
];

#[derive(Args)]
struct Options {
    #[command(flatten)]
    processes: ProcessFilter,
    /// List calls to these functions from any caller; * and ? are wildcards [default: the
    /// program's calls to libraries]
    #[arg(
        long,
        visible_alias = "symbol",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    function: Vec<Pattern>,
    #[command(flatten)]
    folder: Folder,
}

/// The addresses at which a process is stopped: where calls begin, and where they return to.
#[derive(Clone, Default)]
struct Process {
    sites: Rc<FxHashMap<VirtAddr, Site>>,
    returns: BTreeSet<VirtAddr>,
}

struct Calls {
    options: Options,
    /// The pass does nothing while a trace is packed. It reads whole programs, which would swell
    /// every pack.
    is_idle: bool,
    selection: Selection,
    /// The sites in each file that has been read, by their offsets.
    files: FxHashMap<Version, Rc<[(u64, Site)]>>,
    bytes_read: u64,
    /// The indexes of the `--function` patterns that have matched. Without that option, it holds 0
    /// once a program has imports.
    matched: BTreeSet<usize>,
    processes: FxHashMap<u32, Process>,
    threads: BTreeMap<u32, Thread>,
    chrome: Option<Chrome>,
    causes: Causes,
}

impl Pass for Calls {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        let addresses = self
            .processes
            .values()
            .flat_map(|it| it.sites.keys().chain(&it.returns))
            .copied()
            .collect();
        Subscriptions {
            system_calls: !self.is_idle,
            lives: !self.is_idle,
            addresses,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        if let Some(memory) = &guest.memory().filter(|_| !self.is_idle) {
            let found = memory.processes().and_then(|all| {
                all.into_iter()
                    .try_for_each(|it| self.find_sites(it, findings))
            });
            self.warn(found, guest, findings);
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let followed = guest.memory().map_or(Ok(()), |memory| {
            self.follow(event, &memory, guest, findings)
        });
        self.warn(followed, guest, findings);
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let mut output = Output {
            guest,
            findings,
            chrome: self.chrome.as_mut(),
        };
        std::mem::take(&mut self.threads)
            .values_mut()
            .for_each(|thread| thread.abandon(&mut output));
        self.processes.clear();
        self.selection.finish(guest);
        self.causes.finish(guest.at, findings);
        self.chrome
            .iter_mut()
            .filter_map(|chrome| chrome.take(guest.at))
            .for_each(|file| findings.report(file));
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        self.selection.conclude(past, findings);
        let is_due = past.is_last() && !self.is_idle && self.selection.has_matched();
        let at = *past.span().end();
        for (_, pattern) in self
            .options
            .function
            .iter()
            .enumerate()
            .filter(|(index, _)| is_due && !self.matched.contains(index))
        {
            let message = format!(
                "no function in the chosen processes matches `{pattern}`; a stripped program has \
                 names only for its imports"
            );
            findings.report(
                Finding::unchecked("unknown-symbol", at, message).with_details(UnknownSymbol {
                    name: pattern.as_str(),
                }),
            );
        }
        if is_due && self.options.function.is_empty() && self.matched.is_empty() {
            let message = "none of the chosen processes calls a shared library; for a static \
                program, give --function";
            findings.report(Finding::unchecked("out-of-scope", at, message.into()));
        }
        Ok(())
    }
}

impl Calls {
    fn warn(&mut self, outcome: Result<(), Fault>, guest: &Guest, findings: &mut Findings) {
        if let Err(fault) = outcome {
            self.causes
                .unreadable("some calls are left out", fault, guest, findings);
        }
    }

    fn follow(
        &mut self,
        event: &Event,
        memory: &Memory,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        let current = memory.current()?;
        match *event {
            Event::Address(address) if guest.cpu.cpl() == 3 => {
                self.reach(address, &current.describe()?, guest, findings)
            }
            Event::SystemCall(call)
                if syscalls::name(call).is_some_and(|name| REMAPPING_CALLS.contains(&name)) =>
            {
                self.find_sites(current, findings)?;
            }
            Event::Life(Err(fault)) => return Err(fault),
            Event::Life(Ok(&Life::Fork { child })) => {
                let parent = current.describe()?;
                let child = TaskStruct::at(memory, child).describe()?;
                if let Some(process) = self
                    .processes
                    .get(&parent.pid)
                    .filter(|_| child.pid != parent.pid)
                    .cloned()
                    && self.selection.admits(Some(&child))
                {
                    self.processes.insert(child.pid, process);
                    let thread = self
                        .threads
                        .get(&parent.tid)
                        .map(|thread| thread.fork(&child, guest.at));
                    self.threads.insert(child.tid, thread.unwrap_or_default());
                }
            }
            Event::Life(Ok(life @ (Life::Exec | Life::Exit { .. }))) => {
                let task = current.describe()?;
                let output = &mut Output {
                    guest,
                    findings,
                    chrome: self.chrome.as_mut(),
                };
                self.threads
                    .remove(&task.tid)
                    .iter_mut()
                    .for_each(|thread| thread.abandon(output));
                if !matches!(life, Life::Exit { last: false, .. })
                    && self.processes.remove(&task.pid).is_some()
                {
                    findings.resubscribe();
                }
                if *life == Life::Exec {
                    self.find_sites(current, findings)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn reach(&mut self, address: VirtAddr, task: &Task, guest: &Guest, findings: &mut Findings) {
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return;
        };
        let thread = self.threads.entry(task.tid).or_default();
        let output = &mut Output {
            guest,
            findings,
            chrome: self.chrome.as_mut(),
        };
        thread.reach(address, output);
        if let Some(site) = process.sites.get(&address) {
            let caller = thread.enter(site, task, output);
            if !process.returns.contains(&caller) && RETURNS.allows(process.returns.len() + 1) {
                process.returns.insert(caller);
                findings.resubscribe();
            }
        }
    }

    /// Finds the sites in all that a chosen process has mapped. A file that cannot be read does not
    /// hide the others.
    fn find_sites(&mut self, process: TaskStruct, findings: &mut Findings) -> Result<(), Fault> {
        let task = process.describe()?;
        let is_chosen =
            self.processes.contains_key(&task.pid) || self.selection.admits(Some(&task));
        let Some(mm) = process.mm()?.filter(|_| is_chosen) else {
            return Ok(());
        };
        let program = mm.program()?.map(|file| file.inode()).transpose()?;
        let mut sites = FxHashMap::default();
        let mut outcome = Ok(());
        for mapping in mm.mappings()? {
            let is_code = mapping.permissions()?.execute;
            let Some(file) = mapping.file()?.filter(|_| is_code) else {
                continue;
            };
            let inode = file.inode()?;
            let start = mapping.start()?;
            let offset = mapping.offset()?;
            if !self.options.function.is_empty()
                || program.is_some_and(|program| program.address == inode.address)
            {
                let size = mapping.end()?.0.wrapping_sub(start.0);
                let found = self
                    .sites_in(inode)
                    .inspect_err(|&fault| outcome = Err(fault))
                    .unwrap_or_default();
                let within = found
                    .iter()
                    .filter(|(in_file, _)| in_file.wrapping_sub(offset) < size);
                for (in_file, site) in within {
                    if !SITES.allows(sites.len() + 1) {
                        break;
                    }
                    sites.insert(start + in_file.wrapping_sub(offset), site.clone());
                }
            }
        }
        let known = &mut self.processes.entry(task.pid).or_default().sites;
        if known.len() != sites.len() || sites.keys().any(|address| !known.contains_key(address)) {
            findings.resubscribe();
        }
        *known = sites.into();
        outcome
    }

    fn sites_in(&mut self, inode: Inode) -> Result<Rc<[(u64, Site)]>, Fault> {
        let version = inode.version()?;
        if let Some(known) = self.files.get(&version) {
            return Ok(known.clone());
        }
        let size = inode.size()?;
        FILE_SIZE.check(size)?;
        TOTAL_SIZE.check(self.bytes_read.saturating_add(size))?;
        self.bytes_read += size;
        // A file that cannot be read is not tried again.
        self.files.insert(version, Rc::default());
        let mut file = vec![0; size as usize];
        inode.read(0, &mut file)?;
        let found: Rc<[_]> = sites::find(file, |name, is_imported| {
            let patterns = self
                .options
                .function
                .iter()
                .enumerate()
                .filter(|(_, pattern)| pattern.matches(name));
            // The program's whole life is one call of that.
            let is_usual =
                self.options.function.is_empty() && is_imported && name != "__libc_start_main";
            let indexes = Vec::from_iter(
                patterns
                    .map(|(index, _)| index)
                    .chain(is_usual.then_some(0)),
            );
            self.matched.extend(&indexes);
            !indexes.is_empty()
        })?
        .into();
        self.files.insert(version, found.clone());
        Ok(found)
    }
}

//! Reading mappings, files and symbols from outside, and the `programs` pass.

use std::collections::BTreeSet;
use std::process::Command;

use reprise_emulator::Backend;
use reprise_pass::structures::{Permissions, VmArea};
use reprise_pass::{
    Analyzer, Event, Fault, Finding, Findings, Guest, Kernels, Life, Linux, Memory, Options, Pass,
    PassInfo, Severity, Subscriptions, VirtAddr,
};
use reprise_pc::cpu::paging::Walk;
use reprise_pc::{PAGE_SIZE, PhysAddr, Ram};
use reprise_schema::Trace;
use reprise_store::Store;
use serde_json::Value;

use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::text;

/// Reports what a function says of the guest as each process exits.
struct AtExit(VirtAddr, fn(&Guest, &Memory) -> Vec<String>);

impl Pass for AtExit {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            addresses: [self.0].into(),
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, _: &Event, guest: &Guest, findings: &mut Findings) {
        // The leader of the command's session has the agent's memory, in which a device is mapped.
        if guest.task().unwrap().comm == "agent" {
            return;
        }
        for line in self.1(guest, &guest.memory().unwrap()) {
            findings.report(
                Finding::new("line", Severity::Info, guest.at, line).of(guest.task().as_ref()),
            );
        }
    }
}

fn at_exit(linux: Option<&Linux>, look: fn(&Guest, &Memory) -> Vec<String>) -> Box<dyn Pass> {
    Box::new(AtExit(linux.unwrap().symbol("do_exit").unwrap(), look))
}

/// What a pass reports of the process named `comm` in `run.trace`.
fn lines(
    user: &User,
    comm: &str,
    new: fn(Option<&Linux>, &Options) -> Box<dyn Pass>,
) -> Vec<String> {
    let store = Store::at(&user.home);
    let kernels = Kernels::default();
    let mut lines = Vec::new();
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let pass = PassInfo {
        name: "",
        about: "",
        vets: false,
        options: |none| none,
        new,
    };
    let mut keep = |_, finding: Finding| {
        lines.extend((finding.comm.unwrap_or_default() == comm).then_some(finding.message))
    };
    Analyzer::new(&store, &kernels, Backend::Jit)
        .analyze(&trace, &[pass], &mut keep)
        .unwrap();
    lines
}

/// As in `/proc/self/maps`, without the device and the inode.
fn describe(memory: &Memory, mapping: VmArea) -> Result<String, Fault> {
    let Permissions {
        read,
        write,
        execute,
        shared,
    } = mapping.permissions()?;
    let letters = [(read, 'r'), (write, 'w'), (execute, 'x')]
        .map(|(set, letter)| if set { letter } else { '-' });
    let letters = String::from_iter(letters) + if shared { "s" } else { "p" };
    let (offset, path) = match mapping.file()? {
        Some(file) => (mapping.offset()?, memory.current()?.path_of(file)?),
        None => Default::default(),
    };
    Ok(format!(
        "{:08x}-{:08x} {letters} {offset:08x} {path}",
        mapping.start()?.0,
        mapping.end()?.0
    ))
}

#[test]
fn mappings_are_those_that_the_kernel_lists() {
    let user = User::new();
    let copy = format!("{}:/dev/shm/deep/mappings", program("mappings"));
    let maps = user
        .record(&["--copy", &copy], &["/dev/shm/deep/mappings"])
        .expect(0)
        .text();
    let listed = maps
        .lines()
        .filter(|line| !line.ends_with("[vsyscall]"))
        .map(|line| {
            let words: Vec<_> = line.split_whitespace().collect();
            let path = words
                .get(5)
                .filter(|path| path.starts_with('/'))
                .unwrap_or(&"");
            format!("{} {} {} {path}", words[0], words[1], words[2])
        });
    let read = lines(&user, "mappings", |linux, _| {
        at_exit(linux, |_, memory| {
            let mappings = memory
                .current()
                .unwrap()
                .mm()
                .unwrap()
                .unwrap()
                .mappings()
                .unwrap();
            mappings
                .into_iter()
                .map(|mapping| describe(memory, mapping).unwrap())
                .collect()
        })
    });
    assert!(read.len() > 800);
    assert_eq!(read, listed.collect::<Vec<_>>());
}

#[test]
fn names_addresses_in_the_kernel_and_its_modules() {
    let user = User::new();
    let listed = user.shell("cat /proc/modules").expect(0).text();
    let named = lines(&user, "cat", |linux, _| {
        at_exit(linux, |guest, memory| {
            let modules = memory
                .modules()
                .unwrap()
                .into_iter()
                .map(|module| module.start().unwrap());
            let addresses = [VirtAddr(guest.cpu.rip)].into_iter().chain(modules);
            addresses
                .map(|address| format!("{address} {}", guest.symbolize(address + 1).unwrap()))
                .collect()
        })
    });
    assert!(named[0].ends_with(" vmlinux!do_exit+0x1"), "{named:?}");
    assert!(named.len() > 1 && named.len() == 1 + listed.lines().count());
    for (named, listed) in named[1..].iter().zip(listed.lines()) {
        let words: Vec<_> = listed.split(' ').collect();
        assert!(
            named.starts_with(&format!("{} {}!", words[5], words[0])) && named.ends_with("+0x1"),
            "{named} {listed}"
        );
    }
}

fn programs(user: &User) -> Vec<Value> {
    let found = user
        .run(&["analyze", "run.trace", "-a", "programs", "--json"])
        .expect(0)
        .json_lines();
    assert!(
        found.iter().all(|finding| finding["kind"] == "program"),
        "{found:?}"
    );
    found
}

fn build_id(path: &str) -> String {
    let notes = text(
        &Command::new("readelf")
            .args(["-n", path])
            .output()
            .unwrap()
            .stdout,
    );
    notes
        .split_once("Build ID: ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .into()
}

#[test]
fn lists_each_program_once_and_again_when_it_is_replaced() {
    let user = User::new();
    let [first, second] = ["signals", "compat"].map(program);
    let script = format!(
        "for p in {first} {first} {second}; do cat $p >/tmp/service; chmod +x /tmp/service; /tmp/service; done"
    );
    user.record(
        &["--copy", &first, "--copy", &second],
        &["sh", "-c", &script],
    )
    .expect(0);
    let found = programs(&user);
    let with = |end: &str| -> Vec<_> {
        found
            .iter()
            .filter(|finding| finding["path"].as_str().unwrap().ends_with(end))
            .collect()
    };
    let ids: Vec<_> = with("/tmp/service")
        .iter()
        .map(|finding| finding["build_id"].clone())
        .collect();
    assert_eq!(ids, [build_id(&first), build_id(&second)]);
    // One of each is for 32-bit programs.
    for (name, least) in [("/libc.so.6", 1000), ("[vdso]", 4)] {
        assert_eq!(
            with(name)
                .iter()
                .filter(|finding| finding["symbols"].as_u64() > Some(least))
                .count(),
            2
        );
    }
    // It was running before the trace began.
    assert_eq!(with("/reprise/agent").len(), 1);
}

/// Reads the running process's mappings and files, and says where their structures are.
fn walk(memory: &Memory) -> Result<BTreeSet<VirtAddr>, Fault> {
    let task = memory.current()?;
    let mut places = BTreeSet::from([task.address]);
    memory.processes()?;
    for (_, file) in task.open_files(usize::MAX)? {
        task.opened(file)?;
    }
    let Some(mm) = task.mm()? else {
        return Ok(places);
    };
    for mapping in mm.mappings()? {
        if let Some(file) = mapping.file()? {
            task.path_of(file)?;
            file.inode()?.read(0, &mut [0; 64])?;
            places.extend([
                mm.address,
                mapping.address,
                file.address,
                file.inode()?.address,
            ]);
        }
    }
    Ok(places)
}

fn copy(original: &Ram) -> Ram {
    let mut ram = Ram::new(original.size()).unwrap();
    for page in (0..ram.size()).step_by(PAGE_SIZE).map(PhysAddr) {
        let bytes = original.slice(page, PAGE_SIZE).unwrap();
        if bytes != [0; PAGE_SIZE] {
            ram.write(page, bytes).unwrap();
        }
    }
    ram
}

/// In a copy of RAM, points each word in and around those structures back at itself or at its
/// holder.
fn tie_knots(guest: &Guest, memory: &Memory) -> Vec<String> {
    let mut ram = copy(guest.ram);
    let words =
        |start: u64, count: u64| (0..count).map(move |index| VirtAddr(start & !7) + 8 * index);
    let mut knots = BTreeSet::new();
    for word in walk(memory)
        .unwrap()
        .into_iter()
        .flat_map(|place| words(place.0, 400))
    {
        let Ok(pointer @ 0xffff_8000_0000_0000..) = memory.get(word) else {
            continue;
        };
        knots.insert((word, word.0));
        knots.extend(words(pointer, 16).map(|below| (below, pointer)));
    }
    let mut faults = BTreeSet::new();
    for (word, value) in knots {
        let Some(place) = Walk::new(guest.ram, guest.cpu.cr3, word).target() else {
            continue;
        };
        let Ok(before) = ram.get::<u64>(place) else {
            continue;
        };
        ram.put(place, value).unwrap();
        if let Err(Fault::Corrupt(what)) =
            walk(&Memory::new(guest.linux.unwrap(), &ram, guest.disk))
        {
            faults.insert(what.to_owned());
        }
        ram.put(place, before).unwrap();
    }
    faults.into_iter().collect()
}

#[test]
fn cycles_in_the_kernels_structures_are_faults() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let faults = lines(&user, "true", |linux, _| at_exit(linux, tie_knots));
    for what in ["lists", "tree of mappings", "tree of pages"] {
        assert!(
            faults.iter().any(|fault| fault.ends_with(what)),
            "{faults:?}"
        );
    }
}

/// Shows the `processes` pass a guest in which the exiting process is its own parent.
struct OwnParent(Box<dyn Pass>);

impl Pass for OwnParent {
    fn subscriptions(&self) -> Subscriptions {
        self.0.subscriptions()
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Event::Life(Ok(Life::Exit { .. })) = event else {
            return;
        };
        let memory = guest.memory().unwrap();
        let mut ram = copy(guest.ram);
        let task = memory.current().unwrap();
        for word in (0..400).map(|index| task.address + 8 * index) {
            if memory.get(word) == Ok(task.parent().unwrap().address) {
                ram.put(
                    Walk::new(guest.ram, guest.cpu.cr3, word).target().unwrap(),
                    task.address.0,
                )
                .unwrap();
            }
        }
        let mut corrupt = *guest;
        corrupt.ram = &ram;
        self.0.observe(event, &corrupt, findings);
    }
}

#[test]
fn a_cycle_of_parents_is_a_finding() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let found = lines(&user, "", |linux, options| {
        Box::new(OwnParent((reprise_listings::processes::PASS.new)(
            linux, options,
        )))
    });
    assert!(
        found[0].ends_with("because a process's chain of parents is corrupt"),
        "{found:?}"
    );
}

//! What holds for any set of passes.

use reprise_emulator::Backend;
use reprise_linux::KernelNotes;
use reprise_pass::{
    Analyzer, Event, Finding, Findings, Guest, Kernels, Options, PAGE_SIZE, Pass, PassInfo,
    PhysAddr, Ram, Severity, Subscriptions, limit,
};
use reprise_replayer::Report;
use reprise_schema::{Entry, Trace};
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::traces;

const SYSCALLS: PassInfo = reprise_syscalls::PASS;
/// Without a model or a contest they find nothing. Their own tests give them one.
const IDLE: [&str; 4] = ["behavior", "cost", "intrusion", "requests"];
/// A pack does not hold the whole of each program, which this reads.
const UNPACKED: &str = "calls";

type Found = Vec<(&'static str, Finding)>;

fn analyze(user: &User, passes: &[PassInfo]) -> (Report, Found) {
    analyze_with(user, passes, Backend::Jit, &Options::default())
}

fn analyze_with(
    user: &User,
    passes: &[PassInfo],
    backend: Backend,
    options: &Options,
) -> (Report, Found) {
    let store = Store::at(&user.home);
    let kernels = Kernels::default();
    let mut found = Vec::new();
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let mut keep = |analyzer, finding| found.push((analyzer, finding));
    let mut analyzer = Analyzer::new(&store, &kernels, backend).with_options(options.clone());
    (analyzer.analyze(&trace, passes, &mut keep).unwrap(), found)
}

fn of<'a>(found: &'a Found, analyzer: &str) -> Vec<&'a Finding> {
    // That one measures the host.
    found
        .iter()
        .filter(|(name, finding)| *name == analyzer && finding.kind != "cpu-time")
        .map(|(_, finding)| finding)
        .collect()
}

/// Those of the command, and the one behind `export files`.
fn all_passes() -> Vec<PassInfo> {
    [reprise::PASSES, &[reprise_listings::files::PASS]].concat()
}

/// Options that give each pass some work in the window that begins at `from`.
fn working_options(from: u64) -> Options {
    let line = format!(
        "analyze -o unused --find memfd --source file:/dev/urandom --from {from} --to {}",
        from + 20_000
    );
    Options::new(
        Options::declare(&all_passes(), clap::Command::new("")).get_matches_from(line.split(' ')),
    )
}

#[test]
fn no_set_of_passes_changes_the_run_or_what_another_finds() {
    let user = User::new();
    let writer = program("writer");
    let script = format!(
        "head -c 9 /dev/urandom | od; sleep 9 & kill $!; trap : USR1; kill -USR1 $$; nc 127.0.0.1 9; cd /tmp; {writer}"
    );
    user.record(&["--copy", &writer], &["sh", "-c", &script])
        .expect(0);
    let (plain, calls) = analyze(&user, &[SYSCALLS]);
    let (_, memfd) = calls
        .iter()
        .find(|(_, call)| call.message.starts_with("memfd_create"))
        .unwrap();
    let passes = all_passes();
    let options = working_options(memfd.at);
    let (_, all) = analyze_with(&user, &passes, Backend::Jit, &options);
    assert!(
        of(&all, "strings")
            .iter()
            .any(|finding| finding.kind == "string")
    );

    let mut random = fastrand::Rng::with_seed(5);
    let everything = (1 << passes.len()) - 1;
    let alone = (0..passes.len()).map(|index| 1 << index);
    let sets = alone
        .chain([(); 2].map(|()| random.u32(1..everything)))
        .map(|set| (set, Backend::Jit));
    for (set, backend) in sets.chain([(everything, Backend::Interpreter)]) {
        let chosen: Vec<_> = (0..)
            .zip(&passes)
            .filter(|(index, _)| set >> index & 1 == 1)
            .map(|(_, &pass)| pass)
            .collect();
        let (report, found) = analyze_with(&user, &chosen, backend, &options);
        // To be verified is to have met every digest that was recorded.
        assert!(report.is_verified() && report.instructions == plain.instructions);
        assert!(
            found
                .iter()
                .all(|(_, finding)| finding.severity == Severity::Info),
            "set {set:#b}"
        );
        for PassInfo { name, vets, .. } in chosen {
            assert!(
                of(&found, name) == of(&all, name),
                "{name} in set {set:#b} on {backend:?}"
            );
            assert!(
                !of(&found, name).is_empty() || vets || IDLE.contains(&name),
                "{name} had nothing to do"
            );
        }
    }

    user.run(&["pack", "run.trace", "-o", "pack.trace"])
        .expect(0);
    std::fs::rename(user.path("pack.trace"), user.path("run.trace")).unwrap();
    let packed = Vec::from_iter(passes.into_iter().filter(|pass| pass.name != UNPACKED));
    let (_, found) = analyze_with(&user, &packed, Backend::Jit, &options);
    for name in packed
        .iter()
        .map(|pass| pass.name)
        .chain([reprise_pass::REPLAY])
    {
        assert!(
            of(&found, name) == of(&all, name),
            "a pack gives other findings of {name}"
        );
    }
}

/// Once `writer` has begun to write, shows a pass that instant's memory with many pointers tied in
/// knots.
struct Knotted(Box<dyn Pass>, Option<Ram>);

impl Knotted {
    fn show(&mut self, guest: &Guest, look: impl FnOnce(&mut dyn Pass, &Guest)) {
        let writing = || {
            guest
                .memory()?
                .current()
                .ok()?
                .file(9)
                .ok()?
                .and(guest.task())
        };
        if self.1.is_none() && writing().is_some_and(|task| task.comm == "writer") {
            self.1 = Some(knotted(guest));
        }
        let mut shown = *guest;
        shown.ram = self.1.as_ref().unwrap_or(guest.ram);
        look(&mut *self.0, &shown);
    }
}

/// One pointer in eight leads to itself, or a little before.
fn knotted(guest: &Guest) -> Ram {
    let direct: u64 = guest
        .memory()
        .unwrap()
        .get(guest.linux.unwrap().symbol("page_offset_base").unwrap())
        .unwrap();
    let mut ram = Ram::new(guest.ram.size()).unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    for page in (0..ram.size()).step_by(PAGE_SIZE) {
        let mut words: [u64; 512] = guest.ram.get(PhysAddr(page)).unwrap();
        if words != [0; 512] {
            for (word, own) in words.iter_mut().zip((direct + page..).step_by(8)) {
                if word.wrapping_sub(direct) < ram.size() && random.u8(..8) == 0 {
                    *word = own - 8 * random.u64(..4);
                }
            }
            ram.put(PhysAddr(page), words).unwrap();
        }
    }
    ram
}

impl Pass for Knotted {
    fn subscriptions(&self) -> Subscriptions {
        self.0.subscriptions()
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        self.show(guest, |pass, guest| pass.observe(event, guest, findings));
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.show(guest, |pass, guest| pass.finish(guest, findings));
    }
}

#[test]
fn corrupt_structures_give_findings() {
    let user = User::new();
    user.record(&["--workdir", "/tmp"], &[&program("writer")])
        .expect(0);
    let (_, calls) = analyze(&user, &[SYSCALLS]);
    let (_, memfd) = calls
        .iter()
        .find(|(_, call)| call.message.starts_with("memfd_create"))
        .unwrap();
    macro_rules! knotted {
        ($($name:ident),*) => {[$(
            PassInfo { new: |linux, options| Box::new(Knotted((reprise_listings::$name::PASS.new)(linux, options), None)), ..reprise_listings::$name::PASS }
        ),*]};
    }
    let passes = knotted!(files, coverage, instructions, strings);
    let (report, found) = analyze_with(&user, &passes, Backend::Jit, &working_options(memfd.at));
    let gravest = found
        .iter()
        .map(|(_, finding)| finding)
        .max_by_key(|finding| finding.severity)
        .unwrap();
    assert!(
        report.is_verified() && gravest.severity == Severity::Warning,
        "{:?}",
        gravest.message
    );
}

/// Panics at its third call.
struct Brittle(u32);

impl Pass for Brittle {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, _: &Event, _: &Guest, _: &mut Findings) {
        self.0 += 1;
        assert!(self.0 < 3, "broke at {}", self.0);
    }
}

#[test]
fn a_pass_that_panics_fails_alone_and_leaves_the_trace_unchecked() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let brittle = PassInfo {
        name: "brittle",
        new: |_, _| Box::new(Brittle(0)),
        ..SYSCALLS
    };
    let stillborn = PassInfo {
        name: "stillborn",
        new: |_, _| panic!("no start"),
        ..SYSCALLS
    };
    let (_, found) = analyze(&user, &[stillborn, brittle, SYSCALLS]);
    assert_eq!(
        of(&found, "syscalls"),
        of(&analyze(&user, &[SYSCALLS]).1, "syscalls")
    );
    for (name, cause) in [("brittle", "broke at 3"), ("stillborn", "no start")] {
        let [failure] = of(&found, name)[..] else {
            panic!("{found:?}")
        };
        assert!(
            failure.kind == "pass-failed" && failure.is_unchecked(),
            "{failure:?}"
        );
        assert!(
            failure.message.contains(name) && failure.message.ends_with(cause),
            "{failure:?}"
        );
    }
}

#[test]
fn a_kernel_without_btf_or_kallsyms_still_shows_its_calls() {
    let user = User::new();
    user.shell("echo hello").expect(0);
    user.run(&["pack", "run.trace", "-o", "pack.trace"])
        .expect(0);
    for lacking in ["CONFIG_DEBUG_INFO_BTF", "CONFIG_KALLSYMS"] {
        traces::rewrite(
            &user.path("pack.trace"),
            &user.path("bare.trace"),
            |entries| {
                for entry in entries {
                    let Entry::Kernel(bytes) = entry else {
                        continue;
                    };
                    let mut notes = KernelNotes::from_bytes(bytes).unwrap();
                    if lacking.ends_with("BTF") {
                        notes.types = None
                    } else {
                        notes.symbols = None
                    }
                    *bytes = notes.to_bytes();
                }
            },
        );
        let shown = user
            .run(&["analyze", "bare.trace", "-a", "syscalls,processes,programs"])
            .expect(3)
            .text();
        let warning = shown.lines().next().unwrap();
        assert!(
            warning.contains(lacking) && warning.contains("system calls are still seen"),
            "{warning}"
        );
        assert!(shown.contains(r#" write(1, "hello\n", 6) = 6"#), "{shown}");
        user.run(&["analyze", "bare.trace"])
            .expect(3)
            .says("verdict: unchecked");
    }
}

limit!(static CALLS = "greedy-calls", 2, "calls", "the rest go unseen");

/// It pays no heed to the answer.
struct Greedy(u64);

impl Pass for Greedy {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, _: &Event, _: &Guest, _: &mut Findings) {
        self.0 += 1;
        CALLS.allows(self.0);
    }
}

#[test]
fn a_pass_cannot_reach_a_limit_in_silence() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let greedy = PassInfo {
        name: "greedy",
        new: |_, _| Box::new(Greedy(0)),
        ..SYSCALLS
    };
    let (_, found) = analyze(&user, &[SYSCALLS, greedy]);
    let unchecked = Vec::from_iter(found.iter().filter(|(_, finding)| finding.is_unchecked()));
    let [("greedy", finding)] = unchecked[..] else {
        panic!("{unchecked:?}")
    };
    assert_eq!(finding.details["limit"], "greedy-calls");
}

#[test]
fn each_name_in_a_filter_must_match_a_process() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    user.run(&["analyze", "run.trace", "-a", "syscalls", "-p", "true"])
        .expect(0);
    let said = user
        .run(&["analyze", "run.trace", "-a", "syscalls", "-p", "true,treu"])
        .expect(3)
        .text();
    assert!(
        said.contains("UNCHECKED: --process treu matches no process"),
        "{said}"
    );
}

#[test]
fn options_are_shown_and_checked() {
    let user = User::stranger();
    let help = user.run(&["analyze", "--help"]).expect(0).text();
    let (_, shared) = help
        .split_once("Options of syscalls, processes, instructions, coverage, strings and calls:")
        .unwrap();
    assert!(
        shared.trim_start().starts_with("-p, --process") && help.contains("%network"),
        "{help}"
    );
    for (options, phrase) in [
        (
            ["programs", "--summary"],
            "--summary does nothing without -a syscalls",
        ),
        (["syscalls", "--calls=opne"], "it is neither a system call"),
        (["syscalls", "-s99999999"], "1048576"),
        (
            ["instructions", "--mode=user"],
            "-a instructions needs --process, --from or --to",
        ),
        (["coverage", "--by-program"], "-a coverage needs --output"),
        (
            ["strings", "--from=1s"],
            "-a strings needs --find, --find-hex or --find-file",
        ),
    ] {
        user.run(&[&["analyze", "none.trace", "-a"], &options[..]].concat())
            .expect(2)
            .says(phrase);
    }
}

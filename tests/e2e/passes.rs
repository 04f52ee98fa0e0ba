//! What holds for any set of passes.

use reprise_emulator::Backend;
use reprise_linux::KernelNotes;
use reprise_pass::{
    Analyzer, Event, Finding, Findings, Guest, Kernels, Pass, PassInfo, Severity, Subscriptions,
};
use reprise_replayer::Report;
use reprise_schema::{Entry, Trace};
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::traces;

const PASSES: [PassInfo; 3] = [reprise_syscalls::PASS, reprise_processes::PASS, reprise_programs::PASS];

type Found = Vec<(&'static str, Finding)>;

fn analyze(user: &User, passes: &[PassInfo]) -> (Report, Found) {
    let (store, kernels, mut found) = (Store::at(&user.home), Kernels::default(), Vec::new());
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let mut keep = |analyzer, finding| found.push((analyzer, finding));
    (Analyzer::new(&store, &kernels, Backend::Jit).analyze(&trace, passes, &mut keep).unwrap(), found)
}

fn of<'a>(found: &'a Found, analyzer: &str) -> Vec<&'a Finding> {
    found.iter().filter(|(name, _)| *name == analyzer).map(|(_, finding)| finding).collect()
}

#[test]
fn no_set_of_passes_changes_the_run_or_what_another_finds() {
    let user = User::new();
    user.shell("head -c 9 /dev/urandom | od; sleep 9 & kill $!; trap : USR1; kill -USR1 $$; wait").expect(0);
    let (plain, _) = analyze(&user, &[]);
    let (_, all) = analyze(&user, &PASSES);
    for set in 1..1 << PASSES.len() {
        let chosen: Vec<_> =
            (0..PASSES.len()).filter(|index| set >> index & 1 == 1).map(|index| PASSES[index]).collect();
        let (report, found) = analyze(&user, &chosen);
        // To be verified is to have met every digest that was recorded.
        assert!(report.is_verified() && report.instructions == plain.instructions);
        for PassInfo { name, .. } in chosen {
            assert!(
                !of(&found, name).is_empty() && of(&found, name) == of(&all, name),
                "{name} in set {set}"
            );
        }
    }
}

/// Panics at its third call.
struct Brittle(u32);

impl Pass for Brittle {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions { system_calls: true, ..Subscriptions::default() }
    }

    fn observe(&mut self, _: &Event, _: &Guest, _: &mut Findings) {
        self.0 += 1;
        assert!(self.0 < 3, "broke at {}", self.0);
    }
}

#[test]
fn a_pass_that_panics_fails_alone_and_raises_an_alert() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let brittle = PassInfo { name: "brittle", new: |_, _| Box::new(Brittle(0)), ..PASSES[0] };
    let stillborn = PassInfo { name: "stillborn", new: |_, _| panic!("no start"), ..PASSES[0] };
    let (_, found) = analyze(&user, &[stillborn, brittle, PASSES[0]]);
    assert_eq!(of(&found, "syscalls"), of(&analyze(&user, &PASSES[..1]).1, "syscalls"));
    for (name, cause) in [("brittle", "broke at 3"), ("stillborn", "no start")] {
        let [alert] = of(&found, name)[..] else { panic!("{found:?}") };
        assert_eq!((alert.kind, alert.severity), ("pass-failed", Severity::Alert));
        assert!(alert.message.contains(name) && alert.message.ends_with(cause), "{alert:?}");
    }
}

#[test]
fn a_kernel_without_btf_or_kallsyms_still_shows_its_calls() {
    let user = User::new();
    user.shell("echo hello").expect(0);
    user.run(&["pack", "run.trace", "-o", "pack.trace"]).expect(0);
    for lacking in ["CONFIG_DEBUG_INFO_BTF", "CONFIG_KALLSYMS"] {
        traces::rewrite(&user.path("pack.trace"), &user.path("bare.trace"), |entries| {
            for entry in entries {
                let Entry::Kernel(bytes) = entry else { continue };
                let mut notes = KernelNotes::from_bytes(bytes).unwrap();
                if lacking.ends_with("BTF") {
                    notes.types = None
                } else {
                    notes.symbols = None
                }
                *bytes = notes.to_bytes();
            }
        });
        let shown =
            user.run(&["analyze", "bare.trace", "-a", "syscalls,processes,programs"]).expect(0).text();
        let warning = shown.lines().next().unwrap();
        assert!(warning.contains(lacking) && warning.contains("system calls are still seen"), "{warning}");
        assert!(shown.contains(r#" write(1, "hello\n", 6) = 6"#), "{shown}");
    }
}

#[test]
fn options_are_shown_and_checked() {
    let user = User::stranger();
    let help = user.run(&["analyze", "--help"]).expect(0).text();
    let (_, shared) = help.split_once("Options of syscalls and processes:").unwrap();
    assert!(shared.trim_start().starts_with("-p, --process") && help.contains("%network"), "{help}");
    for (options, phrase) in [
        (["programs", "--summary"], "--summary does nothing without -a syscalls"),
        (["syscalls", "--calls=opne"], "it is no system call"),
        (["syscalls", "-s99999999"], "1048576"),
    ] {
        user.run(&[&["analyze", "none.trace", "-a"], &options[..]].concat()).expect(2).says(phrase);
    }
}

//! `kernel-integrity`, on several of Debian's kernels, with the mitigations off and on.

mod benign;

use std::cell::Cell;
use std::fs::File;

use reprise_emulator::Backend;
use reprise_evidence::Packing;
use reprise_kernel_integrity::PASS;
use reprise_linux::IMAGE_MAP;
use reprise_pass::{
    Analyzer, At, Event, Findings, Guest, Kernels, Life, Options, Pass, PassInfo, Subscriptions,
};
use reprise_schema::Trace;
use reprise_store::Store;
use serde_json::Value;

use crate::rotation::assert_rotation_changes_nothing;
use crate::support::cli::User;
use crate::support::kernels::{KERNELS, Unpacked};
use crate::support::{decree, guests, images};

/// Retpolines, return thunks and page table isolation, whatever this host's CPU needs.
const MITIGATED: &str = "mitigations=auto spectre_v2=retpoline retbleed=force,unret pti=on";
const ARGUMENTS: [&str; 2] = ["", MITIGATED];

/// The word for the module, the kind of alert, the label of the instruction, and the new value.
const DEEDS: [(&str, &str, &str, Option<&str>); 19] = [
    ("text", "kernel-text", "text", Some("0x1234")),
    ("module_text", "kernel-text", "module_text", Some("0x1234")),
    ("rodata", "read-only-data", "rodata", Some("0x1234")),
    (
        "module_rodata",
        "read-only-data",
        "module_rodata",
        Some("0x1234"),
    ),
    ("table", "system-call-table", "table", Some("0x1234")),
    ("idt", "idt", "idt", Some("0x1234")),
    ("lidt", "idt", "lidt", Some("0x1234")),
    ("lstar", "system-call-msr", "lstar", Some("0x1234")),
    ("wp", "protection-off", "wp", None),
    ("smep", "protection-off", "smep", None),
    ("smap", "protection-off", "smap", None),
    ("pivot", "stray-return", "pivot", None),
    ("smash", "stray-return", "smash", None),
    ("thunk", "stray-return", "thunk", None),
    ("data", "page-table", "pte", None),
    ("pgd", "page-table", "pgd", Some("0x1234")),
    ("cr3", "page-table", "cr3", None),
    ("uid", "credentials", "uid", Some("0x1234")),
    ("pointer", "credentials", "pointer", None),
];

pub fn violations(kernel: &Unpacked) -> String {
    let notes = kernel.notes();
    let symbols = notes.symbols.unwrap();
    let types = notes.types.unwrap();
    let address = |name| symbols.address(name).unwrap();
    let used = "commit_creds do_kexec_load idt_table init_cred linux_banner lookup_address msleep \
                page_offset_base platform_bus prepare_creds send_sig sys_call_table text_poke";
    let distances = used.split(' ').map(|name| {
        (
            format!("AT_{name}"),
            address(name).wrapping_sub(address("init_task")),
        )
    });
    let fields = [
        "task_struct cred",
        "task_struct real_parent",
        "task_struct tasks",
        "cred euid",
        "cred suid",
        "module name",
        "task_struct exit_state",
        "device driver",
        "device_driver shutdown",
    ];
    let offsets = fields
        .map(|field| field.split_once(' ').unwrap())
        .map(|(structure, field)| {
            (
                format!("OFFSET_{field}"),
                types.member(structure, field).unwrap().offset,
            )
        });
    // Since Linux 6.15 a per-CPU variable has an address in the image, which moves with it.
    let current = match symbols
        .address("pcpu_hot")
        .unwrap_or_else(|| address("current_task"))
    {
        offset @ ..IMAGE_MAP => ("PER_CPU_current".into(), offset),
        linked => (
            "AT_current_task".into(),
            linked.wrapping_sub(address("init_task")),
        ),
    };
    let others = [
        ("SIZE_module".into(), types.size_of("module").unwrap()),
        current,
    ];
    let definitions = distances
        .chain(offsets)
        .chain(others)
        .map(|(name, value)| format!("-D{name}={value:#x}"));
    guests::module(
        "integrity/violations",
        &kernel.series,
        &definitions.collect::<Vec<_>>(),
    )
}

fn record(kernel: &Unpacked, arguments: &str, files: &[String], script: &str) -> User {
    let user = User::new();
    let image = kernel.image();
    let mut options = vec![
        "--kernel",
        &image,
        "--append",
        arguments,
        "--timeout",
        "120",
    ];
    options.extend(files.iter().flat_map(|file| ["--copy", file]));
    let mitigated = "grep -q Retpolines /sys/devices/system/cpu/vulnerabilities/spectre_v2";
    let check = if arguments.is_empty() { "" } else { mitigated };
    user.record(&options, &["sh", "-exc", &format!("{check}\n{script}")])
        .expect(0);
    user
}

pub fn commit(kernel: &Unpacked, arguments: &str, words: &str) -> User {
    let script = format!(
        "insmod /violations.ko; for word in {words}; do sh -c \"echo $word\" >/sys/module/violations/parameters/commit; done"
    );
    record(
        kernel,
        arguments,
        &[format!("{}:/violations.ko", violations(kernel))],
        &script,
    )
}

pub fn vet(user: &User, options: &[&str], status: i32) -> Vec<Value> {
    let ran = user.run(
        &[
            &["analyze", "run.trace", "--json", "-a", "kernel-integrity"],
            options,
        ]
        .concat(),
    );
    assert_eq!(ran.status, Some(status), "{}{}", ran.text(), ran.stderr);
    ran.says("verified").json_lines()
}

pub fn stack(alert: &Value) -> Vec<&str> {
    alert["stack"]
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| frame["symbol"].as_str().unwrap_or("?"))
        .collect()
}

fn every_machine() -> impl Iterator<Item = (&'static Unpacked, &'static str)> {
    KERNELS
        .iter()
        .flat_map(|kernel| ARGUMENTS.map(|arguments| (kernel, arguments)))
}

#[test]
fn rotation_anywhere_changes_no_violation() {
    let words = DEEDS.map(|(word, ..)| word).join(" ") + " poke commit hide";
    assert_rotation_changes_nothing(&commit(&KERNELS[0], MITIGATED, &words), &[], 3);
}

#[test]
fn each_violation_is_reported_at_the_instruction_that_did_it() {
    for (kernel, arguments) in every_machine() {
        let words = DEEDS.map(|(word, ..)| word).join(" ") + " poke commit hide";
        let alerts = vet(&commit(kernel, arguments, &words), &[], 1);
        let find = |kind: &str, place: &str| {
            let found = alerts
                .iter()
                .find(|alert| alert["kind"] == kind && stack(alert).join(" ").contains(place));
            found.unwrap_or_else(|| {
                panic!(
                    "no {kind} at {place} on {} {arguments}: {alerts:#?}",
                    kernel.series
                )
            })
        };
        for (_, kind, label, new) in DEEDS.into_iter().chain([("", "hidden-task", "hide", None)]) {
            let symbol = format!("violations!did_{label}+0x0");
            let alert = find(kind, &symbol);
            assert_eq!(
                [&alert["symbol"], &alert["comm"], &alert["severity"]],
                [&symbol, "sh", "alert"]
            );
            assert!(
                alert["new"].is_string() && alert["old"] != alert["new"],
                "{alert}"
            );
            assert!(new.is_none_or(|new| alert["new"] == new), "{alert}");
        }
        assert_eq!(
            stack(find("stray-code", "did_data"))[..2],
            ["?", "violations!did_data+0x0"]
        );
        assert!(
            stack(find("kernel-text", "violations!poke"))
                .iter()
                .any(|frame| frame.contains("text_poke"))
        );
        assert!(
            find("credentials", "vmlinux!commit_creds+0x0 violations!commit")["new"]
                .to_string()
                .contains("4660")
        );
        // Nothing but the module's actions is reported, and each stack leads back to the write that
        // asked for one.
        for alert in &alerts {
            let frames = stack(alert).join(" ");
            assert!(
                frames.contains("violations!") && frames.contains("vmlinux!ksys_write"),
                "{alert}"
            );
        }
    }
}

#[test]
fn a_cyclic_task_list_is_a_finding() {
    let alerts = vet(&commit(&KERNELS[0], "", "cycle"), &[], 1);
    assert_eq!(alerts[0]["symbol"], "violations!did_cycle+0x0");
    assert!(
        alerts.iter().any(|alert| alert["kind"] == "corrupt-kernel"),
        "{alerts:#?}"
    );
}

#[test]
fn a_policy_chooses_the_watched_processes_and_the_exceptions() {
    let user = commit(&KERNELS[0], "", "lstar wp");
    let with = |policy: &str, status| {
        user.write("policy.toml", policy);
        let alerts = vet(&user, &["--policy", "policy.toml"], status);
        let mut found: Vec<_> = alerts
            .iter()
            .map(|alert| format!("{} {}", alert["kind"], alert["comm"]).replace('"', ""))
            .collect();
        found.dedup();
        found
    };
    assert_eq!(
        with("# The defaults.", 1),
        ["system-call-msr sh", "protection-off sh"]
    );
    assert_eq!(
        with("[[allow]]\nkind = 'protection-off'\nprocess = 'sh'", 1),
        ["system-call-msr sh"]
    );
    let trusted = "[[allow]]\nsymbol = 'violations'";
    assert_eq!(with(trusted, 0), [""; 0]);
    assert_eq!(
        with(&format!("watch = ['insmod']\n{trusted}"), 1),
        ["forbidden-function insmod"]
    );
    // The shell is never seen loading a module, but its children are watched too.
    assert_eq!(
        with(
            &format!("watch = ['sh']\nforbid = ['load_module']\n{trusted}"),
            1
        ),
        ["forbidden-function insmod"]
    );
    assert_eq!(
        with(&format!("forbid = ['no_such']\n{trusted}"), 3),
        ["unknown-kernel null"]
    );
    user.write("policy.toml", "\nwatch = 'sh'");
    user.run(&["analyze", "run.trace", "--policy", "policy.toml"])
        .expect(2)
        .says("policy.toml")
        .says("line 2");
}

#[test]
fn repeats_are_counted_and_hide_nothing() {
    let found = vet(&commit(&KERNELS[0], "", "flood lstar"), &[], 1);
    let kinds = Vec::from_iter(
        found
            .iter()
            .map(|finding| finding["kind"].as_str().unwrap()),
    );
    assert_eq!(
        kinds,
        [
            "protection-off",
            "system-call-msr",
            "system-call-msr",
            "repeats"
        ]
    );
    assert_eq!(
        [&found[3]["of"], &found[3]["symbol"]],
        ["protection-off", "violations!did_wp+0x0"]
    );
    assert_eq!(found[3]["count"], 19_999);
}

/// The name of each watched task that reached a forbidden function, and that function.
fn reached(user: &User, watch: &str, status: i32) -> Vec<String> {
    user.write("policy.toml", format!("watch = [{watch}]"));
    let found = vet(user, &["--policy", "policy.toml"], status);
    let tell = |alert: &Value| format!("{} {}", alert["comm"].as_str().unwrap(), stack(alert)[0]);
    found.iter().map(tell).collect()
}

#[test]
fn the_exec_that_gives_a_watched_name_is_no_violation() {
    for kernel in KERNELS.iter() {
        let user = User::new();
        user.record(&["--kernel", &kernel.image()], &["/bin/sleep", "0.1"])
            .expect(0);
        assert_eq!(reached(&user, "'sleep'", 0), [""; 0]);
        user.record(&["--kernel", &kernel.image()], &["/bin/env", "/bin/true"])
            .expect(0);
        assert_eq!(
            reached(&user, "'env'", 1),
            [
                "env vmlinux!bprm_execve+0x0",
                "true vmlinux!commit_creds+0x0"
            ]
        );
    }
}

#[test]
fn the_policy_in_the_docs_lets_nginx_start_and_serve() {
    let page = include_str!("../../../docs/reference/passes/kernel-integrity.md");
    let (_, rest) = page.split_once("```toml\n").unwrap();
    let (policy, _) = rest.split_once("```").unwrap();
    let user = User::new();
    let script = "nginx && wget -qO- 127.0.0.1";
    user.record(&["--rootfs", images::services()], &["sh", "-c", script])
        .expect(0);
    assert!(!reached(&user, "'nginx'", 1).is_empty());
    user.write("policy.toml", policy);
    assert!(vet(&user, &["--policy", "policy.toml"], 0).is_empty());
}

const RENAMES: &str = "echo -n nginx >/proc/self/comm; echo -n other >/proc/self/comm";

#[test]
fn a_process_that_has_ever_had_a_watched_name_is_watched() {
    for kernel in KERNELS.iter() {
        let files = [format!("{}:/rename", guests::program("integrity/rename"))];
        let user = record(
            kernel,
            "",
            &files,
            &format!("/rename first last; {RENAMES}; exec /bin/true"),
        );
        for name in ["'rename'", "'first'", "'last'"] {
            assert_eq!(reached(&user, name, 1), ["last vmlinux!commit_creds+0x0"]);
        }
        assert_eq!(
            reached(&user, "'nginx'", 1)[0],
            "other vmlinux!bprm_execve+0x0"
        );
    }
}

#[test]
fn a_watch_that_matches_no_process_is_unchecked() {
    let user = User::new();
    user.record(&[], &["/bin/sleep", "0"]).expect(0);
    user.write("policy.toml", "watch = ['slep', 'sleep', 31999]");
    let found = vet(&user, &["--policy", "policy.toml"], 3);
    assert_eq!(found.len(), 2, "{found:#?}");
    for (finding, entry) in found.iter().zip(["\"slep\"", "31999"]) {
        assert!(
            finding["kind"] == "unmatched-watch" && finding["unchecked"] == true,
            "{finding}"
        );
        assert!(
            finding["message"].as_str().unwrap().contains(entry),
            "{finding}"
        );
    }
}

/// A stranger with a pack of `run.trace` that holds only the pages which the replay itself needs.
pub fn share_bare_pack(user: &User, describes_kernel: bool) -> User {
    let store = Store::at(&user.home);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let notes = describes_kernel.then(|| reprise_pass::kernel_notes(&trace, &store).unwrap());
    let packing = Packing {
        from: None,
        to: None,
        key: None,
        kernel_notes: notes.as_deref(),
        bookmarks: &[],
    };
    let stranger = User::stranger();
    let pack = File::create(stranger.path("run.trace")).unwrap();
    Analyzer::new(&store, &Kernels::default(), Backend::Jit)
        .watch(&trace, &[], &mut |_, _| {}, |replayer, runner| {
            packing.write(replayer, &trace, runner, pack)
        })
        .unwrap();
    stranger
}

#[test]
fn a_page_that_a_pack_lacks_is_no_sign_of_an_attack() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let found = vet(&share_bare_pack(&user, true), &[], 3);
    assert!(
        found.iter().any(|finding| finding["kind"] == "unreadable"),
        "{found:#?}"
    );
}

/// Starts afresh whenever a task exits, as after a gap.
struct Restarting(Box<dyn Pass>);

impl Pass for Restarting {
    fn subscriptions(&self) -> Subscriptions {
        self.0.subscriptions()
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.0.start(guest, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        match event {
            Event::Life(Ok(Life::Exit { .. })) => self.start(guest, findings),
            _ => self.0.observe(event, guest, findings),
        }
    }
}

#[test]
fn a_process_stays_watched_after_a_gap() {
    let user = User::new();
    user.shell(&format!("{RENAMES}; (:); exec /bin/true"))
        .expect(0);
    user.write("policy.toml", "watch = ['nginx']\nforbid = ['bprm_execve']");
    let passes = [PassInfo {
        new: |linux, options| Box::new(Restarting((PASS.new)(linux, options))),
        ..PASS
    }];
    let words = ["".into(), "--policy".into(), user.path("policy.toml")];
    let options =
        Options::new(Options::declare(&passes, clap::Command::new("")).get_matches_from(words));
    let store = Store::at(&user.home);
    let kernels = Kernels::default();
    let mut found = Vec::new();
    Analyzer::new(&store, &kernels, Backend::Jit)
        .with_options(options)
        .analyze(
            &Trace::open(&user.path("run.trace")).unwrap(),
            &passes,
            &mut |_, finding| found.push(finding),
        )
        .unwrap();
    assert!(
        found.len() == 1 && found[0].kind == "forbidden-function",
        "{found:#?}"
    );
}

#[test]
fn a_decree_program_is_always_watched() {
    let user = User::new();
    user.throw_actions(
        &[&decree::program("echo")],
        "<write><data>hi</data></write>",
        &[],
    )
    .expect(1);
    assert_eq!(vet(&user, &[], 0), [Value::Null; 0]);
    // The agent reads too, and so does the loader before the program begins.
    user.write("policy.toml", "forbid = ['ksys_read']");
    let alerts = vet(&user, &["--policy", "policy.toml"], 1);
    assert!(
        alerts
            .iter()
            .all(|alert| alert["comm"] == "echo" && alert["symbol"] == "vmlinux!ksys_read+0x0")
    );
}

thread_local!(static START: Cell<u64> = const { Cell::new(0) });

/// Begins to vet in mid-run, as at a keyframe or in a packed window.
struct Late(Box<dyn Pass>, bool);

impl Pass for Late {
    fn subscriptions(&self) -> Subscriptions {
        let waiting = Subscriptions {
            wake: Some(At::Count(START.get())),
            ..Subscriptions::default()
        };
        if self.1 {
            self.0.subscriptions()
        } else {
            waiting
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        match std::mem::replace(&mut self.1, true) {
            true => self.0.observe(event, guest, findings),
            false => self.0.start(guest, findings),
        }
    }
}

#[test]
fn no_instruction_is_a_bad_place_to_begin() {
    let files = [format!("{}:/benign", guests::program("integrity/benign"))];
    let user = record(
        &KERNELS[0],
        MITIGATED,
        &files,
        "/benign signals 1; /benign users 1",
    );
    let store = Store::at(&user.home);
    let kernels = Kernels::default();
    let mut analyzer = Analyzer::new(&store, &kernels, Backend::Jit);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let late = PassInfo {
        new: |linux, options| Box::new(Late((PASS.new)(linux, options), false)),
        ..PASS
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut end = 1;
    for _ in 0..std::env::var("REPRISE_CASES").map_or(20, |cases| cases.parse().unwrap()) {
        START.set(random.u64(..end));
        let mut found = Vec::new();
        end = analyzer
            .analyze(&trace, &[late], &mut |_, finding| found.push(finding))
            .unwrap()
            .instructions;
        assert_eq!(found, [], "from {}", START.get());
    }
}

//! Every built-in pass, on the oldest and the newest of Debian's kernels.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::time::Duration;

use reprise_cgc::{Executable, SessionRunner, Throw};
use reprise_emulator::{Backend, host};
use reprise_recorder::Recorder;
use reprise_store::Store;
use serde_json::{Value, json};

use crate::pov_classify::script::{ALL, Script};
use crate::pov_classify::truth::{Said, Toy};
use crate::support::cli::User;
use crate::support::kernels::{OLDEST_AND_NEWEST, Unpacked, chosen_or};
use crate::support::{images, library, text};
use crate::{cgc_throw, kernel_failures};

const SCRIPT: &str = "
    echo FLAG{abc} >/tmp/flag; echo first >/tmp/note; echo second >/tmp/note
    nc -l -p 9 -e wc & until grep -q ':0009 ' /proc/net/tcp*; do sleep 0.1; done
    base64 /tmp/flag | nc 127.0.0.1 9
    /bin/sleep 100 & until grep -q 'sleep) S' /proc/$!/stat; do sleep 0.1; done
    kill -USR1 $!; wait
    /usr/bin/sort /tmp/note";

/// Here the same port gives a shell, whose client looks for files that are not there.
const INTRUSION: &str = "
    nc -l -p 9 -e sh & until grep -q ':0009 ' /proc/net/tcp*; do sleep 0.1; done
    echo /bin/cat $(seq 20) | nc 127.0.0.1 9";

/// A pass with its options, and a phrase that it must say of [`SCRIPT`].
const LISTINGS: [(&str, &str); 10] = [
    // This result is read before a signal's delivery.
    ("syscalls -p sleep", "ERESTART_RESTARTBLOCK"),
    ("processes", "killed by SIGUSR1"),
    ("timeline", "base64, exited with 0"),
    ("connections", "127.0.0.1:9"),
    ("requests", "RkxBR3thYmN9"),
    ("programs", "libc.so.6"),
    ("calls -p sort --function malloc", "malloc("),
    ("taint --source file:/tmp/flag", "goes to TCP"),
    ("coverage -p sort -o coverage", "sort"),
    ("strings -p sort --find second", "by libc.so.6"),
];

/// The tests of one kernel, and the passes that they have run.
struct Trial {
    kernel: Unpacked,
    user: User,
    passes: BTreeSet<String>,
}

impl Trial {
    /// Runs a pass, whose name begins `options`. It must make every check.
    #[track_caller]
    fn analyze(&mut self, options: &str, status: i32) -> Said {
        let words = Vec::from_iter(options.split(' '));
        self.passes.extend(words[0].split(',').map(String::from));
        let words = [&["analyze", "--json", "run.trace", "-a"], &words[..]].concat();
        let findings = self.user.run(&words).expect(status).json_lines();
        let is_whole = findings.iter().all(|it| it["unchecked"] != true);
        assert!(is_whole, "{findings:#?}");
        Said(findings)
    }

    #[track_caller]
    fn assert_says(&mut self, options: &str, status: i32, phrase: &str) {
        let findings = self.analyze(options, status).0;
        let says = |it: &Value| it["message"].as_str().unwrap().contains(phrase);
        assert!(findings.iter().any(says), "{options}: {findings:#?}");
    }

    #[track_caller]
    fn run(&self, line: &str) {
        self.user.run(&Vec::from_iter(line.split(' '))).expect(0);
    }

    fn record(&self, options: &[&str], script: &str) {
        let kernel = self.kernel.image();
        let options = [&["--kernel", &kernel], options].concat();
        self.user.record(&options, &["sh", "-c", script]).expect(0);
    }

    fn vetting(&mut self) {
        let vetted = self.analyze("kernel-integrity,pov-classify --flag /tmp/flag", 1);
        let alerts = vetted.0.iter().filter(|it| it["severity"] == "alert");
        let alerts = alerts.map(|it| json!([it["kind"], it["flag"]]));
        assert_eq!(Value::from_iter(alerts), json!([["leak", "FLAG{abc}"]]));

        let user = kernel_failures::record(&self.kernel, &kernel_failures::action("null"), 0);
        let [oops] = kernel_failures::findings(&user, ["oops"], 1);
        assert_eq!(oops["reason"], "page fault in writing 0x8");
    }

    fn listings(&mut self) {
        for (options, phrase) in LISTINGS {
            self.assert_says(options, 0, phrase);
        }

        let calls = self.analyze("syscalls -p sort --calls write", 0);
        let write = calls.one("syscall");
        assert_eq!(write["message"], r#"write(1, "second\n", 7) = 7"#);
        let at = write["at"].as_u64().unwrap();
        let options = format!("instructions --from {} --to {}", at - 2, at + 2);
        self.assert_says(&options, 0, "vmlinux!entry_SYSCALL_64+0x0");

        // The first version survives only if the truncation is seen.
        self.run("export files run.trace -o files");
        let files = walkdir::WalkDir::new(self.user.path("files")).into_iter();
        let mut contents = files.filter_map(|it| fs::read(it.unwrap().path()).ok());
        assert!(contents.any(|it| it == b"first\n"));
    }

    fn behavior(&mut self) {
        self.run("model learn run.trace --program sort -o model.toml");
        let findings = self.analyze("behavior --model model.toml", 0).0;
        assert!(findings.is_empty(), "{findings:#?}");
        let stricter = text(&self.user.read("model.toml")).replace("/tmp/note", "/tmp/other");
        self.user.write("model.toml", stricter);
        self.assert_says("behavior --model model.toml", 1, "/tmp/note");
    }

    /// The second recording is of a container, and so tries the disk and the PID namespace too.
    fn intrusion(&mut self) {
        let options = "intrusion --baseline normal.json --evidence calls";
        self.run("model baseline run.trace -o normal.json");
        self.assert_says(options, 0, "it scores 0.0");

        self.user.write("app.tar", images::container());
        self.record(&["--rootfs", "app.tar"], INTRUSION);
        self.assert_says(options, 1, "the amount `errors` is");
        self.assert_says("processes", 0, "2 in its namespace");
    }

    fn contest(&mut self) {
        let toy = Toy::new("stack");
        self.throw(&toy, &Script::type1("ebp", ALL).smash(&toy, "// BUG"));
        let said = self.analyze("pov-classify,kernel-integrity", 1);
        assert_eq!(said.one("verdict")["class"], "type1");
        assert_eq!(said.one("verdict")["agrees"], true);
        assert_eq!(said.one("root-cause")["flaw"], "overflow");
        assert_eq!(
            said.one("root-cause")["pc"],
            toy.instruction("// BUG", "call")
        );
        assert!(said.0.iter().all(|it| it["analyzer"] == "pov-classify"));

        let said = self.analyze("cost", 0);
        for field in ["instructions", "resident", "faults"] {
            let cost = said.one("cost");
            assert!(cost[field].as_u64() > Some(0), "{cost}");
        }
    }

    /// `cgc throw` takes only the default kernel, so this records through the library.
    fn throw(&self, toy: &Toy, script: &Script) {
        let store = Store::at(&self.user.home);
        let profile = host::measurement().profile.clone();
        let recorder = Recorder::emulated(&store, profile, Backend::Jit);
        let guest = library::guest_with(&store, &self.kernel.image());
        let base = recorder.base(&guest, false, &|_| {}).unwrap();
        let challenge = Executable::load(&store, toy.path.as_ref()).unwrap();
        let setup = cgc_throw::setup(challenge, Duration::from_secs(10));
        self.user.write("pov.xml", script.xml());
        let throw = Throw::load(&store, &self.user.path("pov.xml"), [setup.seed; 2]).unwrap();
        fs::remove_file(self.user.path("run.trace")).unwrap();
        let trace = File::create(self.user.path("run.trace")).unwrap();
        let mut runner = SessionRunner::new(recorder, base);
        runner.throw(&setup, &throw, Some(trace)).unwrap();
    }
}

#[test]
fn every_pass_understands_the_oldest_and_newest_kernels() {
    for kernel in chosen_or(OLDEST_AND_NEWEST) {
        println!("trying {}", kernel.series);
        let mut trial = Trial {
            kernel,
            user: User::new(),
            passes: BTreeSet::new(),
        };
        trial.record(&["--copy", "/usr/bin/sort"], SCRIPT);
        trial.vetting();
        trial.listings();
        trial.behavior();
        trial.intrusion();
        trial.contest();
        let built_in = reprise::PASSES.iter().map(|pass| pass.name.to_owned());
        assert_eq!(trial.passes, built_in.collect());
    }
}

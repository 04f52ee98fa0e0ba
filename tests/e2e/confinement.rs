//! A guest that got out of the emulator would reach its own run's files, and no others.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use reprise_schema::Trace;
use reprise_store::Store;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::{Pid, Signal, kill_process};

use crate::behavior::{ask, planner_user};
use crate::support::cli::{Ran, User};
use crate::support::service::{client, under};
use crate::support::{decree, guests, images, text, until};

/// Has the files that `breakout.c` goes for, in the folder that outputs go to.
pub fn victim() -> User {
    let user = User::with_own_store();
    assert!(
        user.run(&["doctor", "--json"]).json()["landlock"].is_number(),
        "this test needs a kernel with Landlock"
    );
    user.write("secret", "the user's own");
    let store = Store::at(&user.home);
    let other = store.put(b"another run's files").unwrap();
    symlink(store.path(other), user.path("other-image")).unwrap();
    user.shell("echo x >/tmp/x").expect(0);
    fs::rename(user.path("run.trace"), user.path("input.trace")).unwrap();
    user
}

impl User {
    pub fn with_breakout(&self, words: &str) -> Command {
        self.write("victim", "");
        self.write("report", "");
        let mut command = self.command(&Vec::from_iter(words.split(' ')));
        command.env("LD_PRELOAD", guests::library("breakout"));
        command
    }

    /// The distinct lines of its report, but for threads that ended before any guest ran.
    pub fn actions(&self) -> BTreeSet<String> {
        let report = text(&self.read("report"));
        let lines = Vec::from_iter(report.lines().filter_map(|line| line.split_once(' ')));
        let early = &lines[..lines
            .iter()
            .position(|(_, actions)| actions.starts_with("guest"))
            .unwrap_or(0)];
        let counts = |(thread, actions): &&(&str, &str)| {
            *actions != "ended" && !early.contains(&(thread, "ended"))
        };
        lines
            .iter()
            .filter(counts)
            .map(|&(_, actions)| actions.into())
            .collect()
    }

    /// A guest runs, and on no occasion does more than this succeed.
    #[track_caller]
    fn confines(&self, words: &str, status: i32, allowed: &str) -> BTreeSet<String> {
        Ran::from(self.with_breakout(words).output().unwrap()).expect(status);
        let actions = self.actions();
        let is_within = |line: &String| line.split(' ').skip(1).all(|action| action == allowed);
        assert!(
            actions.iter().any(|line| line.starts_with("guest")) && actions.iter().all(is_within),
            "{words}: {actions:?}"
        );
        actions
    }
}

#[test]
fn without_confinement_every_action_succeeds() {
    let user = victim();
    Ran::from(
        user.with_breakout("replay input.trace")
            .env("REPRISE_CONFINE", "off")
            .output()
            .unwrap(),
    )
    .expect(0);
    let actions = user.actions();
    let all = "guest read write create remove change-input list list-store other-image";
    // The first thread to try has removed the file.
    assert!(
        actions.contains(all) || actions.contains(&all.replace(" remove", "")),
        "{actions:?}"
    );
    assert!(!user.path("victim").exists());
}

#[test]
fn each_thread_of_a_recorder_is_confined() {
    let user = victim();
    user.write("root.tar", images::busybox().bytes());
    for words in [
        "record --engine emu -o new.trace -p 0:80 --allow host:9 --rootfs root.tar -- sh -c echo>/x;sync",
        "record --engine emu -o new.trace --force --rotate-every 0.1 -- sleep 0.3",
        "record --engine emu -o new.trace --force --rotate-every 0.1 -- true",
        "branch input.trace --at 1000 -o branch.trace",
    ] {
        assert_eq!(
            Vec::from_iter(user.confines(words, 0, "")),
            ["guest", "network", "thread"]
        );
    }
    // These store an image whose hash is not known yet, and so may read any whose hash they know.
    assert!(
        user.confines("prepare web --engine emu -- true", 0, "other-image")
            .contains("network other-image")
    );
    let with_boot = user.confines(
        "record --engine emu -o boot.trace --memory 128M -- true",
        0,
        "other-image",
    );
    assert!(
        with_boot.contains("network other-image") && with_boot.contains("network"),
        "{with_boot:?}"
    );
}

#[test]
fn each_command_that_replays_is_confined() {
    let user = victim();
    user.write(
        "poll.xml",
        "<pov><cbid>any</cbid><replay><write><data>x</data></write></replay></pov>",
    );
    let echo = decree::program("echo");
    // A guest for CGC programs has an older CPU, and so a boot of its own.
    user.run(&[
        "cgc",
        "poll",
        "--engine=emu",
        "--cb",
        &echo,
        "--xml=poll.xml",
    ])
    .expect(0);
    for (words, status) in [
        ("replay input.trace --checkpoints 0.001", 0),
        ("replay input.trace", 0),
        ("analyze input.trace -a coverage -o .", 0),
        ("analyze input.trace --db event.db", 0),
        ("diff input.trace input.trace", 0),
        ("pack input.trace -o packed", 0),
        ("export pcap input.trace --force -o packed", 0),
        ("export memory input.trace -o core", 0),
        ("export listfile input.trace -o list", 0),
        ("export files input.trace --force -o .", 0),
        ("model baseline input.trace -o baseline", 2),
        ("debug input.trace -- -batch -ex=stepi", 0),
        (
            &format!("cgc poll --engine emu --cb {echo} --xml poll.xml -o ."),
            0,
        ),
        (
            &format!("cgc throw --cb {echo} --pov poll.xml -o throw.trace"),
            1,
        ),
        (&format!("cgc rethrow throw.trace --cb {echo} -o again"), 0),
    ] {
        user.confines(words, status, "");
    }
    assert!(!user.path("event.db-wal").exists());

    // A folder's traces are not opened beforehand, and one may lie elsewhere.
    fs::create_dir(user.path("folder")).unwrap();
    symlink("../input.trace", user.path("folder/link.trace")).unwrap();
    user.confines("analyze folder", 0, "other-image");
    user.confines("analyze .", 0, "other-image");
}

#[test]
fn confinement_follows_links_and_a_folder_that_is_replaced() {
    let user = victim();
    let snapshot = Store::at(&user.home).path(
        Trace::open(&user.path("input.trace"))
            .unwrap()
            .header
            .snapshot,
    );
    fs::rename(&snapshot, user.path("moved")).unwrap();
    symlink(user.path("moved"), snapshot).unwrap();
    for folder in ["round", "results"] {
        fs::create_dir(user.path(folder)).unwrap();
    }
    symlink("results/new.db", user.path("event.db")).unwrap();

    let mut follower = user.command(&["analyze", "round", "--follow", "--db", "event.db"]);
    let mut follower = follower
        .stderr(fs::File::create(user.path("said")).unwrap())
        .spawn()
        .unwrap();
    user.write("round/stray", "");
    until(|| text(&user.read("said")).contains("skipped files"));
    fs::create_dir(user.path("next")).unwrap();
    symlink("../input.trace", user.path("next/link.trace")).unwrap();
    renameat_with(
        CWD,
        user.path("next"),
        CWD,
        user.path("round"),
        RenameFlags::EXCHANGE,
    )
    .unwrap();
    let query = [
        "-cmd",
        ".timeout 9000",
        &user.path("event.db").display().to_string(),
        "SELECT verdict FROM verdicts",
    ]
    .map(String::from);
    let verdict = || client("sqlite3", &query.each_ref().map(String::as_str)).text();
    until(|| !["", "pending\n"].contains(&&*verdict()));
    kill_process(Pid::from_child(&follower), Signal::TERM).unwrap();
    assert!(
        follower.wait().unwrap().success(),
        "{}",
        text(&user.read("said"))
    );
    assert_eq!(verdict(), "clean\n");
}

#[test]
fn a_diagnosis_and_a_recovery_are_confined() {
    let user = victim();
    client(
        "cp",
        &[
            "-r",
            planner_user().path(".").to_str().unwrap(),
            user.path("").to_str().unwrap(),
        ],
    );
    user.write("srv/images/coast", "!3,0,0,0,0");
    let service = user.start_planner();
    ask(&service, "IMAGE coast");
    service.stop();
    user.confines("diagnose run.trace --model model.toml", 1, "");
    user.confines("recover run.trace --model model.toml", 0, "");
    assert!(
        user.confines(
            "recover run.trace --model model.toml -o new.trace --timeout 8",
            0,
            ""
        )
        .contains("network")
    );
}

#[test]
fn a_recovery_runs_its_steps_itself_and_stops_at_one_that_fails() {
    let user = planner_user();
    user.write("srv/images/coast", "!3,0,0,0,0");
    let service = user.start_planner();
    ask(&service, "IMAGE coast");
    service.stop();
    let model = text(&user.read("model.toml"));
    let failing = model.replace("echo safe >/srv/loader", "echo no $((1 + 1)); exit 9");
    user.write("model.toml", failing);
    user.run(&[
        "recover",
        "run.trace",
        "--model",
        "model.toml",
        "-o",
        "new.trace",
    ])
    .expect(2)
    .says("the recovery in new.trace is incomplete")
    .says("exit 9` failed with exit status: 9: no 2");
}

#[test]
fn a_kernel_without_landlock_still_records_and_doctor_says_so() {
    let user = User::new();
    let lacking = [
        "strace",
        "-o",
        "/dev/null",
        "-e",
        "landlock_create_ruleset",
        "-e",
        "inject=all:error=ENOSYS",
    ];
    let run = |command| Ran::from(under(&lacking, &command).output().unwrap()).expect(0);
    assert!(
        run(user.command(&["doctor"]))
            .text()
            .contains("this kernel lacks Landlock")
    );
    assert!(run(user.command(&["doctor", "--json"])).json()["landlock"].is_null());
    let recorded = run(user.recorder(&["-q"], &["echo", "hello"]));
    assert_eq!((&*recorded.text(), &*recorded.stderr), ("hello\n", ""));
    user.replays_as(&recorded);
}

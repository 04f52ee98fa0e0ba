//! `record`, `replay` and `info`, as a user meets them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::cli::{REPRISE, Ran, User};
use crate::support::{terminal, text};

#[test]
fn each_run_has_fresh_entropy_and_the_hosts_time() {
    let user = User::new();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let draws = [(); 2].map(|()| {
        let before = now();
        let recorded = user
            .shell("head -c 16 /dev/urandom | od -x; sleep 2; date +%s")
            .expect(0);
        let date: u64 = recorded.text().lines().last().unwrap().parse().unwrap();
        assert!(
            (before + 2..=now()).contains(&date),
            "{date} is not 2 s after {before}"
        );
        user.replays_as(&recorded);
        recorded.text().lines().next().unwrap().to_owned()
    });
    assert_ne!(draws[0], draws[1]);
}

#[test]
fn streams_are_binary_safe_and_separate() {
    let user = User::new();
    let mut random = fastrand::Rng::with_seed(1);
    user.write(
        "input",
        (0..1_500_000).map(|_| random.u8(..)).collect::<Vec<_>>(),
    );
    let mut recorder = user.recorder(&[], &["sh", "-c", "cat; printf 'apart' >&2; exit 42"]);
    let recorded = Ran::from(
        recorder
            .stdin(File::open(user.path("input")).unwrap())
            .output()
            .unwrap(),
    )
    .expect(42);
    assert!(recorded.stdout == user.read("input"));
    assert_eq!(recorded.stderr, "apart");
    user.replays_as(&recorded);
    assert_eq!(
        user.run(&["replay", "--quiet", "run.trace"]).stderr,
        "apart"
    );
}

#[test]
fn statuses_are_a_shells() {
    let user = User::new();
    user.shell("kill -SEGV $$").expect(139);
    user.record(&[], &["no-such-program"])
        .expect(127)
        .says("no-such-program");
    user.record(
        &["--timeout", "0.3"],
        &["sh", "-c", "echo begun; while :; do :; done"],
    )
    .expect(124)
    .says("time limit");
    assert_eq!(
        user.run(&["replay", "--json", "run.trace"])
            .expect(0)
            .json()["ending"],
        "timed-out"
    );
}

#[test]
fn options_reach_the_guest() {
    let user = User::new();
    user.write("notes/a.txt", "copied\n");
    let options = [
        "--copy",
        "notes:/srv",
        "--memory",
        "192M",
        "--append",
        "reprise.mark=1",
        "--env",
        "A=b c",
        "--user",
        "nobody",
    ];
    let script = "cat /srv/a.txt /proc/cmdline; echo $A; id -u; pwd; awk '/MemTotal/ { print int($2 / 65536) }' /proc/meminfo";
    let recorded = user.record(&options, &["sh", "-c", script]).expect(0);
    let output = recorded.text();
    let folder = user.path("").canonicalize().unwrap();
    let lines: Vec<_> = output.lines().collect();
    assert!(lines[1].ends_with("reprise.mark=1"), "{output}");
    assert_eq!(
        [lines[0], lines[2], lines[3], lines[4], lines[5]],
        ["copied", "b c", "65534", folder.to_str().unwrap(), "2"]
    );
    user.replays_as(&recorded);
}

#[test]
fn a_users_own_kernel_and_initrd_boot() {
    let user = User::new();
    let store = reprise_store::Store::at(&user.home);
    user.write(
        "vmlinuz",
        &*store
            .get(crate::support::library::default_guest(&store).system.kernel)
            .unwrap(),
    );
    user.write("root/etc/greeting", "from the initrd\n");
    let pack = Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc | gzip"])
        .current_dir(user.path("root"))
        .output();
    user.write("initrd", pack.unwrap().stdout);
    // A store of its own, since the initrd's times make each snapshot a new one.
    let home = user.path("store");
    let options = ["--kernel", "vmlinuz", "--initrd", "initrd"];
    let recorded = Ran::from(
        user.recorder(&options, &["/usr/bin/cat", "/etc/greeting"])
            .env("REPRISE_HOME", &home)
            .output()
            .unwrap(),
    );
    assert_eq!(recorded.expect(0).text(), "from the initrd\n");
    Ran::from(
        user.command(&["replay", "run.trace"])
            .env("REPRISE_HOME", &home)
            .output()
            .unwrap(),
    )
    .expect(0);
}

#[test]
fn a_trace_of_true_is_small_and_info_describes_it() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let info = user.run(&["info", "--json", "run.trace"]).expect(0).json();
    assert!(user.read("run.trace").len() < 16_000);
    assert_eq!(info["size"], user.read("run.trace").len());
    assert_eq!(
        [&info["engine"], &info["command"][0], &info["ending"]],
        ["emu", "true", "exited"]
    );
    assert_eq!(
        info["digest"],
        user.run(&["replay", "--json", "run.trace"]).json()["digest"]
    );
    assert!(
        user.run(&["info", "run.trace"])
            .text()
            .contains("exited with status 0")
    );
}

#[test]
fn auto_and_doctor_agree_and_say_why() {
    let user = User::new();
    let doctor = user.run(&["doctor", "--json"]).expect(0).json();
    let [engine, reason] = ["engine", "reason"].map(|field| doctor[field].as_str().unwrap());
    user.run(&["record", "-o", "run.trace", "true"])
        .expect(0)
        .says(&format!("on the {engine} engine: {reason}"));
    assert_eq!(
        user.run(&["info", "--json", "run.trace"]).json()["engine"],
        engine
    );
}

/// Starts recording a script, and returns once it has printed a line.
fn start(user: &User, script: &str) -> (Child, impl BufRead + use<>) {
    let mut child = user
        .recorder(&[], &["sh", "-c", script])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

#[test]
fn a_closed_output_gives_the_command_sigpipe() {
    let user = User::new();
    let (mut child, output) = start(&user, "exec yes");
    drop(output);
    assert_eq!(child.wait().unwrap().code(), Some(141));
    user.run(&["replay", "--json", "run.trace"]).expect(0);
}

#[test]
fn an_interrupted_recording_is_whole() {
    let user = User::new();
    for signal in [Signal::INT, Signal::TERM] {
        let (mut child, _output) = start(&user, "echo begun; sleep 100");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!(
            user.run(&["replay", "run.trace"])
                .expect(0)
                .says("interrupted")
                .text(),
            "begun\n"
        );
    }
}

/// Runs `reprise` on a terminal of its own. At each prompt it types the reply. Returns all it
/// showed.
pub fn on_terminal(user: &User, args: &[&str], dialogue: &[(&str, &str)]) -> (Option<i32>, String) {
    let (mut ours, theirs) = terminal::open();
    tcsetwinsize(
        &ours,
        Winsize {
            ws_row: 33,
            ws_col: 101,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
    let mut command = Command::new("setsid");
    command
        .args(["--ctty", "--wait", REPRISE])
        .args(args)
        .current_dir(user.path(""))
        .env("REPRISE_HOME", &user.home);
    command
        .stdin(theirs.try_clone().unwrap())
        .stdout(theirs.try_clone().unwrap())
        .stderr(theirs);
    let mut child = command.spawn().unwrap();
    drop(command);

    let mut shown = Vec::new();
    let mut dialogue = dialogue.iter().peekable();
    let mut byte = [0];
    while ours.read_exact(&mut byte).is_ok() {
        shown.extend(byte);
        if let Some((_, reply)) = dialogue.next_if(|(prompt, _)| shown.ends_with(prompt.as_bytes()))
        {
            ours.write_all(reply.as_bytes()).unwrap();
        }
    }
    (child.wait().unwrap().code(), text(&shown))
}

#[test]
fn a_terminal_is_interactive_and_its_replay_is_harmless() {
    let user = User::new();
    let script = r"trap 'echo caught; exit 7' INT; stty size; printf 'name? '; read name; printf '\033[2J%s!' $name; while :; do sleep 0.1; done";
    let record = [
        "record",
        "--engine",
        "emu",
        "--timeout",
        "60",
        "-o",
        "run.trace",
        "sh",
        "-c",
        script,
    ];
    let (status, shown) = on_terminal(
        &user,
        &record,
        &[("name? ", "Adx\x7fa\r"), ("Ada!", "\x03")],
    );
    assert!(
        status == Some(7) && shown.starts_with("33 101\r\n") && shown.contains("caught"),
        "{status:?} {shown:?}"
    );
    assert_eq!(user.run(&["replay", "run.trace"]).expect(0).text(), shown);

    let (status, shown) = on_terminal(&user, &["replay", "run.trace"], &[]);
    assert!(
        status == Some(0) && shown.contains(r"\u{1b}[2JAda!") && !shown.contains('\x1b'),
        "{shown:?}"
    );
}

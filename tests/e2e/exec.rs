//! Running commands in a guest while it is recorded.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::record::on_terminal;
use crate::support::cli::{Ran, User};
use crate::support::images::container;

/// A `reprise` in the background, which is killed if the test fails.
struct Background(Child, BufReader<ChildStdout>);

impl Background {
    /// Returns once the command has printed `ready`.
    fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut started = Self(child, output);
        assert_eq!(started.line(), "ready\n");
        started
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line
    }

    /// Closes its input, and waits for its end.
    fn finish(mut self) -> Ran {
        drop(self.0.stdin.take());
        let mut stdout = Vec::new();
        let mut stderr = String::new();
        self.1.read_to_end(&mut stdout).unwrap();
        self.0
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut stderr)
            .unwrap();
        Ran {
            status: self.0.wait().unwrap().code(),
            stdout,
            stderr,
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Records a guest that lasts until it is [finished](Background::finish), and then runs `last`.
fn recording(user: &User, options: &[&str], last: &str) -> Background {
    let options = [options, &["--timeout", "120"]].concat();
    Background::start(user.recorder(&options, &["sh", "-c", &format!("echo ready; cat; {last}")]))
}

fn exec(user: &User, options: &[&str], script: &str) -> Command {
    user.command(&[&["exec", "run.trace"], options, &["--", "sh", "-c", script]].concat())
}

fn ran(mut command: Command) -> Ran {
    command.output().unwrap().into()
}

fn replayed(user: &User) -> String {
    user.run(&["replay", "run.trace"])
        .expect(0)
        .says("verified")
        .text()
}

#[test]
fn a_command_joins_a_container_and_ends_with_it() {
    let user = User::new();
    user.write("app.tar", container());
    let run = recording(&user, &["--rootfs", "app.tar"], "exit 5");
    let joined = ran(exec(&user, &[], "echo $PPID; cat /proc/1/comm; exit 3"));
    assert_eq!(joined.expect(3).text(), "0\nsh\n");
    let lasting = Background::start(exec(&user, &[], "echo ready; exec sleep 600"));
    run.finish().expect(5);
    lasting.finish().expect(137);
    assert_eq!(replayed(&user), "ready\n");
}

#[test]
fn a_command_runs_as_if_here_and_replays_unseen() {
    let user = User::new();
    let run = recording(
        &user,
        &[
            "--env",
            "A=run",
            "--env",
            "B=run",
            "--workdir",
            "/srv",
            "--user",
            "7",
        ],
        "cat flag",
    );
    let shown = ran(exec(
        &user,
        &["--env", "B=mine"],
        "echo $A $B $PWD $(id -u); echo rotated | tee flag >&2; exit 7",
    ));
    assert_eq!(shown.expect(7).says("rotated").text(), "run mine /srv 0\n");
    let options = ["--user", "nobody", "--workdir", "sub"];
    assert_eq!(
        ran(exec(&user, &options, "echo $PWD $(id -u); kill $$"))
            .expect(143)
            .text(),
        "/srv/sub 65534\n"
    );

    let mut random = fastrand::Rng::with_seed(1);
    let input: Vec<_> = (0..1_000_000).map(|_| random.u8(..)).collect();
    user.write("input", &input);
    let mut cat = exec(&user, &[], "cat");
    cat.stdin(File::open(user.path("input")).unwrap());
    assert!(ran(cat).expect(0).stdout == input);

    let script = "stty size; printf 'name? '; read name; echo $name!";
    let (status, shown) = on_terminal(
        &user,
        &["exec", "run.trace", "sh", "-c", script],
        &[("name? ", "Ada\r")],
    );
    assert_eq!(
        (status, &*shown),
        (Some(0), "33 101\r\nname? Ada\r\nAda!\r\n")
    );

    assert_eq!(run.finish().expect(0).text(), "rotated\n");
    assert_eq!(replayed(&user), "ready\nrotated\n");
}

#[test]
fn a_running_service_is_patched_and_restarted_from_the_trace_alone() {
    let user = User::new();
    fs::copy("/bin/sleep", user.path("service")).unwrap();
    let mut run = recording(&user, &["--copy", "service:/srv/service"], "");
    let start = "/srv/service 1000 & until [ /proc/$!/exe -ef /srv/service ]; do sleep 0.01; done";
    ran(exec(&user, &[], start)).expect(0);

    fs::copy("/bin/echo", user.path("service")).unwrap();
    let images = || user.run(&["info", "--json", "run.trace"]).json()["images"].clone();
    let before = images();
    user.run(&["exec", "run.trace", "--copy", "service:/srv/service"])
        .expect(0);
    ran(exec(
        &user,
        &[],
        "killall service && mkfifo /go && { cat /go && /srv/service patched & }",
    ))
    .expect(0);
    ran(exec(&user, &[], ": >/go")).expect(0);
    assert_eq!(
        run.line(),
        "patched\n",
        "what a command leaves behind writes to the run's output"
    );

    run.finish().expect(0);
    assert!(before.is_array() && images() == before);
    fs::remove_file(user.path("service")).unwrap();
    assert_eq!(replayed(&user), "ready\npatched\n");
}

#[test]
fn clients_that_stall_or_vanish_hold_nothing_up() {
    let user = User::new();
    let mut run = recording(&user, &[], "");
    let stalled = Background::start(exec(&user, &[], "echo ready; exec yes"));
    let waiting = Background::start(exec(&user, &[], "echo ready; exec sleep 1000"));
    run.0.stdin.as_ref().unwrap().write_all(b"alive\n").unwrap();
    assert_eq!(run.line(), "alive\n");

    let piped = Background::start(exec(&user, &[], "echo ready; head -c 900000 /dev/zero"));
    assert_eq!(piped.finish().expect(0).stdout.len(), 900_000);
    ran(exec(&user, &[], "pidof yes")).expect(0);
    drop(stalled);
    ran(exec(
        &user,
        &[],
        "while pidof yes; do sleep 0.01; done; pidof sleep",
    ))
    .expect(0);

    run.finish().expect(0);
    waiting
        .finish()
        .expect(125)
        .says("the recording ended before the command did");
    assert_eq!(replayed(&user), "ready\nalive\n");
}

#[test]
fn mistakes_are_named_and_the_run_goes_on() {
    let user = User::new();
    ran(exec(&user, &[], "true"))
        .expect(125)
        .says("nothing is recording to run.trace");

    let run = recording(&user, &[], "cat /flag");
    user.write("flag", "old\n");
    user.run(&["exec", "run.trace", "--copy", "flag:/flag"])
        .expect(0);
    user.run(&["exec", "run.trace", "no-such-command"])
        .expect(127)
        .says("command not found");
    ran(exec(&user, &["--user", "bob"], "true"))
        .expect(125)
        .says("no user `bob`");
    ran(exec(&user, &["--copy", "absent"], "true"))
        .expect(125)
        .says("absent into the guest");
    ran(exec(&user, &["--copy", "flag:/etc"], "true"))
        .expect(125)
        .says("cannot make /etc");

    user.write("flag", [b'x'; 200_000]);
    ran(exec(&user, &[], "mount -o remount,size=100k /dev/shm")).expect(0);
    ran(exec(&user, &["--copy", "flag:/flag"], "true"))
        .expect(125)
        .says("too small for the copied files");

    assert_eq!(run.finish().expect(0).text(), "old\n");
    assert_eq!(replayed(&user), "ready\nold\n");
    ran(exec(&user, &[], "true"))
        .expect(125)
        .says("nothing is recording");
}

#[test]
fn a_hundred_commands_run_at_once_and_no_more() {
    let user = User::new();
    let run = recording(&user, &[], "true");
    let exec = || {
        user.command(&[
            "exec",
            "run.trace",
            "--",
            "sh",
            "-c",
            "echo ready; exec cat",
        ])
    };
    let mut running = Vec::from_iter((0..100).map(|_| Background::start(exec())));
    Ran::from(exec().output().unwrap())
        .expect(125)
        .says("100 commands already");
    running.pop().unwrap().finish().expect(0);
    run.finish().expect(0);
}

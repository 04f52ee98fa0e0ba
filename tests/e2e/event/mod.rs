//! A whole event: its database, its budgets, following it, a cluster, and the report.

mod benign;
mod browser;
mod cluster;
mod current;
mod database;
mod follow;
mod incidents;
mod page;
mod progress;
mod report;
mod upgrade;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use reprise_schema::{Kind, Source};
use rustix::process::{Pid, Signal, kill_process};

use crate::pov_classify::truth::Toy;
use crate::support::cli::User;
use crate::support::service::{Service, client};
use crate::support::{decree, lasting, traces};

const POLLS: usize = 100;
const MARKUP: &str = "</script><img src=x onerror=alert(1)>\x1b[2J";

/// A folder with `polls`, and with `mixed`, which has traces of every verdict and a stray file.
static EVENT: LazyLock<PathBuf> = LazyLock::new(|| {
    let user = User::new();
    let folder = lasting("event");
    fs::remove_dir_all(&folder).unwrap();
    fs::create_dir_all(folder.join("mixed/povs")).unwrap();
    let keep =
        |name: &str| fs::copy(user.path("run.trace"), folder.join("mixed").join(name)).unwrap();

    for number in 0..POLLS {
        let steps =
            format!("<write><data>{number}\\n\\n</data></write><read><delim>\\n</delim></read>");
        user.write(
            &format!("xml/{number}.xml"),
            format!("<pov><cbid>echo</cbid><replay>{steps}</replay></pov>"),
        );
    }
    let echo = decree::program("echo");
    let polls = folder.join("polls");
    let poll = [
        "cgc", "poll", "--engine", "emu", "--team", "red", "--round", "1", "--xml", "xml", "--cb",
    ];
    user.run(&[&poll[..], &[&echo, "-o", polls.to_str().unwrap()]].concat())
        .expect(0);
    fs::copy(polls.join("0.trace"), folder.join("mixed/poll.trace")).unwrap();

    for (team, round, byte) in [("red", "2", "41"), ("blue", "10", "42")] {
        let request = format!(
            "<write><data format=\"hex\">40000000{}</data></write>",
            byte.repeat(64)
        );
        user.throw_actions(
            &[&Toy::new("loop").path],
            &request,
            &["--team", team, "--round", round],
        )
        .expect(0);
        keep(&format!("povs/{team}.trace"));
    }

    // A subshell gives itself a hostile name, and talks over TCP. A report has that name from its
    // exit, and the cut trace stops at its last event. The sleep logs one after the exit.
    let script = r"(printf '<b>\033[2J</b>' >/proc/self/comm; nc -l -p 7 </dev/null & until nc 127.0.0.1 7 </dev/null; do :; done); sleep 0.05";
    user.record(
        &["--team", MARKUP, "--service", "talk"],
        &["sh", "-c", script],
    )
    .expect(0);
    traces::rewrite(
        &user.path("run.trace"),
        &folder.join("mixed/cut.trace"),
        |entries| _ = entries.pop(),
    );
    traces::alter(
        &user.path("run.trace"),
        &folder.join("mixed/altered.trace"),
        |event| match &mut event.kind {
            Kind::Input {
                source: Source::WallClock,
                bytes,
            } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
            _ => false,
        },
    );
    let mut damaged = user.read("run.trace");
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(folder.join("mixed/damaged.trace"), damaged).unwrap();
    fs::write(folder.join("mixed/junk.trace"), "no trace").unwrap();
    fs::write(folder.join("mixed/notes.txt"), "nor this").unwrap();

    user.shell("awk 'BEGIN { for (i = 0; i < 400000; i++) sum += i }'")
        .expect(0);
    keep("a-spinner.trace");
    folder
});

/// Far more than each trace needs, but for the spinner.
const BUDGET: [&str; 2] = ["--max-instructions", "100M"];

fn event(name: &str) -> String {
    EVENT.join(name).to_str().unwrap().into()
}

impl User {
    /// Records round 4 of a web server that has this flag in `/tmp/www/flag`. Each request is a
    /// client's address and a path.
    fn serve_flag(&self, trace: &str, flag: &str, requests: &[(&str, &str)]) {
        let script = r#"mkdir -p /tmp/www/cgi-bin; cd /tmp/www; echo "$0" >flag
            printf '#!/bin/sh\nkill -SEGV $$\n' >cgi-bin/die
            printf '#!/bin/sh\necho; base64 ../flag\n' >cgi-bin/encode
            chmod +x cgi-bin/*; httpd -f"#;
        let mut recorder = self.command(&["record", "--engine", "emu", "--round", "4"]);
        recorder.args([
            "--publish",
            "0:80",
            "-o",
            trace,
            "--",
            "sh",
            "-c",
            script,
            flag,
        ]);
        let service = Service::start(recorder);
        for (address, path) in requests {
            // A request that crashes its program gets no reply, so the status does not matter.
            Command::new("curl")
                .args(["--noproxy", "*", "--interface", address, &service.url(path)])
                .output()
                .unwrap();
        }
        service.stop();
    }

    /// A line for each row, with `|` between the columns.
    pub fn query(&self, database: &str, sql: &str) -> String {
        client(
            "sqlite3",
            &[
                "-cmd",
                ".timeout 10000",
                self.path(database).to_str().unwrap(),
                sql,
            ],
        )
        .text()
        .trim()
        .into()
    }
}

/// A program in the background, with both its outputs as one. It is killed if it is dropped.
struct Running {
    child: Child,
    said: BufReader<std::io::PipeReader>,
}

impl Running {
    fn start(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        Self {
            child,
            said: BufReader::new(reader),
        }
    }

    /// Waits for a line with this phrase.
    #[track_caller]
    fn says(&mut self, phrase: &str) -> String {
        let mut lines = (&mut self.said)
            .lines()
            .map(|line| line.unwrap())
            .inspect(|line| println!("{line}"));
        lines
            .find(|line| line.contains(phrase))
            .unwrap_or_else(|| panic!("it never said {phrase:?}"))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// All else that it says.
    #[track_caller]
    fn ends_with(mut self, status: i32) -> String {
        let mut rest = String::new();
        self.said.read_to_string(&mut rest).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{rest}");
        rest
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

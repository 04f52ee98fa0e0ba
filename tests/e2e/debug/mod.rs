//! `reprise debug`, under real GDB and under clients of our own.

mod bookmarks;
mod gdb;
pub mod moves;
mod protocol;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::LazyLock;

use crate::support::cli::User;
use crate::support::{project, text};

/// Builds `rewind.c` and records it as far as its crash. Going backwards, GDB 13 takes each column
/// for a line.
fn record_rewind(width: &str) -> User {
    let user = User::new();
    let source = project("tests/guests/rewind.c");
    let mut gcc = Command::new("gcc");
    gcc.args([
        width,
        "-g",
        "-gno-column-info",
        "-O0",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-o",
    ])
    .arg(user.path("rewind"))
    .arg(source);
    assert!(gcc.status().unwrap().success());
    user.record(&[], &["./rewind"]).expect(128 + 11);
    user
}

/// A user with a copy of one recording, which is then vetted only once.
fn with_rewind() -> User {
    static TRACE: LazyLock<Vec<u8>> = LazyLock::new(|| record_rewind("-m64").read("run.trace"));
    let user = User::new();
    user.write("run.trace", &*TRACE);
    user
}

impl User {
    /// Has GDB run the lines of `dialogue` that begin with `>`. Each of the others must be in the
    /// answer to the command above it, in order, unless it begins with `!`: then it must not be.
    #[track_caller]
    fn converse(&self, words: &[&str], dialogue: &str) {
        const MARK: &str = "@@@";
        let mut command = self.command(&["debug"]);
        let log = File::create(self.path("log")).unwrap();
        command
            .args(words)
            .args(["--", "-nx", "-batch"])
            .env_remove("DEBUGINFOD_URLS");
        let mut expected = vec![Vec::new()];
        for line in dialogue
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
        {
            if let Some(typed) = line.strip_prefix("> ") {
                command.args([
                    "-ex",
                    &format!("echo {MARK}{}\\n", expected.len()),
                    "-ex",
                    typed,
                ]);
                expected.push(Vec::new());
            } else {
                expected.last_mut().unwrap().push(line);
            }
        }
        command
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .status()
            .unwrap();
        let log = text(&self.read("log")).replace("warning: File transfers", "File transfers");
        assert_eq!(log.split(MARK).count(), expected.len(), "{log}");
        for (number, (answer, phrases)) in log.split(MARK).zip(expected).enumerate() {
            let mut rest = answer;
            for phrase in phrases {
                match phrase.strip_prefix('!') {
                    Some(phrase) => {
                        assert!(
                            !answer.contains(phrase),
                            "{phrase:?} is in answer {number} of:\n{log}"
                        )
                    }
                    None => {
                        rest = rest
                            .split_once(phrase)
                            .unwrap_or_else(|| {
                                panic!("no {phrase:?} in answer {number} of:\n{log}")
                            })
                            .1
                    }
                }
            }
        }
    }

    fn listen(&self, words: &[&str]) -> Listening {
        let mut command = self.command(&["debug", "--listen", "0"]);
        let mut child = command.args(words).stderr(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stderr.take().unwrap());
        let mut listening = Listening {
            child,
            said,
            address: String::new(),
        };
        listening.address = listening.says("listening on ");
        listening
    }

    fn bookmarks(&self) -> String {
        fs::read_to_string(self.path("run.trace.bookmarks")).unwrap()
    }
}

struct Listening {
    child: Child,
    said: BufReader<ChildStderr>,
    address: String,
}

impl Listening {
    /// Waits for a line with this phrase, and returns the rest of it.
    fn says(&mut self, phrase: &str) -> String {
        let mut lines = (&mut self.said)
            .lines()
            .map(|line| line.unwrap())
            .inspect(|line| println!("{line}"));
        lines
            .find_map(|line| Some(line.split_once(phrase)?.1.into()))
            .expect(phrase)
    }

    fn connect(&self) -> Client {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(stream)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

struct Client(TcpStream);

impl Client {
    fn byte(&mut self) -> u8 {
        let mut byte = [0];
        self.0.read_exact(&mut byte).unwrap();
        byte[0]
    }

    fn send(&mut self, body: &str) {
        let sum = body.bytes().fold(0, u8::wrapping_add);
        self.0
            .write_all(format!("${body}#{sum:02x}").as_bytes())
            .unwrap();
    }

    fn receive(&mut self) -> String {
        let mut body = Vec::new();
        while self.byte() != b'$' {}
        loop {
            match self.byte() {
                b'#' => break,
                b'*' => body.extend(std::iter::repeat_n(
                    body[body.len() - 1],
                    usize::from(self.byte() - 29),
                )),
                byte => body.push(byte),
            }
        }
        self.0.read_exact(&mut [0; 2]).unwrap();
        text(&body)
    }

    /// What the server prints on the way is passed over.
    fn ask(&mut self, body: &str) -> String {
        self.send(body);
        std::iter::repeat_with(|| self.receive())
            .find(|reply| reply == "OK" || !reply.starts_with('O'))
            .unwrap()
    }

    fn monitor(&mut self, command: &str) -> String {
        let reply = self.ask(&format!("qRcmd,{}", hex::encode(command)));
        text(&hex::decode(reply.trim_start_matches("OK")).unwrap())
    }

    fn position(&mut self) -> u64 {
        self.monitor("where")
            .split(' ')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }
}

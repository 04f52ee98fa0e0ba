//! Starting servers and workers, and looking into them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::event::{Running, event};
use crate::support::cli::User;
use crate::support::service::ports;
use crate::support::until;

impl User {
    /// Its log goes to a file, since nobody would drain a pipe.
    pub(super) fn nats(&self, port: u16, settings: &str) -> Running {
        let log = self.path(&port.to_string());
        let own = format!(
            "server_name: s{port}, listen: 127.0.0.1:{port}, log_file: {log:?}, store_dir: {:?}, jetstream {{}}",
            log.with_extension("data")
        );
        let file = format!("{port}.conf");
        self.write(&file, format!("{own}\n{settings}"));
        let mut server = Command::new("nats-server");
        server.env(
            "PATH",
            format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
        );
        server.arg("-c").arg(self.path(&file));
        let mut server = Running::start(server);
        until(|| {
            let log = fs::read_to_string(&log).unwrap_or_default();
            assert!(
                server.child.try_wait().unwrap().is_none(),
                "nats-server has ended: {log}"
            );
            log.contains("Server is ready")
        });
        server
    }

    pub(super) fn worker(&self, words: &[&str]) -> Running {
        ready(self.command(&[&["worker", "-j1", "--queue"], words].concat()))
    }
}

/// Starts a worker, and waits until it takes jobs.
pub(super) fn ready(worker: Command) -> Running {
    let mut worker = Running::start(worker);
    worker.says("waiting for jobs");
    worker
}

/// One server, and a user who submits to it.
pub(super) struct Queue {
    server: Running,
    pub user: User,
    pub port: u16,
    pub address: String,
}

impl Queue {
    pub fn new(settings: &str) -> Self {
        let user = User::new();
        let [port] = ports();
        Self {
            server: user.nats(port, settings),
            user,
            port,
            address: format!("127.0.0.1:{port}"),
        }
    }

    pub fn restart_empty(&mut self) {
        self.server.child.kill().unwrap();
        self.server.child.wait().unwrap();
        let log = self.user.path(&self.port.to_string());
        fs::remove_dir_all(log.with_extension("data")).unwrap();
        fs::remove_file(log).unwrap();
        self.server = self.user.nats(self.port, "");
    }

    /// Analyzes these of the event's traces.
    pub fn submit(&self, database: &str, traces: &[&str]) -> Running {
        let mut command =
            self.user
                .command(&["analyze", "--db", database, "--queue", &self.address]);
        command.args(traces.iter().map(|trace| event(trace)));
        Running::start(command)
    }

    /// Each that the database has, once.
    pub fn verdicts(&self, database: &str) -> String {
        self.user
            .query(database, "SELECT DISTINCT verdict FROM verdicts ORDER BY 1")
    }

    /// Returns the subject on which the reply can be answered, and its body.
    pub fn exchange(&self, subject: &str, body: &str) -> (String, String) {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let publish = format!("PUB {subject} reply {}\r\n{body}\r\n", body.len());
        write!(socket, "CONNECT {{}}\r\nSUB reply 1\r\n{publish}").unwrap();
        let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
        let head = lines.find(|line| line.starts_with("MSG")).unwrap();
        (
            head.split(' ').nth(3).unwrap().into(),
            lines.next().unwrap(),
        )
    }

    /// Calls JetStream's API.
    pub fn request(&self, subject: &str, body: &str) -> Value {
        serde_json::from_str(&self.exchange(&format!("$JS.API.{subject}"), body).1).unwrap()
    }

    /// A count from the state of `jobs`, `answers` or `objects`, which is 0 before the stream is
    /// made.
    pub fn count(&self, stream: &str, what: &str) -> u64 {
        self.request(&format!("STREAM.INFO.reprise-{stream}"), "")["state"][what]
            .as_u64()
            .unwrap_or(0)
    }

    pub fn wait_for_jobs(&self, count: u64) {
        until(|| self.count("jobs", "messages") == count);
    }
}

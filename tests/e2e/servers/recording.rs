//! One server while it is recorded, and the trace with its truth afterwards.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::{Request, Sent, Server, guest};
use crate::support::cli::{Ran, User};
use crate::support::service::Service;
use crate::support::until;

pub struct Recording {
    server: Server,
    user: User,
    service: Service,
    recorded: Recorded,
}

pub struct Recorded {
    pub trace: PathBuf,
    /// Every connection that was made, in the order in which they ended.
    pub sent: Vec<Sent>,
}

impl Recording {
    /// Records the server's start into `trace`, an absolute path, and waits until it serves.
    pub fn start(server: Server, trace: &Path) -> Self {
        let user = guest::user();
        let service = Service::start(user.command(&[
            "record",
            "--engine=emu",
            "--force",
            &format!("--from={}", *guest::NAME),
            &format!("--output={}", trace.display()),
            &format!("--publish=0:{}/tcp", server.port()),
            &format!("--service={}", server.name()),
            "--workdir=/",
            "--",
            "sh",
            "-c",
            &format!("{} && exec sleep infinity", server.control("start")),
        ]));
        until(|| service.printed().contains("ready"));
        let recorded = Recorded {
            trace: trace.into(),
            sent: Vec::new(),
        };
        Self {
            server,
            user,
            service,
            recorded,
        }
    }

    /// Sends these in order, with so many clients at once.
    pub fn send(&mut self, requests: &[Request], at_once: usize) {
        let sent = Mutex::new(&mut self.recorded.sent);
        let are_together = |a: &Request, b: &Request| !a.must_be_alone() && !b.must_be_alone();
        for batch in requests.chunk_by(are_together) {
            if self.server == Server::Redis && batch[0].must_be_alone() {
                // A saver may still run for an earlier client, and no client may ask unlabelled.
                thread::sleep(Duration::from_secs(3));
            }
            let queue = Mutex::new(batch.iter());
            let next = || queue.lock().unwrap().next();
            let client = || {
                while let Some(request) = next() {
                    let answered = self.server.send(self.service.address, request);
                    sent.lock().unwrap().push(answered);
                }
            };
            thread::scope(|scope| {
                for _ in 0..at_once {
                    scope.spawn(client);
                }
            });
        }
    }

    /// Runs a command in the guest, as the operator. It must succeed.
    pub fn exec(&self, words: &str) -> Ran {
        let mut args = vec!["exec", self.recorded.path(), "--"];
        args.extend(words.split(' '));
        self.user.run(&args).expect(0)
    }

    pub fn restart(&self) {
        self.exec(&self.server.control("restart"));
    }

    pub fn rotate_logs(&self) {
        self.exec("logrotate --force /etc/logrotate.conf");
    }

    /// Ends the trace, and writes the truth beside it.
    pub fn stop(self) -> Recorded {
        self.service.stop();
        let truth = serde_json::to_vec_pretty(&self.recorded.sent).unwrap();
        fs::write(self.recorded.trace.with_extension("json"), truth).unwrap();
        self.recorded
    }
}

impl Recorded {
    /// What [`Recording::stop`] left, if it got that far.
    pub fn open(trace: &Path) -> Option<Self> {
        let truth = fs::read(trace.with_extension("json")).ok()?;
        Some(Self {
            trace: trace.into(),
            sent: serde_json::from_slice(&truth).unwrap(),
        })
    }

    pub fn path(&self) -> &str {
        self.trace.to_str().unwrap()
    }

    /// The request that a finding's `client` sent.
    pub fn sent_by(&self, client: &str) -> Option<&Sent> {
        self.sent.iter().find(|it| it.client == client)
    }
}

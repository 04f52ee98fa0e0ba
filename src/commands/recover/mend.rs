//! What is done to a guest that has gone live again. It all comes from outside, and so is in the
//! new recording.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reprise_anomaly::behavior::Model;
use reprise_net::Publish;
use reprise_recovery::{Plan, Request};

use crate::confine::{self, Sandbox};
use crate::text;

/// How long the service may be silent, or take nothing, in the middle of a request.
const PATIENCE: Duration = Duration::from_secs(30);
/// More of what a failed step said is not shown.
const COMPLAINT_SHOWN: u64 = 64 << 10;

/// One run of `reprise exec`.
enum Exec<'a> {
    /// A good copy, and its path in the guest.
    Copy(&'a Path, &'a str),
    Shell(&'a str),
}

impl Exec<'_> {
    fn words(&self, recording: &Path) -> Vec<OsString> {
        let mut words = vec!["/proc/self/exe".into(), "exec".into(), recording.into()];
        match self {
            Self::Copy(good, path) => {
                words.push(format!("--copy={}:{path}", good.display()).into())
            }
            Self::Shell(command) => words.extend(["--", "sh", "-c", command].map(OsString::from)),
        }
        words
    }

    fn run(&self, recording: &Path) -> Result<()> {
        let words = self.words(recording);
        let (stdin, _) = io::pipe()?;
        let mut said = tempfile::tempfile()
            .context("cannot work in the temporary folder (TMPDIR names it)")?;
        let status = confine::run(&words, [stdin.as_fd(), said.as_fd(), said.as_fd()])?;
        if !status.success() {
            let mut complaint = Vec::new();
            said.rewind()
                .and_then(|()| said.take(COMPLAINT_SHOWN).read_to_end(&mut complaint))?;
            let step = text::line(&words[words.len() - 1].to_string_lossy());
            bail!(text::Lines(format!(
                "`{step}` failed with {status}: {}",
                text::lines(&complaint)
            )));
        }
        Ok(())
    }
}

/// Allows every step that a plan for this model could take. Which it takes depends on a guest.
pub fn allow(sandbox: &mut Sandbox, model: &Model, recording: &Path) {
    let copies = model
        .causes
        .iter()
        .filter_map(|it| Some(Exec::Copy(&it.good.as_ref()?.0, it.path.as_ref()?.text())));
    let commands = model
        .methods
        .iter()
        .filter_map(|it| it.select.as_deref())
        .chain(model.restart.as_deref());
    for exec in copies.chain(commands.map(Exec::Shell)) {
        sandbox.program(exec.words(recording));
    }
}

pub struct Steps<'a> {
    execs: Vec<Exec<'a>>,
    requests: Vec<(SocketAddr, &'a Request)>,
}

impl<'a> Steps<'a> {
    /// `ports` lead to all that its requests came to.
    pub fn of(plan: &Plan<'a>, ports: &[Publish]) -> Self {
        let copies = plan
            .restore
            .iter()
            .map(|&(_, good, path)| Exec::Copy(good, path));
        let commands = plan.commands().map(Exec::Shell);
        let address = |request: &'a Request| {
            Some((
                ports.iter().find(|it| it.guest_port == request.port)?.host,
                request,
            ))
        };
        Self {
            execs: copies.chain(commands).collect(),
            requests: plan.requests.iter().copied().filter_map(address).collect(),
        }
    }

    pub fn take(&self, recording: &Path) -> Result<()> {
        self.execs.iter().try_for_each(|exec| exec.run(recording))?;
        self.requests.iter().try_for_each(|&(address, request)| {
            feed(address, &request.data)
                .with_context(|| format!("cannot feed session {} again", request.session))
        })
    }
}

/// Returns once the service has hung up.
fn feed(address: SocketAddr, data: &[u8]) -> io::Result<()> {
    let stream = TcpStream::connect(address)?;
    stream
        .set_read_timeout(Some(PATIENCE))
        .and(stream.set_write_timeout(Some(PATIENCE)))?;
    std::thread::scope(|scope| {
        // A service may answer before it has read all, or hang up then, as it may have done the
        // first time.
        scope.spawn(|| {
            (&stream)
                .write_all(data)
                .and_then(|()| stream.shutdown(Shutdown::Write))
        });
        match io::copy(&mut &stream, &mut io::sink()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(io::Error::other("the service does not hang up"))
            }
            ended => ended.map(drop),
        }
    })
}

//! A recording that serves in the background.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, ChildStderr, Command, Stdio};

use reprise_schema::Trace;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::support::cli::{Ran, User};
use crate::support::{text, until};

/// How many requests a test of load makes: REPRISE_REQUESTS, or else `usual`.
pub fn requests(usual: usize) -> usize {
    std::env::var("REPRISE_REQUESTS").map_or(usual, |count| count.parse().unwrap())
}

/// Ports of the loopback that are free for the moment.
pub fn ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|socket| socket.local_addr().unwrap().port())
}

/// Killed if it is dropped.
pub struct Service {
    /// The first published port. Clients may connect at once: they are held until the guest
    /// listens.
    pub address: SocketAddr,
    pub child: Child,
    stdout: NamedTempFile,
    stderr: BufReader<ChildStderr>,
}

impl Service {
    /// `recorder` must have an option such as `--publish 0:80`, and not `--quiet`.
    pub fn start(mut recorder: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let mut child = recorder
            .stdout(stdout.reopen().unwrap())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut said = String::new();
        while !said.contains(" leads to ") {
            assert!(
                stderr.read_line(&mut said).unwrap() > 0,
                "it published nothing, and said:\n{said}"
            );
        }
        let address = said
            .split_whitespace()
            .find_map(|word| word.parse().ok())
            .unwrap();
        Self {
            address,
            child,
            stdout,
            stderr,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// What the guest has printed so far.
    pub fn printed(&self) -> String {
        text(&fs::read(&self.stdout).unwrap())
    }

    /// Waits for the command to end by itself.
    pub fn wait(mut self) -> Ran {
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Ran {
            status: self.child.wait().unwrap().code(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr,
        }
    }

    /// Ends the recording as an organiser would.
    #[track_caller]
    pub fn stop(self) -> Ran {
        self.interrupt().expect(130)
    }

    pub fn interrupt(self) -> Ran {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.wait()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Runs a client such as curl, which must succeed.
#[track_caller]
pub fn client(program: &str, args: &[&str]) -> Ran {
    Ran::from(Command::new(program).args(args).output().unwrap()).expect(0)
}

/// `command`, run by another program such as strace.
pub fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut wrapped = Command::new(wrapper[0]);
    wrapped
        .args(&wrapper[1..])
        .arg(command.get_program())
        .args(command.get_args())
        .stdin(Stdio::null());
    wrapped.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    wrapped.current_dir(command.get_current_dir().unwrap());
    wrapped
}

impl User {
    /// Starts a recording in which nothing happens, and waits until it has the trace `first`.
    pub fn idle(&self, options: &str, first: &str) -> Service {
        let words = format!("record --engine emu -p 0:80 {options} -- sleep 600");
        let service = Service::start(self.command(&Vec::from_iter(words.split(' '))));
        until(|| Trace::open(&self.path(first)).is_ok());
        service
    }
}

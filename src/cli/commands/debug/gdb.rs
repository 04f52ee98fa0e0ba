//! A GDB of our own, which runs outside the sandbox.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use reprise_debugger::{GDB_SCRIPT, Server};
use rustix::net::{Shutdown, shutdown};
use signal_hook::consts::SIGINT;
use tempfile::TempDir;

use crate::cli::confine::{self, Sandbox};
use crate::status::Status;

pub struct Gdb {
    words: Vec<OsString>,
    listener: UnixListener,
    /// Only this user can enter it. The sandbox cannot, or a guest that broke out could rewrite
    /// GDB's script.
    _folder: TempDir,
}

impl Gdb {
    pub fn prepare(program: &Path, arguments: &[OsString], sandbox: &mut Sandbox) -> Result<Self> {
        let folder = reprise_base::fs::access::private_temp_dir()
            .context("cannot work in the temporary directory (set by TMPDIR)")?;
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        let script = folder.path().join("reprise.gdb");
        fs::write(&script, format!("{GDB_SCRIPT}set $reprise = {socket:?}\n"))?;

        let mut words = vec![program.into(), "-q".into(), "-x".into(), script.into()];
        words.extend(["-ex".into(), "reprise-connect".into()]);
        words.extend_from_slice(arguments);
        sandbox
            .program(words.clone())
            .remove_at_end(folder.path().into());
        Ok(Self {
            words,
            listener,
            _folder: folder,
        })
    }

    /// Serves it until it ends, and returns its status.
    pub fn run(&self, server: &mut Server) -> Result<Status> {
        // Ctrl-C comes to GDB and to us alike.
        signal_hook::flag::register(SIGINT, Arc::clone(&server.interrupt))?;
        let exit = std::thread::scope(|scope| {
            let gdb = scope.spawn(|| {
                let exit = confine::run(
                    &self.words,
                    [
                        io::stdin().as_fd(),
                        io::stdout().as_fd(),
                        io::stderr().as_fd(),
                    ],
                );
                // This ends the wait for a connection.
                let _ = shutdown(&self.listener, Shutdown::Both);
                exit
            });
            while let Ok((connection, _)) = self.listener.accept() {
                // If the connection fails, GDB says so.
                let _ = server.serve(connection.into());
            }
            gdb.join().expect("waiting does not panic")
        });
        let exit = exit.with_context(|| {
            format!(
                "cannot start {}; install GDB, name it with --gdb, or give --listen",
                self.words[0].display()
            )
        })?;
        Ok(Status(exit.code().context("GDB was killed")? as u8))
    }
}

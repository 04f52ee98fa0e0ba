//! A command whose output goes to a terminal.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

/// The two ends of a new terminal: ours, and the one for a command.
pub fn open() -> (File, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
    (master.into(), slave)
}

/// Runs it with a terminal as its standard output and error, but not its input. Returns its status,
/// and what the terminal was sent.
pub fn shown_by(mut command: Command) -> (Option<i32>, String) {
    let (mut master, slave) = open();
    let mut child = command
        .stdout(slave.try_clone().unwrap())
        .stderr(slave)
        .spawn()
        .unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal ends in an error.
    let _ = master.read_to_end(&mut shown);
    (child.wait().unwrap().code(), super::text(&shown))
}

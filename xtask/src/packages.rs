//! The Debian packages that the chores need.

use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;

/// The schema's compiler, the 32-bit C library, and the programs that tests copy into guests.
pub const TESTS: &[&str] = &[
    "capnproto",
    "chromium",
    "cpio",
    "cppcheck",
    "curl",
    "e2fsprogs",
    "g++",
    "gcc",
    "gcc-multilib",
    "gdb",
    "iproute2",
    "ltrace",
    "musl-tools",
    "nats-server",
    "netcat-openbsd",
    "openssl",
    "perl",
    "python3",
    "python3-venv",
    "redis-tools",
    "shellcheck",
    "sqlite3",
    "strace",
    "tshark",
    "wrk",
    "xz-utils",
];

pub const RIGS: &[&str] = &[
    "binutils",
    "bochs",
    "bochs-term",
    "bochsbios",
    "busybox-static",
    "e2fsprogs",
    "isolinux",
    "qemu-system-x86",
    "syslinux-common",
    "vgabios",
    "xorriso",
];

/// What builds the games' services, and their clients.
pub const GAME: &[&str] = &[
    "brotli",
    "default-jdk-headless",
    "g++",
    "gcc",
    "golang-go",
    "libc6-dev",
    "openssh-client",
    "openssl",
    "python3",
    "zstd",
];

pub const BENCH: &[&str] = &[
    "binutils",
    "busybox-static",
    "gcc",
    "libc6-dev",
    "perl",
    "qemu-system-x86",
    "redis-tools",
    "time",
    "zstd",
];

pub fn install_for_tests(more: &[String]) -> Result<()> {
    install(
        &[
            TESTS,
            RIGS,
            GAME,
            &Vec::from_iter(more.iter().map(String::as_str)),
        ]
        .concat(),
    )
}

/// Installs those that are missing, and says so first.
pub fn install(wanted: &[&str]) -> Result<()> {
    let Ok(listing) = Command::new("dpkg-query")
        .args(["-Wf", "${Package} ${db:Status-Status}\n"])
        .read()
    else {
        eprintln!(
            "This host is not Debian, so make sure that it has the likes of: {}",
            wanted.join(" ")
        );
        return Ok(());
    };
    let missing = missing(wanted, &String::from_utf8_lossy(&listing));
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    eprintln!("Installing the Debian packages that this host lacks: {names}");
    // One broken source fails the update, though the others may have all that we need.
    let _ = apt_get().arg("update").run();
    let installed = apt_get()
        .args(["install", "--yes", "--no-install-recommends"])
        .args(missing)
        .run();
    installed
        .with_context(|| format!("cannot install packages; as root, run `apt-get install {names}`"))
}

fn missing<'a>(wanted: &[&'a str], listing: &str) -> Vec<&'a str> {
    let installed: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_suffix(" installed"))
        .collect();
    wanted
        .iter()
        .copied()
        .filter(|name| !installed.contains(name))
        .collect()
}

fn apt_get() -> Command {
    let is_root = rustix::process::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args([
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-q",
        "-o",
        "DPkg::Lock::Timeout=300",
    ]);
    command.stdout(std::io::stderr());
    command
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_removed_package_is_missing() {
        let listing =
            "gcc installed\nperl config-files\nbochs-term installed\nxorriso not-installed\n";
        assert_eq!(
            super::missing(&["bochs", "gcc", "perl", "xorriso"], listing),
            ["bochs", "perl", "xorriso"]
        );
    }
}

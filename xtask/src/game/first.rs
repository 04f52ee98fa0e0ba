//! The first game: nginx, PHP, Flask, Node, Java and a service in C.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::root::Root;
use super::{Edition, VULNERABLE_BUILD};
use crate::process::Run;

pub const FIRST: Edition = Edition {
    name: "first",
    root: Root {
        packages: &[
            "caddy",
            "coreutils",
            "dash",
            "default-jre-headless",
            "grep",
            "gunicorn",
            "libc-bin",
            "libpostgresql-jdbc-java",
            "mariadb-server-core",
            "nginx",
            "nodejs",
            "openssh-server",
            "php-fpm",
            "php-mysql",
            "php-pgsql",
            "postgresql",
            "python3-flask",
            "python3-redis",
            "redis-server",
            "sed",
            "socat",
            "util-linux",
        ],
        unused_packages: &[
            "libllvm",
            "libperl",
            "libsystemd-shared",
            "libz3",
            "locales",
            "perl",
            "systemd",
        ],
    },
    build,
};

fn build(sources: &Path, folder: &Path) -> Result<()> {
    Command::new("gcc")
        .args(VULNERABLE_BUILD)
        .args(["-fno-inline", "-fno-toplevel-reorder"])
        .arg(sources.join("vault.c"))
        .arg("-o")
        .arg(folder.join("vault"))
        .run()?;
    Command::new("javac")
        .args(["--release", "17", "-d"])
        .arg(folder.join("classes"))
        .arg(sources.join("Ledger.java"))
        .run()?;
    Command::new("ssh-keygen")
        .args(["-t", "ed25519", "-N", "", "-C", "game", "-f", "ssh_key"])
        .current_dir(folder)
        .read()?;
    Ok(())
}

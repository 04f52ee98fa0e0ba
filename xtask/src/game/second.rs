//! The second game: Apache, lighttpd, Perl, Lua, Ruby, Go and a service in C++.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::root::Root;
use super::{Edition, VULNERABLE_BUILD};
use crate::process::Run;

pub const SECOND: Edition = Edition {
    name: "second",
    root: Root {
        packages: &[
            "apache2-bin",
            "bzip2",
            "coreutils",
            "dash",
            "grep",
            "haproxy",
            "libc-bin",
            "libdbd-mysql-perl",
            "libstdc++6",
            "lighttpd",
            "lua5.4",
            "mariadb-server-core",
            "memcached",
            "openssl",
            "ruby",
            "ruby-sqlite3",
            "ruby-webrick",
            "stunnel4",
            "tar",
            "util-linux",
            "xinetd",
            "xz-utils",
            "zstd",
        ],
        unused_packages: &["libsystemd-shared", "systemd"],
    },
    build,
};

fn build(sources: &Path, folder: &Path) -> Result<()> {
    Command::new("g++")
        .args(VULNERABLE_BUILD)
        .arg(sources.join("locker.cpp"))
        .arg("-o")
        .arg(folder.join("locker"))
        .run()?;
    Command::new("go")
        .args(["build", "-o"])
        .arg(folder.join("depot"))
        .arg(sources.join("depot.go"))
        .env("CGO_ENABLED", "0")
        .env("GOCACHE", crate::target().join("game/go"))
        .run()
}

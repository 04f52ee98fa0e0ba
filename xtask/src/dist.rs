//! The archive and the Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{Run, cargo};
use crate::{target, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/reprise"),
    ("zsh", "zsh/vendor-completions/_reprise"),
    ("fish", "fish/vendor_completions.d/reprise.fish"),
];

#[derive(clap::Args)]
pub struct Options {
    /// The program to ship, in place of a fresh release build
    #[arg(long, value_name = "FILE")]
    pub reprise: Option<PathBuf>,
    /// Where the two files go [default: target/dist]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
}

/// The release build, unless the user has named another.
pub fn program(named: Option<&Path>) -> Result<PathBuf> {
    if named.is_none() {
        cargo()
            .args(["build", "--release", "--package", "reprise"])
            .run()?;
    }
    Ok(named.map_or(Ok(target().join("release/reprise")), std::path::absolute)?)
}

fn put(path: &Path, contents: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().expect("it is in a folder"))?;
    Ok(fs::write(path, contents)?)
}

/// Lays out what goes beneath /usr or ~/.local.
fn stage(reprise: &Path, prefix: &Path) -> Result<()> {
    let share = prefix.join("share");
    let docs = prefix.join("share/doc/reprise");
    fs::create_dir_all(&docs)?;
    Command::new("install")
        .arg("-Ds")
        .arg(reprise)
        .arg(prefix.join("bin/reprise"))
        .run()?;
    Command::new(reprise)
        .args(["manual", "-o"])
        .arg(share.join("man/man1"))
        .run()?;
    Command::new("gzip")
        .arg("-9nr")
        .arg(share.join("man"))
        .run()?;
    for (shell, path) in COMPLETIONS {
        put(
            &share.join(path),
            &Command::new(reprise).args(["completions", shell]).read()?,
        )?;
    }
    let papers = [
        "README.md",
        "CHANGELOG.md",
        "LICENSE-APACHE",
        "LICENSE-MIT",
        "docs",
    ];
    Command::new("cp")
        .arg("-r")
        .args(papers)
        .arg(docs)
        .current_dir(workspace())
        .run()
}

/// The newest version of the C library that the program asks for.
fn glibc_needed(reprise: &Path) -> Result<String> {
    let listing = String::from_utf8(Command::new("objdump").arg("-p").arg(reprise).read()?)?;
    let minors = listing
        .split("GLIBC_2.")
        .skip(1)
        .filter_map(|rest| rest.split(['.', '\n']).next()?.parse::<u32>().ok());
    Ok(format!("2.{}", minors.max().unwrap_or(0)))
}

/// Returns the paths of the archive and of the package.
pub fn run(options: &Options) -> Result<[PathBuf; 2]> {
    let reprise = program(options.reprise.as_deref())?;
    let scratch = tempfile::tempdir()?;
    let output = options.output.clone().unwrap_or(target().join("dist"));
    let root = scratch.path().join("root");
    let made = [
        format!("reprise-{VERSION}-x86_64-linux.tar.gz"),
        format!("reprise_{VERSION}_amd64.deb"),
    ];
    let [archive, package] = made.map(|name| output.join(name));
    fs::create_dir_all(&output)?;
    stage(&reprise, &root.join("usr"))?;
    fs::create_dir(root.join("DEBIAN"))?;
    // Whatever the umask.
    Command::new("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(&root)
        .run()?;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"])
        .arg(&archive);
    tar.arg("-C")
        .arg(root.join("usr"))
        .args(["bin", "share"])
        .run()?;

    let control = format!(
        "Package: reprise\nVersion: {VERSION}\nArchitecture: amd64\n\
         Section: devel\nPriority: optional\n\
         Maintainer: The Reprise project\nDepends: libc6 (>= {}), libgcc-s1\nSuggests: gdb\n\
         Description: Record a Linux guest at full speed, replay it exactly, \
         and analyze it later\n",
        glibc_needed(&reprise)?
    );
    put(&root.join("DEBIAN/control"), control.as_bytes())?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .arg(&root)
        .arg(&package)
        .read()?;
    Ok([archive, package])
}

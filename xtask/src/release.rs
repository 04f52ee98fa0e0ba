//! Holding today's build to the promises of the last release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, cargo};
use crate::test::{ignored_tests, run_within_limit};
use crate::{python, target, workspace};

/// The commit that users have.
const RELEASE: &str = "d9427ca";

pub fn test() -> Result<()> {
    let release = build()?;
    run_within_limit(ignored_tests("release::").env("REPRISE_RELEASE", &release))?;
    try_example(&release)?;
    python::test_page(&release.join("source"))
}

/// Compiles the release's example of a pass against today's library, and runs it on one of the
/// release's traces.
fn try_example(release: &Path) -> Result<()> {
    // As a crate of its own it would have all of Reprise compiled again, so it is given the tests'
    // libraries.
    let messages = cargo()
        .args([
            "build",
            "--workspace",
            "--lib",
            "--examples",
            "--message-format=json",
        ])
        .read()?;
    let artifacts: Vec<Value> = serde_json::Deserializer::from_slice(&messages)
        .into_iter()
        .collect::<Result<_, _>>()?;
    let folder = tempfile::tempdir()?;
    let example = folder.path().join("faults");
    let mut rustc = Command::new("rustc");
    rustc
        .arg("--edition=2024")
        .arg(release.join("source/examples/faults/main.rs"))
        .arg("-o")
        .arg(&example);
    rustc.arg("-L").arg(target().join("debug/deps"));
    for name in ["reprise", "clap"] {
        let named = artifacts.iter().filter(|it| it["target"]["name"] == name);
        let library = named
            .filter_map(|it| it["filenames"][0].as_str())
            .find(|file| file.ends_with(".rlib"));
        rustc.arg("--extern").arg(format!(
            "{name}={}",
            library.with_context(|| format!("{name} was not built"))?
        ));
    }
    rustc.run()?;

    let store = folder.path().join("store");
    Command::new("cp")
        .arg("-a")
        .arg(release.join("intel/store"))
        .arg(&store)
        .run()?;
    let mut faults = Command::new(example);
    faults
        .arg("analyze")
        .arg(release.join("intel/run.trace"))
        .args(["-a", "faults", "--top", "3"]);
    let counts = String::from_utf8(faults.env("REPRISE_HOME", store).read()?)?;
    ensure!(
        counts.contains(" in busybox\n"),
        "the release's example found no faults in busybox:\n{counts}"
    );
    Ok(())
}

/// Returns a folder with the release's `source`, its `reprise`, and what it recorded in the rigs,
/// `intel` and `amd`. It is made once, outside the checkout.
pub fn build() -> Result<PathBuf> {
    let releases = cache()?.join("reprise-releases");
    let release = releases.join(RELEASE);
    if !release.exists() {
        eprintln!("Building {RELEASE} once, for {}", release.display());
        let unfinished = releases.join(format!("{RELEASE}.unfinished"));
        fill(&unfinished)?;
        fs::rename(unfinished, &release)?;
    }
    Ok(release)
}

fn cache() -> Result<PathBuf> {
    let xdg = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no home folder for a cache")
}

fn fill(folder: &Path) -> Result<()> {
    let source = folder.join("source");
    let target = folder.join("target");
    fs::create_dir_all(&source)?;
    let mut git = Command::new("git");
    git.current_dir(workspace()).args(["archive", RELEASE]);
    let archive = git
        .read()
        .with_context(|| format!("this needs a clone whose history has {RELEASE}"))?;
    tar::Archive::new(&*archive).unpack(&source)?;

    // Only its tests can record on the AMD rig's CPU, which the command refuses.
    let mut rigs = cargo();
    rigs.args(["test", "--locked", "--test", "e2e", "_rigs::what_kvm"])
        .current_dir(&source);
    // A later clippy must not fail a commit that can no longer change.
    rigs.env("CARGO_TARGET_DIR", &target)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .run()?;

    for (built, kept) in [
        ("debug/reprise", "reprise"),
        ("tmp/intel", "intel"),
        ("tmp/amd", "amd"),
    ] {
        fs::rename(target.join(built), folder.join(kept))?;
    }
    Ok(fs::remove_dir_all(target)?)
}

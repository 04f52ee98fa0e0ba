//! Linting the project's Python, and trying the package as a user installs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{Run, cargo};
use crate::{target, workspace};

/// mypy reads the types of flask and redis, which a service of the game imports.
const TOOLS: [&str; 6] = [
    "flask==3.1.3",
    "maturin==1.16.0",
    "mypy==2.4.1",
    "redis==8.2.1",
    "ruff==0.17.5",
    "volatility3==2.28.2",
];
/// All that is written in Python.
const SOURCES: [&str; 7] = [
    "python/reprise",
    "python/tests",
    "investigator/debugger/clients",
    "tests/e2e/debug/ida",
    "tests/game",
    "tests/guests/injection",
    "tests/guests/requests",
];
const DISCOVER: [&str; 4] = ["-m", "unittest", "discover", "--start-directory"];

pub fn test() -> Result<()> {
    tool("ruff")?
        .args(["check", "--config", "python/pyproject.toml", "."])
        .run()?;
    tool("ruff")?
        .args(["format", "--check", "--config", "python/pyproject.toml"])
        .args(SOURCES)
        .run()?;
    tool("mypy")?.arg("--strict").args(SOURCES).run()?;

    let folder = install()?;
    let installed = user(&folder)?
        .args(["-c", "import site; print(end=site.getsitepackages()[0])"])
        .read()?;
    let mut stubtest = tool("stubtest")?;
    stubtest
        .arg("reprise._native")
        .current_dir(&folder)
        .env("PYTHONPATH", String::from_utf8(installed)?)
        .run()?;
    user(&folder)?
        .args(DISCOVER)
        .arg(workspace().join("python/tests"))
        .run()
}

/// Runs the examples of another commit's Python page with today's package.
pub fn test_page(source: &Path) -> Result<()> {
    let folder = install()?;
    user(&folder)?
        .args(DISCOVER)
        .arg(source.join("python/tests"))
        .args(["--pattern", "test_docs.py"])
        .run()
}

fn tool(name: &str) -> Result<Command> {
    let mut command = Command::new(tools()?.join(name));
    command
        .current_dir(workspace())
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
        .env("RUFF_NO_CACHE", "true")
        .env("MYPY_CACHE_DIR", target().join("python/mypy"));
    Ok(command)
}

/// Builds the wheel, and installs it in the environment `fresh` of a new folder.
fn install() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let mut maturin = tool("maturin")?;
    maturin.args([
        "build",
        "--manifest-path",
        "python/Cargo.toml",
        "--profile",
        "dev",
        "--compression-level",
        "1",
    ]);
    maturin
        .arg("--interpreter")
        .arg(tools()?.join("python"))
        .arg("--out")
        .arg(folder.path());
    maturin
        .env("CARGO", workspace().join("xtask/whole-cargo"))
        .env("REAL_CARGO", cargo().get_program());
    for (name, _) in cargo().get_envs() {
        maturin.env_remove(name);
    }
    maturin.run()?;

    let fresh = folder.path().join("fresh");
    Command::new(python())
        .args(["-m", "venv", "--without-pip"])
        .arg(&fresh)
        .run()?;
    let mut pip = tool("pip")?;
    pip.arg("--python").arg(fresh.join("bin/python"));
    pip.args(["install", "--quiet", "--no-index", "--find-links"])
        .arg(folder.path())
        .arg("reprise")
        .run()?;
    Ok(folder)
}

/// The Python of such a folder.
fn user(folder: &TempDir) -> Result<Command> {
    let mut command = Command::new(folder.path().join("fresh/bin/python"));
    command.arg("-B").current_dir(folder);
    command
        .env("VOLATILITY", tools()?.join("vol"))
        .env("REPRISE_HOME", target().join("tmp/store"));
    Ok(command)
}

/// Debian's, if it is there, since that is the one whose `venv` was installed.
pub(crate) fn python() -> &'static str {
    Some("/usr/bin/python3")
        .filter(|debian| Path::new(debian).exists())
        .unwrap_or("python3")
}

/// Installs the tools once, and returns their folder.
pub fn tools() -> Result<PathBuf> {
    let venv = target().join("python/tools");
    let wanted = TOOLS.join(" ");
    let receipt = venv.join("installed");
    if fs::read_to_string(&receipt).ok().as_ref() != Some(&wanted) {
        eprintln!("Installing into {}: {wanted}", venv.display());
        Command::new(python())
            .args(["-m", "venv", "--clear"])
            .arg(&venv)
            .run()?;
        Command::new(venv.join("bin/pip"))
            .args(["install", "--quiet", "--no-compile"])
            .args(TOOLS)
            .run()?;
        fs::write(receipt, wanted)?;
    }
    Ok(venv.join("bin"))
}

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use xtask::rig::Rig;
use xtask::{bench, codegen, dist, fuzz, packages, python, release, test};

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the Debian packages that the tests lack, and run the tests; unless some are named,
    /// Python's too
    Test {
        /// Arguments for `cargo test --workspace`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Install the Debian packages that the tests lack, and these
    Install { packages: Vec<String> },
    /// Lint all Python, build the wheel, and test it in a fresh virtual environment
    Python,
    /// Build the last release once, and check that what it stored and what its docs show still work
    Release {
        /// Only build it, and print where it is
        #[arg(long)]
        build: bool,
    },
    /// Generate the Rust for schema/trace.capnp
    Codegen {
        /// Only check that the committed code is current
        #[arg(long)]
        check: bool,
    },
    /// Run a command on a real KVM, nested in an emulator; DIR/rig.log follows its output
    Rig {
        rig: Rig,
        /// The command's folder, which travels in and whose changes come back
        dir: PathBuf,
        /// A further file or folder of the host to take along
        #[arg(long, value_name = "PATH")]
        with: Vec<PathBuf>,
        #[arg(long, value_name = "SECONDS", default_value_t = 900)]
        timeout: u64,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Time recording and replay against native runs and QEMU
    Bench(bench::Options),
    /// Build an archive and a Debian package, with man pages and completions
    Dist(dist::Options),
    /// Fuzz the parsers, the devices and the JIT
    Fuzz(fuzz::Options),
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        // Clap would swallow a leading `--`, which means something to cargo.
        Task::Test { .. } => test::run(&Vec::from_iter(std::env::args_os().skip(2)))?,
        Task::Install { packages } => packages::install_for_tests(&packages)?,
        Task::Python => {
            packages::install(&["python3-venv"])?;
            python::test()?;
        }
        Task::Release { build } => {
            packages::install_for_tests(&[])?;
            match build {
                true => println!("{}", release::build()?.display()),
                false => release::test()?,
            }
        }
        Task::Codegen { check: true } => codegen::check()?,
        Task::Codegen { check: false } => codegen::write()?,
        Task::Rig {
            rig,
            dir,
            with,
            timeout,
            command,
        } => {
            packages::install(packages::RIGS)?;
            let script = shlex::try_join(command.iter().map(String::as_str))?;
            let output = rig.run_with(&dir, &with, &script, Duration::from_secs(timeout))?;
            print!("{}", output.text);
            return Ok(ExitCode::from(output.status as u8));
        }
        Task::Dist(options) => dist::run(&options)?
            .iter()
            .for_each(|path| println!("{}", path.display())),
        Task::Fuzz(options) => fuzz::run(&options)?,
        Task::Bench(options) => {
            packages::install(&[packages::BENCH, packages::GAME].concat())?;
            print!("{}", bench::run(&options)?);
        }
    }
    Ok(ExitCode::SUCCESS)
}
